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

/// Waits for as long as the subscription's backlog shrinks, and gives a finding if any is left.
pub async fn drain(client: &Client, name: &str) -> Option<Finding> {
    let (mut least, mut deadline) = (u64::MAX, Instant::now() + STUCK_AFTER);
    while least > 0 && Instant::now() < deadline {
        let backlog = client.subscription(name).status().await.map_or(u64::MAX, |status| status.backlog);
        if backlog < least {
            (least, deadline) = (backlog, Instant::now() + STUCK_AFTER);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    (least > 0).then(|| (Wrong::Stuck, format!("{name} has {least} left")))
}
