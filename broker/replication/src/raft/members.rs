//! Who is in a group, and who leads it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use millrace_api::{ErrorKind, Result};
use millrace_format::{NodeId, Replica, ReplicaId};
use millrace_probes::RarePath;
use millrace_transport::Reports;
use openraft::{
    ChangeMembers, Instant as _, ServerState, async_runtime::WatchReceiver, metrics::RaftDataMetrics,
};

use super::Raft;
use crate::{Application, application::Types};

/// A replica counts as caught up if it reaches the current commit index within this time.
const CATCH_UP_WITHIN: Duration = Duration::from_millis(500);
/// The lag beyond which a voter counts as behind. More entries than are ever in flight to a healthy replica.
const FAR_BEHIND_ENTRIES: u64 = 256;
const HEARD_WITHIN: Duration = Duration::from_secs(2);
const HAND_OVER_WITHIN: Duration = Duration::from_secs(3);

impl<A: Application> Raft<A> {
    /// The group's voters. During a change of members, both the old and the new.
    pub fn voters(&self) -> Vec<Replica> {
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let voters: BTreeSet<_> = membership.voter_ids().collect();
        membership.nodes().filter(|(id, _)| voters.contains(id)).map(replica).collect()
    }

    /// Whether this replica is a voter of a membership that is committed, with no change under way.
    pub fn votes(&self) -> bool {
        let committed = self.raft.server_metrics().borrow_watched().committed_membership_config.clone();
        matches!(&committed.membership().get_joint_config()[..], [voters] if voters.contains(&self.id.0))
    }

    /// Whether the group has exactly these voters and learners, and that membership is committed.
    pub fn has_members(&self, voters: &[Replica], learners: &[Replica]) -> bool {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        let membership = metrics.membership_config.membership();
        metrics.membership_config == metrics.committed_membership_config
            && *membership.get_joint_config() == [ids(voters)]
            && membership.non_write_voter_ids().collect::<BTreeSet<_>>() == ids(learners)
    }

    /// On the leader: the members, itself among them, that answer and have caught up.
    pub async fn caught_up(&self) -> Vec<Replica> {
        // A quiesced leader has no recent heartbeat answers, which the check below needs.
        let _ = self.wake().await;
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let mut metrics = self.raft.data_metrics();
        let committed = metrics.borrow_watched().cluster_committed;
        let mut members: Vec<_> = membership.nodes().map(replica).collect();
        members.retain(|member| self.host.peers.report(member.node).is_some());
        let in_sync = |metrics: &RaftDataMetrics<Types<A>>, member: &Replica| {
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&member.id.0)?);
            let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(&member.id.0)?);
            member.id == self.id
                || (matched >= committed && heard.is_some_and(|time| time.elapsed() < HEARD_WITHIN))
        };
        let all = metrics.wait_until(|metrics| members.iter().all(|member| in_sync(metrics, member)));
        let _ = tokio::time::timeout(CATCH_UP_WITHIN, all).await;
        members.retain(|member| in_sync(&metrics.borrow_watched(), member));
        members
    }

    /// On the leader: the nodes of the voters that do not answer, or have not caught up.
    pub async fn laggards(&self) -> Vec<NodeId> {
        if !self.is_leader() {
            return Vec::new();
        }
        let reports = self.host.peers.reports();
        let in_sync = match self.is_quiesced_in_sync(&reports) {
            true => self.voters().into_iter().filter(|voter| reports.0.contains_key(&voter.node)).collect(),
            false => self.caught_up().await,
        };
        self.voters().into_iter().filter(|voter| !in_sync.contains(voter)).map(|voter| voter.node).collect()
    }

    /// On the leader: how many voters are silent or far behind. It does not wake a quiesced group.
    pub fn replicas_behind(&self, reports: &Reports<A::Details>) -> usize {
        let metrics = self.raft.data_metrics().borrow_watched().clone();
        let Some(progress) = metrics.replication.filter(|_| self.is_leader()) else { return 0 };
        let matched = |voter: &Replica| progress.get(&voter.id.0).copied().flatten().map_or(0, |id| id.index);
        let committed = metrics.cluster_committed.map_or(0, |id| id.index);
        let is_behind = |voter: &&Replica| {
            !reports.0.contains_key(&voter.node) || matched(voter) + FAR_BEHIND_ENTRIES < committed
        };
        self.voters().iter().filter(is_behind).count()
    }

    /// Takes the group one step towards these members. A replica votes only once it has caught up.
    pub async fn change_members(&self, voters: &[Replica], learners: &[Replica]) -> Result<()> {
        let current = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let current = current.membership();
        let wanted: BTreeMap<_, _> = voters.iter().chain(learners).map(|r| (r.id.0, r.node.0)).collect();
        let missing: BTreeMap<_, _> = wanted
            .iter()
            .filter(|(id, _)| current.get_node(id).is_none())
            .map(|(id, node)| (*id, *node))
            .collect();
        let change = if !missing.is_empty() {
            ChangeMembers::AddNodes(missing)
        } else if *current.get_joint_config() != [ids(voters)] {
            let in_sync = self.caught_up().await;
            let votes = |voter: &Replica| current.voter_ids().any(|id| id == voter.id.0);
            if !voters.iter().all(|voter| in_sync.contains(voter) || votes(voter))
                || voters.iter().filter(|voter| in_sync.contains(voter)).count() <= voters.len() / 2
            {
                return Err(ErrorKind::Unavailable.because("its new replicas have not caught up"));
            }
            ChangeMembers::ReplaceAllVoters(ids(voters))
        } else if !ids(voters).contains(&self.id.0) {
            return self.step_aside().await;
        } else {
            ChangeMembers::RemoveNodes(
                current.non_write_voter_ids().filter(|id| !wanted.contains_key(id)).collect(),
            )
        };
        self.wake().await?;
        let changed = self.raft.change_membership(change, true).await;
        changed.map(drop).map_err(|error| ErrorKind::Unavailable.because(error.to_string()))
    }

    /// Hands the leadership to a random voter that has caught up and is not stopping. Fails if there is none.
    pub async fn step_aside(&self) -> Result<()> {
        let voters = self.voters();
        let mut successors = self.caught_up().await;
        successors.retain(|successor| {
            let staying = self.host.peers.report(successor.node).is_some_and(|report| !report.stopping);
            successor.id != self.id && voters.contains(successor) && staying
        });
        let successor = fastrand::choice(successors)
            .ok_or_else(|| ErrorKind::Unavailable.because("no other replica can lead"))?;
        self.hand_over(successor).await;
        Ok(())
    }

    /// Asks `successor` to take over. Returns once another replica leads, or after `HAND_OVER_WITHIN`.
    pub async fn hand_over(&self, successor: Replica) {
        // The request and the wait fail only once the replica has stopped.
        let _ = self.raft.trigger().transfer_leader(successor.id.0).await;
        let mut metrics = self.raft.server_metrics();
        let succeeded =
            metrics.wait_until(|now| now.state != ServerState::Leader && now.current_leader.is_some());
        if tokio::time::timeout(HAND_OVER_WITHIN, succeeded).await.is_err() {
            // Raft serves nothing more in this term, and the others hold no election while this node
            // announces that it leads.
            RarePath::HandoverFailed.reached();
            self.shared.handover_failed.notify_waiters();
        }
    }

    pub(super) fn may_stand(&self) -> bool {
        !self.is_in_doubt() && !self.shared.retired.load(Relaxed)
    }

    /// Stops this replica from standing in elections. Returns whether it now leads a group that has other voters.
    pub fn retire(&self) -> bool {
        self.shared.retired.store(true, Relaxed);
        self.raft.runtime_config().elect(false);
        self.raft.server_metrics().borrow_watched().state == ServerState::Leader && self.voters().len() > 1
    }
}

pub(super) fn replica((id, node): (&u64, &u64)) -> Replica {
    Replica { id: ReplicaId(*id), node: NodeId(*node) }
}

fn ids(replicas: &[Replica]) -> BTreeSet<u64> {
    replicas.iter().map(|replica| replica.id.0).collect()
}
