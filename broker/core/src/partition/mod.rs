//! A partition's state machine: its log, and every subscription's progress on it.
//!
//! Every replica applies the same commands and must reach the same rows, so nothing here may depend
//! on anything but the command, the time that it carries, and what is stored.

mod agenda;
mod append;
mod command;
mod compact;
mod configure;
mod dead_letters;
mod deduplicate;
mod entities;
mod forget;
#[cfg(test)]
mod frozen;
mod index;
mod keys;
mod log;
mod markers;
mod open_chunk;
mod position;
mod producers;
mod progress;
mod redrive;
mod settle;
mod vault;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

pub use agenda::{Agenda, DELETIONS_STAY_FOR, SUPERSEDED_STAY_FOR};
pub use command::{
    Append, Command, Config, Generation, Grant, Lease, Outcome, Redrive, Refusal, Revision, Step, Terms,
    Verdict,
};
pub use deduplicate::Original;
use forget::Extents;
pub use index::{Conditions, Expectation, Note};
pub use log::{Chunk, Log};
pub use markers::{Markers, Vestige};
use millrace_api::{Offset, ProducerId, SubscriptionId, Time};
pub use open_chunk::{KEPT_BYTES, OpenChunk, detach, gather};
pub use position::Position;
use producers::Producers;
pub use progress::{Progress, Standing};
use redrive::Copies;
use serde::{Deserialize, Serialize};
pub use vault::{DataKey, KeyChange, Vault};

use crate::{
    offset_set::OffsetSet,
    tables::{Changes, StorageError, Tables},
};

#[derive(Debug, Default)]
pub struct Partition {
    /// `None` until the catalog's leader has sent the first.
    config: Option<Arc<Config>>,
    head: Head,
    /// The offsets that are no longer in the log. A chunk is deleted once all of its offsets are.
    gone: OffsetSet,
    extents: Extents,
    markers: Markers,
    agenda: Agenda,
    copies: Copies,
    producers: Producers,
    subscriptions: BTreeMap<SubscriptionId, Progress>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Head {
    /// The next message's offset.
    end: Offset,
    /// Retention has removed all before this, but for messages that are still out.
    floor: Offset,
    /// The size of the stored chunks.
    bytes: u64,
    /// Never falls, whatever the leaders' clocks do, so that the log can be searched by time.
    last_stored_at: Time,
}

/// What a command did.
#[derive(Debug)]
pub struct Applied {
    /// For whoever proposed it.
    pub outcome: Outcome,
    /// For storage.
    pub changes: Changes,
    /// For the leader's schedule: the messages whose [`Standing`] it must look at again.
    pub touched: Option<(SubscriptionId, Vec<Offset>)>,
}

/// What the handling of one command reads and collects.
struct Work<'a> {
    time: Time,
    log: Log<'a>,
    changes: Changes,
    touched: Vec<Offset>,
    /// Offsets that every subscription may have settled now.
    settled: Vec<Range<Offset>>,
}

impl Partition {
    pub fn load(tables: &dyn Tables) -> Result<Self, StorageError> {
        let config: Option<Config> = tables.load(&keys::config())?;
        let ids = config.iter().flat_map(|config| config.subscriptions.keys());
        Ok(Self {
            subscriptions: ids.map(|&id| Ok((id, Progress::load(id, tables)?))).collect::<Result<_, _>>()?,
            config: config.map(Arc::new),
            head: tables.load(&keys::head())?.unwrap_or_default(),
            gone: OffsetSet::load(keys::gone(), tables)?,
            extents: Extents::default(),
            markers: tables.load(&keys::markers())?.unwrap_or_default(),
            agenda: tables.load(&keys::agenda())?.unwrap_or_default(),
            copies: Copies::load(tables)?,
            producers: Producers::load(tables)?,
        })
    }

    pub fn apply(
        &mut self,
        time: Time,
        command: Command,
        tables: &dyn Tables,
    ) -> Result<Applied, StorageError> {
        let (head, agenda) = (self.head, self.agenda);
        let subscription = command.subscription();
        let mut work = Work {
            time,
            log: Log(tables),
            changes: Changes::default(),
            touched: Vec::new(),
            settled: Vec::new(),
        };
        let outcome = match command {
            Command::Configure(config) => self.configure(*config, &mut work)?,
            Command::Append(append) => self.append(&append, &mut work)?,
            Command::Tend => self.tend(&mut work)?,
            Command::Keys(topic, change) => vault::change(topic, change, &mut work)?,
            Command::Lease { subscription, revision, offsets } => {
                self.lease(subscription, revision, offsets, &mut work)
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
        };
        self.forget_settled(&mut work)?;

        let mut changes = work.changes;
        if self.head != head {
            changes.save(keys::head(), &self.head);
        }
        if self.agenda != agenda {
            changes.save(keys::agenda(), &self.agenda);
        }
        self.gone.save(keys::gone, &mut changes);
        if let Some(progress) = subscription.and_then(|id| self.subscriptions.get_mut(&id)) {
            progress.save(&mut changes);
        }
        Ok(Applied { outcome, changes, touched: subscription.map(|id| (id, work.touched)) })
    }

    pub fn config(&self) -> Option<&Arc<Config>> {
        self.config.as_ref()
    }

    /// The next message's offset.
    pub fn end(&self) -> Offset {
        self.head.end
    }

    /// Retention has removed what lies before this.
    pub fn floor(&self) -> Offset {
        self.head.floor
    }

    /// Without the copies that redrives have made.
    pub fn messages(&self) -> u64 {
        let copies = self.copies.within(Offset(0)..self.head.end).flat_map(|(run, _)| self.held(run));
        self.head.end.0 - self.gone.len() - copies.map(|run| run.end.0 - run.start.0).sum::<u64>()
    }

    /// Whether a redrive put it there, for one subscription only.
    pub fn is_copy(&self, offset: Offset) -> bool {
        self.copies.within(offset..offset.plus(1)).next().is_some()
    }

    /// Whether the batch has met its fate here already, so that it takes no room.
    pub fn has_seen(&self, producer: ProducerId, sequence: u64) -> bool {
        !matches!(self.producers.fate(producer, sequence), Ok(None))
    }

    pub fn bytes(&self) -> u64 {
        self.head.bytes
    }

    /// With the dead letters.
    pub fn stored_bytes(&self) -> u64 {
        self.head.bytes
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
        self.subscriptions.get(&subscription)
    }
}
