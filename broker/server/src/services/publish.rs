//! Checking a batch and proposing it, with a bound on the bytes that wait for the disk.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_api::{
    Batch, Epoch, Error, ErrorKind, PartitionId, ProducerId, Result, SubscriptionId,
    kafka::RecordSet,
    limits,
    proto::broker::{AppendRequest, AppendResponse, RedriveRequest, Refusal},
};
use millrace_core::{
    partition::{Append, Command, Config, Log, Note, Outcome, Redrive},
    publish::{self, Checked, Origin, Timed},
};
use millrace_storage::Store;
use tokio::sync::Semaphore;

use super::{refusals::Demands, room};
use crate::{
    erasure,
    partition::{PartitionReplica, Partitions},
    schemas::Findings,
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
        let records = Some(RecordSet(request.records.into())).filter(|records| !records.0.is_empty());
        if let Some(records) = &records
            && let Some(answer) = answer_repeat(&replica, producer, sequence, records).await?
        {
            return Ok(answer);
        }
        let Checked { count, epoch, timed } = match records.is_none() && replica.has_seen(producer, sequence)
        {
            true => Checked::default(),
            false => publish::check(&config, &batch, Epoch(request.epoch), Origin::Producer)?,
        };
        let (mut append, mut findings) =
            (Append::checked(producer, sequence, epoch, batch), Findings::default());
        if epoch.is_some() {
            let (quotas, topic, attributes) =
                (&self.partitions.quotas, (group.topic, &config.topic), append.batch.attributes.clone());
            append.conditions.expectations =
                publish::expectations(&config.topic, &request.expectations, &append.batch, &timed.due)?;
            append.conditions.elsewhere =
                replica.stored_elsewhere(&self.partitions.peers, &config, &append.batch).await?;
            findings = self.examine(&replica, &config, &append, &timed).await?;
            if findings.refused.is_empty() {
                findings.refused = quotas.refusals(topic, &attributes, &request.checked);
            }
            if findings.refused.is_empty() {
                (append.conditions.due, findings.refused) =
                    replica.decide_waits(&append.batch, &timed.due, &config, &self.partitions.peers).await?;
            }
            match findings.refused.first() {
                None => {
                    self.prepare(&replica, &config, &mut append).await?;
                    quotas.charge(topic, &attributes);
                }
                // The refusal is stored, or a copy of the batch that arrives later could meet other schemas.
                Some(_) if request.takes_refusals => {
                    append = Append::checked(producer, sequence, None, Batch::default())
                }
                Some((_, error)) => {
                    self.partitions.counters.count_refusals(group.topic, &findings.refused, 0);
                    // A client of 0.1 knows no quotas, but slows down for this kind.
                    let is_over = error.kind == ErrorKind::OverQuota;
                    return Err(if is_over {
                        ErrorKind::Busy.because(&error.message)
                    } else {
                        error.clone()
                    });
                }
            }
        }
        let (start, store) = (Instant::now(), replica.tables.store.clone());
        // A Kafka producer repeats a refused batch under the same sequence, so that refusal is not stored.
        let is_refused = records.is_some() && append.batch.attributes.is_empty();
        append.conditions.records = records;
        let proposal = async move { replica.append(append).await };
        let outcome =
            if is_refused { Outcome::TurnedAway } else { self.commit(bytes, &store, proposal).await? };
        let (first, notes) = match outcome {
            Outcome::Stored(first) => (first, Vec::new()),
            Outcome::Noted(first, notes) => (first, notes),
            _ => {
                self.partitions.counters.count_refusals(group.topic, &findings.refused, 0);
                let refusals = findings.refused.into_iter().map(|(index, error)| Refusal::new(index, error));
                return Ok(AppendResponse { refusals: refusals.collect(), ..AppendResponse::default() });
            }
        };
        self.partitions.counters.count_refusals(group.topic, &[], findings.reported);
        let is_left_out = |note: &&Note| matches!(note, Note::Duplicate(_) | Note::Conflict(_));
        let stored = count.saturating_sub(notes.iter().filter(is_left_out).count());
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
            refusals: Vec::new(),
        })
    }

    /// Finds the messages that the topic does not take.
    async fn examine(
        &self,
        replica: &PartitionReplica,
        config: &Config,
        append: &Append,
        timed: &Timed,
    ) -> Result<Findings> {
        let Config { format, schemas_step, .. } = *config;
        let demands = Demands { id: replica.group().topic, config: &config.topic, format, schemas_step };
        let mut refused = demands.check_times(&self.partitions, timed, false)?;
        if !refused.is_empty() && replica.repeats_all(config, append).await? {
            refused = demands.check_times(&self.partitions, timed, true)?;
        }
        match refused.is_empty() {
            true => demands.check_data(&self.partitions, &append.batch).await,
            false => Ok(Findings { refused, reported: 0 }),
        }
    }

    /// Fails unless there is room for the batch, and encrypts it if the topic has erasure.
    async fn prepare(&self, replica: &PartitionReplica, config: &Config, append: &mut Append) -> Result<()> {
        let (topic, bytes) = (replica.group().topic, append.batch.size());
        let has_room = async {
            room::check_queue(&self.partitions, topic, config, bytes).await?;
            self.check_disks(replica, bytes).await?;
            self.partitions.quotas.admit_bytes(topic, || replica.pool(), bytes)
        };
        let has_room = has_room.await;
        replica.note_room(&has_room);
        if let Err(full) = has_room
            && !replica.repeats_all(config, append).await?
        {
            return Err(full);
        }
        if config.topic.has_erasure() {
            append.batch =
                erasure::seal(&self.partitions.keyring, topic, config, &append.batch, Origin::Producer)
                    .await?;
            append.conditions.sealed = true;
        }
        Ok(())
    }

    /// Appends copies of dead letters. Returns `false` if the partition turned them away because of its routes.
    pub async fn redrive(&self, replica: Arc<PartitionReplica>, request: RedriveRequest) -> Result<bool> {
        let (config, mut batch) =
            (replica.config()?, Batch { attributes: request.attributes, data: request.data });
        let Checked { count, epoch, .. } =
            publish::check(&config, &batch, Epoch(request.epoch), Origin::DeadLetters)?;
        if count != request.numbers.len() || request.numbers.contains(&u64::MAX) {
            return Err(Error::invalid("give a number for each dead letter"));
        }
        if Redrive::kept_source(PartitionId(request.source)).0 == request.source {
            return Err(Error::invalid("the source must be one of the topic's partitions"));
        }
        batch = publish::without_expiry(batch);
        let bytes = batch.size();
        if config.topic.has_erasure() {
            batch = erasure::seal(
                &self.partitions.keyring,
                replica.group().topic,
                &config,
                &batch,
                Origin::DeadLetters,
            )
            .await?;
        }
        let (subscription, source) = (SubscriptionId(request.subscription), PartitionId(request.source));
        replica.check_takes_copies(subscription).await?;
        let redrive = Redrive {
            subscription,
            epoch: epoch.unwrap_or_default(),
            source,
            numbers: request.numbers,
            batch,
        };
        Ok(self.store(replica, Command::Redrive(redrive), bytes).await? != Outcome::TurnedAway)
    }

    /// Commits a `command` that adds so many `bytes` to the store, within the same bounds as a publish.
    pub async fn store(
        &self,
        replica: Arc<PartitionReplica>,
        command: Command,
        bytes: usize,
    ) -> Result<Outcome> {
        self.check_disks(&replica, bytes).await?;
        let store = replica.tables.store.clone();
        self.commit(bytes, &store, async move { replica.propose(command).await }).await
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

/// The answer to a part of a Kafka producer's batch that is stored already, which no limit may refuse.
async fn answer_repeat(
    replica: &PartitionReplica,
    producer: ProducerId,
    sequence: u64,
    records: &RecordSet,
) -> Result<Option<AppendResponse>> {
    if records.is_empty() || records.0.len() > RecordSet::CAPACITY / 8 || sequence > i32::MAX as u64 {
        return Err(Error::invalid(
            "the records or the sequence of a Kafka producer's batch are out of range",
        ));
    }
    let read = || Log(&replica.tables).stored_records(producer, sequence);
    let (stored, first) = replica.tables.store.read_briefly(read).await?;
    Ok((stored.overlap(records) == records.len())
        .then(|| AppendResponse { first_offset: Some(first.0), ..Default::default() }))
}
