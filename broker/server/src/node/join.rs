//! A node's identity, and how it comes to belong to a cluster.
//!
//! The node's id is minted with its volume, so an empty volume is a new node. Only the first of the
//! default pool's peers founds a cluster, and only once all of them have said that they have none.

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use millrace_api::Format;
use millrace_core::{
    catalog::{self, Command, DEFAULT_POOL, NodeId, NodeState},
    codec,
    tables::StorageError,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::sleep;

use super::Node;
use crate::{
    ClusterId, Options,
    peer::{Hello, Peers},
    store::{Column, Store, Write},
};

const IDENTITY: &[u8] = b"identity";
const CLUSTER: &[u8] = b"cluster";
/// Stored with the id of a cluster that this node founds, so that a crash does not leave it unfounded.
const FOUNDER: &[u8] = b"founder";

/// Or several that were given up could form a majority of their own while the cluster is away.
const GIVEN_UP: &[u8] = b"given up";

const RETRY_AFTER: Duration = Duration::from_millis(100);
const LOOK_AROUND_EVERY: Duration = Duration::from_secs(1);
/// A node that the catalog has forgotten is no longer told of that, or of anything.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3);

pub async fn identify(store: &Store, options: &Options) -> Result<Arc<Peers>, StorageError> {
    if load::<()>(store, GIVEN_UP)?.is_some() {
        return Err(given_up());
    }
    let id = match load(store, IDENTITY)? {
        Some(id) => id,
        None => {
            let id = NodeId(fastrand::u64(1..));
            store.commit(vec![put(IDENTITY, &id)]).await?;
            id
        }
    };
    let peers = Peers::new(id, options, store.format().clone());
    if let Some(cluster) = load(store, CLUSTER)? {
        peers.cluster.get_or_init(|| cluster);
    }
    Ok(peers)
}

impl Node {
    pub(super) fn record(&self) -> catalog::Node {
        let options = &self.options;
        catalog::Node {
            id: self.peers.own,
            address: options.address.clone(),
            peer_address: options.peer_address.clone(),
            pool: options.pool.clone(),
            pool_size: options.pool_size,
            zone: options.zone.clone(),
            host: options.host.clone(),
            format: Format::NEWEST.0,
            state: NodeState::Active,
        }
    }

    pub(super) fn check_options(&self) -> Result<(), StorageError> {
        let others =
            self.catalog.current().nodes.values().any(|n| n.id != self.peers.own && n.state.is_member());
        match (self.peers.cluster.get(), self.options.cluster) {
            (Some(own), Some(given)) if *own != given => Err(StorageError::Foreign(format!(
                "it belongs to the cluster {own}, not to {given}: use the right volume, or an empty one"
            ))),
            _ if others && self.options.peer_address.is_empty() => Err(StorageError::Foreign(
                "it belongs to a cluster of several brokers: give --peer-listen and --peers".into(),
            )),
            _ => Ok(()),
        }
    }

    /// Finds the cluster, and then keeps this node in its catalog and in touch with its nodes.
    pub(super) async fn belong(self: Arc<Self>) -> Result<(), StorageError> {
        while self.peers.cluster.get().is_none() && !self.seek().await? {
            sleep(RETRY_AFTER).await;
        }
        if load::<()>(&self.store, FOUNDER)?.is_some() {
            self.catalog.raft.found().await.map_err(|error| StorageError::Io(error.message))?;
        }
        tokio::select! {
            never = self.stay_registered() => never,
            fault = self.look_around() => Err(fault),
            () = self.peers.given_up.cancelled() => {
                self.store.commit(vec![put(GIVEN_UP, &())]).await?;
                Err(given_up())
            }
        }
    }

    /// Says whether the node now belongs to a cluster.
    async fn seek(&self) -> Result<bool, StorageError> {
        let Options { peers: seeds, cluster: given, pool, .. } = &self.options;
        let hellos = self.peers.greet(seeds).await;
        // The last node of a cluster may be none of the peers. Only an id tells it from a stranger.
        let invitation = self.peers.invitation().filter(|_| given.is_some());
        let mut clusters = hellos.iter().flatten().filter_map(|hello| hello.cluster).chain(invitation);
        if let Some(cluster) = clusters.find(|found| given.is_none_or(|given| given == *found)) {
            tracing::info!("joining the cluster {cluster}");
            return self.adopt(cluster, false).await.map(|()| true);
        }
        let silent = seeds.iter().zip(&hellos).find_map(|(seed, hello)| Some((seed, hello.as_ref().err()?)));
        let first = hellos.iter().flatten().next().is_none_or(|hello| hello.node == self.peers.own);
        *self.seeking.lock() = match (silent, given) {
            (Some((seed, error)), _) => format!("the peer {seed} to answer ({error})"),
            (None, Some(given)) => format!(
                "a broker of the cluster {given}; if all of their volumes are lost, run `millrace recover`"
            ),
            (None, None)
                if hellos.iter().flatten().any(|hello| hello.founder != self.peers.hello().founder) =>
            {
                "all brokers to name the same one first in --peers, as they now do not".into()
            }
            (None, None) if seeds.is_empty() || (first && pool == DEFAULT_POOL) => {
                self.begin_at_newest_format(&hellos)?;
                return self.adopt(ClusterId(fastrand::u64(..)), true).await.map(|()| true);
            }
            (None, None) => {
                format!("the peer {} to found the cluster, as the first of the default pool", seeds[0])
            }
        };
        Ok(false)
    }

    /// A new cluster has nothing to roll back to, so it has the newest format that all of its peers read.
    pub(super) fn begin_at_newest_format(&self, peers: &[io::Result<Hello>]) -> Result<(), StorageError> {
        let newest = peers.iter().flatten().map(|hello| hello.release.newest);
        self.store.format().raise(newest.fold(Format::NEWEST, Format::min))
    }

    pub(super) async fn adopt(&self, cluster: ClusterId, founding: bool) -> Result<(), StorageError> {
        let writes = [put(CLUSTER, &cluster)].into_iter().chain(founding.then(|| put(FOUNDER, &())));
        self.store.commit(writes.collect()).await?;
        self.peers.cluster.get_or_init(|| cluster);
        Ok(())
    }

    async fn stay_registered<T>(&self) -> T {
        let mut changes = self.peers.changes();
        loop {
            let record = self.record();
            let fine =
                self.catalog.current().knows(&record) && self.catalog.raft.is_in_touch(FORGOTTEN_AFTER);
            if fine || self.catalog.submit(Command::Register(record), true).await.is_ok() {
                sleep(LOOK_AROUND_EVERY).await;
            } else {
                let _ = tokio::time::timeout(RETRY_AFTER, changes.changed()).await;
            }
        }
    }

    /// A node that is missing may be at one of the peers' addresses now.
    async fn look_around(&self) -> StorageError {
        let (mut catalogs, mut earlier) = (self.catalog.watch(), self.catalog.current());
        let follow = async {
            loop {
                let catalog = catalogs.borrow_and_update().clone();
                self.peers.follow(&catalog, &earlier);
                earlier = catalog;
                let _ = tokio::time::timeout(LOOK_AROUND_EVERY, catalogs.changed()).await;
            }
        };
        let greet = async {
            let mut strangers = BTreeSet::new();
            loop {
                for (seed, hello) in
                    self.options.peers.iter().zip(self.peers.greet(&self.options.peers).await)
                {
                    let Ok(hello) = hello else { continue };
                    if hello.node == self.peers.own && hello.peer_address != self.options.peer_address {
                        return StorageError::Foreign(format!(
                            "it is a copy of the data of the broker at {seed}: start with an empty one"
                        ));
                    }
                    if let Some(other) = hello.cluster.filter(|other| Some(other) != self.peers.cluster.get())
                        && strangers.insert(seed)
                    {
                        tracing::warn!(
                            "the peer {seed} belongs to another cluster, {other}; with an empty volume it would join this one"
                        );
                    }
                }
                sleep(LOOK_AROUND_EVERY).await;
                while !self.misses_anyone() {
                    sleep(LOOK_AROUND_EVERY).await;
                }
            }
        };
        tokio::select! {
            never = follow => never,
            fault = greet => fault,
        }
    }

    fn misses_anyone(&self) -> bool {
        let (catalog, reports) = (self.catalog.current(), self.peers.reports());
        catalog.nodes.is_empty()
            || reports.0.len() < self.options.peers.len()
            || catalog.nodes.values().any(|node| node.state.is_member() && !reports.0.contains_key(&node.id))
    }
}

fn given_up() -> StorageError {
    StorageError::Foreign(
        "`millrace recover` gave this broker up: delete its data, and it joins as a new one".into(),
    )
}

fn load<T: DeserializeOwned>(store: &Store, key: &[u8]) -> Result<Option<T>, StorageError> {
    store.get(Column::Node, key)?.map(|value| codec::decode(&value)).transpose()
}

fn put(key: &[u8], value: &impl Serialize) -> Write {
    Write::Put(Column::Node, key.to_vec(), codec::encode(value))
}
