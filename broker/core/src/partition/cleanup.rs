//! The cleanup queue: deferred removals, first in and first out. Rows fall due by the time that commands
//! carry. Reading starts at a stored row number, and so never crosses the tombstones of finished rows.

use std::time::Duration;

use millrace_api::{Digest, Format, Offset, Time, proto::admin::TopicConfig};
use serde::{Deserialize, Serialize};

use super::{Log, Outcome, Partition, Work, keys};
use crate::tables::{Changes, StorageError, Tables};

/// How long compaction leaves a superseded message. A worker that lags by less gets every message.
pub const SUPERSEDED_STAY_FOR: Duration = Duration::from_secs(20);
/// How long compaction leaves a message that deletes its key, so that readers learn of the deletion.
pub const DELETIONS_STAY_FOR: Duration = Duration::from_secs(24 * 3600);

const ITEMS_PER_ROW: usize = 512;
/// A command takes no further row of one kind once it has this many items.
const ITEMS_PER_COMMAND: usize = 2048;
/// Replaces `ITEMS_PER_COMMAND` for compaction from format 2 on, since each item may have a chunk rewritten.
const MESSAGES_PER_COMMAND: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CleanupKind {
    /// Removing messages that a newer one of their key has followed.
    Superseded,
    /// Removing messages without data, which deleted their key.
    Deletions,
    /// Removing entries of the deduplication index whose window has passed.
    Identities,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Item {
    Message(Offset),
    Identity(Digest),
}

/// For each kind of cleanup, the number of its oldest row and the number that its next row gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CleanupQueue([(u64, u64); 3]);

/// For each kind of cleanup, the latest time at which a row that is due can have been added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cutoffs([Time; 3]);

impl Cutoffs {
    pub(super) const NONE: Self = Self([Time(u64::MAX); 3]);

    /// `cutoff` maps an age to the latest time that is sure to be that long ago.
    pub fn new(topic: &TopicConfig, cutoff: impl Fn(Duration) -> Time) -> Self {
        Self(CleanupKind::ALL.map(|kind| cutoff(kind.delay(topic))))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    time: Time,
    items: Vec<Item>,
}

impl CleanupKind {
    const ALL: [Self; 3] = [Self::Superseded, Self::Deletions, Self::Identities];

    fn delay(self, topic: &TopicConfig) -> Duration {
        match self {
            Self::Superseded => SUPERSEDED_STAY_FOR,
            Self::Deletions => DELETIONS_STAY_FOR,
            Self::Identities => topic.deduplication_window(),
        }
    }
}

impl CleanupQueue {
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|(first, next)| first == next)
    }

    /// Whether [`Command::CleanUp`](super::Command::CleanUp) would find anything to do.
    pub fn is_due(
        &self,
        topic: &TopicConfig,
        now: Time,
        cutoffs: Cutoffs,
        tables: &dyn Tables,
    ) -> Result<bool, StorageError> {
        CleanupKind::ALL
            .into_iter()
            .try_fold(false, |due, kind| Ok(due || self.due(kind, topic, now, cutoffs, tables)?.is_some()))
    }

    pub(super) fn add(&mut self, kind: CleanupKind, items: &[Item], time: Time, changes: &mut Changes) {
        for items in items.chunks(ITEMS_PER_ROW) {
            let (_, next) = &mut self.0[kind as usize];
            changes.save(keys::cleanup_row(kind, *next), &Row { time, items: items.to_vec() });
            *next += 1;
        }
    }

    fn due(
        &self,
        kind: CleanupKind,
        topic: &TopicConfig,
        now: Time,
        cutoffs: Cutoffs,
        tables: &dyn Tables,
    ) -> Result<Option<Row>, StorageError> {
        let (first, next) = self.0[kind as usize];
        let row = if first < next { tables.load::<Row>(&keys::cleanup_row(kind, first))? } else { None };
        let Some(mut row) = row else { return Ok(None) };
        row.time = Log(tables).corrected(row.time, now)?;
        Ok(Some(row)
            .filter(|row| now.since(row.time) >= kind.delay(topic) && row.time <= cutoffs.0[kind as usize]))
    }
}

impl Partition {
    pub fn cleanup_queue(&self) -> CleanupQueue {
        self.cleanup
    }

    pub(super) fn clean_up(
        &mut self,
        cutoffs: Cutoffs,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let Some(config) = self.config.clone() else { return Ok(Outcome::Done) };
        let mut due = CleanupKind::ALL.map(|_| Vec::new());
        for (kind, items) in CleanupKind::ALL.into_iter().zip(&mut due) {
            let rewrites = kind != CleanupKind::Identities && work.format >= Format::V2;
            while items.len() < if rewrites { MESSAGES_PER_COMMAND } else { ITEMS_PER_COMMAND }
                && let Some(row) = self.cleanup.due(kind, &config.topic, work.time, cutoffs, work.log.0)?
            {
                let (first, _) = &mut self.cleanup.0[kind as usize];
                work.changes.forget(keys::cleanup_row(kind, *first));
                *first += 1;
                items.extend(row.items);
            }
        }
        let [superseded, deletions, identities] = due;
        super::deduplicate::expire(&identities, &config.topic, work)?;
        self.compact(&superseded, &deletions, work)?;
        Ok(Outcome::Done)
    }
}
