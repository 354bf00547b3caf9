//! A node's periodic work: watching the disk and the memory, trimming logs, giving space back, and pacing elections.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use millrace_core::headroom::Headroom;
use millrace_format::{GroupId, StorageError};
use millrace_replication::{Pacer, STAND_AFTER};
use millrace_storage::{Store, blocking};
use tokio::time::sleep;

use crate::{
    partition::{PartitionReplica, Partitions},
    protocol::Peers,
};

const MEASURE_EVERY: Duration = Duration::from_millis(100);
const PACE_EVERY: Duration = Duration::from_millis(150);
/// How often the followers of a lost node are prompted, at doubling intervals. Raft's own timers take over afterwards.
const SUCCESSION_ROUNDS: u32 = 4;
/// How many elections are called before a pause of `STAND_AFTER`.
const ELECTIONS_AT_ONCE: usize = 64;
const TRIM_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(3);
/// The store is quiet if fewer bytes are written in one `SWEEP_EVERY`. With more, RocksDB's own compactions free space.
const QUIET_BYTES: u64 = 16 << 20;
const SLACK_BYTES: u64 = 8 << 20;
/// The most spare bytes that a node reports, since more makes no difference to its peers.
const PLENTY_BYTES: u64 = 4 << 30;

pub async fn watch_disk(store: Store, peers: Arc<Peers>) -> Result<(), StorageError> {
    let (disk, mut was_full) = (store.disk(), false);
    loop {
        let measured = store.clone();
        blocking(move || measured.disk().measure(measured.unflushed())).await?;
        report_disk(&store, &peers);
        match (std::mem::replace(&mut was_full, disk.is_full()), was_full) {
            (false, true) => tracing::warn!(
                "the disk is full, so publishes are refused: let a Queue's workers catch up, delete a topic, \
                     or grow the volume"
            ),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
        sleep(MEASURE_EVERY).await;
    }
}

pub fn report_disk(store: &Store, peers: &Peers) {
    // Rounded down to a power of two, so that the report seldom changes.
    let spare = store.disk().spare().min(PLENTY_BYTES).checked_ilog2().map_or(0, |bits| 1 << bits);
    peers.announce(|report| report.spare_bytes = spare);
}

pub async fn watch_memory(
    partitions: Arc<Partitions>,
    resident_bytes: fn() -> Option<u64>,
) -> Result<(), StorageError> {
    let (mut headroom, mut sized_for) = (Headroom::new(partitions.memory.0), partitions.memory.0);
    loop {
        let allowed = headroom.observe(resident_bytes().unwrap_or(0), partitions.memory_left());
        if std::mem::replace(&mut sized_for, allowed) != allowed {
            partitions.resize_caches(allowed);
        }
        sleep(MEASURE_EVERY).await;
    }
}

pub async fn share_quotas(partitions: Arc<Partitions>) -> Result<(), StorageError> {
    let size = |replica: Arc<PartitionReplica>| {
        replica.bytes_led().map(|bytes| (replica.group().topic, replica.pool(), bytes))
    };
    partitions.quotas.share(|| partitions.all().into_iter().filter_map(size).collect()).await;
    Ok(())
}

pub async fn pace_groups(partitions: Arc<Partitions>) -> Result<(), StorageError> {
    let (mut pacer, mut catalogs_pacer) = (Pacer::default(), Pacer::default());
    loop {
        pacer.round(partitions.all().iter().map(|replica| &replica.raft), partitions.peers.reports());
        catalogs_pacer.round([&partitions.catalog.raft].into_iter(), partitions.peers.reports());
        sleep(PACE_EVERY).await;
    }
}

/// Whenever a node falls out of contact, has this node's replicas stand for election in the groups that it led.
pub async fn succeed_lost_leaders(partitions: Arc<Partitions>) -> Result<(), StorageError> {
    let mut losses = partitions.peers.losses();
    // The sender lives as long as `partitions`.
    while losses.changed().await.is_ok() {
        for round in 0..SUCCESSION_ROUNDS {
            sleep(STAND_AFTER * (1 << round.saturating_sub(1))).await;
            let (mut reports, mut elections) = (partitions.peers.reports(), 0);
            // The catalog and the groups with traffic go first.
            let mut rafts = partitions.rafts();
            rafts.sort_by_cached_key(|raft| (raft.group != GroupId::CATALOG, Reverse(raft.last_heard())));
            for raft in rafts {
                elections += usize::from(raft.succeed_lost_leader(&reports).await);
                if elections == ELECTIONS_AT_ONCE {
                    sleep(STAND_AFTER).await;
                    (reports, elections) = (partitions.peers.reports(), 0);
                }
            }
        }
    }
    Ok(())
}

pub async fn trim_logs(partitions: Arc<Partitions>) -> Result<(), StorageError> {
    for round in 0u64.. {
        sleep(TRIM_EVERY).await;
        let stretch = u64::from(partitions.stretch.get());
        for (index, replica) in (round..).zip(partitions.all()) {
            if index.is_multiple_of(stretch) || !replica.raft.is_resting() {
                replica.raft.tidy().await?;
            }
        }
        partitions.catalog.raft.tidy().await?;
    }
    Ok(())
}

pub async fn sweep(store: Store, partitions: Arc<Partitions>) -> Result<(), StorageError> {
    let (mut last_written, mut swept_deletes) = (0, None);
    loop {
        sleep(SWEEP_EVERY).await;
        let (written, deletes) = store.activity();
        let quiet = written - std::mem::replace(&mut last_written, written) < QUIET_BYTES;
        let held: u64 = partitions.all().iter().map(|replica| replica.stored_bytes()).sum();
        let bloated = store.size() > held + held / 2 + SLACK_BYTES;
        // A flush lets the logs be trimmed, which counts as deleting, so a second sweep follows.
        let worthwhile = swept_deletes != Some(deletes) || store.unflushed() > SLACK_BYTES;
        if worthwhile && (store.disk().is_full() || (quiet && bloated)) {
            swept_deletes = Some(deletes);
            let store = store.clone();
            blocking(move || store.sweep()).await?;
        }
    }
}
