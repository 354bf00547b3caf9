//! Reading from the newest message back. A reader's place is then the end of what it has yet to read.
//!
//! Such a read merges by the partitions' times alone, and not by epochs: it is for people, and promises no
//! order of keys.

use std::ops::Range;

use millrace_api::{Offset, Result, proto::broker::position::At};

use super::{Page, Query, Reader, Source};
use crate::partition::Partition;

pub(super) fn read<S: Source>(readers: &mut [Reader<S>], page: &mut Page<'_>) -> Result<()> {
    readers.iter_mut().try_for_each(|reader| reader.find_previous(page.query))?;
    loop {
        let newest = readers
            .iter_mut()
            .filter_map(|reader| Some((reader.chunk?, reader)))
            .max_by_key(|(chunk, _)| chunk.stored_at);
        let Some((chunk, reader)) = newest.filter(|_| !page.is_done()) else { return Ok(()) };
        let range = chunk.first.max(reader.window.start)..reader.offset();
        let left = reader.take(chunk, range.clone(), page)?;
        reader.at = At::Offset(left.map_or(range.start, |offset| offset.plus(1)).0);
        reader.find_previous(page.query)?;
    }
}

impl<S: Source> Reader<S> {
    /// Moves back to the end of the last message that the log holds.
    fn find_previous(&mut self, query: &Query) -> Result<()> {
        let mut end = if let At::Offset(offset) = self.at {
            self.window.end.min(Offset(offset))
        } else {
            self.window.end
        };
        self.source.look(|now| now.partition.check_epoch(query.epoch))??;
        self.chunk = None;
        while self.chunk.is_none() {
            let Some(last) = self.source.look(|now| last_held(now.partition, self.window.start..end))? else {
                end = Offset(0);
                break;
            };
            self.chunk = self.chunk_from(last)?.filter(|chunk| chunk.first <= last);
            end = if self.chunk.is_some() { last.plus(1) } else { last };
        }
        self.at = At::Offset(end.0);
        Ok(())
    }
}

/// The last offset of the range that the log holds. Searches ever longer stretches from the end, since a set
/// of offsets can only be searched forward.
fn last_held(partition: &Partition, Range { start, mut end }: Range<Offset>) -> Option<Offset> {
    let mut length = 1u64;
    while start < end {
        let from = Offset(end.0.saturating_sub(length)).max(start);
        if let Some(run) = partition.held(from..end).last() {
            return Some(Offset(run.end.0 - 1));
        }
        (end, length) = (from, length.saturating_mul(2));
    }
    None
}
