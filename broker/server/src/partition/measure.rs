//! Measuring a partition's size, backlogs and load, for status calls, metrics and autoscaling.

use std::time::{Duration, Instant};

use millrace_api::{
    ErrorKind, Offset, Result, SubscriptionId,
    proto::v1::{SeekPreview, SubscriptionStatus, TopicStatus},
};
use millrace_core::partition::{Log, Position, Refusal};
use millrace_storage::blocking;

use super::PartitionReplica;
use crate::protocol::PartitionLoad;

/// How long a status waits for the scan. Until a message is scanned, its tenant and whether it matches are unknown.
const WAIT_FOR_SCAN: Duration = Duration::from_secs(1);
/// How long a topic counts as full after a publish has found no room, unless a later one does.
const FULL_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub messages: u64,
    /// The age of the oldest message.
    pub age: Duration,
}

impl Backlog {
    pub fn absorb(&mut self, other: Self) {
        (self.messages, self.age) = (self.messages + other.messages, self.age.max(other.age));
    }
}

/// A subscription's message counts in one partition, for metrics.
pub struct Figures {
    pub backlog: Backlog,
    pub tiers: Vec<(String, Backlog)>,
    pub in_flight: u64,
    pub failing: u64,
    pub dead_letters: u64,
    pub removed: u64,
    /// How many of the `removed` messages had expired.
    pub expired: u64,
}

impl PartitionReplica {
    /// The partition's message and byte counts. Leaves the status's `partitions` and `held_by` empty.
    pub async fn size(&self) -> Result<TopicStatus> {
        self.raft.confirm_leadership().await?;
        self.size_now()
    }

    /// Remembers whether a publish has found room, for the topic's status.
    pub fn note_room(&self, outcome: &Result<()>) {
        let refusal = outcome.as_ref().err().filter(|error| error.kind == ErrorKind::Full);
        let full = refusal.map(|error| (Instant::now(), error.message.clone()));
        let _ = self.as_leader(|_, leader, _| leader.full = full);
    }

    /// Like [`Self::size`], without asking whether this node still leads.
    pub fn size_now(&self) -> Result<TopicStatus> {
        self.as_leader(|partition, leader, _| {
            let mut size = TopicStatus::default();
            size.full = leader.full.clone().filter(|(at, _)| at.elapsed() < FULL_FOR).map(|(_, cause)| cause);
            size.published_per_second = leader.schedule.appended_per_second(self.now().wall);
            (size.messages, size.bytes) = (partition.messages(), partition.bytes());
            (size.unmatched, size.unmatched_dropped) = (partition.unmatched(), partition.unmatched_dropped());
            (size.delayed, size.delayed_bytes) = (partition.delayed().count(), partition.delayed().bytes());
            size
        })
    }

    /// For how long the first delayed message has been due. `None` unless this node leads.
    pub fn overdue(&self) -> Option<Duration> {
        let first_due = self.as_leader(|partition, _, _| partition.delayed().first_due()).ok()?;
        Some(first_due.map(|due| self.now().wall.since(due)).unwrap_or_default())
    }

    /// The subscription's figures, or `None` unless this node leads. Asks no other node, and does
    /// not wait for the scan.
    pub async fn figures(&self, subscription: SubscriptionId) -> Option<Figures> {
        let found = self.as_leader(|partition, leader, end| {
            let (progress, dispatcher) =
                (partition.progress(subscription)?, leader.schedule.dispatcher(subscription)?);
            let tiers: Vec<_> =
                dispatcher.by_tier().into_iter().map(|(tier, backlog)| (tier.to_owned(), backlog)).collect();
            let oldest = dispatcher.oldest_unpaused(progress, end);
            Some((
                dispatcher.status(progress, end),
                oldest,
                tiers,
                progress.failing(Offset(0)).count() as u64,
            ))
        });
        let (status, oldest, by_tier, failing) = found.ok()??;
        let mut tiers = Vec::new();
        for (tier, (messages, oldest)) in by_tier {
            tiers.push((tier, self.backlog(messages, oldest).await.ok()?));
        }
        let SubscriptionStatus { backlog, in_flight, dead_letters, removed, removed_by, .. } = status;
        Some(Figures {
            backlog: self.backlog(backlog, oldest).await.ok()?,
            tiers,
            in_flight,
            failing,
            dead_letters,
            removed,
            expired: removed_by.unwrap_or_default().expiry,
        })
    }

    /// The load on the subscription's groups with this `tier`. `None` unless this node leads, and
    /// its schedule has seen what it inherited.
    pub fn load(&self, subscription: SubscriptionId, tier: &str) -> Option<PartitionLoad> {
        let load =
            self.as_leader(|_, leader, _| leader.schedule.dispatcher(subscription)?.load(tier, self.now()));
        Some(PartitionLoad(self.group().partition, load.ok()??))
    }

    /// Waits up to `WAIT_FOR_SCAN` for the schedule to scan all that is published by now. Returns whether it has.
    pub(super) async fn await_scan(&self, subscription: SubscriptionId) -> Result<bool> {
        self.raft.confirm_leadership().await?;
        let published = self.as_leader(|_, _, end| end)?;
        let scanned = async {
            let mut reviewed = false;
            loop {
                let changed = self.news().notified();
                let is_behind = self.as_leader(|partition, leader, end| {
                    let dispatcher = leader.schedule.dispatcher(subscription)?;
                    // A review appends what it finds, so the scan must reach that too.
                    if partition.progress(subscription)?.first_owed().is_some() {
                        reviewed = true;
                        return Some(true);
                    }
                    Some(!dispatcher.is_caught_up(if reviewed { end } else { published }))
                });
                if is_behind != Ok(Some(true)) {
                    return;
                }
                changed.await;
            }
        };
        Ok(tokio::time::timeout(WAIT_FOR_SCAN, scanned).await.is_ok())
    }

    pub async fn status(&self, subscription: SubscriptionId) -> Result<SubscriptionStatus> {
        // If the scan is behind, an upper bound on the backlog is better than no answer.
        self.await_scan(subscription).await?;
        let figures = self.as_leader(|partition, leader, end| {
            let progress = partition.progress(subscription)?;
            let (dispatcher, now) = (leader.schedule.dispatcher(subscription)?, self.now());
            let mut status = dispatcher.status(progress, end);
            (status.workers, status.settled_per_second) =
                (dispatcher.workers(now), dispatcher.settled_per_second(now));
            status.failing = progress.failing(Offset(0)).count() as u64;
            status.starts_at =
                Some(progress.not_before()).filter(|time| *time > self.now().wall).map(|time| time.rfc3339());
            Some((status, progress.unsettled(Offset(0)..end).next().map(|run| run.start)))
        })?;
        let (mut status, oldest) = figures.ok_or(Refusal::NoSubscription)?;
        status.oldest_age_seconds = self.backlog(status.backlog, oldest).await?.age.as_secs_f64();
        Ok(status)
    }

    pub async fn preview_seek(&self, subscription: SubscriptionId, to: &Position) -> Result<SeekPreview> {
        self.raft.confirm_leadership().await?;
        let (own, now) = (self.group().partition, self.now().wall);
        let (to, end) = self.as_leader(|partition, _, end| (partition.adapt_position(to, now), end))?;
        let Some((first, _)) = self.tables.store.read(|| to.resolve(own, end, Log(&self.tables))).await?
        else {
            return Ok(SeekPreview::sum([]));
        };
        let preview = self.as_leader(|partition, _, _| partition.preview_seek(subscription, first))?;
        preview.ok_or_else(|| Refusal::NoSubscription.into())
    }

    async fn backlog(&self, messages: u64, oldest: Option<Offset>) -> Result<Backlog> {
        let Some(oldest) = oldest.filter(|_| messages > 0) else {
            return Ok(Backlog { messages, age: Duration::ZERO });
        };
        let tables = self.tables.clone();
        let read = move || {
            let ceilings = Log(&tables).ceilings()?;
            Ok(Log(&tables).chunk_from(oldest)?.map(|chunk| ceilings.correct(chunk)))
        };
        let chunk = blocking(read).await?;
        Ok(Backlog {
            messages,
            age: chunk.map(|chunk| self.now().wall.since(chunk.stored_at)).unwrap_or_default(),
        })
    }
}
