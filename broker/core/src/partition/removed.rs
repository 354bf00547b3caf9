//! Why messages left a subscription's backlog without being acked or becoming dead letters.

use std::ops::AddAssign;

use millrace_api::proto::{admin::TopicConfig, v1::RemovedBy};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug)]
pub enum Cause {
    Retention,
    Compaction,
    Erasure,
    Seek,
    Filter,
    Expiry,
    Skip,
}

/// A count for each [`Cause`]. Format 1 counts only their sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Causes([u64; 7]);

impl Causes {
    pub(super) fn add(&mut self, cause: Cause, count: u64) {
        self.0[cause as usize] += count;
    }

    /// The counts by cause. Any part of `total` that has no cause was counted in format 1, and is put down to
    /// the topic's likeliest cause.
    pub fn describe(mut self, total: u64, topic: &TopicConfig) -> RemovedBy {
        let likeliest = match topic.max_age_ms.or(topic.max_bytes) {
            _ if topic.compaction => Cause::Compaction,
            None if topic.has_erasure() => Cause::Erasure,
            _ => Cause::Retention,
        };
        self.add(likeliest, total.saturating_sub(self.0.iter().sum()));
        let mut causes = RemovedBy::default();
        [
            causes.retention,
            causes.compaction,
            causes.erasure,
            causes.seek,
            causes.filter,
            causes.expiry,
            causes.skip,
        ] = self.0;
        causes
    }
}

impl AddAssign for Causes {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum += more);
    }
}
