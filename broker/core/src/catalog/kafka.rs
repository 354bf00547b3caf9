//! The names by which Kafka's clients know topics and subscriptions.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use millrace_api::{ErrorKind, Name, Result, Time, excerpt, kafka::SEPARATOR};

use super::{Catalog, Subscription, Topic};

/// How long after a change of routes a Kafka producer may still retry: longer than a partition remembers a producer.
const RETRIES_WITHIN: Duration = Duration::from_secs(15 * 60);

impl Catalog {
    /// The topic that a Kafka client in `namespace` means, or the name that it would have. A `kafkaName` comes first.
    pub fn resolve_kafka_name(&self, namespace: &str, kafka_name: &str) -> Name {
        let named = |namespace: &str, name: &str| Name { namespace: namespace.into(), name: name.into() };
        let find = |namespace: &str, kafka_name: &str| {
            let topics = || of_namespace(&self.topics, namespace).filter(|topic| !topic.retained);
            // Looking the name up first spares most calls the scan.
            let own = self
                .topics
                .get(&named(namespace, kafka_name))
                .filter(|t| !t.retained && t.config.kafka_name.is_empty());
            own.or_else(|| topics().find(|topic| topic.config.kafka_name == kafka_name))
                .map(|topic| topic.name.clone())
        };
        find(namespace, kafka_name).unwrap_or_else(|| match kafka_name.split_once(SEPARATOR) {
            Some((other, name)) if Name::check_namespace(other).is_ok() => {
                find(other, name).unwrap_or_else(|| named(other, name))
            }
            _ => named(namespace, kafka_name),
        })
    }

    /// The subscriptions that are not deleted, and whose `kafkaGroup` is the id of `group`.
    pub fn subscriptions_of_kafka_group<'a>(
        &'a self,
        group: &'a Name,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> {
        self.subscriptions_in(&group.namespace)
            .filter(|one| one.config.kafka_group_of(&one.name) == group.name)
    }

    /// The namespace's subscriptions that are not deleted.
    pub fn subscriptions_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Arc<Subscription>> {
        of_namespace(&self.subscriptions, namespace).filter(|one| one.retained_until.is_none())
    }

    /// Fails if two topics of a namespace have one `kafkaName`, or two subscriptions of a topic one `kafkaGroup`.
    pub(super) fn check_kafka_names(&self) -> Result<()> {
        let taken = |what: &str, id: &str, [one, other]: [&Name; 2]| {
            Err(ErrorKind::Conflict.because(format!(
                "{what} {:?} is that of both {one} and {other}: choose another",
                excerpt(id)
            )))
        };
        let (mut topics, mut groups) = (BTreeMap::new(), BTreeMap::new());
        for Topic { name, config, .. } in self.declared_topics().filter(|topic| !topic.retained) {
            if let Some(other) = topics.insert((&name.namespace, config.kafka_name_of(name)), name) {
                return taken("kafkaName", config.kafka_name_of(name), [other, name]);
            }
        }
        for one in self.subscriptions.values().filter(|one| one.retained_until.is_none()) {
            let group = one.config.kafka_group_of(&one.name);
            if let Some(other) = groups.insert((&one.name.namespace, one.topic, group), &one.name) {
                return taken("on their topic, the kafkaGroup", group, [other, &one.name]);
            }
        }
        Ok(())
    }
}

impl Topic {
    /// The topic's name for a Kafka client in `namespace`.
    pub fn kafka_name_in(&self, namespace: &str) -> String {
        let own = self.config.kafka_name_of(&self.name);
        if self.name.namespace == namespace {
            own.into()
        } else {
            format!("{}{SEPARATOR}{own}", self.name.namespace)
        }
    }

    /// The number of partitions that Kafka's clients see. It never falls.
    pub fn kafka_partitions(&self) -> u32 {
        // Under `partitioner: Client`, a client must not see a partition that cannot take its records yet.
        if self.routes.by_client { self.routes.shared.len() as u32 } else { self.next_partition.0 }
    }

    /// Whether a Kafka producer may still retry a batch that went by earlier routes.
    pub fn was_rerouted(&self, now: Time) -> bool {
        self.rerouted_at.is_some_and(|time| now.since(time) < RETRIES_WITHIN)
    }
}

fn of_namespace<'a, T>(
    all: &'a BTreeMap<Name, T>,
    namespace: &str,
) -> impl Iterator<Item = &'a T> + use<'a, T> {
    let [first, end] = [namespace.to_owned(), format!("{namespace}\0")]
        .map(|namespace| Name { namespace, name: String::new() });
    all.range(first..end).map(|(_, value)| value)
}
