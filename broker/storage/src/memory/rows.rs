//! The rows of all columns.

use std::collections::BTreeMap;

use bytes::Bytes;
use millrace_format::{StorageError, tables::Visit};

use crate::{Column, Write};

#[derive(Clone, Default)]
pub struct Rows {
    columns: BTreeMap<Column, BTreeMap<Vec<u8>, Bytes>>,
    bytes: u64,
}

impl Rows {
    /// The size of all values.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn get(&self, column: Column, key: &[u8]) -> Option<Vec<u8>> {
        Some(self.columns.get(&column)?.get(key)?.to_vec())
    }

    /// The rows under `prefix` whose key is at least `from`.
    pub fn range<'a>(
        &'a self,
        column: Column,
        prefix: &'a [u8],
        from: &[u8],
    ) -> impl Iterator<Item = (&'a Vec<u8>, &'a Bytes)> + use<'a> {
        let rows = self.columns.get(&column).map(|rows| rows.range(from.max(prefix).to_vec()..));
        rows.into_iter().flatten().take_while(move |(key, _)| key.starts_with(prefix))
    }

    pub fn scan(
        &self,
        column: Column,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), StorageError> {
        for (key, value) in self.range(column, prefix, from) {
            if visit(key, value)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    pub fn apply(&mut self, writes: &[Write]) {
        for write in writes {
            let (Write::Put(column, ..) | Write::Delete(column, _) | Write::DeleteRange(column, ..)) = write;
            let rows = self.columns.entry(*column).or_default();
            let freed = match write {
                Write::Put(_, key, value) => {
                    self.bytes += value.len() as u64;
                    rows.insert(key.clone(), value.clone()).map_or(0, |old| old.len())
                }
                Write::Delete(_, key) => rows.remove(key).map_or(0, |old| old.len()),
                Write::DeleteRange(_, from, to) => {
                    rows.extract_if(from.clone()..to.clone(), |_, _| true).map(|(_, old)| old.len()).sum()
                }
            };
            self.bytes -= freed as u64;
        }
    }
}
