//! The BrokerPool `default`, which holds the catalog, so that everything needs it.
//!
//! The operator creates it from the chart's `defaultPool`. A value that a later upgrade of the chart changes is changed
//! in the pool too, and the user's other edits stay.

use kube::{
    ResourceExt,
    api::{Patch, PostParams},
};
use millrace_crds::{BrokerPool, BrokerPoolSpec};
use serde_json::{Value, json};

use super::watch;
use crate::{
    context::{Context, patch_params},
    names::{self, CHART_SPEC_ANNOTATION},
};

pub async fn ensure(context: &Context) -> kube::Result<()> {
    let (pools, spec) =
        (context.api::<BrokerPool>(&context.settings.namespace), &context.settings.default_pool);
    if pools.get_metadata_opt(names::DEFAULT_POOL).await?.is_some() {
        return Ok(());
    }
    let mut pool = BrokerPool::new(names::DEFAULT_POOL, spec.clone());
    pool.annotations_mut().insert(CHART_SPEC_ANNOTATION.into(), json!(spec).to_string());
    let params = PostParams { field_manager: Some(names::OPERATOR.into()), ..PostParams::default() };
    match pools.create(&params, &pool).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        created => created.map(drop),
    }
}

/// Brings the chart's changes into the pool, if it has the annotation. Says whether there were any.
pub async fn follow_chart(context: &Context) -> kube::Result<bool> {
    let pools = watch::api::<BrokerPool>(&context.kube, Some(&context.settings.namespace));
    let pool = pools.get_metadata(names::DEFAULT_POOL).await?;
    let taken = pool
        .annotations()
        .get(CHART_SPEC_ANNOTATION)
        .and_then(|text| serde_json::from_str::<BrokerPoolSpec>(text).ok());
    let Some(taken) = taken.filter(|taken| *taken != context.settings.default_pool) else { return Ok(false) };
    let (old, new) = (json!(taken), json!(context.settings.default_pool));
    let patch = json!({"metadata": {"annotations": {CHART_SPEC_ANNOTATION: new.to_string()}}, "spec": merge_patch(&old, &new)});
    pools.patch(names::DEFAULT_POOL, &patch_params(), &Patch::Merge(patch)).await.map(|_| true)
}

/// The JSON merge patch that turns `old` into `new`, and names nothing else.
fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Some(before), Some(after)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let changed = before.keys().chain(after.keys()).filter(|key| old[key] != new[key]);
    changed.map(|key| (key.clone(), merge_patch(&old[key], &new[key]))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_chart_has_changed_is_patched() {
        let old = json!({"replicas": 3, "storage": {"size": "1Gi", "storageClassName": "a"}, "priorityClassName": "high"});
        let new = json!({"replicas": 3, "storage": {"size": "2Gi", "storageClassName": "a"}, "podLabels": {"b": "c"}});
        assert_eq!(
            merge_patch(&old, &new),
            json!({"storage": {"size": "2Gi"}, "priorityClassName": null, "podLabels": {"b": "c"}})
        );
    }
}
