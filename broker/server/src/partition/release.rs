//! A partition's leader appends delayed messages when they are due, and hands those over whose keys have moved.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use millrace_api::{Batch, Epoch, Error, ErrorKind, PartitionId, Result, TenantHash, Time};
use millrace_core::partition::{
    Command, Config, DelayedChange, Due, Handover, Heads, Log, Outcome, Place, Questions, formers, is_first,
};
use millrace_format::GroupId;
use millrace_probes::RarePath;
use millrace_transport::unexpected_answer;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{sleep, timeout},
};

use super::PartitionReplica;
use crate::protocol::{DelayedAnswer, DelayedRequest, Peers, Request};

/// Bounds a wait for the due time, since the node's time may step meanwhile.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Lets messages that fall due one by one share a commit.
const BETWEEN_PASSES: Duration = Duration::from_millis(2);
/// The pause between passes while all due messages wait for other partitions.
const RETRY_AFTER: Duration = Duration::from_millis(25);
/// The time limit for a former partition's answer. It is short, since other tenants' messages wait meanwhile.
const ANSWER_WITHIN: Duration = Duration::from_millis(250);
const PARCELS_AT_ONCE: usize = 8;
const PARCEL_WITHIN: Duration = Duration::from_secs(30);
/// A larger release or parcel waits for a permit, and a larger parcel goes to another node on a connection of its own.
const LIGHT_BYTES: u64 = 256 << 10;

/// Releases the messages that are due, in passes over all lanes. Never returns.
pub async fn when_due(replica: &PartitionReplica, peers: &Peers) {
    loop {
        let changed = replica.machine.releasing.notified();
        let Some(first_due) = replica.with_partition(|partition| partition.delayed().first_due()) else {
            changed.await;
            continue;
        };
        let wait = match replica.clock().sure_time() {
            _ if replica.config().is_ok_and(|config| config.retained) => Duration::MAX,
            Some(now) => first_due.since(now),
            None => 10 * RETRY_AFTER,
        };
        if !wait.is_zero() {
            let _ = timeout(wait.min(LOOK_EVERY * replica.stretch.get()), changed).await;
        } else if Box::pin(pass(replica, peers)).await.unwrap_or(false) {
            sleep(BETWEEN_PASSES).await;
        } else {
            let _ = timeout(RETRY_AFTER, changed).await;
        }
    }
}

/// Gives each due lane one share. Returns whether anything was released.
async fn pass(replica: &PartitionReplica, peers: &Peers) -> Result<bool> {
    let (mut from, mut released) = (None::<Place>, false);
    while let Some(now) = replica.clock().sure_time() {
        let (config, store) = (replica.config()?, &replica.tables.store);
        let (delayed, lineage) = replica
            .as_leader(|partition, leader, _| (partition.delayed().clone(), leader.schedule.lineage()))?;
        let round =
            store.work(|| delayed.round((from, now), &config, &lineage, Log(&replica.tables))).await?;
        let heads = ask_formers(replica.group(), Epoch(config.routes.epoch), round.questions(), peers).await;
        if let Some(release) = round.release(&heads).filter(|_| !config.retained) {
            let _turn = turn_for(&replica.copying, round.bytes).await;
            released |= replica.change_delayed(DelayedChange::Release(release)).await? == Outcome::Done;
        }
        // Releasing frees as much as it takes, but only once a sweep has run.
        if replica.spare_bytes(peers) == 0 {
            sleep(LOOK_EVERY).await;
        }
        from = round.next;
        if from.is_none() {
            break;
        }
    }
    Ok(released)
}

async fn ask_formers(own: GroupId, epoch: Epoch, questions: Questions, peers: &Peers) -> Heads {
    let ask = async |(partition, tenants)| {
        let group = GroupId { partition, ..own };
        let answer =
            peers.ask_leader(group, Request::Delayed((group, DelayedRequest::Turns(epoch, tenants))));
        match timeout(ANSWER_WITHIN, answer).await {
            Ok(Ok(DelayedAnswer::Turns(turns))) => Some((partition, turns)),
            _ => None,
        }
    };
    join_all(questions.into_iter().map(ask).collect::<Vec<_>>()).await.into_iter().flatten().collect()
}

/// Offers each parcel to its partition until that has answered. Never returns.
pub async fn hand_over(replica: &PartitionReplica, peers: &Arc<Peers>) {
    let (mut offers, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
    loop {
        let changed = replica.machine.releasing.notified();
        let mut targets =
            replica.with_partition(|partition| Vec::from_iter(partition.delayed().parcels().keys().copied()));
        // Shuffled, so that partitions which are down cannot take all of `PARCELS_AT_ONCE` every time.
        fastrand::shuffle(&mut targets);
        for target in targets {
            if busy.len() < PARCELS_AT_ONCE && busy.insert(target) {
                offers.push(async move {
                    if let Err(error) = offer(replica, target, peers).await {
                        tracing::debug!(%error, "due messages of {} have to wait", replica.group());
                        sleep(4 * RETRY_AFTER).await;
                    }
                    target
                });
            }
        }
        tokio::select! {
            Some(target) = offers.next() => { busy.remove(&target); }
            () = changed => {}
        }
    }
}

async fn offer(replica: &PartitionReplica, target: PartitionId, peers: &Arc<Peers>) -> Result<()> {
    let parcel = replica.as_leader(|partition, _, _| partition.delayed().parcels().get(&target).cloned())?;
    let Some(parcel) = parcel else { return Ok(()) };
    let own = replica.group();
    let turn = turn_for(&replica.parcels, parcel.bytes).await;
    let handover = replica.tables.store.work(|| parcel.open(own.partition, Log(&replica.tables))).await?;
    let handover = handover.ok_or_else(|| ErrorKind::Unavailable.because("the parcel has been closed"))?;
    let taken = send(handover, GroupId { partition: target, ..own }, peers).await?;
    drop(turn);
    if taken {
        RarePath::DelayedHandedOver.reached();
    } else {
        // The two partitions have different routes. Until they agree, the next parcel would be turned away too.
        RarePath::HandoverTurnedAway.reached();
        sleep(RETRY_AFTER).await;
    }
    replica.change_delayed(DelayedChange::Close { target, number: parcel.number, taken }).await.map(drop)
}

/// Says whether the partition has taken the messages.
async fn send(handover: Handover, group: GroupId, peers: &Arc<Peers>) -> Result<bool> {
    let is_heavy = handover.batch.size() as u64 > LIGHT_BYTES;
    let request = Request::Delayed((group, DelayedRequest::Receive(handover)));
    let answer = match peers.reports().leader(group).filter(|node| is_heavy && *node != peers.own) {
        Some(node) => peers.ask_apart(node, &request, PARCEL_WITHIN).await?,
        None => peers.ask_leader(group, request).await?,
    };
    if let DelayedAnswer::Taken(taken) = answer { Ok(taken) } else { Err(unexpected_answer()) }
}

async fn turn_for(permits: &Semaphore, bytes: u64) -> Option<SemaphorePermit<'_>> {
    if bytes > LIGHT_BYTES { permits.acquire().await.ok() } else { None }
}

impl PartitionReplica {
    /// Decides, for each message of `batch` whose index is in `due`, whether it is stored as delayed or appended now.
    /// Also returns the messages to refuse: those that are due while a former partition of their key does not answer.
    pub async fn decide_waits(
        &self,
        batch: &Batch,
        due: &[(u32, Time)],
        config: &Config,
        peers: &Peers,
    ) -> Result<(Vec<Due>, Vec<(u32, Error)>)> {
        let (now, epoch) = (self.now().wall, Epoch(config.routes.epoch));
        let mut decided =
            Vec::from_iter(due.iter().map(|&(index, time)| Due { index, time, must_wait: time > now }));
        if config.history.is_empty() || decided.iter().all(|due| due.must_wait) {
            return Ok((decided, Vec::new()));
        }
        let lineage = self.as_leader(|_, leader, _| leader.schedule.lineage())?;
        let rows = Vec::from_iter(Batch::rows(&batch.attributes));
        let (mut questions, mut past) = (Questions::new(), Vec::new());
        for due in decided.iter_mut().filter(|due| !due.must_wait) {
            let owner = config.topic.owner(rows[due.index as usize].attributes);
            let (tenant, formers) = (TenantHash::of(owner.tenant), formers(owner, epoch, &lineage));
            formers.iter().for_each(|former| _ = questions.entry(*former).or_default().insert(tenant));
            past.push((due, tenant, formers));
        }
        let heads = ask_formers(self.group(), epoch, questions, peers).await;
        let mut refused = Vec::new();
        for (due, tenant, formers) in past {
            // If it waited instead, its key's next message could overtake it.
            if formers.iter().any(|former| !heads.contains_key(former)) {
                refused.push((
                    due.index,
                    ErrorKind::Unavailable.because("a former partition of its key has no leader"),
                ));
            }
            due.must_wait = !is_first(tenant, (due.time, epoch), &formers, &heads);
        }
        Ok((decided, refused))
    }

    pub async fn answer_on_delayed(&self, request: DelayedRequest, peers: &Peers) -> Result<DelayedAnswer> {
        match request {
            DelayedRequest::Receive(handover) => {
                self.tables.store.disk().admit(handover.batch.size(), self.spare_bytes(peers)).await?;
                Ok(DelayedAnswer::Taken(
                    self.change_delayed(DelayedChange::Receive(handover)).await? == Outcome::Done,
                ))
            }
            DelayedRequest::Turns(epoch, _) if self.config()?.routes.epoch < epoch.0 => {
                Err(ErrorKind::Unavailable.because("the partition has other routes"))
            }
            // A deposed leader's answer errs only toward messages that have left since, so no majority is asked.
            DelayedRequest::Turns(_, tenants) => {
                Ok(DelayedAnswer::Turns(self.tables.store.work(|| Log(&self.tables).turns(&tenants)).await?))
            }
        }
    }

    pub(super) async fn change_delayed(&self, change: DelayedChange) -> Result<Outcome> {
        self.propose(Command::Delayed(change.into())).await
    }
}
