//! Settling expired messages.
//!
//! Only a subscription's scan knows which messages the filter matches, so the scan finds the expired ones. It
//! compares with a stored *horizon* and not with the leader's time. A message that one leader has taken for
//! expired is then expired for every later leader too, so the key's next message may go out before the
//! command that settles the expired one is committed.

use std::ops::Range;

use millrace_api::{Offset, SubscriptionId, Time};
use serde::{Deserialize, Serialize};

use super::{Outcome, Partition, Revision, Work};
use crate::{clock::SLACK, tables::StorageError};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expiry {
    /// Moves the subscription's horizon to the present, and has its schedule begin again.
    Advance(SubscriptionId),
    /// Settles the messages that are not out, as dead letters or else counted as removed.
    Settle { subscription: SubscriptionId, revision: Revision, ranges: Vec<Range<Offset>>, dead_letter: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Horizon {
    time: Time,
    /// The end of the log at `time`. A clock that was ahead thus expires nothing that is stored later.
    end: Offset,
}

impl Horizon {
    /// Whether the message at `offset` may have been settled because it expired.
    pub(super) fn covers(self, offset: Offset) -> bool {
        offset < self.end
    }

    pub fn has_passed(self, offset: Offset, expires_at: Time) -> bool {
        self.covers(offset) && expires_at < self.time
    }
}

impl Partition {
    pub(super) fn expire(&mut self, expiry: Expiry, work: &mut Work<'_>) -> Result<Outcome, StorageError> {
        match expiry {
            Expiry::Advance(id) => {
                if let Some(progress) = self.subscriptions.get_mut(&id) {
                    // The horizon does not fall for a leader whose clock is a little behind, but does if it
                    // was far ahead.
                    let earlier = Some(progress.tally.horizon.time).filter(|time| *time <= work.time + SLACK);
                    progress.tally.horizon =
                        Horizon { time: work.time.max(earlier.unwrap_or_default()), end: self.head.end };
                    progress.revise();
                }
            }
            Expiry::Settle { subscription, revision, ranges, dead_letter } => {
                self.settle_expired(subscription, revision, ranges, dead_letter, work)?
            }
        }
        Ok(Outcome::Done)
    }
}
