//! Quiescing idle groups. Heartbeats and election timers for each of hundreds of idle partitions would
//! cost a third of a core, and the nodes already tell each other what they lead.
//!
//! A follower's timer is off while a node that it hears says that it leads the group, or while it hears too few to be
//! elected. A leader sends no heartbeats while every replica has all of its log. Only *when* elections begin depends on
//! this: a quiesced leader still needs a majority's answer before it writes or reads.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use millrace_api::Result;
use millrace_format::NodeId;
use millrace_transport::Reports;
use openraft::{Instant as _, async_runtime::WatchReceiver};

use super::Raft;
use crate::Application;

/// A woken follower waits this long before its election timer runs, since a broken connection is usually back by then.
const GRACE: Duration = Duration::from_millis(400);
/// How long a majority's answer counts as recent. Well within Raft's own lease, after which it refuses to write.
const FRESH_FOR: Duration = Duration::from_millis(600);
/// The most idle groups that one round wakes. Thousands of elections or heartbeats at once would starve each other,
/// and the groups that have traffic.
const WAKES_PER_ROUND: usize = 64;
/// About how many quiesced groups a round looks at while no report has changed.
const LOOKS_PER_ROUND: usize = 256;

/// Quiesces and wakes all of a node's groups.
pub struct Pacer<A: Application> {
    rounds: usize,
    /// The reports by which every group has been paced.
    applied: Option<Reports<A::Details>>,
}

impl<A: Application> Default for Pacer<A> {
    fn default() -> Self {
        Self { rounds: 0, applied: None }
    }
}

impl<A: Application> Pacer<A> {
    /// To be called several times a second.
    pub fn round<'a>(
        &mut self,
        rafts: impl ExactSizeIterator<Item = &'a Raft<A>>,
        reports: Reports<A::Details>,
    ) {
        let is_news = self.applied.as_ref().is_none_or(|applied| !applied.has_same_roles(&reports));
        let (period, mut wakes) = (rafts.len().div_ceil(LOOKS_PER_ROUND), WAKES_PER_ROUND);
        self.rounds = self.rounds.wrapping_add(1);
        for (index, raft) in rafts.enumerate() {
            if is_news || index % period == self.rounds % period || !raft.is_resting() {
                raft.pace(&reports, &mut wakes);
            }
        }
        self.applied = (wakes > 0).then_some(reports);
    }
}

impl<A: Application> Raft<A> {
    /// Whether the group is quiesced, and only a change of the reports can give it cause to wake.
    pub fn is_resting(&self) -> bool {
        self.shared.resting.load(Relaxed)
    }

    /// Quiesces or wakes the group, by turning Raft's timers off or on. Waking an idle group takes one of `wakes`.
    fn pace(&self, reports: &Reports<A::Details>, wakes: &mut usize) {
        self.reconsider_doubt();
        let mut awake_since = self.shared.awake_since.lock();
        let is_idle = self.is_resting();
        let mut quiesced = match reports.leader(self.group) {
            _ if !self.shared.quiesces => false,
            Some(leader) if leader == self.host.peers.own => self.may_quiesce(reports),
            Some(_) => !self.is_leader(),
            None => !self.is_leader() && !self.could_be_elected(reports),
        };
        if !quiesced && awake_since.is_none() {
            quiesced = is_idle && *wakes == 0;
            *wakes = wakes.saturating_sub(is_idle.into());
            self.shared.woken.notify_waiters();
        }
        *awake_since = if quiesced { None } else { awake_since.or_else(|| Some(Instant::now())) };
        self.shared.resting.store(quiesced && !self.is_in_doubt(), Relaxed);
        let timers_run = awake_since.is_some_and(|since| self.is_leader() || since.elapsed() >= GRACE);
        let (config, elects) = (self.raft.runtime_config(), timers_run && self.may_stand());
        // Setting either wakes Raft's task.
        if config.is_tick_enabled() != timers_run {
            config.tick(timers_run);
        }
        if config.is_elect_enabled() != elects {
            config.elect(elects);
        }
    }

    /// Whether a majority of every set of voters is in contact.
    fn could_be_elected(&self, reports: &Reports<A::Details>) -> bool {
        let stored = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let membership = stored.membership();
        let is_present =
            |id: &&u64| membership.get_node(id).is_some_and(|node| reports.0.contains_key(&NodeId(*node)));
        membership.get_joint_config().iter().all(|set| set.iter().filter(is_present).count() > set.len() / 2)
    }

    /// Resolves once the group is not quiesced.
    pub(super) async fn until_awake(&self) {
        let woken = self.shared.woken.notified();
        if self.shared.awake_since.lock().is_none() {
            woken.await;
        }
    }

    /// For how long the group has not been quiesced. Zero while it is.
    pub(super) fn awake_for(&self) -> Duration {
        self.shared.awake_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Confirms the leadership with a majority, unless one has answered within `FRESH_FOR`, or this replica is the
    /// only voter.
    pub(super) async fn wake(&self) -> Result<()> {
        self.shared.resting.store(false, Relaxed);
        let heard = self.raft.data_metrics().borrow_watched().last_quorum_acked;
        if heard.is_none_or(|time| time.elapsed() > FRESH_FOR) && !self.raft.voter_ids().eq([self.id.0]) {
            self.confirm_leadership().await?;
        }
        Ok(())
    }

    /// Whether the group is quiesced, with every replica that is in contact up to date.
    pub(super) fn is_quiesced_in_sync(&self, reports: &Reports<A::Details>) -> bool {
        self.is_resting() && self.in_sync(reports).is_some()
    }

    /// Whether the leader may stop its heartbeats.
    fn may_quiesce(&self, reports: &Reports<A::Details>) -> bool {
        let in_sync = self.in_sync(reports);
        self.shared.in_sync_since.lock().observe(in_sync, Instant::now())
    }

    /// `None` unless a majority of the voters is in contact, and every replica that is has the whole log, which is
    /// committed. A node that is not ready has restarted, and must have heard since then how far the log is committed.
    fn in_sync(&self, reports: &Reports<A::Details>) -> Option<InSync> {
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let metrics = self.raft.data_metrics();
        let metrics = metrics.borrow_watched();
        let (mut voters_present, mut longest_silence, mut last_return) = (0, Duration::ZERO, None);
        for member in membership.nodes().map(super::members::replica) {
            let Some(report) = reports.0.get(&member.node) else { continue };
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&member.id.0)?);
            if matched != metrics.last_log {
                return None;
            }
            if member.id != self.id {
                let answered = metrics.heartbeat.as_ref().and_then(|all| *all.get(&member.id.0)?)?;
                if !report.ready {
                    let returned = self.host.peers.contact(member.node).ok()?.since;
                    if answered.elapsed() >= returned.elapsed() {
                        return None;
                    }
                    last_return = last_return.max(Some(returned));
                }
                longest_silence = longest_silence.max(answered.elapsed());
            }
            voters_present += usize::from(membership.voter_ids().any(|id| id == member.id.0));
        }
        (metrics.cluster_committed == metrics.last_log && voters_present > membership.voter_ids().count() / 2)
            .then(|| InSync { last_index: metrics.last_log.map(|id| id.index), longest_silence, last_return })
    }
}

/// A group whose replicas all have the whole log.
struct InSync {
    last_index: Option<u64>,
    /// Every replica has answered a call that was sent at most this long ago.
    longest_silence: Duration,
    /// When the last of the nodes that are not ready came back into contact.
    last_return: Option<Instant>,
}

/// Since when the group has been [`InSync`], and at which index.
///
/// A replica that has the last entry may not know that it is committed, and would not apply it until the next write.
/// So the heartbeats go on until each replica has answered one that was sent after the commit. They also begin again when
/// a node returns: it may catch up by a snapshot between two rounds, and a snapshot does not say what is committed.
#[derive(Default)]
pub(super) struct InSyncSince(Option<(Option<u64>, Instant)>);

impl InSyncSince {
    /// Returns whether every replica knows of the commit.
    fn observe(&mut self, in_sync: Option<InSync>, now: Instant) -> bool {
        self.0.take_if(|(index, since)| {
            in_sync.as_ref().is_none_or(|new| new.last_index != *index || new.last_return > Some(*since))
        });
        in_sync.is_some_and(|in_sync| {
            in_sync.longest_silence < now - self.0.get_or_insert((in_sync.last_index, now)).1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_go_on_until_every_replica_has_answered_one_since_the_last_commit() {
        let (mut since, start) = (InSyncSince::default(), Instant::now());
        let mut observe = |second, index, silence| {
            let in_sync = InSync {
                last_index: Some(index),
                longest_silence: Duration::from_secs(silence),
                last_return: None,
            };
            since.observe(Some(in_sync), start + Duration::from_secs(second))
        };
        assert!(!observe(0, 7, 0));
        assert!(!observe(2, 7, 3));
        assert!(observe(3, 7, 1));
        assert!(observe(60, 7, 58));
        assert!(!observe(61, 8, 0));
    }

    #[test]
    fn a_node_that_returns_and_catches_up_between_two_rounds_still_gets_a_heartbeat() {
        let (mut since, start) = (InSyncSince::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        let mut observe = |second, last_return| {
            let in_sync =
                InSync { last_index: Some(7), longest_silence: Duration::from_secs(1), last_return };
            since.observe(Some(in_sync), at(second))
        };
        assert!(!observe(0, None));
        assert!(observe(50, None));
        assert!(!observe(60, Some(at(58))));
        assert!(observe(62, Some(at(58))));
    }
}
