//! Taking a pool away. Its brokers stay while any topic needs them, and its volumes stay in any case.

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Service, policy::v1::PodDisruptionBudget};
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
};
use millrace_api::BrokerState;
use millrace_crds::Topic;

use super::{
    pool::{declare, explain, is_uninstalling},
    watch,
};
use crate::{context::Context, desired::Owner, names, state::State};

pub const IN_USE: &str = "InUse";
const TOPICS_NAMED: usize = 5;

/// Once it is `overdue`, and no Topic names it, it does not wait for brokers that are all down.
pub async fn withdraw(context: &Context, owner: &Owner, overdue: bool) -> Result<(), State> {
    if is_uninstalling(context).await {
        return Ok(());
    }
    check_unused(&topics_in(context, owner.name()).await?)?;
    let name = names::of_pool(owner.name());
    match context.ask("", async |brokers| brokers.cluster_status().await).await {
        Ok(cluster) => drain(context, owner, cluster).await?,
        Err(error) => {
            let set = context.api::<StatefulSet>(&owner.namespace).get_opt(&name).await?;
            if !overdue || set.and_then(|set| set.status?.ready_replicas) > Some(0) {
                return Err(explain(error));
            }
        }
    }
    context.delete::<StatefulSet>(&name).await?;
    context.delete::<PodDisruptionBudget>(&name).await?;
    context.delete::<Service>(&name).await?;
    if owner.name() == names::DEFAULT_POOL {
        context.delete::<Service>(names::SERVICE).await?;
    }
    Ok(())
}

async fn drain(
    context: &Context,
    owner: &Owner,
    cluster: millrace_api::proto::admin::ClusterStatus,
) -> Result<(), State> {
    let Some(pool) = cluster.pools.iter().find(|pool| pool.name == owner.name()) else {
        return declare(context, owner.name(), None).await;
    };
    check_unused(&pool.topics)?;
    let own = cluster.nodes.iter().filter(|node| node.pool == owner.name());
    for node in
        own.filter(|node| matches!(node.state(), BrokerState::Up | BrokerState::Down | BrokerState::Full))
    {
        context.ask("", async |brokers| brokers.drain(&node.id, false).await).await.map_err(explain)?;
    }
    Err(State::waiting(
        "Draining",
        format!("waiting for {} replicas to move to their topics' pools", pool.left_behind),
    ))
}

fn check_unused(topics: &[String]) -> Result<(), State> {
    if topics.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "its brokers stay while topics need it: delete {}, or give them another pool",
        topics.join(", ")
    );
    Err(State::stalled(IN_USE, cause))
}

/// Some of the Topics that need the pool. Every one needs the default pool, for the catalog.
async fn topics_in(context: &Context, pool: &str) -> kube::Result<Vec<String>> {
    let needs = |topic: &DynamicObject| {
        let spec = &topic.data["spec"];
        let mut places = spec["tiers"].as_array().into_iter().flatten().chain([spec]);
        topic.metadata.deletion_timestamp.is_none()
            && (pool == names::DEFAULT_POOL || places.any(|place| place["pool"] == pool))
    };
    let mut topics = Vec::new();
    for scope in context.settings.scopes() {
        let listed = watch::api::<Topic>(&context.kube, scope).list(&ListParams::default()).await?;
        let name =
            |topic: DynamicObject| format!("{}/{}", topic.namespace().unwrap_or_default(), topic.name_any());
        topics.extend(listed.into_iter().filter(needs).map(name));
    }
    topics.truncate(TOPICS_NAMED);
    Ok(topics)
}
