//! A snapshot on the replica's disk, from its first row until it is the replica's state.
//!
//! State rows wait under a prefix of their own. Attributes and data go straight to their places,
//! where nothing refers to them yet. Installing begins by storing the snapshot's mark, and a replica
//! that finds one when it starts finishes the work. A crash keeps a prefix of these writes.

use std::sync::Arc;

use bytes::Bytes;
use millrace_format::{
    StorageError, codec,
    tables::{Change, Key, Table, Tables},
};
use millrace_probes::RarePath;
use millrace_storage::GroupTables;
use parking_lot::{Mutex, MutexGuard};

use crate::{call::Row, mark, stored::Mark};

const STAGED: u8 = b'S';
const INSTALLING: u8 = b'I';
const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Staging {
    tables: GroupTables,
    /// Whether the replica has stopped.
    closed: Arc<Mutex<bool>>,
}

impl Staging {
    /// Finishes an install, or discards a transfer, that a crash has interrupted. To be called
    /// before the state is read.
    pub fn open(tables: GroupTables) -> Result<Self, StorageError> {
        let staging = Self { tables, closed: Arc::default() };
        match staging.tables.get(Table::State, &Key::new(INSTALLING))? {
            Some(mark) => staging.install(&codec::decode(&mark)?)?,
            None => staging.discard()?,
        }
        Ok(staging)
    }

    /// Takes the lock that must be held while the state is written. Returns `None` once the replica has stopped: Raft
    /// may still hand out entries then, and they must not be written over a replica that is being erased.
    pub fn hold_still(&self) -> Option<MutexGuard<'_, bool>> {
        Some(self.closed.lock()).filter(|closed| !**closed)
    }

    pub fn close(&self) {
        *self.closed.lock() = true;
    }

    /// Stages state rows, and gives the indexes of those that the replica does not have.
    pub fn offer(&self, rows: Vec<Row>) -> Result<Vec<u32>, StorageError> {
        let (mut lacks, mut changes) = (Vec::new(), Vec::new());
        for (index, (key, value)) in (0..).zip(rows) {
            if self.tables.get(Table::State, &Key(key.to_vec()))?.as_ref() != Some(&value) {
                lacks.push(index);
            }
            changes.push(Change::Put(Table::State, staged(&key), value));
        }
        self.tables.write(changes).map(|()| lacks)
    }

    pub fn content(&self, rows: Vec<(Table, Bytes, Bytes)>) -> Result<(), StorageError> {
        self.tables.write(
            rows.into_iter().map(|(table, key, value)| Change::Put(table, Key(key.into()), value)).collect(),
        )
    }

    /// Stores the mark, after which even a crash ends with the snapshot installed.
    pub fn begin_install(&self, mark: &Mark) -> Result<(), StorageError> {
        self.tables.write(vec![Change::Put(Table::State, Key::new(INSTALLING), codec::encode(mark))])
    }

    /// Replaces the replica's state with the staged rows, and flushes the store.
    pub fn install(&self, mark: &Mark) -> Result<(), StorageError> {
        self.begin_install(mark)?;
        self.for_each(mark::FIRST_KEY, &[], |(key, _), changes| {
            if self.tables.get(Table::State, &staged(&key))?.is_none() {
                changes.extend(Table::ALL.map(|table| Change::Delete(table, Key(key.to_vec()))));
            }
            Ok(())
        })?;
        self.for_each(&[STAGED], &[STAGED], |(key, value), changes| {
            changes.push(Change::Put(Table::State, Key(key[1..].to_vec()), value));
            Ok(())
        })?;
        let mut changes = mark::set(mark);
        changes.push(Change::Delete(Table::State, Key::new(INSTALLING)));
        changes.push(Change::DeletePrefix(Table::State, Key::new(STAGED)));
        self.tables.write(changes)?;
        self.tables.store.flush()
    }

    /// Drops the staged rows, and the attributes and data that only they refer to.
    pub fn discard(&self) -> Result<(), StorageError> {
        let Some(_still) = self.hold_still() else { return Ok(()) };
        self.for_each(&[STAGED], &[STAGED], |(key, _), changes| {
            RarePath::SnapshotDiscarded.reached();
            let live = Key(key[1..].to_vec());
            if self.tables.get(Table::State, &live)?.is_none() {
                changes.extend(
                    [Table::Attributes, Table::Data].map(|table| Change::Delete(table, live.clone())),
                );
            }
            changes.push(Change::Delete(Table::State, Key(key.into())));
            Ok(())
        })
    }

    /// Visits the state rows under `prefix`, and writes the changes of each page of them.
    fn for_each(
        &self,
        from: &[u8],
        prefix: &[u8],
        mut visit: impl FnMut(Row, &mut Vec<Change>) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        let mut from = from.to_vec();
        loop {
            let rows = self.tables.freeze().page(prefix, &from, PAGE_BYTES)?;
            let Some((last, _)) = rows.last() else { return Ok(()) };
            from = [last, &[0][..]].concat();
            let mut changes = Vec::new();
            rows.into_iter().try_for_each(|row| visit(row, &mut changes))?;
            self.tables.write(changes)?;
        }
    }
}

fn staged(key: &[u8]) -> Key {
    Key::new(STAGED).bytes(key)
}
