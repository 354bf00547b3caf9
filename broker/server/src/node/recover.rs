//! `millrace recover`: rebuilding the groups that have lost their majority.

use std::{collections::BTreeSet, time::Duration};

use futures::future::try_join_all;
use millrace_api::{
    ErrorKind, Result,
    proto::admin::{Rebuilt, RecoverResponse},
};
use millrace_core::catalog::{Catalog, Command, NodeId, Phase, Placement, Recovery, Replica};
use tokio::time::{Instant, sleep};

use super::Node;
use crate::{
    ClusterId,
    peer::{Reports, Request, Response},
    raft::Remains,
    store::GroupId,
};

/// Longer than an election, or than a node that has just started takes to be heard.
const SETTLE_WITHIN: Duration = Duration::from_secs(4);
const LEADERS_WITHIN: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// What the nodes that answer have.
struct Survey {
    reports: Reports,
    remains: Vec<Remains>,
}

/// A group without a majority.
struct Loss {
    group: GroupId,
    best: Option<Remains>,
    missing: Vec<NodeId>,
}

impl Node {
    pub async fn recover(&self, dry_run: bool) -> Result<RecoverResponse> {
        let _alone =
            self.recovering.try_lock().map_err(|_| ErrorKind::Conflict.because("a recovery is under way"))?;
        if self.peers.cluster.get().is_none() {
            self.begin_again(dry_run).await?;
        }
        if wait_until(SETTLE_WITHIN, || self.has_every_leader()).await {
            return Ok(RecoverResponse::default());
        }
        let mut survey = self.survey().await?;
        let mut losses = Vec::from_iter(survey.loss(GroupId::CATALOG, None));
        if !dry_run {
            if let Some(loss) = losses.first() {
                let replica = loss.best.as_ref().map_or(self.catalog.raft.replica(), |best| best.replica);
                self.ask(replica.node, Request::TakeOver { group: loss.group, replica }).await?;
            }
            // New nodes are where the partitions without a survivor begin again.
            let all_known =
                || self.peers.reports().0.keys().all(|id| self.catalog.current().nodes.contains_key(id));
            wait_until(LEADERS_WITHIN, || {
                self.peers.reports().leader(GroupId::CATALOG).is_some() && all_known()
            })
            .await;
            self.catalog.sync().await?;
            survey = self.survey().await?;
        }
        let catalog = self.catalog.current();
        losses.extend(catalog.placements().filter_map(|(topic, placement)| {
            survey.loss(GroupId { topic: topic.id, partition: placement.id }, Some(placement))
        }));
        let lost: BTreeSet<_> = losses.iter().flat_map(|loss| loss.missing.iter().copied()).collect();
        if !dry_run && !losses.is_empty() {
            self.rebuild(&losses, &lost).await?;
        }
        let address = |id: &NodeId| catalog.nodes.get(id).map(|node| node.address.clone());
        Ok(RecoverResponse {
            lost_nodes: lost.iter().filter_map(address).collect(),
            groups: losses.iter().map(|loss| loss.describe(&catalog, &survey.reports)).collect(),
        })
    }

    /// Gives a node with an empty volume the cluster that it was told of, so that it can found that anew.
    async fn begin_again(&self, dry_run: bool) -> Result<()> {
        let hellos = self.peers.greet(&self.options.peers).await;
        if !hellos.iter().all(|hello| hello.as_ref().is_ok_and(|hello| hello.cluster.is_none())) {
            return Err(ErrorKind::Conflict.because(format!(
                "this broker has no data, and another may have: run this on that one (this one waits for {})",
                self.seeking.lock()
            )));
        }
        if !dry_run {
            self.begin_at_newest_format(&hellos)?;
            self.adopt(self.options.cluster.unwrap_or(ClusterId(fastrand::u64(..))), false).await?;
        }
        Ok(())
    }

    /// The lost nodes are shut out first, so that none returns to a group that has gone on without it.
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
            survivor(loss)
                .map(|replica| self.ask(replica.node, Request::TakeOver { group: loss.group, replica }))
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

    async fn survey(&self) -> Result<Survey> {
        let reports = self.peers.reports();
        let mut remains = Vec::new();
        for node in reports.0.keys() {
            match self.ask(*node, Request::Survey).await? {
                Response::Survey(more) => remains.extend(more),
                _ => return Err(Response::unexpected()),
            }
        }
        Ok(Survey { reports, remains })
    }
}

impl Survey {
    fn loss(&self, group: GroupId, placement: Option<&Placement>) -> Option<Loss> {
        let current =
            |replica: Replica| placement.is_none_or(|placement| placement.all().any(|r| r == replica));
        let survivors =
            self.remains.iter().filter(|remains| remains.group == group && current(remains.replica));
        let best = survivors.filter(|remains| remains.last.is_some()).max_by_key(|remains| remains.last);
        let answers = |replica: &Replica| self.reports.0.contains_key(&replica.node);
        let in_doubt = |replica: &Replica| {
            self.remains.iter().any(|one| one.in_doubt && (one.group, one.replica) == (group, *replica))
        };
        let has_majority = |voters: &Vec<Replica>| {
            voters.iter().filter(|voter| answers(voter) && !in_doubt(voter)).count() > voters.len() / 2
        };
        let can_elect = match (best, placement) {
            (Some(best), _) => best.voters.iter().all(has_majority),
            (None, Some(placement)) => {
                placement.phase == Phase::Founding && has_majority(&placement.replicas)
            }
            (None, None) => false,
        };
        let members =
            best.iter().flat_map(|best| best.voters.concat()).chain(placement.iter().flat_map(|p| p.all()));
        let missing = members.filter(|replica| !answers(replica)).map(|replica| replica.node).collect();
        (!can_elect && self.reports.leader(group).is_none()).then(|| Loss {
            group,
            best: best.cloned(),
            missing,
        })
    }
}

impl Loss {
    fn describe(&self, catalog: &Catalog, reports: &Reports) -> Rebuilt {
        let survivor = self.best.as_ref().and_then(|best| reports.0.get(&best.replica.node));
        let last_time = self.best.as_ref().and_then(|best| best.last_time);
        Rebuilt {
            topic: catalog
                .topic_by_id(self.group.topic)
                .map(|topic| topic.name.to_string())
                .unwrap_or_default(),
            partition: self.group.partition.0,
            survivor: survivor.map(|report| report.address.clone()).unwrap_or_default(),
            intact_until: last_time.map(|time| time.rfc3339()).unwrap_or_default(),
        }
    }
}

/// Says whether `done` came true in time.
async fn wait_until(limit: Duration, done: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !done() && Instant::now() < deadline {
        sleep(LOOK_EVERY).await;
    }
    done()
}
