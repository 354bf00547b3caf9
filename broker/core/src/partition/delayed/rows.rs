//! The rows of delayed messages. These keys are part of format 2.
//!
//! | After `y` | Value |
//! |---|---|
//! | `m`, slot | A message, whose data has the same key in the table of data |
//! | `i` or `k`, digest, slot | None: the indexes by id and by key |
//! | `l`, tenant | The first slot of the tenant's lane, so that no seek crosses the tombstones of earlier ones |
//! | `d`, time, tenant | None: the lanes, by when their first message is due |

use std::{collections::BTreeMap, ops::ControlFlow};

use bytes::Bytes;
use millrace_api::{
    Attributes, Batch, BatchBuilder, Digest, Format, Owner, PartitionId, TenantHash, Time,
    proto::admin::TopicConfig,
};

use super::{Held, Place, Slot};
use crate::{
    partition::{Log, keys},
    tables::{Change, Changes, Key, StorageError, Table},
};

pub fn summary() -> Key {
    keys::delayed(b's')
}

pub fn messages() -> Key {
    keys::delayed(b'm')
}

pub fn by_id(id: &str) -> Key {
    keys::delayed(b'i').bytes(&Digest::of_text(id).0)
}

pub fn by_key(key: &str) -> Key {
    keys::delayed(b'k').bytes(&Digest::of_text(key).0)
}

/// The number of the last parcel from `source`, and whether it was taken.
pub fn last_parcel(source: PartitionId) -> Key {
    keys::delayed(b'p').number(source.0.into())
}

/// How many messages a call has cancelled.
pub fn cancelled(id: u64) -> Key {
    keys::delayed(b'c').number(id)
}

/// The id of the call at this place in the ring of the latest cancels.
pub fn cancel_ring(place: u64) -> Key {
    keys::delayed(b'r').number(place)
}

fn lane(tenant: TenantHash) -> Key {
    keys::delayed(b'l').number(tenant.0)
}

fn lanes() -> Key {
    keys::delayed(b'd')
}

pub fn write(slot: Slot, held: &Held, data: Bytes, topic: &TopicConfig, changes: &mut Changes) {
    changes.save_at_least(Format::V2, slot.under(messages()), held);
    changes.0.push(Change::Put(Table::Data, slot.under(messages()), data));
    held.indexes(topic).for_each(|index| changes.save_at_least(Format::V2, slot.under(index), &()));
}

pub fn delete(slot: Slot, held: &Held, topic: &TopicConfig, changes: &mut Changes) {
    changes.0.extend([Table::State, Table::Data].map(|table| Change::Delete(table, slot.under(messages()))));
    held.indexes(topic).for_each(|index| changes.forget(slot.under(index)));
}

/// Notes that the first message of the tenant's lane is no longer `from`, but `to`.
pub fn move_lane(tenant: TenantHash, from: Option<Slot>, to: Option<Slot>, changes: &mut Changes) {
    let [old, new] = [from, to].map(|slot| slot.map(|slot| Place { due: slot.due, tenant }.key()));
    if old != new {
        old.into_iter().for_each(|key| changes.forget(key));
        new.into_iter().for_each(|key| changes.save_at_least(Format::V2, key, &()));
    }
    match to {
        Some(first) => changes.save_at_least(Format::V2, lane(tenant), &first),
        None => changes.forget(lane(tenant)),
    }
}

impl Slot {
    pub(super) fn under(self, prefix: Key) -> Key {
        prefix.number(self.tenant.0).number(self.due.0).number(self.number)
    }

    pub(super) fn at_end_of(key: &[u8]) -> Result<Self, StorageError> {
        let [tenant, due, number] = last_numbers(key)?;
        Ok(Self { tenant: TenantHash(tenant), due: Time(due), number })
    }
}

impl Place {
    fn key(self) -> Key {
        lanes().number(self.due.0).number(self.tenant.0)
    }
}

impl Held {
    pub(super) fn attributes(&self) -> Attributes<'_> {
        Attributes::new(&self.attributes)
    }

    pub(super) fn owner(&self, topic: &TopicConfig) -> Owner<'_> {
        topic.owner(self.attributes())
    }

    fn indexes(&self, topic: &TopicConfig) -> impl Iterator<Item = Key> {
        self.attributes().get("id").map(by_id).into_iter().chain(self.owner(topic).key.map(by_key))
    }
}

impl Log<'_> {
    /// The messages at `slots` that have been neither released nor cancelled.
    pub fn held(&self, slots: &[Slot]) -> Result<BTreeMap<Slot, Held>, StorageError> {
        let found = self.0.load_each(&Vec::from_iter(slots.iter().map(|slot| slot.under(messages()))))?;
        Ok(slots.iter().zip(found).filter_map(|(slot, held)| Some((*slot, held?))).collect())
    }

    /// `None` if the message has left its lane meanwhile.
    pub fn delayed_data(&self, slot: Slot) -> Result<Option<Bytes>, StorageError> {
        self.0.get(Table::Data, &slot.under(messages()))
    }

    /// `None` if one of the messages has left its lane meanwhile.
    pub(super) fn batch_of(&self, messages: &BTreeMap<Slot, Held>) -> Result<Option<Batch>, StorageError> {
        let mut batch = BatchBuilder::default();
        for (slot, held) in messages {
            let Some(data) = self.delayed_data(*slot)? else { return Ok(None) };
            batch.push_parts(&held.attributes, &data);
        }
        Ok(Some(batch.build()))
    }

    pub(in crate::partition) fn first_of_lane(
        &self,
        tenant: TenantHash,
    ) -> Result<Option<Slot>, StorageError> {
        self.0.load(&lane(tenant))
    }

    /// Visits a lane's slots from `from` on, each with its encoded [`Held`], for as long as `visit` returns true.
    pub(super) fn visit_lane(
        &self,
        from: Slot,
        mut visit: impl FnMut(Slot, &[u8]) -> Result<bool, StorageError>,
    ) -> Result<(), StorageError> {
        self.0.scan(
            Table::State,
            &messages().number(from.tenant.0),
            &from.under(messages()),
            &mut |key, held| visit(Slot::at_end_of(key)?, held).map(go_on_if),
        )
    }

    pub(super) fn find_in_lane(
        &self,
        from: Slot,
        wanted: impl Fn(Slot) -> bool,
    ) -> Result<Option<Slot>, StorageError> {
        let mut found = None;
        self.visit_lane(from, |slot, _| {
            found = Some(slot).filter(|slot| wanted(*slot));
            Ok(found.is_none())
        })?;
        Ok(found)
    }

    /// Visits the lanes from `from` on, in the order in which they fall due, for as long as `visit` returns true.
    pub(super) fn visit_lanes(
        &self,
        from: Place,
        mut visit: impl FnMut(Place) -> bool,
    ) -> Result<(), StorageError> {
        self.0.scan(Table::State, &lanes(), &from.key(), &mut |key, _| {
            let [due, tenant] = last_numbers(key)?;
            Ok(go_on_if(visit(Place { due: Time(due), tenant: TenantHash(tenant) })))
        })
    }
}

pub fn go_on_if(condition: bool) -> ControlFlow<()> {
    if condition { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

fn last_numbers<const N: usize>(key: &[u8]) -> Result<[u64; N], StorageError> {
    let numbers = key.as_rchunks().1.last_chunk::<N>();
    numbers
        .map(|numbers| numbers.map(u64::from_be_bytes))
        .ok_or_else(|| StorageError::Damaged("a key is too short".into()))
}
