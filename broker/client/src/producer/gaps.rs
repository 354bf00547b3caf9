//! Keeps a failed message from leaving a gap in its key's order.
//!
//! A caller may send a key's next message before the last is confirmed. If that one then fails, the key is
//! *held*: every message of it fails too, until the callers whose messages failed have seen their
//! confirmations or dropped them. What they send after that, they send knowing of the failure.

use std::{collections::HashMap, time::Instant};

use millrace_api::{Error, ErrorKind};

use super::ticket::Seen;

/// Ended holds are pruned once the map has twice the size that the last pruning left, plus this many entries.
const SPARE_HOLDS: usize = 1024;

/// By the hash of tenant and key. A hold lasts only while a caller has unread confirmations with an error
/// for that key, so their number follows what the callers themselves keep in memory.
#[derive(Default)]
pub struct HeldKeys {
    holds: HashMap<u64, Hold>,
    prune_at: usize,
}

struct Hold {
    /// The error that the key's later messages get.
    error: Error,
    /// The failed calls that are not known to have been seen.
    unseen: Vec<Seen>,
    /// The latest time at which a failed call was seen, among the calls that have left `unseen`.
    seen: Option<Instant>,
}

impl HeldKeys {
    /// Notes that a message of `key` failed with `cause`, in the call that `seen` belongs to.
    pub fn hold(&mut self, key: u64, cause: &Error, seen: Seen) {
        let error = behind(cause);
        match self.holds.get_mut(&key) {
            Some(hold) => {
                hold.error = error;
                hold.unseen.push(seen);
            }
            None => _ = self.holds.insert(key, Hold { error, unseen: vec![seen], seen: None }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    /// The error for a message of `key` that was sent at `queued`, if the key was held then.
    pub fn refusal(&mut self, key: u64, queued: Instant) -> Option<Error> {
        let hold = self.holds.get_mut(&key)?;
        if hold.covers(queued) {
            return Some(hold.error.clone());
        }
        self.holds.remove(&key);
        None
    }

    /// Drops holds that had ended by `queued`, the time of the newest call. No older call is still to come.
    pub fn prune(&mut self, queued: Instant) {
        if !self.holds.is_empty() && self.holds.len() >= self.prune_at {
            self.holds.retain(|_, hold| hold.covers(queued));
            self.prune_at = 2 * self.holds.len() + SPARE_HOLDS;
        }
    }
}

impl Hold {
    fn covers(&mut self, queued: Instant) -> bool {
        while let Some(seen) = self.unseen.last().and_then(|seen| seen.get().copied()) {
            self.seen = self.seen.max(Some(seen));
            self.unseen.pop();
        }
        !self.unseen.is_empty() || self.seen.is_some_and(|seen| queued < seen)
    }
}

/// The error for a message that was never sent, because an earlier one of its key failed with `cause`.
pub fn behind(cause: &Error) -> Error {
    let kind = match cause.kind {
        // These describe the earlier message only.
        ErrorKind::UnknownOutcome
        | ErrorKind::Invalid
        | ErrorKind::TooLarge
        | ErrorKind::Conflict
        | ErrorKind::NotFinalized
        | ErrorKind::SchemaViolation => ErrorKind::Unavailable,
        kind => kind,
    };
    let mut error =
        kind.because(format!("not stored, because an earlier message of its key failed: {cause}"));
    error.retry_after = cause.retry_after;
    error
}
