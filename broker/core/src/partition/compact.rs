//! Compaction: taking single messages out of the log. Every other keeps its offset.
//!
//! A chunk that has lost half of its bytes is *thinned*: written again, with a blank row for each message
//! that is gone. It gets another key, since a snapshot relies on a chunk's rows never changing.

use millrace_api::{Batch, BatchBuilder, Offset, Row};

use super::{
    Cause, Chunk, DeliveryState, Partition, Work,
    cleanup::{CleanupKind, Item},
    keys,
};
use crate::tables::StorageError;

impl Partition {
    /// Removes the messages that are due for compaction. Two kinds go back in the cleanup queue: a leased
    /// message, and a deletion that some subscription has yet to settle.
    pub(super) fn compact(
        &mut self,
        superseded: &[Item],
        deletions: &[Item],
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        let mut removed = Vec::new();
        for (kind, items) in [(CleanupKind::Superseded, superseded), (CleanupKind::Deletions, deletions)] {
            let mut later = Vec::new();
            for item in items {
                let Item::Message(offset) = *item else { continue };
                let holds_it = |state| match state {
                    DeliveryState::Settled => false,
                    DeliveryState::Due(_) => kind == CleanupKind::Deletions,
                    DeliveryState::Leased { .. } => true,
                };
                if self.subscriptions.values().any(|progress| holds_it(progress.delivery_state(offset))) {
                    later.push(*item);
                } else if !self.gone.contains(offset) {
                    self.gone.insert(offset..offset.plus(1));
                    removed.push(offset);
                }
            }
            self.cleanup.add(kind, &later, work.time, &mut work.changes);
        }
        removed.sort_unstable();

        for progress in self.subscriptions.values_mut() {
            let before = progress.removed();
            removed
                .iter()
                .for_each(|offset| progress.remove(*offset..offset.plus(1), Cause::Compaction, work.format));
            // A schedule cannot take messages out of the middle of its lines, so it begins again.
            if progress.removed() > before {
                progress.revise();
            }
            progress.save(&mut work.changes);
        }
        let mut rest = &removed[..];
        while let Some(first) = rest.first() {
            let chunk = work.log.chunk_at(*first)?;
            let own = rest.split_off(..rest.partition_point(|offset| chunk.offsets().contains(offset)));
            self.unindex(&chunk, |offset| own.unwrap_or_default().binary_search(&offset).is_ok(), work)?;
            self.thin(chunk, work)?;
        }
        Ok(())
    }

    /// Drops the compaction index's entry for each key whose newest message is in `chunk` and is `leaving`.
    pub(super) fn unindex(
        &self,
        chunk: &Chunk,
        leaving: impl Fn(Offset) -> bool,
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        let Some(topic) = self.config.as_ref().map(|config| &config.topic).filter(|topic| topic.compaction)
        else {
            return Ok(());
        };
        let attributes = work.log.attributes(chunk)?.unwrap_or_default();
        for (offset, row) in chunk.rows(&attributes).filter(|(offset, _)| leaving(*offset)) {
            let key = keys::newest(topic.owner(row.attributes));
            if work.log.0.load(&key)? == Some(offset.0) {
                work.changes.forget(key);
            }
        }
        Ok(())
    }

    fn thin(&mut self, chunk: Chunk, work: &mut Work<'_>) -> Result<(), StorageError> {
        let attributes = work.log.attributes(&chunk)?.unwrap_or_default();
        let is_held = |(offset, _): &(Offset, Row<'_>)| !self.gone.contains(*offset);
        let size = |(_, row): (_, Row<'_>)| (row.attributes.encoded().len() + row.data.len()) as u64;
        let (held, all) = (
            chunk.rows(&attributes).filter(is_held).map(size).sum::<u64>(),
            chunk.rows(&attributes).map(size).sum(),
        );
        if 2 * held > all {
            return Ok(());
        }
        self.head.bytes -= chunk.bytes;
        chunk.delete(&mut work.changes);
        if held > 0 {
            let (data, mut thinned) = (work.log.data(&chunk)?.unwrap_or_default(), BatchBuilder::default());
            for row in chunk.rows(&attributes) {
                let damaged = || StorageError::Damaged(format!("the chunk at {} is too short", chunk.first));
                match is_held(&row) {
                    true => thinned
                        .push_parts(row.1.attributes.encoded(), data.get(row.1.data).ok_or_else(damaged)?),
                    false => thinned.push_parts(&[], &[]),
                }
            }
            let batch: Batch = thinned.build();
            let chunk = Chunk { bytes: batch.size() as u64, thinned: chunk.thinned + 1, ..chunk };
            self.head.bytes += chunk.bytes;
            chunk.write(batch, &mut work.changes);
        }
        Ok(())
    }
}
