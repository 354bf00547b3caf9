//! A redrive appends copies of dead letters, which only their subscription sees. Each goes to the back
//! of its key, and is forgotten once it is settled.

use std::{collections::BTreeMap, ops::Range};

use millrace_api::{Batch, Offset, PartitionId, SubscriptionId};

use super::{Outcome, Partition, Redrive, Refusal, Work, keys};
use crate::{
    offset_set::OffsetSet,
    tables::{Changes, Key, StorageError, Tables},
};

/// The runs of the log that are copies, by their first offset: each with its end and its subscription.
#[derive(Debug, Default)]
pub struct Copies(BTreeMap<Offset, (Offset, SubscriptionId)>);

impl Copies {
    pub fn load(tables: &dyn Tables) -> Result<Self, StorageError> {
        let rows = tables.load_all(&keys::copies())?.into_iter();
        rows.map(|(key, run)| Ok((Offset(Key::last_number(&key)?), run))).collect::<Result<_, _>>().map(Self)
    }

    /// The parts of `range` that are copies, each with the subscription that it is for.
    pub fn within(&self, range: Range<Offset>) -> impl Iterator<Item = (Range<Offset>, SubscriptionId)> {
        let first = self.0.range(..=range.start).next_back().map_or(range.start, |(first, _)| *first);
        let runs = self.0.range(first..range.end.max(first));
        let clipped =
            runs.map(move |(&first, &(end, owner))| (first.max(range.start)..end.min(range.end), owner));
        clipped.filter(|(run, _)| !run.is_empty())
    }

    /// Drops the run that holds `offset`, if all of its messages have left the log.
    pub fn release(&mut self, offset: Offset, gone: &OffsetSet, changes: &mut Changes) {
        if let Some((&first, &(end, _))) = self.0.range(..=offset).next_back()
            && gone.first_absent(first..end) == end
        {
            self.0.remove(&first);
            changes.forget(keys::copies().number(first.0));
        }
    }
}

impl Redrive {
    /// The `source` of copies of a partition's kept messages, which are numbered by their offsets.
    pub fn kept_source(partition: PartitionId) -> PartitionId {
        PartitionId(partition.0 | 1 << 31)
    }
}

impl Partition {
    /// Appends the copies. A dead letter that has been copied here before is skipped, so a redrive can be repeated.
    pub(super) fn redrive(
        &mut self,
        redrive: &Redrive,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let id = redrive.subscription;
        if !self.subscriptions.contains_key(&id) {
            return Ok(Outcome::Refused(Refusal::NoSubscription));
        }

        let record = || keys::redriven(id, redrive.source);
        let (mut copied, mut messages) = (OffsetSet::load(record(), work.log.0)?, Vec::new());
        // As with a batch, a retry gets the first try's answer, whatever the routes are now.
        if !self.accepts(redrive.epoch)
            && !redrive.numbers.iter().all(|number| copied.contains(Offset(*number)))
        {
            return Ok(Outcome::TurnedAway);
        }
        for (row, number) in
            Batch::rows(&redrive.batch.attributes).zip(redrive.numbers.iter().copied().map(Offset))
        {
            if !copied.contains(number) {
                copied.insert(number..number.plus(1));
                messages.extend(redrive.batch.message(&row));
            }
        }
        copied.save(record, &mut work.changes);
        if !messages.is_empty() {
            let run = self.store(&messages.iter().collect(), work)..self.head.end;
            self.copies.0.insert(run.start, (run.end, id));
            work.changes.save(keys::copies().number(run.start.0), &(run.end, id));
            for (_, progress) in self.subscriptions.iter_mut().filter(|(other, _)| **other != id) {
                progress.settle(run.clone());
                progress.save(&mut work.changes);
            }
        }
        // Recorded in the same entry, or a new leader could count the copied messages as given up.
        if self.config.as_ref().is_some_and(|config| redrive.source == Redrive::kept_source(config.partition))
        {
            self.note_copied(id, &Vec::from_iter(redrive.numbers.iter().copied().map(Offset)), work);
        }
        Ok(Outcome::Done)
    }
}
