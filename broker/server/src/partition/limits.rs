//! Keeping a subscription's `limits` together with the topic's other partitions.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use millrace_api::{Format, PartitionId, SubscriptionId, TopicId, proto::admin::SubscriptionConfig};
use millrace_core::{
    catalog::NodeId,
    dispatch::{Picks, TenantUsage},
};
use serde::{Deserialize, Serialize};

use super::{LeaderState, PartitionReplica};
use crate::{
    node::Node,
    peer::{Report, Request, Response},
    store::GroupId,
};

/// A node that takes longer is about to lose its partitions.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

/// What one partition tells the others of its picks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    from: GroupId,
    subscription: SubscriptionId,
    usages: Vec<TenantUsage>,
    /// The messages go out. Otherwise it asks what the others have out.
    spent: bool,
}

/// What a node's partitions have out, for each tenant of a [`Notice`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Census {
    held: Vec<u32>,
    /// The partitions that have been counted, and that the node has since made sure it leads.
    covers: Vec<PartitionId>,
}

pub fn has_limits(config: &SubscriptionConfig) -> bool {
    config.per_second > 0 || config.per_tenant_per_second > 0 || config.in_flight_per_tenant > 0
}

/// Cuts `picks` down to what `inFlightPerTenant` leaves, and has the rest counted against the rates.
pub async fn agree(
    node: &Arc<Node>,
    replica: &PartitionReplica,
    subscription: SubscriptionId,
    picks: &mut Picks,
) {
    let config = replica.config().ok().filter(|_| !picks.usages.is_empty());
    let Some(settings) =
        config.as_ref().and_then(|config| Some(&config.subscriptions.get(&subscription)?.config))
    else {
        return;
    };
    let notice = |picks: &Picks, spent| Notice {
        from: replica.group(),
        subscription,
        usages: picks.usages.clone(),
        spent,
    };
    if settings.in_flight_per_tenant > 0 {
        let held = held_elsewhere(node, &notice(picks, false)).await;
        // If the term has ended, so have the picks.
        let _ = replica.as_leader(|partition, leader, _| {
            let dispatcher = leader.schedule.dispatcher(subscription)?;
            partition
                .progress(subscription)
                .map(|progress| dispatcher.cut(picks, &held, fastrand::f64(), progress, replica.now()))
        });
    }
    if settings.per_second > 0 || settings.per_tenant_per_second > 0 {
        let (node, notice) = (node.clone(), notice(picks, true));
        node.hear(&notice);
        tokio::spawn(async move {
            let (topic, request) = (notice.from.topic, Request::Notice(notice));
            let calls = other_leaders(&node, topic).into_iter().map(|(id, _)| node.peers.call(id, &request));
            join_all(calls.collect::<Vec<_>>()).await;
        });
    }
}

/// What the topic's other partitions have out of each tenant in the picks. Only its leader knows what a partition has
/// out: a replica may not have heard of the last lease. So while one has none, every tenant is at its limit.
async fn held_elsewhere(node: &Node, notice: &Notice) -> Vec<u32> {
    let others =
        other_leaders(node, notice.from.topic).into_iter().map(|(id, report)| ask(node, id, report, notice));
    let (own, others) = tokio::join!(node.take_census(notice), join_all(others.collect::<Vec<_>>()));
    let answers: Vec<_> = others.into_iter().flatten().chain([own]).collect();
    let is_counted = |group: &GroupId| {
        *group == notice.from || answers.iter().any(|census| census.covers.contains(&group.partition))
    };
    if !node.groups_of(notice.from.topic).iter().all(is_counted) {
        return vec![u32::MAX / 2; notice.usages.len()];
    }
    let sum = |index| answers.iter().filter_map(|census| census.held.get(index)).sum();
    (0..notice.usages.len()).map(sum).collect()
}

fn other_leaders(node: &Node, topic: TopicId) -> Vec<(NodeId, Arc<Report>)> {
    let leads = |report: &Report| report.leads.iter().any(|(group, _)| group.topic == topic);
    node.peers.reports().0.into_iter().filter(|(id, report)| *id != node.peers.own && leads(report)).collect()
}

async fn ask(node: &Node, id: NodeId, report: Arc<Report>, notice: &Notice) -> Option<Census> {
    let is_current = node.peers.release(id)?.newest >= Format::V2;
    let request = if is_current { Request::Census(notice.clone()) } else { Request::Notice(notice.clone()) };
    match tokio::time::timeout(ANSWER_WITHIN, node.peers.call(id, &request)).await.ok()?.ok()? {
        Response::Census(census) => Some(census),
        // A node of 0.1 does not say what it has counted.
        Response::Held(held) => {
            let led = report.leads.iter().filter(|(group, _)| group.topic == notice.from.topic);
            Some(Census { held, covers: led.map(|(group, _)| group.partition).collect() })
        }
        _ => None,
    }
}

impl Node {
    /// Passes a notice to the partitions that this node leads, and gives what they hold of each tenant.
    pub fn hear(&self, notice: &Notice) -> Vec<u32> {
        self.pass_on(notice).0
    }

    pub async fn take_census(&self, notice: &Notice) -> Census {
        let (held, counted) = self.pass_on(notice);
        let confirm = async |replica: Arc<PartitionReplica>| {
            replica.raft.confirm_recent_leadership().await.ok().map(|()| replica.group().partition)
        };
        let confirmed = join_all(counted.into_iter().map(confirm).collect::<Vec<_>>()).await;
        Census { held, covers: confirmed.into_iter().flatten().collect() }
    }

    /// Also gives the partitions that have taken it.
    fn pass_on(&self, notice: &Notice) -> (Vec<u32>, Vec<Arc<PartitionReplica>>) {
        let (mut held, now) = (vec![0; notice.usages.len()], Instant::now());
        let mut replicas = self.partitions_of(notice.from.topic);
        replicas.retain(|replica| {
            let take =
                |_: &_, leader: &mut LeaderState, _| match leader.schedule.dispatcher(notice.subscription) {
                    Some(dispatcher) if notice.spent => dispatcher.spend(&notice.usages, now),
                    Some(dispatcher) => dispatcher.answer(&notice.usages, &mut held, now),
                    None => {}
                };
            replica.group() != notice.from && replica.as_leader(take).is_ok()
        });
        (held, replicas)
    }
}
