//! Hooks in the broker's code for tests. Without the feature `enabled`, as in every released binary, they
//! compile to nothing.
//!
//! A [`Bug`] is planted to show that a checker can fail. A [`RarePath`] is counted to show that the simulation
//! gets there.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// The environment variable that names the bug to plant in a process.
pub const BUG_VARIABLE: &str = "MILLRACE_FAULT";

const ENABLED: bool = cfg!(feature = "enabled");

/// Declares an enum whose variants each have a name, and can be listed.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

named! {
    /// A mistake that a broker or a command makes on purpose.
    Bug {
        /// A message is handed out before its lease is committed.
        EarlyLease = "early-lease",
        /// A replica acknowledges log entries before they are synced.
        UnsyncedLog = "unsynced-log",
        /// A log is purged durably while the state that replaces it is only in memory.
        EarlyPurge = "early-purge",
        /// A snapshot leaves out the attributes and data of messages.
        HollowSnapshot = "hollow-snapshot",
        /// A producer's retried batch is stored again.
        ForgottenProducers = "forgotten-producers",
        /// A key that has moved does not wait for its messages in the former partition.
        OpenGates = "open-gates",
        /// A change of routes does not wait for the partitions that lose keys.
        OpenBeforeClose = "open-before-close",
        /// Ages are taken from the wall clock, wherever that has jumped to.
        TrustedWallClock = "trusted-wall-clock",
        /// A Queue deletes what an edited filter takes out of its backlog, and does not count it.
        UncountedFilterEdit = "uncounted-filter-edit",
        /// A moved key's delayed message does not wait for those in its former partition.
        UnorderedDelays = "unordered-delays",
        /// Commands of a new format are proposed before the cluster is finalized.
        NoFormatGate = "no-format-gate",
        /// The leader chooses commands of a new format without asking for the cluster's. The gate is in place.
        UnaskedFormat = "unasked-format",
        /// A backup takes a topic's positions after the logs of the topics that follow it by name.
        PositionsLast = "positions-last",
    }
}

named! {
    /// Code that runs only when faults or changes fall together in a certain way.
    RarePath {
        LogTruncated = "log truncated after a conflict",
        BusyLogTrimmed = "log trimmed before the flush",
        SnapshotInstalled = "snapshot installed",
        SnapshotDiscarded = "rows of an unfinished snapshot discarded",
        SnapshotResumed = "unfinished snapshot resumed",
        MajorityUnheard = "leader stepped down without a majority",
        LostLeaderSucceeded = "election called after a broken connection",
        ProposalInDoubt = "proposal of unknown outcome",
        HandoverFailed = "handover not taken up",
        DoubtEnded = "replica with a short log brought up to date",
        ReplicaErased = "replica erased",
        NodeEvicted = "node removed from the catalog",
        BatchRepeated = "retried batch recognised",
        BatchTurnedAway = "batch turned away after a change of routes",
        DuplicateElsewhere = "duplicate found in a key's former partition",
        HeldAtGate = "moved key held at a gate",
        ReaderHeldBack = "reader held at the end of an epoch",
        LeasedWithAppend = "batch leased in the entry that appends it",
        OverQuota = "batch refused for a quota",
        HeldForBackup = "command held for a backup's cut",
        AckHeld = "ack held for the next append",
        LeaseUnclaimed = "lease released because its caller hung up",
        LimitUncounted = "limit enforced while a partition had no leader",
        KeptMessageCopied = "kept message taken after a filter edit",
        DiskFull = "write refused by a full disk",
        DelayedHandedOver = "due message handed to its key's new partition",
        HandoverTurnedAway = "due messages turned away after another change of routes",
        DelayedBehindFormer = "due message held for its key's former partition",
        CancelledTooLate = "cancel found a message that was then released",
        ExpiredAtHandout = "message found expired as it was handed out",
        TenantSkipped = "part of a tenant's backlog skipped",
        ClockStepped = "broker's time stepped",
    }
}

static PLANTED: LazyLock<Option<Bug>> = LazyLock::new(|| {
    let name = std::env::var(BUG_VARIABLE).ok()?;
    Bug::ALL.iter().copied().find(|bug| bug.name() == name)
});

static COUNTS: [AtomicU64; RarePath::ALL.len()] = [const { AtomicU64::new(0) }; RarePath::ALL.len()];

impl Bug {
    /// Whether [`BUG_VARIABLE`] names this bug.
    #[inline]
    pub fn is_planted(self) -> bool {
        ENABLED && *PLANTED == Some(self)
    }
}

impl RarePath {
    #[inline]
    pub fn reached(self) {
        if ENABLED {
            COUNTS[self as usize].fetch_add(1, Relaxed);
        }
    }

    /// How often this process has reached it.
    pub fn count(self) -> u64 {
        COUNTS[self as usize].load(Relaxed)
    }
}
