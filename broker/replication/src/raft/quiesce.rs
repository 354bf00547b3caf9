//! Quiescing idle groups. Heartbeats and election timers for each of hundreds of idle partitions would
//! cost a third of a core, and the nodes already tell each other what they lead.
//!
//! A follower's timer is off while a node that it hears says that it leads the group. A leader sends no
//! heartbeats while every replica has all of its log. Only *when* elections begin depends on this:
//! a quiesced leader still needs a majority's answer before it writes or reads.

use std::time::{Duration, Instant};

use millrace_api::Result;
use millrace_transport::Reports;
use openraft::{Instant as _, async_runtime::WatchReceiver};

use super::Raft;
use crate::Application;

/// A woken follower waits this long before its election timer runs, since a broken connection is usually back by then.
const GRACE: Duration = Duration::from_millis(400);
/// How long a majority's answer counts as recent. Well within Raft's own lease, after which it refuses to write.
const FRESH_FOR: Duration = Duration::from_millis(600);

impl<A: Application> Raft<A> {
    /// Quiesces or wakes the group, by turning Raft's timers off or on. To be called several times a second.
    pub fn pace(&self, reports: &Reports<A::Details>) {
        self.reconsider_doubt();
        let mut awake_since = self.shared.awake_since.lock();
        let quiesced = match reports.leader(self.group) {
            _ if !self.shared.quiesces => false,
            Some(leader) if leader == self.host.peers.own => self.is_level(reports),
            Some(_) => !self.is_leader(),
            None => false,
        };
        *awake_since = if quiesced { None } else { awake_since.or_else(|| Some(Instant::now())) };
        self.raft
            .runtime_config()
            .tick(awake_since.is_some_and(|since| self.is_leader() || since.elapsed() >= GRACE));
    }

    /// For how long the group has not been quiesced. Zero while it is.
    pub(super) fn awake_for(&self) -> Duration {
        self.shared.awake_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Confirms the leadership with a majority, unless one has answered within `FRESH_FOR`.
    pub(super) async fn wake(&self) -> Result<()> {
        let heard = self.raft.data_metrics().borrow_watched().last_quorum_acked;
        if heard.is_none_or(|time| time.elapsed() > FRESH_FOR) {
            self.confirm_leadership().await?;
        }
        Ok(())
    }

    /// Whether the leader may quiesce: the whole log is committed, a majority of members is in
    /// contact, and each member in contact has the whole log. Their nodes must be ready too, since
    /// a restarted node waits to hear the commit index.
    fn is_level(&self, reports: &Reports<A::Details>) -> bool {
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let metrics = self.raft.data_metrics();
        let metrics = metrics.borrow_watched();
        let mut present = 0;
        for member in membership.nodes().map(super::members::replica) {
            let Some(report) = reports.0.get(&member.node) else { continue };
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&member.id.0)?);
            if !report.ready || matched != metrics.last_log {
                return false;
            }
            present += 1;
        }
        metrics.cluster_committed == metrics.last_log && present > membership.nodes().count() / 2
    }
}
