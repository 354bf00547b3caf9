//! The chunks that leaders have opened, and have not handed out whole.
//!
//! Tenants take turns and keys wait for each other, so one answer has a few messages from each of many
//! chunks, and the next has more from the same.

use std::{collections::BTreeMap, sync::Arc};

use millrace_api::Offset;
use millrace_core::{
    partition::{Log, OpenChunk, Stored, gather},
    tables::StorageError,
};
use parking_lot::Mutex;

use super::read_ahead::ReadAhead;

/// One cache for the whole node, bounded in bytes. The chunk that was inserted first is evicted first.
pub struct ChunkCache {
    content: Mutex<Content>,
    /// May take twice as many bytes as the chunks.
    ahead: Mutex<ReadAhead>,
}

/// The part of the cache that belongs to one leadership of one partition. Leaderships share no chunks, since a recovery
/// between them can give an offset another message.
pub struct Section {
    cache: Arc<ChunkCache>,
    number: u64,
}

/// A section's number, and the offset at which a chunk ends.
type Place = (u64, Offset);

#[derive(Default)]
struct Content {
    chunks: BTreeMap<Place, Cached>,
    by_age: BTreeMap<u64, Place>,
    bytes: usize,
    most_bytes: usize,
    /// The last number given to a section or a chunk. Both draw on this one sequence.
    count: u64,
}

struct Cached {
    chunk: Arc<OpenChunk>,
    number: u64,
    /// How many of the chunk's messages have not been read. At zero, the chunk is evicted.
    unread: usize,
}

impl ChunkCache {
    pub fn new(most_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            content: Mutex::new(Content { most_bytes, ..Content::default() }),
            ahead: Mutex::default(),
        })
    }

    /// A lower bound takes effect with the next chunk.
    pub fn resize(&self, most_bytes: usize) {
        self.content.lock().most_bytes = most_bytes;
    }

    pub fn section(self: &Arc<Self>) -> Section {
        Section { cache: self.clone(), number: self.content.lock().next_number() }
    }
}

impl Section {
    /// The messages at `offsets`, as [`gather`] gives them. Those at `ahead` are kept for later, where their chunks have to
    /// be opened anyway. Both are sorted.
    pub fn messages(
        &self,
        log: Log<'_>,
        offsets: &[Offset],
        ahead: &[Offset],
        allowance: usize,
    ) -> Result<Vec<Option<Stored>>, StorageError> {
        let open = |wanted: &[Offset]| {
            let chunk = self.open(log, wanted)?;
            if let Some(chunk) = chunk.as_ref().filter(|_| !ahead.is_empty()) {
                let most_bytes = 2 * self.cache.content.lock().most_bytes;
                self.cache.ahead.lock().keep(self.number, chunk, ahead, most_bytes);
            }
            Ok(chunk)
        };
        let mut kept = self.cache.ahead.lock();
        if kept.is_empty() {
            drop(kept);
            return gather(offsets, allowance, open);
        }
        let found = Vec::from_iter(offsets.iter().map(|offset| kept.take(self.number, *offset)));
        drop(kept);
        let missing =
            offsets.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(offset, _)| *offset);
        let mut read = gather(&Vec::from_iter(missing), allowance, open)?.into_iter();
        Ok(found.into_iter().map(|found| found.or_else(|| read.next()?)).collect())
    }

    /// Returns the chunk that holds the first offset of `wanted`, which must be sorted. The chunk's
    /// wanted messages count as read.
    fn open(&self, log: Log<'_>, wanted: &[Offset]) -> Result<Option<Arc<OpenChunk>>, StorageError> {
        let Some(&first) = wanted.first() else { return Ok(None) };
        if let Some(chunk) = self.cache.content.lock().read(self.number, wanted) {
            return Ok(Some(chunk));
        }
        let Some(chunk) = log.open(first)?.map(Arc::new) else { return Ok(None) };
        let unread = chunk.count().saturating_sub(chunk.share_of(wanted).len());
        if unread > 0 {
            let (place, mut content) = ((self.number, chunk.offsets().end), self.cache.content.lock());
            content.put(place, chunk.clone(), unread);
            while let Some((_, &oldest)) =
                content.by_age.first_key_value().filter(|_| content.bytes > content.most_bytes)
            {
                content.remove(oldest);
            }
        }
        Ok(Some(chunk))
    }
}

impl Drop for Section {
    fn drop(&mut self) {
        let mut content = self.cache.content.lock();
        let own = content.chunks.range((self.number, Offset(0))..(self.number + 1, Offset(0)));
        own.map(|(place, _)| *place).collect::<Vec<_>>().into_iter().for_each(|place| content.remove(place));
    }
}

impl Content {
    fn read(&mut self, section: u64, wanted: &[Offset]) -> Option<Arc<OpenChunk>> {
        let (&place, cached) =
            self.chunks.range_mut((section, wanted[0].plus(1))..(section + 1, Offset(0))).next()?;
        let chunk = cached.chunk.offsets().contains(&wanted[0]).then(|| cached.chunk.clone())?;
        cached.unread = cached.unread.saturating_sub(chunk.share_of(wanted).len());
        if cached.unread == 0 {
            self.remove(place);
        }
        Some(chunk)
    }

    fn put(&mut self, place: Place, chunk: Arc<OpenChunk>, unread: usize) {
        self.remove(place);
        let number = self.next_number();
        self.bytes += chunk.memory();
        self.by_age.insert(number, place);
        self.chunks.insert(place, Cached { chunk, number, unread });
    }

    fn remove(&mut self, place: Place) {
        if let Some(Cached { chunk, number, .. }) = self.chunks.remove(&place) {
            self.bytes -= chunk.memory();
            self.by_age.remove(&number);
        }
    }

    fn next_number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }
}
