//! The fate of each producer's last batch, which makes a retry store nothing twice.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use millrace_api::{Format, Offset, ProducerId, Time};
use millrace_probes::Bug;
use serde::{Deserialize, Serialize};

use super::{Refusal, keys};
use crate::{
    codec::format2,
    tables::{Changes, Key, StorageError, Tables},
};

/// Far longer than a client goes on retrying one batch.
pub const PRODUCERS_STAY_FOR: Duration = Duration::from_secs(600);
const PRODUCERS: usize = 100_000;
/// From format 2 on, this many of the latest producers are remembered at any age. Otherwise a time that steps
/// ahead would have their retries stored again.
const ALWAYS_KEPT: usize = 256;
const EXPIRIES_PER_APPEND: usize = 16;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Fate {
    Stored(Offset),
    TurnedAway,
    /// Like `Stored`, and the producer has a row of notes too.
    Noted(Offset),
    /// The producer is a Kafka client, and has a row of [sequences](super::sequences) too.
    #[serde(with = "format2::variant")]
    Sequenced(()),
}

impl Fate {
    /// The key of the further row that the producer has with this fate.
    fn row(self, producer: ProducerId) -> Option<Key> {
        match self {
            Self::Noted(_) => Some(keys::notes(producer)),
            Self::Sequenced(()) => Some(keys::sequences(producer)),
            Self::Stored(_) | Self::TurnedAway => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Producers {
    last: HashMap<ProducerId, LastBatch>,
    by_age: BTreeSet<(Time, ProducerId)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct LastBatch {
    producer: ProducerId,
    sequence: u64,
    fate: Fate,
    time: Time,
}

impl Producers {
    pub fn load(tables: &dyn Tables) -> Result<Self, StorageError> {
        let mut producers = Self::default();
        for (_, batch) in tables.load_all::<LastBatch>(&keys::producers())? {
            producers.insert(batch);
        }
        Ok(producers)
    }

    /// `None` for a batch that has not been seen.
    pub fn fate(&self, producer: ProducerId, sequence: u64) -> Result<Option<Fate>, Refusal> {
        match self.last.get(&producer) {
            Some(last) if last.sequence > sequence => Err(Refusal::Superseded),
            _ if Bug::ForgottenProducers.is_planted() => Ok(None),
            last => Ok(last.filter(|last| last.sequence == sequence).map(|last| last.fate)),
        }
    }

    /// Drops some expired records, and returns whether a record for `producer` fits.
    pub fn make_room(
        &mut self,
        producer: ProducerId,
        now: Time,
        format: Format,
        changes: &mut Changes,
    ) -> bool {
        let kept = if format >= Format::V2 { ALWAYS_KEPT } else { 0 };
        for _ in 0..EXPIRIES_PER_APPEND.min(self.last.len().saturating_sub(kept)) {
            let Some(&(_, oldest)) =
                self.by_age.first().filter(|(time, _)| now.since(*time) > PRODUCERS_STAY_FOR)
            else {
                break;
            };
            self.by_age.pop_first();
            self.last
                .remove(&oldest)
                .and_then(|last| last.fate.row(oldest))
                .into_iter()
                .for_each(|row| changes.forget(row));
            changes.forget(keys::producer(oldest));
        }
        self.last.len() < PRODUCERS || self.last.contains_key(&producer)
    }

    pub fn record(
        &mut self,
        producer: ProducerId,
        sequence: u64,
        fate: Fate,
        time: Time,
        changes: &mut Changes,
    ) {
        let earlier = self.last.get(&producer).and_then(|last| last.fate.row(producer));
        earlier
            .filter(|row| fate.row(producer).as_ref() != Some(row))
            .into_iter()
            .for_each(|row| changes.forget(row));
        let batch = LastBatch { producer, sequence, fate, time };
        changes.save(keys::producer(producer), &batch);
        self.insert(batch);
    }

    /// When a Kafka producer's batch was last stored.
    pub fn sequenced_at(&self) -> Option<Time> {
        let is_kafkas =
            |producer| self.last.get(producer).is_some_and(|last| matches!(last.fate, Fate::Sequenced(())));
        self.by_age.iter().rfind(|(_, producer)| is_kafkas(producer)).map(|(time, _)| *time)
    }

    fn insert(&mut self, batch: LastBatch) {
        let (time, producer) = (batch.time, batch.producer);
        if let Some(earlier) = self.last.insert(producer, batch) {
            self.by_age.remove(&(earlier.time, producer));
        }
        self.by_age.insert((time, producer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_is_known_after_the_time_has_stepped_ahead() {
        let (mut producers, changes) = (Producers::default(), &mut Changes::default());
        let id = |number: u64| ProducerId(u128::from(number).to_be_bytes());
        (0..300).for_each(|number| producers.record(id(number), 1, Fate::TurnedAway, Time(number), changes));
        for _ in 0..300 {
            assert!(producers.make_room(id(300), Time(1 << 40), Format::V2, changes));
        }
        let is_known = |number| matches!(producers.fate(id(number), 1), Ok(Some(_)));
        assert_eq!([0, 299].map(is_known), [false, true]);
    }
}
