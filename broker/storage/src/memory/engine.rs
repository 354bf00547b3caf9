//! An open store on a [`MemoryVolume`](super::MemoryVolume).

use std::sync::Arc;

use millrace_format::{StorageError, tables::Visit};
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::mpsc;

use super::{
    files::{Device, Files, Syncs},
    rows::Rows,
};
use crate::{Column, Done, Engine, Logged, Shortfall, Snapshot, Write, engine::sync_histogram};

type Job = (Vec<Write>, Logged, Done);

pub struct MemoryEngine {
    open: Opening,
    jobs: mpsc::UnboundedSender<Job>,
}

/// One process's use of one store.
#[derive(Clone)]
struct Opening {
    device: Arc<Mutex<Device>>,
    folder: String,
    number: u64,
}

impl MemoryEngine {
    pub fn open(device: Arc<Mutex<Device>>, folder: String) -> Self {
        let number = {
            let mut device = device.lock();
            let files = device.stores.entry(folder.clone()).or_default();
            files.has_store = true;
            files.recover();
            files.opening
        };
        let (open, (jobs, queue)) = (Opening { device, folder, number }, mpsc::unbounded_channel());
        tokio::spawn(open.clone().write_queued(queue));
        Self { open, jobs }
    }

    fn queue(&self, job: Job) {
        if let Err(mpsc::error::SendError((.., done))) = self.jobs.send(job) {
            done(Err(StorageError::Io("the writer has stopped".into())));
        }
    }

    /// The lock is not held meanwhile, so that a scan's visitor may read too.
    fn rows(&self) -> Result<Arc<Rows>, StorageError> {
        self.open.with(|files| files.current.clone())
    }
}

impl Opening {
    fn with<T>(&self, work: impl FnOnce(&mut Files) -> T) -> Result<T, StorageError> {
        let mut device = self.device.lock();
        let files = device.stores.get_mut(&self.folder).filter(|files| files.opening == self.number);
        files.map(work).ok_or_else(|| StorageError::Io("the store has been closed".into()))
    }

    fn write(&self, writes: Vec<Write>, logged: Logged) -> Result<(), StorageError> {
        let flush_bytes = self.device.lock().flush_bytes;
        let is_due = self.with(|files| {
            files.write(writes, logged);
            files.unflushed_bytes >= flush_bytes
        })?;
        if is_due { self.flush() } else { Ok(()) }
    }

    fn flush(&self) -> Result<(), StorageError> {
        self.check_syncs().and_then(|()| self.with(Files::flush))
    }

    fn check_syncs(&self) -> Result<(), StorageError> {
        match self.device.lock().syncs {
            Syncs::Within(_) => Ok(()),
            Syncs::Failing => Err(StorageError::Io("IO error: the disk fails".into())),
        }
    }

    async fn sync(&self) -> Result<(), StorageError> {
        let time = match &mut *self.device.lock() {
            Device { syncs: Syncs::Within(longest), random, .. } => longest.mul_f64(random.f64()),
            Device { syncs: Syncs::Failing, .. } => Default::default(),
        };
        tokio::time::sleep(time).await;
        self.check_syncs().and_then(|()| self.with(Files::sync))
    }

    /// Like RocksDB's writer: whatever has arrived is written, then synced once, then answered.
    async fn write_queued(self, mut queue: mpsc::UnboundedReceiver<Job>) {
        let mut outcome = Ok(());
        while let Some(first) = queue.recv().await {
            let (mut waiting, mut unlogged) = (Vec::new(), None);
            for (writes, logged, done) in
                [first].into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok()))
            {
                if logged == Logged::No {
                    unlogged = Some((writes, done));
                    break;
                }
                outcome = outcome.and_then(|()| self.write(writes, logged));
                waiting.push(done);
            }
            if outcome.is_ok() && !waiting.is_empty() {
                outcome = self.sync().await;
            }
            waiting.into_iter().for_each(|done| done(outcome.clone()));
            if let Some((writes, done)) = unlogged {
                outcome = outcome.and_then(|()| self.write(writes, Logged::No));
                done(outcome.clone());
            }
        }
    }
}

impl Engine for MemoryEngine {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        self.open.with(|files| files.current.get(column, key))
    }

    fn get_flushed(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        self.open.with(|files| files.flushed.get(column, key))
    }

    fn scan(
        &self,
        column: Column,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), StorageError> {
        Rows::scan(&*self.rows()?, column, prefix, from, visit)
    }

    fn last(&self, column: Column, prefix: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        Ok(self.rows()?.range(column, prefix, prefix).last().map(|(_, value)| value.to_vec()))
    }

    fn snapshot(&self) -> Box<dyn Snapshot + '_> {
        Box::new(self.rows())
    }

    fn write(&self, writes: Vec<Write>, logged: Logged) -> Result<(), StorageError> {
        self.open.write(writes, logged)
    }

    fn queue_synced(&self, writes: Vec<Write>, done: Done) {
        self.queue((writes, Logged::Yes, done));
    }

    fn queue_unlogged(&self, writes: Vec<Write>, done: Done) {
        self.queue((writes, Logged::No, done));
    }

    fn flush(&self) -> Result<(), StorageError> {
        self.open.flush()
    }

    fn sweep(&self) -> Result<(), StorageError> {
        self.flush()
    }

    fn rewrite(&self) -> Result<bool, StorageError> {
        self.flush().map(|()| true)
    }

    /// It has no caches.
    fn resize(&self, _: u64) {}

    fn unflushed(&self) -> u64 {
        self.open.with(|files| files.unflushed_bytes).unwrap_or(0)
    }

    fn size(&self) -> u64 {
        self.open.with(|files| files.flushed.bytes() + files.unflushed_bytes).unwrap_or(0)
    }

    fn syncs(&self) -> Histogram {
        sync_histogram()
    }

    fn shortfall(&self) -> Option<Shortfall> {
        self.open.with(|files| files.shortfall).ok()?
    }

    fn clear_shortfall(&self) -> Result<(), StorageError> {
        self.open.with(|files| files.shortfall = None)
    }
}

impl Snapshot for Result<Arc<Rows>, StorageError> {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        Ok(Rows::get(&*self.clone()?, column, key))
    }

    fn scan(
        &self,
        column: Column,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), StorageError> {
        Rows::scan(&*self.clone()?, column, prefix, from, visit)
    }
}
