//! Group commit: one thread takes whatever is queued, writes once, syncs once, and answers all.
//!
//! There is no timer. The next batch is whatever arrived during the last sync. The queue is bounded
//! by its callers: publishes wait while it is long, and a leader has a window of unanswered entries.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    thread::JoinHandle,
    time::Instant,
};

use bytes::Bytes;
use millrace_core::{
    codec,
    tables::{StorageError, Table},
};
use rocksdb::{WriteBatch, WriteOptions};

use super::{Column, Db, witness};

/// A batch takes no further job once it holds this much.
const BATCH_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub enum Write {
    Put(Column, Vec<u8>, Bytes),
    Delete(Column, Vec<u8>),
    /// From the first key, up to but without the second.
    DeleteRange(Column, Vec<u8>, Vec<u8>),
}

impl Write {
    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Put(_, key, value) => (key.len() + value.len()) as u64,
            Self::Delete(_, key) | Self::DeleteRange(_, key, _) => key.len() as u64,
        }
    }

    /// Deletes every key that starts with `prefix`.
    pub fn delete_prefix(column: Column, prefix: Vec<u8>) -> Self {
        // No key continues a prefix with 0xff: a letter follows each of those that are deleted.
        let end = [&prefix[..], &[0xff]].concat();
        Self::DeleteRange(column, prefix, end)
    }
}

type Done = Box<dyn FnOnce(Result<(), StorageError>) + Send>;

enum Job {
    Commit(Vec<Write>, Done),
    /// It skips the WAL, and only keeps its place among the commits.
    Unlogged(Vec<Write>),
}

pub(super) struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn spawn(db: Arc<Db>) -> Result<Self, StorageError> {
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("writer".into()).spawn(move || run(&db, &queue));
        let thread = thread.map_err(|error| StorageError::Io(format!("cannot start the writer: {error}")))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    pub fn submit(&self, writes: Vec<Write>, done: Done) {
        if let Some(Err(mpsc::SendError(Job::Commit(_, done)))) =
            self.jobs.as_ref().map(|jobs| jobs.send(Job::Commit(writes, done)))
        {
            done(Err(StorageError::Io("the writer has stopped".into())));
        }
    }

    pub fn submit_unlogged(&self, writes: Vec<Write>) {
        // If the writer has stopped, so has the store.
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(Job::Unlogged(writes)));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.jobs = None;
        if let Some(thread) =
            self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            let _ = thread.join();
        }
    }
}

fn run(db: &Db, queue: &mpsc::Receiver<Job>) {
    while let Ok(first) = queue.recv() {
        let (mut batch, mut waiting, mut unlogged) = (WriteBatch::default(), Vec::new(), None);
        for job in std::iter::once(first).chain(queue.try_iter()) {
            match job {
                Job::Commit(writes, done) => {
                    // A failure is recorded, and so fails the commit.
                    let _ = db.add(&mut batch, writes);
                    waiting.push(done);
                }
                Job::Unlogged(writes) => unlogged = Some(writes),
            }
            if unlogged.is_some() || batch.size_in_bytes() >= BATCH_BYTES {
                break;
            }
        }
        if !waiting.is_empty() {
            let result = db.commit(batch);
            waiting.into_iter().for_each(|done| done(result.clone()));
        }
        // A failure is recorded.
        let _ = unlogged.map(|writes| db.write(writes, false));
    }
}

impl Db {
    pub(super) fn write(&self, writes: Vec<Write>, wal: bool) -> Result<(), StorageError> {
        let (mut batch, mut options) = (WriteBatch::default(), WriteOptions::default());
        self.add(&mut batch, writes)?;
        options.disable_wal(!wal);
        self.rocks.write_opt(batch, &options).map_err(|error| self.fail(&error))
    }

    fn commit(&self, mut batch: WriteBatch) -> Result<(), StorageError> {
        self.committed_bytes.fetch_add(batch.size_in_bytes() as u64, Relaxed);
        // After a failed sync the kernel may have dropped the pages, and a later sync that succeeds
        // would vouch for data that is gone. So the first fault fails everything after it.
        if let Some(fault) = self.fault.borrow().clone() {
            return Err(fault);
        }
        let (start, mark) = (Instant::now(), self.witness.next_mark());
        batch.put(witness::ROW, codec::encode(&mark));
        // Syncing apart from the write leaves RocksDB open to the state machines meanwhile.
        let result = self.rocks.write(batch).and_then(|()| self.rocks.flush_wal(true));
        self.syncs.observe(start.elapsed().as_secs_f64());
        result.map_err(|error| self.fail(&error))?;
        self.witness.note(mark).map_err(|error| self.record(error))
    }

    fn add(&self, batch: &mut WriteBatch, writes: Vec<Write>) -> Result<(), StorageError> {
        for write in writes {
            // Attributes and data have no format byte: their state row says how to read them.
            if let Write::Put(Column::Node | Column::Raft | Column::Table(Table::State), _, value) = &write {
                self.format.raise(codec::format_of(value)).map_err(|error| self.record(error))?;
            }
            if matches!(write, Write::DeleteRange(..) | Write::Delete(Column::Table(Table::Data), _)) {
                self.deletes.fetch_add(1, Relaxed);
            }
            match write {
                Write::Put(column, key, value) => batch.put_cf(self.column(column), key, value),
                Write::Delete(column, key) => batch.delete_cf(self.column(column), key),
                Write::DeleteRange(column, from, to) => batch.delete_range_cf(self.column(column), from, to),
            }
        }
        Ok(())
    }
}
