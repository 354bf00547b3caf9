//! Restoring topics from a backup.
//!
//! ```text
//!  Begin ─▶ the partitions import their rows ─▶ Finish
//! ```
//!
//! *Begin* makes a hidden topic, under a name that no caller can give. A topic that has the wanted name takes no
//! publishes from then on. *Finish* puts the hidden topic in its place, and declares again what had been declared there.
//! So Git may be applied before, during or after a restore, and its settings win over the backup's.

use std::{collections::BTreeMap, sync::Arc};

use millrace_api::{
    DEFAULT_POOL, ErrorKind, Name, PartitionId, Result, SubscriptionId, Time, TopicId,
    proto::{admin::TopicConfig, broker},
};
use serde::{Deserialize, Serialize};

use super::{
    Catalog, Declared, DeclaredSchema, Group, KEY_STORE, Origin, Placer, Restoring, Schema, Stage,
    Subscription, Topic, key_store::RESERVED_NAMESPACE, moves::LEAP,
};
use crate::partition::Step;

const REMEMBERED_ORIGINS: usize = 16;
const REMEMBERED_RESTORES: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RestoreChange {
    Begin(RestoreId, Vec<TopicToRestore>),
    /// Gives the hidden topics their names. The proposer has checked that they have all of their rows, and
    /// that the topics which they replace were never written to.
    Finish(RestoreId, Vec<TopicId>),
    /// Drops these hidden topics.
    Cancel(Vec<TopicId>),
    /// Sets whether every topic waits for a restore. Only a cluster that never had a topic can begin to wait.
    Hold(bool),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestoreId {
    pub backup: String,
    /// Empty, or the id under which the catalog remembers that the restore is complete.
    pub once: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicToRestore {
    pub saved: SavedTopic,
    pub origin: Origin,
}

/// What a backup holds of the catalog, for one topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedTopic {
    /// The highest id that the backed-up cluster had issued.
    last_id: u64,
    pub topic: Topic,
    subscriptions: Vec<Subscription>,
    schemas: Vec<Schema>,
    groups: Vec<Group>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restores {
    /// No topic takes publishes until a restore is complete.
    pub is_awaited: bool,
    /// The completed restores that had a `once`, oldest first.
    pub completed: Vec<RestoreId>,
}

impl SavedTopic {
    /// Renames the topic, for a copy beside the original. Its subscriptions and schemas get `name` and a dash
    /// as a prefix. Its groups are dropped, so that no worker takes the copy's messages unasked.
    pub fn rename(&mut self, name: &str) -> Result<()> {
        let prefixed = |old: &Name| Name::new(&old.namespace, &format!("{name}-{}", old.name));
        self.topic.name = Name::new(&self.topic.name.namespace, name)?;
        self.topic.config.kafka_name.clear();
        for subscription in &mut self.subscriptions {
            (subscription.name, subscription.config.topic) = (prefixed(&subscription.name)?, name.into());
            subscription.config.kafka_group.clear();
        }
        for schema in &mut self.schemas {
            (schema.name, schema.config.topic) = (prefixed(&schema.name)?, name.into());
        }
        self.groups.clear();
        Ok(())
    }
}

impl Catalog {
    pub fn save(&self, topic: &Topic) -> SavedTopic {
        let mut topic = topic.clone();
        // Keys that a recovery has lost were not forgotten, and must not be taken out of older backups.
        let lost =
            topic.origins.iter_mut().filter(|Origin(origin)| origin.key_store != self.key_store_generation());
        lost.for_each(|Origin(origin)| origin.key_folder.clear());
        let subscriptions =
            || self.subscriptions.values().filter(|subscription| subscription.topic == topic.id);
        SavedTopic {
            last_id: self.last_id,
            subscriptions: subscriptions().map(|one| Subscription::clone(one)).collect(),
            schemas: self.schemas_of(topic.id).map(|one| Schema::clone(one)).collect(),
            groups: subscriptions()
                .flat_map(|one| self.groups_of(one))
                .map(|one| Group::clone(one))
                .collect(),
            topic,
        }
    }

    /// Adapts a saved topic's pools and replication factor to this cluster, and returns a note for each change.
    pub fn fit(&self, SavedTopic { topic, .. }: &mut SavedTopic) -> Vec<String> {
        let (Topic { name, config, .. }, mut notes) = (topic, Vec::new());
        let is_missing = |pool: &str| !pool.is_empty() && self.pool(pool).next().is_none();
        if let Ok(declared) = self.topic(name) {
            (config.pool, config.replication_factor) =
                (declared.config.pool.clone(), declared.config.replication_factor);
        } else if is_missing(&config.pool) {
            notes.push(format!(
                "topic {name}: there is no pool {}, so it goes to the default pool",
                config.pool
            ));
            config.pool = DEFAULT_POOL.into();
        }
        for tier in config.tiers.iter_mut().filter(|tier| is_missing(&tier.pool)) {
            notes.push(format!(
                "topic {name}: there is no pool {}, so the tier {} goes to the topic's",
                tier.pool, tier.name
            ));
            tier.pool.clear();
        }
        let smallest = config.partitions_by_pool().into_iter().map(|(pool, _)| self.pool_size(pool)).min();
        let is_too_high = |factor: &mut u32| !self.is_standalone() && Some(*factor) > smallest;
        if let Some(factor) = config.replication_factor.take_if(is_too_high) {
            notes.push(format!("topic {name}: there are too few brokers for its replicationFactor of {factor}, so it gets the default"));
        }
        notes
    }

    pub fn hidden_topics(&self) -> impl Iterator<Item = (&Topic, &Restoring)> {
        self.topics.values().filter_map(|topic| Some((&**topic, topic.restoring.as_deref()?)))
    }

    /// The hidden topic that is to get `name`.
    pub fn hidden_topic(&self, name: &Name) -> Option<&Arc<Topic>> {
        self.topics.get(&hidden_name(name))
    }

    /// Whether [`RestoreChange::Hold`] would change anything.
    pub fn may_set_hold(&self, is_awaited: bool) -> bool {
        self.restores.is_awaited != is_awaited
            && !(is_awaited && (self.last_id > 0 || !self.restores.completed.is_empty()))
    }

    /// Fails while the topic of this name must stay empty for a restore.
    pub fn check_open(&self, name: &Name) -> Result<()> {
        Err(ErrorKind::Unavailable.because(if self.hidden_topic(name).is_some() {
            format!(
                "topic {name} is being restored. If that has stopped, run `millrace restore` again, or `millrace restore --cancel`"
            )
        } else if self.restores.is_awaited {
            format!("topic {name} waits for a restore: run one, or start the brokers without --restore-hold, the chart's restore.hold")
        } else {
            return Ok(());
        }))
    }

    /// A number that changes whenever a recovery restarts the store of erasure keys empty.
    pub fn key_store_generation(&self) -> u64 {
        self.placement(KEY_STORE, Default::default()).map_or(0, |placement| placement.first_offset.0)
    }

    pub(super) fn change_restore(
        &mut self,
        change: &RestoreChange,
        now: Time,
        placer: &mut Placer<'_>,
    ) -> Result<()> {
        match change {
            RestoreChange::Begin(id, topics) => {
                for wanted in topics {
                    let about = format!("topic {}", wanted.saved.topic.name);
                    self.begin_restore(id, wanted, now, placer).map_err(|error| error.about(about))?;
                }
            }
            RestoreChange::Finish(id, topics) => {
                topics.iter().try_for_each(|topic| self.finish_restore(*topic, now, placer))?;
                self.set_hold(false);
                let completed = &mut self.restores.completed;
                completed
                    .extend(Some(id.clone()).filter(|id| !id.once.is_empty() && !completed.contains(id)));
                completed.drain(..completed.len().saturating_sub(REMEMBERED_RESTORES));
            }
            RestoreChange::Cancel(topics) => {
                let is_cancelled = |_: &Name, topic: &mut Arc<Topic>| {
                    topic.restoring.is_some() && topics.contains(&topic.id)
                };
                for (_, hidden) in self.topics.extract_if(.., is_cancelled).collect::<Vec<_>>() {
                    hidden.restoring.iter().for_each(|restoring| self.take_step_of(&restoring.name));
                }
            }
            RestoreChange::Hold(is_awaited) => self.set_hold(*is_awaited),
        }
        self.reconcile_key_store(placer);
        Ok(())
    }

    fn begin_restore(
        &mut self,
        id: &RestoreId,
        TopicToRestore { saved, origin: Origin(origin) }: &TopicToRestore,
        now: Time,
        placer: &mut Placer<'_>,
    ) -> Result<()> {
        let SavedTopic { last_id, mut topic, mut subscriptions, mut schemas, groups } = saved.clone();
        let name = topic.name.clone();
        let is_resumed = |hidden: &Arc<Topic>| {
            let same =
                |Origin(own): &Origin| (own.topic, &own.key_folder) == (topic.id.0, &origin.key_folder);
            hidden.restoring.as_ref().is_some_and(|earlier| earlier.id == *id)
                && hidden.origins.last().is_some_and(same)
        };
        if self.hidden_topic(&name).is_some_and(is_resumed) {
            return Ok(());
        }
        let pools = Vec::from_iter(topic.in_use().map(|placement| topic.pool_of(&placement.home).to_owned()));
        for pool in &pools {
            self.check_room(pool, &name.namespace, self.factor(&topic.config, pool, 0))?;
        }

        // Ids go on beyond all of the backed-up cluster's, so that its receipts and cursors name nothing here.
        self.last_id = self.last_id.max(last_id + LEAP);
        let origin = broker::Origin {
            restored_at_ms: now.0,
            key_store: self.key_store_generation(),
            ..origin.clone()
        };
        topic.note_origin(origin);
        (topic.id, topic.name, topic.step) =
            (TopicId(self.issue_id()), hidden_name(&name), Step(topic.step.0 + 1));
        (topic.prepared, topic.unmet) = (None, false);
        if topic.routes.by_client {
            topic.next_partition = PartitionId(topic.kafka_partitions());
        }
        let former = Vec::from_iter(
            std::mem::take(&mut topic.partitions).into_iter().filter(|p| p.stage != Stage::Prepared),
        );
        let wanted =
            former.iter().zip(pools).map(|(placement, pool)| (placement.id, placement.home.clone(), pool));
        topic.partitions = self.place(&topic, wanted.collect(), placer);
        for (placement, former) in topic.partitions.iter_mut().zip(former) {
            (placement.stage, placement.first_offset) = (former.stage, former.first_offset);
        }

        let mut renumbering = BTreeMap::new();
        for subscription in &mut subscriptions {
            let old = std::mem::replace(&mut subscription.id, SubscriptionId(self.issue_id()));
            renumbering.insert(old, subscription.id);
            subscription.topic = topic.id;
        }
        schemas.iter_mut().for_each(|schema| schema.topic = topic.id);
        self.take_step_of(&name);
        topic.restoring =
            Some(Restoring { id: id.clone(), name, renumbering, subscriptions, schemas, groups }.into());
        self.topics.insert(topic.name.clone(), topic.into());
        Ok(())
    }

    fn finish_restore(&mut self, id: TopicId, now: Time, placer: &mut Placer<'_>) -> Result<()> {
        let gone =
            || ErrorKind::Conflict.because("the restore was cancelled, or another has taken its place");
        let mut topic = Topic::clone(self.topic_by_id(id).ok_or_else(gone)?);
        let Some(restoring) = topic.restoring.take() else { return Ok(()) };
        let Restoring { name, subscriptions, schemas, groups, .. } = *restoring;
        self.topics.remove(&std::mem::replace(&mut topic.name, name.clone()));
        let declared = self.displace(&name);
        let dormant = topic.origins.last().map(|Origin(origin)| now.since(Time(origin.backed_up_at_ms)));
        let taken = |kind: &str, own: &Name| {
            Err(ErrorKind::Conflict.because(format!(
                "topic {name}: another topic has a {kind} named {own}: purge that, or restore under another name with --as"
            )))
        };

        for mut subscription in subscriptions {
            subscription.retained_until =
                subscription.retained_until.map(|until| until + dormant.unwrap_or_default());
            if let Some(other) = self.subscriptions.insert(subscription.name.clone(), subscription.into()) {
                return taken("subscription", &other.name);
            }
        }
        let is_replaced = |schema: &Schema| {
            declared.iter().any(|declared| {
                matches!(declared, Declared::Schema(DeclaredSchema(name, config)) if *name == schema.name || config.r#type == schema.config.r#type)
            })
        };
        for schema in schemas.into_iter().filter(|schema| !is_replaced(schema)) {
            if let Some(other) = self.schemas.insert(schema.name.clone(), schema.into()) {
                return taken("schema", &other.name);
            }
        }
        groups
            .into_iter()
            .for_each(|group| _ = self.groups.entry(group.name.clone()).or_insert(group.into()));
        topic.step.0 += 1;
        if topic.schemas_step.0 > 0 {
            topic.schemas_step = topic.step;
        }
        self.topics.insert(name.clone(), topic.into());
        self.declare(&declared, placer)
            .map_err(|error| error.about("what is declared here does not fit the backup"))?;
        self.reconsider(id, placer);
        Ok(())
    }

    /// Removes the topic of this name with its subscriptions and schemas. Returns those that were not deleted
    /// or without a grant, to be declared again.
    fn displace(&mut self, name: &Name) -> Vec<Declared> {
        let Some(topic) = self.topics.remove(name) else { return Vec::new() };
        let subscriptions =
            self.subscriptions.extract_if(.., |_, subscription| subscription.topic == topic.id);
        let subscriptions = subscriptions
            .filter(|(name, one)| one.retained_until.is_none() && topic.check_grant(&name.namespace).is_ok())
            .map(|(name, subscription)| Declared::Subscription(name, subscription.config.clone()));
        let schemas = self.schemas.extract_if(.., |_, schema| schema.topic == topic.id);
        let schemas =
            schemas.map(|(name, schema)| Declared::Schema(DeclaredSchema(name, schema.config.clone())));
        let own = Declared::Topic(name.clone(), TopicConfig::clone(&topic.config));
        [own].into_iter().chain(subscriptions).chain(schemas).filter(|_| !topic.retained).collect()
    }

    fn set_hold(&mut self, is_awaited: bool) {
        if self.may_set_hold(is_awaited) {
            self.restores.is_awaited = is_awaited;
            self.topics.values_mut().for_each(|topic| Arc::make_mut(topic).step.0 += 1);
        }
    }

    fn take_step_of(&mut self, name: &Name) {
        self.topics.get_mut(name).into_iter().for_each(|topic| Arc::make_mut(topic).step.0 += 1);
    }
}

impl Topic {
    /// Records that this topic, which still has its old id, is being restored.
    fn note_origin(&mut self, mut origin: broker::Origin) {
        (origin.topic, origin.epoch) = (self.id.0, self.routes.epoch);
        origin.ends.extend(self.ended.iter().map(|(partition, end)| (partition.0, end.0)));
        for Origin(earlier) in &mut self.origins {
            // The erasure keys of earlier origins were restored only if this origin's were.
            if origin.key_folder.is_empty() {
                earlier.key_folder.clear();
            }
            earlier.key_store = origin.key_store;
        }
        self.origins.push(Origin(origin));
        self.origins.drain(..self.origins.len().saturating_sub(REMEMBERED_ORIGINS));
    }
}

fn hidden_name(name: &Name) -> Name {
    Name { namespace: RESERVED_NAMESPACE.into(), name: format!("restoring/{name}") }
}
