//! What a [`Store`](crate::Store) needs from the machine below it.

use std::sync::Arc;

use bytes::Bytes;
use millrace_api::Format;
use millrace_format::{
    StorageError, codec,
    tables::{Table, Visit},
};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::Serialize;

use crate::Shortfall;

/// The place where one store is kept. It outlives the processes that use it. Any method may block.
pub trait Volume: Send + Sync + 'static {
    /// `None` if no store has been begun here.
    fn read_format(&self) -> Result<Option<Format>, StorageError>;

    /// Durable once it returns. A crash before that leaves the earlier format.
    fn write_format(&self, format: Format) -> Result<(), StorageError>;

    fn space(&self) -> Result<Space, StorageError>;

    /// Takes `bytes` of the space where nothing else on the volume can get them, unless it has already. Zero
    /// gives them back. A failure is ignored, since the store works without ballast.
    fn set_ballast(&self, bytes: u64);

    /// Whether [`Self::open`] would find a store, instead of making an empty one.
    fn has_store(&self) -> bool;

    fn open(&self, tuning: Tuning) -> Result<Box<dyn Engine>, StorageError>;

    /// The place for a second store, which shares this one's space.
    fn folder(&self, name: &str) -> Arc<dyn Volume>;
}

/// An open, ordered key-value store with a write-ahead log. Any method but the two that queue may block.
pub trait Engine: Send + Sync + 'static {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError>;

    /// The values of `keys`, which are sorted.
    fn get_sorted(&self, column: Column, keys: &[Vec<u8>]) -> Result<Vec<Option<Bytes>>, StorageError> {
        keys.iter().map(|key| Ok(self.get(column, key)?.map(Bytes::from))).collect()
    }

    /// Like [`Self::get`] for a row that is written without the log, but sees only what has been flushed.
    fn get_flushed(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError>;

    /// Visits, in order, the rows under `prefix` whose key is at least `from`. It may see some of the writes that are made
    /// meanwhile, unlike a [`Snapshot`].
    fn scan(
        &self,
        column: Column,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), StorageError>;

    /// The value of the last row under `prefix`.
    fn last(&self, column: Column, prefix: &[u8]) -> Result<Option<Vec<u8>>, StorageError>;

    fn snapshot(&self) -> Box<dyn Snapshot + '_>;

    /// Writes all or nothing, at once and without a sync.
    fn write(&self, writes: Vec<Write>, logged: Logged) -> Result<(), StorageError>;

    /// Queues `writes`, and calls `done` once they are synced. Queued writes complete in their order. After one
    /// has failed, so do all later ones.
    fn queue_synced(&self, writes: Vec<Write>, done: Done);

    /// Like [`Self::queue_synced`], but the writes skip the log, and `done` does not wait for a sync.
    fn queue_unlogged(&self, writes: Vec<Write>, done: Done);

    /// Makes everything that has been written durable.
    fn flush(&self) -> Result<(), StorageError>;

    /// Flushes, and gives the space of deleted rows back.
    fn sweep(&self) -> Result<(), StorageError>;

    /// Writes every file anew. Returns whether that has left no trace of deleted rows.
    fn rewrite(&self) -> Result<bool, StorageError>;

    /// Goes on as if [`Tuning::memory`] were `memory`.
    fn resize(&self, memory: u64);

    /// The bytes that the next flush will write.
    fn unflushed(&self) -> u64;

    /// About the bytes that messages and Raft logs take on the volume. Indexes do not count.
    fn size(&self) -> u64;

    /// How many seconds each sync took.
    fn syncs(&self) -> Histogram;

    /// The synced writes that were found missing at a start, until [`Self::clear_shortfall`].
    fn shortfall(&self) -> Option<Shortfall>;

    fn clear_shortfall(&self) -> Result<(), StorageError>;
}

/// An [`Engine`]'s rows as they were at one moment. What is read through it stays out of any cache.
pub trait Snapshot: Send + Sync {
    fn get(&self, column: Column, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError>;

    /// See [`Engine::scan`].
    fn scan(
        &self,
        column: Column,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visit<'_>,
    ) -> Result<(), StorageError>;
}

/// Takes the outcome of queued writes, on any thread.
pub type Done = Box<dyn FnOnce(Result<(), StorageError>) + Send>;

/// A key space of its own: a column family in RocksDB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    /// What belongs to the node and to no group.
    Node,
    /// Raft logs and votes.
    Raft,
    Table(Table),
}

#[derive(Clone, Debug)]
pub enum Write {
    Put(Column, Vec<u8>, Bytes),
    Delete(Column, Vec<u8>),
    /// From the first key, up to but without the second.
    DeleteRange(Column, Vec<u8>, Vec<u8>),
}

/// Whether a write goes to the write-ahead log, so that the next commit makes it durable too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logged {
    Yes,
    No,
}

/// A volume's size and what is free of it, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub available: u64,
    pub total: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The bytes of memory of which the engine's caches and buffers take a share.
    pub memory: u64,
    /// The bytes that stay free on a full volume. The engine's own work must fit into them.
    pub reserve: u64,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Messages,
    /// Secrets, which [`Engine::rewrite`] must be able to remove from every file.
    Keys,
}

impl Column {
    pub const ALL: [Self; 5] = [
        Self::Node,
        Self::Raft,
        Self::Table(Table::State),
        Self::Table(Table::Attributes),
        Self::Table(Table::Data),
    ];
}

impl Write {
    /// Puts one of the node's own rows.
    pub fn node_row(name: &[u8], value: &impl Serialize) -> Self {
        Self::Put(Column::Node, name.to_vec(), codec::encode(value))
    }

    /// Deletes every key that starts with `prefix`.
    pub fn delete_prefix(column: Column, prefix: Vec<u8>) -> Self {
        // No key continues a prefix with 0xff: a letter follows each of those that are deleted.
        let end = [&prefix[..], &[0xff]].concat();
        Self::DeleteRange(column, prefix, end)
    }

    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Put(_, key, value) => (key.len() + value.len()) as u64,
            Self::Delete(_, key) | Self::DeleteRange(_, key, _) => key.len() as u64,
        }
    }
}

/// An empty histogram for [`Engine::syncs`], from 0.1 ms to 13 s.
pub fn sync_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 2.0, 18))
}
