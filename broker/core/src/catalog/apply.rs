//! Creating and changing resources.

use std::{fmt::Debug, sync::Arc};

use millrace_api::{
    ErrorKind, Name, Result, SubscriptionId, TopicId,
    proto::admin::{Change, GroupConfig, SubscriptionConfig, TopicConfig, TopicType},
};

use super::{Catalog, Declared, DeclaredSchema, Group, Placer, Subscription, Topic, layout::Layout};

const SUBSCRIPTIONS_PER_TOPIC: usize = 1000;

impl Catalog {
    pub(super) fn declare(&mut self, resources: &[Declared], placer: &mut Placer<'_>) -> Result<Vec<Change>> {
        // Each kind refers to the one before it, so the order in which they were given does not matter.
        let mut order: Vec<usize> = (0..resources.len()).collect();
        order.sort_by_key(|&index| match resources[index] {
            Declared::Topic(..) => 0,
            Declared::Subscription(..) | Declared::Schema(_) => 1,
            Declared::Group(..) => 2,
        });
        let mut changes = vec![Change::Unchanged; resources.len()];
        for index in order {
            changes[index] = match &resources[index] {
                Declared::Topic(name, config) => {
                    self.declare_topic(name, config, placer).map_err(|e| e.about(format!("topic {name}")))
                }
                Declared::Subscription(name, config) => self
                    .declare_subscription(name, config)
                    .map_err(|e| e.about(format!("subscription {name}"))),
                Declared::Schema(DeclaredSchema(name, config)) => {
                    self.declare_schema(name, config).map_err(|e| e.about(format!("schema {name}")))
                }
                Declared::Group(name, config) => {
                    self.declare_group(name, config).map_err(|e| e.about(format!("group {name}")))
                }
            }?;
        }
        self.check_kafka_names().map(|()| changes)
    }

    fn declare_topic(
        &mut self,
        name: &Name,
        config: &TopicConfig,
        placer: &mut Placer<'_>,
    ) -> Result<Change> {
        let factor = self.factor(config, &config.pool, 0);
        let placed_alike = |old: &TopicConfig| {
            (&old.pool, old.replication_factor) == (&config.pool, config.replication_factor)
        };
        if !self.topics.get(name).is_some_and(|topic| placed_alike(&topic.config)) {
            self.check_room(&config.pool, &name.namespace, factor)?;
        }
        // A tier's new partitions can wait for their pool, but existing ones would have nowhere to go.
        let placements = self.topics.get(name).into_iter().flat_map(|topic| topic.in_use());
        let moving =
            placements.filter_map(|p| config.pool_of(p.home.tier.as_ref()?).filter(|pool| *pool != p.pool));
        for pool in moving.collect::<std::collections::BTreeSet<_>>() {
            self.check_room(pool, &name.namespace, self.factor(config, pool, 0))?;
        }
        let Some(topic) = self.topics.get_mut(name) else {
            let id = TopicId(self.issue_id());
            let topic = Topic { id, name: name.clone(), config: config.clone(), ..Topic::default() };
            if config.pins_keys() {
                // Keys cannot move in such a topic, so its tiers cannot be added later.
                self.check_layout(&topic, &Layout::wanted(config))?;
            }
            self.topics.insert(name.clone(), Arc::new(topic));
            self.found(id, placer);
            return Ok(Change::Created);
        };
        if !topic.retained && topic.config == *config {
            return Ok(Change::Unchanged);
        }
        let old = &topic.config;
        let stored = Stored { kind: "topic", name, retained: topic.retained };
        stored.keeps("type", old.r#type(), config.r#type())?;
        stored.keeps("keyAttribute", &old.key_attribute, &config.key_attribute)?;
        stored.keeps("tenantAttribute", &old.tenant_attribute, &config.tenant_attribute)?;
        stored.keeps("compaction", old.compaction, config.compaction)?;
        stored.keeps("entityStreams", old.entity_streams, config.entity_streams)?;
        let partitioner = |config: &TopicConfig| if config.client_partitioner { "Client" } else { "Broker" };
        stored.keeps("partitioner", partitioner(old), partitioner(config))?;
        if config.client_partitioner && config.partitions < old.partitions {
            return Err(ErrorKind::Conflict.because(format!(
                "partitions: with partitioner: Client it may only rise, from {}",
                old.partitions
            )));
        }
        if old.has_erasure() && old.subject_attribute != config.subject_attribute {
            return Err(ErrorKind::Conflict.because(format!(
                "erasure is fixed once it is on: declare it with subjectAttribute {:?}",
                old.subject_attribute
            )));
        }
        if config.pins_keys() && !config.client_partitioner && Layout::wanted(config) != Layout::wanted(old) {
            let field = if config.partitions == old.partitions { "tiers" } else { "partitions" };
            return Err(ErrorKind::Conflict.because(format!("{field}: with compaction or entityStreams a key keeps its partition, so only weights, workers and pools can change: set it back")));
        }
        let topic = Arc::make_mut(topic);
        let change = if topic.retained { Change::Resumed } else { Change::Configured };
        (topic.config, topic.retained) = (config.clone(), false);
        let id = topic.id;
        self.reconsider(id, placer);
        self.take_step(id);
        Ok(change)
    }

    fn declare_subscription(&mut self, name: &Name, config: &SubscriptionConfig) -> Result<Change> {
        let existing = self.subscriptions.get(name);
        if let Some(Subscription { config: old, retained_until, .. }) = existing.map(AsRef::as_ref) {
            let stored = Stored { kind: "subscription", name, retained: retained_until.is_some() };
            let topic = |config: &SubscriptionConfig| format!("{}/{}", config.topic_namespace, config.topic);
            stored.keeps("topicRef", topic(old), topic(config))?;
            stored.keeps("delivery", old.delivery(), config.delivery())?;
        }
        let topic =
            self.topic(&Name { namespace: config.topic_namespace.clone(), name: config.topic.clone() })?;
        topic.check_grant(&name.namespace)?;
        if !config.replay_id.is_empty() && topic.config.r#type() == TopicType::Queue {
            return Err(millrace_api::Error::invalid(
                "replay needs a Stream: a Queue forgets what is settled",
            ));
        }
        let (topic, existing) = (topic.id, existing.cloned());
        let (id, change) = match &existing {
            Some(old) if old.retained_until.is_some() => (old.id, Change::Resumed),
            Some(old) if old.config == *config => return Ok(Change::Unchanged),
            Some(old) => (old.id, Change::Configured),
            None if self.subscriptions.values().filter(|other| other.topic == topic).count()
                >= SUBSCRIPTIONS_PER_TOPIC =>
            {
                return Err(ErrorKind::Conflict
                    .because(format!("its topic has {SUBSCRIPTIONS_PER_TOPIC} subscriptions already")));
            }
            None => (SubscriptionId(self.issue_id()), Change::Created),
        };
        let (name, config) = (name.clone(), config.clone());
        let mut subscription = match existing.as_deref() {
            Some(old) => Subscription { config: config.clone(), retained_until: None, ..old.clone() },
            None => Subscription {
                id,
                name: name.clone(),
                topic,
                config: config.clone(),
                ..Subscription::default()
            },
        };
        subscription.replay(&config, existing.is_none())?;
        self.subscriptions.insert(name, Arc::new(subscription));
        self.take_step(topic);
        Ok(change)
    }

    fn declare_group(&mut self, name: &Name, config: &GroupConfig) -> Result<Change> {
        let subscription = self
            .subscription(&Name { namespace: name.namespace.clone(), name: config.subscription.clone() })?;
        if !config.tier.is_empty() && subscription.config.delivery().follows_log() {
            return Err(millrace_api::Error::invalid(
                "tier needs a subscription with Keyed or Competing delivery",
            ));
        }
        let change = match self.groups.get(name) {
            Some(old) if old.config == *config => return Ok(Change::Unchanged),
            Some(_) => Change::Configured,
            None => Change::Created,
        };
        let group = Arc::new(Group { name: name.clone(), config: config.clone() });
        let old = self.groups.insert(name.clone(), group.clone());
        old.iter().chain([&group]).for_each(|group| self.note_claim(group));
        Ok(change)
    }
}

/// A resource that the catalog has already.
struct Stored<'a> {
    kind: &'static str,
    name: &'a Name,
    retained: bool,
}

impl Stored<'_> {
    /// Fails if a fixed field is to change.
    fn keeps<T: PartialEq + Debug>(&self, field: &str, old: T, new: T) -> Result<()> {
        if old == new {
            return Ok(());
        }
        let (kind, Name { namespace, name }) = (self.kind, self.name);
        // Kubernetes refuses to edit a fixed field, so a resource that clashes with a retained one must be
        // deleted first.
        let cure = match self.retained {
            true => format!(
                ", and a deleted {kind} of this name is retained with {old:?}; to resume that, delete this resource and \
                 declare it again with that value. Or"
            ),
            false => format!("; set it back to {old:?},"),
        };
        Err(ErrorKind::Conflict.because(format!(
            "{field} is fixed once created{cure} choose another name, or give up the stored data with \
             `millrace delete {kind} {name} --purge -n {namespace}`"
        )))
    }
}
