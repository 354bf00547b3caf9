//! A partition's leader brings its group in line with the catalog's placement.

use std::time::Duration;

use millrace_api::Result;
use millrace_core::catalog::{Command, Phase, Placement};
use millrace_format::GroupId;
use tokio::time::{sleep, timeout};

use super::PartitionReplica;
use crate::catalog::CatalogReplica;

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// A leader waits a random part of this before it hands back, so that a returning node regains its
/// partitions one by one.
const HAND_BACK_WITHIN: Duration = Duration::from_secs(4);

/// Moves the group to its placement, and then hands the leadership to the placement's first replica. Never returns.
pub async fn look_after(replica: &PartitionReplica, catalog: &CatalogReplica) {
    let mut placements = replica.placement.subscribe();
    loop {
        let placement = placements.borrow_and_update().clone();
        let settled = placement.phase != Phase::Moving && replica.raft.has_members(&placement.replicas, &[]);
        if !settled {
            if let Err(error) = Box::pin(move_on(replica, catalog)).await {
                tracing::debug!(%error, "{} has to wait with its move", replica.group());
            }
            let _ = timeout(RETRY_AFTER, placements.changed()).await;
        } else if placement.replicas.first() == Some(&replica.raft.replica()) {
            // The sender lives as long as the replica.
            let _ = placements.changed().await;
        } else if timeout(
            (HAND_BACK_WITHIN * replica.stretch.get()).mul_f64(fastrand::f64()),
            placements.changed(),
        )
        .await
        .is_err()
        {
            Box::pin(hand_back(replica, catalog, &placement)).await;
        }
    }
}

async fn move_on(replica: &PartitionReplica, catalog: &CatalogReplica) -> Result<()> {
    let GroupId { topic, partition } = replica.group();
    loop {
        // An older placement could name replicas that have been erased since.
        catalog.sync().await?;
        let Some(placement) = catalog.current().placement(topic, partition).cloned() else { return Ok(()) };
        if !replica.raft.has_members(&placement.replicas, &[]) {
            replica.raft.change_members(&placement.replicas, &[]).await?;
            // Raft publishes its membership just after it has answered.
            sleep(Duration::from_millis(1)).await;
        } else if placement.phase == Phase::Moving {
            return catalog
                .submit(Command::Moved { topic, partition, version: placement.version }, true)
                .await;
        } else {
            return Ok(());
        }
    }
}

/// Hands the leadership to the placement's first replica, unless any replica is catching up, since that would
/// interrupt its snapshot's transfer.
async fn hand_back(replica: &PartitionReplica, catalog: &CatalogReplica, placement: &Placement) {
    let Some(&first) = placement.replicas.first() else { return };
    let willing = || catalog.peers.report(first.node).is_some_and(|report| report.ready && !report.stopping);
    if willing() {
        let level = replica.raft.caught_up().await;
        let mut present =
            placement.replicas.iter().filter(|other| catalog.peers.report(other.node).is_some());
        if present.all(|other| level.contains(other)) && willing() {
            replica.raft.hand_over(first).await;
        }
    }
}
