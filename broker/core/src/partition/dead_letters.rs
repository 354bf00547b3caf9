//! Dead letters. Each is a copy, written by the entry that settles its message, so it outlives the log.
//! They are numbered as they come: after a seek, one offset can fail twice.

use std::ops::ControlFlow;

use bytes::Bytes;
use millrace_api::{Format, Offset, SubscriptionId, Time, limits};
use serde::{Deserialize, Serialize};

use super::{Log, Outcome, Partition, Progress, Refusal, Work, keys};
use crate::{
    codec::format2,
    tables::{Change, Key, StorageError, Table},
};

/// The most bytes of dead letters for one subscription in one partition. Past that, messages keep retrying.
const BYTES: u64 = 1 << 30;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct DeadLetter {
    attempts: u32,
    reason: String,
    time: Time,
    pub bytes: u64,
    /// The message's place in the log.
    #[serde(with = "format2::field")]
    offset: Option<Offset>,
}

/// A dead letter or a failing message, without its data.
#[derive(Debug)]
pub struct Failed {
    /// A dead letter's number, or a failing message's offset.
    pub number: u64,
    pub attempts: u32,
    pub reason: String,
    /// Format 1 stores no time for a failing message, and no offset for a dead letter.
    pub time: Option<Time>,
    pub offset: Option<Offset>,
    pub attributes: Bytes,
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
    let (bytes, offset) = (message.size() as u64, (work.format >= Format::V2).then_some(offset));
    let letter = DeadLetter { attempts, reason, time: work.time, bytes, offset };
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
    /// Up to `limit` dead letters from the number `from` on, and fewer if their attributes are long. Also
    /// returns the number of the next dead letter, if there are more.
    pub fn dead_letters(
        &self,
        id: SubscriptionId,
        from: u64,
        limit: usize,
    ) -> Result<(Vec<Failed>, Option<u64>), StorageError> {
        let mut rows = Vec::new();
        let next = self.scan_dead_letters(id, from, limit, |number, attributes| {
            rows.push((number, Bytes::copy_from_slice(attributes)));
        })?;
        let keys = Vec::from_iter(rows.iter().map(|(number, _)| keys::dead_letters(id).number(*number)));
        let failed = |((number, attributes), letter): (_, Option<DeadLetter>)| {
            Some(letter?.failed(number, attributes))
        };
        Ok((rows.into_iter().zip(self.0.load_each(&keys)?).filter_map(failed).collect(), next))
    }

    /// Shows `visit` the number and the attributes of each dead letter that [`Self::dead_letters`] would return.
    pub fn scan_dead_letters(
        &self,
        id: SubscriptionId,
        from: u64,
        limit: usize,
        mut visit: impl FnMut(u64, &[u8]),
    ) -> Result<Option<u64>, StorageError> {
        let (all, mut count, mut bytes, mut next) = (keys::dead_letters(id), 0, 0, None);
        self.0.scan(Table::Attributes, &all, &all.clone().number(from), &mut |key, attributes| {
            let number = Key::last_number(key)?;
            if count == limit || bytes >= limits::ANSWER_BYTES {
                next = Some(number);
                return Ok(ControlFlow::Break(()));
            }
            (count, bytes) = (count + 1, bytes + attributes.len());
            visit(number, attributes);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(next)
    }

    pub fn dead_letter(&self, id: SubscriptionId, number: u64) -> Result<Option<Failed>, StorageError> {
        let key = keys::dead_letters(id).number(number);
        let rows = self.0.load::<DeadLetter>(&key)?.zip(self.0.get(Table::Attributes, &key)?);
        Ok(rows.map(|(letter, attributes)| letter.failed(number, attributes)))
    }

    pub fn dead_letter_data(&self, id: SubscriptionId, number: u64) -> Result<Option<Bytes>, StorageError> {
        self.0.get(Table::Data, &keys::dead_letters(id).number(number))
    }
}

impl DeadLetter {
    fn failed(self, number: u64, attributes: Bytes) -> Failed {
        let Self { attempts, reason, time, offset, .. } = self;
        Failed { number, attempts, reason, time: Some(time), offset, attributes }
    }
}
