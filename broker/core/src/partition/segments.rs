//! Dividing a partition's rows into the segments that a backup stores.
//!
//! Whether a segment ends after a row depends on that row alone, so rows that come or go change only the segments
//! around them. A segment's id is a digest of its state rows. Those stand for their attributes and data, which never
//! change, so listing the segments reads no message.

use std::ops::ControlFlow;

use bytes::Bytes;
use millrace_api::{
    Offset, PartitionId,
    proto::broker::{ListSegmentsResponse, Row, Rows, Segment},
};
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_64;

use super::{Chunk, Head, Held, dead_letters::DeadLetter, keys, keys::Kind};
use crate::{
    codec,
    tables::{Key, StorageError, Table, Tables},
};

/// The mean size of a segment. Each backup copies the last segment of a growing log again.
const SEGMENT_BYTES: u64 = 256 << 10;
/// A segment ends with the row that takes it to this many bytes.
const LARGEST_BYTES: u64 = 2 << 20;
/// Added to each row's size, so that the number of rows in a segment is bounded too.
const ROW_BYTES: u64 = 32;
/// A page of the list takes no further segment once it has this many rows, or `SEGMENTS_PER_PAGE` segments.
const ROWS_PER_PAGE: usize = 32_768;
const SEGMENTS_PER_PAGE: usize = 1024;

/// Reads a partition's segments. The rows must not change meanwhile, as in a snapshot.
#[derive(Clone, Copy)]
pub struct Segments<'a>(pub &'a dyn Tables);

/// A segment that has yet to end.
struct Open {
    digest: Sha256,
    first_key: Bytes,
    last_key: Vec<u8>,
    bytes: u64,
    is_log: bool,
}

impl Segments<'_> {
    /// The segments from the key `from` on, which is empty or the `next` of an earlier page.
    pub fn list(self, partition: PartitionId, from: &[u8]) -> Result<ListSegmentsResponse, StorageError> {
        let end = self.0.load::<Head>(&keys::head())?.map_or(Offset(0), |head| head.end);
        let mut page = ListSegmentsResponse { end: end.0, ..Default::default() };
        let (mut open, mut rows) = (None::<Open>, 0);
        self.visit(from, |key, state| {
            let is_log = Kind::of(key) == Kind::Chunk;
            page.segments.extend(open.take_if(|open| open.is_log != is_log).map(|open| open.close(false)));
            if open.is_none() && (rows >= ROWS_PER_PAGE || page.segments.len() >= SEGMENTS_PER_PAGE) {
                page.next = Some(Bytes::copy_from_slice(key));
                return Ok(ControlFlow::Break(()));
            }
            rows += 1;
            let bytes =
                ROW_BYTES + (key.len() + state.len()) as u64 + content_bytes(key, state)?.unwrap_or(0);
            open.get_or_insert_with(|| Open::new(partition, key, is_log)).add(key, state, bytes);
            let ends_here = xxh3_64(key) % SEGMENT_BYTES < bytes;
            let full = open.take_if(|open| ends_here || open.bytes >= LARGEST_BYTES);
            page.segments.extend(full.map(|open| open.close(is_log)));
            Ok(ControlFlow::Continue(()))
        })?;
        page.segments.extend(open.map(|open| open.close(false)));
        Ok(page)
    }

    /// The rows of a segment that [`Self::list`] gave.
    pub fn read(self, segment: &Segment) -> Result<Rows, StorageError> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        self.visit(&segment.first_key, |key, state| {
            if *key > *segment.last_key || bytes >= LARGEST_BYTES {
                return Ok(ControlFlow::Break(()));
            }
            let content = content_bytes(key, state)?;
            bytes += ROW_BYTES + (key.len() + state.len()) as u64 + content.unwrap_or(0);
            let read = |table| content.map_or(Ok(None), |_| self.0.get(table, &Key(key.to_vec())));
            let (attributes, data) = (read(Table::Attributes)?, read(Table::Data)?);
            if content.is_some() && data.is_none() {
                return Err(StorageError::Damaged("a stored message has no data".into()));
            }
            let (key, state) = (Bytes::copy_from_slice(key), Bytes::copy_from_slice(state));
            rows.push(Row { key, state, attributes, data });
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Rows { rows })
    }

    /// Visits the state rows from `from` on. Omits the records of producers, whose retries never reach a
    /// restored topic.
    fn visit(
        self,
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, StorageError>,
    ) -> Result<(), StorageError> {
        let from = Key(from.to_vec()).max(keys::first());
        self.0.scan(Table::State, &Key::default(), &from, &mut |key, state| match Kind::of(key) {
            Kind::Producer => Ok(ControlFlow::Continue(())),
            _ => visit(key, state),
        })
    }
}

impl Open {
    fn new(partition: PartitionId, key: &[u8], is_log: bool) -> Self {
        // Chunks of two partitions can have the same key and description.
        let digest = Sha256::new_with_prefix(partition.0.to_be_bytes());
        Self { digest, first_key: Bytes::copy_from_slice(key), last_key: Vec::new(), bytes: 0, is_log }
    }

    fn add(&mut self, key: &[u8], state: &[u8], bytes: u64) {
        for part in [key, state] {
            self.digest.update((part.len() as u32).to_be_bytes());
            self.digest.update(part);
        }
        key.clone_into(&mut self.last_key);
        self.bytes += bytes;
    }

    fn close(self, is_lasting: bool) -> Segment {
        let id = Bytes::copy_from_slice(&self.digest.finalize()[..16]);
        Segment {
            id,
            first_key: self.first_key,
            last_key: self.last_key.into(),
            bytes: self.bytes,
            is_lasting,
        }
    }
}

/// The size of the attributes and data that belong to a state row. `None` for a row that has neither.
fn content_bytes(key: &[u8], state: &[u8]) -> Result<Option<u64>, StorageError> {
    Ok(match Kind::of(key) {
        Kind::Chunk => Some(codec::decode::<Chunk>(state)?.bytes),
        Kind::DeadLetter => Some(codec::decode::<DeadLetter>(state)?.bytes),
        Kind::DelayedMessage => Some(codec::decode::<Held>(state)?.bytes),
        _ => None,
    })
}
