//! Dead letters. Each is a copy, written by the entry that settles its message, so it outlives the log.
//! They are numbered as they come: after a seek, one offset can fail twice.

use std::ops::ControlFlow;

use millrace_api::{Message, Offset, SubscriptionId, Time};
use serde::{Deserialize, Serialize};

use super::{Log, Outcome, Partition, Progress, Refusal, Work, keys};
use crate::{
    codec,
    tables::{Change, Key, StorageError, Table},
};

/// Past this much for one subscription in one partition, messages keep retrying instead.
const BYTES: u64 = 1 << 30;

#[derive(Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    pub attempts: u32,
    pub reason: String,
    pub time: Time,
    bytes: u64,
}

pub fn has_room(progress: &Progress) -> bool {
    progress.tally.dead_letter_bytes < BYTES
}

pub fn copy_aside(progress: &mut Progress, offset: Offset, work: &mut Work<'_>) -> Result<(), StorageError> {
    let message = work.log.messages(&[offset])?.pop().flatten();
    let message = message
        .ok_or_else(|| StorageError::Damaged(format!("the unsettled message at {offset} is missing")))?;
    let tries = progress.tries_mut(offset);
    let (attempts, reason) = (tries.failures, tries.reason.to_string());
    let letter = DeadLetter { attempts, reason, time: work.time, bytes: message.size() as u64 };
    let key = keys::dead_letters(progress.id()).number(progress.tally.next_dead_letter);
    progress.tally.next_dead_letter += 1;
    progress.tally.dead_letters += 1;
    progress.tally.dead_letter_bytes += letter.bytes;

    let (attributes, data) = message.into_parts();
    work.changes.save(key.clone(), &letter);
    work.changes.0.push(Change::Put(Table::Attributes, key.clone(), attributes));
    work.changes.0.push(Change::Put(Table::Data, key, data));
    Ok(())
}

impl Partition {
    pub(super) fn purge(
        &mut self,
        id: SubscriptionId,
        mut numbers: Vec<u64>,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let Some(progress) = self.subscriptions.get_mut(&id) else {
            return Ok(Outcome::Refused(Refusal::NoSubscription));
        };
        let before = progress.tally.dead_letters;
        numbers.sort_unstable();
        numbers.dedup();
        for key in numbers.into_iter().map(|number| keys::dead_letters(id).number(number)) {
            if let Some(letter) = work.log.0.load::<DeadLetter>(&key)? {
                progress.tally.dead_letters -= 1;
                progress.tally.dead_letter_bytes -= letter.bytes;
                work.changes.0.extend(Table::ALL.map(|table| Change::Delete(table, key.clone())));
            }
        }
        Ok(Outcome::Counted(before - progress.tally.dead_letters))
    }
}

impl Log<'_> {
    pub fn has_dead_letter(&self, id: SubscriptionId, number: u64) -> Result<bool, StorageError> {
        Ok(self.0.get(Table::State, &keys::dead_letters(id).number(number))?.is_some())
    }

    /// The numbers of up to `limit` dead letters, from `from` on.
    pub fn dead_letter_numbers(
        &self,
        id: SubscriptionId,
        from: u64,
        limit: usize,
    ) -> Result<Vec<u64>, StorageError> {
        let mut numbers = Vec::new();
        self.0.scan(
            Table::State,
            &keys::dead_letters(id),
            &keys::dead_letters(id).number(from),
            &mut |key, _| {
                numbers.push(Key::last_number(key)?);
                Ok(if numbers.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            },
        )?;
        Ok(numbers)
    }

    pub fn dead_letter(
        &self,
        id: SubscriptionId,
        number: u64,
    ) -> Result<Option<(DeadLetter, Message)>, StorageError> {
        let row = |table| self.0.get(table, &keys::dead_letters(id).number(number));
        let (Some(letter), Some(attributes), Some(data)) =
            (row(Table::State)?, row(Table::Attributes)?, row(Table::Data)?)
        else {
            return Ok(None);
        };
        Ok(Some((codec::decode(&letter)?, Message::from_stored(attributes, data))))
    }
}
