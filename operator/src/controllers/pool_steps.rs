//! Taking the [next step](crate::rollout) for a pool's brokers.

use std::collections::BTreeSet;

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
    runtime::events::EventType,
};
use millrace_api::{BrokerState, proto::admin::ClusterStatus};
use millrace_crds::{BrokerPool, BrokerPoolSpec, BrokerPoolStatus};

use super::{pool::explain, watch};
use crate::{
    context::Context,
    desired::Owner,
    names, pods,
    rollout::{self, Step},
    state::State,
};

/// What is left to the pool's controller.
pub enum Next {
    Nothing,
    /// Says what is under way.
    Await(String),
    Shrink,
}

/// Also gives the brokers' own report, if they answer, and notes their releases in `status`.
pub async fn take(
    context: &Context,
    owner: &Owner,
    spec: &BrokerPoolSpec,
    (set, listed): (&StatefulSet, &[Pod]),
    status: &mut BrokerPoolStatus,
) -> Result<(Next, Option<ClusterStatus>), State> {
    let revision = set.status.as_ref().and_then(|status| status.update_revision.as_ref());
    let describe = |pod: &Pod| {
        Some(rollout::Pod {
            ordinal: rollout::ordinal(&pod.name_any())?,
            ready: pods::is_ready(pod),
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
    let is_upgrade = listed
        .iter()
        .any(|pod| pod.annotations().get(names::IMAGE_ANNOTATION) != Some(&context.settings.image));
    let ahead = if is_upgrade { pool_ahead(context, owner.name()).await? } else { None };
    let pool = rollout::Pool {
        name: owner.name(),
        wanted: spec.replicas,
        size: set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0).unsigned_abs(),
        pods: &pods,
        cluster: cluster.as_ref(),
        ahead: ahead.as_deref(),
    };
    let drain = async |id: String, undo| {
        context.ask("", async |brokers| brokers.drain(&id, undo).await).await.map_err(explain)
    };
    let next = match pool.next_step() {
        None => Next::Nothing,
        Some(Step::Shrink) => Next::Shrink,
        Some(Step::Wait(what)) => Next::Await(format!("waiting for {what}")),
        Some(Step::Drain(id)) => drain(id, false)
            .await
            .map(|_| Next::Await("moving replicas off the brokers that are to go".into()))?,
        Some(Step::TakeBack(id)) => {
            drain(id, true).await.map(|_| Next::Await("taking a drained broker back".into()))?
        }
        Some(Step::Restart(ordinal)) => {
            let name = format!("{}-{ordinal}", set.name_any());
            let uid = listed.iter().find(|pod| pod.name_any() == name).and_then(ResourceExt::uid);
            let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
            context.api::<Pod>(&owner.namespace).delete(&name, &params).await?;
            context
                .record(
                    owner,
                    EventType::Normal,
                    "Restarted",
                    format!("{name}, whose image or settings have changed"),
                )
                .await;
            Next::Await(format!("restarting {name}"))
        }
    };
    Ok((next, cluster))
}

/// The first pool that has yet to run the operator's image, and whose turn comes before that of `own`. The pools go by
/// name, but the default pool, which holds the catalog, is last.
async fn pool_ahead(context: &Context, own: &str) -> kube::Result<Option<String>> {
    let turn = |name: &str| (name == names::DEFAULT_POOL, name.to_owned());
    let pools = watch::api::<BrokerPool>(&context.kube, Some(&context.settings.namespace))
        .list(&ListParams::default())
        .await?;
    // A pool that has no brokers yet may be waiting for the upgrade to end.
    let sets =
        context.api::<StatefulSet>(&context.settings.namespace).list_metadata(&ListParams::default()).await?;
    let behind = pools.iter().filter(|pool| {
        pool.metadata.deletion_timestamp.is_none()
            && pool.data["status"]["image"] != *context.settings.image
            && sets.iter().any(|set| set.name_any() == names::of_pool(&pool.name_any()))
    });
    Ok(behind
        .map(|pool| turn(&pool.name_any()))
        .min()
        .filter(|first| *first < turn(own))
        .map(|(_, name)| name))
}
