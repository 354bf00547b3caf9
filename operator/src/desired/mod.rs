//! Pure functions from a resource to the objects that it should have.
//!
//! They build JSON, since that carries the parts of a user's pod template that are newer than any
//! type of ours. Nothing of the resource's own labels or annotations is copied: a GitOps tool that
//! found its marks on a child would take it for its own, and prune it.

pub mod backups;
pub mod brokers;
mod kafka;
pub mod sidecar;
pub mod workers;

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde_json::{Value, json};

use crate::{names, settings::Settings};

/// The image's own user is not relied on, unless the platform assigns user ids.
const USER: u32 = 65532;

/// The resource that objects are built for.
#[derive(Default)]
pub struct Owner {
    pub namespace: String,
    pub reference: OwnerReference,
    pub generation: i64,
    /// Its status says that this generation is Ready.
    pub was_ready: bool,
    /// The reason that its status gives for this generation's readiness.
    pub last_reason: String,
}

impl Owner {
    pub fn of<K: Resource<DynamicType = ()>>(object: &DynamicObject) -> Option<Self> {
        let (reference, generation) =
            (object.controller_owner_ref(&ApiResource::erase::<K>(&()))?, object.metadata.generation?);
        let mut conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
        let ready = conditions.find(|c| c["type"] == "Ready" && c["observedGeneration"] == generation);
        let was_ready = ready.is_some_and(|ready| ready["status"] == "True");
        let last_reason = ready.and_then(|ready| ready["reason"].as_str()).unwrap_or_default().to_owned();
        Some(Self { namespace: object.namespace()?, reference, generation, was_ready, last_reason })
    }

    pub fn object_reference(&self) -> ObjectReference {
        let OwnerReference { api_version, kind, name, uid, .. } = self.reference.clone();
        let [api_version, kind, name, uid, namespace] =
            [api_version, kind, name, uid, self.namespace.clone()].map(Some);
        ObjectReference { api_version, kind, name, uid, namespace, ..ObjectReference::default() }
    }

    pub fn name(&self) -> &str {
        &self.reference.name
    }

    fn child(&self, name: &str, labels: Value) -> Value {
        let mut metadata = self.unowned_child(name, labels);
        metadata["ownerReferences"] = json!([self.reference]);
        metadata
    }

    fn unowned_child(&self, name: &str, mut labels: Value) -> Value {
        labels[names::MANAGED_BY_LABEL] = names::OPERATOR.into();
        json!({"name": name, "namespace": self.namespace, "labels": labels})
    }
}

/// Adds the chart's pull secrets to a pod's spec. A pod that names none also gets those `inherited` from its account.
fn add_pull_secrets(pod: &mut Value, inherited: &[Value], settings: &Settings) {
    let own = pod["imagePullSecrets"].as_array().filter(|own| !own.is_empty());
    let mut secrets = own.map_or(inherited, Vec::as_slice).to_vec();
    for secret in settings.image_pull_secrets.iter().map(|name| json!({"name": name})) {
        if !secrets.contains(&secret) {
            secrets.insert(0, secret);
        }
    }
    if !secrets.is_empty() {
        pod["imagePullSecrets"] = secrets.into();
    }
}

/// What the `restricted` Pod Security level asks of a container, whatever its pod says. Unless it `sets_user`, the
/// user is the pod's or the image's.
fn restricted(sets_user: bool) -> Value {
    let mut context = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    if sets_user {
        (context["runAsUser"], context["runAsGroup"]) = (USER.into(), USER.into());
    }
    context
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            members.into_iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k, without_nulls(v))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

#[cfg(test)]
impl Owner {
    fn example(name: &str) -> Self {
        Self {
            namespace: "shop".into(),
            reference: OwnerReference { name: name.into(), ..Default::default() },
            ..Self::default()
        }
    }
}
