//! Which undeclared groups' offsets must be kept.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

/// Far more often than the partitions forget a group that no subscription declares.
const TOUCH_EVERY: Duration = Duration::from_secs(3600);
const TOPICS_IN_USE: usize = 1024;

/// The topics whose offsets a connection's member has fetched or committed. While it is a member they must not be
/// forgotten, though it has nothing new to commit.
#[derive(Default)]
pub struct InUse {
    topics: BTreeSet<String>,
    touched: Option<Instant>,
}

impl InUse {
    pub fn note(&mut self, topic: &str) {
        if self.topics.len() < TOPICS_IN_USE {
            self.topics.insert(topic.to_owned());
        }
    }

    /// The topics on which the group must be marked as in use: all of them once an hour, and otherwise none.
    pub fn due(&mut self, now: Instant) -> Vec<String> {
        if now.duration_since(*self.touched.get_or_insert(now)) < TOUCH_EVERY {
            return Vec::new();
        }
        self.touched = Some(now);
        self.topics.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_commits_nothing_keeps_its_offsets_once_an_hour() {
        let (mut in_use, start) = (InUse::default(), Instant::now());
        in_use.note("orders");
        let due =
            [0, 59, 60, 61, 120].map(|minutes| in_use.due(start + Duration::from_secs(60 * minutes)).len());
        assert_eq!(due, [0, 0, 1, 0, 1]);
    }
}
