//! Single messages that were read a round before their turn.
//!
//! With very many tenants, a round takes a few messages from each of more chunks than any cache holds. The next round
//! would read them all again. Its messages are much smaller than their chunks, so they are kept instead.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use millrace_api::Offset;
use millrace_core::partition::{OpenChunk, Stored};

/// What a message costs here besides its own bytes.
const ENTRY_BYTES: usize = 128;
/// The whole cache is emptied this often, since a message's turn may never come.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// By a [section's](super::chunk_cache::Section) number and offset.
#[derive(Default)]
pub struct ReadAhead {
    messages: HashMap<(u64, Offset), Stored>,
    bytes: usize,
    since: Option<Instant>,
}

impl ReadAhead {
    pub fn take(&mut self, section: u64, offset: Offset) -> Option<Stored> {
        let message = self.messages.remove(&(section, offset))?;
        self.bytes -= cost(&message);
        Some(message)
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Keeps the messages of `chunk` that are at `offsets`, as far as the cache stays within `most_bytes`. It evicts
    /// nothing to make room, since the oldest entries are wanted first.
    pub fn keep(&mut self, section: u64, chunk: &OpenChunk, offsets: &[Offset], most_bytes: usize) {
        if self.since.is_none_or(|since| since.elapsed() > KEPT_FOR) {
            *self = Self { since: Some(Instant::now()), ..Self::default() };
        }
        for &offset in
            chunk.share_of(&offsets[offsets.partition_point(|offset| *offset < chunk.offsets().start)..])
        {
            if let Some(message) =
                chunk.message(offset).filter(|message| self.bytes + cost(message) <= most_bytes)
            {
                self.bytes += cost(&message);
                self.bytes -=
                    self.messages.insert((section, offset), message.detached()).map_or(0, |old| cost(&old));
            }
        }
    }
}

fn cost(stored: &Stored) -> usize {
    stored.message.size() + ENTRY_BYTES
}
