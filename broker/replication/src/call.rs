//! What the replicas of a group say to each other.

use bytes::Bytes;
use millrace_format::tables::Table;
use serde::{Deserialize, Serialize};

use crate::stored::{Entry, LogId, Mark, Vote};

#[derive(Debug, Serialize, Deserialize)]
pub enum Call<C> {
    Append {
        vote: Vote,
        previous: Option<LogId>,
        entries: Vec<Entry<C>>,
        committed: Option<LogId>,
    },
    /// A `trial` is a pre-vote, which changes nothing.
    Vote {
        vote: Vote,
        last: Option<LogId>,
        trial: bool,
        by_transfer: bool,
    },
    /// The leader asks replica `to` to take over.
    Transfer {
        from: Vote,
        to: u64,
        last: Option<LogId>,
    },
    Snapshot {
        transfer: u64,
        part: Part,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Conflict,
    /// The replica's own vote: in refusal, if it is higher than the caller's, and after installing a snapshot.
    Vote(Vote),
    Ballot {
        vote: Vote,
        granted: bool,
        last: Option<LogId>,
    },
    /// The indexes of the offered rows that the replica does not have.
    Lacks(Vec<u32>),
}

/// A state row's key and value.
pub type Row = (Bytes, Bytes);

/// One step of a [snapshot's transfer](crate::transfer).
#[derive(Debug, Serialize, Deserialize)]
pub enum Part {
    /// Starts a transfer, and ends any earlier one.
    Begin {
        vote: Vote,
    },
    Offer(Vec<Row>),
    /// Attribute and data rows, for offered keys that the replica lacks.
    Content(Vec<(Table, Bytes, Bytes)>),
    Install {
        vote: Vote,
        mark: Mark,
    },
}
