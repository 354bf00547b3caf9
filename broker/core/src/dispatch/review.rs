//! Checking kept messages against a subscription's new filter. Like a [scan](super::Scan), a review borrows
//! nothing from the schedule.

use std::sync::Arc;

use millrace_api::{Message, Offset};

use super::{Dispatcher, rules::Rules};
use crate::{
    partition::{Log, Progress, Revision},
    tables::StorageError,
};

const MESSAGES: usize = 4096;
/// A review reads no further chunk once its matches have this many bytes.
const BYTES: usize = 1 << 20;

pub struct Review {
    rules: Arc<Rules>,
    offsets: Vec<Offset>,
}

pub struct Reviewed {
    pub revision: Revision,
    pub refused: Vec<Offset>,
    /// Sorted by offset.
    pub matched: Vec<(Offset, Message)>,
}

impl Dispatcher {
    /// The next review: the oldest kept messages before `end` that the subscription's filter has yet to check.
    pub fn review(&self, progress: &Progress, end: Offset) -> Review {
        let offsets = progress.owed().take_while(|offset| *offset < end).take(MESSAGES).collect();
        Review { rules: self.rules.clone(), offsets }
    }
}

impl Review {
    pub fn run(self, log: Log<'_>) -> Result<Reviewed, StorageError> {
        let (mut refused, mut matched, mut bytes) = (Vec::new(), Vec::new(), 0);
        let (mut offsets, ceilings) = (self.offsets.iter().copied().peekable(), log.ceilings()?);
        while let Some(&first) = offsets.peek().filter(|_| bytes < BYTES) {
            // If retention has removed the chunk since, the next review no longer has its messages.
            let Some(chunk) = log.chunk_from(first)?.filter(|chunk| chunk.first <= first) else { break };
            let Some(attributes) = log.attributes(&chunk)? else { break };
            let stored_at = ceilings.correct(chunk).stored_at;
            for (offset, row) in
                chunk.rows(&attributes).filter(|(offset, _)| offsets.next_if_eq(offset).is_some())
            {
                if self.rules.judge(offset, stored_at, row.attributes).is_some() {
                    refused.push(offset);
                } else {
                    bytes += row.attributes.encoded().len() + row.data.len();
                    matched.push(offset);
                }
            }
            if offsets.peek() == Some(&first) {
                return Err(StorageError::Damaged(format!(
                    "the chunk at {} has the wrong length",
                    chunk.first
                )));
            }
        }
        let messages = log.messages(&matched)?;
        let matched =
            matched.into_iter().zip(messages).filter_map(|(offset, message)| Some((offset, message?)));
        Ok(Reviewed { revision: self.rules.revision, refused, matched: matched.collect() })
    }
}
