//! An open RocksDB, which the writer's thread shares with every other.

use std::{path::Path, time::Instant};

use millrace_format::{StorageError, codec};
use parking_lot::RwLock;
use prometheus_client::metrics::histogram::Histogram;
use rocksdb::{ColumnFamily, DB, WriteBatch, WriteOptions};

use super::{
    errors::{classify, would_wait},
    options::{self, Caches},
    witness::{self, Witness},
};
use crate::{
    Column, Logged, Space, Tuning, Write, engine::sync_histogram, shortfall::Mark, threads::in_place,
};

pub struct Database {
    pub rocks: DB,
    pub caches: Caches,
    pub witness: Witness,
    pub syncs: Histogram,
    /// Held for writing around each write to the write-ahead log. RocksDB queues other writes behind such a write, so
    /// they would wait for the disk too.
    logging: RwLock<()>,
}

impl Database {
    pub fn open(dir: &Path, tuning: Tuning) -> Result<Self, StorageError> {
        let (witness, caches) = (Witness::open(dir)?, Caches::new(tuning));
        let rocks = options::open(dir, tuning, &caches, |rocks| Ok(witness.vouches_for(last_mark(rocks)?)))?;
        witness.resume(last_mark(&rocks)?)?;
        Ok(Self { rocks, caches, witness, syncs: sync_histogram(), logging: RwLock::new(()) })
    }

    pub fn column(&self, column: Column) -> &ColumnFamily {
        self.rocks.cf_handle(options::name(column)).expect("every column family is opened at the start")
    }

    pub fn add(&self, batch: &mut WriteBatch, writes: &[Write]) {
        for write in writes {
            match write {
                Write::Put(column, key, value) => batch.put_cf(self.column(*column), key, value),
                Write::Delete(column, key) => batch.delete_cf(self.column(*column), key),
                Write::DeleteRange(column, from, to) => batch.delete_range_cf(self.column(*column), from, to),
            }
        }
    }

    /// Leaves the runtime's thread only if it may have to wait.
    pub fn write(&self, writes: &[Write], logged: Logged) -> Result<(), StorageError> {
        let write = |may_wait: bool| {
            let (mut batch, mut options) = (WriteBatch::default(), WriteOptions::default());
            self.add(&mut batch, writes);
            options.disable_wal(logged == Logged::No);
            options.set_no_slowdown(!may_wait);
            self.rocks.write_opt(batch, &options)
        };
        let at_once = self.logging.try_read().filter(|_| logged == Logged::No).map(|_unlogged| write(false));
        let outcome = at_once.filter(|outcome| !would_wait(outcome)).unwrap_or_else(|| {
            in_place(|| {
                let _logging = (logged == Logged::Yes).then(|| self.logging.write());
                write(true)
            })
        });
        outcome.map_err(classify)
    }

    pub fn commit(&self, mut batch: WriteBatch) -> Result<(), StorageError> {
        let (start, mark) = (Instant::now(), self.witness.next_mark());
        batch.put(witness::ROW, codec::encode(&mark));
        // Syncing apart from the write leaves RocksDB open to the state machines meanwhile.
        let logging = self.logging.write();
        let written = self.rocks.write(batch);
        drop(logging);
        let result = written.and_then(|()| self.rocks.flush_wal(true));
        self.syncs.observe(start.elapsed().as_secs_f64());
        result.map_err(classify)?;
        self.witness.note(mark)
    }

    pub fn flush(&self) -> Result<(), StorageError> {
        let columns = Column::ALL.map(|column| self.column(column));
        self.rocks.flush_cfs_opt(&columns, &Default::default()).map_err(classify)?;
        self.witness.sync()
    }
}

/// The space of the file system that holds `dir`.
pub fn space(dir: &Path) -> Result<Space, StorageError> {
    let volume =
        rustix::fs::statvfs(dir).map_err(|error| StorageError::Io(format!("{}: {error}", dir.display())))?;
    let bytes = |blocks: u64| blocks.saturating_mul(volume.f_frsize);
    Ok(Space { available: bytes(volume.f_bavail), total: bytes(volume.f_blocks) })
}

fn last_mark(rocks: &DB) -> Result<Mark, StorageError> {
    rocks.get(witness::ROW).map_err(classify)?.map_or(Ok(Mark::default()), |row| codec::decode(&row))
}
