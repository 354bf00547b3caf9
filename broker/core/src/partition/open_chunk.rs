//! Taking messages out of chunks that are in memory.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use millrace_api::{Batch, Message, Offset, Time};

use super::Chunk;
use crate::tables::StorageError;

/// How many bytes of chunks one answer may pin by sharing their buffers. Beyond that, its messages are copied.
pub const KEPT_BYTES: usize = 4 << 20;

/// A message of the log, and its chunk's time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub message: Message,
    pub at: Time,
}

impl Stored {
    /// See [`detach`].
    pub fn detached(self) -> Self {
        Self { message: detach(self.message), ..self }
    }
}

pub struct OpenChunk {
    chunk: Chunk,
    batch: Batch,
    /// For each message, its byte ranges in the batch's attributes and data.
    rows: Vec<[Range<u32>; 2]>,
}

impl OpenChunk {
    pub(super) fn new(chunk: Chunk, batch: Batch) -> Result<Self, StorageError> {
        let mut rows = Vec::with_capacity(chunk.count as usize);
        let whole = Batch::rows(&batch.attributes).take_while(|row| row.data.end <= batch.data.len());
        rows.extend(whole.map(|row| [row.place, row.data].map(|place| place.start as u32..place.end as u32)));
        if rows.len() != chunk.count as usize {
            return Err(StorageError::Damaged(format!("the chunk at {} has the wrong length", chunk.first)));
        }
        Ok(Self { chunk, batch, rows })
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.chunk.offsets()
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// The bytes of memory that the open chunk takes.
    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.batch.size() + size_of_val(&self.rows[..])
    }

    /// The leading offsets of `wanted` that lie in this chunk. `wanted` is sorted, and begins in this chunk.
    pub fn share_of<'a>(&self, wanted: &'a [Offset]) -> &'a [Offset] {
        &wanted[..wanted.partition_point(|offset| *offset < self.offsets().end)]
    }

    /// `None` for the blank row that compaction leaves.
    pub fn message(&self, offset: Offset) -> Option<Stored> {
        let places = self.rows[(offset.0 - self.chunk.first.0) as usize].clone();
        let [attributes, data] = places.map(|place| place.start as usize..place.end as usize);
        let message =
            Message::from_stored(self.batch.attributes.slice(attributes), self.batch.data.slice(data));
        (message.size() > 0).then_some(Stored { message, at: self.chunk.stored_at })
    }
}

/// The messages at `offsets`, which are sorted. `open` gets the remaining offsets, and returns the chunk of
/// the first. The result pins at most `allowance` bytes of chunks from which it has only a few messages.
pub fn gather(
    offsets: &[Offset],
    allowance: usize,
    mut open: impl FnMut(&[Offset]) -> Result<Option<Arc<OpenChunk>>, StorageError>,
) -> Result<Vec<Option<Stored>>, StorageError> {
    let (mut messages, mut kept) = (Vec::with_capacity(offsets.len()), 0);
    while let rest @ [_, ..] = &offsets[messages.len()..] {
        let Some(chunk) = open(rest)? else {
            messages.push(None);
            continue;
        };
        let wanted = chunk.share_of(rest);
        let is_sparse = 2 * wanted.len() < chunk.count();
        kept += if is_sparse { chunk.memory() } else { 0 };
        // A caller that asks for one message usually collects many, each of which would pin a chunk.
        let copies = is_sparse && (kept > allowance || offsets.len() == 1);
        let take = |offset: &Offset| {
            chunk.message(*offset).map(|stored| if copies { stored.detached() } else { stored })
        };
        messages.extend(wanted.iter().map(take));
    }
    Ok(messages)
}

/// A copy, which does not keep its whole chunk in memory.
pub fn detach(message: Message) -> Message {
    let (attributes, data) = message.into_parts();
    Message::from_stored(Bytes::copy_from_slice(&attributes), Bytes::copy_from_slice(&data))
}
