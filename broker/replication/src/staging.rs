//! A snapshot on the replica's disk, from its first row until it is the replica's state.
//!
//! State rows wait under a prefix of their own. Attributes and data go straight to their places,
//! where nothing refers to them yet. Installing begins by storing the snapshot's mark, and a replica
//! that finds one when it starts finishes the work. A crash keeps a prefix of these writes.
//!
//! A row is staged only together with its attributes and data. So the rows that an interrupted transfer has left need
//! not be sent again, whichever leader sends the next one.

use std::{collections::BTreeMap, sync::Arc};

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
/// Staged like a row, once attributes or data have arrived. Release 0.1 stages rows before their content and never
/// writes this one, so only with it can the staged rows be trusted. Release 0.1 discards it with the rest.
const RESUMABLE: &[u8] = b"R";
const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Staging {
    tables: GroupTables,
    /// Whether the replica has stopped.
    closed: Arc<Mutex<bool>>,
}

/// How far one transfer has come.
#[derive(Default)]
pub struct Intake {
    /// The last key that was offered. Staged rows beyond it are from an earlier transfer.
    offered: Option<Bytes>,
    /// The rows of the last offer that the replica lacks, until they are staged.
    awaited: BTreeMap<Bytes, Bytes>,
    /// How many of the offered rows an earlier transfer had staged.
    pub resumed_rows: u64,
}

impl Staging {
    /// Finishes an install that a crash has interrupted, or discards staged rows that cannot be resumed from. To be
    /// called before the state is read.
    pub fn open(tables: GroupTables) -> Result<Self, StorageError> {
        let staging = Self { tables, closed: Arc::default() };
        match staging.tables.get(Table::State, &Key::new(INSTALLING))? {
            Some(mark) => staging.install(&codec::decode(&mark)?)?,
            None => drop(staging.begin()?),
        }
        Ok(staging)
    }

    /// Takes the lock that must be held while the state is written. Returns `None` once the replica has stopped: Raft
    /// may still hand out entries then, and they must not be written over a replica that is being erased.
    pub fn lock_for_writing(&self) -> Option<MutexGuard<'_, bool>> {
        Some(self.closed.lock()).filter(|closed| !**closed)
    }

    pub fn close(&self) {
        *self.closed.lock() = true;
    }

    /// Whether a transfer has left rows that the next one can use.
    pub fn is_resumable(&self) -> Result<bool, StorageError> {
        Ok(self.tables.get(Table::State, &staged(RESUMABLE))?.is_some())
    }

    pub fn begin(&self) -> Result<Intake, StorageError> {
        if !self.is_resumable()? {
            self.discard()?;
        }
        Ok(Intake::default())
    }

    /// Takes the snapshot's next state rows, which are in order. Gives the indexes of those whose attributes and data the
    /// replica does not have. The content of the offer before must have arrived.
    pub fn offer(&self, intake: &mut Intake, rows: Vec<Row>) -> Result<Vec<u32>, StorageError> {
        let Some((last, _)) = rows.last() else { return Ok(Vec::new()) };
        let is_offered = |row: &Row| rows.binary_search(row).is_ok();
        self.advance(intake, Some(last), is_offered)?;
        let (mut lacks, mut changes) = (Vec::new(), Vec::new());
        for (index, (key, value)) in (0..).zip(rows) {
            if self.tables.get(Table::State, &staged(&key))?.is_some() {
                RarePath::SnapshotResumed.reached();
                intake.resumed_rows += 1;
            } else if self.tables.get(Table::State, &Key(key.to_vec()))?.as_ref() == Some(&value) {
                changes.push(Change::Put(Table::State, staged(&key), value));
            } else {
                lacks.push(index);
                intake.awaited.insert(key, value);
            }
        }
        self.tables.write(changes).map(|()| lacks)
    }

    /// `rows` has all of the attributes and data of each key in it.
    pub fn content(&self, intake: &mut Intake, rows: Vec<(Table, Bytes, Bytes)>) -> Result<(), StorageError> {
        let mut changes = vec![Change::Put(Table::State, staged(RESUMABLE), codec::encode(&()))];
        for (table, key, value) in rows {
            let state = intake.awaited.remove(&key);
            changes.extend(state.map(|state| Change::Put(Table::State, staged(&key), state)));
            changes.push(Change::Put(table, Key(key.into()), value));
        }
        self.tables.write(changes)
    }

    /// Leaves exactly the offered rows staged. To be called once all has arrived.
    pub fn complete(&self, intake: &mut Intake) -> Result<(), StorageError> {
        self.advance(intake, None, |_| false)
    }

    /// Stores the mark, after which even a crash ends with the snapshot installed.
    pub fn begin_install(&self, mark: &Mark) -> Result<(), StorageError> {
        self.tables.write(vec![
            Change::Delete(Table::State, staged(RESUMABLE)),
            Change::Put(Table::State, Key::new(INSTALLING), codec::encode(mark)),
        ])
    }

    /// Replaces the replica's state with the staged rows, and flushes the store.
    pub fn install(&self, mark: &Mark) -> Result<(), StorageError> {
        self.begin_install(mark)?;
        self.for_each(mark::FIRST_KEY, None, &[], |(key, _), changes| {
            if self.tables.get(Table::State, &staged(&key))?.is_none() {
                changes.extend(Table::ALL.map(|table| Change::Delete(table, Key(key.to_vec()))));
            }
            Ok(())
        })?;
        self.for_each(&[STAGED], None, &[STAGED], |(key, value), changes| {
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
        self.drop_staged(&[], None, |_| false)
    }

    /// Stages the awaited rows, which have no content. Then drops what an earlier transfer has staged between the last
    /// offer and the key `last`, unless it `is_offered` again.
    fn advance(
        &self,
        intake: &mut Intake,
        last: Option<&Bytes>,
        is_offered: impl Fn(&Row) -> bool,
    ) -> Result<(), StorageError> {
        let put = |(key, value): Row| Change::Put(Table::State, staged(&key), value);
        self.tables.write(std::mem::take(&mut intake.awaited).into_iter().map(put).collect())?;
        let offered = std::mem::replace(&mut intake.offered, last.cloned());
        let from = offered.map_or(mark::FIRST_KEY.to_vec(), |key| key_after(&key));
        self.drop_staged(&from, last, is_offered)
    }

    /// Drops the staged rows with keys from `from` to `last`, but for those to `keep`.
    fn drop_staged(
        &self,
        from: &[u8],
        last: Option<&Bytes>,
        keep: impl Fn(&Row) -> bool,
    ) -> Result<(), StorageError> {
        let Some(_writing) = self.lock_for_writing() else { return Ok(()) };
        let last = last.map(|last| staged(last));
        self.for_each(&staged(from).0, last.as_ref(), &[STAGED], |(key, value), changes| {
            if keep(&(key.slice(1..), value)) {
                return Ok(());
            }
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

    /// Visits the state rows under `prefix` with keys from `from` to `last`, and writes the changes of each page of them.
    fn for_each(
        &self,
        from: &[u8],
        last: Option<&Key>,
        prefix: &[u8],
        mut visit: impl FnMut(Row, &mut Vec<Change>) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        let mut from = from.to_vec();
        loop {
            let mut rows = self.tables.pin().page(prefix, &from, PAGE_BYTES)?;
            rows.retain(|(key, _)| last.is_none_or(|last| **key <= *last.0));
            let Some((end, _)) = rows.last() else { return Ok(()) };
            from = key_after(end);
            let mut changes = Vec::new();
            rows.into_iter().try_for_each(|row| visit(row, &mut changes))?;
            self.tables.write(changes)?;
        }
    }
}

/// The lowest key that is greater than `key`.
pub fn key_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

fn staged(key: &[u8]) -> Key {
    Key::new(STAGED).bytes(key)
}
