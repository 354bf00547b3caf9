//! One RocksDB for all of a node's Raft groups.
//!
//! Raft logs and votes go through the [`writer`], which syncs them. What a Raft log can rebuild skips
//! the WAL and reaches the disk with the next flush, which is atomic across column families. A log
//! must therefore never be purged durably beyond the state that has been flushed.

mod disk;
mod format;
mod keys;
mod options;
mod sweep;
mod tables;
mod witness;
mod writer;

use std::{
    path::Path,
    sync::{Arc, atomic::AtomicU64},
};

use disk::Disk;
pub use format::FormatFile;
pub use keys::{Column, GroupId, REPLICA};
use millrace_core::tables::StorageError;
use options::Content;
use prometheus_client::metrics::histogram::Histogram;
use rocksdb::{ColumnFamily, DB, DBRawIterator, ReadOptions, ReadTier};
pub use tables::{Frozen, GroupTables};
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::{Semaphore, oneshot, watch},
};
use witness::Witness;
pub use witness::{FILE as WITNESS_FILE, Shortfall};
pub use writer::Write;
use writer::Writer;

/// Each may hold an answer's worth of memory.
const READERS: usize = 8;
/// Each holds a thread while the disk stalls, and the runtime must keep some for its other tasks.
const WORKERS: usize = 64;

/// A cheap handle.
#[derive(Clone)]
pub struct Store {
    // Dropped first: the writer's thread ends, and lets go of the database, before the last handle does.
    writer: Arc<Writer>,
    db: Arc<Db>,
}

struct Db {
    rocks: DB,
    format: Arc<FormatFile>,
    fault: watch::Sender<Option<StorageError>>,
    disk: Disk,
    witness: Witness,
    /// The bytes that wait for the writer.
    queued: watch::Sender<u64>,
    committed_bytes: AtomicU64,
    deletes: AtomicU64,
    syncs: Histogram,
    readers: Semaphore,
    workers: Semaphore,
}

impl Store {
    pub fn open(dir: &Path, memory: u64) -> Result<Self, StorageError> {
        Self::open_with(dir, memory, Content::Messages, FormatFile::open(dir)?.into())
    }

    /// Opens the store of erasure keys in `dir`, which is below this store's directory and shares its format.
    pub fn open_keys(&self, dir: &Path, memory: u64) -> Result<Self, StorageError> {
        // Makes the directory as 0.1 does. The file in it stays at format 1.
        FormatFile::open(dir)?;
        Self::open_with(dir, memory, Content::Keys, self.format().clone())
    }

    fn open_with(
        dir: &Path,
        memory: u64,
        content: Content,
        format: Arc<FormatFile>,
    ) -> Result<Self, StorageError> {
        let disk = Disk::open(dir)?;
        let witness = Witness::open(dir)?;
        let rocks =
            options::open(dir, memory, &disk, content, |rocks| Ok(witness.vouches_for(last_mark(rocks)?)))?;
        witness.resume(last_mark(&rocks)?)?;
        let (fault, committed_bytes, deletes) = Default::default();
        let db = Arc::new(Db {
            rocks,
            format,
            fault,
            disk,
            witness,
            queued: watch::Sender::new(0),
            committed_bytes,
            deletes,
            syncs: crate::metrics::durations(),
            readers: Semaphore::new(READERS),
            workers: Semaphore::new(WORKERS),
        });
        Ok(Self { writer: Arc::new(Writer::spawn(db.clone())?), db })
    }

    pub fn format(&self) -> &Arc<FormatFile> {
        &self.db.format
    }

    pub fn disk(&self) -> &Disk {
        &self.db.disk
    }

    /// What the store had lost when it was opened, until that has been mended.
    pub fn shortfall(&self) -> Option<Shortfall> {
        self.db.witness.shortfall()
    }

    pub fn clear_shortfall(&self) -> Result<(), StorageError> {
        self.db.witness.clear_shortfall()
    }

    /// Resolves once fewer than `bytes` wait for the writer.
    pub async fn until_queued_below(&self, bytes: u64) {
        // The sender lives as long as `self`.
        let _ = self.db.queued.subscribe().wait_for(|queued| *queued < bytes).await;
    }

    pub fn syncs(&self) -> &Histogram {
        &self.db.syncs
    }

    /// Runs `work`, which reads messages for a caller, where it may block.
    pub async fn read<T>(&self, work: impl FnOnce() -> Result<T, StorageError>) -> Result<T, StorageError> {
        let _turn = self.db.readers.acquire().await;
        in_place(work)
    }

    /// Like [`Self::read`], for a group's own work, which never waits behind callers.
    pub async fn work<T>(&self, work: impl FnOnce() -> Result<T, StorageError>) -> Result<T, StorageError> {
        let _turn = self.db.workers.acquire().await;
        in_place(work)
    }

    pub fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        self.db.rocks.get_cf(self.db.column(column), key).map_err(|error| self.db.fail(&error))
    }

    /// Like `get`, but blind to whatever a power failure would lose.
    pub fn get_flushed(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        let mut options = ReadOptions::default();
        options.set_read_tier(ReadTier::Persisted);
        self.db.rocks.get_cf_opt(self.db.column(column), key, &options).map_err(|error| self.db.fail(&error))
    }

    /// A cursor over the keys under `prefix`. Pass it to [`Self::finish`] when done.
    pub fn cursor(&self, column: Column, prefix: &[u8]) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(rocksdb::PrefixRange(prefix));
        self.db.rocks.raw_iterator_cf_opt(self.db.column(column), options)
    }

    /// Tells a cursor that reached the end from one that failed.
    pub fn finish(&self, cursor: DBRawIterator<'_>) -> Result<(), StorageError> {
        cursor.status().map_err(|error| self.db.fail(&error))
    }

    /// Queues `writes`, and calls `done` once they are on disk. Calls complete in their order.
    pub fn commit_then(
        &self,
        writes: Vec<Write>,
        done: impl FnOnce(Result<(), StorageError>) + Send + 'static,
    ) {
        let (bytes, queued) = (writes.iter().map(Write::size).sum::<u64>(), self.db.queued.clone());
        queued.send_if_modified(|queued| {
            *queued += bytes;
            false
        });
        let done = move |result| {
            queued.send_modify(|queued| *queued -= bytes);
            done(result);
        };
        self.writer.submit(writes, Box::new(done));
    }

    pub async fn commit(&self, writes: Vec<Write>) -> Result<(), StorageError> {
        let (done, outcome) = oneshot::channel();
        self.commit_then(writes, |result| drop(done.send(result)));
        outcome.await.unwrap_or_else(|_| Err(StorageError::Io("the writer has stopped".into())))
    }

    /// Writes at once, without a sync. With `wal`, the next commit makes these writes durable too.
    pub fn write(&self, writes: Vec<Write>, wal: bool) -> Result<(), StorageError> {
        self.db.write(writes, wal)
    }

    /// Writes behind all that has been queued. These writes become durable with the next flush, and so
    /// together with all the state that has been written until now.
    pub fn write_behind(&self, writes: Vec<Write>) {
        self.writer.submit_unlogged(writes);
    }

    /// Makes everything that has been written durable. Blocks.
    pub fn flush(&self) -> Result<(), StorageError> {
        let columns = Column::ALL.map(|column| self.db.column(column));
        self.db.rocks.flush_cfs_opt(&columns, &Default::default()).map_err(|error| self.db.fail(&error))?;
        self.db.witness.sync()
    }

    /// Records a fault that was found above RocksDB.
    pub fn fail(&self, error: StorageError) -> StorageError {
        self.db.record(error)
    }

    pub fn fault(&self) -> Option<StorageError> {
        self.db.fault.borrow().clone()
    }

    /// Resolves with the first fault.
    pub async fn failed(&self) -> StorageError {
        let mut faults = self.db.fault.subscribe();
        loop {
            if let Some(fault) = faults.borrow_and_update().clone() {
                return fault;
            }
            // The sender lives as long as `self`.
            let _ = faults.changed().await;
        }
    }
}

impl Db {
    fn column(&self, column: Column) -> &ColumnFamily {
        self.rocks.cf_handle(column.name()).expect("every column family is opened at the start")
    }

    fn fail(&self, error: &rocksdb::Error) -> StorageError {
        self.record(classify(error))
    }

    fn record(&self, error: StorageError) -> StorageError {
        self.fault.send_if_modified(|first| first.is_none() && first.replace(error.clone()).is_none());
        error
    }
}

fn last_mark(rocks: &DB) -> Result<witness::Mark, StorageError> {
    let row = rocks.get(witness::ROW).map_err(|error| classify(&error))?;
    row.map_or(Ok(Default::default()), |row| millrace_core::codec::decode(&row))
}

fn classify(error: &rocksdb::Error) -> StorageError {
    match error.kind() {
        rocksdb::ErrorKind::Corruption => StorageError::Damaged(error.to_string()),
        // A file that the manifest names is gone or too short.
        _ if ["No such file", "Size mismatch"].iter().any(|sign| error.as_ref().contains(sign)) => {
            StorageError::Damaged(error.to_string())
        }
        _ => StorageError::Io(error.to_string()),
    }
}

/// Runs work that is mostly quick, but may wait for the disk, without the two changes of thread that
/// [`blocking`] costs. Other tasks move to another thread meanwhile; the rest of the caller's own task waits.
fn in_place<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => work(),
        _ => tokio::task::block_in_place(work),
    }
}

/// Runs work that may wait for the disk on a thread that may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StorageError> + Send + 'static,
) -> Result<T, StorageError> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(StorageError::Io(error.to_string())))
}
