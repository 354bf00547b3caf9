//! One subscription's progress on one partition: what is settled, what is out, and what has failed.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use millrace_api::{Format, Offset, SubscriptionId, Time};
use serde::{Deserialize, Serialize};

use super::{Cause, Causes, Grant, Horizon, Lease, Revision, keys, passed::Passed};
use crate::{
    bitmap::Bitmap,
    codec::format2,
    offset_set::OffsetSet,
    tables::{Changes, StorageError, Tables},
};

/// How many consecutive offsets share a row of tries, so that leasing a run of messages writes few rows.
const PIECE: u64 = 64;
const REMEMBERED_HANDOUTS: usize = 4096;
const END: Offset = Offset(u64::MAX);

#[derive(Debug)]
pub struct Progress {
    id: SubscriptionId,
    settled: OffsetSet,
    /// The messages that are out for the first time. Most never get further, so they cost only a bit.
    first_leases: Bitmap,
    /// The other unsettled messages that have been tried.
    tries: BTreeMap<Offset, Tries>,
    pub(super) passed: Passed,
    pub(super) tally: Tally,
    saved_tally: Option<Tally>,
    dirty: BTreeSet<u64>,
    /// The last handout of some settled messages that went out more than once. Only answers use it, to tell a
    /// stale receipt from a repeated ack, so it is not stored.
    last_handouts: BTreeMap<Offset, u32>,
    /// The reason of the last failure. Messages that fail alike share this allocation.
    last_reason: Arc<str>,
}

/// Where a message stands with a subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryState {
    Settled,
    Leased {
        handout: u32,
        recalled: bool,
    },
    /// The message may go out from this time on.
    Due(Time),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tries {
    pub handouts: u32,
    /// The attempts that have been charged.
    pub failures: u32,
    pub leased: bool,
    /// An earlier message in the log's order has failed, so this lease costs no attempt.
    pub recalled: bool,
    pub due: Time,
    /// A person gave the message up while it was leased. It becomes a dead letter unless the lease ends in an ack.
    pub given_up: bool,
    pub reason: Arc<str>,
    #[serde(with = "format2::field")]
    pub failed_at: Option<Time>,
    /// A person skipped the message while it was leased. It is not tried again.
    #[serde(with = "format2::field")]
    pub discarded: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub revision: Revision,
    /// Messages stored before this time are passed over, since `start` or a seek may lie in the future.
    pub not_before: Time,
    /// The highest handout of any message. `stale_handout` is its value at the last seek, and new handouts
    /// begin above that, which makes every receipt from before the seek stale.
    pub last_handout: u32,
    pub stale_handout: u32,
    pub next_dead_letter: u64,
    pub dead_letters: u64,
    pub dead_letter_bytes: u64,
    pub removed: u64,
    #[serde(with = "format2::field")]
    pub causes: Causes,
    #[serde(with = "format2::field")]
    pub horizon: Horizon,
}

impl Progress {
    pub fn delivery_state(&self, offset: Offset) -> DeliveryState {
        match self.tries.get(&offset) {
            Some(tries) if tries.leased => {
                DeliveryState::Leased { handout: tries.handouts, recalled: tries.recalled }
            }
            Some(tries) => DeliveryState::Due(tries.due),
            None if self.first_leases.contains(offset) => {
                DeliveryState::Leased { handout: self.first_handout(), recalled: false }
            }
            None if self.settled.contains(offset) => DeliveryState::Settled,
            None => DeliveryState::Due(Time(0)),
        }
    }

    /// The runs of `range` that are not settled.
    pub fn unsettled(&self, range: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        self.settled.gaps(range)
    }

    /// The unsettled messages that have been tried, in no order.
    pub fn tried(&self) -> impl Iterator<Item = Offset> {
        self.tried_within(Offset(0)..END)
    }

    /// The first offset of `range` that is settled or has been tried, or else the range's end.
    pub fn first_touched(&self, range: Range<Offset>) -> Offset {
        let leased = self.first_leases.within(range.clone()).next();
        let tried = self.tries.range(range.clone()).next().map(|(offset, _)| *offset);
        leased.into_iter().chain(tried).fold(self.settled.first_present(range), Offset::min)
    }

    /// The handout and the attempt that the message's next lease would have.
    pub fn next_grant(&self, offset: Offset) -> Grant {
        let (handouts, failures) = match self.tries.get(&offset) {
            Some(tries) => (tries.handouts, tries.failures),
            None => (if self.first_leases.contains(offset) { self.first_handout() } else { 0 }, 0),
        };
        let handout = if handouts == 0 { self.first_handout() } else { handouts.wrapping_add(1) };
        Grant { lease: Lease { offset, handout }, attempt: failures.saturating_add(1) }
    }

    pub fn unsettled_count(&self, end: Offset) -> u64 {
        end.0.saturating_sub(self.settled.len())
    }

    pub fn leases(&self) -> usize {
        self.first_leases.len() as usize + self.tries.values().filter(|tries| tries.leased).count()
    }

    /// The unsettled messages that have failed, from `from` on.
    pub fn failing(&self, from: Offset) -> impl Iterator<Item = Offset> {
        self.tries.range(from..).filter(|(_, tries)| tries.failures > 0).map(|(offset, _)| *offset)
    }

    /// How often an unsettled message has failed, and why it last did.
    pub fn failure(&self, offset: Offset) -> Option<(u32, String)> {
        self.tries
            .get(&offset)
            .filter(|tries| tries.failures > 0)
            .map(|tries| (tries.failures, tries.reason.to_string()))
    }

    /// When an unsettled message last failed. Format 1 does not store that.
    pub fn failed_at(&self, offset: Offset) -> Option<Time> {
        self.tries.get(&offset)?.failed_at
    }

    pub(super) fn is_given_up(&self, offset: Offset) -> bool {
        self.tries.get(&offset).is_some_and(|tries| tries.given_up)
    }

    pub fn next_dead_letter(&self) -> u64 {
        self.tally.next_dead_letter
    }

    pub fn is_settled(&self, offset: Offset) -> bool {
        self.settled.contains(offset)
    }

    pub fn was_tried(&self, offset: Offset) -> bool {
        self.tries.contains_key(&offset) || self.first_leases.contains(offset)
    }

    pub fn revision(&self) -> Revision {
        self.tally.revision
    }

    pub fn not_before(&self) -> Time {
        self.tally.not_before
    }

    pub fn horizon(&self) -> Horizon {
        self.tally.horizon
    }

    pub fn dead_letters(&self) -> u64 {
        self.tally.dead_letters
    }

    pub fn removed(&self) -> u64 {
        self.tally.removed
    }

    pub fn causes(&self) -> Causes {
        self.tally.causes
    }

    /// Whether the message of `lease` has gone out again since, as far as can be known.
    pub fn is_stale(&self, lease: Lease) -> bool {
        match self.tries.get(&lease.offset) {
            Some(tries) => tries.handouts != lease.handout,
            None if self.first_leases.contains(lease.offset) => lease.handout != self.first_handout(),
            None if !self.settled.contains(lease.offset) || lease.handout <= self.tally.stale_handout => true,
            None => self.last_handouts.get(&lease.offset).is_some_and(|&last| last != lease.handout),
        }
    }

    pub(super) fn new(id: SubscriptionId, settled: OffsetSet, not_before: Time) -> Self {
        Self {
            id,
            settled,
            first_leases: Bitmap::default(),
            tries: BTreeMap::new(),
            passed: Passed::default(),
            tally: Tally { not_before, ..Tally::default() },
            saved_tally: None,
            dirty: BTreeSet::new(),
            last_handouts: BTreeMap::new(),
            last_reason: Arc::default(),
        }
    }

    pub(super) fn id(&self) -> SubscriptionId {
        self.id
    }

    pub(super) fn settled(&self) -> &OffsetSet {
        &self.settled
    }

    pub(super) fn revise(&mut self) {
        self.tally.revision.0 += 1;
    }

    /// Leases a message that is due.
    pub(super) fn lease(&mut self, offset: Offset) -> Grant {
        let grant = self.next_grant(offset);
        self.tally.last_handout = self.tally.last_handout.max(grant.lease.handout);
        if self.tries.contains_key(&offset) {
            let tries = self.tries_mut(offset);
            (tries.handouts, tries.leased, tries.recalled) = (grant.lease.handout, true, false);
        } else {
            self.first_leases.insert(offset..offset.plus(1));
        }
        grant
    }

    pub(super) fn tries_mut(&mut self, offset: Offset) -> &mut Tries {
        let leased = self.first_leases.remove(offset..offset.plus(1)) > 0;
        let handouts = if leased { self.first_handout() } else { 0 };
        self.dirty.insert(offset.0 / PIECE);
        self.tries.entry(offset).or_insert_with(|| Tries { handouts, leased, ..Tries::default() })
    }

    /// The unsettled messages of `range` that have been tried, in no order.
    pub(super) fn tried_within(&self, range: Range<Offset>) -> impl Iterator<Item = Offset> {
        self.first_leases.within(range.clone()).chain(self.tries.range(range).map(|(offset, _)| *offset))
    }

    pub(super) fn set_reason(&mut self, offset: Offset, reason: &str) {
        if *self.last_reason != *reason {
            self.last_reason = reason.into();
        }
        self.tries_mut(offset).reason = self.last_reason.clone();
    }

    /// Begins again, with only `settled` settled and nothing tried.
    pub(super) fn reset(&mut self, settled: OffsetSet, not_before: Time) {
        self.dirty.extend(std::mem::take(&mut self.tries).keys().map(|offset| offset.0 / PIECE));
        self.first_leases.remove(Offset(0)..END);
        self.settled = settled.replacing(&self.settled);
        self.last_handouts.clear();
        (self.tally.not_before, self.tally.stale_handout) = (not_before, self.tally.last_handout);
    }

    /// Settles the messages of `range` that are not leased, and counts them as removed.
    pub(super) fn remove(&mut self, mut range: Range<Offset>, cause: Cause, format: Format) {
        let before = self.settled.len();
        let is_out = |offset: &Offset| matches!(self.delivery_state(*offset), DeliveryState::Leased { .. });
        for offset in self.tried_within(range.clone()).filter(is_out).collect::<BTreeSet<_>>() {
            self.settle(range.start..offset);
            range.start = offset.plus(1);
        }
        self.settle(range);
        self.count_removed(cause, self.settled.len() - before, format);
    }

    pub(super) fn count_removed(&mut self, cause: Cause, count: u64, format: Format) {
        self.tally.removed += count;
        if format >= Format::V2 {
            self.tally.causes.add(cause, count);
        }
    }

    /// Recalls the leases after `offset`, and returns their offsets.
    pub(super) fn recall_after(&mut self, offset: Offset) -> impl Iterator<Item = Offset> {
        for first in self.first_leases.within(offset.plus(1)..END).collect::<Vec<_>>() {
            self.tries_mut(first);
        }
        let dirty = &mut self.dirty;
        let leased = self.tries.range_mut(offset.plus(1)..).filter(|(_, tries)| tries.leased);
        // The leases after a recalled lease were recalled together with it.
        leased.take_while(|(_, tries)| !tries.recalled).map(move |(&offset, tries)| {
            tries.recalled = true;
            dirty.insert(offset.0 / PIECE);
            offset
        })
    }

    pub(super) fn settle(&mut self, range: Range<Offset>) {
        for (offset, tries) in self.tries.extract_if(range.clone(), |_, _| true) {
            self.dirty.insert(offset.0 / PIECE);
            if tries.handouts > self.tally.stale_handout.saturating_add(1) {
                if self.last_handouts.len() == REMEMBERED_HANDOUTS {
                    self.last_handouts.pop_first();
                }
                self.last_handouts.insert(offset, tries.handouts);
            }
        }
        self.first_leases.remove(range.clone());
        self.settled.insert(range);
    }

    pub(super) fn save(&mut self, changes: &mut Changes) {
        let id = self.id;
        self.settled.save(|| keys::settled(id), changes);
        self.first_leases.save(|| keys::first_leases(id), changes);
        self.passed.save(id, changes);
        if self.saved_tally.replace(self.tally) != Some(self.tally) {
            changes.save(keys::tally(id), &self.tally);
        }
        for piece in std::mem::take(&mut self.dirty) {
            let tries: Vec<_> =
                self.tries.range(Offset(piece * PIECE)..Offset((piece + 1) * PIECE)).collect();
            let key = keys::tries(id).number(piece);
            if tries.is_empty() { changes.forget(key) } else { changes.save(key, &tries) }
        }
    }

    pub(super) fn load(id: SubscriptionId, tables: &dyn Tables) -> Result<Self, StorageError> {
        let mut progress = Self::new(id, OffsetSet::load(keys::settled(id), tables)?, Time(0));
        progress.saved_tally = tables.load(&keys::tally(id))?;
        progress.tally = progress
            .saved_tally
            .ok_or_else(|| StorageError::Damaged(format!("subscription {id} has no progress")))?;
        progress.first_leases = Bitmap::load(&keys::first_leases(id), tables)?;
        progress.passed = Passed::load(id, tables)?;
        let pieces = tables.load_all::<Vec<(Offset, Tries)>>(&keys::tries(id))?;
        progress.tries = pieces.into_iter().flat_map(|(_, tries)| tries).collect();
        Ok(progress)
    }

    fn first_handout(&self) -> u32 {
        self.tally.stale_handout.wrapping_add(1)
    }
}
