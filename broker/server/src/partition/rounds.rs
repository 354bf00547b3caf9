//! The pauses between the rounds of a leader's periodic duties.
//!
//! Thousands of idle partitions that each woke every second would keep a node busy. So the more replicas a node has,
//! the longer a partition pauses while nothing is written to it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::futures::Notified,
    time::{Instant, sleep_until, timeout},
};

/// Up to this many replicas, no pause is stretched.
const REPLICAS_PER_STEP: usize = 500;

/// The factor by which an idle partition's pauses are longer. A cheap handle, shared by the whole node.
#[derive(Clone, Default)]
pub struct Stretch(Arc<AtomicU32>);

impl Stretch {
    pub fn get(&self) -> u32 {
        self.0.load(Relaxed).max(1)
    }

    pub(super) fn fit(&self, replicas: usize) {
        self.0.store(replicas.div_ceil(REPLICAS_PER_STEP) as u32, Relaxed);
    }
}

/// One round of a duty, from before it looks at the partition.
pub(super) struct Round<'a> {
    pub written: Notified<'a>,
    pub stretch: u32,
}

impl Round<'_> {
    /// Pauses for `busy` if the partition is written to, and otherwise for `idle`, stretched.
    pub async fn pause(self, busy: Duration, idle: Duration) {
        let earliest = Instant::now() + busy;
        let _ = timeout(idle * self.stretch, self.written).await;
        sleep_until(earliest).await;
    }
}
