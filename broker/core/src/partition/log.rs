//! The stored messages, in chunks. A chunk has three rows: its description, its attributes, its data.

use std::{
    ops::{ControlFlow, Range},
    sync::Arc,
};

use bytes::Bytes;
use millrace_api::{Batch, Message, Offset, TenantHash, Time};
use serde::{Deserialize, Serialize};

use super::{KEPT_BYTES, OpenChunk, Stored, gather, keys};
use crate::{
    codec::{self, format2},
    tables::{Change, Changes, StorageError, Table, Tables},
};

pub const PRIORITY: &str = "priority";

/// Describes a chunk. The format of this row also applies to the rows of attributes and data, which name none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub first: Offset,
    pub count: u32,
    pub bytes: u64,
    pub stored_at: Time,
    /// How often compaction has rewritten the chunk.
    pub thinned: u8,
    /// The tenant of all the chunk's messages. Set only if there are many, and none has a priority or an expiry.
    #[serde(with = "format2::field")]
    pub tenant: Option<TenantHash>,
}

impl Chunk {
    pub fn offsets(&self) -> Range<Offset> {
        self.first..self.first.plus(self.count.into())
    }

    fn key(&self) -> crate::tables::Key {
        keys::chunk(self.first.plus(u64::from(self.count) - 1)).bytes(&[self.thinned])
    }

    /// The rows of the chunk's `attributes`, each with its offset.
    pub fn rows<'a>(
        &self,
        attributes: &'a [u8],
    ) -> impl Iterator<Item = (Offset, millrace_api::Row<'a>)> + use<'a> {
        (self.first.0..).map(Offset).zip(Batch::rows(attributes))
    }

    pub(super) fn write(&self, batch: Batch, changes: &mut Changes) {
        changes.save(self.key(), self);
        changes.0.push(Change::Put(Table::Attributes, self.key(), batch.attributes));
        changes.0.push(Change::Put(Table::Data, self.key(), batch.data));
    }

    pub(super) fn delete(&self, changes: &mut Changes) {
        changes.0.extend(Table::ALL.map(|table| Change::Delete(table, self.key())));
    }
}

/// Reads a partition's log. A reader that runs beside the state machine may find that a chunk has
/// been deleted or thinned since it looked: that is `None`, not an error.
#[derive(Clone, Copy)]
pub struct Log<'a>(pub &'a dyn Tables);

impl Log<'_> {
    /// The chunk that holds `offset`, or else the next one. Quick when the offset is still held,
    /// since the seek then crosses no tombstones.
    pub fn chunk_from(&self, offset: Offset) -> Result<Option<Chunk>, StorageError> {
        let mut found = None;
        self.0.scan(Table::State, &keys::chunks(), &keys::chunk(offset), &mut |_, value| {
            found = Some(codec::decode(value)?);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    }

    /// The chunk that holds `offset`. Only for the state machine, where a missing chunk means damage.
    pub(super) fn chunk_at(&self, offset: Offset) -> Result<Chunk, StorageError> {
        let chunk = self.chunk_from(offset)?.filter(|chunk| chunk.first <= offset);
        chunk.ok_or_else(|| StorageError::Damaged(format!("no chunk holds offset {offset}")))
    }

    /// The chunk's encoded attributes, to be read with [`Batch::rows`].
    pub fn attributes(&self, chunk: &Chunk) -> Result<Option<Bytes>, StorageError> {
        self.0.get(Table::Attributes, &chunk.key())
    }

    /// The chunk that holds `offset`, and its attributes.
    pub fn attributes_around(&self, offset: Offset) -> Result<Option<(Chunk, Bytes)>, StorageError> {
        let Some(chunk) = self.chunk_from(offset)?.filter(|chunk| chunk.first <= offset) else {
            return Ok(None);
        };
        Ok(self.attributes(&chunk)?.map(|attributes| (chunk, attributes)))
    }

    pub fn data(&self, chunk: &Chunk) -> Result<Option<Bytes>, StorageError> {
        self.0.get(Table::Data, &chunk.key())
    }

    /// The messages at `offsets`, which are sorted. Reads each chunk once.
    pub fn messages(&self, offsets: &[Offset]) -> Result<Vec<Option<Message>>, StorageError> {
        Ok(self.stored(offsets)?.into_iter().map(|stored| Some(stored?.message)).collect())
    }

    /// Like [`Self::messages`], with their times.
    pub fn stored(&self, offsets: &[Offset]) -> Result<Vec<Option<Stored>>, StorageError> {
        gather(offsets, KEPT_BYTES, |wanted| Ok(self.open(wanted[0])?.map(Arc::new)))
    }

    /// Reads the chunk that holds `offset`.
    pub fn open(&self, offset: Offset) -> Result<Option<OpenChunk>, StorageError> {
        let mut missed = None;
        // Compaction may rewrite the chunk between two reads. It is then looked up again.
        while let Some(chunk) =
            self.chunk_from(offset)?.filter(|chunk| chunk.first <= offset && Some(*chunk) != missed)
        {
            if let Some((attributes, data)) = self.attributes(&chunk)?.zip(self.data(&chunk)?) {
                return OpenChunk::new(chunk, Batch { attributes, data }).map(Some);
            }
            missed = Some(chunk);
        }
        Ok(None)
    }

    /// The offset that divides the held messages which were stored before `time` from those stored at or after it.
    pub fn first_stored_at(&self, time: Time, end: Offset) -> Result<Offset, StorageError> {
        let (mut low, mut high, ceilings) = (0, end.0, self.ceilings()?);
        while low < high {
            let middle = low + (high - low) / 2;
            match self.chunk_from(Offset(middle))? {
                Some(chunk) if ceilings.correct(chunk).stored_at < time => low = chunk.offsets().end.0,
                _ => high = middle,
            }
        }
        Ok(Offset(low).min(end))
    }
}
