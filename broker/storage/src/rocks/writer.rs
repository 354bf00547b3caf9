//! Group commit: one thread takes whatever is queued, writes once, syncs once, and answers all.
//!
//! There is no timer. The next batch is whatever arrived during the last sync. The queue is bounded
//! by its callers: publishes wait while it is long, and a leader has a window of unanswered entries.

use std::{
    sync::{Arc, mpsc},
    thread::JoinHandle,
};

use millrace_format::StorageError;
use rocksdb::WriteBatch;

use super::database::Database;
use crate::{Done, Logged, Write};

/// A batch takes no further job once it holds this many bytes.
const BATCH_BYTES: usize = 8 << 20;

pub struct Job {
    pub writes: Vec<Write>,
    /// A job that is not logged is not synced either. It only keeps its place among the others.
    pub logged: Logged,
    pub done: Done,
}

/// Dropping it waits for the queued jobs.
pub struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn spawn(db: Arc<Database>) -> Result<Self, StorageError> {
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("writer".into()).spawn(move || run(&db, &queue));
        let thread = thread.map_err(|error| StorageError::Io(format!("cannot start the writer: {error}")))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    pub fn submit(&self, job: Job) {
        if let Some(Err(mpsc::SendError(job))) = self.jobs.as_ref().map(|jobs| jobs.send(job)) {
            (job.done)(Err(StorageError::Io("the writer has stopped".into())));
        }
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

fn run(db: &Database, queue: &mpsc::Receiver<Job>) {
    // After a failed sync the kernel may have dropped the pages, and a later sync that succeeds would vouch for
    // data that is gone. So the first failure fails everything after it.
    let mut outcome = Ok(());
    while let Ok(first) = queue.recv() {
        let (mut batch, mut waiting, mut unlogged) = (WriteBatch::default(), Vec::new(), None);
        for job in std::iter::once(first).chain(queue.try_iter()) {
            if job.logged == Logged::No {
                unlogged = Some(job);
                break;
            }
            db.add(&mut batch, &job.writes);
            waiting.push(job.done);
            if batch.size_in_bytes() >= BATCH_BYTES {
                break;
            }
        }
        if !waiting.is_empty() {
            outcome = outcome.and_then(|()| db.commit(batch));
            waiting.into_iter().for_each(|done| done(outcome.clone()));
        }
        if let Some(Job { writes, logged, done }) = unlogged {
            outcome = outcome.and_then(|()| db.write(&writes, logged));
            done(outcome.clone());
        }
    }
}
