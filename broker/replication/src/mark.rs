//! Raft's own rows in a group's state table. They are written together with the machine's, so they say exactly
//! which entries the stored state includes.

use millrace_format::{
    StorageError, codec,
    tables::{Change, Key, Table, Tables},
};
use millrace_storage::{Column, GroupTables, PinnedTables};

use crate::stored::{LogId, Mark, Membership};

/// The lowest key of a machine's own rows. Those start with a lowercase letter, and this crate's with a capital.
pub const FIRST_KEY: &[u8] = b"a";
const APPLIED: u8 = b'A';
const MEMBERSHIP: u8 = b'M';

/// Whether a row with this key is a machine's own, and so the same on every replica at the same entry.
pub fn is_machine_row(key: &[u8]) -> bool {
    key >= FIRST_KEY
}

/// The last entry whose effects would survive a power failure.
pub fn flushed_index(tables: &GroupTables) -> Result<Option<u64>, StorageError> {
    let value = tables.store.get_flushed(Column::Table(Table::State), &tables.group.key(&[APPLIED]))?;
    Ok(value.map(|value| codec::decode::<LogId>(&value)).transpose()?.map(|id| id.index))
}

pub fn read(rows: &PinnedTables) -> Result<Mark, StorageError> {
    let rows: &dyn Tables = rows;
    Ok(Mark { applied: rows.load(&Key::new(APPLIED))?, membership: rows.load(&Key::new(MEMBERSHIP))? })
}

pub fn set(mark: &Mark) -> Vec<Change> {
    mark.applied.map(set_applied).into_iter().chain(mark.membership.as_ref().map(set_membership)).collect()
}

pub fn set_applied(id: LogId) -> Change {
    Change::Put(Table::State, Key::new(APPLIED), codec::encode(&id))
}

pub fn set_membership(membership: &Membership) -> Change {
    Change::Put(Table::State, Key::new(MEMBERSHIP), codec::encode(membership))
}
