//! Handing messages out, from all of a topic's partitions that this node leads.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use millrace_api::{
    Attributes, Epoch, Offset, PartitionId, Result, Stamps, SubscriptionId, limits,
    proto::broker::{LeaseResponse, Record},
};
use millrace_core::{
    dispatch::{Offer, Picks, Worker, apportion},
    partition::{Command, Grant, KEPT_BYTES, Lease, Log, Outcome, Refusal, Stored, Verdict},
};
use millrace_probes::{Bug, RarePath};
use millrace_replication::Leadership;
use tokio::sync::oneshot;

use super::{PartitionReplica, Partitions};
use crate::erasure::{self, Keyring};

#[derive(Clone, Copy, Debug)]
pub struct LeaseQuery<'a> {
    pub subscription: SubscriptionId,
    pub worker: Worker<'a>,
    /// The epoch of the caller's routes.
    pub epoch: Epoch,
    /// The most messages to lease. With 0, the call only waits until a message is ready.
    pub max: usize,
    pub wait: Duration,
    /// Whether the worker processes all messages of an answer at the same time.
    pub concurrent: bool,
}

const LOOK_EVERY: Duration = Duration::from_millis(100);

type Picked = (Arc<PartitionReplica>, Leadership, Picks);

pub async fn lease(
    partitions: &Arc<Partitions>,
    replicas: Vec<Arc<PartitionReplica>>,
    query: LeaseQuery<'_>,
) -> Result<LeaseResponse> {
    let Some(waiters) = replicas.first().map(|replica| replica.waiters()) else {
        return Ok(LeaseResponse::default());
    };
    let deadline = Instant::now() + query.wait;
    loop {
        let changed = waiters.news.notified();
        let offers: Vec<_> = replicas.iter().map(|replica| replica.offer(query)).collect();
        let moved = offers.iter().any(Option::is_none)
            || replicas.iter().any(|replica| replica.check_epoch(query.epoch).is_err());
        let offers: Vec<_> = offers.into_iter().map(Option::unwrap_or_default).collect();
        let weight = offers.iter().map(|offer| offer.weight).sum();

        // Partitions learn of each other's picks only afterwards, so under limits one picks at a time.
        let limited = replicas.iter().any(|replica| replica.is_limited(query.subscription));
        let mut shares =
            apportion(if limited { query.max.min(1) } else { query.max }, &offers, || fastrand::u64(..));
        shares.iter_mut().filter(|_| limited).for_each(|share| *share *= query.max);
        let mut shares: Vec<_> = replicas.iter().zip(shares).filter(|(_, share)| *share > 0).collect();
        // Shuffled, so that the same partition is not always last, when the answer may have no bytes left.
        fastrand::shuffle(&mut shares);
        let mut budget = limits::ANSWER_BYTES;
        let picked: Vec<_> = shares
            .into_iter()
            .filter_map(|(replica, share)| replica.pick(query, share, &mut budget))
            .collect();
        let tried = !picked.is_empty();
        let records =
            if tried { hand_out(partitions.clone(), picked, query.subscription).await? } else { Vec::new() };

        partitions.counters.count_delivered(query.subscription, records.len());
        let now = Instant::now();
        if !records.is_empty() || moved || (query.max == 0 && weight > 0) || (now >= deadline && !tried) {
            return Ok(LeaseResponse { weight, records, moved });
        }
        if !tried {
            let again_at = offers.iter().filter_map(|offer| offer.again_at).fold(deadline, Instant::min);
            let wakeup = tokio::time::timeout_at(again_at.into(), changed);
            let records = waiters.enter(&replicas, query).until(wakeup).await;
            if !records.is_empty() {
                partitions.counters.count_delivered(query.subscription, records.len());
                return Ok(LeaseResponse { weight, records, moved });
            }
        } else if now >= deadline + LAST_TRIES_FOR {
            return Ok(LeaseResponse::default());
        }
    }
}

/// How long past its deadline a call keeps trying when all of its picks were cut by limits or passed over.
const LAST_TRIES_FOR: Duration = Duration::from_millis(100);

/// Commits the picks as leases and reads their messages. This runs on a task of its own, since the caller may hang up
/// at any moment, in which case the leases are released.
async fn hand_out(
    partitions: Arc<Partitions>,
    picked: Vec<Picked>,
    subscription: SubscriptionId,
) -> Result<Vec<Record>> {
    let (answer, answered) = oneshot::channel();
    tokio::spawn(async move {
        let allowance = KEPT_BYTES / picked.len();
        let grant = async |(replica, leadership, mut picks): Picked| {
            replica.await_misses(subscription, &picks).await;
            super::limits::agree(&partitions, &replica, subscription, &mut picks).await;
            let granted = async {
                let may_expire = picks.may_expire;
                let mut records = replica.grant(leadership, subscription, picks, allowance).await?;
                if may_expire {
                    replica.pass_over_expired(subscription, &mut records).await;
                }
                replica.unseal(&partitions.keyring, subscription, records).await
            };
            (granted.await, replica)
        };
        let (mut records, mut replicas, mut failure) = (Vec::new(), Vec::new(), None);
        for (granted, replica) in join_all(picked.into_iter().map(grant)).await {
            let mut granted = granted.map_err(|error| failure = Some(error)).unwrap_or_default();
            replicas.push((replica, records.len()..records.len() + granted.len()));
            records.append(&mut granted);
        }
        let outcome = failure.filter(|_| records.is_empty()).map_or(Ok(records), Err);
        if let Err(Ok(records)) = answer.send(outcome) {
            for (replica, own) in replicas {
                replica.release_unclaimed(subscription, &records[own]).await;
            }
        }
    });
    answered.await.unwrap_or(Ok(Vec::new()))
}

const RELEASE: Verdict = Verdict::Release { delay: Duration::ZERO };

impl PartitionReplica {
    /// Extends each running lease by the ack deadline, from now. Returns the indexes of the leases that were stale.
    pub async fn extend(&self, subscription: SubscriptionId, leases: &[Lease]) -> Result<Vec<u32>> {
        let stale = self.as_leader(|_, leader, _| {
            let (dispatcher, now) = (leader.schedule.dispatcher(subscription)?, Instant::now());
            Some(
                (0..)
                    .zip(leases)
                    .filter(|(_, lease)| !dispatcher.extend(**lease, now))
                    .map(|(index, _)| index)
                    .collect(),
            )
        })?;
        // Deadlines are not replicated, so a deposed leader's promise would be worth nothing.
        self.raft.confirm_leadership().await?;
        stale.ok_or_else(|| Refusal::NoSubscription.into())
    }

    /// What this partition can offer the worker. `None` if this node does not lead it, or the
    /// subscription or topic is deleted.
    fn offer(&self, query: LeaseQuery<'_>) -> Option<Offer> {
        let offer = self.as_leader(|partition, leader, _| {
            let config = partition.config()?;
            config
                .subscriptions
                .get(&query.subscription)
                .filter(|settings| !settings.retained && !config.retained)?;
            let dispatcher = leader.schedule.dispatcher(query.subscription)?;
            let offer = dispatcher.offer(query.worker, Instant::now());
            Some(Offer { ready: offer.ready.min(query.most(dispatcher.follows_log())), ..offer })
        });
        offer.ok()?
    }

    fn is_limited(&self, subscription: SubscriptionId) -> bool {
        let config = self.config().ok();
        config.is_some_and(|c| {
            c.subscriptions
                .get(&subscription)
                .is_some_and(|settings| super::limits::has_limits(&settings.config))
        })
    }

    fn pick(self: &Arc<Self>, query: LeaseQuery<'_>, max: usize, budget: &mut usize) -> Option<Picked> {
        let picked = self.as_leader(|partition, leader, _| {
            let dispatcher = leader.schedule.dispatcher(query.subscription)?;
            let max = max.min(query.most(dispatcher.follows_log()));
            let picks = dispatcher.pick(
                query.worker,
                max,
                budget,
                partition.progress(query.subscription)?,
                self.now(),
            );
            (!picks.is_empty()).then(|| (self.clone(), leader.leadership.clone(), picks))
        });
        picked.ok()?
    }

    /// Waits until the messages that the filter refused before `picks` are settled. The wait cannot hang, since a
    /// failed proposal ends the leadership, which ends the wait.
    async fn await_misses(&self, subscription: SubscriptionId, picks: &Picks) {
        loop {
            let changed = self.news().notified();
            let waits = self.as_leader(|partition, leader, _| {
                let dispatcher = leader.schedule.dispatcher(subscription)?;
                Some(dispatcher.awaits_misses(picks, partition.progress(subscription)?))
            });
            if !matches!(waits, Ok(Some(true))) {
                return;
            }
            self.machine.work.notify_one();
            let _ = tokio::time::timeout(LOOK_EVERY, changed).await;
        }
    }

    /// Settles the leased messages that have expired since the last scan, and takes them out of `records`.
    async fn pass_over_expired(&self, subscription: SubscriptionId, records: &mut Vec<Record>) {
        let (sure, now) = (self.clock().sure_time(), self.now().wall);
        let has_expired = |record: &mut Record| {
            Attributes::new(&record.attributes)
                .times()
                .expires_at
                .is_some_and(|time| time < sure.unwrap_or(now))
        };
        let expired: Vec<_> = records.extract_if(.., has_expired).collect();
        if !expired.is_empty() {
            RarePath::ExpiredAtHandout.reached();
            let verdict = sure.map_or(Verdict::Release { delay: LOOK_EVERY }, |_| Verdict::Expire(()));
            // If this fails, they are picked again once their leases have run out.
            let _ = self.end_leases(subscription, &expired, verdict).await;
        }
    }

    /// Decrypts leased messages, and passes over those whose key is gone.
    async fn unseal(
        &self,
        keyring: &Keyring,
        subscription: SubscriptionId,
        mut records: Vec<Record>,
    ) -> Result<Vec<Record>> {
        let config = self.machine.state.lock().partition.config().cloned();
        let Some(config) = config.filter(|config| config.topic.has_erasure()) else { return Ok(records) };
        let parts = records.iter_mut().map(|record| [&mut record.attributes, &mut record.data]).collect();
        if let Err(error) = erasure::open(keyring, self.group().topic, &config.topic, parts).await {
            return self.end_leases(subscription, &records, RELEASE).await.and(Err(error));
        }
        let is_erased = |record: &mut Record| Stamps::split(Attributes::new(&record.attributes)).0.erased;
        let erased: Vec<_> = records.extract_if(.., is_erased).collect();
        // If this fails, the erased messages are picked again once their leases have expired.
        let _ = self.end_leases(subscription, &erased, Verdict::Remove).await;
        Ok(records)
    }

    /// Releases messages whose caller has hung up. If that fails, their leases expire.
    pub(super) async fn release_unclaimed(&self, subscription: SubscriptionId, records: &[Record]) {
        RarePath::LeaseUnclaimed.reached();
        let _ = self.end_leases(subscription, records, RELEASE).await;
    }

    async fn end_leases(
        &self,
        subscription: SubscriptionId,
        records: &[Record],
        verdict: Verdict,
    ) -> Result<()> {
        let lease = |record: &Record| Lease { offset: Offset(record.offset), handout: record.handout };
        if !records.is_empty() {
            self.settle(subscription, verdict, records.iter().map(lease).collect()).await?;
        }
        Ok(())
    }

    async fn commit_lease(self: &Arc<Self>, leadership: Leadership, command: Command) -> Result<Outcome> {
        if Bug::EarlyLease.is_planted()
            && let Some(grants) = self.foresee_grants(&command)
        {
            let replica = self.clone();
            tokio::spawn(async move { replica.propose_in(leadership, command).await });
            return Ok(Outcome::Leased(grants));
        }
        self.propose_in(leadership, command).await
    }

    /// Predicts a lease command's grants without committing it. Only for [`Bug::EarlyLease`].
    fn foresee_grants(&self, command: &Command) -> Option<Vec<Grant>> {
        let Command::Lease { subscription, offsets, .. } = command else { return None };
        self.with_partition(|partition| {
            let progress = partition.progress(*subscription)?;
            Some(offsets.iter().map(|offset| progress.next_grant(*offset)).collect())
        })
    }

    async fn grant(
        self: &Arc<Self>,
        leadership: Leadership,
        subscription: SubscriptionId,
        mut picks: Picks,
        allowance: usize,
    ) -> Result<Vec<Record>> {
        if picks.is_empty() {
            return Ok(Vec::new());
        }
        let (mut offsets, ahead) = (Vec::from_iter(picks.offsets()), std::mem::take(&mut picks.ahead));
        offsets.sort_unstable();
        // What is read early stays in memory for as long as the commit takes, so only a few calls do that at once.
        let early = self.early_reads.try_acquire().ok();
        let read_early = async {
            early.as_ref()?;
            // Lets Raft pass the entry to the disk first.
            tokio::task::yield_now().await;
            Some(self.read_leased(&offsets, &ahead, allowance).await)
        };
        let commit = self.commit_lease(leadership, picks.into_command(subscription));
        let (outcome, messages) = tokio::join!(biased; commit, read_early);
        let Outcome::Leased(grants) = outcome? else { return Ok(Vec::new()) };
        let mut messages = match messages {
            Some(messages) => messages?,
            None => self.read_leased(&offsets, &ahead, allowance).await?,
        };
        let take = |grant: Grant| {
            let message = messages[offsets.binary_search(&grant.lease.offset).ok()?].take()?;
            Some(record(self.group().partition, grant, message))
        };
        Ok(grants.into_iter().filter_map(take).collect())
    }

    /// The messages at `offsets`, which are sorted.
    async fn read_leased(
        &self,
        offsets: &[Offset],
        ahead: &[Offset],
        allowance: usize,
    ) -> Result<Vec<Option<Stored>>> {
        // The leases stand even if the leadership has just ended. The messages are then read without the cache.
        let (cached, log) = (self.as_leader(|_, leader, _| leader.cached.clone()), &self.tables);
        let read = move || match cached {
            Ok(cached) => cached.messages(Log(log), offsets, ahead, allowance),
            Err(_) => Log(log).stored(offsets),
        };
        Ok(self.tables.store.read_briefly(read).await.map_err(|error| self.tables.store.fail(error))?)
    }
}

pub(super) fn record(
    partition: PartitionId,
    Grant { lease, attempt }: Grant,
    Stored { message, at }: Stored,
) -> Record {
    let (attributes, data) = message.into_parts();
    Record {
        partition: partition.0,
        offset: lease.offset.0,
        attributes,
        data,
        attempt,
        handout: lease.handout,
        stored_at_ms: at.0,
    }
}

impl LeaseQuery<'_> {
    /// The most messages that one partition may give: one if they must keep the log's order and the
    /// worker is concurrent.
    fn most(self, follows_log: bool) -> usize {
        if follows_log && self.concurrent { 1 } else { usize::MAX }
    }
}
