//! Enforcing a subscription's `limits` together with the topic's other partitions.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use millrace_api::{Format, SubscriptionId, TopicId, proto::admin::SubscriptionConfig};
use millrace_core::dispatch::{self, Census, Notice, Picks};
use millrace_format::NodeId;

use super::{LeaderState, PartitionReplica, Partitions};
use crate::protocol::{Report, Request, Response};

/// The timeout for another leader's census. A node that takes longer is about to lose its partitions.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

pub fn has_limits(config: &SubscriptionConfig) -> bool {
    config.per_second > 0 || config.per_tenant_per_second > 0 || config.in_flight_per_tenant > 0
}

/// Cuts `picks` down to what `inFlightPerTenant` leaves, and has the rest counted against the rates.
pub async fn agree(
    partitions: &Arc<Partitions>,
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
        let held = held_elsewhere(partitions, &notice(picks, false)).await;
        // If the leadership has ended, so have the picks.
        let _ = replica.as_leader(|partition, leader, _| {
            let dispatcher = leader.schedule.dispatcher(subscription)?;
            partition
                .progress(subscription)
                .map(|progress| dispatcher.cut(picks, &held, fastrand::f64(), progress, replica.now()))
        });
    }
    if settings.per_second > 0 || settings.per_tenant_per_second > 0 {
        let (partitions, notice) = (partitions.clone(), notice(picks, true));
        partitions.hear(&notice);
        tokio::spawn(async move {
            let (topic, request) = (notice.from.topic, Request::Notice(notice));
            let calls = other_leaders(&partitions, topic)
                .into_iter()
                .map(|(id, _)| partitions.peers.call(id, &request));
            join_all(calls.collect::<Vec<_>>()).await;
        });
    }
}

/// How many messages the topic's other partitions have leased, for each tenant of `notice`. Asks every node that leads
/// one of them. See [`dispatch::held_elsewhere`].
async fn held_elsewhere(partitions: &Partitions, notice: &Notice) -> Vec<u32> {
    let others = other_leaders(partitions, notice.from.topic)
        .into_iter()
        .map(|(id, report)| ask(partitions, id, report, notice));
    let (own, others) = tokio::join!(partitions.take_census(notice), join_all(others.collect::<Vec<_>>()));
    let answers: Vec<_> = others.into_iter().flatten().chain([own]).collect();
    let groups = partitions.catalog.groups_of(notice.from.topic);
    dispatch::held_elsewhere(notice, &Vec::from_iter(groups.iter().map(|group| group.partition)), &answers)
}

fn other_leaders(partitions: &Partitions, topic: TopicId) -> Vec<(NodeId, Arc<Report>)> {
    let leads = |report: &Report| report.leads.iter().any(|(group, _)| group.topic == topic);
    partitions
        .peers
        .reports()
        .0
        .into_iter()
        .filter(|(id, report)| *id != partitions.peers.own && leads(report))
        .collect()
}

async fn ask(partitions: &Partitions, id: NodeId, report: Arc<Report>, notice: &Notice) -> Option<Census> {
    let is_current = partitions.peers.release(id)?.newest >= Format::V2;
    let request = if is_current { Request::Census(notice.clone()) } else { Request::Notice(notice.clone()) };
    match tokio::time::timeout(ANSWER_WITHIN, partitions.peers.call(id, &request)).await.ok()?.ok()? {
        Response::Census(census) => Some(census),
        // A node on release 0.1 does not name the partitions that it has counted, so take them from its report.
        Response::Held(held) => {
            let led = report.leads.iter().filter(|(group, _)| group.topic == notice.from.topic);
            Some(Census { held, covers: led.map(|(group, _)| group.partition).collect() })
        }
        _ => None,
    }
}

impl Partitions {
    /// Passes a notice to the topic's partitions that this node leads. For a notice that asks, returns how many
    /// messages they have leased for each of its tenants.
    pub fn hear(&self, notice: &Notice) -> Vec<u32> {
        self.pass_on(notice).0
    }

    pub async fn take_census(&self, notice: &Notice) -> Census {
        let (held, counted) = self.pass_on(notice);
        let confirm = async |replica: Arc<PartitionReplica>| {
            replica.raft.confirm_leadership().await.ok().map(|_| replica.group().partition)
        };
        let confirmed = join_all(counted.into_iter().map(confirm).collect::<Vec<_>>()).await;
        Census { held, covers: confirmed.into_iter().flatten().collect() }
    }

    /// Like [`Self::hear`], and also returns the replicas that took the notice.
    fn pass_on(&self, notice: &Notice) -> (Vec<u32>, Vec<Arc<PartitionReplica>>) {
        let (mut held, now) = (vec![0; notice.usages.len()], Instant::now());
        let mut replicas = self.of(notice.from.topic);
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
