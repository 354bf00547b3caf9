//! The messages that a subscription has settled without getting them, and may get after all. Only from format 2 on.

use std::ops::Range;

use millrace_api::{Offset, SubscriptionId, Time, proto::admin::SubscriptionConfig};
use serde::{Deserialize, Serialize};

use super::keys;
use crate::{
    bitmap::Bitmap,
    tables::{Changes, StorageError, Tables},
};

/// The most former filters that a subscription remembers. A further edit drops the oldest.
const FORMER_FILTERS: usize = 8;

/// Why a subscription does not get a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Miss {
    /// Neither the filter nor a former filter that still applies matches the message.
    Unmatched,
    /// The message was stored soon after an edit, and the former filter would have matched it.
    Former,
    /// The message was in the backlog until the filter was edited.
    TakenOut,
    /// The message matches, but was stored before the time of a `start` or a seek that lay in the future.
    Early,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerFilter {
    pub types: Vec<String>,
    pub expression: String,
    /// The end of the log when the filter was replaced.
    pub end: Offset,
    pub replaced_at: Time,
}

/// The sets are only ever filled in a Queue, and only with offsets that its log holds.
#[derive(Debug, Default)]
pub(super) struct Passed {
    /// The messages that the filter refused, and those from before the subscription began.
    pub all: Bitmap,
    /// The passed messages that a former filter would have given.
    pub withheld: Bitmap,
    /// The withheld messages that an edit took out of the backlog. They count as removed once they are given up.
    pub taken_out: Bitmap,
    /// Kept messages that the present filter has yet to review.
    pub owed: Bitmap,
    pub bounds: Bounds,
    saved_bounds: Bounds,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Bounds {
    /// No message before this offset is taken late: a written `start`, or a seek, has passed it on purpose.
    pub first: Offset,
    /// Passed messages before this offset may not have been checked against the present filter.
    pub review_before: Offset,
    /// Oldest first.
    pub formers: Vec<FormerFilter>,
}

impl Passed {
    pub fn edited_at(&self) -> Time {
        self.bounds.formers.last().map(|former| former.replaced_at).unwrap_or_default()
    }

    /// Records that the filter of `earlier` has been replaced. Forgets the filters that were replaced before `stale`.
    pub fn note_edit(&mut self, earlier: &SubscriptionConfig, end: Offset, time: Time, stale: Time) {
        let (types, expression) = (earlier.filter_types.clone(), earlier.filter_expression.clone());
        let formers = &mut self.bounds.formers;
        formers.retain(|former| former.replaced_at >= stale);
        formers.push(FormerFilter { types, expression, end, replaced_at: time });
        formers.drain(..formers.len().saturating_sub(FORMER_FILTERS));
        self.bounds.review_before = end;
    }

    /// Has the present filter review the messages of `run` that the subscription has passed and may still take.
    pub fn owe(&mut self, run: Range<Offset>) {
        let open = run.start.max(self.bounds.first)..run.end.min(self.bounds.review_before);
        self.all.runs(open).for_each(|run| self.owed.insert(run));
    }

    /// Stops keeping `range`, and returns how many of its messages an edit had taken out of the backlog.
    /// Those count as removed, so the subscription must not take them after all.
    pub fn give_up(&mut self, range: Range<Offset>) -> u64 {
        self.taken_out.runs(range.clone()).for_each(|run| _ = self.all.remove(run));
        self.withheld.remove(range.clone());
        self.owed.remove(range.clone());
        self.taken_out.remove(range)
    }

    pub fn pins(&self, offset: Offset) -> bool {
        self.withheld.contains(offset) || self.owed.contains(offset)
    }

    pub fn save(&mut self, id: SubscriptionId, changes: &mut Changes) {
        let sets = [&mut self.all, &mut self.withheld, &mut self.taken_out, &mut self.owed];
        for (set, letter) in sets.into_iter().zip(SETS) {
            set.save(|| keys::passed(id, letter), changes);
        }
        if self.saved_bounds != self.bounds {
            self.saved_bounds = self.bounds.clone();
            changes.save(keys::passed(id, BOUNDS), &self.bounds);
        }
    }

    pub fn load(id: SubscriptionId, tables: &dyn Tables) -> Result<Self, StorageError> {
        let [all, withheld, taken_out, owed] =
            SETS.map(|letter| Bitmap::load(&keys::passed(id, letter), tables));
        let bounds: Bounds = tables.load(&keys::passed(id, BOUNDS))?.unwrap_or_default();
        let saved_bounds = bounds.clone();
        Ok(Self { all: all?, withheld: withheld?, taken_out: taken_out?, owed: owed?, bounds, saved_bounds })
    }
}

const SETS: [u8; 4] = *b"awto";
const BOUNDS: u8 = b'f';
