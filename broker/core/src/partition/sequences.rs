//! Which records of a Kafka producer's last batches a partition has stored.
//!
//! A listener divides such a batch among the partitions by their routes. A retry may be divided differently, so it is
//! not enough to remember that a part has come: the partition remembers the very records.

use millrace_api::{
    Offset, ProducerId,
    kafka::{self, RecordSet},
};
use serde::{Deserialize, Serialize};

use super::{Append, Log, Outcome, Partition, Refusal, Work, keys, producers::Fate};
use crate::tables::StorageError;

/// How many batches are remembered for each producer: as many as a Kafka producer may have in flight.
const BATCHES: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Stored {
    sequence: u32,
    records: RecordSet,
    first: Offset,
}

impl Log<'_> {
    /// Which records of the batch that begins with `sequence` the partition has stored, and the first one's offset.
    pub fn stored_records(
        &self,
        producer: ProducerId,
        sequence: u64,
    ) -> Result<(RecordSet, Offset), StorageError> {
        let found =
            self.last_batches(producer)?.into_iter().find(|batch| u64::from(batch.sequence) == sequence);
        Ok(found.map(|batch| (batch.records, batch.first)).unwrap_or_default())
    }

    /// The producer's remembered batches, oldest first.
    fn last_batches(&self, producer: ProducerId) -> Result<Vec<Stored>, StorageError> {
        Ok(self.0.load(&keys::sequences(producer))?.unwrap_or_default())
    }
}

impl Partition {
    /// Stores a part of a Kafka producer's batch, once. If only some of the part's records are stored
    /// already, the part is turned away, and the listener then asks which those are.
    pub(super) fn append_records(
        &mut self,
        append: &Append,
        records: &RecordSet,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let (producer, sequence) = (append.producer, append.sequence as u32);
        let mut batches = work.log.last_batches(producer)?;
        let known = batches.iter().position(|batch| batch.sequence == sequence);
        match known.map(|index| (batches[index].records.overlap(records), batches[index].first)) {
            Some((overlap, first)) if overlap == records.len() => return Ok(Outcome::Stored(first)),
            Some((1.., _)) => return Ok(Outcome::TurnedAway),
            None if batches.len() == BATCHES && kafka::precedes(sequence, batches[0].sequence) => {
                return Ok(Outcome::Refused(Refusal::Superseded));
            }
            _ => {}
        }
        if !self.producers.make_room(producer, work.time, work.format, &mut work.changes) {
            return Ok(Outcome::Refused(Refusal::TooManyProducers));
        }
        let first = self.head.end;
        let outcome = self.store_if_fit(append, work)?;
        if outcome != Outcome::TurnedAway {
            match known {
                Some(index) => batches[index].records.add(records),
                None => batches.push(Stored { sequence, records: records.clone(), first }),
            }
            batches.drain(..batches.len().saturating_sub(BATCHES));
            self.producers.record(
                producer,
                append.sequence,
                Fate::Sequenced(()),
                work.time,
                &mut work.changes,
            );
            work.changes.save_at_least(work.format, keys::sequences(producer), &batches);
        }
        Ok(outcome)
    }
}
