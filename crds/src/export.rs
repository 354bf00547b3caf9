//! Writing what the brokers have as a manifest again. The fields that the definitions give a default are filled in.
//!
//! The brokers know nothing of what only Kubernetes honours, such as a group's `template`. Each configuration is taken
//! apart field by field, so that a new field cannot be left out.

use std::collections::BTreeMap;

use millrace_api::{
    Error, ErrorKind, Result,
    proto::admin::{self, Resource, resource::Config},
};
use serde::Serialize;
use serde_json::Value;

use crate::*;

/// How many entries of a long list a [`Difference`] names.
const ENTRIES_NAMED: usize = 10;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    api_version: &'static str,
    kind: &'static str,
    metadata: BTreeMap<&'static str, String>,
    spec: Value,
}

/// A field that two manifests do not agree in. Each side is `None` where the field is not set.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Such as `spec.retry.backoff` or `spec.tiers[gold].weight`.
    pub field: String,
    pub from: Option<Value>,
    pub to: Option<Value>,
}

impl Manifest {
    pub fn of(Resource { namespace, name, config }: Resource) -> Result<Self> {
        let (kind, spec) =
            match config.ok_or_else(|| Error::invalid("this release does not know the resource's kind"))? {
                Config::Topic(config) => ("Topic", serde_json::to_value(topic(config))),
                Config::Subscription(config) => {
                    ("Subscription", serde_json::to_value(subscription(config, &namespace)))
                }
                Config::Group(config) => ("ConsumerGroup", serde_json::to_value(group(config))),
                Config::Schema(config) => ("Schema", schema(config).and_then(serde_json::to_value)),
            };
        let mut spec = spec.map_err(internal)?;
        drop_unset(&mut spec);
        Ok(Self {
            api_version: API_VERSION,
            kind,
            metadata: [("name", name), ("namespace", namespace)].into(),
            spec,
        })
    }

    pub fn yaml(&self) -> Result<String> {
        serde_saphyr::to_string(self).map_err(internal)
    }

    pub fn differences_from(&self, earlier: &Self) -> Vec<Difference> {
        let mut differences = Vec::new();
        compare("spec".into(), [Some(&earlier.spec), Some(&self.spec)], &mut differences);
        differences
    }
}

/// As in `spec.partitions: 1 -> 4`. Of a list of texts, it names those that come and go.
impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [from, to] = [&self.from, &self.to].map(|side| {
            side.as_ref()?
                .as_array()?
                .iter()
                .map(Value::as_str)
                .collect::<Option<std::collections::BTreeSet<_>>>()
        });
        if let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) {
            let changes = to
                .difference(&from)
                .map(|text| ('+', text))
                .chain(from.difference(&to).map(|text| ('-', text)));
            write!(f, "{}:", self.field)?;
            changes.clone().take(ENTRIES_NAMED).try_for_each(|(sign, text)| write!(f, " {sign}{text:?}"))?;
            return changes
                .count()
                .checked_sub(ENTRIES_NAMED + 1)
                .map_or(Ok(()), |more| write!(f, " and {} more", more + 1));
        }
        let [from, to] =
            [&self.from, &self.to].map(|side| side.as_ref().map_or("(not set)".into(), Value::to_string));
        write!(f, "{}: {} -> {}", self.field, millrace_api::excerpt(&from), millrace_api::excerpt(&to))
    }
}

fn compare(field: String, sides: [Option<&Value>; 2], differences: &mut Vec<Difference>) {
    if sides[0] == sides[1] {
        return;
    }
    let before = differences.len();
    if let [Some(from), Some(to)] = sides.map(parts) {
        for part in from.keys().chain(to.keys().filter(|part| !from.contains_key(*part))) {
            compare(format!("{field}{part}"), [&from, &to].map(|side| side.get(part).copied()), differences);
        }
    }
    // Its parts may differ in nothing but their order.
    if differences.len() == before {
        let [from, to] = sides.map(Option::<&Value>::cloned);
        differences.push(Difference { field, from, to });
    }
}

/// The members of an object, or the entries of a list in which each has a name, by how a field's path goes on to them.
fn parts(value: Option<&Value>) -> Option<BTreeMap<String, &Value>> {
    match value {
        None => Some(BTreeMap::new()),
        Some(Value::Object(members)) => {
            Some(members.iter().map(|(name, member)| (format!(".{name}"), member)).collect())
        }
        Some(Value::Array(entries)) => {
            entries.iter().map(|entry| Some((format!("[{}]", entry.get("name")?.as_str()?), entry))).collect()
        }
        Some(_) => None,
    }
}

fn drop_unset(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members
                .iter_mut()
                .filter(|(name, _)| *name != "jsonSchema")
                .for_each(|(_, member)| drop_unset(member));
        }
        Value::Array(entries) => entries.iter_mut().for_each(drop_unset),
        _ => {}
    }
}

fn topic(config: admin::TopicConfig) -> TopicSpec {
    let (is_queue, deletion_policy) = (config.is_queue(), policy(config.deletion_policy()));
    let admin::TopicConfig {
        r#type: _,
        deletion_policy: _,
        partitions,
        replication_factor,
        pool,
        key_attribute,
        tenant_attribute,
        max_message_bytes,
        max_age_ms,
        max_bytes,
        unmatched_for_ms,
        tiers,
        publishers,
        subscribers,
        admins,
        deduplication_window_ms,
        compaction,
        entity_streams,
        subject_attribute,
        refuse_unknown_types,
        tenant_quota,
        kafka_name,
        client_partitioner,
        created_by_kafka: _,
    } = config;
    let caller = |admin::Grant { namespace, service_account }| Caller { namespace, service_account };
    let lists =
        [publishers, subscribers, admins].map(|list| Some(list?.grants.into_iter().map(caller).collect()));
    let (has_access, [publishers, subscribers, admins]) = (lists.iter().any(Option::is_some), lists);
    TopicSpec {
        r#type: if is_queue { TopicType::Queue } else { TopicType::Stream },
        partitions,
        replication_factor,
        pool,
        key_attribute,
        tenant_attribute,
        retention: max_age_ms.or(max_bytes).or(unmatched_for_ms).map(|_| Retention {
            max_age: max_age_ms.map(Duration::of_millis),
            max_bytes: max_bytes.map(Quantity::of_bytes),
            unmatched_for: unmatched_for_ms.map(Duration::of_millis),
        }),
        max_message_bytes: Quantity::of_bytes(max_message_bytes),
        deduplication_window: set(deduplication_window_ms).map(Duration::of_millis),
        tiers: tiers.into_iter().map(tier).collect(),
        compaction,
        entity_streams,
        erasure: set(subject_attribute).map(|subject_attribute| Erasure { subject_attribute }),
        unknown_types: refuse_unknown_types.then_some(UnknownTypes::Refuse),
        tenant_quota: tenant_quota.map(quota),
        kafka_name: set(kafka_name),
        partitioner: client_partitioner.then_some(crate::topic::Partitioner::Client),
        access: has_access.then_some(Access { publishers, subscribers, admins }),
        deletion_policy,
    }
}

fn tier(
    admin::Tier { name, tenants, weight, partitions_per_tenant, partitions, pool, tenant_quota }: admin::Tier,
) -> Tier {
    Tier {
        name,
        tenants: Some(tenants),
        tenants_from: None,
        weight: Some(weight),
        partitions_per_tenant: set(partitions_per_tenant),
        partitions: set(partitions),
        pool: set(pool),
        tenant_quota: tenant_quota.map(quota),
    }
}

fn quota(admin::TenantQuota { per_second, bytes_per_second }: admin::TenantQuota) -> TenantQuota {
    let per_second = per_second.map(|rate| rate.try_into().unwrap_or(u32::MAX));
    TenantQuota { per_second, bytes_per_second: bytes_per_second.map(Quantity::of_bytes) }
}

fn subscription(config: admin::SubscriptionConfig, namespace: &str) -> SubscriptionSpec {
    let (delivery, deletion_policy, has_filter) =
        (config.delivery(), policy(config.deletion_policy()), config.has_filter());
    let admin::SubscriptionConfig {
        delivery: _,
        deletion_policy: _,
        topic_namespace,
        topic,
        start,
        filter_types,
        filter_expression,
        ack_deadline_ms,
        max_attempts,
        backoff_ms,
        max_backoff_ms,
        keep_retrying,
        paused,
        retain_for_ms,
        per_second,
        per_tenant_per_second,
        in_flight_per_tenant,
        replay_id,
        replay_from,
        dead_letter_expired,
        kafka_group,
    } = config;
    SubscriptionSpec {
        topic_ref: TopicRef {
            name: topic,
            namespace: set(topic_namespace).filter(|other| other != namespace),
        },
        delivery: match delivery {
            admin::Delivery::Exclusive => Delivery::Exclusive,
            admin::Delivery::Partitioned => Delivery::Partitioned,
            admin::Delivery::Keyed => Delivery::Keyed,
            admin::Delivery::Competing => Delivery::Competing,
        },
        start: set(start),
        filter: has_filter.then(|| Filter { types: set(filter_types), expression: set(filter_expression) }),
        ack_deadline: Duration::of_millis(ack_deadline_ms),
        retry: Retry {
            max_attempts,
            backoff: Duration::of_millis(backoff_ms),
            max_backoff: Duration::of_millis(max_backoff_ms),
            on_exhausted: if keep_retrying { OnExhausted::KeepRetrying } else { OnExhausted::DeadLetter },
        },
        kafka_group: set(kafka_group),
        on_expired: dead_letter_expired.then_some(OnExpired::DeadLetter),
        limits: set(Limits {
            per_second: set(per_second),
            per_tenant_per_second: set(per_tenant_per_second),
            in_flight_per_tenant: set(in_flight_per_tenant),
        }),
        paused,
        replay: set(replay_id).map(|id| Replay { id, from: replay_from }),
        deletion_policy,
        retain_for: Duration::of_millis(retain_for_ms),
    }
}

fn group(
    admin::GroupConfig { subscription, handler, tier, scaled: _ }: admin::GroupConfig,
) -> ConsumerGroupSpec {
    let handler = handler.map(
        |admin::Handler { port, path, concurrency, timeout_ms, structured, reject_on, batch }| Handler {
            port,
            path,
            concurrency,
            timeout: Duration::of_millis(timeout_ms),
            format: if structured { Format::Structured } else { Format::Binary },
            reject_on,
            batch: batch.map(|admin::HandlerBatch { max_messages, max_wait_ms }| HandlerBatch {
                max_messages: Some(max_messages),
                max_wait: Some(Duration::of_millis(max_wait_ms)),
            }),
        },
    );
    let (subscription_ref, (template, replicas, scale_target_ref, scaling)) =
        (SubscriptionRef { name: subscription }, Default::default());
    ConsumerGroupSpec {
        subscription_ref,
        tier: set(tier),
        handler,
        template,
        replicas,
        scale_target_ref,
        scaling,
    }
}

fn schema(config: admin::SchemaConfig) -> serde_json::Result<SchemaSpec> {
    let compatibility = match config.compatibility() {
        admin::Compatibility::Backward => Compatibility::Backward,
        admin::Compatibility::Full => Compatibility::Full,
        admin::Compatibility::None => Compatibility::None,
    };
    let enforcement = match config.enforcement() {
        admin::Enforcement::Refuse => Enforcement::Refuse,
        admin::Enforcement::Report => Enforcement::Report,
    };
    let admin::SchemaConfig { compatibility: _, enforcement: _, topic, r#type, versions } = config;
    let version = |admin::SchemaVersion { name, json_schema, retired }| {
        Ok(SchemaVersion { name, json_schema: serde_json::from_str(&json_schema)?, retired: Some(retired) })
    };
    let versions = versions.into_iter().map(version).collect::<serde_json::Result<_>>()?;
    Ok(SchemaSpec {
        topic_ref: LocalTopicRef { name: topic },
        r#type,
        versions,
        compatibility: Some(compatibility),
        enforcement: Some(enforcement),
    })
}

fn policy(policy: admin::DeletionPolicy) -> DeletionPolicy {
    match policy {
        admin::DeletionPolicy::Retain => DeletionPolicy::Retain,
        admin::DeletionPolicy::Delete => DeletionPolicy::Delete,
    }
}

/// `None` for what protobuf has in a field that is not set.
fn set<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn internal(error: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.because(format!("the resource cannot be written as a manifest: {error}"))
}
