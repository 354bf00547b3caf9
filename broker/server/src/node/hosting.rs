//! Keeping this node's replicas in line with the catalog.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::try_join_all;
use millrace_core::catalog::{Catalog, Phase, Placement};
use millrace_format::{GroupId, NodeId, ReplicaId, StorageError};
use millrace_probes::RarePath;
use millrace_replication::stored_replicas;
use millrace_storage::GroupTables;

use super::stores::Stores;
use crate::{
    partition::{Partitions, Waiters},
    protocol::{Host, Peers},
};

/// Replicas that start or are erased together share their syncs.
const AT_ONCE: usize = 32;
/// The longest that new groups' elections hold up the start of further replicas.
const ELECTED_WITHIN: Duration = Duration::from_secs(1);

/// The replicas that `catalog` puts on `node`.
pub fn wanted(catalog: &Catalog, node: NodeId) -> BTreeMap<GroupId, (ReplicaId, &Placement)> {
    let mut wanted = BTreeMap::new();
    for (topic, placement) in catalog.placements() {
        let group = GroupId { topic: topic.id, partition: placement.id };
        wanted.extend(placement.on(node).map(|replica| (group, (replica.id, placement))));
    }
    wanted
}

/// Starts and erases this node's replicas as the catalog changes. Returns only if storage fails.
pub async fn host_replicas(
    partitions: Arc<Partitions>,
    stores: Arc<Stores>,
    host: Host,
) -> Result<(), StorageError> {
    let (mut catalogs, mut stored) = (partitions.catalog.watch(), BTreeMap::new());
    stores.reopen_keys().await?;
    for store in stores.all() {
        stored.extend(stored_replicas(store)?);
    }
    stored.remove(&GroupId::CATALOG);
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        partitions.counters.follow(&catalog);
        partitions.schemas.follow(&catalog);
        partitions.make_room_for(catalog.footprints().remove(&partitions.peers.own).unwrap_or_default());
        let wanted = wanted(&catalog, partitions.peers.own);
        // A replica is erased only if this copy of the catalog is new enough to have issued its id.
        let is_gone = |group: &GroupId, id: &mut ReplicaId| {
            catalog.has_issued(*id) && wanted.get(group).is_none_or(|(wanted, _)| wanted != id)
        };
        let gone: Vec<_> = stored.extract_if(.., is_gone).map(|(group, _)| group).collect();
        for groups in gone.chunks(AT_ONCE) {
            try_join_all(groups.iter().map(|group| erase(&partitions, &stores, *group))).await?;
        }

        let mut missing = Vec::new();
        for (group, (id, placement)) in wanted {
            match partitions.get(group) {
                Ok(replica) => replica.place(placement),
                Err(_) if stored.get(&group).is_none_or(|known| *known == id) => {
                    missing.push((group, id, placement))
                }
                Err(_) => {}
            }
        }
        // What holds messages goes first. Then the newest topics, so that none waits for a large earlier change. Every
        // node founds groups in this order.
        missing.sort_by_key(|(group, _, placement)| {
            (placement.phase == Phase::Founding, *group != GroupId::KEY_STORE, Reverse(group.topic))
        });
        let mut batches = missing.chunks(AT_ONCE).peekable();
        while let Some(batch) = batches.next() {
            stored.extend(batch.iter().map(|(group, id, _)| (*group, *id)));
            start(&partitions, &stores, &host, batch).await?;
            if batches.peek().is_some() {
                let founding = batch.iter().filter(|(.., placement)| placement.phase == Phase::Founding);
                await_leaders(&partitions.peers, founding.map(|(group, ..)| *group).collect()).await;
            }
            if catalogs.has_changed().unwrap_or(false) {
                break;
            }
        }
        // The sender lives as long as `partitions`.
        let _ = catalogs.changed().await;
    }
}

async fn erase(partitions: &Partitions, stores: &Stores, group: GroupId) -> Result<(), StorageError> {
    partitions.stop(group).await;
    RarePath::ReplicaErased.reached();
    GroupTables::new(stores.of(group).await?, group).erase().await
}

async fn start(
    partitions: &Arc<Partitions>,
    stores: &Stores,
    host: &Host,
    replicas: &[(GroupId, ReplicaId, &Placement)],
) -> Result<(), StorageError> {
    let (mut waiters, mut starts) = (BTreeMap::<_, Arc<Waiters>>::new(), Vec::new());
    for &(group, id, placement) in replicas {
        let host = Host { store: stores.of(group).await?, ..host.clone() };
        let of_siblings = || partitions.of(group.topic).first().map(|sibling| sibling.waiters().clone());
        let waiters = waiters.entry(group.topic).or_insert_with(|| of_siblings().unwrap_or_default());
        starts.push(partitions.start(host, (group, id), placement, waiters.clone()));
    }
    try_join_all(starts).await.map(drop)
}

/// Waits for the groups' elections. That keeps the nodes in step, and founding from crowding out other traffic.
async fn await_leaders(peers: &Peers, groups: Vec<GroupId>) {
    let mut changes = peers.changes();
    let elected = changes.wait_for(|()| {
        let reports = peers.reports();
        groups.iter().all(|group| reports.leader(*group).is_some())
    });
    let _ = tokio::time::timeout(ELECTED_WITHIN, elected).await;
}
