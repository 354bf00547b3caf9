//! Acks that wait for the partition's next append, to share its write, its sync and its calls to the replicas.
//!
//! While workers keep up with a steady flow, each message would otherwise cost a second commit for its ack. An ack is
//! held only if no message waits for it, and is answered only once it is committed.

use std::time::Duration;

use futures::future::join_all;
use millrace_api::{ErrorKind, Result, SubscriptionId};
use millrace_core::partition::{Lease, Verdict};
use millrace_probes::RarePath;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::PartitionReplica;

/// Acks are held for this long after an append, if the one before it came within this time too.
const HOLD_FOR: Duration = Duration::from_millis(50);
const MOST_CALLS: usize = 16;
/// More leases than this are worth a commit of their own.
const MOST_LEASES: usize = 64;

#[derive(Default)]
pub(super) struct HeldAcks {
    acks: Vec<HeldAck>,
    last_append: Option<Instant>,
    is_holding: bool,
}

pub(super) struct HeldAck {
    subscription: SubscriptionId,
    leases: Vec<Lease>,
    answer: oneshot::Sender<Result<Vec<u32>>>,
}

impl HeldAcks {
    /// Returns the acks to commit with an append. Holding stops if the batch was not leased at once, since its messages
    /// may be waiting for an ack.
    pub(super) fn handle_append(&mut self, is_leased: bool, now: Instant) -> Vec<HeldAck> {
        let is_steady = self.last_append.replace(now).is_some_and(|last| now < last + HOLD_FOR);
        self.is_holding = is_leased && is_steady;
        std::mem::take(&mut self.acks)
    }

    /// Until when another ack may wait.
    fn deadline(&self, now: Instant) -> Option<Instant> {
        let deadline = self.last_append? + HOLD_FOR;
        (self.is_holding && self.acks.len() < MOST_CALLS && now < deadline).then_some(deadline)
    }
}

impl PartitionReplica {
    /// Acks `leases`, with the next append if that is likely to come soon. Returns the indexes of the stale ones.
    pub async fn ack_patiently(&self, subscription: SubscriptionId, leases: Vec<Lease>) -> Result<Vec<u32>> {
        let (answer, mut answered) = oneshot::channel();
        match self.hold(HeldAck { subscription, leases, answer }) {
            Err(HeldAck { leases, .. }) => return self.settle(subscription, Verdict::Ack, leases).await,
            Ok(deadline) => {
                RarePath::AckHeld.reached();
                if let Ok(Ok(stale)) = timeout_at(deadline, &mut answered).await {
                    return stale;
                }
            }
        }
        let acks = std::mem::take(&mut self.held_acks.lock().acks);
        self.commit_acks(acks).await;
        let given_up = || ErrorKind::UnknownOutcome.because("the ack's commit was cut off");
        match answered.is_terminated() {
            true => Err(given_up()),
            false => answered.await.unwrap_or_else(|_| Err(given_up())),
        }
    }

    pub(super) async fn commit_acks(&self, acks: Vec<HeldAck>) {
        let commit = async |HeldAck { subscription, leases, answer }| {
            let _ = answer.send(self.settle(subscription, Verdict::Ack, leases).await);
        };
        join_all(acks.into_iter().map(commit)).await;
    }

    /// Returns until when the ack is held, or gives it back.
    fn hold(&self, ack: HeldAck) -> Result<Instant, HeldAck> {
        let mut held = self.held_acks.lock();
        let may_wait = || {
            self.as_leader(|partition, leader, _| {
                let dispatcher = leader.schedule.dispatcher(ack.subscription)?;
                Some(dispatcher.defer_ack(&ack.leases, partition.end(), std::time::Instant::now()))
            })
        };
        match held.deadline(Instant::now()) {
            Some(deadline) if ack.leases.len() <= MOST_LEASES && matches!(may_wait(), Ok(Some(true))) => {
                held.acks.push(ack);
                Ok(deadline)
            }
            _ => Err(ack),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acks_are_held_only_while_batches_come_steadily_and_are_leased_at_once() {
        let (mut held, start) = (HeldAcks::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let mut deadline_after = |millis, is_leased| {
            held.handle_append(is_leased, at(millis));
            held.deadline(at(millis + 1))
        };
        assert_eq!(deadline_after(0, true), None);
        assert_eq!(deadline_after(10, true), Some(at(10) + HOLD_FOR));
        assert_eq!(deadline_after(20, false), None);
        assert_eq!(deadline_after(30, true), Some(at(30) + HOLD_FOR));
        assert_eq!(deadline_after(1000, true), None);
    }
}
