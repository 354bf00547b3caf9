//! RocksDB as an [`Engine`].
//!
//! Most reads and writes need only memory, and take less time than a change of threads. So each is first tried on the
//! caller's thread, forbidden to wait for the disk, and only if that fails is it repeated [`in_place`].

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use millrace_format::{StorageError, tables::Visit};
use prometheus_client::metrics::histogram::Histogram;
use rocksdb::{DBRawIterator, PrefixRange, ReadOptions, ReadTier};

use super::{
    database::Database,
    errors::{classify, would_wait},
    writer::{Job, Writer},
};
use crate::{Column, Done, Engine, Logged, Shortfall, Snapshot, Tuning, Write, threads::in_place};

/// Fewer keys are read one by one, which needs no change of threads.
const BATCHED_FROM: usize = 32;

pub struct Rocks {
    // Dropped first: the writer's thread ends, and lets go of the database, before this handle does.
    writer: Writer,
    db: Arc<Database>,
}

struct RocksSnapshot<'a> {
    db: &'a Database,
    snapshot: rocksdb::Snapshot<'a>,
}

impl Rocks {
    pub fn open(dir: &Path, tuning: Tuning) -> Result<Self, StorageError> {
        let db = Arc::new(Database::open(dir, tuning)?);
        Ok(Self { writer: Writer::spawn(db.clone())?, db })
    }

    fn cursor(&self, column: Column, prefix: &[u8]) -> DBRawIterator<'_> {
        self.db.rocks.raw_iterator_cf_opt(self.db.column(column), within(prefix, ReadOptions::default()))
    }
}

impl Engine for Rocks {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        let (rocks, column) = (&self.db.rocks, self.db.column(column));
        let cached = rocks.get_cf_opt(column, key, &from_memory());
        if would_wait(&cached) { in_place(|| rocks.get_cf(column, key)) } else { cached }.map_err(classify)
    }

    fn get_sorted(&self, column: Column, keys: &[Vec<u8>]) -> Result<Vec<Option<Bytes>>, StorageError> {
        if keys.len() < BATCHED_FROM {
            return keys.iter().map(|key| Ok(self.get(column, key)?.map(Bytes::from))).collect();
        }
        // Never tried from memory first: for a block that is not cached, RocksDB's batched read gives an empty value.
        let (rocks, column) = (&self.db.rocks, self.db.column(column));
        let found = in_place(|| rocks.batched_multi_get_cf(column, keys, true));
        found
            .into_iter()
            .map(|value| Ok(value.map_err(classify)?.map(|value| Bytes::copy_from_slice(&value))))
            .collect()
    }

    fn get_flushed(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        let mut options = ReadOptions::default();
        options.set_read_tier(ReadTier::Persisted);
        self.db.rocks.get_cf_opt(self.db.column(column), key, &options).map_err(classify)
    }

    fn scan(
        &self,
        column: Column,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), StorageError> {
        let mut cursor =
            self.db.rocks.raw_iterator_cf_opt(self.db.column(column), within(prefix, from_memory()));
        let mut resume_at = from.to_vec();
        cursor.seek(from);
        while let Some((key, value)) = cursor.item() {
            if visit(key, value)?.is_break() {
                return Ok(());
            }
            // The lowest key after this one.
            resume_at.clear();
            resume_at.extend(key.iter().chain([&0]));
            cursor.next();
        }
        match cursor.status() {
            end if would_wait(&end) => in_place(|| walk(self.cursor(column, prefix), &resume_at, visit)),
            end => end.map_err(classify),
        }
    }

    fn last(&self, column: Column, prefix: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        let mut cursor = self.cursor(column, prefix);
        cursor.seek_to_last();
        cursor.status().map_err(classify).map(|()| cursor.value().map(<[u8]>::to_vec))
    }

    fn snapshot(&self) -> Box<dyn Snapshot + '_> {
        Box::new(RocksSnapshot { db: &self.db, snapshot: self.db.rocks.snapshot() })
    }

    fn write(&self, writes: Vec<Write>, logged: Logged) -> Result<(), StorageError> {
        self.db.write(&writes, logged)
    }

    fn queue_synced(&self, writes: Vec<Write>, done: Done) {
        self.writer.submit(Job { writes, logged: Logged::Yes, done });
    }

    fn queue_unlogged(&self, writes: Vec<Write>, done: Done) {
        self.writer.submit(Job { writes, logged: Logged::No, done });
    }

    fn flush(&self) -> Result<(), StorageError> {
        self.db.flush()
    }

    fn sweep(&self) -> Result<(), StorageError> {
        self.db.sweep()
    }

    fn rewrite(&self) -> Result<bool, StorageError> {
        self.db.rewrite()
    }

    fn resize(&self, memory: u64) {
        self.db.caches.resize(memory);
    }

    fn unflushed(&self) -> u64 {
        self.db.unflushed()
    }

    fn size(&self) -> u64 {
        self.db.size()
    }

    fn syncs(&self) -> Histogram {
        self.db.syncs.clone()
    }

    fn shortfall(&self) -> Option<Shortfall> {
        self.db.witness.shortfall()
    }

    fn clear_shortfall(&self) -> Result<(), StorageError> {
        self.db.witness.clear_shortfall()
    }
}

impl Snapshot for RocksSnapshot<'_> {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        self.snapshot.get_cf_opt(self.db.column(column), key, uncached()).map_err(classify)
    }

    fn scan(
        &self,
        column: Column,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), StorageError> {
        walk(
            self.snapshot.raw_iterator_cf_opt(self.db.column(column), within(prefix, uncached())),
            from,
            visit,
        )
    }
}

fn walk(mut cursor: DBRawIterator<'_>, from: &[u8], visit: &mut Visit<'_>) -> Result<(), StorageError> {
    cursor.seek(from);
    while let Some((key, value)) = cursor.item() {
        if visit(key, value)?.is_break() {
            break;
        }
        cursor.next();
    }
    // A cursor that has failed looks like one that has reached the end.
    cursor.status().map_err(classify)
}

fn within(prefix: &[u8], mut options: ReadOptions) -> ReadOptions {
    options.set_iterate_range(PrefixRange(prefix));
    options
}

fn from_memory() -> ReadOptions {
    let mut options = ReadOptions::default();
    options.set_read_tier(ReadTier::BlockCache);
    options
}

fn uncached() -> ReadOptions {
    let mut options = ReadOptions::default();
    options.fill_cache(false);
    options
}
