//! Applying the manifests of `-f` at each start. They overwrite whatever was applied since the last one,
//! so the log says what they change.

use std::collections::{BTreeMap, btree_map::Entry};

use millrace_api::{
    Result,
    proto::admin::{
        Change, Grant, Grants, GroupConfig, Resource, SchemaConfig, SubscriptionConfig, TopicConfig,
        resource::Config,
    },
};
use millrace_client::Client;

use crate::output;

const UNSET: &str = "unset";

/// Each by its name in a manifest, with its value as text.
type Fields = Vec<(&'static str, String)>;

pub async fn apply(client: &Client, resources: Vec<Resource>) -> Result<()> {
    // A dry run, since an apply that is recorded and has to wait does not say what it changed.
    let answer = client.apply_with_remarks(resources.clone(), true).await?;
    for remark in &answer.remarks {
        let Some(resource) = resources.get(remark.resource as usize) else { continue };
        // Only a dry run tries a Schema's new version on the stored events.
        if matches!(resource.config, Some(Config::Schema(_))) {
            for warning in &remark.warnings {
                tracing::warn!("schema/{}: {}", resource.name, output::printable(warning));
            }
        }
    }
    let changes: Vec<_> = answer.changes().collect();
    let mut namespaces = BTreeMap::new();
    for (resource, change) in resources.iter().zip(changes) {
        let Some(config) = resource.config.as_ref().filter(|_| change != Change::Unchanged) else { continue };
        let name = format!("{}/{}", config.kind().noun(), resource.name);
        if change == Change::Created {
            tracing::info!("the manifests of -f create {name}");
            continue;
        }
        let listed = match namespaces.entry(resource.namespace.as_str()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) if resource.namespace.is_empty() => unknown.insert(client.list().await?),
            Entry::Vacant(unknown) => unknown.insert(client.in_namespace(&resource.namespace).list().await?),
        };
        let stored = listed.iter().filter_map(|listed| listed.resource.as_ref()).find(|stored| {
            stored.name == resource.name
                && stored.config.as_ref().is_some_and(|old| old.kind() == config.kind())
        });
        let Some(stored) = stored else { continue };
        let mut undone = stored.config.as_ref().map(|old| differences(old, config)).unwrap_or_default();
        if change == Change::Resumed {
            undone.insert(0, "it was deleted, and is resumed".into());
        } else if changes_tiers(client, stored, config).await {
            undone.push("tiers are replaced".into());
        }
        tracing::warn!(
            namespace = %stored.namespace,
            "the manifests of -f overwrite {name}: {}",
            undone.join("; ")
        );
    }
    client.apply(resources, false).await.map(drop)
}

/// A listing leaves tiers out, so the broker is asked whether the new ones alone would be a change.
async fn changes_tiers(client: &Client, stored: &Resource, new: &Config) -> bool {
    let (Some(Config::Topic(old)), Config::Topic(new)) = (&stored.config, new) else { return false };
    let config = Some(Config::Topic(TopicConfig { tiers: new.tiers.clone(), ..old.clone() }));
    let changes = client.apply(vec![Resource { config, ..stored.clone() }], true).await;
    changes.is_ok_and(|changes| changes.contains(&Change::Configured))
}

fn differences(old: &Config, new: &Config) -> Vec<String> {
    let pairs = fields(old).into_iter().zip(fields(new)).filter(|(old, new)| old != new);
    pairs.map(|((field, old), (_, new))| format!("{field} goes from {old} to {new}")).collect()
}

/// Those that can change, but for a topic's tiers.
fn fields(config: &Config) -> Fields {
    match config {
        Config::Topic(config) => topic_fields(config),
        Config::Subscription(config) => subscription_fields(config),
        Config::Group(config) => group_fields(config),
        Config::Schema(config) => schema_fields(config),
    }
}

fn topic_fields(config: &TopicConfig) -> Fields {
    vec![
        ("partitions", config.partitions.to_string()),
        ("replicationFactor", optional(config.replication_factor)),
        ("pool", text(&config.pool)),
        ("maxMessageBytes", config.max_message_bytes.to_string()),
        ("retention.maxAge", optional(config.max_age_ms.map(duration))),
        ("retention.maxBytes", optional(config.max_bytes)),
        ("retention.unmatchedFor", optional(config.unmatched_for_ms.map(duration))),
        ("unknownTypes", if config.refuse_unknown_types { "Refuse" } else { "Allow" }.to_owned()),
        ("tenantQuota.perSecond", optional(config.tenant_quota.and_then(|quota| quota.per_second))),
        (
            "tenantQuota.bytesPerSecond",
            optional(config.tenant_quota.and_then(|quota| quota.bytes_per_second)),
        ),
        ("kafkaName", text(&config.kafka_name)),
        ("deduplicationWindow", duration(config.deduplication_window_ms)),
        ("erasure.subjectAttribute", text(&config.subject_attribute)),
        ("access.publishers", optional(config.publishers.as_ref().map(grants))),
        ("access.subscribers", optional(config.subscribers.as_ref().map(grants))),
        ("access.admins", optional(config.admins.as_ref().map(grants))),
        ("deletionPolicy", format!("{:?}", config.deletion_policy())),
    ]
}

fn subscription_fields(config: &SubscriptionConfig) -> Fields {
    let limit = |limit: u32| optional((limit > 0).then_some(limit));
    vec![
        ("start", text(&config.start)),
        ("filter.types", format!("{:?}", config.filter_types)),
        ("filter.expression", text(&config.filter_expression)),
        ("ackDeadline", duration(config.ack_deadline_ms)),
        ("retry.maxAttempts", config.max_attempts.to_string()),
        ("retry.backoff", duration(config.backoff_ms)),
        ("retry.maxBackoff", duration(config.max_backoff_ms)),
        ("retry.onExhausted", if config.keep_retrying { "KeepRetrying" } else { "DeadLetter" }.to_owned()),
        ("onExpired", if config.dead_letter_expired { "DeadLetter" } else { "Drop" }.to_owned()),
        ("kafkaGroup", text(&config.kafka_group)),
        ("paused", config.paused.to_string()),
        ("limits.perSecond", limit(config.per_second)),
        ("limits.perTenantPerSecond", limit(config.per_tenant_per_second)),
        ("limits.inFlightPerTenant", limit(config.in_flight_per_tenant)),
        ("replay.id", text(&config.replay_id)),
        ("replay.from", text(&config.replay_from)),
        ("deletionPolicy", format!("{:?}", config.deletion_policy())),
        ("retainFor", duration(config.retain_for_ms)),
    ]
}

fn group_fields(config: &GroupConfig) -> Fields {
    let handler = config.handler.as_ref();
    let batch = handler.and_then(|handler| handler.batch);
    let mode = |structured: bool| if structured { "Structured" } else { "Binary" };
    vec![
        ("subscriptionRef.name", text(&config.subscription)),
        ("tier", text(&config.tier)),
        ("scaling", optional(config.scaled.then_some("set"))),
        ("handler.port", optional(handler.map(|handler| handler.port))),
        ("handler.path", optional(handler.map(|handler| text(&handler.path)))),
        ("handler.concurrency", optional(handler.map(|handler| handler.concurrency))),
        ("handler.timeout", optional(handler.map(|handler| duration(handler.timeout_ms)))),
        ("handler.format", optional(handler.map(|handler| mode(handler.structured)))),
        ("handler.rejectOn", optional(handler.map(|handler| format!("{:?}", handler.reject_on)))),
        ("handler.batch.maxMessages", optional(batch.map(|batch| batch.max_messages))),
        ("handler.batch.maxWait", optional(batch.map(|batch| duration(batch.max_wait_ms)))),
    ]
}

/// Versions go by their names, since what one holds cannot change.
fn schema_fields(config: &SchemaConfig) -> Fields {
    let versions: Vec<_> = config
        .versions
        .iter()
        .map(|version| format!("{}{}", version.name, if version.retired { " (retired)" } else { "" }))
        .collect();
    vec![
        ("versions", format!("[{}]", versions.join(", "))),
        ("compatibility", format!("{:?}", config.compatibility())),
        ("enforcement", format!("{:?}", config.enforcement())),
    ]
}

fn optional(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNSET.to_owned(), |value| value.to_string())
}

fn text(text: &str) -> String {
    if text.is_empty() { UNSET.to_owned() } else { format!("{text:?}") }
}

/// In the largest unit that divides it.
fn duration(millis: u64) -> String {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)];
    let (unit, size) =
        units.into_iter().find(|(_, size)| millis > 0 && millis.is_multiple_of(*size)).unwrap_or(("ms", 1));
    format!("{}{unit}", millis / size)
}

fn grants(list: &Grants) -> String {
    let name =
        |grant: &Grant| format!("{}/{}", grant.namespace, grant.service_account.as_deref().unwrap_or("*"));
    format!("[{}]", list.grants.iter().map(name).collect::<Vec<_>>().join(", "))
}
