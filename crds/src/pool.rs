//! The BrokerPool.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BrokerPoolStatus, Opaque, Quantity};

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "millrace.dev", version = "v1", kind = "BrokerPool", namespaced, status = "BrokerPoolStatus")]
#[kube(
    shortname = "mpool",
    category = "millrace",
    doc = "A StatefulSet of brokers, in the installation's namespace."
)]
#[kube(printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicas"))]
#[kube(printcolumn(name = "Storage", type_ = "string", json_path = ".spec.storage.size"))]
#[kube(printcolumn(name = "Releases", type_ = "string", json_path = ".status.releases"))]
#[kube(printcolumn(name = "Format", type_ = "integer", json_path = ".status.format"))]
#[serde(default, rename_all = "camelCase")]
pub struct BrokerPoolSpec {
    /// How many brokers.
    #[schemars(range(min = 1, max = 256))]
    pub replicas: u32,
    /// Each broker's volume. Volumes outlive the pool.
    pub storage: Storage,
    /// The namespaces whose topics may use the pool. All, if omitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_namespaces: Option<Vec<String>>,
    /// A broker budgets for its memory limit, or for 1Gi if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// As in a pod's spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod's spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Opaque>>,
    /// As in a pod's spec. Omitted: brokers prefer different nodes and zones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Opaque>,
    /// As in a pod's spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_spread_constraints: Option<Vec<Opaque>>,
    /// As in a pod's spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// Added to the brokers' pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_labels: Option<BTreeMap<String, String>>,
    /// Added to the brokers' pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_annotations: Option<BTreeMap<String, String>>,
}

impl Default for BrokerPoolSpec {
    fn default() -> Self {
        Self {
            replicas: 3,
            storage: Storage::default(),
            allowed_namespaces: None,
            resources: None,
            node_selector: None,
            tolerations: None,
            affinity: None,
            topology_spread_constraints: None,
            priority_class_name: None,
            pod_labels: None,
            pod_annotations: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Storage {
    /// Of each broker's volume.
    pub size: Quantity,
    /// Omitted: the cluster's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
}

impl Default for Storage {
    fn default() -> Self {
        Self { size: Quantity::constant("10Gi"), storage_class_name: None }
    }
}

/// As in a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// As in a container's spec.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
    /// As in a container's spec.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
}
