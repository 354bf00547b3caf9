//! The `Lease` calls that wait for messages, and leasing a batch to them in the entry that appends it.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use millrace_api::{
    Batch, Epoch, ErrorKind, Format, MemberId, Offset, PartitionId, Result, SubscriptionId, Time,
    proto::broker::Record,
};
use millrace_core::{
    dispatch::Worker,
    partition::{Append, AppendAndLease, Command, Config, Grant, Outcome, Revision, Stored},
};
use millrace_probes::RarePath;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{LeaseQuery, PartitionReplica};

// A batch is reserved under the partition's lock, so that work is bounded.
const MOST_BYTES: usize = 64 << 10;
const MOST_MESSAGES: usize = 64;
const MOST_CALLS_TRIED: usize = 8;

/// What waits for one topic's messages on this node. All of the topic's replicas here share it.
#[derive(Default)]
pub struct Waiters {
    /// Notified whenever there may be something new to hand out or to read.
    pub news: Notify,
    /// Locked before a partition's state, where both are.
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    /// In the order in which they began to wait.
    by_place: BTreeMap<u64, Call>,
    count: u64,
}

struct Call {
    subscription: SubscriptionId,
    partitions: Vec<PartitionId>,
    tier: String,
    holder: MemberId,
    epoch: Epoch,
    max: usize,
    answer: oneshot::Sender<Vec<Record>>,
}

/// A call's place among the waiting. Dropping it withdraws the call.
pub struct Waiting<'a> {
    waiters: &'a Waiters,
    place: u64,
    answered: oneshot::Receiver<Vec<Record>>,
}

/// The calls that are to get a batch, if it is stored from `first` on.
struct Reservation {
    first: Offset,
    subscriptions: Vec<(SubscriptionId, Revision)>,
    calls: Vec<Call>,
}

/// Counts a batch as under way to a partition's log, until it is dropped.
struct Appending<'a>(&'a PartitionReplica);

impl Waiters {
    /// `replicas` are those that the call takes from.
    pub(super) fn enter(&self, replicas: &[Arc<PartitionReplica>], query: LeaseQuery<'_>) -> Waiting<'_> {
        let LeaseQuery { subscription, worker: Worker { tier, holder, .. }, epoch, max, .. } = query;
        let partitions = replicas.iter().map(|replica| replica.group().partition).collect();
        let (answer, answered) = oneshot::channel();
        let call = Call { subscription, partitions, tier: tier.to_owned(), holder, epoch, max, answer };
        let mut calls = self.calls.lock();
        calls.count += 1;
        let place = calls.count;
        if max > 0 {
            calls.by_place.insert(place, call);
        }
        Waiting { waiters: self, place, answered }
    }
}

impl Waiting<'_> {
    /// Waits for `wakeup`. But once a batch has been reserved for the call, waits for that instead, and returns its
    /// messages if they were leased.
    pub async fn until(mut self, wakeup: impl Future) -> Vec<Record> {
        tokio::select! {
            biased;
            Ok(records) = &mut self.answered => return records,
            _ = wakeup => {}
        }
        self.withdraw();
        match self.answered.is_terminated() {
            true => Vec::new(),
            false => (&mut self.answered).await.unwrap_or_default(),
        }
    }

    fn withdraw(&self) {
        self.waiters.calls.lock().by_place.remove(&self.place);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl PartitionReplica {
    /// Commits an append. Workers that wait for just such messages get them with the same commit. The future must not
    /// be dropped, or their leases would be left to expire.
    pub async fn append(self: &Arc<Self>, append: Append) -> Result<Outcome> {
        let is_alone = self.appending.fetch_add(1, Relaxed) == 0;
        let _appending = Appending(self);
        let reservation = if is_alone { self.reserve(&append)? } else { None };
        let acks = match self.current_hold() {
            None => self.held_acks.lock().handle_append(reservation.is_some(), tokio::time::Instant::now()),
            // The publish would wait for them until the hold ends.
            Some(_) => Vec::new(),
        };
        // Raft puts proposals that reach it together into one write.
        tokio::join!(biased; self.commit_acks(acks), self.commit_batch(append, reservation)).1
    }

    async fn commit_batch(
        self: &Arc<Self>,
        append: Append,
        reservation: Option<Reservation>,
    ) -> Result<Outcome> {
        let Some(Reservation { first, subscriptions, calls }) = reservation else {
            return self.propose(Command::Append(append)).await;
        };
        let batch = append.batch.clone();
        let command = Command::AppendAndLease(AppendAndLease { append, first, subscriptions }.into());
        let Outcome::AppendedAndLeased(appended, grants, at) = self.propose(command).await? else {
            return Err(ErrorKind::Internal.because("an append gave another command's answer"));
        };
        for (Call { subscription, answer, .. }, grants) in calls.into_iter().zip(grants) {
            if !grants.is_empty() {
                RarePath::LeasedWithAppend.reached();
            }
            if let Err(records) = answer.send(records(self.group().partition, (&batch, at), grants)) {
                let replica = self.clone();
                tokio::spawn(async move { replica.release_unclaimed(subscription, &records).await });
            }
        }
        match *appended {
            Outcome::Refused(refusal) => Err(refusal.into()),
            appended => Ok(appended),
        }
    }

    /// Takes the calls that can have the whole batch from among the waiting: at most one of each subscription.
    fn reserve(&self, Append { batch, epoch, conditions, .. }: &Append) -> Result<Option<Reservation>> {
        if batch.size() > MOST_BYTES || !conditions.due.is_empty() {
            return Ok(None);
        }
        let mut waiting = self.waiters().calls.lock();
        let count = Batch::rows(&batch.attributes).take(MOST_MESSAGES + 1).count();
        let fits = |(_, call): &(&u64, &Call)| {
            (1..=call.max.min(MOST_MESSAGES)).contains(&count)
                && call.epoch == *epoch
                && call.partitions.contains(&self.group().partition)
        };
        let places: Vec<_> =
            waiting.by_place.iter().filter(fits).map(|(place, _)| *place).take(MOST_CALLS_TRIED).collect();
        if places.is_empty() {
            return Ok(None);
        }
        self.as_leader(|partition, leader, _| {
            // Entity streams and erasure hand out other bytes than the batch has.
            let Config { format, topic, .. } = &**partition.config()?;
            if *format < Format::V2 || topic.entity_streams || topic.has_erasure() {
                return None;
            }
            let (first, mut subscriptions, mut calls) = (partition.end(), Vec::new(), Vec::new());
            for place in places {
                let Call { subscription, ref tier, holder, .. } = waiting.by_place[&place];
                let worker = Worker { member: MemberId::NONE, tier, holder };
                if subscriptions.iter().all(|(other, _)| *other != subscription)
                    && let Some(progress) = partition.progress(subscription)
                    && let Some(dispatcher) = leader.schedule.dispatcher(subscription)
                    && let Some(revision) =
                        dispatcher.reserve(worker, (first, batch), progress, Instant::now())
                {
                    subscriptions.push((subscription, revision));
                    calls.extend(waiting.by_place.remove(&place));
                }
            }
            (!calls.is_empty()).then_some(Reservation { first, subscriptions, calls })
        })
    }
}

impl Drop for Appending<'_> {
    fn drop(&mut self) {
        self.0.appending.fetch_sub(1, Relaxed);
    }
}

/// `grants` has one for each message of the batch, or none.
fn records(partition: PartitionId, (batch, at): (&Batch, Time), grants: Vec<Grant>) -> Vec<Record> {
    let record = |(row, grant)| {
        Some(super::lease::record(partition, grant, Stored { message: batch.message(&row)?, at }))
    };
    Batch::rows(&batch.attributes).zip(grants).filter_map(record).collect()
}
