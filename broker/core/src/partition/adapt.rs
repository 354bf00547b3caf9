//! What a partition's leader changes in a step of the catalog's before proposing it, from what only the partition
//! knows. Replicas apply the result as it is, whatever release they run.

use millrace_api::{Format, Time};

use super::{Config, Partition, Position};
use crate::clock::TOLERANCE;

impl Partition {
    pub fn adapt(&self, config: &mut Config, now: Time) {
        for to in config.subscriptions.values_mut().filter_map(|settings| settings.position.as_mut()) {
            *to = self.adapt_position(to, now);
        }
        // Under format 1, only one of a Queue's first subscriptions would get the messages that are already stored.
        let is_first = self.config().is_none_or(|known| known.subscriptions.is_empty());
        if config.format < Format::V2 && config.topic.is_queue() && is_first {
            let starts = config.subscriptions.values_mut().map(|settings| &mut settings.config.start);
            let latest = starts.filter(|start| start.is_empty() || start.eq_ignore_ascii_case("latest"));
            latest.for_each(|start| *start = "earliest".into());
        }
    }

    /// A seek to the end goes by time. It would stop short of messages whose stamps lie in the future, and of
    /// those that a rewind has stamped anew while the seek waited.
    pub fn adapt_position(&self, to: &Position, now: Time) -> Position {
        match to {
            Position::LatestAsOf(_) if self.last_stored_at() > now + TOLERANCE => Position::Latest,
            Position::LatestAsOf(time) => Position::LatestAsOf(self.rewound_at.max(*time)),
            _ => to.clone(),
        }
    }
}
