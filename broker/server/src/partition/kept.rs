//! A Queue's leader looks after the messages that the partition keeps because filters refused them. It has new filters
//! review those messages, appends a copy of each match, and drops the rest when they expire or room runs out.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use millrace_api::{
    Epoch, ErrorKind, Message, Offset, Result, SubscriptionId, proto::admin::SubscriptionConfig,
};
use millrace_core::{
    dispatch::Reviewed,
    filter::Filter,
    partition::{Command, Config, KeptChange, Log, Outcome, Redrive, Refusal},
};
use millrace_format::GroupId;
use millrace_probes::RarePath;
use millrace_transport::unexpected_answer;

use super::{PartitionReplica, Partitions};
use crate::protocol::{KeptAnswer, KeptRequest, Peers, Request};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// The bytes of kept messages that a partition drops in one round while a replica's disk is full.
const SHED_BYTES: u64 = 64 << 20;
const CHUNKS_PER_SHED: usize = 4096;
/// The time limit for counting what a filter edit would take out. Well within the time that a peer waits for an answer.
const COUNT_FOR: Duration = Duration::from_secs(3);

/// Sweeps, expires, sheds and reviews kept messages, in rounds that back off after a failure. Never returns.
pub async fn look_after(replica: &PartitionReplica, partitions: &Partitions) {
    let mut pause = RETRY_AFTER;
    loop {
        match Box::pin(round(replica, partitions)).await {
            Ok(()) => {
                pause = RETRY_AFTER;
                let _ = tokio::time::timeout(
                    LOOK_EVERY * replica.stretch.get(),
                    replica.machine.tidying.notified(),
                )
                .await;
            }
            Err(error) => {
                tracing::debug!(%error, "the kept messages of {} have to wait", replica.group());
                tokio::time::sleep(pause).await;
                pause = (2 * pause).min(LOOK_EVERY);
            }
        }
    }
}

async fn round(replica: &PartitionReplica, partitions: &Partitions) -> Result<()> {
    let config = replica.config()?;
    if !config.topic.is_queue() {
        return Ok(());
    }
    let (sweeps, owed, age) = replica.as_leader(|partition, _, _| {
        (partition.needs_sweep(), Vec::from_iter(partition.owing_review()), partition.kept_age())
    })?;
    if sweeps {
        replica.propose(Command::Sweep(())).await?;
    }
    let before = replica.cutoff(&config, config.topic.unmatched_for());
    if let Some(age) = age
        && replica.tables.store.work(|| age.is_due(before, replica.now().wall, &replica.tables)).await?
    {
        replica.propose(Command::Kept(KeptChange::Expire(before))).await?;
        replica.machine.tidying.notify_one();
    }
    if replica.spare_bytes(&partitions.peers) == 0 {
        replica.shed(SHED_BYTES).await?;
    }
    for subscription in owed {
        review(replica, partitions, &config, subscription).await?;
    }
    Ok(())
}

async fn review(
    replica: &PartitionReplica,
    partitions: &Partitions,
    config: &Config,
    subscription: SubscriptionId,
) -> Result<()> {
    let horizon = first_owed_elsewhere(replica, partitions, config, subscription).await?;
    let review = replica.as_leader(|partition, leader, end| {
        let end = horizon.and_then(|epoch| partition.markers().beginning(Epoch(epoch.0 + 1))).unwrap_or(end);
        let end = end.min(partition.swept_until());
        Some(leader.schedule.dispatcher(subscription)?.review(partition.progress(subscription)?, end))
    })?;
    let review = review.ok_or(Refusal::NoSubscription)?;
    let Reviewed { revision, refused, matched } =
        replica.tables.store.work(|| review.run(Log(&replica.tables))).await?;
    if refused.is_empty() && matched.is_empty() {
        return Err(ErrorKind::Unavailable.because("older messages have to be reviewed first"));
    }
    let mut targets = BTreeMap::<_, Vec<_>>::new();
    for (offset, message) in &matched {
        let owner = config.topic.routed_as(message.attributes());
        let target = config.routes.route_again(owner, config.partition, offset.0);
        let target = target.ok_or_else(|| ErrorKind::Unavailable.because("the routes are changing"))?;
        targets.entry(target).or_default().push((offset.0, message));
    }
    for (partition, copies) in targets {
        let (numbers, messages): (_, Vec<&Message>) = copies.into_iter().unzip();
        let (epoch, source) = (Epoch(config.routes.epoch), Redrive::kept_source(config.partition));
        let redrive = Redrive { subscription, epoch, source, numbers, batch: messages.into_iter().collect() };
        partitions.ask_on_kept(GroupId { partition, ..replica.group() }, KeptRequest::Copy(redrive)).await?;
        RarePath::KeptMessageCopied.reached();
    }
    let copied = matched.into_iter().map(|(offset, _)| offset).collect();
    replica
        .propose(Command::Kept(KeptChange::Reviewed { subscription, revision, refused, copied }))
        .await
        .map(drop)
}

/// The earliest epoch in which another partition still owes the subscription a review. A moved key has kept messages in
/// several partitions, and they stay in order only if no message of a later epoch is copied first.
async fn first_owed_elsewhere(
    replica: &PartitionReplica,
    partitions: &Partitions,
    config: &Config,
    subscription: SubscriptionId,
) -> Result<Option<Epoch>> {
    if config.history.is_empty() {
        return Ok(None);
    }
    let ask = async |group| match partitions
        .ask_on_kept(group, KeptRequest::FirstOwed(subscription, config.step))
        .await?
    {
        KeptAnswer::FirstOwed(epoch) => Ok(epoch),
        _ => Err(unexpected_answer()),
    };
    let others = partitions
        .catalog
        .groups_of(replica.group().topic)
        .into_iter()
        .filter(|group| *group != replica.group());
    Ok(try_join_all(others.map(ask).collect::<Vec<_>>()).await?.into_iter().flatten().min())
}

impl Partitions {
    pub async fn ask_on_kept(&self, group: GroupId, request: KeptRequest) -> Result<KeptAnswer> {
        self.peers.ask_leader(group, Request::Kept((group, request))).await
    }
}

impl PartitionReplica {
    pub async fn answer_on_kept(&self, request: KeptRequest, peers: &Peers) -> Result<KeptAnswer> {
        let behind = || ErrorKind::Unavailable.because("the partition has another configuration");
        match request {
            KeptRequest::Copy(redrive) => {
                self.tables.store.disk().admit(redrive.batch.size(), self.spare_bytes(peers)).await?;
                let outcome = self.propose(Command::Redrive(redrive)).await?;
                (outcome != Outcome::TurnedAway).then_some(KeptAnswer::Copied).ok_or_else(behind)
            }
            KeptRequest::FirstOwed(subscription, step) => self.as_leader(|partition, _, _| {
                partition.config().filter(|config| config.step >= step).ok_or_else(behind)?;
                let first = partition.progress(subscription).and_then(|progress| progress.first_owed());
                Ok(KeptAnswer::FirstOwed(first.map(|offset| partition.markers().epoch_at(offset))))
            })?,
            KeptRequest::Shed(bytes) => self.shed(bytes).await.map(KeptAnswer::Freed),
            KeptRequest::TakenOutBy(subscription, config) => {
                self.tables.store.read(|| Ok(self.count_taken_out(subscription, &config))).await?
            }
        }
    }

    /// Drops the oldest kept messages to free about `bytes`. Returns the bytes freed, or `None` if nothing is kept. A
    /// chunk that also holds backlog frees no bytes.
    async fn shed(&self, bytes: u64) -> Result<Option<u64>> {
        self.as_leader(|_, leader, _| leader.schedule.release_misses())?;
        self.machine.work.notify_one();
        let walk = || {
            let (mut before, mut held) = (Offset(0), 0);
            for _ in 0..CHUNKS_PER_SHED {
                let next =
                    self.with_partition(|partition| partition.next_to_shed(before)).filter(|_| held < bytes);
                let Some(chunk) = next.map(|next| Log(&self.tables).chunk_from(next)).transpose()?.flatten()
                else {
                    break;
                };
                (before, held) = (chunk.offsets().end, held + chunk.bytes);
            }
            Ok(before)
        };
        let (before, size) = (self.tables.store.work(walk).await?, self.bytes());
        if before > Offset(0) {
            self.propose(Command::Kept(KeptChange::Shed(before))).await?;
            while self.as_leader(|partition, _, _| partition.needs_sweep())? && size < self.bytes() + bytes {
                self.propose(Command::Sweep(())).await?;
            }
        }
        Ok((before > Offset(0)).then(|| size.saturating_sub(self.bytes())))
    }

    fn count_taken_out(&self, id: SubscriptionId, edited: &SubscriptionConfig) -> Result<KeptAnswer> {
        let (config, log, start) = (self.config()?, Log(&self.tables), Instant::now());
        let settings = config.subscriptions.get(&id).ok_or(Refusal::NoSubscription)?;
        let (old, new) = (Filter::new(&settings.config)?, Filter::new(edited)?);
        let (mut from, mut count) = (Offset(0), 0);
        while let Some(first) =
            self.as_leader(|partition, _, end| partition.progress(id)?.unsettled(from..end).next())?
            && let Some(chunk) = log.chunk_from(first.start)?
        {
            if start.elapsed() > COUNT_FOR {
                return Ok(KeptAnswer::TakenOut(count, false));
            }
            let attributes = log.attributes(&chunk)?.unwrap_or_default();
            let taken_out: Vec<_> = chunk
                .rows(&attributes)
                .filter(|(_, row)| {
                    old.matches(row.attributes) != Ok(false) && new.matches(row.attributes) == Ok(false)
                })
                .map(|(offset, _)| offset)
                .collect();
            count += self.as_leader(|partition, _, _| {
                let is_backlog = |offset: &&Offset| {
                    !partition.is_copy(**offset)
                        && partition.progress(id).is_some_and(|p| !p.is_settled(**offset))
                };
                taken_out.iter().filter(is_backlog).count() as u64
            })?;
            from = chunk.offsets().end;
        }
        Ok(KeptAnswer::TakenOut(count, true))
    }
}
