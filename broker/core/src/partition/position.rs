//! Where a subscription starts, and where a seek puts it.

use std::{collections::BTreeMap, ops::Range};

use millrace_api::{Format, Offset, PartitionId, Start, SubscriptionId, Time, proto::v1::SeekPreview};
use serde::{Deserialize, Serialize};

use super::{Cause, Config, Log, Partition, Progress, Work};
use crate::{offset_set::OffsetSet, tables::StorageError};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    Earliest,
    Latest,
    At(Time),
    /// The offsets of a cursor. A partition that is not named is newer than the cursor, and starts at its beginning.
    Each(BTreeMap<PartitionId, Offset>),
    /// An offset in one partition. The other partitions stay as they are.
    One(PartitionId, Offset),
    /// The end of the log as it was at this time, so that a seek does not pass over what is published while it waits.
    /// [`Partition::adapt_position`] allows for wrong stamps.
    LatestAsOf(Time),
}

impl From<Start> for Position {
    fn from(start: Start) -> Self {
        match start {
            Start::Earliest => Self::Earliest,
            Start::Latest => Self::Latest,
            Start::At(time) => Self::At(time),
        }
    }
}

impl Position {
    /// The first offset to deliver in the partition `own`, whose log ends at `end`, and the time before which
    /// messages are passed over. `None` if the position leaves this partition as it is.
    pub fn resolve(
        &self,
        own: PartitionId,
        end: Offset,
        log: Log<'_>,
    ) -> Result<Option<(Offset, Time)>, StorageError> {
        let first = match self {
            Self::Earliest => Offset(0),
            Self::Latest => end,
            Self::At(time) => return Ok(Some((log.first_stored_at(*time, end)?, *time))),
            Self::LatestAsOf(time) => log.first_stored_at(Time(time.0 + 1), end)?,
            Self::Each(offsets) => offsets.get(&own).copied().unwrap_or_default(),
            Self::One(partition, offset) if *partition == own => *offset,
            Self::One(..) => return Ok(None),
        };
        Ok(Some((first.min(end), Time(0))))
    }
}

impl Partition {
    /// The progress of a new subscription. `is_first` says whether the topic had no subscription before.
    pub(super) fn begin(
        &mut self,
        id: SubscriptionId,
        config: &Config,
        is_first: bool,
        work: &Work<'_>,
    ) -> Result<Progress, StorageError> {
        let queue = config.topic.is_queue();
        let written = config.subscriptions[&id].config.start.parse().ok();
        let start = match written.unwrap_or(if queue { Start::Latest } else { Start::Earliest }) {
            // A Queue would delete the messages that its first subscription passed over.
            Start::Latest if queue && is_first => Start::Earliest,
            start => start,
        };
        let (first, not_before) =
            Position::from(start).resolve(config.partition, self.head.end, work.log)?.unwrap_or_default();
        let mut progress = Progress::new(id, self.settled_from(id, first), not_before);
        if config.format >= Format::V2 {
            // A partition that a recovery has begun again must reuse no number: the other partitions remember which
            // of its former dead letters they have redriven, and would skip those.
            progress.tally.next_dead_letter = config.first_offset.0;
        }
        if queue && config.format >= Format::V2 {
            let passed = &mut progress.passed;
            self.held(self.head.floor..first).for_each(|run| passed.all.insert(run));
            self.copies.within(Offset(0)..first).for_each(|(run, _)| _ = passed.all.remove(run));
            (passed.bounds.first, passed.bounds.review_before) =
                (written.map_or(Offset(0), |_| first), first);
            self.unkeep_from(first);
            self.owe_review(&mut progress);
        }
        Ok(progress)
    }

    /// Moves the subscription to `to`. No lease is out, since the catalog has waited for them to end.
    pub(super) fn seek(
        &self,
        progress: &mut Progress,
        to: &Position,
        config: &Config,
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        let Some((first, not_before)) = to.resolve(config.partition, self.head.end, work.log)? else {
            return Ok(());
        };
        if config.format >= Format::V2 {
            let passed_over = progress.unsettled(Offset(0)..first).map(|run| run.end.0 - run.start.0).sum();
            progress.count_removed(Cause::Seek, passed_over, config.format);
        }
        if config.topic.is_queue() {
            if config.format >= Format::V2 {
                progress.passed.bounds.first = progress.passed.bounds.first.max(first);
                progress.give_up_withheld(Offset(0)..first, work);
            }
            progress.settle(Offset(0)..first);
            progress.tally.not_before = not_before;
        } else {
            progress.passed.bounds.formers.clear();
            progress.reset(self.settled_from(progress.id(), first), not_before);
        }
        Ok(())
    }

    /// What a seek to the offset `first` would do to the subscription's progress.
    pub fn preview_seek(&self, id: SubscriptionId, first: Offset) -> Option<SeekPreview> {
        let (config, progress, end) = (self.config()?, self.progress(id)?, self.head.end);
        let length = |run: Range<Offset>| run.end.0 - run.start.0;
        let mut preview = SeekPreview::default();
        preview.skips = progress.unsettled(Offset(0)..first).map(length).sum();
        if !config.topic.is_queue() {
            let afterwards = end.0.saturating_sub(self.settled_from(id, first).len());
            preview.repeats = afterwards.saturating_sub(progress.unsettled(first..end).map(length).sum());
        }
        preview.exact = !config.subscriptions.get(&id)?.config.has_filter();
        Some(preview)
    }

    /// The offsets that count as settled for a subscription which begins at `first`.
    pub(super) fn settled_from(&self, id: SubscriptionId, first: Offset) -> OffsetSet {
        let mut settled = self.gone.copy();
        settled.insert(Offset(0)..first.max(self.head.floor));
        let foreign = self.copies.within(first..self.head.end).filter(|(_, owner)| *owner != id);
        foreign.for_each(|(run, _)| settled.insert(run));
        settled
    }
}
