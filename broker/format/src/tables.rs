//! How a state machine sees storage: ordered rows that it reads, and changes that it asks for.
//!
//! Reads see the rows as they were before the command that is being applied. A command's changes
//! are written together or not at all.

use std::{collections::BTreeMap, ops::ControlFlow};

use bytes::Bytes;
use millrace_api::Format;
use serde::Serialize;

use crate::{StorageError, codec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub enum Table {
    /// Small rows that change often.
    State,
    /// The attributes of chunks and dead letters.
    Attributes,
    /// The message data of chunks and dead letters.
    Data,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::State, Self::Attributes, Self::Data];
}

/// Called with each row's key and value during a scan. `Break` ends the scan.
pub type Visit<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, StorageError> + 'a;

/// The rows of one state machine.
pub trait Tables {
    fn get(&self, table: Table, key: &Key) -> Result<Option<Bytes>, StorageError>;

    /// The state rows under `keys`, which are sorted. That is quicker than one [`Self::get`] for each.
    fn get_sorted(&self, keys: &[&Key]) -> Result<Vec<Option<Bytes>>, StorageError> {
        keys.iter().map(|key| self.get(Table::State, key)).collect()
    }

    /// Visits, in order, the rows under `prefix` whose key is at least `from`.
    fn scan(&self, table: Table, prefix: &Key, from: &Key, visit: &mut Visit<'_>)
    -> Result<(), StorageError>;
}

impl dyn Tables + '_ {
    pub fn load<T: serde::de::DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, StorageError> {
        self.get(Table::State, key)?.map(|value| codec::decode(&value)).transpose()
    }

    /// Like [`Self::load`] for each of `keys`, which may be in any order.
    pub fn load_each<T: serde::de::DeserializeOwned>(
        &self,
        keys: &[Key],
    ) -> Result<Vec<Option<T>>, StorageError> {
        let mut order = Vec::from_iter(0..keys.len());
        order.sort_unstable_by_key(|index| &keys[*index]);
        let found = self.get_sorted(&Vec::from_iter(order.iter().map(|index| &keys[*index])))?;
        let mut values = Vec::from_iter(keys.iter().map(|_| None));
        for (index, value) in order.into_iter().zip(found) {
            values[index] = value.map(|value| codec::decode(&value)).transpose()?;
        }
        Ok(values)
    }

    /// Every state row under `prefix`, with the rest of its key.
    pub fn load_all<T: serde::de::DeserializeOwned>(
        &self,
        prefix: &Key,
    ) -> Result<Vec<(Vec<u8>, T)>, StorageError> {
        let mut rows = Vec::new();
        self.scan(Table::State, prefix, prefix, &mut |key, value| {
            rows.push((key[prefix.0.len()..].to_vec(), codec::decode(value)?));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }
}

/// A row's key. It starts with a letter; numbers are big-endian, so that they sort.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub Vec<u8>);

impl Key {
    pub fn new(letter: u8) -> Self {
        let mut bytes = Vec::with_capacity(24);
        bytes.push(letter);
        Self(bytes)
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    /// The number at the end of a key.
    pub fn last_number(key: &[u8]) -> Result<u64, StorageError> {
        let bytes = key.last_chunk().ok_or_else(|| StorageError::Damaged("a key is too short".into()))?;
        Ok(u64::from_be_bytes(*bytes))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put(Table, Key, Bytes),
    Delete(Table, Key),
    DeletePrefix(Table, Key),
}

#[derive(Debug, Default)]
pub struct Changes(pub Vec<Change>);

impl Changes {
    pub fn save(&mut self, key: Key, value: &impl Serialize) {
        self.save_at_least(Format::V1, key, value);
    }

    /// Like [`Self::save`], for a kind of row that `format` has introduced.
    pub fn save_at_least(&mut self, format: Format, key: Key, value: &impl Serialize) {
        self.0.push(Change::Put(Table::State, key, codec::encode_at_least(format, value)));
    }

    /// The newest format among the state rows that are put.
    pub fn format(&self) -> Format {
        let format = |change: &Change| match change {
            Change::Put(Table::State, _, value) => Some(codec::format_of(value)),
            _ => None,
        };
        self.0.iter().filter_map(format).max().unwrap_or_default()
    }

    pub fn forget(&mut self, key: Key) {
        self.0.push(Change::Delete(Table::State, key));
    }
}

/// Tables in memory, for tests and simulations of the state machines.
#[derive(Clone, Debug, Default)]
pub struct MemoryTables(BTreeMap<(Table, Key), Bytes>);

impl MemoryTables {
    pub fn write(&mut self, changes: Changes) {
        for change in changes.0 {
            match change {
                Change::Put(table, key, value) => drop(self.0.insert((table, key), value)),
                Change::Delete(table, key) => drop(self.0.remove(&(table, key))),
                Change::DeletePrefix(table, prefix) => {
                    self.0.retain(|(t, key), _| *t != table || !key.0.starts_with(&prefix.0));
                }
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Table, &Key, &Bytes)> {
        self.0.iter().map(|((table, key), value)| (*table, key, value))
    }

    pub fn rows(&self, table: Table) -> usize {
        self.0.keys().filter(|(t, _)| *t == table).count()
    }
}

impl Tables for MemoryTables {
    fn get(&self, table: Table, key: &Key) -> Result<Option<Bytes>, StorageError> {
        Ok(self.0.get(&(table, key.clone())).cloned())
    }

    fn scan(
        &self,
        table: Table,
        prefix: &Key,
        from: &Key,
        visit: &mut Visit<'_>,
    ) -> Result<(), StorageError> {
        for ((t, key), value) in self.0.range((table, from.clone())..) {
            if *t != table || !key.0.starts_with(&prefix.0) || visit(&key.0, value)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
