//! Settling messages that a person wants skipped.

use super::{Cause, DeliveryState, Discard, Outcome, Partition, Work};

impl Partition {
    /// Counts the messages that it has settled. Does nothing, and answers `Done`, under another revision.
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
                // Its key must not go on while a worker has it.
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
