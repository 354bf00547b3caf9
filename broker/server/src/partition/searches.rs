//! Keeping people's searches from slowing delivery: a node runs one step of one at a time, for half of the time at most.

use std::time::Duration;

use millrace_api::Result;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::PartitionReplica;

/// A shorter pause is added to the next, since timers are not finer.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

/// When the next step may begin.
pub struct Searches(Mutex<Instant>);

impl Default for Searches {
    fn default() -> Self {
        Self(Mutex::new(Instant::now()))
    }
}

impl PartitionReplica {
    /// Runs one bounded step of a search, which may block.
    pub(super) async fn search<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut free_at = self.searches.0.lock().await;
        if *free_at > Instant::now() + SHORTEST_PAUSE {
            sleep_until(*free_at).await;
        }
        let timed = || {
            let (start, outcome) = (Instant::now(), step());
            *free_at = start.max(*free_at) + 2 * start.elapsed();
            Ok(outcome)
        };
        self.tables.store.read(timed).await?
    }
}
