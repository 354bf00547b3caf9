//! What all of a node's replicas share.

use std::{sync::Arc, time::Duration};

use millrace_api::Time;
use millrace_storage::Store;
use millrace_transport::{Peers, Protocol};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

/// The most snapshots that a node sends at once.
const TRANSFERS: usize = 4;

#[derive(Clone)]
pub struct Host<P: Protocol> {
    pub store: Store,
    pub peers: Arc<Peers<P>>,
    pub copy_limit: Arc<CopyLimit>,
    /// Gives the time that proposals carry.
    pub time: Arc<dyn Fn() -> Time + Send + Sync>,
}

/// Limits how many snapshots a node sends at once and their total bytes per second, to spare its disk and network.
pub struct CopyLimit {
    pub(crate) turns: Semaphore,
    bytes_per_second: u64,
    next_send: Mutex<Instant>,
}

impl CopyLimit {
    pub fn new(bytes_per_second: u64) -> Self {
        Self { turns: Semaphore::new(TRANSFERS), bytes_per_second, next_send: Mutex::new(Instant::now()) }
    }

    /// Waits until `bytes` may be sent.
    pub(crate) async fn pace(&self, bytes: usize) {
        let turn = {
            let mut next = self.next_send.lock();
            let turn = Instant::now().max(*next);
            *next = turn + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
            turn
        };
        tokio::time::sleep_until(turn).await;
    }
}
