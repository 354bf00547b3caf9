//! What the operator reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupPlanStatus {
    #[serde(flatten)]
    pub observed: Observed,
    /// The last backup that succeeded.
    pub last_backup: Option<BackupStatus>,
    /// The last Job that ended, whether it backed up or restored.
    pub last_run: Option<RunStatus>,
    /// The Jobs that have failed since the last one that succeeded.
    pub failures: Option<u32>,
    /// The restore that the spec asks for, or else the last one that was completed.
    pub restore: Option<RestoreStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupStatus {
    /// What `restore.backup` takes. This and the sizes are missing if the Job's pod was deleted too early.
    pub id: Option<String>,
    /// When it was taken.
    pub time: Time,
    /// How many topics it holds.
    pub topics: Option<u64>,
    /// Its size.
    pub bytes: Option<u64>,
    /// The part of that size which no earlier backup had copied.
    pub new_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    /// The Job's name.
    pub job: String,
    /// A plan's Jobs are numbered from 1.
    pub number: u64,
    /// The plan's generation when the Job was made.
    pub generation: i64,
    /// What the Job was for.
    pub task: RunTask,
    /// How it ended.
    pub outcome: RunOutcome,
    /// Why it failed.
    pub error: Option<String>,
    /// When the Job was made.
    pub start_time: Time,
    /// When it ended.
    pub end_time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RunTask {
    Backup,
    Restore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RunOutcome {
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RestoreStatus {
    /// The spec's `restore.id`.
    pub id: String,
    /// A restore that has failed is tried again.
    pub state: RestoreState,
    /// The id of the backup that was restored.
    pub backup: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RestoreState {
    Pending,
    Running,
    Failed,
    Complete,
}

impl BackupPlanStatus {
    /// The id of the restore that is complete, if one is.
    pub fn restored(&self) -> Option<&str> {
        let complete = self.restore.as_ref().filter(|restore| restore.state == RestoreState::Complete);
        complete.map(|restore| restore.id.as_str())
    }
}
