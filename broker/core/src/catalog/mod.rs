//! The catalog's state machine: nodes, topics, subscriptions, groups and schemas.
//!
//! Each change to a topic or one of its subscriptions is a numbered step of that topic. The catalog's
//! leader sends every partition the [`Config`] of the latest step, and then records it as confirmed.
//! A step that is not confirmed is therefore the plan that a successor finishes.

mod access;
mod apply;
mod command;
mod delete;
mod footprint;
mod kafka;
mod key_store;
mod layout;
mod moves;
mod nodes;
mod pause;
mod placement;
mod placer;
mod records;
mod reroute;
mod restore;
mod rows;
mod schemas;
mod seek;
mod tidy;
mod upgrade;
mod validate;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use access::Object;
pub use command::{Command, Entry, Move, Pause, Recovery};
pub use footprint::{Footprint, Memory};
pub use key_store::KEY_STORE;
pub use millrace_api::DEFAULT_POOL;
use millrace_api::{
    Error, ErrorKind, Format, Name, PartitionId, Result, SubscriptionId, Time, TopicId, proto::admin::Change,
};
pub use millrace_format::{NodeId, Replica, ReplicaId};
pub use placement::Health;
pub use placer::Choices;
use placer::Placer;
pub use records::{
    Group, Node, NodeState, Origin, Phase, Placement, PlacementVersion, Pool, Restoring, Schema, Seek, Stage,
    Subscription, Topic,
};
pub use reroute::Progress as ChangeProgress;
pub use restore::{RestoreChange, RestoreId, Restores, SavedTopic, TopicToRestore};
pub use upgrade::Present;
pub use validate::{Declared, DeclaredSchema, check_changed_expressions, validate};

pub use crate::history::Home;
use crate::partition::{Config, Step, SubscriptionSettings};

/// A value: cloning it is cheap, and applying a command gives a new one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// The highest id given to a topic, a subscription, a replica or a placement version.
    last_id: u64,
    /// The cluster's format. Every node learns from this field that the format has risen.
    pub format: Format,
    pub nodes: BTreeMap<NodeId, Arc<Node>>,
    pub pools: BTreeMap<String, Arc<Pool>>,
    pub topics: BTreeMap<Name, Arc<Topic>>,
    pub subscriptions: BTreeMap<Name, Arc<Subscription>>,
    pub groups: BTreeMap<Name, Arc<Group>>,
    pub schemas: BTreeMap<Name, Arc<Schema>>,
    /// The JSON Web Key Set of the keys that sign callers' tokens. Empty until there is one.
    pub token_keys: Arc<str>,
    pub restores: Restores,
}

impl Catalog {
    /// The catalog after `entry`, and what became of each resource that it names.
    pub fn apply(&self, time: Time, entry: &Entry) -> Result<(Self, Vec<Change>)> {
        let (mut next, mut placer) = (self.clone(), Placer::of(entry));
        let changes = next.execute(time, &entry.command, &mut placer)?;
        placer.finish().map(|()| (next, changes))
    }

    fn execute(&mut self, time: Time, command: &Command, placer: &mut Placer<'_>) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        match command {
            Command::Register(node) => {
                self.register(node)?;
                self.prepare_all(placer);
            }
            Command::Apply { resources, .. } => {
                changes = self.declare(resources, placer)?;
                self.reconcile_key_store(placer);
            }
            Command::Delete { kind, name, purge } => {
                changes.push(self.delete(*kind, name, *purge, time)?);
                self.reconcile_key_store(placer);
            }
            Command::Confirm { topic, step } => {
                if let Some(topic) = self.topic_mut(*topic) {
                    topic.confirmed = topic.confirmed.max(*step);
                    let founded = topic.partitions.iter_mut().filter(|p| {
                        p.phase == Phase::Founding && p.stage != Stage::Prepared && *step == topic.step
                    });
                    founded.for_each(|placement| placement.phase = Phase::Settled);
                }
            }
            Command::Expire => self.expire(time),
            Command::Move(moves) => moves.iter().for_each(|planned| self.begin_move(planned)),
            Command::Moved { topic, partition, version } => self.end_move(*topic, *partition, *version),
            Command::Drain { node, drain } => {
                self.drain(*node, *drain)?;
                self.prepare_all(placer);
            }
            Command::DeclarePool(pool) => {
                self.pools.insert(pool.name.clone(), pool.clone().into());
                self.prepare_all(placer);
            }
            Command::TrustTokenKeys(keys) => self.token_keys = keys.clone(),
            Command::ForgetPool(name) => _ = self.pools.remove(name),
            Command::Advance { topic, step } => self.advance(*topic, *step, time, placer),
            Command::Tidy { topic, epoch, oldest, empty } => {
                self.tidy(*topic, *epoch, *oldest, empty, time, placer);
            }
            Command::Seek { subscription, seek } => self.seek(*subscription, seek)?,
            Command::Reset { subscription, step } => self.reset(*subscription, *step),
            Command::Forget(node) => self.forget(*node),
            Command::Recover(recovery) => self.recover(recovery, time, placer),
            Command::Finalize(format) if *format > self.format => {
                self.format = *format;
                self.topics.values_mut().for_each(|topic| Arc::make_mut(topic).step.0 += 1);
            }
            Command::Finalize(_) => {}
            Command::Pause(pause) => self.pause(pause)?,
            Command::Restore(change) => self.change_restore(change, time, placer)?,
        }
        Ok(changes)
    }

    /// The topic, unless it has been deleted.
    pub fn topic(&self, name: &Name) -> Result<&Arc<Topic>> {
        match self.topics.get(name) {
            Some(topic) if !topic.retained => Ok(topic),
            Some(_) => Err(retained("topic", name)),
            None if self.hidden_topic(name).is_some() => Err(ErrorKind::NotFound
                .because(format!("topic {name} does not exist until its restore is complete"))),
            None => Err(missing("topic", name)),
        }
    }

    /// The subscription, unless it has been deleted.
    pub fn subscription(&self, name: &Name) -> Result<&Arc<Subscription>> {
        match self.subscriptions.get(name) {
            Some(subscription) if subscription.retained_until.is_none() => Ok(subscription),
            Some(_) => Err(retained("subscription", name)),
            None => Err(missing("subscription", name)),
        }
    }

    pub fn group(&self, name: &Name) -> Result<&Arc<Group>> {
        self.groups.get(name).ok_or_else(|| missing("group", name))
    }

    pub fn groups_of<'a>(&'a self, subscription: &'a Subscription) -> impl Iterator<Item = &'a Arc<Group>> {
        let Name { namespace, name } = &subscription.name;
        let from = self
            .groups
            .range(Name { namespace: namespace.clone(), name: String::new() }..)
            .map(|(_, group)| group);
        from.take_while(move |group| group.name.namespace == *namespace)
            .filter(move |group| group.config.subscription == *name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.values().find(|topic| topic.id == id)
    }

    pub fn subscription_by_id(&self, id: SubscriptionId) -> Option<&Arc<Subscription>> {
        self.subscriptions.values().find(|subscription| subscription.id == id)
    }

    pub fn placements(&self) -> impl Iterator<Item = (&Topic, &Placement)> {
        self.topics
            .values()
            .flat_map(|topic| topic.partitions.iter().map(move |placement| (&**topic, placement)))
    }

    pub fn placement(&self, topic: TopicId, partition: PartitionId) -> Option<&Placement> {
        self.topic_by_id(topic)?.partitions.iter().find(|placement| placement.id == partition)
    }

    /// Whether this copy of the catalog is recent enough to know of the replica's creation. If so, a replica
    /// that no placement names is gone for good.
    pub fn has_issued(&self, id: ReplicaId) -> bool {
        id.0 <= self.last_id
    }

    /// The configuration to send to one of the topic's partitions.
    pub fn partition_config(&self, topic: &Topic, partition: PartitionId) -> Config {
        let subscriptions = self.subscriptions.values().filter(|subscription| subscription.topic == topic.id);
        let settings = |s: &Arc<Subscription>| {
            let settings = SubscriptionSettings {
                config: s.config.clone(),
                retained: s.retained_until.is_some() || topic.check_grant(&s.name.namespace).is_err(),
                seeking: !s.seeks.is_empty(),
                generation: s.generation,
                position: s.sought.as_ref().map(|seek| seek.to.clone()),
                claimed: self
                    .groups_of(s)
                    .map(|group| group.config.tier.clone())
                    .filter(|tier| !tier.is_empty())
                    .collect(),
                paused_tenants: s.paused_tenants.clone(),
            };
            (s.id, settings)
        };
        let placement = topic.partitions.iter().find(|placement| placement.id == partition);
        Config {
            partition,
            first_offset: placement.map(|placement| placement.first_offset).unwrap_or_default(),
            home: placement.map(|placement| placement.home.clone()).unwrap_or_default(),
            siblings: placement.map_or(1, |placement| topic.siblings(placement)),
            history: topic.history.clone(),
            step: topic.step,
            topic: topic.config.clone(),
            routes: topic.routes.clone(),
            retained: topic.retained || self.check_open(&topic.name).is_err(),
            subscriptions: subscriptions.map(settings).collect(),
            format: self.format,
            schemas_step: topic.schemas_step,
            restoring: topic.restoring.is_some(),
            dormant: (topic.origins.iter())
                .map(|Origin(origin)| Time(origin.backed_up_at_ms)..Time(origin.restored_at_ms))
                .collect(),
        }
    }

    /// Whether to propose [`Command::Expire`]: it would end some deleted subscription, and each that it would
    /// end is sure to have been retained for long enough. `cutoff` maps an age to the latest time that is
    /// sure to be that long ago.
    pub fn is_expiry_due(&self, now: Time, cutoff: impl Fn(Duration) -> Time) -> bool {
        let mut over = self.subscriptions.values().filter_map(|subscription| {
            let until = subscription.retained_until.filter(|until| *until <= now)?;
            let retain_for = Duration::from_millis(subscription.config.retain_for_ms);
            Some(until - retain_for <= cutoff(retain_for))
        });
        over.next().is_some_and(|is_sure| is_sure && over.all(|is_sure| is_sure))
    }

    fn issue_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn topic_mut(&mut self, id: TopicId) -> Option<&mut Topic> {
        self.topics.values_mut().find(|topic| topic.id == id).map(Arc::make_mut)
    }

    fn subscription_mut(&mut self, id: SubscriptionId) -> Option<&mut Subscription> {
        self.subscriptions.values_mut().find(|subscription| subscription.id == id).map(Arc::make_mut)
    }

    /// Takes a step if `group` names a tier, so that the partitions learn which tiers are claimed now.
    fn note_claim(&mut self, group: &Group) {
        let name = Name { namespace: group.name.namespace.clone(), name: group.config.subscription.clone() };
        if let Some(subscription) = self.subscriptions.get(&name).filter(|_| !group.config.tier.is_empty()) {
            self.take_step(subscription.topic);
        }
    }

    fn take_step(&mut self, topic: TopicId) {
        if let Some(topic) = self.topic_mut(topic) {
            topic.step = Step(topic.step.0 + 1);
        }
    }
}

fn missing(kind: &str, name: &Name) -> Error {
    ErrorKind::NotFound.because(format!("{kind} {name} does not exist"))
}

fn retained(kind: &str, name: &Name) -> Error {
    ErrorKind::NotFound
        .because(format!("{kind} {name} was deleted; its data is retained, and applying it again resumes it"))
}
