//! What clients are told of the catalog.

use millrace_api::{
    ErrorKind, Name, Result,
    proto::{
        admin::{Resource, resource::Config},
        broker::{ClusterView, Listed, LookupRequest, PartitionView, SubscriptionView, TopicView},
    },
};
use millrace_core::catalog::{Catalog, Stage};
use millrace_format::GroupId;

use super::tiers;
use crate::catalog::CatalogReplica;

/// Runs `look` on this node's copy of the catalog. After `NotFound`, syncs the copy and looks
/// again, as it may be stale.
pub async fn find<T>(replica: &CatalogReplica, look: impl Fn(&Catalog) -> Result<T>) -> Result<T> {
    match look(&replica.current()) {
        Err(error) if error.kind == ErrorKind::NotFound => {
            replica.sync().await?;
            look(&replica.current())
        }
        found => found,
    }
}

pub fn cluster(replica: &CatalogReplica, catalog: &Catalog) -> ClusterView {
    let reports = replica.peers.reports();
    let silent =
        catalog.nodes.values().filter(|node| node.state.is_member() && !reports.0.contains_key(&node.id));
    let addresses = reports.0.values().map(|report| &report.address).chain(silent.map(|node| &node.address));
    ClusterView {
        format: replica.stored_format().0.into(),
        nodes: addresses.cloned().collect(),
        answered_by: replica.peers.address(),
        catalog_leader: reports.leader_address(GroupId::CATALOG),
        resolved: replica.peers.resolved(),
    }
}

pub fn topic(
    replica: &CatalogReplica,
    catalog: &Catalog,
    name: &Name,
    known: &LookupRequest,
) -> Result<TopicView> {
    let topic = catalog.topic(name)?;
    let reports = replica.peers.reports();
    let partitions = topic.in_use().map(|placement| PartitionView {
        sealed: placement.stage != Stage::Open,
        tier: placement.home.tier.clone(),
        tenant: placement.home.tenant.clone(),
        id: placement.id.0,
        leader: reports.leader_address(GroupId { topic: topic.id, partition: placement.id }),
    });
    Ok(TopicView {
        id: topic.id.0,
        config: Some(topic.config.without_tiers()),
        routes: ((known.known_topic, known.known_epoch) != (topic.id.0, topic.routes.epoch))
            .then(|| topic.routes.clone()),
        tiers: tiers::describe(topic),
        change: tiers::change(catalog, topic, &reports),
        ended: topic.ended.iter().map(|(id, end)| (id.0, end.0)).collect(),
        unmatched_dropped: topic.unmatched_dropped,
        time_ms: replica.clock.sure_time().unwrap_or_default().0,
        checks_data: topic.config.refuse_unknown_types
            || (topic.schemas_step.0 > 0 && catalog.schemas_of(topic.id).next().is_some()),
        partitions: partitions.collect(),
        cluster: Some(cluster(replica, catalog)),
    })
}

pub fn subscription(
    replica: &CatalogReplica,
    catalog: &Catalog,
    name: &Name,
    known: &LookupRequest,
) -> Result<SubscriptionView> {
    let subscription = catalog.subscription(name)?;
    let config = subscription.config.clone();
    let topic_name = Name { namespace: config.topic_namespace.clone(), name: config.topic.clone() };
    Ok(SubscriptionView {
        id: subscription.id.0,
        config: Some(config),
        topic: Some(topic(replica, catalog, &topic_name, known)?),
        groups: catalog
            .groups_of(subscription)
            .map(|group| (group.name.name.clone(), group.config.tier.clone()))
            .collect(),
        removed: subscription.removed,
        removed_by: Some(
            subscription.causes.describe(subscription.removed, &catalog.topic(&topic_name)?.config),
        ),
    })
}

pub fn list(replica: &CatalogReplica, namespace: &str) -> Vec<Listed> {
    let catalog = replica.current();
    let topics =
        catalog.topics.values().map(|t| (&t.name, Config::Topic(t.config.without_tiers()), t.retained));
    let subscriptions = catalog
        .subscriptions
        .values()
        .map(|s| (&s.name, Config::Subscription(s.config.clone()), s.retained_until.is_some()));
    let groups = catalog.groups.values().map(|g| (&g.name, Config::Group(g.config.clone()), false));
    let schemas =
        catalog.schemas.values().filter(|schema| schema.name.namespace == namespace).map(|schema| {
            let mut config = schema.config.clone();
            config.versions.iter_mut().for_each(|version| version.json_schema = String::new());
            (&schema.name, Config::Schema(config), false)
        });
    let listed = |(name, config, retained): (&Name, _, _)| Listed {
        resource: Some(Resource {
            namespace: name.namespace.clone(),
            name: name.name.clone(),
            config: Some(config),
        }),
        retained,
    };
    topics
        .chain(subscriptions)
        .chain(groups)
        .chain(schemas)
        .filter(|(name, ..)| name.namespace == namespace)
        .map(listed)
        .collect()
}
