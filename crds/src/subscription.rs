//! The Subscription.

use kube::CustomResource;
use millrace_api::{
    Fault,
    proto::admin::{self, resource::Config},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Declaration, DeletionPolicy, Duration, NAME, START, SubscriptionStatus};

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "millrace.dev",
    version = "v1",
    kind = "Subscription",
    namespaced,
    status = "SubscriptionStatus"
)]
#[kube(
    shortname = "msub",
    category = "millrace",
    doc = "A position in a topic, and the rules by which its messages are delivered."
)]
#[kube(printcolumn(name = "Topic", type_ = "string", json_path = ".spec.topicRef.name"))]
#[kube(printcolumn(name = "Delivery", type_ = "string", json_path = ".spec.delivery"))]
#[kube(printcolumn(name = "Backlog", type_ = "integer", json_path = ".status.backlog"))]
#[kube(printcolumn(name = "In-Flight", type_ = "integer", json_path = ".status.inFlight"))]
#[kube(printcolumn(name = "Dead-Letters", type_ = "integer", json_path = ".status.deadLetters"))]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionSpec {
    /// The Topic to deliver from.
    pub topic_ref: TopicRef,
    /// Keyed: any member, one message per key at a time. Competing: any member, oldest first.
    /// Partitioned: one member per partition, in the log's order. Exclusive: one member for all.
    #[serde(default)]
    pub delivery: Delivery,
    /// Earliest, Latest or an RFC 3339 time. If omitted: Earliest on a Stream; Latest on a Queue,
    /// whose first subscription gets whatever has been waiting.
    #[schemars(regex(pattern = START))]
    pub start: Option<String>,
    /// Both parts must hold.
    pub filter: Option<Filter>,
    /// How long a worker holds a message without renewing its lease.
    #[serde(default = "default_ack_deadline")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self.matches('[1-9]') && !self.matches('^[0-9]{1,2}ms$')", "message": "must be at least 100ms"}]))]
    pub ack_deadline: Duration,
    /// What happens after a failed attempt.
    #[serde(default)]
    pub retry: Retry,
    /// What becomes of a message that expires before it is settled. Drop, which counts it, if omitted.
    pub on_expired: Option<OnExpired>,
    /// For the whole subscription, however many brokers and workers it has.
    pub limits: Option<Limits>,
    /// The id of the Kafka group that it stands for: a classic group if it is Partitioned, a share group if it is Keyed or
    /// Competing. If omitted, its name.
    #[schemars(length(min = 1, max = 512))]
    pub kafka_group: Option<String>,
    /// Stops delivery, and keeps the position.
    #[serde(default)]
    pub paused: bool,
    /// Delivers a Stream's messages again. It runs once per id, ever.
    pub replay: Option<Replay>,
    /// Whether the position and the dead letters outlive this resource.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// How long a deleted subscription keeps its position, its dead letters and its hold on a Queue.
    #[serde(default = "default_retain_for")]
    pub retain_for: Duration,
}

fn default_ack_deadline() -> Duration {
    Duration::constant("30s")
}

fn default_retain_for() -> Duration {
    Duration::constant("7d")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopicRef {
    /// The Topic's name.
    #[schemars(length(min = 1, max = 253), regex(pattern = NAME))]
    pub name: String,
    /// The subscription's own, if omitted.
    #[schemars(length(max = 63), regex(pattern = NAME))]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Delivery {
    Exclusive,
    Partitioned,
    #[default]
    Keyed,
    Competing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Filter {
    /// The values of the attribute `type` that match. One that ends in `*` is a prefix. Empty: all.
    #[schemars(length(max = 256))]
    pub types: Option<Vec<String>>,
    /// CEL, such as `event.region == "eu"`. Every attribute is a string, and has() works.
    #[schemars(length(max = 2048))]
    pub expression: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Retry {
    /// How often a message is tried.
    #[schemars(range(min = 1))]
    pub max_attempts: u32,
    /// The pause after the first failure. It doubles, with jitter.
    pub backoff: Duration,
    /// The longest wait between attempts, even if `backoff` is longer.
    pub max_backoff: Duration,
    /// With KeepRetrying only a person dead-letters, and a reject is one more failed attempt.
    pub on_exhausted: OnExhausted,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: 10,
            backoff: Duration::constant("1s"),
            max_backoff: Duration::constant("5m"),
            on_exhausted: OnExhausted::DeadLetter,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnExhausted {
    DeadLetter,
    KeepRetrying,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnExpired {
    Drop,
    DeadLetter,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// Deliveries a second.
    #[schemars(range(min = 1))]
    pub per_second: Option<u32>,
    /// Deliveries a second for each tenant.
    #[schemars(range(min = 1))]
    pub per_tenant_per_second: Option<u32>,
    /// How many of one tenant's messages may be out at once.
    #[schemars(range(min = 1))]
    pub in_flight_per_tenant: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replay {
    /// A replay runs once for each id, ever.
    #[schemars(length(min = 1, max = 253))]
    pub id: String,
    /// Like `start`.
    #[schemars(regex(pattern = START))]
    pub from: String,
}

impl Declaration for SubscriptionSpec {
    fn config(&self) -> Result<Config, Fault> {
        let delivery = match self.delivery {
            Delivery::Exclusive => admin::Delivery::Exclusive,
            Delivery::Partitioned => admin::Delivery::Partitioned,
            Delivery::Keyed => admin::Delivery::Keyed,
            Delivery::Competing => admin::Delivery::Competing,
        };
        let (filter, limits) =
            (self.filter.clone().unwrap_or_default(), self.limits.clone().unwrap_or_default());
        let limit = |field, limit: Option<u32>| match limit {
            Some(0) => Err(Fault::new(field, "must be at least 1; to stop delivery, set paused")),
            limit => Ok(limit.unwrap_or(0)),
        };
        if self.replay.as_ref().is_some_and(|replay| replay.id.is_empty()) {
            return Err(Fault::new("replay.id", "must not be empty"));
        }
        let config = Config::Subscription(admin::SubscriptionConfig {
            topic_namespace: self.topic_ref.namespace.clone().unwrap_or_default(),
            topic: self.topic_ref.name.clone(),
            delivery: delivery.into(),
            start: self.start.clone().unwrap_or_default(),
            filter_types: filter.types.unwrap_or_default(),
            filter_expression: filter.expression.unwrap_or_default(),
            ack_deadline_ms: self.ack_deadline.millis(),
            max_attempts: self.retry.max_attempts,
            backoff_ms: self.retry.backoff.millis(),
            max_backoff_ms: self.retry.max_backoff.millis(),
            keep_retrying: self.retry.on_exhausted == OnExhausted::KeepRetrying,
            kafka_group: self.kafka_group.clone().unwrap_or_default(),
            dead_letter_expired: self.on_expired == Some(OnExpired::DeadLetter),
            paused: self.paused,
            deletion_policy: admin::DeletionPolicy::from(self.deletion_policy).into(),
            retain_for_ms: self.retain_for.millis(),
            per_second: limit("limits.perSecond", limits.per_second)?,
            per_tenant_per_second: limit("limits.perTenantPerSecond", limits.per_tenant_per_second)?,
            in_flight_per_tenant: limit("limits.inFlightPerTenant", limits.in_flight_per_tenant)?,
            replay_id: self.replay.as_ref().map(|replay| replay.id.clone()).unwrap_or_default(),
            replay_from: self.replay.as_ref().map(|replay| replay.from.clone()).unwrap_or_default(),
        });
        config.check().map(|()| config)
    }
}
