//! The partition replicas that run on this node, and what they share.

use std::{collections::BTreeMap, sync::Arc};

use millrace_api::{ErrorKind, Result, TopicId};
use millrace_core::{catalog::Placement, dispatch::Budget};
use millrace_format::{GroupId, ReplicaId, StorageError};
use parking_lot::RwLock;
use tokio::sync::{Notify, Semaphore};

use super::{
    Waiters,
    chunk_cache::ChunkCache,
    replica::{PartitionReplica, Shared},
};
use crate::{
    catalog::CatalogReplica,
    clock::NodeClock,
    counters::Counters,
    erasure::Keyring,
    protocol::{Host, Peers, Raft},
};

pub struct Partitions {
    pub catalog: Arc<CatalogReplica>,
    pub peers: Arc<Peers>,
    pub clock: Arc<NodeClock>,
    pub keyring: Keyring,
    pub counters: Counters,
    /// Notified whenever a replica has started.
    pub started: Notify,
    /// The memory for all leaders' schedules.
    pub(super) budget: Budget,
    pub(super) cache: Arc<ChunkCache>,
    copying: Arc<Semaphore>,
    replicas: RwLock<BTreeMap<GroupId, Arc<PartitionReplica>>>,
}

impl Partitions {
    /// `memory` is that of the whole process, in bytes.
    pub fn new(catalog: Arc<CatalogReplica>, memory: u64) -> Arc<Self> {
        Arc::new(Self {
            peers: catalog.peers.clone(),
            clock: catalog.clock.clone(),
            keyring: Keyring::new(catalog.peers.clone(), memory / 16),
            catalog,
            counters: Counters::new(),
            started: Notify::new(),
            budget: Budget::new(memory as usize / 6),
            cache: ChunkCache::new(memory as usize / 32),
            copying: Arc::new(Semaphore::new((memory >> 27).clamp(1, 8) as usize)),
            replicas: RwLock::default(),
        })
    }

    pub fn get(&self, group: GroupId) -> Result<Arc<PartitionReplica>> {
        let replica = self.replicas.read().get(&group).cloned();
        replica.ok_or_else(|| ErrorKind::Moved.because(format!("this node does not have {group}")))
    }

    pub fn of(&self, topic: TopicId) -> Vec<Arc<PartitionReplica>> {
        self.replicas.read().range(GroupId::of(topic)).map(|(_, replica)| replica.clone()).collect()
    }

    pub fn all(&self) -> Vec<Arc<PartitionReplica>> {
        self.replicas.read().values().cloned().collect()
    }

    /// Every Raft group on this node, the catalog included.
    pub fn rafts(&self) -> Vec<Raft> {
        self.replicas
            .read()
            .values()
            .map(|replica| &replica.raft)
            .chain([&self.catalog.raft])
            .cloned()
            .collect()
    }

    pub(super) async fn insert(
        &self,
        host: Host,
        ids: (GroupId, ReplicaId),
        placement: &Placement,
        waiters: Arc<Waiters>,
    ) -> Result<Arc<PartitionReplica>, StorageError> {
        let shared = Shared { clock: self.clock.clone(), waiters, copying: self.copying.clone() };
        let replica = PartitionReplica::start(host, ids, placement, shared).await?;
        self.replicas.write().insert(replica.group(), replica.clone());
        self.started.notify_waiters();
        Ok(replica)
    }

    /// Stops and removes the group's replica. It writes nothing to the store once this has returned.
    pub async fn stop(&self, group: GroupId) {
        let replica = self.replicas.write().remove(&group);
        if let Some(replica) = replica {
            replica.raft.stop().await;
        }
    }
}
