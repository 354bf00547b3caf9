//! The ConsumerGroup's controller.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentCondition};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
};
use millrace_api::Name;
use millrace_crds::{ConsumerGroup, ConsumerGroupSpec, ConsumerGroupStatus, DeletionPolicy, Observed};
use serde::Deserialize;

use super::{catalog, reconcile::Kind, watch};
use crate::{
    autoscaler::Workload,
    context::Context,
    desired::{Owner, workers},
    names,
    outlook::Outlook,
    state::State,
};

const STARTS_WITHIN: jiff::SignedDuration = jiff::SignedDuration::from_mins(5);

impl Kind for ConsumerGroup {
    type Status = ConsumerGroupStatus;

    async fn converge(
        context: &Context,
        owner: &Owner,
        spec: &ConsumerGroupSpec,
        status: &mut ConsumerGroupStatus,
    ) -> Result<State, State> {
        let name = Name { namespace: owner.namespace.clone(), name: owner.name().to_owned() };
        let outlook = context.outlooks.lock().get(&name).cloned().unwrap_or_default();
        status.last_scaling.clone_from(&outlook.last_step);
        if let Some(scale) = &outlook.scale {
            (status.replicas, status.selector) = (Some(scale.present), scale.selector.clone());
        }
        // The pods come first, so that they can be changed while the brokers are down.
        let deployment = converge_deployment(context, owner, spec).await?;
        if let Some(rollout) = deployment.as_ref().and_then(|deployment| deployment.status.as_ref()) {
            (status.replicas, status.ready_replicas) =
                (Some(count(rollout.replicas)), Some(count(rollout.ready_replicas)));
            status.selector = Some(workers::selector(owner.name()));
        }

        let needs = (
            "WaitingForSubscription",
            format!("the Subscription {}/{}", owner.namespace, spec.subscription_ref.name),
        );
        catalog::declare(context, owner, spec, &needs).await.map_err(|mut state| {
            if let Some(scale) = outlook.scale.as_ref().filter(|_| spec.scaling.is_some()) {
                state.message += &format!("; the replicas hold at {}", scale.wanted);
            }
            state
        })?;
        check_tier(context, owner, spec).await?;
        let Some(workload) = Workload::of(&owner.namespace, owner.name(), spec) else {
            return Ok(State::ready("the group's workers run elsewhere"));
        };
        match outlook {
            Outlook { generation, .. } if generation != owner.generation => {
                Err(State::waiting("RollingOut", "the replicas are being set"))
            }
            Outlook { trouble: Some(trouble), .. } => Err(trouble),
            _ => Ok(deployment
                .map_or(State::ready(format!("it scales the {workload}")), |own| judge(owner, spec, own))),
        }
    }

    async fn withdraw(
        context: &Context,
        owner: &Owner,
        spec: Option<&ConsumerGroupSpec>,
        overdue: bool,
    ) -> Result<(), State> {
        let target = |name: &str, spec: &ConsumerGroupSpec| {
            Workload::of(&owner.namespace, name, spec).filter(|_| spec.template.is_none())
        };
        if let Some(workload) = spec.and_then(|spec| target(owner.name(), spec)) {
            let others = watch::api::<Self>(&context.kube, Some(&owner.namespace))
                .list(&ListParams::default())
                .await?;
            let staying = others.iter().filter(|other| other.metadata.deletion_timestamp.is_none());
            let mut targets = staying.filter_map(|other| {
                target(&other.name_any(), &ConsumerGroupSpec::deserialize(&other.data["spec"]).ok()?)
            });
            if !targets.any(|other| other == workload) {
                workload
                    .leave_a_pod(context)
                    .await
                    .or_else(|error| if overdue { Ok(()) } else { Err(error) })?;
            }
        }
        catalog::withdraw(context, owner, spec.map(|spec| (spec, DeletionPolicy::Retain)), overdue).await
    }

    fn observed(status: &mut ConsumerGroupStatus) -> &mut Observed {
        &mut status.observed
    }
}

async fn check_tier(context: &Context, owner: &Owner, spec: &ConsumerGroupSpec) -> Result<(), State> {
    let Some(tier) = &spec.tier else { return Ok(()) };
    let subscription = &spec.subscription_ref.name;
    let tiers =
        context.ask(&owner.namespace, async |brokers| brokers.subscription(subscription).tiers().await).await;
    match tiers.map_err(|error| {
        catalog::explain(error, &("WaitingForTopic", format!("the topic of {subscription}")))
    })? {
        tiers if tiers.iter().any(|known| known.name == *tier) => Ok(()),
        _ => Err(State::stalled(
            "NoSuchTier",
            format!(
                "the topic has no tier {tier}, so this group serves nobody: add the tier, or change the group"
            ),
        )),
    }
}

/// `None` if the group has no template.
async fn converge_deployment(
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
    let desired = workers::deployment(owner, spec, template, &context.settings);
    let mut desired =
        desired.map_err(|cause| State::stalled("InvalidSpec", format!("spec.template: {cause}")))?;
    // They are the autoscaler's to change. Leaving the field out would reset it.
    if let Some(replicas) = existing.as_ref().and_then(|existing| existing.spec.as_ref()?.replicas) {
        desired["spec"]["replicas"] = replicas.into();
    }
    crate::certificates::share(context, &owner.namespace).await?;
    Ok(Some(context.apply_over(existing, &desired).await?))
}

/// A group that follows its work stays ready while it does.
fn judge(owner: &Owner, spec: &ConsumerGroupSpec, deployment: Deployment) -> State {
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

fn count(count: Option<i32>) -> u32 {
    count.unwrap_or(0).unsigned_abs()
}
