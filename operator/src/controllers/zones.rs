//! Giving brokers' pods the zone of their node, which Kubernetes does only from 1.35 on.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::json;

use crate::{
    context::{Context, patch_params},
    names::ZONE_LABEL,
};

/// A failure waits for the next reconcile, and replicas move once the zones are known.
pub async fn label(context: &Context, pods: &[Pod]) {
    for pod in pods.iter().filter(|pod| !pod.labels().contains_key(ZONE_LABEL)) {
        if let Err(error) = label_one(context, pod).await {
            tracing::warn!(pod = pod.name_any(), %error, "cannot give it the zone of its node");
        }
    }
}

async fn label_one(context: &Context, pod: &Pod) -> kube::Result<()> {
    let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) else { return Ok(()) };
    let node = Api::<Node>::all(context.kube.clone()).get_metadata(node).await?;
    let Some(zone) = node.labels().get(ZONE_LABEL) else { return Ok(()) };
    // The uid keeps the label off a successor of the same name, which may be in another zone.
    let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid(), "labels": {ZONE_LABEL: zone}}}));
    context
        .api::<Pod>(&context.settings.namespace)
        .patch_metadata(&pod.name_any(), &patch_params(), &patch)
        .await
        .map(drop)
}
