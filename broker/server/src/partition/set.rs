//! The partition replicas that run on this node, and what they share.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use millrace_api::{ErrorKind, Result, TopicId};
use millrace_core::{
    catalog::{Footprint, Memory, Placement},
    dispatch::Budget,
};
use millrace_format::{GroupId, ReplicaId, StorageError};
use parking_lot::RwLock;
use tokio::sync::{Notify, Semaphore};

use super::{
    Waiters,
    chunk_cache::ChunkCache,
    replica::{PartitionReplica, Shared},
    rounds::Stretch,
    searches::Searches,
};
use crate::{
    catalog::CatalogReplica,
    clock::NodeClock,
    counters::Counters,
    erasure::Keyring,
    protocol::{Host, Peers, Raft},
    quotas::Quotas,
    schemas::Schemas,
};

pub struct Partitions {
    pub catalog: Arc<CatalogReplica>,
    pub peers: Arc<Peers>,
    pub clock: Arc<NodeClock>,
    pub keyring: Keyring,
    pub counters: Counters,
    pub schemas: Schemas,
    pub quotas: Quotas,
    /// Notified whenever a replica has started.
    pub started: Notify,
    pub stretch: Stretch,
    pub memory: Memory,
    memory_left: AtomicU64,
    /// The memory for all leaders' schedules.
    pub(super) budget: Budget,
    pub(super) cache: Arc<ChunkCache>,
    copying: Arc<Semaphore>,
    parcels: Arc<Semaphore>,
    early_reads: Arc<Semaphore>,
    searches: Arc<Searches>,
    replicas: RwLock<BTreeMap<GroupId, Arc<PartitionReplica>>>,
}

impl Partitions {
    /// `memory` is that of the whole process, in bytes.
    pub fn new(catalog: Arc<CatalogReplica>, memory: u64) -> Arc<Self> {
        let permits = || Arc::new(Semaphore::new((memory >> 27).clamp(1, 8) as usize));
        Arc::new(Self {
            memory: Memory(memory),
            memory_left: memory.into(),
            peers: catalog.peers.clone(),
            clock: catalog.clock.clone(),
            keyring: Keyring::new(catalog.peers.clone(), memory / 16),
            quotas: Quotas::new(catalog.clone()),
            catalog,
            counters: Counters::new(),
            schemas: Schemas::default(),
            started: Notify::new(),
            stretch: Stretch::default(),
            budget: Budget::new(schedule_bytes(memory)),
            cache: ChunkCache::new(chunk_bytes(memory)),
            copying: permits(),
            parcels: permits(),
            early_reads: permits(),
            searches: Arc::default(),
            replicas: RwLock::default(),
        })
    }

    /// Sizes the schedules to the memory that `topology` leaves.
    pub fn make_room_for(&self, topology: Footprint) {
        let left = self.memory.beside(topology);
        self.memory_left.store(left, Relaxed);
        self.budget.resize(schedule_bytes(left));
    }

    /// The bytes of memory that the topology leaves.
    pub fn memory_left(&self) -> u64 {
        self.memory_left.load(Relaxed)
    }

    /// Sizes the caches, the store's included, as for a node with so much `memory`.
    pub fn resize_caches(&self, memory: u64) {
        self.catalog.store().resize(memory);
        self.cache.resize(chunk_bytes(memory));
    }

    pub fn get(&self, group: GroupId) -> Result<Arc<PartitionReplica>> {
        let replica = self.replicas.read().get(&group).cloned();
        replica.ok_or_else(|| ErrorKind::Moved.because(format!("this node does not have {group}")))
    }

    /// Fails while the partition's topic waits for a restore, so that nobody takes it for empty.
    pub fn check_open(&self, replica: &PartitionReplica) -> Result<()> {
        if !replica.config().is_ok_and(|config| config.retained) {
            return Ok(());
        }
        let catalog = self.catalog.current();
        catalog.topic_by_id(replica.group().topic).map_or(Ok(()), |topic| catalog.check_open(&topic.name))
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
        let shared = Shared {
            clock: self.clock.clone(),
            waiters,
            copying: self.copying.clone(),
            parcels: self.parcels.clone(),
            early_reads: self.early_reads.clone(),
            searches: self.searches.clone(),
            stretch: self.stretch.clone(),
        };
        let replica = PartitionReplica::start(host, ids, placement, shared).await?;
        self.replicas.write().insert(replica.group(), replica.clone());
        self.stretch.fit(self.replicas.read().len());
        self.started.notify_waiters();
        Ok(replica)
    }

    /// Stops and removes the group's replica. It writes nothing to the store once this has returned.
    pub async fn stop(&self, group: GroupId) {
        let replica = self.replicas.write().remove(&group);
        self.stretch.fit(self.replicas.read().len());
        if let Some(replica) = replica {
            replica.raft.stop().await;
        }
    }
}

fn schedule_bytes(memory: u64) -> usize {
    memory as usize / 6
}

fn chunk_bytes(memory: u64) -> usize {
    memory as usize / 32
}
