//! The BrokerPool's controller.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ConfigMap, Namespace, Pod, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
    runtime::events::EventType,
};
use millrace_api::{BrokerState, Error, ErrorKind, proto::admin::PoolConfig};
use millrace_crds::{BrokerPool, BrokerPoolSpec, BrokerPoolStatus, Observed};

use super::{catalog::NOT_FINALIZED, pool_deletion, reconcile::Kind, volumes};
use crate::{
    context::Context,
    desired::{Owner, brokers},
    names,
    rollout::{self, Step},
    state::State,
};

impl Kind for BrokerPool {
    type Status = BrokerPoolStatus;

    async fn converge(
        context: &Context,
        owner: &Owner,
        spec: &BrokerPoolSpec,
        status: &mut BrokerPoolStatus,
    ) -> Result<State, State> {
        if owner.namespace != context.settings.namespace {
            let cause = format!(
                "brokers run only in the namespace {}: apply the pool there",
                context.settings.namespace
            );
            return Err(State::stalled("WrongNamespace", cause));
        }
        context
            .authorities
            .lock()
            .as_ref()
            .map_err(|cause| State::waiting("WaitingForCertificate", cause.clone()))?;
        let name = names::of_pool(owner.name());
        let existing = context.api::<StatefulSet>(&owner.namespace).get_opt(&name).await?;
        if owner.name() != names::DEFAULT_POOL {
            ensure_default(context).await?;
            // Before its first broker joins, or a topic that waits for it would not be held to allowedNamespaces.
            if existing.is_none() {
                declare(context, owner, Some(spec)).await?;
            }
        }
        // Pods are taken away only once their replicas have moved.
        let size = existing
            .as_ref()
            .and_then(|set| set.spec.as_ref()?.replicas)
            .unwrap_or(0)
            .unsigned_abs()
            .max(spec.replicas);
        let set = apply_children(context, owner, spec, size, existing).await?;
        let rollout = set.status.clone().unwrap_or_default();
        let ready = rollout.ready_replicas.unwrap_or(0).unsigned_abs();
        (status.replicas, status.ready_replicas) = (Some(rollout.replicas.unsigned_abs()), Some(ready));
        let mut untrusted = None;
        let look = format!("see `kubectl describe pods -n {} {name}`, and their logs", owner.namespace);
        if rollout.observed_generation != set.metadata.generation {
            return Err(State::waiting("RollingOut", "the StatefulSet is being updated"));
        }
        if owner.name() == names::DEFAULT_POOL && ready > 0 {
            untrusted = hand_in_token_keys(context).await.err();
        }
        let remark = volumes::converge(context, &name, size, &spec.storage).await;
        take_step(context, owner, spec, set, size, status).await?;
        volumes::check_class(context, &name, &spec.storage).await?;
        if ready != size || rollout.replicas.unsigned_abs() != size {
            return Err(State::waiting("RollingOut", format!("{ready} of {size} brokers are ready; {look}")));
        }
        untrusted.map_or(Ok(()), Err)?;
        declare(context, owner, Some(spec)).await?;
        Ok(State::ready(
            [format!("{ready} of {size} brokers are ready")]
                .into_iter()
                .chain(remark?)
                .collect::<Vec<_>>()
                .join("; "),
        ))
    }

    fn has_finalizer(context: &Context, owner: &Owner) -> bool {
        owner.namespace == context.settings.namespace
    }

    async fn withdraw(
        context: &Context,
        owner: &Owner,
        spec: Option<&BrokerPoolSpec>,
        overdue: bool,
    ) -> Result<(), State> {
        let outcome = pool_deletion::withdraw(context, owner, overdue).await;
        if let Some(spec) =
            spec.filter(|_| outcome.as_ref().is_err_and(|state| state.reason == pool_deletion::IN_USE))
        {
            // It may stay for long, and is upgraded and repaired meanwhile.
            let _ = Self::converge(context, owner, spec, &mut BrokerPoolStatus::default()).await;
        }
        outcome
    }

    fn observed(status: &mut BrokerPoolStatus) -> &mut Observed {
        &mut status.observed
    }
}

pub async fn is_uninstalling(context: &Context) -> bool {
    let namespace =
        Api::<Namespace>::all(context.kube.clone()).get_metadata(&context.settings.namespace).await;
    namespace.is_ok_and(|namespace| namespace.metadata.deletion_timestamp.is_some())
}

async fn apply_children(
    context: &Context,
    owner: &Owner,
    spec: &BrokerPoolSpec,
    size: u32,
    existing: Option<StatefulSet>,
) -> kube::Result<StatefulSet> {
    if owner.name() == names::DEFAULT_POOL {
        let any_ready = existing
            .as_ref()
            .and_then(|set| set.status.as_ref()?.ready_replicas)
            .is_some_and(|ready| ready > 0);
        record_cluster(context, size, any_ready).await?;
        context.apply::<Service>(&brokers::service(owner)).await?;
    }
    context.apply::<Service>(&brokers::headless_service(owner)).await?;
    context.apply::<PodDisruptionBudget>(&brokers::disruption_budget(owner)).await?;
    let storage = existing.as_ref().and_then(volumes::template_of).unwrap_or_else(|| spec.storage.clone());
    let possible = BrokerPoolSpec { replicas: size, storage, ..spec.clone() };
    context.apply_over(existing, &brokers::stateful_set(owner, &possible, &context.settings)).await
}

/// Fails with what is under way, unless there is nothing to do. Notes the brokers' releases in `status`.
async fn take_step(
    context: &Context,
    owner: &Owner,
    spec: &BrokerPoolSpec,
    set: StatefulSet,
    size: u32,
    status: &mut BrokerPoolStatus,
) -> Result<(), State> {
    let (api, selector) = (
        context.api::<Pod>(&owner.namespace),
        format!("{}={}", names::POOL_LABEL, names::short(owner.name())),
    );
    let listed = api.list(&ListParams::default().labels(&selector)).await?.items;
    let revision = set.status.as_ref().and_then(|status| status.update_revision.as_ref());
    let describe = |pod: &Pod| {
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        Some(rollout::Pod {
            ordinal: rollout::ordinal(&pod.name_any())?,
            ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            outdated: pod.labels().get("controller-revision-hash") != revision,
        })
    };
    let pods: Vec<_> = listed.iter().filter_map(describe).collect();
    let (rolling, any_ready) = (pods.iter().any(|pod| pod.outdated), pods.iter().any(|pod| pod.ready));
    let ask = async |brokers: millrace_client::Client| {
        if rolling { brokers.check_replicas().await } else { brokers.cluster_status().await }
    };
    let cluster = if any_ready { context.ask("", ask).await.ok() } else { None };
    if let Some(cluster) = &cluster {
        let brokers = cluster
            .nodes
            .iter()
            .filter(|node| node.pool == owner.name() && node.state() != BrokerState::Lost);
        let releases: BTreeSet<_> =
            brokers.map(|node| node.release.clone()).filter(|r| !r.is_empty()).collect();
        (status.format, status.releases) = (Some(cluster.format), Some(releases.into_iter().collect()));
    }
    let pool = rollout::Pool {
        name: owner.name(),
        wanted: spec.replicas,
        size,
        pods: &pods,
        cluster: cluster.as_ref(),
    };
    let drain = async |id: String, undo| {
        context.ask("", async |brokers| brokers.drain(&id, undo).await).await.map_err(explain)
    };
    let doing = match pool.next_step() {
        None => return Ok(()),
        Some(Step::Wait(what)) => format!("waiting for {what}"),
        Some(Step::Drain(id)) => {
            drain(id, false).await.map(|_| "moving replicas off the brokers that are to go".to_owned())?
        }
        Some(Step::TakeBack(id)) => {
            drain(id, true).await.map(|_| "taking a drained broker back".to_owned())?
        }
        Some(Step::Shrink) => {
            apply_children(context, owner, spec, spec.replicas, Some(set)).await?;
            context
                .record(
                    owner,
                    EventType::Normal,
                    "Shrunk",
                    format!("from {size} to {} brokers; the volumes stay", spec.replicas),
                )
                .await;
            "stopping the brokers that are drained".into()
        }
        Some(Step::Restart(ordinal)) => {
            let name = format!("{}-{ordinal}", set.name_any());
            let uid = listed.iter().find(|pod| pod.name_any() == name).and_then(ResourceExt::uid);
            api.delete(
                &name,
                &DeleteParams::default().preconditions(Preconditions { uid, resource_version: None }),
            )
            .await?;
            context
                .record(
                    owner,
                    EventType::Normal,
                    "Restarted",
                    format!("{name}, whose image or settings have changed"),
                )
                .await;
            format!("restarting {name}")
        }
    };
    Err(State::waiting(if size > spec.replicas { "Draining" } else { "RollingOut" }, doing))
}

pub async fn declare(context: &Context, owner: &Owner, spec: Option<&BrokerPoolSpec>) -> Result<(), State> {
    let config = spec.map(|spec| PoolConfig {
        size: spec.replicas,
        restricted: spec.allowed_namespaces.is_some(),
        allowed_namespaces: spec.allowed_namespaces.clone().unwrap_or_default(),
    });
    context.ask("", async |brokers| brokers.declare_pool(owner.name(), config).await).await.map_err(explain)
}

pub fn explain(error: Error) -> State {
    match error.kind {
        ErrorKind::Conflict => {
            State::stalled("NowhereToGo", format!("its replicas have nowhere to go: {error}"))
        }
        ErrorKind::NotFinalized => State::waiting(NOT_FINALIZED, error.message),
        _ => State::waiting("WaitingForBrokers", format!("the brokers are not up ({error})")),
    }
}

/// Brokers verify tokens by themselves, so they must have every key that the API server signs with.
async fn hand_in_token_keys(context: &Context) -> Result<(), State> {
    let mut request = http::Request::new(Vec::new());
    *request.uri_mut() = http::Uri::from_static("/openid/v1/jwks");
    let keys = context.kube.request_text(request).await;
    let keys = keys.map_err(|error| {
        State::waiting("WaitingForTokenKeys", format!("cannot read /openid/v1/jwks: {error}"))
    })?;
    context.ask("", async |brokers| brokers.trust_token_keys(&keys).await).await.map_err(explain)
}

/// The default pool holds the catalog, so everything needs it. Once made, it is the user's to change.
pub async fn ensure_default(context: &Context) -> kube::Result<()> {
    let pools = context.api::<BrokerPool>(&context.settings.namespace);
    if pools.get_metadata_opt(names::DEFAULT_POOL).await?.is_some() {
        return Ok(());
    }
    let params = PostParams { field_manager: Some(names::OPERATOR.into()), ..PostParams::default() };
    match pools
        .create(&params, &BrokerPool::new(names::DEFAULT_POOL, context.settings.default_pool.clone()))
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        created => created.map(drop),
    }
}

/// Tells brokers their peers and, once it has one, their cluster's id. That is never changed: it is
/// what keeps brokers with empty volumes from founding another.
async fn record_cluster(context: &Context, replicas: u32, any_ready: bool) -> kube::Result<()> {
    let namespace = &context.settings.namespace;
    let recorded = context.api::<ConfigMap>(namespace).get_opt(names::CLUSTER).await?;
    let mut id = recorded.and_then(|map| map.data?.remove(brokers::CLUSTER_ID));
    if id.is_none() && any_ready {
        let cluster = context.ask(namespace, async |brokers| brokers.cluster_status().await).await;
        id = cluster.ok().map(|cluster| cluster.id).filter(|id| !id.is_empty());
    }
    context.apply::<ConfigMap>(&brokers::cluster(namespace, replicas, id.as_deref())).await.map(drop)
}
