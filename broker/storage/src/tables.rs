//! One group's rows, as its state machine sees them.

use std::ops::ControlFlow;

use bytes::Bytes;
use millrace_format::{
    GroupId, StorageError,
    tables::{Change, Key, Table, Tables, Visit},
};

use crate::{Column, Logged, Snapshot, Store, Write};

#[derive(Clone)]
pub struct GroupTables {
    pub store: Store,
    pub group: GroupId,
    /// How [`Self::write`] writes.
    pub logged: Logged,
}

/// A group's rows as they were at one moment. What is read through it stays out of the cache.
pub struct Frozen<'a> {
    tables: &'a GroupTables,
    snapshot: Box<dyn Snapshot + 'a>,
}

impl GroupTables {
    /// The group's rows, whose writes skip the write-ahead log.
    pub fn new(store: Store, group: GroupId) -> Self {
        Self { store, group, logged: Logged::No }
    }

    /// Writes the changes together, without a sync.
    pub fn write(&self, changes: Vec<Change>) -> Result<(), StorageError> {
        let write = |change| match change {
            Change::Put(table, key, value) => Write::Put(Column::Table(table), self.group.key(&key.0), value),
            Change::Delete(table, key) => Write::Delete(Column::Table(table), self.group.key(&key.0)),
            Change::DeletePrefix(table, key) => {
                Write::delete_prefix(Column::Table(table), self.group.key(&key.0))
            }
        };
        self.store.write(changes.into_iter().map(write).collect(), self.logged)
    }

    pub fn freeze(&self) -> Frozen<'_> {
        Frozen { tables: self, snapshot: self.store.snapshot() }
    }

    /// Deletes all that the node has of the group, its log and vote included.
    pub async fn erase(&self) -> Result<(), StorageError> {
        let columns = Table::ALL.map(Column::Table).into_iter().chain([Column::Raft]);
        self.store
            .commit(columns.map(|column| Write::delete_prefix(column, self.group.key(&[]))).collect())
            .await
    }
}

impl Tables for GroupTables {
    fn get(&self, table: Table, key: &Key) -> Result<Option<Bytes>, StorageError> {
        Ok(self.store.get(Column::Table(table), &self.group.key(&key.0))?.map(Bytes::from))
    }

    fn get_sorted(&self, keys: &[&Key]) -> Result<Vec<Option<Bytes>>, StorageError> {
        let keys = Vec::from_iter(keys.iter().map(|key| self.group.key(&key.0)));
        self.store.get_sorted(Column::Table(Table::State), &keys)
    }

    fn scan(
        &self,
        table: Table,
        prefix: &Key,
        from: &Key,
        visit: &mut Visit<'_>,
    ) -> Result<(), StorageError> {
        let (prefix, from) = (self.group.key(&prefix.0), self.group.key(&from.0));
        let mut visit = |key: &[u8], value: &[u8]| visit(&key[GroupId::PREFIX_BYTES..], value);
        self.store.scan(Column::Table(table), &prefix, &from, &mut visit)
    }
}

impl Frozen<'_> {
    pub fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>, StorageError> {
        let value = self.snapshot.get(Column::Table(table), &self.tables.group.key(key));
        Ok(self.tables.store.watched(value)?.map(Bytes::from))
    }

    /// About `bytes` of the state rows under `prefix` whose key is at least `from`, each as its key and value.
    pub fn page(
        &self,
        prefix: &[u8],
        from: &[u8],
        bytes: usize,
    ) -> Result<Vec<(Bytes, Bytes)>, StorageError> {
        let (GroupTables { store, group, .. }, mut rows, mut size) = (self.tables, Vec::new(), 0);
        let mut add = |key: &[u8], value: &[u8]| {
            size += key.len() + value.len();
            rows.push((Bytes::copy_from_slice(&key[GroupId::PREFIX_BYTES..]), Bytes::copy_from_slice(value)));
            Ok(if size < bytes { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        let column = Column::Table(Table::State);
        store.watched(self.snapshot.scan(column, &group.key(prefix), &group.key(from), &mut add))?;
        Ok(rows)
    }
}
