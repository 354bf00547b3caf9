//! Cancelling delayed messages. A call's count is stored under its id, so that a retry reports what an earlier try did.

use millrace_api::{Format, Offset, proto::admin::TopicConfig};
use millrace_probes::RarePath;

use super::{Delayed, Slot, rows};
use crate::{
    partition::{Log, Original, Outcome, Work, keys},
    tables::StorageError,
};

/// How many of the latest cancel calls keep their count. Far more than arrive while a client retries one.
const REMEMBERED: u64 = 1 << 18;

impl Delayed {
    pub(super) fn cancel(
        &mut self,
        id: u64,
        mut slots: Vec<Slot>,
        topic: &TopicConfig,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let (asked, earlier) = (slots.len(), work.log.cancelled(id)?);
        slots.retain(|slot| !self.is_in_parcel(*slot));
        let messages = work.log.held(&slots)?;
        if messages.len() < asked {
            RarePath::CancelledTooLate.reached();
        }
        if messages.is_empty() {
            return Ok(Outcome::Counted(earlier));
        }
        for (slot, held) in &messages {
            // After its window, the identity may have passed to a later message.
            let identity = keys::identity(topic.identity(held.attributes()));
            let original = work.log.0.load::<Original>(&identity)?;
            if original.is_some_and(|first| {
                (first.deliver_at, first.offset) == (Some(slot.due), Offset(slot.number))
            }) {
                work.changes.forget(identity);
            }
        }
        self.remove(&messages, topic, work)?;

        if earlier == 0 {
            let place = rows::cancel_ring(self.cancels % REMEMBERED);
            self.cancels += 1;
            if let Some(oldest) = work.log.0.load(&place)? {
                work.changes.forget(rows::cancelled(oldest));
            }
            work.changes.save_at_least(Format::V2, place, &id);
        }
        let count = earlier + messages.len() as u64;
        work.changes.save_at_least(Format::V2, rows::cancelled(id), &count);
        Ok(Outcome::Counted(count))
    }
}

impl Log<'_> {
    /// How many delayed messages the call with this `id` has cancelled.
    pub fn cancelled(&self, id: u64) -> Result<u64, StorageError> {
        Ok(self.0.load(&rows::cancelled(id))?.unwrap_or(0))
    }
}
