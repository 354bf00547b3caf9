//! The load of consumer groups, gathered from the leaders of their partitions.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{Stream, future::join_all, stream};
use millrace_api::proto::admin::{Demand, GroupConfig, GroupDemand, Load};
use millrace_format::GroupId;

use crate::{
    catalog::CatalogReplica,
    protocol::{PartitionLoad, Request},
};

const REPORT_EVERY: Duration = Duration::from_millis(500);
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

/// Streams the demand, with a pause of `REPORT_EVERY` between items, until the node begins to stop.
pub fn watch(replica: Arc<CatalogReplica>) -> impl Stream<Item = Demand> {
    stream::unfold((replica, Duration::ZERO), |(replica, pause)| async move {
        tokio::time::sleep(pause).await;
        replica.peers.report(replica.peers.own).filter(|report| !report.stopping)?;
        Some((gather(&replica, |group| group.scaled).await, (replica, REPORT_EVERY)))
    })
}

pub async fn gather(replica: &CatalogReplica, is_wanted: fn(&GroupConfig) -> bool) -> Demand {
    let (catalog, reports) = (replica.current(), replica.peers.reports());
    let mut sharing = BTreeMap::<_, Vec<_>>::new();
    for subscription in catalog.subscriptions.values() {
        for group in catalog.groups_of(subscription).filter(|group| is_wanted(&group.config)) {
            sharing
                .entry((subscription.topic, subscription.id, group.config.tier.clone()))
                .or_default()
                .push((subscription, group));
        }
    }
    let ask = async |id| {
        let answer = tokio::time::timeout(
            ANSWER_WITHIN,
            replica
                .peers
                .ask::<Vec<Vec<PartitionLoad>>>(id, Request::Loads(sharing.keys().cloned().collect())),
        );
        Some((id, answer.await.ok()?.ok()?))
    };
    let asked = reports.0.keys().copied().filter(|_| !sharing.is_empty());
    let answers: BTreeMap<_, _> =
        join_all(asked.map(ask).collect::<Vec<_>>()).await.into_iter().flatten().collect();

    let mut demand = Demand::default();
    for (index, ((topic, ..), groups)) in sharing.iter().enumerate() {
        let add = |mut total: Load, partition| {
            let loads = answers.get(&reports.leader(GroupId { topic: *topic, partition })?)?.get(index)?;
            total.absorb(&loads.iter().find(|PartitionLoad(id, _)| *id == partition)?.1);
            Some(total)
        };
        let load = catalog
            .topic_by_id(*topic)
            .and_then(|topic| topic.in_use().map(|p| p.id).try_fold(Load::default(), add));
        demand.groups.extend(groups.iter().map(|(subscription, group)| GroupDemand {
            namespace: group.name.namespace.clone(),
            name: group.name.name.clone(),
            load: load.clone(),
            subscription: Some(subscription.config.clone()),
            sharers: groups.len() as u32,
            troubles: Vec::new(),
        }));
    }
    demand
}
