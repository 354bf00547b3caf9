//! The handle through which a node uses its [`Engine`]. It records the first failure, keeps the volume's format
//! ahead of its rows, and bounds the threads that wait for the disk.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use bytes::Bytes;
use millrace_format::{
    StorageError, codec,
    tables::{Table, Visit},
};
use prometheus_client::metrics::histogram::Histogram;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{Semaphore, oneshot, watch};

use crate::{
    Column, Content, Disk, Engine, Logged, Shortfall, Snapshot, StoredFormat, Tuning, Volume, Write,
    threads::in_place,
};

/// Reads for callers that may run at once. Each may hold an answer's worth of memory.
const READERS: usize = 8;
/// Groups that may do their own work at once. Each holds a thread while the disk stalls, and the runtime must keep
/// some for its other tasks.
const WORKERS: usize = 64;

/// A cheap handle.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    engine: Box<dyn Engine>,
    format: Arc<StoredFormat>,
    disk: Disk,
    fault: FirstFault,
    /// The bytes that are queued and not yet synced.
    queued: watch::Sender<u64>,
    committed_bytes: AtomicU64,
    /// Counts the deletes of ranges and of message data.
    deletes: AtomicU64,
    readers: Semaphore,
    workers: Semaphore,
}

#[derive(Clone, Default)]
struct FirstFault(watch::Sender<Option<StorageError>>);

impl Store {
    /// Opens the store of messages, or makes it. `memory` is that of the whole process, in bytes. Blocks.
    pub fn open(volume: Arc<dyn Volume>, memory: u64) -> Result<Self, StorageError> {
        let format = StoredFormat::open(volume.clone())?.into();
        Self::open_with(volume, memory, Content::Messages, format)
    }

    /// Opens a store of secrets in `folder`, which is part of this store's volume and shares its format. Blocks.
    pub fn open_keys(&self, folder: Arc<dyn Volume>, memory: u64) -> Result<Self, StorageError> {
        // Makes the folder as 0.1 does, with a format of its own that stays at 1.
        StoredFormat::open(folder.clone())?;
        Self::open_with(folder, memory, Content::Keys, self.format().clone())
    }

    pub fn format(&self) -> &Arc<StoredFormat> {
        &self.0.format
    }

    pub fn disk(&self) -> &Disk {
        &self.0.disk
    }

    /// Runs `work`, which reads messages for a caller, where it may block.
    pub async fn read<T>(&self, work: impl FnOnce() -> Result<T, StorageError>) -> Result<T, StorageError> {
        self.read_briefly(|| in_place(work)).await
    }

    /// Like [`Self::read`], for `work` that takes a few milliseconds at most unless it waits for the disk. It stays on
    /// the runtime's thread until it does.
    pub async fn read_briefly<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.0.readers.acquire().await;
        work()
    }

    /// Like [`Self::read`], for a group's own work, which never waits behind callers.
    pub async fn work<T>(&self, work: impl FnOnce() -> Result<T, StorageError>) -> Result<T, StorageError> {
        self.work_briefly_if(false, work).await
    }

    /// Like [`Self::work`], or like [`Self::read_briefly`] if `work` `is_brief`.
    pub async fn work_briefly_if<T>(&self, is_brief: bool, work: impl FnOnce() -> T) -> T {
        let _turn = self.0.workers.acquire().await;
        if is_brief { work() } else { in_place(work) }
    }

    pub fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        self.watched(self.0.engine.get(column, key))
    }

    /// See [`Engine::get_sorted`].
    pub fn get_sorted(&self, column: Column, keys: &[Vec<u8>]) -> Result<Vec<Option<Bytes>>, StorageError> {
        self.watched(self.0.engine.get_sorted(column, keys))
    }

    /// See [`Engine::get_flushed`].
    pub fn get_flushed(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        self.watched(self.0.engine.get_flushed(column, key))
    }

    /// See [`Engine::scan`]. An error of `visit` is passed on, and is not taken for the store's.
    pub fn scan(
        &self,
        column: Column,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), StorageError> {
        self.watched_scan(visit, |visit| self.0.engine.scan(column, prefix, from, visit))
    }

    /// The value of the last row under `prefix`.
    pub fn last(&self, column: Column, prefix: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        self.watched(self.0.engine.last(column, prefix))
    }

    /// One of the node's own rows.
    pub fn load<T: DeserializeOwned>(&self, name: &[u8]) -> Result<Option<T>, StorageError> {
        self.get(Column::Node, name)?.map(|value| codec::decode(&value)).transpose()
    }

    /// Commits one of the node's own rows.
    pub async fn save(&self, name: &[u8], value: &(impl Serialize + Sync)) -> Result<(), StorageError> {
        self.commit(vec![Write::node_row(name, value)]).await
    }

    /// Queues `writes`, and calls `done` once they are on disk. Calls complete in their order until the first
    /// fault, after which none succeeds.
    pub fn commit_then(
        &self,
        writes: Vec<Write>,
        done: impl FnOnce(Result<(), StorageError>) + Send + 'static,
    ) {
        if let Some(fault) = self.prepare(&writes).err().or_else(|| self.fault()) {
            return done(Err(fault));
        }
        let bytes = writes.iter().map(Write::size).sum::<u64>();
        let (queued, fault) = (self.0.queued.clone(), self.0.fault.clone());
        self.0.committed_bytes.fetch_add(bytes, Relaxed);
        queued.send_if_modified(|queued| {
            *queued += bytes;
            false
        });
        let done = move |outcome: Result<(), _>| {
            queued.send_modify(|queued| *queued -= bytes);
            let outcome = outcome.map_err(|error| fault.record(error));
            done(outcome.and_then(|()| fault.get().map_or(Ok(()), Err)));
        };
        self.0.engine.queue_synced(writes, Box::new(done));
    }

    pub async fn commit(&self, writes: Vec<Write>) -> Result<(), StorageError> {
        let (done, outcome) = oneshot::channel();
        self.commit_then(writes, |result| drop(done.send(result)));
        outcome.await.unwrap_or_else(|_| Err(StorageError::Io("the writer has stopped".into())))
    }

    /// Writes at once, without a sync.
    pub fn write(&self, writes: Vec<Write>, logged: Logged) -> Result<(), StorageError> {
        self.prepare(&writes)?;
        self.watched(self.0.engine.write(writes, logged))
    }

    /// Writes behind all that has been queued. These writes become durable with the next flush, and so
    /// together with all the state that has been written until now. A failure is recorded.
    pub fn write_behind(&self, writes: Vec<Write>) {
        if self.prepare(&writes).is_ok() {
            let fault = self.0.fault.clone();
            let done = move |outcome: Result<(), _>| drop(outcome.map_err(|error| fault.record(error)));
            self.0.engine.queue_unlogged(writes, Box::new(done));
        }
    }

    /// Resolves once fewer than `bytes` are queued.
    pub async fn until_queued_below(&self, bytes: u64) {
        // The sender lives as long as `self`.
        let _ = self.0.queued.subscribe().wait_for(|queued| *queued < bytes).await;
    }

    /// Makes everything that has been written durable. Blocks.
    pub fn flush(&self) -> Result<(), StorageError> {
        self.watched(self.0.engine.flush())
    }

    /// See [`Engine::sweep`]. Blocks.
    pub fn sweep(&self) -> Result<(), StorageError> {
        self.watched(self.0.engine.sweep())
    }

    /// See [`Engine::rewrite`]. Blocks.
    pub fn rewrite(&self) -> Result<bool, StorageError> {
        self.watched(self.0.engine.rewrite())
    }

    /// See [`Engine::resize`].
    pub fn resize(&self, memory: u64) {
        self.0.engine.resize(memory);
    }

    /// See [`Engine::unflushed`].
    pub fn unflushed(&self) -> u64 {
        self.0.engine.unflushed()
    }

    /// See [`Engine::size`].
    pub fn size(&self) -> u64 {
        self.0.engine.size()
    }

    /// The bytes that have been committed, and the deletes of large rows, since the store was opened.
    pub fn activity(&self) -> (u64, u64) {
        (self.0.committed_bytes.load(Relaxed), self.0.deletes.load(Relaxed))
    }

    /// How many seconds each sync took.
    pub fn syncs(&self) -> Histogram {
        self.0.engine.syncs()
    }

    /// See [`Engine::shortfall`].
    pub fn shortfall(&self) -> Option<Shortfall> {
        self.0.engine.shortfall()
    }

    pub fn clear_shortfall(&self) -> Result<(), StorageError> {
        self.0.engine.clear_shortfall()
    }

    /// Records a fault that was found above the store. No later commit succeeds.
    pub fn fail(&self, error: StorageError) -> StorageError {
        self.0.fault.record(error)
    }

    /// The first fault, if there has been one.
    pub fn fault(&self) -> Option<StorageError> {
        self.0.fault.get()
    }

    /// Resolves with the first fault.
    pub async fn failed(&self) -> StorageError {
        let mut faults = self.0.fault.0.subscribe();
        loop {
            if let Some(fault) = faults.borrow_and_update().clone() {
                return fault;
            }
            // The sender lives as long as `self`.
            let _ = faults.changed().await;
        }
    }

    pub(crate) fn snapshot(&self) -> Box<dyn Snapshot + '_> {
        self.0.engine.snapshot()
    }

    /// Records the engine's failure, if `outcome` is one.
    pub(crate) fn watched<T>(&self, outcome: Result<T, StorageError>) -> Result<T, StorageError> {
        outcome.map_err(|error| self.fail(error))
    }

    /// Runs `scan` with `visit`, and records its failure unless that came from `visit`.
    pub(crate) fn watched_scan(
        &self,
        visit: &mut Visit<'_>,
        scan: impl FnOnce(&mut Visit<'_>) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        let mut is_visitors = false;
        let mut visit = |key: &[u8], value: &[u8]| visit(key, value).inspect_err(|_| is_visitors = true);
        let outcome = scan(&mut visit);
        if is_visitors { outcome } else { self.watched(outcome) }
    }

    fn open_with(
        volume: Arc<dyn Volume>,
        memory: u64,
        content: Content,
        format: Arc<StoredFormat>,
    ) -> Result<Self, StorageError> {
        let disk = Disk::open(volume.clone())?;
        Ok(Self(Arc::new(Shared {
            engine: volume.open(Tuning { memory, reserve: disk.reserve, content })?,
            format,
            disk,
            fault: FirstFault::default(),
            queued: watch::Sender::new(0),
            committed_bytes: AtomicU64::new(0),
            deletes: AtomicU64::new(0),
            readers: Semaphore::new(READERS),
            workers: Semaphore::new(WORKERS),
        })))
    }

    /// Raises the volume's format to that of the values in `writes`, and counts their deletes.
    fn prepare(&self, writes: &[Write]) -> Result<(), StorageError> {
        for write in writes {
            match write {
                // Attributes and data have no format byte: their state row says how to read them.
                Write::Put(Column::Node | Column::Raft | Column::Table(Table::State), _, value) => {
                    self.watched(self.0.format.raise(codec::format_of(value)))?;
                }
                Write::DeleteRange(..) | Write::Delete(Column::Table(Table::Data), _) => {
                    self.0.deletes.fetch_add(1, Relaxed);
                }
                Write::Put(..) | Write::Delete(..) => {}
            }
        }
        Ok(())
    }
}

impl FirstFault {
    fn get(&self) -> Option<StorageError> {
        self.0.borrow().clone()
    }

    fn record(&self, error: StorageError) -> StorageError {
        self.0.send_if_modified(|first| first.is_none() && first.replace(error.clone()).is_none());
        error
    }
}
