//! Leading a group.
//!
//! Raft's leader may go on believing that it leads while it hears nobody, and what it keeps in memory for its
//! callers can then no longer be trusted. So callers are served only within a [`Leadership`]. That ends after two
//! seconds without a majority, or with a failed proposal, and a new one begins once an entry commits again.

use std::time::Duration;

use millrace_api::{ErrorKind, Result};
use millrace_format::StorageError;
use millrace_probes::RarePath;
use openraft::{
    Instant as _, ReadPolicy, ServerState, async_runtime::WatchReceiver, errors::ClientWriteError,
    impls::ProgressResponder, metrics::RaftServerMetrics,
};
use tokio_util::sync::CancellationToken;

use super::Raft;
use crate::{Application, Proposal, application::Types, gate, stored::LeaderId};

const UNHEARD_FOR: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(700);
const RETRY_AFTER: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// How long a proposal still waits for its outcome after the leadership has ended. After a handover, the next leader
/// commits the earlier proposals.
const LAST_ANSWERS_WITHIN: Duration = Duration::from_secs(1);

/// One unbroken stretch of leading. A Raft term may have several.
#[derive(Clone, Debug)]
pub struct Leadership {
    leader: LeaderId,
    ended: CancellationToken,
}

impl<A: Application> Raft<A> {
    /// Runs `lead` whenever this replica leads and has applied all that was proposed before, and drops
    /// that future when that leadership ends. Returns when the replica stops.
    pub async fn while_leading<F: Future<Output = ()>>(&self, lead: impl FnMut(Leadership) -> F) {
        if self.shared.stopped.run_until_cancelled(self.lead_in_each_term(lead)).await.is_some()
            && !self.shared.stopped.is_cancelled()
        {
            let cause = format!("{} has stopped unasked; MILLRACE_LOG=openraft=error shows why", self.group);
            self.host.store.fail(StorageError::Io(cause));
        }
    }

    async fn lead_in_each_term<F: Future<Output = ()>>(&self, mut lead: impl FnMut(Leadership) -> F) {
        let mut metrics = self.raft.server_metrics();
        let leading = |metrics: &RaftServerMetrics<Types<A>>| {
            (metrics.state == ServerState::Leader && metrics.vote.is_committed())
                .then(|| *metrics.vote.leader_id())
        };
        while let Ok(current) = metrics.wait_until(|metrics| leading(metrics).is_some()).await {
            let Some(leader) = leading(&current) else { continue };
            let serve = async {
                retry(|| self.confirm_leadership()).await;
                loop {
                    self.serve_as_leader(leader, &mut lead).await;
                    retry(|| self.write(leader, A::barrier())).await;
                }
            };
            let changed = tokio::select! {
                // Boxed, so that a follower's task does not hold the room for a leader's duties.
                () = Box::pin(serve) => continue,
                changed = metrics.wait_until(|metrics| leading(metrics) != Some(leader)) => changed,
            };
            // A Raft that has stopped keeps its last metrics, in which it still leads.
            if changed.is_err() {
                return;
            }
        }
    }

    /// Commits and applies `command`, but only within `leadership`. A failed write ends the leadership.
    pub async fn propose(&self, leadership: &Leadership, command: A::Command) -> Result<A::Reply> {
        if leadership.ended.is_cancelled() {
            return Err(self.not_leader());
        }
        gate::check_command::<A>(&self.host.store, &command)?;
        let given_up = async {
            leadership.ended.cancelled().await;
            tokio::time::sleep(LAST_ANSWERS_WITHIN).await;
        };
        tokio::select! {
            biased;
            reply = self.write(leadership.leader, command) => reply.inspect_err(|_| leadership.ended.cancel()),
            () = given_up => Err(self.in_doubt()),
        }
    }

    /// Confirms with a majority that this node still leads, and waits until it has applied every committed entry.
    /// Returns the index of the last such entry.
    pub async fn confirm_leadership(&self) -> Result<u64> {
        // Boxed, since its future is large, and would be part of every proposal's and every leader's.
        let confirm = Box::pin(self.raft.ensure_linearizable(ReadPolicy::ReadIndex));
        let confirmed = tokio::time::timeout(UNHEARD_FOR, confirm).await;
        confirmed.ok().and_then(Result::ok).map(|id| id.index()).ok_or_else(|| self.not_leader())
    }

    pub fn not_leader(&self) -> millrace_api::Error {
        ErrorKind::Moved.because(format!("this node does not lead {}", self.group))
    }

    async fn serve_as_leader<F: Future<Output = ()>>(
        &self,
        leader: LeaderId,
        lead: &mut impl FnMut(Leadership) -> F,
    ) {
        let leadership = Leadership { leader, ended: CancellationToken::new() };
        let mut duties = std::pin::pin!(lead(leadership.clone()));
        // The first poll of `duties` sets up the state that callers need, so it precedes the announcement.
        if futures::poll!(&mut duties).is_ready() {
            return;
        }
        let _announcement = Announcement::make(self, &leadership);
        tokio::select! {
            () = duties => {}
            () = leadership.ended.cancelled() => {}
            () = self.shared.handover_failed.notified() => tracing::debug!("the successor in {} has not taken over", self.group),
            () = self.unheard() => tracing::debug!("{} has lost touch with its majority", self.group),
        }
    }

    /// Resolves once no majority has answered for `UNHEARD_FOR`. A quiesced group or a sole voter never times out.
    async fn unheard(&self) {
        loop {
            self.until_awake().await;
            tokio::time::sleep(CHECK_EVERY).await;
            let heard = self.raft.data_metrics().borrow_watched().last_quorum_acked;
            if heard.is_none_or(|time| time.elapsed() > UNHEARD_FOR)
                && self.awake_for() > CHECK_EVERY
                && self.voters().len() > 1
            {
                RarePath::MajorityUnheard.reached();
                return;
            }
        }
    }

    async fn write(&self, leader: LeaderId, command: A::Command) -> Result<A::Reply> {
        self.wake().await?;
        let (responder, outcome) = ProgressResponder::complete_only();
        let write = self
            .raft
            .write(Proposal { time: (self.host.time)(), command })
            .with_leader(leader)
            .responder(responder);
        write.await.map_err(|_| self.not_leader())?;
        match outcome.await {
            Ok(Ok(written)) => Ok(written.data),
            Ok(Err(ClientWriteError::ForwardToLeader(_))) => Err(self.not_leader()),
            _ => Err(self.in_doubt()),
        }
    }

    fn in_doubt(&self) -> millrace_api::Error {
        RarePath::ProposalInDoubt.reached();
        ErrorKind::UnknownOutcome.because(format!("{} lost its leader meanwhile", self.group))
    }
}

/// Repeats `attempt` until it succeeds, with ever longer pauses.
async fn retry<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) {
    let mut pause = RETRY_AFTER;
    while attempt().await.is_err() {
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}

/// A guard that tells the other nodes that this node leads the group. Dropping it ends the leadership.
struct Announcement<'a, A: Application>(&'a Raft<A>, &'a Leadership);

impl<'a, A: Application> Announcement<'a, A> {
    fn make(raft: &'a Raft<A>, leadership: &'a Leadership) -> Self {
        raft.host.peers.announce(|report| {
            let place = report.leads.partition_point(|(group, _)| *group < raft.group);
            report.leads.insert(place, (raft.group, leadership.leader.term));
        });
        tracing::debug!(term = leadership.leader.term, "leading {}", raft.group);
        Self(raft, leadership)
    }
}

impl<A: Application> Drop for Announcement<'_, A> {
    fn drop(&mut self) {
        self.1.ended.cancel();
        self.0.host.peers.announce(|report| {
            report.leads.retain(|(group, _)| *group != self.0.group);
            report.details.remove(&self.0.group);
        });
    }
}
