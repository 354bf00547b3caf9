//! The bounds on a resource's configuration. Manifests are held to them before they are sent, so that
//! an error can name its line, and brokers hold every caller to them again.

use std::ops::RangeInclusive;

use crate::{
    Name, Start, excerpt, limits,
    proto::admin::{
        Compatibility, DeletionPolicy, Delivery, Enforcement, GroupConfig, SchemaConfig, SubscriptionConfig,
        TopicConfig, TopicType, resource::Config,
    },
};

const DAY_MS: u64 = 86_400_000;

/// What is wrong with one field, which is named as in a manifest's `spec`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Fault {
    pub field: &'static str,
    pub cause: String,
}

impl Fault {
    pub fn new(field: &'static str, cause: impl ToString) -> Self {
        Self { field, cause: cause.to_string() }
    }
}

impl Config {
    pub fn check(&self) -> Result<(), Fault> {
        match self {
            Self::Topic(config) => check_topic(config),
            Self::Subscription(config) => check_subscription(config),
            Self::Group(config) => check_group(config),
            Self::Schema(config) => check_schema(config),
        }
    }
}

fn check_topic(config: &TopicConfig) -> Result<(), Fault> {
    known::<TopicType>("type", config.r#type)?;
    known::<DeletionPolicy>("deletionPolicy", config.deletion_policy)?;
    within("partitions", config.partitions.into(), 1..=256, "from 1 to 256")?;
    within("replicationFactor", config.replication_factor.unwrap_or(1).into(), 1..=7, "from 1 to 7")?;
    within(
        "maxMessageBytes",
        config.max_message_bytes,
        1..=limits::DATA_BYTES as u64,
        "from 1 byte to 16Mi",
    )?;
    within(
        "retention.maxAge",
        config.max_age_ms.unwrap_or(1),
        1..=u64::MAX,
        "more than 0; leave it out for no limit",
    )?;
    within("deduplicationWindow", config.deduplication_window_ms, 0..=365 * DAY_MS, "at most 365d")?;
    let is_queue = config.r#type() == TopicType::Queue;
    within("retention.unmatchedFor", config.unmatched_for_ms.unwrap_or(0), 0..=365 * DAY_MS, "at most 365d")?;
    if config.unmatched_for_ms.is_some() && !is_queue {
        return Err(Fault::new(
            "retention.unmatchedFor",
            "it needs a Queue: a Stream keeps every message anyway",
        ));
    }
    if config.compaction && is_queue {
        return Err(Fault::new("compaction", "it needs a Stream"));
    }
    if config.entity_streams
        && (is_queue || config.compaction || config.max_age_ms.or(config.max_bytes).is_some())
    {
        return Err(Fault::new("entityStreams", "it needs a Stream without retention or compaction"));
    }
    let subject = config.has_erasure().then_some(("erasure.subjectAttribute", &config.subject_attribute));
    for (field, name) in
        [("keyAttribute", &config.key_attribute), ("tenantAttribute", &config.tenant_attribute)]
            .into_iter()
            .chain(subject)
    {
        if !(1..=64).contains(&name.len())
            || !name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
        {
            return Err(Fault::new(
                field,
                format!("{:?} is not an attribute name: use a-z and 0-9", excerpt(name)),
            ));
        }
    }
    if !config.kafka_name.is_empty() {
        crate::kafka::check_topic_name(&config.kafka_name).map_err(|error| Fault::new("kafkaName", error))?;
    }
    let has_tier_partitions =
        config.tiers.iter().any(|tier| tier.partitions > 0 || tier.partitions_per_tenant > 0);
    if config.client_partitioner && (config.entity_streams || has_tier_partitions) {
        return Err(Fault::new(
            "partitioner",
            "Client goes with neither entityStreams nor tiers that have partitions",
        ));
    }
    Name::check(&config.pool).map_err(|error| Fault::new("pool", error))?;
    config.check_access()?;
    config.check_tenant_quotas()?;
    config.check_tiers().map_err(|cause| Fault::new("tiers", cause))
}

fn check_subscription(config: &SubscriptionConfig) -> Result<(), Fault> {
    known::<Delivery>("delivery", config.delivery)?;
    known::<DeletionPolicy>("deletionPolicy", config.deletion_policy)?;
    let namespace = if config.topic_namespace.is_empty() { "default" } else { &config.topic_namespace };
    Name::new(namespace, &config.topic).map_err(|error| Fault::new("topicRef", error))?;
    if !config.start.is_empty() {
        config.start.parse::<Start>().map_err(|error| Fault::new("start", error))?;
    }
    if !config.replay_id.is_empty() || !config.replay_from.is_empty() {
        within("replay.id", config.replay_id.len() as u64, 1..=253, "from 1 to 253 characters")?;
        config.replay_from.parse::<Start>().map_err(|error| Fault::new("replay.from", error))?;
    }
    if !config.kafka_group.is_empty() {
        crate::kafka::check_group_id(&config.kafka_group).map_err(|error| Fault::new("kafkaGroup", error))?;
    }
    within("ackDeadline", config.ack_deadline_ms, 100..=7 * DAY_MS, "from 100ms to 7d")?;
    within("retry.maxAttempts", config.max_attempts.into(), 1..=u64::MAX, "at least 1")?;
    within("retry.backoff", config.backoff_ms, 0..=365 * DAY_MS, "at most 365d")?;
    within("retry.maxBackoff", config.max_backoff_ms, 0..=365 * DAY_MS, "at most 365d")
}

fn check_group(config: &GroupConfig) -> Result<(), Fault> {
    Name::check(&config.subscription).map_err(|error| Fault::new("subscriptionRef", error))?;
    if !config.tier.is_empty() {
        Name::check(&config.tier).map_err(|error| Fault::new("tier", error))?;
    }
    let Some(handler) = &config.handler else { return Ok(()) };
    within("handler.port", handler.port.into(), 1..=65_535, "from 1 to 65535")?;
    within("handler.concurrency", handler.concurrency.into(), 1..=10_000, "from 1 to 10000")?;
    within("handler.timeout", handler.timeout_ms, 1..=7 * DAY_MS, "from 1ms to 7d")?;
    if let Some(batch) = handler.batch {
        within("handler.batch.maxMessages", batch.max_messages.into(), 1..=10_000, "from 1 to 10000")?;
        within("handler.batch.maxWait", batch.max_wait_ms, 0..=60_000, "at most 1m")?;
    }
    for &status in &handler.reject_on {
        within("handler.rejectOn", status.into(), 300..=599, "statuses from 300 to 599")?;
    }
    if !handler.path.starts_with('/')
        || handler.path.len() > 1024
        || handler.path.parse::<http::uri::PathAndQuery>().is_err()
    {
        return Err(Fault::new(
            "handler.path",
            format!("{:?} is not a URL path such as /events", excerpt(&handler.path)),
        ));
    }
    Ok(())
}

/// What is in each `jsonSchema` is left to the brokers, which have the validator.
fn check_schema(config: &SchemaConfig) -> Result<(), Fault> {
    known::<Compatibility>("compatibility", config.compatibility)?;
    known::<Enforcement>("enforcement", config.enforcement)?;
    Name::check(&config.topic).map_err(|error| Fault::new("topicRef", error))?;
    within("type", config.r#type.len() as u64, 1..=512, "from 1 to 512 bytes")?;
    within("versions", config.versions.len() as u64, 1..=32, "a list of 1 to 32")?;
    for (index, version) in config.versions.iter().enumerate() {
        let name = &version.name;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let cause = if !(1..=63).contains(&name.len()) || !name.bytes().all(is_plain) {
            "is not a version's name: use up to 63 letters, digits, dots, dashes and underscores"
        } else if config.versions[..index].iter().any(|earlier| earlier.name == *name) {
            "is given twice"
        } else if version.json_schema.len() > limits::SCHEMA_BYTES {
            "has a jsonSchema of over 64 KiB"
        } else {
            continue;
        };
        return Err(Fault::new("versions", format!("{:?} {cause}", excerpt(name))));
    }
    let bytes = config.versions.iter().map(|version| version.json_schema.len() as u64).sum();
    within("versions", bytes, 0..=512 << 10, "at most 512 KiB together")
}

/// A later release's value would otherwise pass for the default.
fn known<E: TryFrom<i32>>(field: &'static str, number: i32) -> Result<(), Fault> {
    E::try_from(number)
        .map(drop)
        .map_err(|_| Fault::new(field, "this broker does not know the value: upgrade it"))
}

fn within(field: &'static str, value: u64, range: RangeInclusive<u64>, words: &str) -> Result<(), Fault> {
    if range.contains(&value) { Ok(()) } else { Err(Fault::new(field, format!("must be {words}"))) }
}
