//! Leases: how they begin, and each way in which they end.

use std::{ops::Range, time::Duration};

use millrace_api::{Format, Offset, SubscriptionId, proto::admin::SubscriptionConfig};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Cause, DeliveryState, Grant, Lease, Outcome, Partition, Progress, Refusal, Revision, Verdict, Work,
    dead_letters,
};
use crate::tables::StorageError;

impl Partition {
    pub(super) fn lease(
        &mut self,
        id: SubscriptionId,
        revision: Revision,
        offsets: Vec<Offset>,
        work: &mut Work<'_>,
    ) -> Vec<Grant> {
        let delivers = self.config.as_ref().is_some_and(|config| config.delivers_to(id));
        let mut grants = Vec::with_capacity(offsets.len());
        if let Some(Subscriber { progress, .. }) =
            self.subscriber(id).filter(|s| s.progress.revision() == revision)
        {
            for &offset in &offsets {
                if delivers && matches!(progress.delivery_state(offset), DeliveryState::Due(_)) {
                    grants.push(progress.lease(offset));
                }
            }
            work.touched = offsets;
        }
        grants
    }

    pub(super) fn settle(
        &mut self,
        id: SubscriptionId,
        verdict: &Verdict,
        leases: &[Lease],
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let first = self.config.as_ref().map_or(Offset(0), |config| config.first_offset);
        let Some(mut subscriber) = self.subscriber(id) else {
            return Ok(Outcome::Refused(Refusal::NoSubscription));
        };
        // In the log's order, so that a failure recalls the leases behind it before they are charged.
        let mut leases: Vec<(u32, Lease)> = (0..).zip(leases.iter().copied()).collect();
        leases.sort_by_key(|(_, lease)| lease.offset);
        let (mut stale, mut acked) = (Vec::new(), first..first);
        for (index, lease @ Lease { offset, .. }) in leases {
            if offset < first || subscriber.progress.is_stale(lease) {
                stale.push(index);
            } else if *verdict != Verdict::Ack {
                subscriber.end_lease(offset, verdict, work)?;
            } else if offset >= acked.end && subscriber.progress.was_tried(offset) {
                // Acks come in runs, and settling a run costs little more than settling one message.
                if offset > acked.end {
                    subscriber.mark_run_settled(std::mem::replace(&mut acked, offset..offset), work);
                }
                acked.end = offset.plus(1);
            }
        }
        subscriber.mark_run_settled(acked, work);
        Ok(Outcome::Settled(stale))
    }

    pub(super) fn skip(
        &mut self,
        id: SubscriptionId,
        revision: Revision,
        ranges: Vec<Range<Offset>>,
        work: &mut Work<'_>,
    ) -> Outcome {
        if let Some(Subscriber { progress, .. }) =
            self.subscriber(id).filter(|s| s.progress.revision() == revision)
        {
            for range in ranges {
                // The schedule holds a skipped message only if it has been tried.
                work.touched.extend(progress.tried_within(range.clone()));
                progress.settle(range.clone());
                work.settled.push(range);
            }
        }
        Outcome::Done
    }

    pub(super) fn settle_expired(
        &mut self,
        id: SubscriptionId,
        revision: Revision,
        ranges: Vec<Range<Offset>>,
        dead_letter: bool,
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        let Some(mut subscriber) = self.subscriber(id).filter(|s| s.progress.revision() == revision) else {
            return Ok(());
        };
        for range in ranges {
            if dead_letter {
                for offset in (range.start.0..range.end.0).map(Offset) {
                    if matches!(subscriber.progress.delivery_state(offset), DeliveryState::Due(_)) {
                        subscriber.expire(offset, true, work)?;
                    }
                }
            } else {
                work.touched.extend(subscriber.progress.tried_within(range.clone()));
                subscriber.progress.remove(range.clone(), Cause::Expiry, work.format);
                work.settled.push(range);
            }
        }
        Ok(())
    }

    pub(super) fn filter_failed(
        &mut self,
        id: SubscriptionId,
        revision: Revision,
        offset: Offset,
        reason: &str,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        if let Some(mut subscriber) = self.subscriber(id).filter(|s| s.progress.revision() == revision)
            && matches!(subscriber.progress.delivery_state(offset), DeliveryState::Due(_))
        {
            subscriber.fail(offset, reason, Retry::No, work)?;
        }
        Ok(Outcome::Done)
    }

    pub(super) fn give_up(
        &mut self,
        id: SubscriptionId,
        offsets: &[Offset],
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let Some(mut subscriber) = self.subscriber(id) else {
            return Ok(Outcome::Refused(Refusal::NoSubscription));
        };
        let mut count = 0;
        for &offset in offsets {
            if subscriber.progress.failure(offset).is_some() && dead_letters::has_room(subscriber.progress) {
                count += 1;
                match subscriber.progress.delivery_state(offset) {
                    // A leased message stays until its lease ends, or the key's next message would go out beside it.
                    DeliveryState::Leased { .. } => subscriber.progress.tries_mut(offset).given_up = true,
                    _ => subscriber.dead_letter(offset, work)?,
                }
            }
        }
        Ok(Outcome::Counted(count))
    }

    /// Whether ending the message's lease with `verdict` may copy it to the dead letters.
    pub fn may_dead_letter(&self, id: SubscriptionId, offset: Offset, verdict: &Verdict) -> bool {
        let config = self.config.as_ref().and_then(|config| config.subscriptions.get(&id));
        let Some((settings, progress)) = config.zip(self.progress(id)) else { return false };
        let exhausted = match verdict {
            Verdict::Ack | Verdict::Remove => return false,
            Verdict::Expire(()) => return settings.config.dead_letter_expired,
            Verdict::Reject { .. } => true,
            Verdict::Nack { .. } => progress.next_grant(offset).attempt >= settings.config.max_attempts,
            Verdict::Release { .. } => false,
        };
        !progress.is_settled(offset)
            && ((exhausted && !settings.config.keep_retrying) || progress.is_given_up(offset))
    }

    fn subscriber(&mut self, id: SubscriptionId) -> Option<Subscriber<'_>> {
        let config = &self.config.as_ref()?.subscriptions.get(&id)?.config;
        Some(Subscriber { config, floor: self.head.floor, progress: self.subscriptions.get_mut(&id)? })
    }
}

struct Subscriber<'a> {
    config: &'a SubscriptionConfig,
    floor: Offset,
    progress: &'a mut Progress,
}

/// Whether a failed message is to be tried again. `KeepRetrying`, or a full store of dead letters, turns `No`
/// into a backoff.
#[derive(Clone, Copy, PartialEq)]
enum Retry {
    No,
    After(Option<Duration>),
}

impl Subscriber<'_> {
    /// Applies a verdict. An expired lease still counts for an ack or a reject, until its message goes out again.
    fn end_lease(
        &mut self,
        offset: Offset,
        verdict: &Verdict,
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        match (self.progress.delivery_state(offset), verdict) {
            (DeliveryState::Settled, _)
            | (DeliveryState::Due(_), Verdict::Nack { .. } | Verdict::Release { .. }) => {}
            (_, Verdict::Remove) => {
                self.progress.count_removed(Cause::Erasure, 1, work.format);
                self.mark_settled(offset, work);
            }
            (_, Verdict::Expire(())) => self.expire(offset, self.config.dead_letter_expired, work)?,
            (_, Verdict::Ack) => self.mark_settled(offset, work),
            (DeliveryState::Due(_), Verdict::Reject { reason }) => {
                if self.may_dead_letter() {
                    self.progress.set_reason(offset, reason);
                    self.dead_letter(offset, work)?;
                }
            }
            (_, Verdict::Reject { reason }) => self.fail(offset, reason, Retry::No, work)?,
            (DeliveryState::Leased { recalled: true, .. }, Verdict::Nack { .. }) => {
                self.give_back(offset, Duration::ZERO, work)?
            }
            (_, Verdict::Nack { delay, reason }) => self.fail(offset, reason, Retry::After(*delay), work)?,
            (_, Verdict::Release { delay }) => self.give_back(offset, *delay, work)?,
        }
        Ok(())
    }

    fn fail(
        &mut self,
        offset: Offset,
        reason: &str,
        retry: Retry,
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        let tries = self.progress.tries_mut(offset);
        tries.failures = tries.failures.saturating_add(1);
        tries.failed_at = (work.format >= Format::V2).then_some(work.time);
        let (failures, discarded) = (tries.failures, tries.discarded);
        self.progress.set_reason(offset, reason);
        if (retry == Retry::No || failures >= self.config.max_attempts)
            && !discarded
            && self.may_dead_letter()
        {
            if retry != Retry::No {
                self.recall_behind(offset, work);
            }
            return self.dead_letter(offset, work);
        }
        let delay = match retry {
            Retry::After(Some(delay)) => delay,
            _ => backoff(self.config, offset, failures),
        };
        self.give_back(offset, delay, work)
    }

    fn give_back(
        &mut self,
        offset: Offset,
        delay: Duration,
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        self.recall_behind(offset, work);
        let tries = self.progress.tries_mut(offset);
        tries.leased = false;
        // Without a delay the message is due whatever the next leader's clock says.
        tries.due = if delay.is_zero() { Default::default() } else { work.time + delay };
        if tries.given_up {
            return self.dead_letter(offset, work);
        } else if tries.discarded || offset < self.floor {
            let cause = if tries.discarded { Cause::Skip } else { Cause::Retention };
            self.progress.count_removed(cause, 1, work.format);
            self.mark_settled(offset, work);
        } else {
            work.touched.push(offset);
        }
        Ok(())
    }

    /// Settles an expired message. While the dead letters are full it is only counted, since it cannot be retried.
    fn expire(&mut self, offset: Offset, dead_letter: bool, work: &mut Work<'_>) -> Result<(), StorageError> {
        if dead_letter && dead_letters::has_room(self.progress) {
            self.progress.set_reason(offset, "the message expired");
            return self.dead_letter(offset, work);
        }
        self.progress.count_removed(Cause::Expiry, 1, work.format);
        self.mark_settled(offset, work);
        Ok(())
    }

    fn recall_behind(&mut self, offset: Offset, work: &mut Work<'_>) {
        if self.config.delivery().follows_log() {
            work.touched.extend(self.progress.recall_after(offset));
        }
    }

    fn may_dead_letter(&self) -> bool {
        !self.config.keep_retrying && dead_letters::has_room(self.progress)
    }

    fn dead_letter(&mut self, offset: Offset, work: &mut Work<'_>) -> Result<(), StorageError> {
        dead_letters::copy_aside(self.progress, offset, work)?;
        self.mark_settled(offset, work);
        Ok(())
    }

    fn mark_settled(&mut self, offset: Offset, work: &mut Work<'_>) {
        self.mark_run_settled(offset..offset.plus(1), work);
    }

    fn mark_run_settled(&mut self, run: Range<Offset>, work: &mut Work<'_>) {
        self.progress.settle(run.clone());
        work.touched.extend((run.start.0..run.end.0).map(Offset));
        match work.settled.last_mut() {
            Some(last) if last.end == run.start => last.end = run.end,
            _ => work.settled.extend(Some(run).filter(|run| !run.is_empty())),
        }
    }
}

/// The delay before a retry. It doubles with each failure, give or take a fifth. The jitter is a hash, so
/// replicas agree on it.
fn backoff(config: &SubscriptionConfig, offset: Offset, failures: u32) -> Duration {
    let doubled = config.backoff_ms.saturating_mul(1 << (failures - 1).min(40)).min(config.max_backoff_ms);
    let percent = 80 + xxh3_64_with_seed(&offset.0.to_le_bytes(), failures.into()) % 41;
    Duration::from_millis((doubled.saturating_mul(percent) / 100).min(config.max_backoff_ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_with_jitter_up_to_its_maximum() {
        let config = SubscriptionConfig { backoff_ms: 1000, max_backoff_ms: 300_000, ..Default::default() };
        for (failures, expected) in [(1, 800..=1200), (4, 6400..=9600), (u32::MAX, 240_000..=300_000)] {
            let delays: Vec<_> =
                (0..50).map(|offset| backoff(&config, Offset(offset), failures).as_millis()).collect();
            assert!(delays.iter().all(|delay| expected.contains(delay)), "{delays:?}");
            assert!(delays.iter().any(|delay| *delay != delays[0]));
        }
    }
}
