//! One group's rows, as its state machine sees them.

use bytes::Bytes;
use millrace_format::{
    GroupId, StorageError,
    tables::{Change, Key, Table, Tables, Visit},
};

use crate::{Column, Logged, Pinned, PinnedTables, Store, Write};

#[derive(Clone)]
pub struct GroupTables {
    pub store: Store,
    pub group: GroupId,
    /// How [`Self::write`] writes.
    pub logged: Logged,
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

    /// The group's rows as they are now, whatever is written later.
    pub fn pin(&self) -> PinnedTables {
        Pinned::new(self.store.clone()).of(self.group)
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
