//! What one store has written, and how much of that would survive.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use millrace_api::{Format, Time};

use super::rows::Rows;
use crate::{Logged, Shortfall, Write, shortfall::Mark};

/// How a volume answers syncs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syncs {
    /// Each takes a random time up to this.
    Within(Duration),
    Failing,
}

#[derive(Default)]
pub struct Files {
    pub format: Option<Format>,
    pub has_store: bool,
    /// What the running process reads. Snapshots share it until the next write.
    pub current: Arc<Rows>,
    pub flushed: Rows,
    /// The batches since the last flush, in order.
    unflushed: Vec<(Vec<Write>, Logged)>,
    pub unflushed_bytes: u64,
    /// For each sync since the last flush, how many of the batches it covered.
    syncs: Vec<usize>,
    pub shortfall: Option<Shortfall>,
    /// Counts the openings. An engine of an earlier one can write no more.
    pub opening: u64,
}

impl Files {
    pub fn write(&mut self, writes: Vec<Write>, logged: Logged) {
        Arc::make_mut(&mut self.current).apply(&writes);
        self.unflushed_bytes += writes.iter().map(Write::size).sum::<u64>();
        self.unflushed.push((writes, logged));
    }

    pub fn sync(&mut self) {
        self.syncs.push(self.unflushed.len());
    }

    pub fn flush(&mut self) {
        self.unflushed.drain(..).for_each(|(writes, _)| self.flushed.apply(&writes));
        (self.unflushed_bytes, self.syncs) = (0, Vec::new());
    }

    /// Replays the write-ahead log over the flushed rows, as the start after a crash does.
    pub fn recover(&mut self) {
        self.unflushed.retain(|(_, logged)| *logged == Logged::Yes);
        self.flush();
        self.current = Arc::new(self.flushed.clone());
        self.opening += 1;
    }

    /// Cuts the write-ahead log at a random point after the last sync.
    pub fn lose_power(&mut self, random: &mut Rng) {
        let synced = self.syncs.last().copied().unwrap_or(0);
        self.unflushed.truncate(random.usize(synced..=self.unflushed.len()));
        self.opening += 1;
    }

    /// Cuts up to `count` syncs off the write-ahead log, and notes that as the next start would find it.
    pub fn lose_syncs(&mut self, count: usize) {
        let (synced, kept) = (self.syncs.len(), self.syncs.len().saturating_sub(count));
        self.syncs.truncate(kept);
        self.unflushed.truncate(self.syncs.last().copied().unwrap_or(0));
        let mark = |commits| Mark { commits: commits as u64, time: Time(0) };
        let lost = (kept < synced).then(|| Shortfall { last_kept: mark(kept), last_synced: mark(synced) });
        self.shortfall = self.shortfall.or(lost);
        self.opening += 1;
    }
}

/// All that the stores on one volume share.
pub struct Device {
    pub size: u64,
    /// The bytes that something else on the volume has taken.
    pub foreign_bytes: u64,
    pub syncs: Syncs,
    /// A store is flushed once it has this many bytes unflushed.
    pub flush_bytes: u64,
    pub random: Rng,
    /// By the path of their folder.
    pub stores: std::collections::BTreeMap<String, Files>,
}
