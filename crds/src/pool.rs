//! The BrokerPool.

use std::collections::BTreeMap;

use kube::CustomResource;
use millrace_api::{
    Fault,
    proto::admin::{self, PoolConfig},
};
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
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"))]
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
    /// What the topics of each namespace may take of this pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["namespace"]))]
    pub namespace_quotas: Option<Vec<NamespaceQuota>>,
    /// A broker budgets for its memory limit, or for 1Gi if it has none. Omitted: the chart's `defaultPool.resources`.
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
    /// As in a pod's spec, in place of the operator's choice of user and group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_context: Option<Opaque>,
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
            namespace_quotas: None,
            resources: None,
            node_selector: None,
            tolerations: None,
            affinity: None,
            topology_spread_constraints: None,
            priority_class_name: None,
            security_context: None,
            pod_labels: None,
            pod_annotations: None,
        }
    }
}

impl BrokerPoolSpec {
    /// What the brokers need to know of it.
    pub fn config(&self) -> Result<PoolConfig, Fault> {
        let quota = |quota: &NamespaceQuota| {
            let bytes =
                |size: &Option<Quantity>, field| size.as_ref().map(|size| size.bytes(field)).transpose();
            Ok(admin::NamespaceQuota {
                namespace: quota.namespace.clone(),
                max_bytes: bytes(&quota.max_bytes, "namespaceQuotas.maxBytes")?,
                partitions: quota.partitions,
                bytes_per_second: bytes(&quota.bytes_per_second, "namespaceQuotas.bytesPerSecond")?,
            })
        };
        let config = PoolConfig {
            size: self.replicas,
            restricted: self.allowed_namespaces.is_some(),
            allowed_namespaces: self.allowed_namespaces.clone().unwrap_or_default(),
            namespace_quotas: self.namespace_quotas.iter().flatten().map(quota).collect::<Result<_, _>>()?,
        };
        config.check().map(|()| config)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceQuota {
    /// `*` stands for each namespace that no other entry names.
    #[schemars(length(max = 63), regex(pattern = r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$"))]
    pub namespace: String,
    /// What its topics may hold on one replica, with delayed messages, dead letters and retained topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<Quantity>,
    /// The open partitions of its topics, with those of tiers and of retained topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<u32>,
    /// How fast its topics may be published to, together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<Quantity>,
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
