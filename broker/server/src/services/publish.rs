//! Checking a batch and proposing it, with a bound on the bytes that wait for the disk.

use std::{sync::Arc, time::Duration};

use millrace_api::{
    Batch, Epoch, Error, ErrorKind, Offset, PartitionId, ProducerId, Result, Stamps, SubscriptionId, limits,
    proto::{
        admin::TopicConfig,
        broker::{self, AppendRequest, AppendResponse, RedriveRequest},
    },
};
use millrace_core::partition::{Append, Command, Config, Expectation, Note, Outcome, Redrive};
use tokio::sync::Semaphore;

use super::room;
use crate::{erasure, node::Node, partition::PartitionReplica};

const WAIT_FOR_ROOM: Duration = Duration::from_secs(2);
/// What a proposal costs besides its batch, so that tiny ones are bounded too.
const PROPOSAL_BYTES: usize = 4096;

pub struct Publisher {
    node: Arc<Node>,
    room: Arc<Semaphore>,
}

impl Publisher {
    pub fn new(node: Arc<Node>) -> Self {
        let room = (node.options.memory as usize / 16).max(limits::FRAME_BYTES + PROPOSAL_BYTES);
        Self { node, room: Arc::new(Semaphore::new(room)) }
    }

    pub async fn append(
        &self,
        replica: Arc<PartitionReplica>,
        request: AppendRequest,
    ) -> Result<AppendResponse> {
        let producer =
            request.producer[..].try_into().map_err(|_| Error::invalid("a producer id has 16 bytes"))?;
        let batch = Batch { attributes: request.attributes, data: request.data };
        let (producer, sequence, bytes) = (ProducerId(producer), request.sequence, batch.size());
        // A retry stores nothing, and must hear what the first try did whatever the limits are now.
        let (config, group) = (replica.config()?, replica.group());
        let (count, epoch) = match replica.has_seen(producer, sequence) {
            true => (0, None),
            false => check(&config, &batch, Epoch(request.epoch), true)?,
        };
        let mut append = Append::checked(producer, sequence, epoch, batch);
        if epoch.is_some() {
            append.conditions.expectations =
                expectations(&config.topic, &request.expectations, &append.batch)?;
            append.conditions.elsewhere =
                replica.stored_elsewhere(&self.node, &config, &append.batch).await?;
            let has_room = async {
                room::check_queue(&self.node, group.topic, &config, bytes).await?;
                self.check_disks(&replica, bytes).await
            };
            if let Err(full) = has_room.await
                && !replica.repeats_all(&config, &append).await?
            {
                return Err(full);
            }
            if config.topic.has_erasure() {
                append.batch =
                    erasure::seal(&self.node, group.topic, &config.topic, &append.batch, true).await?;
                append.conditions.sealed = true;
            }
        }
        let start = std::time::Instant::now();
        let (first, notes) = match self.commit(replica, Command::Append(append), bytes).await? {
            Outcome::Stored(first) => (first, Vec::new()),
            Outcome::Noted(first, notes) => (first, notes),
            _ => return Ok(AppendResponse::default()),
        };
        let stored =
            count.saturating_sub(notes.iter().filter(|note| !matches!(note, Note::Stored(_))).count());
        if stored > 0 {
            self.node.metrics.count_published(group.topic, stored, bytes * stored / count, start.elapsed());
        }
        Ok(AppendResponse { first_offset: Some(first.0), notes: tell(notes, group.partition, first) })
    }

    /// Says whether the partition has the copies.
    pub async fn redrive(&self, replica: Arc<PartitionReplica>, request: RedriveRequest) -> Result<bool> {
        let (config, mut batch) =
            (replica.config()?, Batch { attributes: request.attributes, data: request.data });
        let (count, epoch) = check(&config, &batch, Epoch(request.epoch), false)?;
        if count != request.numbers.len() || request.numbers.contains(&u64::MAX) {
            return Err(Error::invalid("give a number for each dead letter"));
        }
        let bytes = batch.size();
        self.check_disks(&replica, bytes).await?;
        if config.topic.has_erasure() {
            batch = erasure::seal(&self.node, replica.group().topic, &config.topic, &batch, false).await?;
        }
        let (subscription, source) = (SubscriptionId(request.subscription), PartitionId(request.source));
        let redrive = Redrive {
            subscription,
            epoch: epoch.unwrap_or_default(),
            source,
            numbers: request.numbers,
            batch,
        };
        Ok(self.commit(replica, Command::Redrive(redrive), bytes).await? != Outcome::TurnedAway)
    }

    async fn commit(
        &self,
        replica: Arc<PartitionReplica>,
        command: Command,
        bytes: usize,
    ) -> Result<Outcome> {
        let room = async {
            let room = self.room.clone().acquire_many_owned((bytes + PROPOSAL_BYTES) as u32).await;
            // Faster followers commit entries that this node has yet to write, which frees their room too early.
            replica.tables.store.until_queued_below(self.node.options.memory / 16).await;
            room
        };
        let Ok(Ok(room)) = tokio::time::timeout(WAIT_FOR_ROOM, room).await else {
            return Err(ErrorKind::Busy.because("the broker is storing as fast as it can"));
        };
        // The room stays taken until the entry is applied, even if the caller hangs up.
        let stored = tokio::spawn(async move { (replica.propose(command).await, room).0 }).await;
        stored.unwrap_or_else(|_| Err(ErrorKind::UnknownOutcome.because("the broker is stopping")))
    }

    /// A replica whose disk overflowed could not even take the acks that would free it.
    async fn check_disks(&self, replica: &PartitionReplica, bytes: usize) -> Result<()> {
        self.node.store.disk().admit(bytes, replica.spare_bytes(&self.node.peers)).await
    }
}

/// Gives the number of messages, and the epoch whose routes lead them all here, if those in force do.
/// A dead letter is not `new`, and need not meet what the topic has come to ask since.
fn check(config: &Config, batch: &Batch, callers: Epoch, new: bool) -> Result<(usize, Option<Epoch>)> {
    let mut belongs = true;
    let count = batch.check(|row| {
        if new {
            row.attributes.check()?;
            config.topic.admit(row.attributes, row.data.len())?;
        } else {
            Stamps::split(row.attributes).1.check()?;
        }
        belongs &= config.takes(config.topic.routed_as(row.attributes));
        Ok(())
    })?;
    Ok((count, config.verdict(belongs, callers)?))
}

fn expectations(
    topic: &TopicConfig,
    given: &[broker::Expectation],
    batch: &Batch,
) -> Result<Vec<Expectation>> {
    let (mut owners, mut next) = (Batch::rows(&batch.attributes).map(|row| topic.owner(row.attributes)), 0);
    let check = |&broker::Expectation { first, count, version }| {
        let run: Vec<_> =
            owners.by_ref().skip(first.checked_sub(next)? as usize).take(count as usize).collect();
        next = first.checked_add(count)?;
        let is_sound =
            topic.entity_streams && run.len() == count as usize && run.chunk_by(PartialEq::eq).count() == 1;
        is_sound.then_some(Expectation { first, count, version })
    };
    given
        .iter()
        .map(check)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::invalid("an expected version is for one key of an entity stream"))
}

/// The notes on a batch whose new messages were stored from `next` on.
fn tell(notes: Vec<Note>, partition: PartitionId, mut next: Offset) -> Vec<broker::Note> {
    let place = |partition: PartitionId, offset: Offset, version| broker::Note {
        partition: partition.0,
        offset: offset.0,
        version,
        ..Default::default()
    };
    let tell = |note| match note {
        Note::Stored(version) => {
            let offset = next;
            next = next.plus(1);
            place(partition, offset, version)
        }
        Note::Duplicate(first) => {
            broker::Note { duplicate: true, ..place(first.partition, first.offset, first.version) }
        }
        Note::Conflict(current) => {
            broker::Note { conflict: true, version: Some(current), ..Default::default() }
        }
    };
    notes.into_iter().map(tell).collect()
}
