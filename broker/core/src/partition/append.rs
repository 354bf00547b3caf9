//! Storing a batch.

use millrace_api::{Batch, EXPIRES_AT, Epoch, Format, Offset, TenantHash, proto::admin::TopicConfig};
use millrace_probes::RarePath;

use super::{
    Append, AppendAndLease, Chunk, Config, Outcome, PRIORITY, Partition, Refusal, Work, keys, producers::Fate,
};
use crate::tables::StorageError;

/// Large enough that per-row costs vanish, small enough that reading one message stays cheap.
const CHUNK_BYTES: usize = 64 * 1024;
/// The chunk size for entity streams, where most reads want a single message.
const ENTITY_CHUNK_BYTES: usize = 16 * 1024;
/// A chunk with fewer messages is quick to scan, and does not name its tenant.
const DESCRIBED_FROM: u32 = 16;

impl Partition {
    /// The sequence is checked before the route, and a refusal is remembered like a success: a batch
    /// that arrives twice meets the same fate twice, whatever has changed in between.
    pub(super) fn append(&mut self, append: &Append, work: &mut Work<'_>) -> Result<Outcome, StorageError> {
        if let Some(records) = &append.conditions.records {
            return self.append_records(append, records, work);
        }
        let Append { producer, sequence, .. } = *append;
        let known = self.producers.fate(producer, sequence);
        if let Ok(Some(_)) = known {
            RarePath::BatchRepeated.reached();
        }
        match known {
            Err(refusal) => return Ok(Outcome::Refused(refusal)),
            Ok(Some(Fate::Stored(first))) => return Ok(Outcome::Stored(first)),
            Ok(Some(Fate::TurnedAway | Fate::Sequenced(()))) => return Ok(Outcome::TurnedAway),
            Ok(Some(Fate::Noted(first))) => {
                return Ok(Outcome::Noted(
                    first,
                    work.log.0.load(&keys::notes(producer))?.unwrap_or_default(),
                ));
            }
            Ok(None) if !self.producers.make_room(producer, work.time, work.format, &mut work.changes) => {
                return Ok(Outcome::Refused(Refusal::TooManyProducers));
            }
            Ok(None) => {}
        }
        let outcome = self.store_if_fit(append, work)?;
        let fate = match &outcome {
            Outcome::Stored(first) => Fate::Stored(*first),
            Outcome::Noted(first, notes) => {
                work.changes.save(keys::notes(producer), notes);
                Fate::Noted(*first)
            }
            _ => Fate::TurnedAway,
        };
        self.producers.record(producer, sequence, fate, work.time, &mut work.changes);
        Ok(outcome)
    }

    /// Stores the batch, unless its epoch or its encryption does not fit the partition's configuration.
    pub(super) fn store_if_fit(
        &mut self,
        append: &Append,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let first = self.head.end;
        let fits = |config: &std::sync::Arc<Config>| {
            self.accepts(append.epoch) && append.conditions.sealed == config.topic.has_erasure()
        };
        Ok(match self.config.clone().filter(fits) {
            None => {
                RarePath::BatchTurnedAway.reached();
                Outcome::TurnedAway
            }
            Some(config)
                if config.topic.pins_keys()
                    || config.topic.deduplication_window_ms > 0
                    || !append.conditions.due.is_empty() =>
            {
                Outcome::Noted(
                    first,
                    self.store_indexed(&append.batch, Some(&append.conditions), &config, work)?,
                )
            }
            Some(_) => Outcome::Stored(self.store(&append.batch, work)),
        })
    }

    pub(super) fn append_and_lease(
        &mut self,
        AppendAndLease { append, first, subscriptions }: &AppendAndLease,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let offsets: Vec<_> =
            (first.0..).map(Offset).take(Batch::rows(&append.batch.attributes).count()).collect();
        let before = self.head.end;
        let appended = self.append(append, work)?;
        let is_as_foreseen = (before, self.head.end) == (*first, first.plus(offsets.len() as u64));
        let lease = |&(id, revision)| match is_as_foreseen {
            true => self.lease(id, revision, offsets.clone(), work),
            false => Vec::new(),
        };
        let grants = subscriptions.iter().map(lease).collect();
        Ok(Outcome::AppendedAndLeased(appended.into(), grants, self.head.last_stored_at))
    }

    /// Appends delayed messages, which were deduplicated when they were accepted.
    pub(super) fn store_due(
        &mut self,
        batch: &Batch,
        config: &Config,
        work: &mut Work<'_>,
    ) -> Result<(), StorageError> {
        if config.topic.pins_keys() {
            self.store_indexed(batch, None, config, work)?;
        } else {
            self.store(batch, work);
        }
        Ok(())
    }

    pub(super) fn accepts(&self, epoch: Epoch) -> bool {
        self.config.as_ref().is_some_and(|config| !config.retained && config.routes.epoch == epoch.0)
    }

    /// Appends the batch as new chunks, and returns the first message's offset.
    pub(super) fn store(&mut self, batch: &Batch, work: &mut Work<'_>) -> Offset {
        let by_key = self.config.as_ref().is_some_and(|config| config.topic.entity_streams);
        let described =
            self.config.as_ref().map(|config| &config.topic).filter(|_| work.format >= Format::V2);
        let head = &mut self.head;
        let first = head.end;
        head.last_stored_at = head.last_stored_at.max(work.time);
        for (count, batch) in batch.split(if by_key { ENTITY_CHUNK_BYTES } else { CHUNK_BYTES }) {
            let chunk = Chunk {
                first: head.end,
                count,
                bytes: batch.size() as u64,
                stored_at: head.last_stored_at,
                thinned: 0,
                tenant: described
                    .filter(|_| count >= DESCRIBED_FROM)
                    .and_then(|topic| sole_tenant(topic, &batch)),
            };
            head.end = chunk.offsets().end;
            head.bytes += chunk.bytes;
            chunk.write(batch, &mut work.changes);
        }
        first
    }
}

/// See [`Chunk::tenant`].
fn sole_tenant(topic: &TopicConfig, batch: &Batch) -> Option<TenantHash> {
    let mut rows = Batch::rows(&batch.attributes)
        .map(|row| row.attributes.get_each([&topic.tenant_attribute, PRIORITY, EXPIRES_AT]));
    let first @ [tenant, None, None] = rows.next()? else { return None };
    rows.all(|row| row == first).then(|| TenantHash::of(tenant.unwrap_or_default()))
}
