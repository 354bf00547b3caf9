//! The BrokerPool's controller.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ConfigMap, Namespace, Pod, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{Api, api::ListParams};
use millrace_api::{BrokerState, Error, ErrorKind, proto::admin::ClusterStatus};
use millrace_crds::{BrokerPool, BrokerPoolSpec, BrokerPoolStatus, Observed};

use super::{
    catalog::NOT_FINALIZED,
    default_pool, pool_deletion,
    pool_steps::{self, Next},
    reconcile::Kind,
    volumes, zones,
};
use crate::{
    context::Context,
    desired::{Owner, brokers},
    names, pods,
    state::{OVERTAKEN, State, WAITING_FOR_BROKERS},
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
        if owner.name() == names::DEFAULT_POOL && default_pool::follow_chart(context).await? {
            return Err(State::waiting(OVERTAKEN, "the chart has changed it"));
        }
        spec.config()?;
        let name = names::of_pool(owner.name());
        let existing = context.api::<StatefulSet>(&owner.namespace).get_opt(&name).await?;
        if owner.name() != names::DEFAULT_POOL {
            default_pool::ensure(context).await?;
            // Before its first broker joins, or a topic that waits for it would not be held to allowedNamespaces.
            if existing.is_none() {
                declare(context, owner.name(), Some(spec)).await?;
            }
        }
        // Pods are taken away only once their replicas have moved.
        let size = size_with(existing.as_ref(), spec);
        let set = apply_children(context, owner, spec, size, existing).await?;
        let rollout = set.status.clone().unwrap_or_default();
        let ready = rollout.ready_replicas.unwrap_or(0).unsigned_abs();
        (status.replicas, status.ready_replicas) = (Some(rollout.replicas.unsigned_abs()), Some(ready));
        if rollout.observed_generation != set.metadata.generation {
            return Err(State::waiting("RollingOut", "the StatefulSet is being updated"));
        }
        let selector = format!("{}={}", names::POOL_LABEL, names::short(owner.name()));
        let pods =
            context.api::<Pod>(&owner.namespace).list(&ListParams::default().labels(&selector)).await?.items;
        zones::label(context, &pods).await;
        let remark = volumes::converge(context, &name, size, &spec.storage).await;
        let (next, cluster) = pool_steps::take(context, owner, spec, (&set, &pods), status).await?;
        // Also while a broker is down, so that a quota or a restriction can always be changed.
        let declared = match cluster {
            Some(_) => declare(context, owner.name(), Some(spec)).await,
            _ => Err(State::waiting(WAITING_FOR_BROKERS, "the brokers do not answer")),
        };
        let failure = pods.iter().find_map(|pod| pods::failure(pod, jiff::Timestamp::now()));
        let doing = match next {
            Next::Nothing => None,
            Next::Await(doing) => Some(doing),
            Next::Shrink => {
                apply_children(context, owner, spec, spec.replicas, Some(set)).await?;
                let note = format!("from {size} to {} brokers; the volumes stay", spec.replicas);
                context.record(owner, kube::runtime::events::EventType::Normal, "Shrunk", note).await;
                Some("stopping the brokers that are drained".into())
            }
        };
        volumes::check_class(context, &name, &spec.storage).await?;
        failure.map_or(Ok(()), Err)?;
        if let Some(doing) = doing {
            return Err(State::waiting(if size > spec.replicas { "Draining" } else { "RollingOut" }, doing));
        }
        if ready != size || rollout.replicas.unsigned_abs() != size || !pods.iter().all(pods::is_ready) {
            let look = format!("see `kubectl describe pods -n {} {name}`, and their logs", owner.namespace);
            return Err(State::waiting("RollingOut", format!("{ready} of {size} brokers are ready; {look}")));
        }
        status.image = Some(context.settings.image.clone());
        context.token_keys.lock().clone()?;
        declared?;
        let remark = remark?;
        cluster.iter().try_for_each(|cluster| check_disks(owner, cluster))?;
        let counts = format!("{ready} of {size} brokers are ready");
        Ok(State::ready([counts].into_iter().chain(remark).collect::<Vec<_>>().join("; ")))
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
            // A pool that is in use may outlast its deletion for long, so it is still upgraded and repaired.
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
        context.apply::<Service>(&brokers::service(owner, &context.settings)).await?;
    }
    context.apply::<Service>(&brokers::headless_service(owner)).await?;
    context.apply::<PodDisruptionBudget>(&brokers::disruption_budget(owner)).await?;
    let storage = existing.as_ref().and_then(volumes::template_of).unwrap_or_else(|| spec.storage.clone());
    let possible = BrokerPoolSpec { replicas: size, storage, ..spec.clone() };
    let inherited = context.inherited_pull_secrets(&owner.namespace, None).await?;
    context
        .apply_over(existing, &brokers::stateful_set(owner, &possible, &inherited, &context.settings))
        .await
}

fn check_disks(owner: &Owner, cluster: &ClusterStatus) -> Result<(), State> {
    let mut full =
        cluster.nodes.iter().filter(|node| node.pool == owner.name() && node.state() == BrokerState::Full);
    full.next().map_or(Ok(()), |node| {
        let cure = "raise storage.size, let a Queue's workers catch up, or purge a retained topic";
        Err(State::waiting(
            "DiskFull",
            format!(
                "the volume of {} is full, so publishes are refused: {cure}",
                crate::rollout::pod_name(node)
            ),
        ))
    })
}

fn size_with(set: Option<&StatefulSet>, spec: &BrokerPoolSpec) -> u32 {
    set.and_then(|set| set.spec.as_ref()?.replicas).unwrap_or(0).unsigned_abs().max(spec.replicas)
}

/// A pool that shrinks keeps its old size until it has, since the size limits the replicas of new topics.
pub async fn declare(context: &Context, pool: &str, spec: Option<&BrokerPoolSpec>) -> Result<(), State> {
    let set = context.api::<StatefulSet>(&context.settings.namespace).get_opt(&names::of_pool(pool)).await?;
    let resized =
        |spec: &BrokerPoolSpec| BrokerPoolSpec { replicas: size_with(set.as_ref(), spec), ..spec.clone() };
    let config = spec.map(resized).as_ref().map(BrokerPoolSpec::config).transpose()?;
    context.ask("", async |brokers| brokers.declare_pool(pool, config).await).await.map_err(explain)
}

pub fn explain(error: Error) -> State {
    match error.kind {
        ErrorKind::Conflict => {
            State::stalled("NowhereToGo", format!("its replicas have nowhere to go: {error}"))
        }
        ErrorKind::NotFinalized => State::waiting(NOT_FINALIZED, error.message),
        _ => State::brokers_down(error),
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
