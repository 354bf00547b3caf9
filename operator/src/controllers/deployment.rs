//! The Deployment of a ConsumerGroup that has a template.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentCondition};
use kube::{ResourceExt, api::DeleteParams};
use millrace_crds::ConsumerGroupSpec;

use crate::{
    context::Context,
    desired::{Owner, workers},
    names,
    state::State,
};

const STARTS_WITHIN: jiff::SignedDuration = jiff::SignedDuration::from_mins(5);

/// `None` if the group has no template.
pub async fn converge(
    context: &Context,
    owner: &Owner,
    spec: &ConsumerGroupSpec,
) -> Result<Option<Deployment>, State> {
    let (deployments, name) = (context.api::<Deployment>(&owner.namespace), names::short(owner.name()));
    let existing = deployments.get_opt(&name).await?;
    // Not by uid: a group that was deleted and applied again may find its Deployment still there.
    let ours = existing.as_ref().map(|existing| {
        existing.labels().get(names::MANAGED_BY_LABEL).is_some_and(|by| by == names::OPERATOR)
    });
    let Some(template) = &spec.template else {
        if ours == Some(true) {
            deployments.delete(&name, &DeleteParams::background()).await?;
        }
        return Ok(None);
    };
    if ours == Some(false) {
        let cause = format!(
            "a Deployment named {name} exists already: delete it, rename the group, or use scaleTargetRef"
        );
        return Err(State::stalled("NameTaken", cause));
    }
    let account = template.0.get("spec").and_then(|pod| pod["serviceAccountName"].as_str());
    let inherited = context.inherited_pull_secrets(&owner.namespace, account).await?;
    let desired = workers::deployment(owner, spec, template, &inherited, &context.settings);
    let mut desired =
        desired.map_err(|cause| State::stalled("InvalidSpec", format!("spec.template: {cause}")))?;
    // Only the autoscaler changes the replicas. Leaving the field out would reset it.
    if let Some(replicas) = existing.as_ref().and_then(|existing| existing.spec.as_ref()?.replicas) {
        desired["spec"]["replicas"] = replicas.into();
    }
    crate::certificates::share(context, &owner.namespace).await?;
    Ok(Some(context.apply_over(existing, &desired).await?))
}

/// A group that follows its work stays ready while it does.
pub fn judge(owner: &Owner, spec: &ConsumerGroupSpec, deployment: Deployment) -> State {
    let (rollout, least) = (deployment.status.unwrap_or_default(), workers::least_replicas(spec));
    let [present, updated, ready] =
        [rollout.replicas, rollout.updated_replicas, rollout.ready_replicas].map(count);
    let failing = rollout.conditions.iter().flatten().find(|condition| {
        matches!(
            (condition.type_.as_str(), condition.status.as_str()),
            ("ReplicaFailure", "True") | ("Progressing", "False")
        )
    });
    // Growing from zero has no deadline of the Deployment's own.
    let is_down = |condition: &&DeploymentCondition| {
        let since =
            condition.last_transition_time.as_ref().map(|time| jiff::Timestamp::now().duration_since(time.0));
        (&*condition.type_, &*condition.status) == ("Available", "False") && since > Some(STARTS_WITHIN)
    };
    let failing =
        failing.or(rollout.conditions.iter().flatten().find(is_down).filter(|_| present > 0 && ready == 0));
    let look =
        format!("see `kubectl get pods -n {} -l {}`", owner.namespace, workers::selector(owner.name()));
    let seen = rollout.observed_generation == deployment.metadata.generation;
    match (failing, &spec.scaling) {
        (_, None) if seen && [present, updated, ready] == [least; 3] => {
            State::ready(format!("{least} of {least} pods are ready"))
        }
        (Some(condition), _) if seen => State::stalled(
            "PodsFailing",
            format!("{}; {look}", condition.message.clone().unwrap_or_default()),
        ),
        (_, Some(scaling)) if (seen || owner.was_ready) && updated == present && ready >= least => {
            State::ready(format!(
                "it has from {least} to {} pods, as its work requires",
                scaling.max_replicas
            ))
        }
        _ => State::waiting(
            "RollingOut",
            format!("{} of {} pods are ready and up to date; {look}", ready.min(updated), present.max(least)),
        ),
    }
}

pub fn count(count: Option<i32>) -> u32 {
    count.unwrap_or(0).unsigned_abs()
}
