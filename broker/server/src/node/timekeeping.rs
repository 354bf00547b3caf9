//! Comparing this node's time with the wall clock and with other nodes' times.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use millrace_core::clock::Reading;
use millrace_format::StorageError;
use tokio::time::{sleep, timeout};

use crate::{catalog::CatalogReplica, protocol::Request};

const COMPARE_EVERY: Duration = Duration::from_secs(1);
/// The shorter interval after a start, until most nodes agree on the time, since this node may be
/// elected at any moment.
const HURRIED_EVERY: Duration = Duration::from_millis(100);
/// A clock reading that takes longer to arrive is too imprecise to use.
const ANSWER_WITHIN: Duration = Duration::from_millis(500);
const NODES_ASKED: usize = 4;
const NOTE_EVERY: Duration = Duration::from_secs(10);

pub async fn keep_time(catalog: Arc<CatalogReplica>) -> Result<(), StorageError> {
    let (clock, store) = (&catalog.clock, catalog.store());
    let (mut noted, mut was_off) = (Instant::now(), false);
    loop {
        let (readings, asked) = ask_for_the_time(&catalog).await;
        if clock.observe(&readings, asked, store).await? {
            tracing::warn!("this broker's time has stepped to {}", clock.time().rfc3339());
        }
        let offset = clock.offset();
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
            clock.note(store);
        }
        sleep(if clock.is_starting() { HURRIED_EVERY } else { COMPARE_EVERY }).await;
    }
}

/// The clock readings of up to `NODES_ASKED` other nodes, and how many there would be if every node answered.
async fn ask_for_the_time(catalog: &CatalogReplica) -> (Vec<Reading>, usize) {
    let is_other = |id: &_| *id != catalog.peers.own;
    let members = catalog.current().nodes.values().filter(|node| node.state.is_member()).count();
    let ask = async |id| timeout(ANSWER_WITHIN, catalog.peers.ask(id, Request::Time(()))).await.ok()?.ok();
    let asked =
        fastrand::choose_multiple(catalog.peers.reports().0.into_keys().filter(is_other), NODES_ASKED);
    let readings = join_all(asked.into_iter().map(ask).collect::<Vec<_>>()).await;
    (readings.into_iter().flatten().collect(), members.saturating_sub(1).min(NODES_ASKED))
}
