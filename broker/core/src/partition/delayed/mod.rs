//! Delayed messages. They wait in rows beside the log and are appended when they are due, so schedules and readers know
//! nothing of them. Memory does not grow with their number.
//!
//! ```text
//!  hold ─▶ in its tenant's lane ─┬─ release ─▶ this log
//!                                ├─ release ─▶ in a parcel ─▶ the log of the partition that has its key now
//!                                └─ cancel
//! ```
//!
//! A message stays in the partition that accepted it until it is due. One entry of that partition's log takes it out of
//! its lane, so a cancel and a release cannot both have it.

mod cancel;
mod find;
mod plan;
mod release;
mod rows;

use std::collections::BTreeMap;

use bytes::Bytes;
pub use find::{Found, Selection};
use millrace_api::{Epoch, Format, PartitionId, TenantHash, Time, proto::admin::TopicConfig};
pub use plan::{Heads, Place, Questions, Round, Turn, formers, is_first};
pub use release::{Handover, Parcel, Release};
use serde::{Deserialize, Serialize};

use super::{Outcome, Partition, Work};
use crate::tables::{StorageError, Tables};

/// Identifies a delayed message. A tenant's lane is sorted by slot, and `number` keeps the order of publishing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    pub tenant: TenantHash,
    pub due: Time,
    pub number: u64,
}

/// A delayed message without its data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    /// The epoch in which the message was accepted.
    pub epoch: Epoch,
    /// The size of the attributes and the data together.
    pub bytes: u64,
    pub attributes: Bytes,
}

/// What a partition knows of its delayed messages without reading them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Delayed {
    next_number: u64,
    /// How many of the waiting messages were accepted in each epoch.
    counts: BTreeMap<Epoch, u64>,
    bytes: u64,
    first_due: Option<Time>,
    /// The open parcels, by target partition.
    parcels: BTreeMap<PartitionId, Parcel>,
    last_parcel: u64,
    /// How many calls have cancelled something.
    cancels: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DelayedChange {
    Release(Release),
    /// Appends another partition's due messages.
    Receive(Handover),
    /// Ends the parcel for `target`. If the target has `taken` the messages they are deleted here, and
    /// otherwise they are back in their lanes.
    Close {
        target: PartitionId,
        number: u64,
        taken: bool,
    },
    /// Deletes delayed messages. `id` names the API call, all of whose entries add to one count.
    Cancel {
        id: u64,
        slots: Vec<Slot>,
    },
}

impl Delayed {
    pub fn count(&self) -> u64 {
        self.counts.values().sum()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn first_due(&self) -> Option<Time> {
        self.first_due
    }

    pub fn parcels(&self) -> &BTreeMap<PartitionId, Parcel> {
        &self.parcels
    }

    pub(super) fn load(tables: &dyn Tables) -> Result<Self, StorageError> {
        Ok(tables.load(&rows::summary())?.unwrap_or_default())
    }

    pub(super) fn oldest_epoch(&self) -> Option<Epoch> {
        self.counts.keys().next().copied()
    }

    /// The number that the next message to be held gets.
    pub(super) fn next_number(&self) -> u64 {
        self.next_number
    }

    /// Stores messages, each given as its due time, its attributes and its data.
    pub(super) fn hold(
        &mut self,
        messages: Vec<(Time, Bytes, Bytes)>,
        (topic, epoch): (&TopicConfig, Epoch),
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        let mut firsts = BTreeMap::new();
        for (due, attributes, data) in messages {
            let held = Held { epoch, bytes: (attributes.len() + data.len()) as u64, attributes };
            let slot =
                Slot { tenant: TenantHash::of(held.owner(topic).tenant), due, number: self.next_number };
            self.next_number += 1;
            self.bytes += held.bytes;
            *self.counts.entry(epoch).or_default() += 1;
            rows::write(slot, &held, data, topic, &mut work.changes);
            firsts.entry(slot.tenant).and_modify(|first| *first = slot.min(*first)).or_insert(slot);
        }
        for first in firsts.into_values() {
            let earlier = work.log.first_of_lane(first.tenant)?;
            if earlier.is_none_or(|earlier| first < earlier) {
                rows::move_lane(first.tenant, earlier, Some(first), &mut work.changes);
                self.first_due = Some(self.first_due.map_or(first.due, |due| due.min(first.due)));
            }
        }
        self.save(work);
        Ok(())
    }

    /// Deletes messages, and points each lane that has lost its first message at its next.
    fn remove(
        &mut self,
        messages: &BTreeMap<Slot, Held>,
        topic: &TopicConfig,
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        for (slot, held) in messages {
            self.bytes -= held.bytes;
            self.counts.entry(held.epoch).and_modify(|count| *count -= 1);
            rows::delete(*slot, held, topic, &mut work.changes);
        }
        self.counts.retain(|_, count| *count > 0);

        let (mut moved, mut tenants) =
            (BTreeMap::new(), Vec::from_iter(messages.keys().map(|slot| slot.tenant)));
        tenants.dedup();
        for tenant in tenants {
            if let Some(first) = work.log.first_of_lane(tenant)?.filter(|first| messages.contains_key(first))
            {
                let next = work.log.find_in_lane(first, |slot| !messages.contains_key(&slot))?;
                rows::move_lane(tenant, Some(first), next, &mut work.changes);
                moved.insert(tenant, next.map(|next| next.due));
            }
        }
        if let Some(due) = self.first_due.filter(|_| !moved.is_empty()) {
            // Reads still see the rows from before this command, so the lanes that have moved are skipped.
            let mut unmoved = None;
            if !self.counts.is_empty() {
                work.log.visit_lanes(Place { due, tenant: TenantHash(0) }, |place| {
                    unmoved = Some(place.due).filter(|_| !moved.contains_key(&place.tenant));
                    unmoved.is_none()
                })?;
            }
            self.first_due = moved.into_values().flatten().chain(unmoved).min();
        }
        Ok(())
    }

    fn save(&self, work: &mut Work<'_>) {
        work.changes.save_at_least(Format::V2, rows::summary(), self);
    }
}

impl Partition {
    pub fn delayed(&self) -> &Delayed {
        &self.delayed
    }

    pub(super) fn change_delayed(
        &mut self,
        change: DelayedChange,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let Some(config) = self.config.clone() else { return Ok(Outcome::TurnedAway) };
        let outcome = match change {
            DelayedChange::Release(release) => self.release(release, &config, work)?,
            DelayedChange::Receive(handover) => return self.receive(&handover, &config, work),
            DelayedChange::Close { target, number, taken } => {
                self.delayed.close(target, number, taken, &config.topic, work)?
            }
            DelayedChange::Cancel { id, slots } => self.delayed.cancel(id, slots, &config.topic, work)?,
        };
        self.delayed.save(work);
        Ok(outcome)
    }
}
