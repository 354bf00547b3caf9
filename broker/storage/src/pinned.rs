//! A store's rows as they were at one moment, kept for longer than one call.

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use millrace_format::{
    GroupId, StorageError,
    tables::{Key, Table, Tables, Visit},
};
use self_cell::self_cell;

use crate::{Column, Snapshot, Store};

type Borrowed<'a> = Box<dyn Snapshot + 'a>;

self_cell! {
    struct Owned {
        owner: Store,
        #[covariant]
        dependent: Borrowed,
    }
}

/// A cheap handle. While one exists, the store keeps the space of these rows, even if they are deleted.
#[derive(Clone)]
pub struct Pinned(Arc<Owned>);

/// One group's part of [`Pinned`] rows. What is read through it stays out of the cache.
pub struct PinnedTables {
    rows: Pinned,
    group: GroupId,
}

impl Pinned {
    pub fn new(store: Store) -> Self {
        Self(Arc::new(Owned::new(store, Store::snapshot)))
    }

    pub fn of(&self, group: GroupId) -> PinnedTables {
        PinnedTables { rows: self.clone(), group }
    }
}

impl PinnedTables {
    /// About `bytes` of the state rows under `prefix` whose key is at least `from`, each as its key and value.
    pub fn page(
        &self,
        prefix: &[u8],
        from: &[u8],
        bytes: usize,
    ) -> Result<Vec<(Bytes, Bytes)>, StorageError> {
        let (mut rows, mut size) = (Vec::new(), 0);
        let mut add = |key: &[u8], value: &[u8]| {
            size += key.len() + value.len();
            rows.push((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
            Ok(if size < bytes { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        self.scan(Table::State, &Key(prefix.to_vec()), &Key(from.to_vec()), &mut add)?;
        Ok(rows)
    }
}

impl Tables for PinnedTables {
    fn get(&self, table: Table, key: &Key) -> Result<Option<Bytes>, StorageError> {
        let value = self.rows.0.borrow_dependent().get(Column::Table(table), &self.group.key(&key.0));
        Ok(self.rows.0.borrow_owner().watched(value)?.map(Bytes::from))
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
        let (store, snapshot) = (self.rows.0.borrow_owner(), self.rows.0.borrow_dependent());
        store.watched_scan(&mut visit, |visit| snapshot.scan(Column::Table(table), &prefix, &from, visit))
    }
}
