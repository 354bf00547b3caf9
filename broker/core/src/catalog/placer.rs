//! Who chooses the nodes of new partitions.
//!
//! From format 2 on the catalog's leader chooses, and the entry carries its [`Choices`]. A later release may
//! therefore choose differently without its replicas diverging from the others. In format 1 every replica
//! works the nodes out for itself, so what [`Spread::place`] gives there must never change.

use std::collections::BTreeMap;

use millrace_api::{ErrorKind, Name, PartitionId, Result, Time};
use serde::{Deserialize, Serialize};

use super::{Catalog, Command, Entry, NodeId, Topic, placement::Spread};

/// Where the partitions that a command creates go. Topics go by name, since a new one has no id yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choices(BTreeMap<Name, BTreeMap<PartitionId, Choice>>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Choice {
    /// How many replicas the partition is meant to have.
    pub factor: u32,
    /// The nodes of the replicas. The first should lead.
    pub nodes: Vec<NodeId>,
}

/// The source of choices while one command is applied.
pub(super) enum Placer<'a> {
    /// Chooses the nodes itself, and takes one that is `away` only for want of others.
    Choosing { away: &'a [NodeId], made: Choices },
    /// Takes the leader's choices. They are `stale` if the catalog has changed so that one is missing or unfit.
    Following { given: &'a Choices, stale: bool },
}

impl Catalog {
    /// The entry for `command`, with the nodes of each partition that the command would create now.
    pub fn decide(&self, time: Time, command: Command, away: &[NodeId]) -> Entry {
        let mut placer = Placer::Choosing { away, made: Choices::default() };
        if command.may_place() {
            // A command that fails places nothing, and says why when it is applied.
            let _ = self.clone().execute(time, &command, &mut placer);
        }
        let choices = match placer {
            Placer::Choosing { made, .. } => made,
            Placer::Following { given, .. } => given.clone(),
        };
        Entry { command, choices: Some(choices) }
    }
}

impl<'a> Placer<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        let away = match &entry.command {
            Command::Apply { away, .. } => &away[..],
            _ => &[],
        };
        match &entry.choices {
            Some(given) => Self::Following { given, stale: false },
            None => Self::Choosing { away, made: Choices::default() },
        }
    }

    /// The nodes of a new partition. `spread` counts the replicas of `catalog`, and those chosen since.
    pub fn choose(
        &mut self,
        catalog: &Catalog,
        spread: &mut Spread<'_>,
        topic: &Topic,
        partition: PartitionId,
        pool: &str,
    ) -> Choice {
        match self {
            Self::Choosing { away, made } => {
                // A new partition gets as many replicas as those that it takes keys from, if its pool allows.
                let siblings = topic.partitions.iter().filter(|placement| placement.pool == pool);
                let earlier = siblings.map(|placement| placement.factor).max().unwrap_or(0);
                let factor = catalog.factor(&topic.config, pool, earlier);
                let choice = Choice { factor, nodes: spread.place(topic.id, pool, factor, away) };
                made.0.entry(topic.name.clone()).or_default().insert(partition, choice.clone());
                choice
            }
            Self::Following { given, stale } => {
                let in_pool = |id: &NodeId| catalog.pool(pool).any(|node| node.id == *id);
                let choice = given.0.get(&topic.name).and_then(|choices| choices.get(&partition));
                let choice = choice.filter(|choice| choice.nodes.iter().all(in_pool));
                *stale |= choice.is_none();
                choice.cloned().unwrap_or_default()
            }
        }
    }

    /// Fails if the command must be decided again.
    pub fn finish(self) -> Result<()> {
        match self {
            Self::Following { stale: true, .. } => {
                Err(ErrorKind::Unavailable.because("the catalog changed while partitions were being placed"))
            }
            _ => Ok(()),
        }
    }
}
