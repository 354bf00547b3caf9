//! Holding this node's clock against the wall clock and against other nodes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use millrace_core::{clock::Reading, tables::StorageError};
use tokio::time::{sleep, timeout};

use super::Node;
use crate::peer::{Request, Response};

const COMPARE_EVERY: Duration = Duration::from_secs(1);
/// After a start, until most nodes agree: this one may be elected at any moment.
const HURRIED_EVERY: Duration = Duration::from_millis(100);
/// A later answer says too little about the time.
const ANSWER_WITHIN: Duration = Duration::from_millis(500);
const NODES_ASKED: usize = 4;
const NOTE_EVERY: Duration = Duration::from_secs(10);

impl Node {
    pub(super) async fn keep_time(self: Arc<Self>) -> Result<(), StorageError> {
        let (mut noted, mut was_off) = (Instant::now(), false);
        loop {
            let (readings, asked) = self.ask_for_the_time().await;
            if self.clock().observe(&readings, asked, &self.store).await? {
                tracing::warn!("this broker's time has stepped to {}", self.clock().time().rfc3339());
            }
            let offset = self.clock().offset();
            match (std::mem::replace(&mut was_off, offset != 0.0), was_off) {
                (false, true) => tracing::warn!(
                    "this machine's clock is {:.0} s {}, so the broker keeps its own time: check the time service",
                    offset.abs(),
                    if offset > 0.0 { "ahead" } else { "behind" }
                ),
                (true, false) => tracing::info!("this machine's clock agrees with the broker's time again"),
                _ => {}
            }
            if noted.elapsed() >= NOTE_EVERY {
                noted = Instant::now();
                self.clock().note(&self.store);
            }
            sleep(if self.clock().is_starting() { HURRIED_EVERY } else { COMPARE_EVERY }).await;
        }
    }

    /// The readings of some other nodes, and how many there would be if all nodes answered.
    async fn ask_for_the_time(&self) -> (Vec<Reading>, usize) {
        let is_other = |id: &_| *id != self.peers.own;
        let members = self.catalog.current().nodes.values().filter(|node| node.state.is_member()).count();
        let ask = async |id| match timeout(ANSWER_WITHIN, self.peers.call(id, &Request::Time(()))).await {
            Ok(Ok(Response::Time(reading))) => Some(reading),
            _ => None,
        };
        let asked =
            fastrand::choose_multiple(self.peers.reports().0.into_keys().filter(is_other), NODES_ASKED);
        let readings = join_all(asked.into_iter().map(ask).collect::<Vec<_>>()).await;
        (readings.into_iter().flatten().collect(), members.saturating_sub(1).min(NODES_ASKED))
    }
}
