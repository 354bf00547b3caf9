//! Keeping this node's replicas in line with the catalog.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use millrace_core::{
    catalog::{Catalog, Placement, ReplicaId},
    tables::StorageError,
};
use tokio::sync::Notify;

use super::Node;
use crate::{
    partition::PartitionReplica,
    raft::Host,
    store::{Column, GroupId, GroupTables, Write, blocking},
};

/// Replicas that start together share their syncs.
const STARTS_AT_ONCE: usize = 32;
const KEY_STORE_DIR: &str = "keys";
const HAS_KEY_STORE: &[u8] = b"vault";

impl Node {
    /// The replicas that `catalog` puts on this node.
    pub(super) fn wanted<'a>(&self, catalog: &'a Catalog) -> BTreeMap<GroupId, (ReplicaId, &'a Placement)> {
        let mut wanted = BTreeMap::new();
        for (topic, placement) in catalog.placements() {
            let group = GroupId { topic: topic.id, partition: placement.id };
            wanted.extend(placement.on(self.peers.own).map(|replica| (group, (replica.id, placement))));
        }
        wanted
    }

    pub(super) async fn host_replicas(self: Arc<Self>) -> Result<(), StorageError> {
        let mut catalogs = self.catalog.watch();
        let mut stored = self.store.replicas()?;
        stored.remove(&GroupId::CATALOG);
        if self.store.get(Column::Node, HAS_KEY_STORE)?.is_some() {
            // An empty one in its place would vote again under the same id.
            if !self.options.data_dir.join(KEY_STORE_DIR).join("CURRENT").exists() {
                return Err(StorageError::Damaged(format!(
                    "the store of erasure keys in {KEY_STORE_DIR}/ is missing"
                )));
            }
            stored.extend(self.host_of(GroupId::KEY_STORE).await?.store.replicas()?);
        }
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            self.metrics.follow(&catalog);
            let wanted = self.wanted(&catalog);
            let gone = |group: &GroupId, id: &mut ReplicaId| {
                catalog.has_issued(*id) && wanted.get(group).is_none_or(|(wanted, _)| wanted != id)
            };
            for (group, _) in stored.extract_if(.., gone).collect::<Vec<_>>() {
                self.erase(group).await?;
            }

            let mut news: BTreeMap<_, Arc<Notify>> = self
                .partitions
                .read()
                .iter()
                .map(|(group, replica)| (group.topic, replica.news().clone()))
                .collect();
            let mut starts = Vec::new();
            for (group, (id, placement)) in wanted {
                match self.partition(group) {
                    Ok(replica) => replica.place(placement),
                    Err(_) if *stored.entry(group).or_insert(id) == id => {
                        starts.push(self.start_replica(
                            group,
                            id,
                            placement,
                            news.entry(group.topic).or_default().clone(),
                        ));
                    }
                    Err(_) => {}
                }
            }
            stream::iter(starts).buffer_unordered(STARTS_AT_ONCE).try_collect::<()>().await?;
            // The sender lives as long as the node.
            let _ = catalogs.changed().await;
        }
    }

    async fn start_replica(
        self: &Arc<Self>,
        group: GroupId,
        id: ReplicaId,
        placement: &Placement,
        news: Arc<Notify>,
    ) -> Result<(), StorageError> {
        let replica = PartitionReplica::start(self, group, id, placement, news).await?;
        self.partitions.write().insert(group, replica);
        self.replica_started.notify_waiters();
        Ok(())
    }

    async fn erase(&self, group: GroupId) -> Result<(), StorageError> {
        let replica = self.partitions.write().remove(&group);
        if let Some(replica) = replica {
            replica.raft.stop().await;
        }
        GroupTables { store: self.host_of(group).await?.store, group }.erase().await
    }

    /// What the group's replica runs on.
    pub async fn host_of(&self, group: GroupId) -> Result<Host, StorageError> {
        if group != GroupId::KEY_STORE {
            return Ok(self.host.clone());
        }
        let (dir, memory) = (self.options.data_dir.join(KEY_STORE_DIR), self.options.memory / 4);
        let store = match self.key_store.get() {
            Some(store) => store.clone(),
            None => {
                let main = self.store.clone();
                let store = blocking(move || main.open_keys(&dir, memory)).await?;
                super::check_whole(&store, &self.options, "keys/")?;
                self.store
                    .commit(vec![Write::Put(
                        Column::Node,
                        HAS_KEY_STORE.into(),
                        millrace_core::codec::encode(&()),
                    )])
                    .await?;
                store
            }
        };
        Ok(Host { store: self.key_store.get_or_init(|| store).clone(), ..self.host.clone() })
    }
}
