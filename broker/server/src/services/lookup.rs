//! What clients are told of the catalog.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use millrace_api::{
    ErrorKind, Name, Result,
    proto::{
        admin::{Resource, resource::Config},
        broker::{ClusterView, Listed, LookupRequest, PartitionView, SubscriptionView, TopicView},
    },
};
use millrace_core::catalog::{Catalog, Stage, Topic};
use millrace_format::GroupId;

use super::tiers;
use crate::{catalog::CatalogReplica, protocol::Request};

/// Shorter than a client waits for a lookup.
const SIZES_WITHIN: Duration = Duration::from_millis(500);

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
        has_quotas: catalog.limits_rate_of(topic),
        was_rerouted: topic.was_rerouted(replica.clock.time()),
        origins: topic.origins.iter().map(|origin| origin.0.clone()).collect(),
        first_unused: topic.first_unused().0,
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

/// The resources of one `namespace`, or of all. Topics include their tiers, and schemas their documents, only if a
/// `name` is given.
pub async fn list(replica: &CatalogReplica, namespace: Option<&str>, name: Option<&str>) -> Vec<Listed> {
    let catalog = replica.current();
    let is_wanted = |own: &Name| {
        namespace.is_none_or(|namespace| own.namespace == namespace)
            && name.is_none_or(|name| own.name == name)
    };
    let topics = || catalog.declared_topics().filter(|topic| is_wanted(&topic.name));
    let sizes = sizes(replica, topics().filter(|topic| topic.retained).collect()).await;
    let topics = topics().map(|topic| {
        let config = if name.is_some() { topic.config.clone() } else { topic.config.without_tiers() };
        (&topic.name, Config::Topic(config), topic.retained)
    });
    let subscriptions = catalog.subscriptions.values().filter(|s| is_wanted(&s.name));
    let subscriptions =
        subscriptions.map(|s| (&s.name, Config::Subscription(s.config.clone()), s.retained_until.is_some()));
    let groups = catalog.groups.values().filter(|group| is_wanted(&group.name));
    let groups = groups.map(|group| (&group.name, Config::Group(group.config.clone()), false));
    let schemas = catalog.schemas.values().filter(|schema| is_wanted(&schema.name)).map(|schema| {
        let mut config = schema.config.clone();
        config
            .versions
            .iter_mut()
            .filter(|_| name.is_none())
            .for_each(|version| version.json_schema = String::new());
        (&schema.name, Config::Schema(config), false)
    });
    let listed = |(name, config, retained): (&Name, Config, _)| Listed {
        retained_bytes: sizes.get(name).copied().filter(|_| matches!(config, Config::Topic(_))),
        resource: Some(Resource {
            namespace: name.namespace.clone(),
            name: name.name.clone(),
            config: Some(config),
        }),
        retained,
    };
    topics.chain(subscriptions).chain(groups).chain(schemas).map(listed).collect()
}

/// The stored bytes of each of `topics`. A topic is left out unless the leaders of all its partitions answer.
async fn sizes<'a>(replica: &CatalogReplica, topics: Vec<&'a Topic>) -> BTreeMap<&'a Name, u64> {
    let ask = async |node| {
        let request = Request::Sizes(topics.iter().map(|topic| topic.id).collect());
        tokio::time::timeout(SIZES_WITHIN, replica.peers.ask::<Vec<(GroupId, u64)>>(node, request))
            .await
            .ok()?
            .ok()
    };
    let nodes = replica.peers.reports().0.into_keys().filter(|_| !topics.is_empty());
    let sizes: BTreeMap<_, _> =
        join_all(nodes.map(ask).collect::<Vec<_>>()).await.into_iter().flatten().flatten().collect();
    let sum = |topic: &'a Topic| {
        let parts =
            topic.in_use().map(|placement| sizes.get(&GroupId { topic: topic.id, partition: placement.id }));
        Some((&topic.name, parts.sum::<Option<u64>>()?))
    };
    topics.into_iter().filter_map(sum).collect()
}
