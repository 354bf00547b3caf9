//! The BackupPlan.

use std::collections::BTreeMap;

use kube::CustomResource;
use millrace_api::Fault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BackupPlanStatus, Duration, NAME, Resources};

const SHORTEST_INTERVAL: std::time::Duration = std::time::Duration::from_secs(10);
const TOO_OFTEN: &str = "must be at least 10s";
const SAME_PLACE: &str =
    "keysTo.url must differ from to.url, so that an erased key does not stay with the backups";
const KEYS_OR_NONE: &str = "give either keysTo or withoutKeys, not both";
/// The pattern has no room for credentials, nor for a `$(NAME)`, which the kubelet would replace with one.
const URL_RULE: &str = "self.matches('^(s3|gs|az)://[A-Za-z0-9][A-Za-z0-9._-]*(/[A-Za-z0-9._=/-]*)?$')";
const URL_FORM: &str = "must be s3://, gs:// or az://, a bucket, and an optional path of letters, digits and \
    any of ._=/-. Credentials go in secretRef";
const ID: &str = "^[A-Za-z0-9][A-Za-z0-9._-]*$";

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "millrace.dev", version = "v1", kind = "BackupPlan", namespaced, status = "BackupPlanStatus")]
#[kube(
    shortname = "mbackup",
    category = "millrace",
    doc = "Regular backups of all topics to an object store, and a restore from them. It goes in the installation's namespace."
)]
#[kube(printcolumn(name = "To", type_ = "string", json_path = ".spec.to.url"))]
#[kube(printcolumn(name = "Last-Backup", type_ = "date", json_path = ".status.lastBackup.time"))]
#[kube(printcolumn(name = "Bytes", type_ = "integer", json_path = ".status.lastBackup.bytes"))]
#[kube(printcolumn(name = "Outcome", type_ = "string", json_path = ".status.lastRun.outcome"))]
#[kube(printcolumn(name = "Restore", type_ = "string", json_path = ".status.restore.state"))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.keysTo) || self.keysTo.url != self.to.url", "message": SAME_PLACE},
    {"rule": "!has(self.keysTo) || !has(self.withoutKeys) || !self.withoutKeys", "message": KEYS_OR_NONE},
]))]
pub struct BackupPlanSpec {
    /// Where the backups go, and where `restore` reads them.
    pub to: BackupPlace,
    /// Where the keys of topics with `erasure` go. Such a topic needs this or `withoutKeys`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys_to: Option<BackupPlace>,
    /// Leaves out the keys of topics with `erasure`, whose messages a restore then cannot read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without_keys: Option<bool>,
    /// The key that encrypts the backups. Keep a copy outside the cluster: a restore needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encryption_key_ref: Option<SecretKeyRef>,
    /// The time from the start of one backup to the start of the next, at least 10s. Omitted: 1h.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self.matches('[1-9]') && (self.contains('d') || duration(self) >= duration('10s'))", "message": TOO_OFTEN}]))]
    pub every: Option<Duration>,
    /// After each backup, this installation's backups that are older than this are removed. Omitted: 14d.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self.matches('[1-9]')", "message": "must be more than 0s"}]))]
    pub keep: Option<Duration>,
    /// Restores a backup. The plan neither backs up nor prunes until that is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// The ServiceAccount of the Jobs' pods, for workload identity. Omitted: `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), regex(pattern = NAME))]
    pub service_account_name: Option<String>,
    /// Of the Jobs' pods. Omitted: requests of 50m and 128Mi, and a limit of 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Added to the Jobs' pods, as Azure's workload identity needs. Labels under `millrace.dev/` are refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_labels: Option<BTreeMap<String, String>>,
    /// Added to the Jobs' pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_annotations: Option<BTreeMap<String, String>>,
}

impl BackupPlanSpec {
    pub fn interval(&self) -> std::time::Duration {
        self.every.clone().unwrap_or_else(|| Duration::constant("1h")).value()
    }

    pub fn retention(&self) -> Duration {
        self.keep.clone().unwrap_or_else(|| Duration::constant("14d"))
    }

    /// Finds the mistakes that the definition's rules let through, such as `every: 0.00001d`.
    pub fn check(&self) -> Result<(), Fault> {
        if self.interval() < SHORTEST_INTERVAL {
            return Err(Fault::new("every", TOO_OFTEN));
        }
        let place = self.to.url.trim_end_matches('/');
        if self.keys_to.as_ref().is_some_and(|keys| keys.url.trim_end_matches('/') == place) {
            return Err(Fault::new("keysTo", SAME_PLACE));
        }
        // Such a label would give the pod a sidecar, or make it count as one of a pool's brokers.
        if self.pod_labels.iter().flatten().any(|(name, _)| name.starts_with("millrace.dev/")) {
            return Err(Fault::new("podLabels", "labels under millrace.dev/ are the operator's own"));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupPlace {
    /// `s3://BUCKET/PATH`, `gs://BUCKET/PATH` or `az://CONTAINER/PATH`.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = [{"rule": URL_RULE, "message": URL_FORM}]))]
    pub url: String,
    /// A Secret whose entries become the store's environment variables, such as `AWS_ACCESS_KEY_ID`. For
    /// `keysTo`, they take precedence over those of `to`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name, in the plan's namespace.
    #[schemars(length(min = 1, max = 253), regex(pattern = NAME))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name, in the plan's namespace.
    #[schemars(length(min = 1, max = 253), regex(pattern = NAME))]
    pub name: String,
    /// The entry of that Secret.
    #[schemars(length(min = 1, max = 253), regex(pattern = "^[A-Za-z0-9._-]+$"))]
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restore {
    /// A name that you choose. An installation restores once for each id, so this can stay in Git.
    #[schemars(length(min = 1, max = 63), regex(pattern = ID))]
    pub id: String,
    /// A backup's id, or `latest`, which is resolved once. Omitted: `latest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), regex(pattern = ID))]
    pub backup: Option<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn plan(mut spec: Value) -> BackupPlanSpec {
        spec["to"] = json!({"url": "s3://backups/shop"});
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn a_plan_backs_up_hourly_and_keeps_two_weeks_unless_it_says_otherwise() {
        let times = |spec: BackupPlanSpec| [spec.interval().as_secs(), spec.retention().value().as_secs()];
        assert_eq!(times(plan(json!({}))), [3600, 14 * 86_400]);
        assert_eq!(times(plan(json!({"every": "10s", "keep": "1h"}))), [10, 3600]);
    }

    #[test]
    fn mistakes_that_the_api_server_lets_through_are_named() {
        for (spec, field) in [
            (json!({"every": "0.00001d"}), Some("every")),
            (json!({"keysTo": {"url": "s3://backups/shop/"}}), Some("keysTo")),
            (json!({"podLabels": {"millrace.dev/inject": "true"}}), Some("podLabels")),
            (json!({"every": "10s", "keysTo": {"url": "s3://keys"}, "podLabels": {"team": "a"}}), None),
        ] {
            assert_eq!(plan(spec).check().err().map(|fault| fault.field), field);
        }
    }
}
