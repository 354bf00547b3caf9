//! Checking a batch and proposing it, with a bound on the bytes that wait for the disk.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_api::{
    Batch, Epoch, Error, ErrorKind, PartitionId, ProducerId, Result, SubscriptionId, limits,
    proto::broker::{AppendRequest, AppendResponse, RedriveRequest},
};
use millrace_core::{
    partition::{Append, Command, Note, Outcome, Redrive},
    publish::{self, Checked, Origin},
};
use millrace_storage::Store;
use tokio::sync::Semaphore;

use super::room;
use crate::{
    erasure,
    partition::{PartitionReplica, Partitions},
};

const WAIT_FOR_ROOM: Duration = Duration::from_secs(2);
/// The bytes charged for a proposal on top of its batch, so that the number of tiny proposals is bounded too.
const PROPOSAL_BYTES: usize = 4096;

pub struct Publisher {
    partitions: Arc<Partitions>,
    /// A permit for each byte that is proposed and not yet applied.
    room: Arc<Semaphore>,
    /// No batch is proposed while the store has this many bytes waiting for a sync.
    most_queued: u64,
}

impl Publisher {
    pub fn new(partitions: Arc<Partitions>, memory: u64) -> Self {
        let room = (memory as usize / 16).max(limits::FRAME_BYTES + PROPOSAL_BYTES);
        Self { partitions, room: Arc::new(Semaphore::new(room)), most_queued: memory / 16 }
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
        // A retry skips the checks: it stores nothing, and must get the first try's outcome
        // whatever the limits are now.
        let (config, group) = (replica.config()?, replica.group());
        let Checked { count, epoch } = match replica.has_seen(producer, sequence) {
            true => Checked::default(),
            false => publish::check(&config, &batch, Epoch(request.epoch), Origin::Producer)?,
        };
        let mut append = Append::checked(producer, sequence, epoch, batch);
        if epoch.is_some() {
            append.conditions.expectations =
                publish::expectations(&config.topic, &request.expectations, &append.batch)?;
            append.conditions.elsewhere =
                replica.stored_elsewhere(&self.partitions.peers, &config, &append.batch).await?;
            let has_room = async {
                room::check_queue(&self.partitions, group.topic, &config, bytes).await?;
                self.check_disks(&replica, bytes).await
            };
            if let Err(full) = has_room.await
                && !replica.repeats_all(&config, &append).await?
            {
                return Err(full);
            }
            if config.topic.has_erasure() {
                append.batch = erasure::seal(
                    &self.partitions.keyring,
                    group.topic,
                    &config.topic,
                    &append.batch,
                    Origin::Producer,
                )
                .await?;
                append.conditions.sealed = true;
            }
        }
        let (start, store) = (Instant::now(), replica.tables.store.clone());
        let proposal = async move { replica.append(append).await };
        let (first, notes) = match self.commit(bytes, &store, proposal).await? {
            Outcome::Stored(first) => (first, Vec::new()),
            Outcome::Noted(first, notes) => (first, notes),
            _ => return Ok(AppendResponse::default()),
        };
        let stored =
            count.saturating_sub(notes.iter().filter(|note| !matches!(note, Note::Stored(_))).count());
        if stored > 0 {
            self.partitions.counters.count_published(
                group.topic,
                stored,
                bytes * stored / count,
                start.elapsed(),
            );
        }
        Ok(AppendResponse {
            first_offset: Some(first.0),
            notes: publish::report(notes, group.partition, first),
        })
    }

    /// Appends copies of dead letters. Returns `false` if the partition turned them away because of its routes.
    pub async fn redrive(&self, replica: Arc<PartitionReplica>, request: RedriveRequest) -> Result<bool> {
        let (config, mut batch) =
            (replica.config()?, Batch { attributes: request.attributes, data: request.data });
        let Checked { count, epoch } =
            publish::check(&config, &batch, Epoch(request.epoch), Origin::DeadLetters)?;
        if count != request.numbers.len() || request.numbers.contains(&u64::MAX) {
            return Err(Error::invalid("give a number for each dead letter"));
        }
        if Redrive::kept_source(PartitionId(request.source)).0 == request.source {
            return Err(Error::invalid("the source must be one of the topic's partitions"));
        }
        let bytes = batch.size();
        self.check_disks(&replica, bytes).await?;
        if config.topic.has_erasure() {
            batch = erasure::seal(
                &self.partitions.keyring,
                replica.group().topic,
                &config.topic,
                &batch,
                Origin::DeadLetters,
            )
            .await?;
        }
        let (subscription, source) = (SubscriptionId(request.subscription), PartitionId(request.source));
        let redrive = Redrive {
            subscription,
            epoch: epoch.unwrap_or_default(),
            source,
            numbers: request.numbers,
            batch,
        };
        let store = replica.tables.store.clone();
        let proposal = async move { replica.propose(Command::Redrive(redrive)).await };
        Ok(self.commit(bytes, &store, proposal).await? != Outcome::TurnedAway)
    }

    /// Runs `proposal`, which adds so many `bytes` to the store, once there is room for it.
    async fn commit(
        &self,
        bytes: usize,
        store: &Store,
        proposal: impl Future<Output = Result<Outcome>> + Send + 'static,
    ) -> Result<Outcome> {
        let room = async {
            let room = self.room.clone().acquire_many_owned((bytes + PROPOSAL_BYTES) as u32).await;
            // Faster followers can commit entries that this node has yet to write, which frees their permits too early.
            // So the store's queue is bounded as well.
            store.until_queued_below(self.most_queued).await;
            room
        };
        let Ok(Ok(room)) = tokio::time::timeout(WAIT_FOR_ROOM, room).await else {
            return Err(ErrorKind::Busy.because("the broker is storing as fast as it can"));
        };
        // Spawned, so that the permits stay taken until the entry is applied, even if the caller hangs up.
        let stored = tokio::spawn(async move { (proposal.await, room).0 }).await;
        stored.unwrap_or_else(|_| Err(ErrorKind::UnknownOutcome.because("the broker is stopping")))
    }

    /// Fails unless every replica's disk has room for `bytes`. An overflowing disk could not even
    /// take the acks that would free it.
    async fn check_disks(&self, replica: &PartitionReplica, bytes: usize) -> Result<()> {
        self.partitions.catalog.store().disk().admit(bytes, replica.spare_bytes(&self.partitions.peers)).await
    }
}
