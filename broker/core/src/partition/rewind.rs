//! Correcting stored times that a wrong clock has put in the future.
//!
//! Chunks' times never fall, so that the log can be searched by time. A time that is a year ahead would
//! therefore hold all later ones there. No chunk is rewritten to mend that. A *ceiling* instead says that
//! every message before some offset was stored by some time.

use millrace_api::{Format, Offset, Time};
use serde::{Deserialize, Serialize};

use super::{Chunk, Log, Outcome, Partition, Work, keys};
use crate::{clock::SLACK, tables::StorageError};

/// The most ceilings that are kept. Dropping the oldest only makes its messages look younger.
const CEILINGS: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ceilings {
    /// Each ceiling's end offset and time, sorted by offset.
    all: Vec<(Offset, Time)>,
    /// The latest wrong time that any ceiling has corrected.
    pub highest: Time,
}

impl Ceilings {
    /// Records that every message before `end` was stored by `time`. Drops the ceilings that end at or before `floor`.
    pub fn add(&mut self, end: Offset, time: Time, floor: Offset) {
        self.all.retain(|(end, _)| *end > floor);
        self.all.push((end, time));
        self.all.drain(..self.all.len().saturating_sub(CEILINGS));
    }

    pub fn last_time(&self) -> Option<Time> {
        self.all.last().map(|(_, time)| *time)
    }

    pub fn correct(&self, chunk: Chunk) -> Chunk {
        let ceilings = self.all.iter().filter(|(end, _)| chunk.first < *end).map(|(_, time)| *time);
        Chunk { stored_at: ceilings.fold(chunk.stored_at, Time::min), ..chunk }
    }
}

impl Log<'_> {
    pub fn ceilings(&self) -> Result<Ceilings, StorageError> {
        Ok(self.0.load(&keys::ceilings())?.unwrap_or_default())
    }

    /// Corrects the time in a row other than a chunk. A time in the future is replaced by that of the last ceiling.
    pub(super) fn corrected(&self, time: Time, now: Time) -> Result<Time, StorageError> {
        Ok(if time > now + SLACK { self.ceilings()?.last_time().unwrap_or(time) } else { time })
    }
}

impl Partition {
    /// The earliest time that the next message can be stored with.
    pub fn last_stored_at(&self) -> Time {
        self.head.last_stored_at
    }

    /// Raises `last_stored_at` to the command's time if that is far ahead. Any command may store its time, as
    /// a nack does for its retry, and a rewind happens only if `last_stored_at` is in the future.
    pub(super) fn note_time(&mut self, work: &Work<'_>) {
        if work.format >= Format::V2 && work.time > self.head.last_stored_at + SLACK {
            self.head.last_stored_at = work.time;
        }
    }

    pub(super) fn rewind(&mut self, work: &mut Work<'_>) -> Result<Outcome, StorageError> {
        let ahead = self.head.last_stored_at;
        if ahead <= work.time + SLACK {
            return Ok(Outcome::Done);
        }
        let mut ceilings = work.log.ceilings()?;
        ceilings.add(self.head.end, work.time, self.head.floor);
        (ceilings.highest, self.head.last_stored_at) = (ceilings.highest.max(ahead), work.time);
        self.rewound_at = work.time;
        work.changes.save(keys::ceilings(), &ceilings);
        for progress in self.subscriptions.values_mut() {
            // A start that had been reached would lie in the future again, and pass over every message.
            if (work.time..=ahead + SLACK).contains(&progress.not_before()) {
                progress.tally.not_before = Time(0);
                progress.revise();
            }
            let formers = progress.passed.bounds.formers.iter_mut();
            formers.for_each(|former| former.replaced_at = former.replaced_at.min(work.time));
            progress.save(&mut work.changes);
        }
        Ok(Outcome::Done)
    }
}
