//! Dropping what changes of routes leave behind: sealed partitions, and the record of where keys were.

use std::{sync::Arc, time::Duration};

use millrace_api::{Epoch, PartitionId, Time, TopicId};

use super::{Catalog, Command, Placer, Stage, Topic};
use crate::partition::{PRODUCERS_STAY_FOR, PartitionSummary};

/// How long a sealed partition stays at least: longer than a client goes on asking what became of a batch.
const SEALED_FOR: Duration = Duration::from_secs(45);
const ENDS_KEPT: usize = 256;

impl Topic {
    /// Whether [`Command::Tidy`] could find anything to do.
    pub fn is_untidy(&self) -> bool {
        !self.history.is_empty()
            || self.partitions.iter().any(|placement| matches!(placement.stage, Stage::Sealed(_)))
    }

    /// The `Tidy` command to propose, if any. `summaries` covers every partition in use, each of which must
    /// have taken the current routes.
    pub fn plan_tidy(&self, summaries: Vec<(PartitionId, PartitionSummary)>, now: Time) -> Option<Command> {
        let oldest = summaries.iter().map(|(_, summary)| summary.oldest).min()?;
        // Deduplication asks a key's earlier partitions for one window.
        let asked = self.history.first_within(self.config.deduplication_window(), now);
        let oldest = asked.map_or(oldest, |first| oldest.min(Epoch(first.0 - 1)));
        let awaited: Vec<_> = summaries.iter().flat_map(|(_, summary)| summary.awaited.clone()).collect();
        let empty: Vec<_> = summaries
            .into_iter()
            .filter(|(_, summary)| {
                summary.sequenced_at.is_none_or(|time| now.since(time) > PRODUCERS_STAY_FOR)
            })
            .filter(|(id, summary)| summary.empty && !awaited.contains(id) && self.may_remove(*id, now))
            .collect();
        let epoch = Epoch(self.routes.epoch);
        (!empty.is_empty() || self.history.reaches_before(oldest)).then_some(Command::Tidy {
            topic: self.id,
            epoch,
            oldest,
            empty,
        })
    }

    fn may_remove(&self, id: PartitionId, now: Time) -> bool {
        let long_sealed = |stage| matches!(stage, Stage::Sealed(since) if now.since(since) >= SEALED_FOR.max(self.config.deduplication_window()));
        self.partitions.iter().any(|placement| placement.id == id && long_sealed(placement.stage))
            && self.next_routes().is_none_or(|next| next.partitions().all(|reopening| reopening != id))
    }
}

impl Catalog {
    pub(super) fn tidy(
        &mut self,
        id: TopicId,
        epoch: Epoch,
        oldest: Epoch,
        empty: &[(PartitionId, PartitionSummary)],
        now: Time,
        placer: &mut Placer<'_>,
    ) {
        let Some(topic) = self.topic_mut(id).filter(|topic| topic.routes.epoch == epoch.0) else { return };
        topic.history.forget_before(oldest);
        let empty: Vec<_> = empty.iter().filter(|(partition, _)| topic.may_remove(*partition, now)).collect();
        for (partition, summary) in &empty {
            topic.partitions.retain(|placement| placement.id != *partition);
            topic.history.forget_partition(*partition);
            topic.unmatched_dropped += summary.unmatched_dropped;
            topic.ended.extend((summary.end.0 > 0).then_some((*partition, summary.end)));
        }
        while topic.ended.len() > ENDS_KEPT {
            topic.ended.pop_first();
        }
        for (subscription, removed) in empty.iter().flat_map(|(_, summary)| &summary.removed) {
            let same = self.subscriptions.values_mut().filter(|known| known.id == *subscription);
            same.for_each(|known| Arc::make_mut(known).removed += removed);
        }
        for (subscription, causes) in empty.iter().flat_map(|(_, summary)| &summary.causes) {
            let same = self.subscriptions.values_mut().filter(|known| known.id == *subscription);
            same.for_each(|known| Arc::make_mut(known).causes += *causes);
        }
        self.take_step(id);
        self.prepare(id, placer);
    }
}
