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

    pub fn due(&mut self) -> Vec<String> {
        if self.touched.get_or_insert_with(Instant::now).elapsed() < TOUCH_EVERY {
            return Vec::new();
        }
        self.touched = None;
        self.topics.iter().cloned().collect()
    }
}
