//! A group's Raft log and vote, in the shared store.
//!
//! Raft reads an entry as soon as it has appended it, so the newest stay in memory until they are
//! on disk, and a little longer while they wait to be applied.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Debug,
    io,
    ops::{Bound, ControlFlow, Range, RangeBounds},
    sync::Arc,
};

use futures::{Stream, TryStreamExt, stream};
use millrace_format::{GroupId, Replica, ReplicaId, StorageError, codec};
use millrace_probes::{Bug, RarePath};
use millrace_storage::{Column, GroupTables, Store, Write, blocking};
use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    Application,
    application::Types,
    mark,
    stored::{self, RaftEntry, RaftLogId, RaftVote},
};

// A group's keys in the Raft column.
const ENTRIES: &[u8] = b"e";
const REPLICA: &[u8] = b"i";
const PURGED: &[u8] = b"p";
const VOTE: &[u8] = b"v";

/// The bytes of one read. Raft's own limits count entries, which may be anything from 20 bytes to 33 MiB.
const READ_BYTES: usize = 512 << 10;
/// Once the in-memory tail exceeds this size, entries that are on disk are evicted even if not yet applied. A replica
/// that catches up may write entries faster than it applies them.
const TAIL_BYTES: usize = 2 << 20;
/// A milestone, an index up to which a busy log may later be trimmed, is recorded after this many appended bytes.
const MILESTONE_BYTES: usize = 512 << 10;
/// How many milestones' worth of entries a busy log keeps, for a replica that is a little behind
/// when the leader changes.
const KEPT_MILESTONES: usize = 4;

#[derive(Clone)]
pub struct LogStore<A: Application> {
    tables: GroupTables,
    memory: Arc<Mutex<Memory<A>>>,
    /// Notified at each new milestone.
    pub grown: Arc<Notify>,
}

struct Memory<A: Application> {
    vote: Option<RaftVote>,
    /// The last purged entry. It may be ahead of the disk, since a purge's write is not awaited.
    purged: Option<RaftLogId>,
    /// The end of the log, each entry with its encoded size.
    tail: VecDeque<(RaftEntry<A::Command>, usize)>,
    tail_bytes: usize,
    /// The index after the last entry on disk.
    written: u64,
    /// The index after the last entry applied.
    applied: u64,
    /// The indexes of the last few milestones, newest first.
    milestones: VecDeque<u64>,
    bytes_since_milestone: usize,
}

impl<A: Application> Memory<A> {
    /// Counts appended bytes, whose last entry is `index`. Returns whether `index` became a milestone.
    fn grow(&mut self, bytes: usize, index: u64) -> bool {
        self.tail_bytes += bytes;
        self.bytes_since_milestone += bytes;
        if self.bytes_since_milestone < MILESTONE_BYTES {
            return false;
        }
        self.bytes_since_milestone = 0;
        self.milestones.truncate(KEPT_MILESTONES);
        self.milestones.push_front(index);
        true
    }

    /// A lone entry stays however large it is, since reading it back would take more memory than keeping it.
    fn is_overfull(&self) -> bool {
        self.tail_bytes > TAIL_BYTES && self.tail.len() > 1
    }

    fn evict(&mut self) {
        while let Some(index) = self.tail.front().map(|(entry, _)| entry.log_id.index)
            && (Some(index) <= self.purged.map(|id| id.index)
                || (index < self.written && (index < self.applied || self.is_overfull())))
        {
            self.tail_bytes -= self.tail.pop_front().map_or(0, |(_, size)| size);
        }
        if self.tail.is_empty() {
            self.tail.shrink_to(1);
        }
    }
}

impl<A: Application> LogStore<A> {
    pub fn open(tables: GroupTables) -> Result<Self, StorageError> {
        let memory = Memory {
            vote: load::<stored::Vote>(&tables.store, tables.group, VOTE)?.map(Into::into),
            purged: load::<stored::LogId>(&tables.store, tables.group, PURGED)?.map(Into::into),
            tail: VecDeque::new(),
            tail_bytes: 0,
            written: 0,
            applied: 0,
            milestones: VecDeque::new(),
            bytes_since_milestone: 0,
        };
        Ok(Self { tables, memory: Arc::new(Mutex::new(memory)), grown: Arc::default() })
    }

    /// Stores the replica's id unless the log has one, and returns whether the log is new. A new log with `founders`
    /// starts with a membership entry that is identical on every founder.
    pub async fn assign(&self, id: ReplicaId, founders: &[Replica]) -> Result<bool, StorageError> {
        if load::<ReplicaId>(&self.tables.store, self.tables.group, REPLICA)?.is_some() {
            return Ok(false);
        }
        let mut writes = vec![self.put(REPLICA, &id)];
        if !founders.is_empty() {
            let first = stored::Entry::<A::Command>::of_voters(
                stored::LogId { term: 0, leader: 0, index: 0 },
                founders,
            );
            writes.push(Write::Put(Column::Raft, self.key(0), codec::encode(&first)));
        }
        self.tables.store.commit(writes).await.map(|()| true)
    }

    pub fn applied(&self, index: u64) {
        let mut memory = self.memory.lock();
        memory.applied = index + 1;
        memory.evict();
    }

    /// The index up to which a busy log may be purged: applied, and older than the kept milestones.
    pub fn surplus(&self) -> Option<u64> {
        let memory = self.memory.lock();
        memory.milestones.get(KEPT_MILESTONES).copied().min(memory.applied.checked_sub(1))
    }

    fn put(&self, name: &[u8], value: &impl serde::Serialize) -> Write {
        Write::Put(Column::Raft, self.tables.group.key(name), codec::encode(value))
    }

    fn key(&self, index: u64) -> Vec<u8> {
        self.tables.group.key(&[ENTRIES, &index.to_be_bytes()].concat())
    }

    /// Reads the first entries of `range`: at least one if there is any, and about `READ_BYTES` at most.
    async fn read(&self, mut range: Range<u64>) -> io::Result<Vec<RaftEntry<A::Command>>> {
        let on_disk = {
            let memory = self.memory.lock();
            range.start = range.start.max(memory.purged.map_or(0, |id| id.index + 1));
            match memory.tail.front().map(|(entry, _)| entry.log_id.index) {
                Some(first) if first <= range.start => {
                    let mut bytes = 0;
                    let entries = memory.tail.iter().skip((range.start - first) as usize).take_while(
                        |(entry, size)| {
                            let fits = bytes < READ_BYTES && entry.log_id.index < range.end;
                            bytes += size;
                            fits
                        },
                    );
                    return Ok(entries.map(|(entry, _)| entry.clone()).collect());
                }
                first => range.start..range.end.min(first.unwrap_or(u64::MAX)),
            }
        };
        let log = self.clone();
        let end = on_disk.end;
        let entries =
            blocking(move || log.read_from_disk(on_disk)).await.map_err(|error| self.fail(error))?;
        if entries.is_empty() && end < range.end {
            return Box::pin(self.read(end..range.end)).await;
        }
        Ok(entries)
    }

    fn read_from_disk(&self, range: Range<u64>) -> Result<Vec<RaftEntry<A::Command>>, StorageError> {
        let (end, mut entries, mut bytes, mut next) = (self.key(range.end), Vec::new(), 0, None);
        let mut take = |key: &[u8], value: &[u8]| {
            if *key >= *end {
                return Ok(ControlFlow::Break(()));
            }
            let entry = codec::decode::<stored::Entry<_>>(value)?.into_raft()?;
            // A purge during the scan would leave a hole.
            if next.replace(entry.log_id.index + 1).is_some_and(|next| next != entry.log_id.index) {
                return Ok(ControlFlow::Break(()));
            }
            entries.push(entry);
            bytes += value.len();
            Ok(if bytes < READ_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        self.tables.store.scan(
            Column::Raft,
            &self.tables.group.key(ENTRIES),
            &self.key(range.start),
            &mut take,
        )?;
        Ok(entries)
    }

    fn last_on_disk(&self) -> Result<Option<RaftLogId>, StorageError> {
        let Some(last) = self.tables.store.last(Column::Raft, &self.tables.group.key(ENTRIES))? else {
            return Ok(None);
        };
        Ok(Some(codec::decode::<stored::Entry<A::Command>>(&last)?.into_raft()?.log_id))
    }

    fn fail(&self, error: StorageError) -> io::Error {
        io::Error::other(self.tables.store.fail(error))
    }
}

impl<A: Application> RaftLogReader<Types<A>> for LogStore<A> {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<RaftEntry<A::Command>>> {
        self.entries_stream(range).await.try_collect().await
    }

    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<RaftEntry<A::Command>>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        let pages = stream::try_unfold((self.clone(), start), move |(log, start)| async move {
            let entries = if start < end { log.read(start..end).await? } else { Vec::new() };
            let next = entries.last().map(|entry| entry.log_id.index + 1);
            io::Result::Ok(next.map(|next| (stream::iter(entries.into_iter().map(Ok)), (log, next))))
        });
        Box::pin(pages.try_flatten())
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<RaftEntry<A::Command>>> {
        // Raft sends the returned entries as if they followed `start - 1`, so return none if `start` is purged. That
        // can happen on a stream to a replica that was just removed, or from a leader that was just deposed.
        let entries = self.read(start..end).await?;
        Ok(if entries.first().is_some_and(|first| first.log_id.index == start) {
            entries
        } else {
            Vec::new()
        })
    }

    async fn read_vote(&mut self) -> io::Result<Option<RaftVote>> {
        Ok(self.memory.lock().vote)
    }
}

impl<A: Application> RaftLogStorage<Types<A>> for LogStore<A> {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types<A>>> {
        let purged = self.memory.lock().purged;
        let in_memory = self.memory.lock().tail.back().map(|(entry, _)| entry.log_id);
        let last = in_memory.or(self.last_on_disk().map_err(|error| self.fail(error))?);
        Ok(LogState {
            last_purged_log_id: purged,
            last_log_id: last.filter(|last| Some(last.index) > purged.map(|id| id.index)).or(purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        self.tables
            .store
            .commit(vec![self.put(VOTE, &stored::Vote::from(*vote))])
            .await
            .map_err(io::Error::other)?;
        self.memory.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types<A>>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry<A::Command>> + Send,
    {
        let (mut writes, mut tail) = (Vec::new(), Vec::new());
        for entry in entries {
            let encoded = codec::encode(&stored::Entry::from(entry.clone()));
            let key = self.key(entry.log_id.index);
            tail.push((entry, encoded.len()));
            writes.push(Write::Put(Column::Raft, key, encoded));
        }
        let end = tail.last().map(|(entry, _)| entry.log_id.index + 1);
        if let Some(end) = end {
            let mut memory = self.memory.lock();
            if memory.grow(tail.iter().map(|(_, size)| size).sum(), end - 1) {
                self.grown.notify_one();
            }
            memory.tail.extend(tail);
        }
        let (memory, mut callback) = (self.memory.clone(), Some(callback));
        if let Some(callback) = callback.take_if(|_| Bug::UnsyncedLog.is_planted()) {
            callback.io_completed(Ok(()));
        }
        self.tables.store.commit_then(writes, move |result| {
            if let (Ok(()), Some(end)) = (&result, end) {
                let mut memory = memory.lock();
                memory.written = end;
                memory.evict();
            }
            if let Some(callback) = callback {
                callback.io_completed(result.map_err(io::Error::other));
            }
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<RaftLogId>) -> io::Result<()> {
        RarePath::LogTruncated.reached();
        let end = last.map_or(0, |id| id.index + 1);
        let delete = Write::DeleteRange(Column::Raft, self.key(end), self.key(u64::MAX));
        self.tables.store.commit(vec![delete]).await.map_err(io::Error::other)?;
        let mut memory = self.memory.lock();
        while let Some((_, size)) = memory.tail.pop_back_if(|(entry, _)| entry.log_id.index >= end) {
            memory.tail_bytes -= size;
        }
        memory.written = memory.written.min(end);
        Ok(())
    }

    async fn purge(&mut self, last: RaftLogId) -> io::Result<()> {
        let (store, applied) = (self.tables.store.clone(), self.memory.lock().applied);
        let delete = Write::DeleteRange(Column::Raft, self.key(0), self.key(last.index + 1));
        let writes = vec![self.put(PURGED, &stored::LogId::from(last)), delete];
        // Neither write is waited for, since Raft answers no heartbeat meanwhile. The store records a failure.
        if Bug::EarlyPurge.is_planted() {
            store.commit_then(writes, drop);
        } else if last.index < applied {
            // A crash before the next flush loses the purge together with the applied state. The entries then return
            // from the write-ahead log, and rebuild that state.
            store.write_behind(writes);
        } else {
            // After a snapshot, the log must not come back with a hole before the entries that follow.
            if mark::flushed_index(&self.tables).map_err(|error| self.fail(error))? < Some(last.index) {
                let store = store.clone();
                blocking(move || store.flush()).await.map_err(io::Error::other)?;
            }
            store.commit_then(writes, drop);
        }
        let mut memory = self.memory.lock();
        memory.purged = Some(last);
        memory.evict();
        Ok(())
    }
}

/// Every replica that `store` holds, running or not.
pub fn stored_replicas(store: &Store) -> Result<BTreeMap<GroupId, ReplicaId>, StorageError> {
    let (mut replicas, mut from) = (BTreeMap::new(), Vec::new());
    loop {
        let mut next = None;
        store.scan(Column::Raft, &[], &from, &mut |key, _| {
            next = GroupId::of_key(key);
            Ok(ControlFlow::Break(()))
        })?;
        let Some(group) = next else { return Ok(replicas) };
        let id = load(store, group, REPLICA)?;
        replicas
            .insert(group, id.ok_or_else(|| StorageError::Damaged(format!("{group} has a log and no id")))?);
        from = group.key(&[0xff]);
    }
}

fn load<T: serde::de::DeserializeOwned>(
    store: &Store,
    group: GroupId,
    name: &[u8],
) -> Result<Option<T>, StorageError> {
    store.get(Column::Raft, &group.key(name))?.map(|value| codec::decode(&value)).transpose()
}
