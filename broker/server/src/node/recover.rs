//! `millrace recover`: rebuilding the groups that have lost their majority.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::try_join_all;
use millrace_api::{
    ErrorKind, Result,
    proto::admin::{Rebuilt, RecoverResponse},
};
use millrace_core::{
    catalog::{Catalog, Command, Recovery},
    controller::{Loss, Survey, Survivor},
};
use millrace_format::{GroupId, NodeId};
use millrace_replication::Remains;
use tokio::time::{Instant, sleep};

use super::membership::Membership;
use crate::{
    catalog::CatalogReplica,
    protocol::{Peers, Reports, Request},
};

/// How long to wait for leaders before any group counts as lost. Longer than an election, or than a node that has just
/// started takes to be heard.
const SETTLE_WITHIN: Duration = Duration::from_secs(4);
const LEADERS_WITHIN: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct Recoverer {
    membership: Arc<Membership>,
    catalog: Arc<CatalogReplica>,
    peers: Arc<Peers>,
    /// Held while a recovery runs.
    recovering: tokio::sync::Mutex<()>,
}

impl Recoverer {
    pub fn new(membership: Arc<Membership>, catalog: Arc<CatalogReplica>) -> Self {
        Self { membership, peers: catalog.peers.clone(), catalog, recovering: Default::default() }
    }

    pub async fn recover(&self, dry_run: bool) -> Result<RecoverResponse> {
        let _alone =
            self.recovering.try_lock().map_err(|_| ErrorKind::Conflict.because("a recovery is under way"))?;
        if self.peers.cluster.get().is_none() {
            self.membership.begin_again(dry_run).await?;
        }
        if wait_until(SETTLE_WITHIN, || self.has_every_leader()).await {
            return Ok(RecoverResponse::default());
        }
        let (mut survey, mut reports) = self.survey().await?;
        let mut losses = Vec::from_iter(
            survey.loss(GroupId::CATALOG, None).filter(|loss| reports.leader(loss.group).is_none()),
        );
        if !dry_run {
            if let Some(loss) = losses.first() {
                let replica = loss.best.as_ref().map_or(self.catalog.raft.replica(), |best| best.replica);
                self.peers.ask::<()>(replica.node, Request::TakeOver { group: loss.group, replica }).await?;
            }
            // Wait for new nodes to register, since partitions without a survivor are recreated on them.
            let all_known =
                || self.peers.reports().0.keys().all(|id| self.catalog.current().nodes.contains_key(id));
            wait_until(LEADERS_WITHIN, || {
                self.peers.reports().leader(GroupId::CATALOG).is_some() && all_known()
            })
            .await;
            self.catalog.sync().await?;
            (survey, reports) = self.survey().await?;
        }
        let catalog = self.catalog.current();
        losses.extend(catalog.placements().filter_map(|(topic, placement)| {
            survey
                .loss(GroupId { topic: topic.id, partition: placement.id }, Some(placement))
                .filter(|loss| reports.leader(loss.group).is_none())
        }));
        let lost: BTreeSet<_> = losses.iter().flat_map(|loss| loss.missing.iter().copied()).collect();
        if !dry_run && !losses.is_empty() {
            self.rebuild(&losses, &lost).await?;
        }
        let address = |id: &NodeId| catalog.nodes.get(id).map(|node| node.address.clone());
        Ok(RecoverResponse {
            lost_nodes: lost.iter().filter_map(address).collect(),
            groups: losses.iter().map(|loss| describe(loss, &catalog, &reports)).collect(),
        })
    }

    /// Records the recovery in the catalog, then has each partition's best survivor take over. In that order, so that
    /// no lost node can return to a group that has gone on without it.
    async fn rebuild(&self, losses: &[Loss], lost: &BTreeSet<NodeId>) -> Result<()> {
        let (catalog, partitions): (Vec<_>, Vec<_>) =
            losses.iter().partition(|loss| loss.group == GroupId::CATALOG);
        let survivor = |loss: &Loss| loss.best.as_ref().map(|best| best.replica);
        let recovery = Recovery {
            lost: lost.iter().copied().collect(),
            catalog: !catalog.is_empty(),
            partitions: partitions.iter().map(|l| (l.group.topic, l.group.partition, survivor(l))).collect(),
        };
        self.catalog.submit(Command::Recover(recovery), true).await?;
        tracing::warn!("recovering {} groups, and giving up {} brokers", losses.len(), lost.len());
        let take_overs = partitions.iter().filter_map(|loss| {
            survivor(loss).map(|replica| {
                self.peers.ask::<()>(replica.node, Request::TakeOver { group: loss.group, replica })
            })
        });
        try_join_all(take_overs.collect::<Vec<_>>()).await?;
        self.catalog.sync().await?;
        let in_force = || self.catalog.current().topics.values().all(|topic| topic.confirmed >= topic.step);
        wait_until(LEADERS_WITHIN, || self.has_every_leader() && in_force()).await;
        Ok(())
    }

    fn has_every_leader(&self) -> bool {
        let (catalog, reports) = (self.catalog.current(), self.peers.reports());
        let groups = catalog.placements().map(|(topic, p)| GroupId { topic: topic.id, partition: p.id });
        !catalog.nodes.is_empty()
            && groups.chain([GroupId::CATALOG]).all(|group| reports.leader(group).is_some())
    }

    /// Asks each node in contact for its replicas. Also returns the reports of the nodes that were asked.
    async fn survey(&self) -> Result<(Survey, Reports)> {
        let (reports, mut survivors) = (self.peers.reports(), Vec::new());
        for node in reports.0.keys() {
            let remains: Vec<Remains> = self.peers.ask(*node, Request::Survey).await?;
            survivors.extend(remains.into_iter().map(survivor));
        }
        Ok((Survey { answering: reports.0.keys().copied().collect(), survivors }, reports))
    }
}

fn survivor(Remains { group, replica, last, last_time, voters, in_doubt }: Remains) -> Survivor {
    Survivor {
        group,
        replica,
        last: last.map(|id| [id.term, id.leader, id.index]),
        last_time,
        voters,
        in_doubt,
    }
}

fn describe(loss: &Loss, catalog: &Catalog, reports: &Reports) -> Rebuilt {
    let survivor = loss.best.as_ref().and_then(|best| reports.0.get(&best.replica.node));
    let last_time = loss.best.as_ref().and_then(|best| best.last_time);
    Rebuilt {
        topic: catalog.topic_by_id(loss.group.topic).map(|topic| topic.name.to_string()).unwrap_or_default(),
        partition: loss.group.partition.0,
        survivor: survivor.map(|report| report.address.clone()).unwrap_or_default(),
        intact_until: last_time.map(|time| time.rfc3339()).unwrap_or_default(),
    }
}

/// Polls `done` for up to `limit`, and returns whether it became true.
async fn wait_until(limit: Duration, done: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !done() && Instant::now() < deadline {
        sleep(LOOK_EVERY).await;
    }
    done()
}
