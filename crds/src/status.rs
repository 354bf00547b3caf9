//! What the operator reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The part of a status that every kind has, in the form that kstatus reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Observed {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// Ready, Reconciling and Stalled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl Default for Observed {
    fn default() -> Self {
        Self { observed_generation: -1, conditions: Vec::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicStatus {
    #[serde(flatten)]
    pub observed: Observed,
    /// The messages that the topic holds.
    pub messages: Option<u64>,
    /// Their size, on one replica.
    pub bytes: Option<u64>,
    /// Messages that wait for their time. They are not among `messages`.
    pub delayed: Option<u64>,
    /// Messages that a Queue keeps although no subscription matches them.
    pub unmatched: Option<u64>,
    /// Such messages that it has given up.
    pub unmatched_dropped: Option<u64>,
    /// The tiers in force.
    pub tiers: Option<Vec<TierStatus>>,
    /// While the routes are changing: what that waits for.
    pub change: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TierStatus {
    pub name: String,
    /// How many it has.
    pub tenants: u32,
    pub weight: u32,
    /// The open partitions that only its tenants use.
    pub partitions: u32,
    /// Where those live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionStatus {
    #[serde(flatten)]
    pub observed: Observed,
    /// The matching messages that are not settled, those in flight included.
    pub backlog: Option<u64>,
    /// Messages that workers hold.
    pub in_flight: Option<u64>,
    /// Messages that were given up.
    pub dead_letters: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerGroupStatus {
    #[serde(flatten)]
    pub observed: Observed,
    /// The group's pods.
    pub replicas: Option<u32>,
    /// The pods that are ready.
    pub ready_replicas: Option<u32>,
    /// The last step that was taken, and why.
    pub last_scaling: Option<String>,
    /// The label selector of the group's pods.
    pub selector: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchemaStatus {
    #[serde(flatten)]
    pub observed: Observed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerPoolStatus {
    #[serde(flatten)]
    pub observed: Observed,
    /// The pool's brokers.
    pub replicas: Option<u32>,
    /// The pods that are ready.
    pub ready_replicas: Option<u32>,
    /// The releases that its brokers run: more than one during an upgrade.
    pub releases: Option<Vec<String>>,
    /// The image that all of its brokers run, once all are ready. Wait for this after an upgrade.
    pub image: Option<String>,
    /// The cluster's format. It rises when an upgrade is finalized.
    pub format: Option<u32>,
}
