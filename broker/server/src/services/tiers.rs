//! What people are told of a topic's tiers, and of a change of its routes.

use millrace_api::{PartitionId, proto::v1::TierStatus};
use millrace_core::catalog::{Catalog, ChangeProgress, Stage, Topic};
use millrace_format::GroupId;

use crate::protocol::Reports;

const PARTITIONS_NAMED: usize = 5;

pub fn describe(topic: &Topic) -> Vec<TierStatus> {
    let status = |tier: &millrace_api::proto::admin::Tier| {
        let own = topic
            .partitions
            .iter()
            .filter(|p| p.stage == Stage::Open && p.home.tier.as_ref() == Some(&tier.name));
        let has_pool = tier.partitions + tier.partitions_per_tenant > 0;
        let mut status = TierStatus::default();
        (status.name, status.weight) = (tier.name.clone(), tier.weight);
        (status.tenants, status.partitions) = (tier.tenants.len() as u32, own.count() as u32);
        status.pool = topic.config.pool_of(&tier.name).filter(|_| has_pool).map(Into::into);
        status
    };
    topic.config.tiers.iter().map(status).collect()
}

/// Describes what the topic's change of routes waits for. `None` if the routes are not changing.
pub fn change(catalog: &Catalog, topic: &Topic, reports: &Reports) -> Option<String> {
    let (doing, awaited) = match catalog.change(topic)? {
        ChangeProgress::Blocked(error) => return Some(format!("cannot begin: {error}")),
        ChangeProgress::Preparing(awaited) => ("preparing the partitions", awaited),
        ChangeProgress::Closing(awaited) => ("closing the partitions that lose keys", awaited),
    };
    let leaderless = |id: PartitionId| {
        awaited.contains(&id) && reports.leader(GroupId { topic: topic.id, partition: id }).is_none()
    };
    let names = topic
        .partitions
        .iter()
        .filter(|p| leaderless(p.id))
        .map(|p| format!("partition {} in the pool {}", p.id, p.pool));
    Some(match names.take(PARTITIONS_NAMED).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => doing.to_owned(),
        names => format!("{doing}: waiting for a leader of {names}"),
    })
}
