//! Settling messages that a person wants skipped.

use super::{Cause, DeliveryState, Discard, Outcome, Partition, Work};

impl Partition {
    /// Answers with the number of messages that were settled. Under another revision it does nothing, and
    /// answers `Done`.
    pub(super) fn discard(
        &mut self,
        Discard { subscription, revision, ranges }: Discard,
        work: &mut Work<'_>,
    ) -> Outcome {
        let progress = self.subscriptions.get_mut(&subscription);
        let Some(progress) = progress.filter(|progress| progress.revision() == revision) else {
            return Outcome::Done;
        };
        let before = progress.removed();
        for range in ranges {
            for offset in progress.tried_within(range.clone()).collect::<Vec<_>>() {
                // A leased message stays until its lease ends, or the key's next message would go out beside it.
                if matches!(progress.delivery_state(offset), DeliveryState::Leased { .. }) {
                    progress.tries_mut(offset).discarded = true;
                }
            }
            progress.remove(range.clone(), Cause::Skip, work.format);
            work.settled.push(range);
        }
        // Nothing can be taken out of the middle of a line, so the schedule must begin again.
        progress.revise();
        Outcome::Counted(progress.removed() - before)
    }
}
