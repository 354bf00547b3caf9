//! The ConsumerGroup's controller.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{ListParams, Patch},
};
use millrace_api::Name;
use millrace_crds::{
    ConsumerGroup, ConsumerGroupSpec, ConsumerGroupStatus, DeletionPolicy, Observed, Subscription,
};
use serde::Deserialize;
use serde_json::json;

use super::{
    catalog,
    deployment::{self, count},
    reconcile::Kind,
    watch,
};
use crate::{
    autoscaler::Workload,
    context::{Context, patch_params},
    desired::{Owner, workers},
    diagnosis::{NOT_CONSUMING, Workers},
    names,
    outlook::Outlook,
    state::State,
};

impl Kind for ConsumerGroup {
    type Status = ConsumerGroupStatus;

    async fn converge(
        context: &Context,
        owner: &Owner,
        spec: &ConsumerGroupSpec,
        status: &mut ConsumerGroupStatus,
    ) -> Result<State, State> {
        let name = Name { namespace: owner.namespace.clone(), name: owner.name().to_owned() };
        let workload = Workload::of(&owner.namespace, owner.name(), spec);
        workload.iter().try_for_each(|_| check_workload(context, owner, spec))?;
        let outlook = outlook(context, owner, &name, spec).await;
        offer_scale(context, &name, spec, &outlook).await?;
        status.last_scaling.clone_from(&outlook.last_step);
        if let Some(scale) = &outlook.scale {
            (status.replicas, status.selector) = (Some(scale.present), scale.selector.clone());
        }
        // The pods come first, so that they can be changed while the brokers are down.
        let deployment = deployment::converge(context, owner, spec).await?;
        if let Some(rollout) = deployment.as_ref().and_then(|deployment| deployment.status.as_ref()) {
            (status.replicas, status.ready_replicas) =
                (Some(count(rollout.replicas)), Some(count(rollout.ready_replicas)));
            status.selector = Some(workers::selector(owner.name()));
        }

        let needs = (
            "WaitingForSubscription",
            format!("the Subscription {}/{}", owner.namespace, spec.subscription_ref.name),
        );
        let declared = catalog::declare(context, owner, spec, &needs).await;
        check_grant(context, owner, &spec.subscription_ref.name).await?;
        declared.map_err(|mut state| {
            if let Some(scale) = outlook.scale.as_ref().filter(|_| spec.scaling.is_some()) {
                state.message += &format!("; the replicas hold at {}", scale.wanted);
            }
            state
        })?;
        check_tier(context, owner, spec).await?;
        let rollout = match (&workload, outlook, deployment) {
            (None, ..) => State::ready("the group's workers run elsewhere"),
            (_, outlook, _) if outlook.generation != owner.generation => {
                return Err(State::waiting("RollingOut", "the replicas are being set"));
            }
            (_, Outlook { trouble: Some(trouble), .. }, _) => return Err(trouble),
            (_, _, Some(own)) => deployment::judge(owner, spec, own),
            (Some(target), ..) if Workload::scaled_for(owner, spec, &context.settings).is_none() => {
                State::ready(format!("its workers are the {target}, whose replicas it leaves alone"))
            }
            (Some(target), ..) => State::ready(format!("it scales the {target}")),
        };
        let selector = status.selector.as_deref().filter(|_| status.replicas != Some(0));
        let pods = pods(context, &owner.namespace, selector).await?;
        let vitals = context.vitals.lock().get(&name).cloned().unwrap_or_default();
        let workers = Workers {
            group: owner.name(),
            timeout: spec.handler.as_ref().map(|handler| handler.timeout.value()),
            pods: workload.map(|_| &pods[..]),
            are_foreign: spec.template.is_none(),
            are_stopped: spec.scaling.is_none() && spec.replicas == Some(0),
            were_idle: owner.last_reason == NOT_CONSUMING,
            vitals: &vitals,
        };
        Ok(workers.judge(rollout, (jiff::Timestamp::now(), std::time::Instant::now())))
    }

    async fn withdraw(
        context: &Context,
        owner: &Owner,
        spec: Option<&ConsumerGroupSpec>,
        overdue: bool,
    ) -> Result<(), State> {
        let target = |name: &str, spec: &ConsumerGroupSpec| {
            let is_scaled = Workload::scaled_for(owner, spec, &context.settings).is_some();
            Workload::of(&owner.namespace, name, spec).filter(|_| is_scaled && spec.template.is_none())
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

/// A subscription that has lost its grant is still in the catalog, so only its resource tells.
async fn check_grant(context: &Context, owner: &Owner, subscription: &str) -> Result<(), State> {
    let found =
        watch::api::<Subscription>(&context.kube, Some(&owner.namespace)).get_opt(subscription).await?;
    let conditions = found.iter().flat_map(|found| found.data["status"]["conditions"].as_array()).flatten();
    let mut refusals = conditions
        .filter(|condition| condition["type"] == "Ready" && condition["reason"] == catalog::NOT_GRANTED);
    refusals.next().map_or(Ok(()), |refusal| {
        let cause = refusal["message"].as_str().unwrap_or_default();
        Err(State::stalled(
            catalog::NOT_GRANTED,
            format!("the Subscription {subscription} delivers nothing: {cause}"),
        ))
    })
}

/// Fails if the operator could not give the group's pods a working sidecar.
fn check_workload(context: &Context, owner: &Owner, spec: &ConsumerGroupSpec) -> Result<(), State> {
    context.settings.may_act_in(&owner.namespace).map_err(|cause| State::stalled("NotAllowed", cause))?;
    let mut taken = [names::PORT].into_iter().chain(context.settings.sidecar_metrics_port).map(u32::from);
    match &spec.handler {
        Some(handler) if taken.any(|port| port == handler.port) => Err(State::stalled(
            "InvalidSpec",
            format!(
                "spec.handler.port: {} is the sidecar's own port: have the app listen on another",
                handler.port
            ),
        )),
        _ => Ok(()),
    }
}

/// How the group's workload stands. For one that the autoscaler leaves alone, this reads its `/scale`.
async fn outlook(context: &Context, owner: &Owner, name: &Name, spec: &ConsumerGroupSpec) -> Outlook {
    match Workload::of(&owner.namespace, owner.name(), spec) {
        Some(workload) if Workload::scaled_for(owner, spec, &context.settings).is_none() => {
            let scale = workload.scale(context).await.map_err(|error| workload.explain(error));
            Outlook {
                generation: owner.generation,
                scale: scale.clone().ok(),
                last_step: None,
                trouble: scale.err(),
            }
        }
        _ => context.outlooks.lock().get(name).cloned().unwrap_or_default(),
    }
}

/// Kubernetes serves a group's `/scale` only once it has `spec.replicas`.
async fn offer_scale(
    context: &Context,
    name: &Name,
    spec: &ConsumerGroupSpec,
    outlook: &Outlook,
) -> kube::Result<()> {
    let is_wanted =
        spec.replicas.is_none() && spec.scaling.is_none() && context.scaled_by_others.lock().contains(name);
    if let Some(scale) = outlook.scale.as_ref().filter(|_| is_wanted) {
        let patch = Patch::Merge(json!({"spec": {"replicas": scale.wanted.max(1)}}));
        watch::api::<ConsumerGroup>(&context.kube, Some(&name.namespace))
            .patch(&name.name, &patch_params(), &patch)
            .await?;
    }
    Ok(())
}

async fn pods(context: &Context, namespace: &str, selector: Option<&str>) -> kube::Result<Vec<Pod>> {
    let Some(selector) = selector.filter(|selector| !selector.is_empty()) else { return Ok(Vec::new()) };
    // From the API server's cache, since every group asks every few seconds.
    Ok(context.api::<Pod>(namespace).list(&ListParams::default().labels(selector).match_any()).await?.items)
}
