//! Where in the log each epoch begins. The entry that brings new routes commits the marker.

use millrace_api::{Epoch, Offset, PartitionId, SubscriptionId, Time};
use serde::{Deserialize, Serialize};

use super::{Causes, Partition, keys};
use crate::{codec::format2, tables::Changes};

/// Each epoch with its first offset; both rise. An epoch in which nothing was stored has no marker of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Markers(Vec<(Epoch, Offset)>);

/// What a partition still holds, by which the catalog's leader decides what it can forget or remove.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionSummary {
    /// The epoch of the oldest message, delayed ones included, or else of the next message.
    pub oldest: Epoch,
    /// Whether the partition has no messages, delayed messages or dead letters.
    pub empty: bool,
    pub end: Offset,
    /// The counts of removed messages. Like `causes`, it omits the subscriptions whose count is 0.
    pub removed: Vec<(SubscriptionId, u64)>,
    #[serde(with = "format2::field")]
    pub causes: Vec<(SubscriptionId, Causes)>,
    #[serde(with = "format2::field")]
    pub unmatched_dropped: u64,
    /// The targets of the open parcels of delayed messages.
    #[serde(with = "format2::field")]
    pub awaited: Vec<PartitionId>,
    /// When the partition last stored a Kafka producer's batch. A retry of the batch may still ask the partition.
    #[serde(with = "format2::field")]
    pub sequenced_at: Option<Time>,
}

impl Markers {
    /// The epoch in which the message at `offset` was stored.
    pub fn epoch_at(&self, offset: Offset) -> Epoch {
        self.0[..self.0.partition_point(|(_, first)| *first <= offset)]
            .last()
            .map(|(epoch, _)| *epoch)
            .unwrap_or_default()
    }

    /// The offset that divides the messages of earlier epochs from those of `epoch` or later. `None` until
    /// the partition has heard of the epoch.
    pub fn beginning(&self, epoch: Epoch) -> Option<Offset> {
        self.0.get(self.0.partition_point(|(marked, _)| *marked < epoch)).map(|(_, first)| *first)
    }
}

impl Partition {
    pub fn markers(&self) -> &Markers {
        &self.markers
    }

    pub fn summary(&self) -> PartitionSummary {
        let progress = || self.subscriptions.iter();
        PartitionSummary {
            oldest: self
                .delayed
                .oldest_epoch()
                .into_iter()
                .fold(self.markers.epoch_at(self.first_held()), Epoch::min),
            awaited: self.delayed.parcels().keys().copied().collect(),
            empty: self.first_held() == self.head.end
                && self.delayed.count() == 0
                && progress().all(|(_, progress)| progress.dead_letters() == 0),
            end: self.head.end,
            removed: progress()
                .map(|(id, progress)| (*id, progress.removed()))
                .filter(|(_, count)| *count > 0)
                .collect(),
            causes: progress()
                .map(|(id, progress)| (*id, progress.causes()))
                .filter(|(_, causes)| *causes != Causes::default())
                .collect(),
            unmatched_dropped: self.unmatched_dropped(),
            sequenced_at: self.producers.sequenced_at(),
        }
    }

    pub(super) fn mark(&mut self, epoch: Epoch, changes: &mut Changes) {
        if self.markers.beginning(epoch).is_none() {
            let (end, first_held) = (self.head.end, self.first_held());
            let markers = &mut self.markers.0;
            markers.pop_if(|(_, first)| *first == end);
            markers.push((epoch, end));
            markers.drain(..markers.partition_point(|(_, first)| *first <= first_held).saturating_sub(1));
            changes.save(keys::markers(), &self.markers);
        }
    }

    fn first_held(&self) -> Offset {
        self.gone.first_absent(Offset(0)..self.head.end)
    }
}
