//! Synced writes that a store has lost, as a disk that lies about syncs can cause.

use std::fmt;

use millrace_api::Time;
use serde::{Deserialize, Serialize};

/// The commits that a store has lost. They may have been confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shortfall {
    pub(crate) last_kept: Mark,
    pub(crate) last_synced: Mark,
}

/// One sync: how many there have been with it, and when it was by the wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub commits: u64,
    pub time: Time,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kept, synced) = (self.last_kept, self.last_synced);
        write!(f, "the write-ahead log lacks its last {} synced writes, ", synced.commits - kept.commits)?;
        if kept.commits > 0 {
            write!(f, "from {} ", kept.time.rfc3339())?;
        }
        write!(f, "until {}", synced.time.rfc3339())
    }
}
