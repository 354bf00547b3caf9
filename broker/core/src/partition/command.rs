//! What a partition can be told, and what it answers. Commands are stored in the Raft log.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use millrace_api::{
    Batch, Epoch, Error, ErrorKind, Format, Offset, Owner, PartitionId, ProducerId, SubscriptionId, Time,
    proto::{
        admin::{SubscriptionConfig, TopicConfig},
        broker::Routes,
    },
};
use serde::{Deserialize, Serialize};

use super::{Committer, Cutoffs, DelayedChange, Expiry, Import, KeptChange, Miss, OffsetChange, Position};
use crate::{
    codec::{format2, protobuf},
    history::History,
    history::Home,
};

millrace_api::number! {
    /// Counts the changes that the catalog has made to a topic and its subscriptions.
    Step(u64)
}

millrace_api::number! {
    /// Counts a subscription's seeks.
    Generation(u64)
}

millrace_api::number! {
    /// Counts the restarts of a subscription's schedule. Commands that were decided before a restart do nothing.
    Revision(u64)
}

/// Commands from the schedule carry the `revision` that they were decided under, and do nothing once
/// the filter or the position has changed, or compaction has removed some of the backlog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Configure(Box<Config>),
    Append(Append),
    /// Hands messages out. They go to a worker only once this is committed.
    Lease {
        subscription: SubscriptionId,
        revision: Revision,
        offsets: Vec<Offset>,
    },
    /// Ends leases.
    Settle {
        subscription: SubscriptionId,
        verdict: Verdict,
        leases: Vec<Lease>,
    },
    /// Settles messages that the filter refuses, and keeps no trace of them. Format 2 has `Pass` instead.
    Skip {
        subscription: SubscriptionId,
        revision: Revision,
        ranges: Vec<Range<Offset>>,
    },
    FilterFailed {
        subscription: SubscriptionId,
        revision: Revision,
        offset: Offset,
        reason: String,
    },
    /// Applies retention.
    Remove {
        before: Offset,
    },
    /// Makes dead letters of failing messages, at a person's request.
    GiveUp {
        subscription: SubscriptionId,
        offsets: Vec<Offset>,
    },
    /// Deletes dead letters.
    Purge {
        subscription: SubscriptionId,
        numbers: Vec<u64>,
    },
    Redrive(Redrive),
    /// Does some of what is due in the cleanup queue.
    CleanUp,
    /// Changes a topic's erasure keys. Only the key store's partition gets this command.
    Keys(millrace_api::TopicId, super::KeyChange),
    #[serde(with = "format2::variant")]
    Pass(Pass),
    #[serde(with = "format2::variant")]
    Kept(KeptChange),
    /// Goes on deleting settled messages where an earlier command had to stop.
    #[serde(with = "format2::variant")]
    Sweep(()),
    /// Corrects stored times that a wrong clock has put in the future.
    #[serde(with = "format2::variant")]
    Rewind(()),
    /// Like `CleanUp`, but leaves the rows that were added after the cutoffs, whose age is in doubt.
    #[serde(with = "format2::variant")]
    CleanUpUntil(Cutoffs),
    #[serde(with = "format2::variant")]
    AppendAndLease(Box<AppendAndLease>),
    #[serde(with = "format2::variant")]
    Delayed(Box<DelayedChange>),
    #[serde(with = "format2::variant")]
    Expire(Expiry),
    #[serde(with = "format2::variant")]
    Discard(Discard),
    #[serde(with = "format2::variant")]
    Import(Import),
    #[serde(with = "format2::variant")]
    GroupOffset(Box<(Committer, OffsetChange)>),
}

/// Settles messages without delivering them, for `tenants skip`. A leased message is settled when its lease ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Discard {
    pub subscription: SubscriptionId,
    pub revision: Revision,
    pub ranges: Vec<Range<Offset>>,
}

/// An append that also leases the batch, provided that all of it is stored, from the offset `first` on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppendAndLease {
    pub append: Append,
    pub first: Offset,
    pub subscriptions: Vec<(SubscriptionId, Revision)>,
}

/// Settles messages that a subscription does not get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pass {
    pub subscription: SubscriptionId,
    pub revision: Revision,
    pub ranges: Vec<(Range<Offset>, Miss)>,
}

impl Command {
    /// Whether this is an everyday command, and so small that applying it takes about a millisecond at most.
    pub fn is_brief(&self) -> bool {
        const BYTES: usize = 256 << 10;
        const MESSAGES: usize = 1024;
        const DELAYED: usize = 64;
        match self {
            Self::Append(append) => append.batch.size() <= BYTES && append.conditions.due.len() <= DELAYED,
            Self::AppendAndLease(command) => command.append.batch.size() <= BYTES,
            Self::Lease { offsets, .. } => offsets.len() <= MESSAGES,
            Self::Settle { verdict: Verdict::Ack, leases, .. } => leases.len() <= MESSAGES,
            _ => false,
        }
    }

    pub(super) fn subscription(&self) -> Option<SubscriptionId> {
        match self {
            Self::Configure(_)
            | Self::Append(_)
            | Self::AppendAndLease(_)
            | Self::Remove { .. }
            | Self::Redrive(_)
            | Self::CleanUp
            | Self::CleanUpUntil(_)
            | Self::Keys(..)
            | Self::Kept(_)
            | Self::Delayed(_)
            | Self::Import(_)
            | Self::Sweep(())
            | Self::Rewind(()) => None,
            Self::GroupOffset(change) => change.0.subscription.map(|(id, _)| id),
            Self::Lease { subscription, .. }
            | Self::Settle { subscription, .. }
            | Self::Skip { subscription, .. }
            | Self::Pass(Pass { subscription, .. })
            | Self::Discard(Discard { subscription, .. })
            | Self::Expire(Expiry::Advance(subscription) | Expiry::Settle { subscription, .. })
            | Self::GiveUp { subscription, .. }
            | Self::Purge { subscription, .. }
            | Self::FilterFailed { subscription, .. } => Some(*subscription),
        }
    }
}

/// All that a partition knows of the catalog, as of one step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub partition: PartitionId,
    /// Where the log begins.
    pub first_offset: Offset,
    pub home: Home,
    /// How many partitions share this partition's tenants, this one included.
    pub siblings: u32,
    pub history: History,
    pub step: Step,
    #[serde(with = "protobuf")]
    pub topic: TopicConfig,
    #[serde(with = "protobuf")]
    pub routes: Routes,
    /// Whether the partition neither takes nor delivers messages: the topic is deleted, or waits for a restore.
    pub retained: bool,
    pub subscriptions: BTreeMap<SubscriptionId, SubscriptionSettings>,
    /// The cluster's format. Commands that behave differently in this format do so from this step on.
    #[serde(with = "format2::field")]
    pub format: Format,
    /// The step at which the topic's schemas last changed, or 0. The schemas themselves are only in the catalog.
    #[serde(with = "format2::field")]
    pub schemas_step: Step,
    /// The topic is hidden while a backup is imported. The partition ignores such a configuration.
    #[serde(with = "format2::field")]
    pub restoring: bool,
    /// For each restore of the topic, the time from the backup to the restore. Oldest first.
    #[serde(with = "format2::field")]
    pub dormant: Vec<Range<Time>>,
}

impl Config {
    /// Whether the current routes lead a message of `owner` here, whichever routes its producer used.
    pub fn takes(&self, owner: Owner<'_>) -> bool {
        self.routes.allows(owner, self.partition)
    }

    /// The epoch in which a batch may be stored, or `None` if the batch is to be turned away. `belongs` says
    /// whether the partition [takes](Self::takes) every message. If not, and the producer's routes are newer
    /// than the partition's, this fails so that the producer waits.
    pub fn verdict(&self, belongs: bool, producers: Epoch) -> Result<Option<Epoch>, Error> {
        if !belongs && producers.0 > self.routes.epoch {
            return Err(ErrorKind::Unavailable.because("the partition has not heard of these routes yet"));
        }
        Ok(belongs.then_some(Epoch(self.routes.epoch)))
    }

    /// Moves a `cutoff` of ages back, so that the time which messages spent in a backup does not count.
    pub fn without_dormancy(&self, cutoff: Time) -> Time {
        let skip = |cutoff: Time, gap: &Range<Time>| match cutoff < gap.end {
            true => cutoff - gap.end.since(gap.start),
            false => cutoff,
        };
        self.dormant.iter().rfold(cutoff, skip)
    }

    /// Whether the subscription's messages may go out.
    pub fn delivers_to(&self, subscription: SubscriptionId) -> bool {
        !self.retained
            && self
                .subscriptions
                .get(&subscription)
                .is_some_and(|settings| !settings.retained && !settings.config.paused && !settings.seeking)
    }
}

/// A subscription, as a partition sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SubscriptionSettings {
    #[serde(with = "protobuf")]
    pub config: SubscriptionConfig,
    /// The subscription is deleted or has lost its grant. It gets no messages, but keeps its position.
    pub retained: bool,
    /// A seek waits for the leases to end.
    pub seeking: bool,
    pub generation: Generation,
    /// The target of the seek that began this generation.
    pub position: Option<Position>,
    /// The tiers that have a group of their own.
    pub claimed: BTreeSet<String>,
    #[serde(with = "format2::field")]
    pub paused_tenants: BTreeSet<String>,
}

/// Copies of dead letters, checked like an [`Append`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Redrive {
    pub subscription: SubscriptionId,
    pub epoch: Epoch,
    /// The partition that has the dead letters, and their numbers there.
    pub source: PartitionId,
    pub numbers: Vec<u64>,
    pub batch: Batch,
}

/// A batch that the leader has checked against the limits, and against the routes of `epoch`. It is turned
/// away in any other epoch, and there is no epoch 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Append {
    pub producer: ProducerId,
    pub sequence: u64,
    pub epoch: Epoch,
    pub batch: Batch,
    pub conditions: super::Conditions,
}

impl Append {
    /// Without an epoch the batch is left out, and the command only records that it was turned away.
    pub fn checked(producer: ProducerId, sequence: u64, epoch: Option<Epoch>, batch: Batch) -> Self {
        Self {
            producer,
            sequence,
            epoch: epoch.unwrap_or_default(),
            batch: epoch.map(|_| batch).unwrap_or_default(),
            conditions: Default::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub offset: Offset,
    /// How many times the message has been leased, this lease included.
    pub handout: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Ack,
    /// A failed attempt. Without a delay, the subscription's backoff applies.
    Nack {
        delay: Option<Duration>,
        reason: String,
    },
    Release {
        delay: Duration,
    },
    Reject {
        reason: String,
    },
    /// The message's data is erased, so it is settled and counted as removed.
    Remove,
    /// The message has expired, so it is counted as removed or becomes a dead letter.
    #[serde(with = "format2::variant")]
    Expire(()),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The offset of the batch's first message.
    Stored(Offset),
    /// In a topic with an index: the first stored offset, and what became of each message.
    Noted(Offset, Vec<super::Note>),
    /// The batch does not belong here, and a retry of it will hear the same.
    TurnedAway,
    Leased(Vec<Grant>),
    /// The outcome of the append, the leases of each subscription that the command named, and the batch's time.
    AppendedAndLeased(Box<Outcome>, Vec<Vec<Grant>>, Time),
    /// The indexes of the leases that were stale.
    Settled(Vec<u32>),
    /// How many things the command acted on, usually messages.
    Counted(u64),
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub lease: Lease,
    pub attempt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotConfigured,
    /// The producer has sent a later batch, and so has given up on this one.
    Superseded,
    TooManyProducers,
    NoSubscription,
    TooManyGroups,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let (kind, cause) = match refusal {
            Refusal::NotConfigured => (ErrorKind::Unavailable, "the partition is still being set up"),
            Refusal::Superseded => (ErrorKind::Conflict, "the producer has sent a later batch already"),
            Refusal::TooManyProducers => {
                (ErrorKind::Busy, "the partition has too many producers; reuse clients")
            }
            Refusal::TooManyGroups => {
                (ErrorKind::Full, "the partition has too many undeclared Kafka groups; delete some")
            }
            Refusal::NoSubscription => (ErrorKind::Moved, "the partition does not have the subscription"),
        };
        kind.because(cause)
    }
}
