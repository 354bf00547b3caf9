//! Appending due messages: to this log, or to that of the partition to which their key has moved.
//!
//! Messages for another partition are first put in a *parcel*, which no cancel touches. The leader offers the
//! parcel until it hears whether the target took it. The target stores its answer, so it answers every offer
//! alike and appends once.

use millrace_api::{Batch, Epoch, Format, PartitionId, TenantHash, proto::admin::TopicConfig};
use serde::{Deserialize, Serialize};

use super::{Delayed, Slot, rows};
use crate::{
    partition::{Config, Log, Outcome, Partition, Work},
    tables::StorageError,
};

/// Due messages, divided by the routes of `epoch`. The command does nothing in any other epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub epoch: Epoch,
    pub here: Vec<Slot>,
    pub away: Vec<(PartitionId, Vec<Slot>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    /// Rises from parcel to parcel.
    pub number: u64,
    pub bytes: u64,
    epoch: Epoch,
    slots: Vec<Slot>,
}

/// A parcel with its messages, as its target gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    source: PartitionId,
    number: u64,
    epoch: Epoch,
    pub batch: Batch,
}

impl Parcel {
    /// Reads the parcel's messages from `log`, which is that of `source`. `None` if the parcel has been
    /// closed meanwhile.
    pub fn open(&self, source: PartitionId, log: Log<'_>) -> Result<Option<Handover>, StorageError> {
        let messages = log.held(&self.slots)?;
        let batch = log.batch_of(&messages)?.filter(|_| messages.len() == self.slots.len());
        Ok(batch.map(|batch| Handover { source, number: self.number, epoch: self.epoch, batch }))
    }
}

impl Partition {
    pub(super) fn release(
        &mut self,
        release: Release,
        config: &Config,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let Release { epoch, mut here, away } = release;
        if !self.accepts(epoch) {
            return Ok(Outcome::TurnedAway);
        }
        // The leader's time may have stepped back since it chose the messages.
        let is_free = |delayed: &Delayed, slot: &Slot, now| slot.due <= now && !delayed.is_in_parcel(*slot);
        here.retain(|slot| is_free(&self.delayed, slot, work.time));
        let messages = work.log.held(&here)?;
        let batch = work
            .log
            .batch_of(&messages)?
            .ok_or_else(|| StorageError::Damaged("a delayed message has no data".into()))?;
        self.store_due(&batch, config, work)?;
        self.delayed.remove(&messages, &config.topic, work)?;

        for (target, mut slots) in away {
            slots.retain(|slot| is_free(&self.delayed, slot, work.time) && !messages.contains_key(slot));
            let (held, delayed) = (work.log.held(&slots)?, &mut self.delayed);
            let (bytes, slots) =
                (held.values().map(|held| held.bytes).sum(), Vec::from_iter(held.into_keys()));
            if !slots.is_empty() && !delayed.parcels.contains_key(&target) {
                // At least the time, so that the numbers go on rising after a recovery has emptied this partition.
                delayed.last_parcel = (delayed.last_parcel + 1).max(work.time.0);
                delayed.parcels.insert(target, Parcel { number: delayed.last_parcel, bytes, epoch, slots });
            }
        }
        Ok(Outcome::Done)
    }

    pub(super) fn receive(
        &mut self,
        handover: &Handover,
        config: &Config,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let record = rows::last_parcel(handover.source);
        let taken = match work.log.0.load::<(u64, bool)>(&record)? {
            Some((last, taken)) if last >= handover.number => taken && last == handover.number,
            _ => {
                let taken = self.accepts(handover.epoch);
                if taken {
                    self.store_due(&handover.batch, config, work)?;
                }
                work.changes.save_at_least(Format::V2, record, &(handover.number, taken));
                taken
            }
        };
        Ok(if taken { Outcome::Done } else { Outcome::TurnedAway })
    }
}

impl Delayed {
    pub(super) fn close(
        &mut self,
        target: PartitionId,
        number: u64,
        taken: bool,
        topic: &TopicConfig,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        let closed = self.parcels.extract_if(target..=target, |_, parcel| parcel.number == number).next();
        if let Some((_, parcel)) = closed.filter(|_| taken) {
            self.remove(&work.log.held(&parcel.slots)?, topic, work)?;
        }
        Ok(Outcome::Done)
    }

    pub(super) fn is_in_parcel(&self, slot: Slot) -> bool {
        self.parcels.values().any(|parcel| parcel.slots.binary_search(&slot).is_ok())
    }

    /// Whether a message of the tenant is in a parcel. The tenant's lane then waits, since the parcel may come back.
    pub(super) fn is_waiting(&self, tenant: TenantHash) -> bool {
        self.parcels
            .values()
            .any(|parcel| parcel.slots.binary_search_by_key(&tenant, |slot| slot.tenant).is_ok())
    }
}
