//! Keeping this node's replicas in line with the catalog.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use millrace_core::catalog::{Catalog, Placement};
use millrace_format::{GroupId, NodeId, ReplicaId, StorageError};
use millrace_probes::RarePath;
use millrace_replication::stored_replicas;
use millrace_storage::GroupTables;

use super::stores::Stores;
use crate::{
    partition::{Partitions, Waiters},
    protocol::Host,
};

/// Replicas that start together share their syncs.
const STARTS_AT_ONCE: usize = 32;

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
        let wanted = wanted(&catalog, partitions.peers.own);
        // A replica is erased only if this copy of the catalog is new enough to have issued its id.
        let is_gone = |group: &GroupId, id: &mut ReplicaId| {
            catalog.has_issued(*id) && wanted.get(group).is_none_or(|(wanted, _)| wanted != id)
        };
        for (group, _) in stored.extract_if(.., is_gone).collect::<Vec<_>>() {
            partitions.stop(group).await;
            GroupTables::new(stores.of(group).await?, group).erase().await?;
            RarePath::ReplicaErased.reached();
        }

        let mut waiters: BTreeMap<_, Arc<Waiters>> = partitions
            .all()
            .iter()
            .map(|replica| (replica.group().topic, replica.waiters().clone()))
            .collect();
        let mut starts = Vec::new();
        for (group, (id, placement)) in wanted {
            match partitions.get(group) {
                Ok(replica) => replica.place(placement),
                Err(_) if *stored.entry(group).or_insert(id) == id => {
                    let host = Host { store: stores.of(group).await?, ..host.clone() };
                    let waiters = waiters.entry(group.topic).or_default().clone();
                    starts.push(partitions.start(host, (group, id), placement, waiters));
                }
                Err(_) => {}
            }
        }
        stream::iter(starts).buffer_unordered(STARTS_AT_ONCE).try_collect::<()>().await?;
        // The sender lives as long as `partitions`.
        let _ = catalogs.changed().await;
    }
}
