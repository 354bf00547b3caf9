//! The messages that a Queue keeps although every subscription has settled them. Only from format 2 on.
//!
//! A message is kept while it is *unmatched*, because every subscription has [passed](super::passed) it, or
//! *withheld* from a subscription whose former filter would have given it. A new or edited filter is *owed* a
//! review of the kept messages. The leader appends a copy of each match, like a redrive, so the schedule
//! never meets a message that is older than one of the same key which has already gone out.

use std::ops::Range;

use millrace_api::{Offset, SubscriptionId, Time};
use millrace_probes::Bug;
use serde::{Deserialize, Serialize};

use super::{Cause, FormerFilter, Log, Miss, Outcome, Partition, Progress, Revision, Work, keys};
use crate::{
    bitmap::Bitmap,
    tables::{Changes, StorageError, Tables},
};

pub(super) const ALL: Range<Offset> = Offset(0)..Offset(u64::MAX);
/// An `Expire` command takes no further arrival once it has handled this many runs of offsets.
const RUNS_PER_EXPIRY: usize = 4096;
/// The search for a message to shed stops after skipping this many runs that are still in some backlog.
const RUNS_PER_SEARCH: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeptChange {
    /// The outcome of a review: `copied` have been appended again, for this subscription alone.
    Reviewed { subscription: SubscriptionId, revision: Revision, refused: Vec<Offset>, copied: Vec<Offset> },
    /// Gives up the messages that have been kept since this time or earlier.
    Expire(Time),
    /// Gives up the kept messages before this offset, to make room.
    Shed(Offset),
}

#[derive(Debug, Default)]
pub(super) struct Kept {
    unmatched: Bitmap,
    /// Messages still in the log that must not count as unmatched again: they were taken or given up.
    spent: Bitmap,
    counts: Counts,
    saved_counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counts {
    /// The number of the oldest [`Arrival`], and the number that the next one gets.
    first: u64,
    next: u64,
    dropped: u64,
}

/// The messages that one command has found to be unmatched.
#[derive(Serialize, Deserialize)]
pub(super) struct Arrival {
    time: Time,
    runs: Vec<Range<Offset>>,
}

impl Arrival {
    fn load(number: u64, now: Time, log: Log<'_>) -> Result<Option<Self>, StorageError> {
        let Some(arrival) = log.0.load::<Self>(&keys::arrival(number))? else { return Ok(None) };
        Ok(Some(Self { time: log.corrected(arrival.time, now)?, ..arrival }))
    }
}

/// Where to find the age of the oldest kept messages. A copy, so that rows can be read without the partition.
#[derive(Clone, Copy, Debug)]
pub struct KeptAge {
    first_arrival: Option<u64>,
    oldest_edit: Option<Time>,
}

impl KeptAge {
    /// Whether [`KeptChange::Expire`] with this time would find anything to do.
    pub fn is_due(self, before: Time, now: Time, tables: &dyn Tables) -> Result<bool, StorageError> {
        let arrival = self.first_arrival.map(|number| Arrival::load(number, now, Log(tables)));
        let oldest = arrival.transpose()?.flatten().map(|arrival| arrival.time);
        Ok([oldest, self.oldest_edit].into_iter().flatten().any(|time| time <= before))
    }
}

impl Kept {
    pub fn load(tables: &dyn Tables) -> Result<Self, StorageError> {
        let counts = tables.load(&keys::kept(b'n'))?.unwrap_or_default();
        let (unmatched, spent) =
            (Bitmap::load(&keys::kept(b'u'), tables)?, Bitmap::load(&keys::kept(b's'), tables)?);
        Ok(Self { unmatched, spent, counts, saved_counts: counts })
    }

    pub fn save(&mut self, changes: &mut Changes) {
        self.unmatched.save(|| keys::kept(b'u'), changes);
        self.spent.save(|| keys::kept(b's'), changes);
        if std::mem::replace(&mut self.saved_counts, self.counts) != self.counts {
            changes.save(keys::kept(b'n'), &self.counts);
        }
    }

    /// Gives up the unmatched messages of `range`.
    fn drop_unmatched(&mut self, range: Range<Offset>, work: &mut Work<'_>) {
        for run in self.unmatched.runs(range).collect::<Vec<_>>() {
            self.counts.dropped += self.unmatched.remove(run.clone());
            self.spent.insert(run.clone());
            work.settled.push(run);
        }
    }
}

impl Partition {
    pub fn unmatched(&self) -> u64 {
        self.kept.unmatched.len()
    }

    pub fn unmatched_dropped(&self) -> u64 {
        self.kept.counts.dropped
    }

    /// Whether shedding could free anything. Always true in format 1, where only the leader knows what is held back.
    pub fn may_have_kept(&self) -> bool {
        !self.keeps_messages() || self.next_to_shed(Offset(0)).is_some()
    }

    /// The first kept message from `from` on that [`KeptChange::Shed`] would give up. Messages that are still
    /// in some subscription's backlog are skipped, since giving them up would free nothing.
    pub fn next_to_shed(&self, mut from: Offset) -> Option<Offset> {
        let end = self.first_owed().min(self.head.end);
        for _ in 0..RUNS_PER_SEARCH {
            let withheld = self.subscriptions.values().map(|progress| &progress.passed.withheld);
            let sets = withheld.chain([&self.kept.unmatched]);
            let kept = sets.filter_map(|set| set.within(from..ALL.end).next()).min()?;
            from = self.first_settled_by_all(kept..end)?.start;
            if from == kept {
                return Some(kept);
            }
        }
        None
    }

    /// `None` while nothing is kept, or while a review is owed: a message that the review takes must not
    /// count as given up.
    pub fn kept_age(&self) -> Option<KeptAge> {
        let withholding = self.subscriptions.values().filter(|progress| progress.withheld() > 0);
        let oldest_edit = withholding.map(|progress| progress.passed.edited_at()).min();
        let Counts { first, next, .. } = self.kept.counts;
        let first_arrival = (first < next).then_some(first);
        (self.first_owed() == ALL.end && (first_arrival.is_some() || oldest_edit.is_some()))
            .then_some(KeptAge { first_arrival, oldest_edit })
    }

    /// The subscriptions whose filter has kept messages left to review.
    pub fn owing_review(&self) -> impl Iterator<Item = SubscriptionId> {
        let queue = self.config().filter(|config| config.topic.is_queue());
        let ids = queue.into_iter().flat_map(|config| config.subscriptions.keys().copied());
        ids.filter(|id| self.progress(*id).is_some_and(|progress| progress.first_owed().is_some()))
    }

    /// Settles messages that the subscription does not get.
    pub(super) fn pass(
        &mut self,
        id: SubscriptionId,
        revision: Revision,
        ranges: Vec<(Range<Offset>, Miss)>,
        work: &mut Work<'_>,
    ) -> Outcome {
        let topic = self.config.as_ref().map(|config| &config.topic);
        let progress = self.subscriptions.get_mut(&id).filter(|progress| progress.revision() == revision);
        let Some((topic, progress)) = topic.zip(progress) else { return Outcome::Done };
        let withholds = !topic.unmatched_for().is_zero();
        if withholds
            && progress.former_filters().is_empty()
            && ranges.iter().any(|(_, miss)| *miss == Miss::TakenOut)
        {
            // The edit was made in format 1, which recorded no former filter: it may have matched anything.
            progress.passed.note_edit(&Default::default(), self.head.end, work.time, work.time);
        }
        for (range, miss) in ranges {
            // The schedule holds such a message only if it has been tried.
            work.touched.extend(progress.tried_within(range.clone()));
            for run in progress.unsettled(range).collect::<Vec<_>>() {
                progress.settle(run.clone());
                match miss {
                    Miss::Early => progress.count_removed(Cause::Seek, run.end.0 - run.start.0, work.format),
                    Miss::TakenOut if Bug::UncountedFilterEdit.is_planted() => continue,
                    Miss::TakenOut if withholds => progress.passed.taken_out.insert(run.clone()),
                    Miss::TakenOut => {
                        progress.count_removed(Cause::Filter, run.end.0 - run.start.0, work.format)
                    }
                    Miss::Unmatched | Miss::Former => {}
                }
                if withholds && matches!(miss, Miss::TakenOut | Miss::Former) {
                    progress.passed.withheld.insert(run.clone());
                }
                if topic.is_queue() && miss != Miss::Early {
                    progress.passed.all.insert(run.clone());
                }
                work.settled.push(run);
            }
        }
        Outcome::Done
    }

    pub(super) fn change_kept(
        &mut self,
        change: KeptChange,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        match change {
            KeptChange::Reviewed { subscription, revision, refused, copied } => {
                self.reviewed(subscription, revision, &refused, &copied, work);
            }
            KeptChange::Expire(before) if self.kept_age().is_some() => self.expire_kept(before, work)?,
            KeptChange::Expire(_) => {}
            KeptChange::Shed(before) => self.shed(before.min(self.first_owed()), work),
        }
        Ok(Outcome::Done)
    }

    fn shed(&mut self, before: Offset, work: &mut Work<'_>) {
        let mut from = Offset(0);
        while let Some(run) =
            self.next_to_shed(from).and_then(|first| self.first_settled_by_all(first..before))
        {
            from = run.end;
            self.give_up_kept(run, work);
        }
    }

    /// Stops keeping the messages of `range`, and counts them as dropped or removed.
    pub(super) fn give_up_kept(&mut self, range: Range<Offset>, work: &mut Work<'_>) {
        self.kept.drop_unmatched(range.clone(), work);
        self.subscriptions.values_mut().for_each(|progress| progress.give_up_withheld(range.clone(), work));
    }

    /// Has a new subscription, or one with a new filter, review the kept messages.
    pub(super) fn owe_review(&self, progress: &mut Progress) {
        let withheld: Vec<_> = progress.passed.withheld.runs(ALL).collect();
        self.kept.unmatched.runs(ALL).chain(withheld).for_each(|run| progress.passed.owe(run));
    }

    /// Stops counting the messages from `first` on as unmatched, since a new subscription has them in its backlog.
    pub(super) fn unkeep_from(&mut self, first: Offset) {
        self.kept.unmatched.remove(first..ALL.end);
    }

    /// Marks the messages that a departing subscription received, so that they do not look unmatched without it.
    pub(super) fn note_departure(&mut self, progress: &Progress) {
        for held in self.gone.gaps(Offset(0)..self.head.end) {
            let mut from = held.start;
            let not_had = progress.unsettled(held.clone()).chain(progress.passed.all.runs(held.clone()));
            let mut not_had: Vec<_> = not_had.collect();
            not_had.sort_unstable_by_key(|run| run.start);
            for run in not_had.into_iter().chain([held.end..held.end]) {
                self.kept.spent.insert(from..run.start);
                from = run.end;
            }
        }
    }

    /// Returns the parts of `run`, which every subscription has settled, that the log need not keep. Adds the
    /// newly unmatched parts to `found`.
    pub(super) fn not_kept(
        &mut self,
        run: Range<Offset>,
        found: &mut Vec<Range<Offset>>,
    ) -> Vec<Range<Offset>> {
        let has_passed_any = |progress: &Progress| progress.passed.all.within(run.clone()).next().is_some();
        if !self.subscriptions.values().any(|progress| has_passed_any(progress)) {
            self.kept.spent.remove(run.clone());
            self.kept.counts.dropped += self.kept.unmatched.remove(run.clone());
            return vec![run];
        }
        let keeps = self.config.as_ref().is_some_and(|config| !config.topic.unmatched_for().is_zero());
        let mut free = Vec::new();
        for offset in
            (run.start.0..run.end.0).map(Offset).filter(|offset| !self.kept.unmatched.contains(*offset))
        {
            let passed = || self.subscriptions.values().map(|progress| &progress.passed);
            let is_unmatched =
                !self.kept.spent.contains(offset) && passed().all(|one| one.all.contains(offset));
            if is_unmatched && keeps {
                push_offset(found, offset);
            } else if !passed().any(|one| one.pins(offset)) {
                self.kept.counts.dropped += u64::from(is_unmatched);
                push_offset(&mut free, offset);
            }
        }
        for run in &free {
            self.kept.spent.remove(run.clone());
            self.subscriptions.values_mut().for_each(|progress| _ = progress.passed.all.remove(run.clone()));
        }
        free
    }

    /// Begins to keep `runs` as unmatched. `judge` owes them no review, since its filter has just refused them.
    pub(super) fn keep_unmatched(
        &mut self,
        runs: Vec<Range<Offset>>,
        judge: Option<SubscriptionId>,
        work: &mut Work<'_>,
    ) {
        if runs.is_empty() {
            return;
        }
        for run in &runs {
            self.kept.unmatched.insert(run.clone());
            let others = self.subscriptions.iter_mut().filter(|(id, _)| Some(**id) != judge);
            others.for_each(|(_, progress)| progress.passed.owe(run.clone()));
        }
        work.changes.save(keys::arrival(self.kept.counts.next), &Arrival { time: work.time, runs });
        self.kept.counts.next += 1;
    }

    fn reviewed(
        &mut self,
        id: SubscriptionId,
        revision: Revision,
        refused: &[Offset],
        copied: &[Offset],
        work: &mut Work<'_>,
    ) {
        let Some(progress) = self.subscriptions.get_mut(&id) else { return };
        // Copies stand whatever the filter is now. Refusals count only if the filter is still the one that
        // was reviewed.
        let refused = if progress.revision() == revision { refused } else { &[] };
        for one in refused.iter().map(|offset| *offset..offset.plus(1)) {
            progress.passed.owed.remove(one.clone());
            work.settled.push(one);
        }
        self.note_copied(id, copied, work);
    }

    /// Records that the subscription has been given copies of these kept messages.
    pub(super) fn note_copied(&mut self, id: SubscriptionId, copied: &[Offset], work: &mut Work<'_>) {
        let Some(progress) = self.subscriptions.get_mut(&id) else { return };
        for one in copied.iter().map(|offset| *offset..offset.plus(1)) {
            if progress.passed.all.remove(one.clone()) > 0 {
                progress.passed.give_up(one.clone());
                self.kept.unmatched.remove(one.clone());
                self.kept.spent.insert(one.clone());
                work.settled.push(one);
            }
        }
    }

    fn expire_kept(&mut self, before: Time, work: &mut Work<'_>) -> Result<(), StorageError> {
        let mut runs = 0;
        while runs < RUNS_PER_EXPIRY && self.kept.counts.first < self.kept.counts.next {
            let arrival = Arrival::load(self.kept.counts.first, work.time, work.log)?;
            let Some(arrival) = arrival.filter(|arrival| arrival.time <= before) else { break };
            work.changes.forget(keys::arrival(self.kept.counts.first));
            self.kept.counts.first += 1;
            runs += arrival.runs.len();
            arrival.runs.into_iter().for_each(|run| self.kept.drop_unmatched(run, work));
        }
        let over = self.subscriptions.values_mut().filter(|progress| progress.passed.edited_at() <= before);
        over.for_each(|progress| progress.give_up_withheld(ALL, work));
        Ok(())
    }

    fn first_owed(&self) -> Offset {
        self.subscriptions.values().filter_map(|progress| progress.first_owed()).min().unwrap_or(ALL.end)
    }
}

impl Progress {
    pub fn withheld(&self) -> u64 {
        self.passed.withheld.len()
    }

    /// The kept messages that its filter has yet to review, in order.
    pub fn owed(&self) -> impl Iterator<Item = Offset> {
        self.passed.owed.within(ALL)
    }

    pub fn first_owed(&self) -> Option<Offset> {
        self.passed.owed.first()
    }

    pub fn former_filters(&self) -> &[FormerFilter] {
        &self.passed.bounds.formers
    }

    pub(super) fn give_up_withheld(&mut self, range: Range<Offset>, work: &mut Work<'_>) {
        let pinned = [&self.passed.withheld, &self.passed.owed].map(|set| set.within(range.clone()).next());
        if let Some(first) = pinned.into_iter().flatten().min() {
            let taken_out = self.passed.give_up(range.clone());
            self.count_removed(Cause::Filter, taken_out, work.format);
            work.settled.push(first..range.end);
        }
    }
}

fn push_offset(runs: &mut Vec<Range<Offset>>, offset: Offset) {
    match runs.last_mut() {
        Some(last) if last.end == offset => last.end = offset.plus(1),
        _ => runs.push(offset..offset.plus(1)),
    }
}
