//! The metrics that count events. Labels name only declared resources, and disappear when the resource is deleted.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    time::Duration,
};

use millrace_api::{Error, ErrorKind, Name, SubscriptionId, TopicId, proto::broker::Action};
use millrace_core::catalog::Catalog;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

const VERDICTS: [(Action, &str); 4] =
    [(Action::Ack, "ack"), (Action::Nack, "nack"), (Action::Release, "release"), (Action::Reject, "reject")];

pub type Labels = Vec<(&'static str, String)>;

pub fn labels(kind: &'static str, name: &Name) -> Labels {
    vec![("namespace", name.namespace.clone()), (kind, name.name.clone())]
}

pub struct Counters {
    appends: Histogram,
    /// The messages and the bytes published to each topic, in that order.
    published: Mutex<HashMap<TopicId, [u64; 2]>>,
    /// By topic, and by whether the message was refused.
    violations: Mutex<HashMap<(TopicId, bool), u64>>,
    over_quota: Mutex<HashMap<TopicId, u64>>,
    delivered: Mutex<HashMap<SubscriptionId, u64>>,
    settled: Mutex<HashMap<(SubscriptionId, Action), u64>>,
}

impl Counters {
    pub fn new() -> Self {
        let (published, violations, over_quota, delivered, settled) = Default::default();
        // From 0.1 ms to 13 s.
        Self {
            appends: Histogram::new(exponential_buckets(0.0001, 2.0, 18)),
            published,
            violations,
            over_quota,
            delivered,
            settled,
        }
    }

    pub fn count_published(&self, topic: TopicId, messages: usize, bytes: usize, took: Duration) {
        self.appends.observe(took.as_secs_f64());
        let mut published = self.published.lock();
        let counts = published.entry(topic).or_default();
        *counts = [counts[0] + messages as u64, counts[1] + bytes as u64];
    }

    /// Counts the `refused` messages that break a schema or a quota, and so many that broke a schema and were stored.
    pub fn count_refusals(&self, topic: TopicId, refused: &[(u32, Error)], reported: usize) {
        let count = |kind| refused.iter().filter(|(_, error)| error.kind == kind).count();
        add(&self.violations, (topic, true), count(ErrorKind::SchemaViolation));
        add(&self.violations, (topic, false), reported);
        add(&self.over_quota, topic, count(ErrorKind::OverQuota));
    }

    pub fn count_delivered(&self, subscription: SubscriptionId, messages: usize) {
        add(&self.delivered, subscription, messages);
    }

    pub fn count_settled(&self, subscription: SubscriptionId, action: Action, messages: usize) {
        add(&self.settled, (subscription, action), messages);
    }

    /// Drops the counts of topics and subscriptions that are no longer in `catalog`.
    pub fn follow(&self, catalog: &Catalog) {
        let topics: HashSet<_> = catalog.topics.values().map(|topic| topic.id).collect();
        let subscriptions: HashSet<_> = catalog.subscriptions.values().map(|s| s.id).collect();
        self.published.lock().retain(|id, _| topics.contains(id));
        self.violations.lock().retain(|(id, _), _| topics.contains(id));
        self.over_quota.lock().retain(|id, _| topics.contains(id));
        self.delivered.lock().retain(|id, _| subscriptions.contains(id));
        self.settled.lock().retain(|(id, _), _| subscriptions.contains(id));
    }

    /// Registers counters for every resource, even at zero, since a rate would otherwise miss their first rise.
    pub fn register(&self, catalog: &Catalog, registry: &mut Registry) {
        let mut counter = |name, help| {
            let family = Family::<Labels, Counter>::default();
            registry.register(name, help, family.clone());
            move |labels: &Labels, count: u64| _ = family.get_or_create(labels).inc_by(count)
        };
        let messages = counter("published_messages", "Messages that were stored");
        let bytes = counter("published_bytes", "Their attributes and data");
        let violations = counter("schema_violations", "Messages that their topic's schemas do not allow");
        let over_quota = counter("over_quota_messages", "Messages that a quota on a rate refused");
        let delivered = counter("delivered_messages", "Messages that were handed out");
        let settled = counter("settled_messages", "Verdicts that workers gave");
        for topic in catalog.declared_topics() {
            let labels = labels("topic", &topic.name);
            let counts = self.published.lock().get(&topic.id).copied().unwrap_or_default();
            messages(&labels, counts[0]);
            bytes(&labels, counts[1]);
            over_quota(&labels, self.over_quota.lock().get(&topic.id).copied().unwrap_or(0));
            for (refused, outcome) in [(true, "refused"), (false, "reported")] {
                let count = self.violations.lock().get(&(topic.id, refused)).copied().unwrap_or(0);
                violations(&[&labels[..], &[("outcome", outcome.into())]].concat(), count);
            }
        }
        for subscription in catalog.subscriptions.values() {
            let labels = labels("subscription", &subscription.name);
            delivered(&labels, self.delivered.lock().get(&subscription.id).copied().unwrap_or(0));
            for (action, verdict) in VERDICTS {
                let count = self.settled.lock().get(&(subscription.id, action)).copied().unwrap_or(0);
                settled(&[&labels[..], &[("verdict", verdict.into())]].concat(), count);
            }
        }
        registry.register("append_duration_seconds", "Until a batch is on a majority", self.appends.clone());
    }
}

fn add<K: Hash + Eq>(counts: &Mutex<HashMap<K, u64>>, key: K, count: usize) {
    if count > 0 {
        *counts.lock().entry(key).or_default() += count as u64;
    }
}
