//! One node: its replicas, and the duties that it has whether or not it leads any.

mod access;
mod answer;
mod hosting;
mod housekeeping;
mod join;
mod readiness;
mod recover;
mod timekeeping;
mod upgrade;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use access::TokenKeys;
use futures::{FutureExt, future::join_all};
use millrace_api::{ErrorKind, Format, Result, TopicId};
use millrace_core::{dispatch::Budget, tables::StorageError};
use parking_lot::{Mutex, RwLock};
use tokio::{
    net::TcpListener,
    sync::{Notify, Semaphore},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Options,
    catalog::CatalogReplica,
    clock::NodeClock,
    erasure::Keyring,
    metrics::Metrics,
    partition::{ChunkCache, PartitionReplica},
    peer::{self, Peers},
    raft::{Copier, Host, Raft},
    store::{GroupId, Store, WITNESS_FILE, blocking},
};

const HAND_OVER_WITHIN: Duration = Duration::from_secs(10);
/// For the other nodes to hear that this one is stopping, and not to hand it anything back.
const NOTICE: Duration = Duration::from_millis(50);

pub struct Node {
    pub options: Options,
    pub store: Store,
    pub peers: Arc<Peers>,
    pub catalog: Arc<CatalogReplica>,
    pub host: Host,
    pub budget: Budget,
    pub cache: Arc<ChunkCache>,
    /// A turn for each entry that copies much to the dead letters.
    pub copying: Arc<Semaphore>,
    pub metrics: Metrics,
    pub keyring: Keyring,
    /// The store of erasure keys, once this node has had a replica of them.
    pub key_store: std::sync::OnceLock<Store>,
    partitions: RwLock<BTreeMap<GroupId, Arc<PartitionReplica>>>,
    replica_started: Notify,
    /// What keeps it from belonging to a cluster.
    seeking: Mutex<String>,
    recovering: tokio::sync::Mutex<()>,
    run_time: upgrade::RunTime,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Node {
    pub async fn start(options: Options, listener: Option<TcpListener>) -> Result<Arc<Self>, StorageError> {
        let (dir, memory) = (options.data_dir.clone(), options.memory);
        let store = blocking(move || Store::open(&dir, memory)).await?;
        check_whole(&store, &options, "")?;
        let peers = join::identify(&store, &options).await?;
        let copier = Arc::new(Copier::new(options.copy_bytes_per_second));
        let clock = Arc::new(NodeClock::load(&store).await?);
        let host = Host { store: store.clone(), peers: peers.clone(), copier, clock };
        let catalog = CatalogReplica::start(host.clone()).await?;
        let last_registered = catalog.current().nodes.get(&peers.own).map(|record| Format(record.format));
        let node = Arc::new(Self {
            run_time: upgrade::RunTime::load(&store, last_registered).await?,
            budget: Budget::new(options.memory as usize / 6),
            cache: ChunkCache::new(options.memory as usize / 32),
            copying: Arc::new(Semaphore::new((options.memory >> 27).clamp(1, 8) as usize)),
            metrics: Metrics::new(),
            keyring: Keyring::new(options.memory / 16),
            key_store: Default::default(),
            options,
            store,
            peers,
            catalog,
            host,
            partitions: RwLock::default(),
            replica_started: Notify::new(),
            seeking: Mutex::new("its peers to answer".into()),
            recovering: tokio::sync::Mutex::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        node.check_options()?;
        node.report_disk();
        node.peers.follow(&node.catalog.current(), &Default::default());
        if let Some(listener) = listener {
            node.spawn(|node| {
                let peers = node.peers.clone();
                let answerer = Arc::new(move |request| node.clone().answer(request).boxed());
                peer::listen(listener, peers, answerer).map(Ok)
            });
        }
        node.spawn(|node| async move {
            node.catalog.raft.while_leading(|term| crate::catalog::lead(&node, term)).await;
            Ok(())
        });
        node.spawn(Self::keep_time);
        node.spawn(Self::belong);
        node.spawn(Self::count_run_time);
        node.spawn(Self::spread_format);
        node.spawn(Self::host_replicas);
        node.spawn(Self::watch_disk);
        node.spawn(Self::pace_groups);
        node.spawn(Self::tidy_logs);
        node.spawn(Self::sweep);
        node.spawn(crate::erasure::scrub::keep_scrubbed);
        Ok(node)
    }

    pub fn clock(&self) -> &NodeClock {
        &self.host.clock
    }

    pub fn partition(&self, group: GroupId) -> Result<Arc<PartitionReplica>> {
        let replica = self.partitions.read().get(&group).cloned();
        replica.ok_or_else(|| ErrorKind::Moved.because(format!("this node does not have {group}")))
    }

    pub fn partitions_of(&self, topic: TopicId) -> Vec<Arc<PartitionReplica>> {
        self.partitions.read().range(GroupId::of(topic)).map(|(_, replica)| replica.clone()).collect()
    }

    /// The topic's partitions that may hold messages, wherever they are.
    pub fn groups_of(&self, topic: TopicId) -> Vec<GroupId> {
        let catalog = self.catalog.current();
        let placements = catalog.topic_by_id(topic).into_iter().flat_map(|topic| topic.in_use());
        placements.map(|placement| GroupId { topic, partition: placement.id }).collect()
    }

    /// Has other nodes lead all that this one does, as far as there are any that can.
    pub async fn hand_over(&self) {
        self.peers.announce(|report| report.stopping = true);
        let hand_over = async {
            // Twice, since a handover to this node may have been under way.
            for _ in 0..2 {
                tokio::time::sleep(NOTICE).await;
                let led: Vec<_> = self.rafts().into_iter().filter(Raft::retire).collect();
                join_all(led.iter().map(Raft::step_aside)).await;
            }
        };
        let _ = tokio::time::timeout(HAND_OVER_WITHIN, hand_over).await;
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        join_all(self.rafts().iter().map(Raft::stop)).await;
        self.partitions.write().clear();
        self.peers.close();
        let store = self.store.clone();
        if let Err(error) = blocking(move || store.flush()).await {
            tracing::warn!(%error, "could not flush; the next start will replay the log");
        }
    }

    pub fn rafts(&self) -> Vec<Raft> {
        let partitions = self.partitions.read();
        partitions.values().map(|replica| &replica.raft).chain([&self.catalog.raft]).cloned().collect()
    }

    /// Runs a duty until the node stops. Its failure is the node's.
    fn spawn<F>(self: &Arc<Self>, duty: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = Result<(), StorageError>> + Send + 'static,
    {
        let (duty, stopping, store) = (duty(self.clone()), self.stopping.clone(), self.store.clone());
        self.tasks.spawn(async move {
            if let Some(Err(error)) = stopping.run_until_cancelled(duty).await {
                store.fail(error);
            }
        });
    }
}

/// A node with peers mends what its store has lost. One that stands alone cannot. `folder` is where the store is.
fn check_whole(store: &Store, options: &Options, folder: &str) -> Result<(), StorageError> {
    match store.shortfall() {
        Some(shortfall) if options.peer_address.is_empty() => Err(StorageError::Foreign(format!(
            "{shortfall}, so messages that were confirmed then may be missing. Restore the directory from a \
             backup, or delete {folder}{WITNESS_FILE} from it to go on without them"
        ))),
        Some(shortfall) => {
            tracing::warn!(
                "{shortfall}. This broker does not vote until the others have brought it up to date"
            );
            Ok(())
        }
        None => Ok(()),
    }
}
