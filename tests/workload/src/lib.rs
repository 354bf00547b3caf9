//! Publishers and workers that record what they see, and the checks of that record. The fault harness runs them
//! against processes, and the simulation against brokers in its own process.

pub mod accounting;
mod check;
pub mod entity;
mod history;
pub mod pipeline;
mod recorder;
mod reroute;
mod torrent;

use std::time::{Duration, Instant};

pub use check::{Finding, Wrong, check};
pub use history::{Consumption, Fate, History};
use millrace_client::Client;
pub use recorder::{Recorder, TENANTS};
pub use reroute::reroute;
pub use torrent::Torrent;

/// That of every subscription whose deliveries are checked.
pub const ACK_DEADLINE: Duration = Duration::from_secs(2);
/// For how long a backlog may stay as it is once the faults have ended.
const STUCK_AFTER: Duration = Duration::from_secs(60);

/// Waits for as long as the subscription's messages get fewer, and gives a finding if any is left. Those that a
/// reverted filter has yet to bring back count too: they are `withheld`, and in no backlog until they are reviewed.
pub async fn drain(client: &Client, name: &str) -> Option<Finding> {
    let (mut least, mut previous, mut deadline) = (u64::MAX, u64::MAX, Instant::now() + STUCK_AFTER);
    while least > 0 && Instant::now() < deadline {
        let status = client.subscription(name).status().await;
        let present = status.map_or(u64::MAX, |status| status.backlog + status.withheld);
        // One status can miss a message that is being copied between partitions, so two in a row must agree.
        let left = present.max(previous);
        if left < least {
            (least, deadline) = (left, Instant::now() + STUCK_AFTER);
        }
        previous = present;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    (least > 0).then(|| (Wrong::Stuck, format!("{name} has {least} left")))
}
