//! A partition's state machine: its log, and every subscription's progress on it.
//!
//! Every replica applies the same commands and must reach the same rows, so nothing here may depend
//! on anything but the command, the time that it carries, and what is stored.

mod adapt;
mod append;
mod cleanup;
mod command;
mod compact;
mod configure;
mod dead_letters;
mod deduplicate;
mod delayed;
mod discard;
mod entities;
mod expiry;
mod forget;
#[cfg(test)]
mod frozen;
mod import;
mod index;
mod kept;
mod key_store;
mod keys;
mod log;
mod markers;
mod offsets;
mod open_chunk;
mod passed;
mod position;
mod producers;
mod progress;
mod redrive;
mod removed;
mod rewind;
mod segments;
mod sequences;
mod settle;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

pub use cleanup::{CleanupQueue, Cutoffs, DELETIONS_STAY_FOR, SUPERSEDED_STAY_FOR};
pub use command::{
    Append, AppendAndLease, Command, Config, Discard, Generation, Grant, Lease, Outcome, Pass, Redrive,
    Refusal, Revision, Step, SubscriptionSettings, Verdict,
};
pub use dead_letters::Failed;
pub use deduplicate::Original;
pub use delayed::{
    Delayed, DelayedChange, Found, Handover, Heads, Held, Parcel, Place, Questions, Release, Round,
    Selection, Slot, Turn, formers, is_first,
};
pub use expiry::{Expiry, Horizon};
use forget::Extents;
pub use import::{Import, Imported, Renumbering};
pub use index::{Conditions, Due, Expectation, Note};
use kept::Kept;
pub use kept::{KeptAge, KeptChange};
pub use key_store::{DataKey, KeyChange, KeyStore};
pub use log::{Chunk, Log, PRIORITY};
pub use markers::{Markers, PartitionSummary};
use millrace_api::{Format, Offset, ProducerId, SubscriptionId, Time};
pub use offsets::{Committed, Committer, GROUPS_STAY_FOR, OffsetChange};
pub use open_chunk::{KEPT_BYTES, OpenChunk, Stored, detach, gather};
pub use passed::{FormerFilter, Miss};
pub use position::Position;
pub use producers::PRODUCERS_STAY_FOR;
use producers::Producers;
pub use progress::{DeliveryState, Progress};
use redrive::Copies;
use removed::Cause;
pub use removed::Causes;
pub use rewind::Ceilings;
pub use segments::Segments;
use serde::{Deserialize, Serialize};

use crate::{
    codec::format2,
    offset_set::OffsetSet,
    tables::{Changes, StorageError, Tables},
};

#[derive(Debug, Default)]
pub struct Partition {
    /// `None` until the catalog's leader has sent the first configuration.
    config: Option<Arc<Config>>,
    head: Head,
    /// The time of the last [rewind], which is the time that it gave to the messages that lay ahead.
    rewound_at: Time,
    /// The offsets that are no longer in the log. A chunk is deleted once all of its offsets are.
    gone: OffsetSet,
    extents: Extents,
    markers: Markers,
    cleanup: CleanupQueue,
    copies: Copies,
    kept: Kept,
    delayed: Delayed,
    producers: Producers,
    /// Boxed, since a map keeps room for eleven values however few it has.
    subscriptions: BTreeMap<SubscriptionId, Box<Progress>>,
    /// The progress of a restore. While this is set, every other field is as in a new partition.
    imported: Option<Imported>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Head {
    /// The next message's offset.
    end: Offset,
    /// Retention has removed every message before this offset, except those that are still leased.
    floor: Offset,
    /// The bytes of the stored chunks.
    bytes: u64,
    /// The time of the newest chunk, or later. It falls only by a [rewind], whatever the leaders' clocks do,
    /// so that the log can be searched by time.
    last_stored_at: Time,
    /// The offset from which there may be settled messages that a command has left for [`Command::Sweep`].
    #[serde(with = "format2::field")]
    unswept: Option<Offset>,
}

/// What a command did.
#[derive(Debug)]
pub struct Applied {
    /// The answer to the command's proposer.
    pub outcome: Outcome,
    /// The writes to the store.
    pub changes: Changes,
    /// What the leader's schedule must look at again.
    pub touched: Touched,
}

/// The messages whose [`DeliveryState`] the schedule must look at again.
#[derive(Debug)]
pub enum Touched {
    Nothing,
    Messages(SubscriptionId, Vec<Offset>),
    /// A batch was leased to these subscriptions as it was appended.
    Appended(Vec<SubscriptionId>, Vec<Offset>),
    /// A Kafka group has committed this offset. The number counts the messages that the commit newly settled.
    Committed(SubscriptionId, Offset, u64),
}

/// What the handling of one command reads and collects.
struct Work<'a> {
    time: Time,
    format: Format,
    log: Log<'a>,
    changes: Changes,
    touched: Vec<Offset>,
    /// Offsets that every subscription may have settled now.
    settled: Vec<Range<Offset>>,
    /// A Kafka commit's offset and count of newly settled messages, for [`Touched::Committed`].
    committed: Option<(Offset, u64)>,
}

impl Partition {
    pub fn load(tables: &dyn Tables) -> Result<Self, StorageError> {
        match tables.load(&keys::imported())? {
            None => Self::load_rows(tables),
            imported => Ok(Self { imported, ..Self::default() }),
        }
    }

    fn load_rows(tables: &dyn Tables) -> Result<Self, StorageError> {
        let config: Option<Config> = tables.load(&keys::config())?;
        let ids = config.iter().flat_map(|config| config.subscriptions.keys());
        Ok(Self {
            subscriptions: ids
                .map(|&id| Ok((id, Progress::load(id, tables)?.into())))
                .collect::<Result<_, _>>()?,
            config: config.map(Arc::new),
            head: tables.load(&keys::head())?.unwrap_or_default(),
            rewound_at: Log(tables).ceilings()?.last_time().unwrap_or_default(),
            gone: OffsetSet::load(keys::gone(), tables)?,
            extents: Extents::default(),
            markers: tables.load(&keys::markers())?.unwrap_or_default(),
            cleanup: tables.load(&keys::cleanup_queue())?.unwrap_or_default(),
            copies: Copies::load(tables)?,
            kept: Kept::load(tables)?,
            delayed: Delayed::load(tables)?,
            producers: Producers::load(tables)?,
            imported: None,
        })
    }

    pub fn apply(
        &mut self,
        time: Time,
        command: Command,
        tables: &dyn Tables,
    ) -> Result<Applied, StorageError> {
        let ends_import = match (self.imported, &command) {
            (None, _) | (_, Command::Import(_)) => false,
            (_, Command::Configure(config)) if config.restoring => false,
            (Some(Imported { count, total }), Command::Configure(_)) if count == total => true,
            _ => {
                let outcome = Outcome::Refused(Refusal::NotConfigured);
                return Ok(Applied { outcome, changes: Changes::default(), touched: Touched::Nothing });
            }
        };
        if ends_import {
            *self = Self::load_rows(tables)?;
        }
        let (head, cleanup) = (self.head, self.cleanup);
        let subscription = command.subscription();
        let judge = subscription.filter(|_| matches!(command, Command::Pass(_)));
        let mut work = Work {
            time,
            format: self.format(),
            log: Log(tables),
            changes: Changes::default(),
            touched: Vec::new(),
            settled: Vec::new(),
            committed: None,
        };
        self.note_time(&work);
        if ends_import {
            self.end_import(&mut work)?;
        }
        let mut lessees = Vec::new();
        let outcome = match command {
            Command::Configure(config) => self.configure(*config, &mut work)?,
            Command::Append(append) => self.append(&append, &mut work)?,
            Command::AppendAndLease(command) => {
                let outcome = self.append_and_lease(&command, &mut work)?;
                if let Outcome::AppendedAndLeased(_, grants, _) = &outcome {
                    let leased = command.subscriptions.iter().zip(grants).filter(|(_, own)| !own.is_empty());
                    lessees.extend(leased.map(|((id, _), _)| *id));
                }
                outcome
            }
            Command::CleanUp => self.clean_up(Cutoffs::NONE, &mut work)?,
            Command::CleanUpUntil(cutoffs) => self.clean_up(cutoffs, &mut work)?,
            Command::Keys(topic, change) => key_store::change(topic, change, &mut work)?,
            Command::Lease { subscription, revision, offsets } => {
                Outcome::Leased(self.lease(subscription, revision, offsets, &mut work))
            }
            Command::Settle { subscription, verdict, leases } => {
                self.settle(subscription, &verdict, &leases, &mut work)?
            }
            Command::Skip { subscription, revision, ranges } => {
                self.skip(subscription, revision, ranges, &mut work)
            }
            Command::Remove { before } => self.remove(before, &mut work),
            Command::GiveUp { subscription, offsets } => self.give_up(subscription, &offsets, &mut work)?,
            Command::Purge { subscription, numbers } => self.purge(subscription, numbers, &mut work)?,
            Command::Redrive(redrive) => self.redrive(&redrive, &mut work)?,
            Command::FilterFailed { subscription, revision, offset, reason } => {
                self.filter_failed(subscription, revision, offset, &reason, &mut work)?
            }
            Command::Pass(Pass { subscription, revision, ranges }) => {
                self.pass(subscription, revision, ranges, &mut work)
            }
            Command::Kept(change) => self.change_kept(change, &mut work)?,
            Command::Sweep(()) => {
                work.settled.extend(self.head.unswept.take().map(|first| first..self.head.end));
                Outcome::Done
            }
            Command::Rewind(()) => self.rewind(&mut work)?,
            Command::Delayed(change) => self.change_delayed(*change, &mut work)?,
            Command::Expire(expiry) => self.expire(expiry, &mut work)?,
            Command::Discard(discard) => self.discard(discard, &mut work),
            Command::GroupOffset(change) => self.change_offset(&change.0, change.1, &mut work)?,
            Command::Import(import) => self.import(import, &mut work.changes),
        };
        let concerns_all = !work.settled.is_empty() && self.keeps_messages();
        self.forget_settled(judge, &mut work)?;

        let mut changes = work.changes;
        if self.head != head {
            changes.save(keys::head(), &self.head);
        }
        if self.cleanup != cleanup {
            changes.save(keys::cleanup_queue(), &self.cleanup);
        }
        self.gone.save(keys::gone, &mut changes);
        self.kept.save(&mut changes);
        if concerns_all {
            self.subscriptions.values_mut().for_each(|progress| progress.save(&mut changes));
        } else {
            for id in subscription.iter().chain(&lessees) {
                self.subscriptions.get_mut(id).into_iter().for_each(|progress| progress.save(&mut changes));
            }
        }
        let touched = match subscription {
            Some(id) => match work.committed {
                Some((offset, count)) => Touched::Committed(id, offset, count),
                None => Touched::Messages(id, work.touched),
            },
            None if lessees.is_empty() => Touched::Nothing,
            None => Touched::Appended(lessees, work.touched),
        };
        Ok(Applied { outcome, changes, touched })
    }

    pub fn config(&self) -> Option<&Arc<Config>> {
        self.config.as_ref()
    }

    pub fn format(&self) -> Format {
        self.config.as_ref().map(|config| config.format).unwrap_or_default()
    }

    pub fn needs_sweep(&self) -> bool {
        self.head.unswept.is_some()
    }

    /// The offset before which every settled message has been either kept or taken out of the log.
    pub fn swept_until(&self) -> Offset {
        self.head.unswept.unwrap_or(self.head.end)
    }

    /// Whether the topic is a Queue that [keeps](kept) the messages which no subscription matches.
    fn keeps_messages(&self) -> bool {
        self.format() >= Format::V2 && self.config.as_ref().is_some_and(|config| config.topic.is_queue())
    }

    /// The next message's offset.
    pub fn end(&self) -> Offset {
        self.head.end
    }

    /// Whether the partition has never taken a message, not even a delayed one.
    pub fn is_unwritten(&self) -> bool {
        self.config.as_ref().is_some_and(|config| self.head.end == config.first_offset)
            && self.delayed.next_number() == 0
    }

    /// The offset before which retention has removed the messages.
    pub fn floor(&self) -> Offset {
        self.head.floor
    }

    /// How many messages the log holds, without the copies that redrives have made.
    pub fn messages(&self) -> u64 {
        let copies = self.copies.within(Offset(0)..self.head.end).flat_map(|(run, _)| self.held(run));
        self.head.end.0 - self.gone.len() - copies.map(|run| run.end.0 - run.start.0).sum::<u64>()
    }

    /// Whether the message at `offset` is a redriven copy, which only one subscription sees.
    pub fn is_copy(&self, offset: Offset) -> bool {
        self.copies.within(offset..offset.plus(1)).next().is_some()
    }

    /// Whether this batch or a later one of the producer has been applied, so that proposing it stores nothing.
    pub fn has_seen(&self, producer: ProducerId, sequence: u64) -> bool {
        !matches!(self.producers.fate(producer, sequence), Ok(None))
    }

    pub fn bytes(&self) -> u64 {
        self.head.bytes
    }

    /// The bytes of the log, the dead letters and the delayed messages together.
    pub fn stored_bytes(&self) -> u64 {
        self.head.bytes
            + self.delayed.bytes()
            + self.subscriptions.values().map(|progress| progress.tally.dead_letter_bytes).sum::<u64>()
    }

    /// The runs of `range` that the log still holds.
    pub fn held(&self, range: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        self.gone.gaps(range)
    }

    /// The offset after the last message of `range` that a reader would get: one that is held, and no copy.
    pub fn end_of_readable(&self, range: Range<Offset>) -> Option<Offset> {
        let end_of_run = |run: Range<Offset>| {
            let copies: Vec<_> = self.copies.within(run.clone()).map(|(copy, _)| copy).collect();
            let end =
                copies.iter().rfold(run.end, |end, copy| if copy.end == end { copy.start } else { end });
            (end > run.start).then_some(end)
        };
        self.held(range).filter_map(end_of_run).max()
    }

    pub fn progress(&self, subscription: SubscriptionId) -> Option<&Progress> {
        self.subscriptions.get(&subscription).map(AsRef::as_ref)
    }
}
