//! Taking messages out of the log: in a Queue, each that all of its subscriptions have settled; in
//! any topic, settled copies and what retention removes.
//!
//! Any chunk whose messages are all gone is deleted, not just a prefix of the log, so one stuck message pins
//! only its own chunk.

use std::{collections::BTreeMap, ops::Range};

use millrace_api::{Format, Offset, SubscriptionId};

use super::{Cause, Log, Outcome, Partition, Work};
use crate::tables::StorageError;

const REMEMBERED_EXTENTS: usize = 512;
/// From format 2 on, a command looks at this many settled messages of a Queue, and leaves the rest to a sweep.
const MESSAGES_PER_COMMAND: u64 = 16_384;

/// A cache of chunks' first offsets, by their end offsets. A chunk's range never changes, and scattered acks
/// look it up again and again.
#[derive(Debug, Default)]
pub struct Extents(BTreeMap<Offset, Offset>);

impl Extents {
    /// The offsets of the chunk that holds `offset`.
    fn around(&mut self, offset: Offset, log: Log<'_>) -> Result<Range<Offset>, StorageError> {
        if let Some((&end, &first)) =
            self.0.range(offset.plus(1)..).next().filter(|(_, first)| **first <= offset)
        {
            return Ok(first..end);
        }
        if self.0.len() == REMEMBERED_EXTENTS {
            self.0.pop_first();
        }
        let offsets = log.chunk_at(offset)?.offsets();
        self.0.insert(offsets.end, offsets.start);
        Ok(offsets)
    }
}

impl Partition {
    /// Applies retention: settles the messages before `before`, and counts them as removed. A leased message
    /// stays until its lease has ended, or the key's next message would go out beside it.
    pub(super) fn remove(&mut self, before: Offset, work: &mut Work<'_>) -> Outcome {
        let removed = self.head.floor..before.min(self.head.end);
        if !removed.is_empty() {
            self.head.floor = removed.end;
            self.give_up_kept(removed.clone(), work);
            for progress in self.subscriptions.values_mut() {
                progress.remove(removed.clone(), Cause::Retention, work.format);
                progress.passed.all.remove(removed.clone());
                progress.save(&mut work.changes);
            }
            work.settled.push(removed);
        }
        Outcome::Done
    }

    /// Takes the offsets of `work.settled` out of the log where nothing needs them, and deletes the emptied
    /// chunks. `judge` is the subscription whose filter has just refused these messages, if any.
    pub(super) fn forget_settled(
        &mut self,
        judge: Option<SubscriptionId>,
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        let queue = self.config.as_ref().is_some_and(|config| config.topic.is_queue());
        let limit = if queue && !self.subscriptions.is_empty() { self.head.end } else { self.head.floor };
        let forgettable = |settled: Range<Offset>| {
            let copies = self.copies.within(settled.start.max(limit)..settled.end).map(|(run, _)| run);
            [settled.start..settled.end.min(limit)].into_iter().filter(|run| !run.is_empty()).chain(copies)
        };
        let mut candidates: Vec<_> = work.settled.drain(..).flat_map(forgettable).collect();
        if work.format >= Format::V2 {
            candidates = merged(candidates);
        }
        let (mut forgotten, mut unmatched) = (Vec::new(), Vec::new());
        let mut budget = if self.keeps_messages() { MESSAGES_PER_COMMAND } else { u64::MAX };
        'candidates: for candidates in candidates {
            for mut held in self.gone.gaps(candidates).collect::<Vec<_>>() {
                while let Some(mut run) = self.first_settled_by_all(held.clone()) {
                    if budget == 0 {
                        self.head.unswept =
                            Some(self.head.unswept.map_or(run.start, |first| first.min(run.start)));
                        break 'candidates;
                    }
                    // Offsets below the floor cost no budget: retention bounds its own commands, and needs to
                    // see the bytes freed.
                    let unremoved = run.start.max(self.head.floor).min(run.end);
                    run.end = run.end.min(Offset(unremoved.0.saturating_add(budget)));
                    budget -= run.end.0 - unremoved.0;
                    held.start = run.end;
                    for free in self.not_kept(run, &mut unmatched) {
                        self.gone.insert(free.clone());
                        forgotten.push(free);
                    }
                }
            }
        }
        self.keep_unmatched(unmatched, judge, work);
        forgotten.sort_unstable_by_key(|run| run.start);

        let mut checked = Offset(0);
        for run in forgotten {
            while checked < run.end {
                let at = checked.max(run.start);
                let offsets = self.extents.around(at, work.log)?;
                checked = offsets.end;
                if self.gone.first_absent(offsets) == checked {
                    let chunk = work.log.chunk_at(at)?;
                    self.unindex(&chunk, |_| true, work)?;
                    self.head.bytes -= chunk.bytes;
                    chunk.delete(&mut work.changes);
                    self.extents.0.remove(&checked);
                    self.copies.release(at, &self.gone, &mut work.changes);
                }
            }
        }
        Ok(())
    }

    pub(super) fn first_settled_by_all(&self, mut range: Range<Offset>) -> Option<Range<Offset>> {
        let sets = || self.subscriptions.values().map(|progress| progress.settled());
        if self.subscriptions.is_empty() {
            return Some(range).filter(|range| !range.is_empty());
        }
        while !range.is_empty() {
            let start = sets().map(|settled| settled.first_present(range.clone())).max()?;
            if start == range.start {
                return Some(start..sets().map(|settled| settled.first_absent(range.clone())).min()?);
            }
            range.start = start;
        }
        None
    }
}

/// Sorts the runs, and joins those that touch or overlap.
fn merged(mut runs: Vec<Range<Offset>>) -> Vec<Range<Offset>> {
    runs.sort_unstable_by_key(|run| run.start);
    runs.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    runs
}
