//! What has been stored and handed out, in the order in which it was committed, held against the promises.

use std::collections::{BTreeMap, HashMap, HashSet};

use millrace_api::{Attributes, Offset, PartitionId, SubscriptionId};
use millrace_core::partition::DeliveryState;

use crate::replica::Replica;

pub type Check = Result<(), String>;
type Replicas = BTreeMap<PartitionId, Replica>;

#[derive(Debug)]
struct Entry {
    /// With the tenant. Empty if it has none.
    key: String,
    place: (PartitionId, Offset),
    /// A redrive made it, for this subscription.
    copy_for: Option<SubscriptionId>,
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    ids: HashSet<u64>,
    /// The last id of each source and key.
    latest: HashMap<(String, String), u64>,
    handed_out: HashSet<(SubscriptionId, (PartitionId, Offset))>,
    /// The first entry that each subscription is owed.
    pub owed_from: BTreeMap<SubscriptionId, usize>,
}

impl Ledger {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn store(
        &mut self,
        attributes: Attributes<'_>,
        place: (PartitionId, Offset),
        copy_for: Option<SubscriptionId>,
    ) -> Check {
        let get = |name| attributes.get(name).unwrap_or_default();
        let key =
            attributes.get("partitionkey").map(|key| format!("{}/{key}", get("tenant"))).unwrap_or_default();
        let id = get("id").parse().expect("ids are numbers");
        if copy_for.is_none() && !self.ids.insert(id) {
            return Err(format!("{id} was stored twice"));
        }
        if copy_for.is_none()
            && !key.is_empty()
            && self.latest.insert((get("source").into(), key.clone()), id) > Some(id)
        {
            return Err(format!("{id} was stored behind a later one of its producer and key"));
        }
        self.entries.push(Entry { key, place, copy_for });
        Ok(())
    }

    pub fn hand_out(
        &mut self,
        id: SubscriptionId,
        place: (PartitionId, Offset),
        replicas: &Replicas,
    ) -> Check {
        self.handed_out.insert((id, place));
        let settings = |replica: &Replica| replica.partition.config()?.subscriptions.get(&id).cloned();
        let own = settings(&replicas[&place.0]).expect("it has the subscription");
        let index = self.entries.iter().position(|entry| entry.place == place).expect("it was stored");
        let entry = &self.entries[index];
        for (other_index, other) in
            self.entries.iter().enumerate().filter(|(_, e)| !e.key.is_empty() && e.key == entry.key)
        {
            let (partition, offset) = other.place;
            let holds = |replica: &&Replica| replica.partition.held(offset..offset.plus(1)).next().is_some();
            let Some(replica) = replicas.get(&partition).filter(holds) else { continue };
            // What a partition has settled before it has heard of a seek, it may soon hand out again.
            let current = settings(replica).is_some_and(|settings| settings.generation == own.generation);
            let state = replica
                .partition
                .progress(id)
                .filter(|_| current)
                .map(|progress| progress.delivery_state(offset));
            let in_same_batch = own.config.delivery().follows_log() && partition == place.0;
            match state {
                _ if other_index == index => {}
                Some(DeliveryState::Leased { .. }) if in_same_batch => {}
                Some(DeliveryState::Settled) => {}
                _ if other_index < index => {
                    return Err(format!("{entry:?} overtook {other:?}, which is {state:?}"));
                }
                Some(DeliveryState::Leased { .. }) => {
                    return Err(format!("{entry:?} went out beside {other:?}"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// With everything drained.
    pub fn close(&self, published: u64) -> Check {
        if self.ids.len() as u64 != published {
            return Err(format!("{} of {published} messages were stored", self.ids.len()));
        }
        for (&id, &first) in &self.owed_from {
            let mut owed =
                self.entries[first..].iter().filter(|entry| entry.copy_for.is_none_or(|owner| owner == id));
            if let Some(lost) = owed.find(|entry| !self.handed_out.contains(&(id, entry.place))) {
                return Err(format!("subscription {id} never got {lost:?}"));
            }
        }
        Ok(())
    }
}
