//! A node's identity, and its place in a cluster. The node's id is minted with its volume, so an empty volume is a
//! new node.

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use millrace_api::{ErrorKind, Format, Result};
use millrace_core::{
    catalog::{self, Catalog, Command, NodeState},
    controller::{Decision, Greeting, Newcomer},
};
use millrace_format::{ClusterId, NodeId, StorageError};
use millrace_storage::{Store, StoredFormat, Write};
use millrace_transport::{Dialer, Directory, FormatStore, Hello, Identity};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{catalog::CatalogReplica, options::Options, protocol::Peers};

const IDENTITY: &[u8] = b"identity";
const CLUSTER: &[u8] = b"cluster";
/// Stored with the id of a cluster that this node founds, so that a crash does not leave it unfounded.
const FOUNDER: &[u8] = b"founder";
/// Stored once a recovery has given this node up. Several such nodes could otherwise form a majority of their own while
/// the cluster is unreachable.
const GIVEN_UP: &[u8] = b"given up";

const RETRY_AFTER: Duration = Duration::from_millis(100);
const LOOK_AROUND_EVERY: Duration = Duration::from_secs(1);
/// After this long without a call from the catalog's leader, a node registers again. It may have been evicted, and
/// nobody tells an evicted node.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3);

pub struct Membership {
    options: Arc<Options>,
    store: Store,
    peers: Arc<Peers>,
    catalog: Arc<CatalogReplica>,
    awaited: Mutex<String>,
}

/// Loads or creates the node's id, loads its cluster's id if it has one, and builds the [`Peers`] with them.
pub async fn identify(
    store: &Store,
    options: &Options,
    dialer: Arc<dyn Dialer>,
) -> Result<Arc<Peers>, StorageError> {
    if store.load::<()>(GIVEN_UP)?.is_some() {
        return Err(given_up());
    }
    let node = match store.load(IDENTITY)? {
        Some(id) => id,
        None => {
            let id = NodeId(fastrand::u64(1..));
            store.save(IDENTITY, &id).await?;
            id
        }
    };
    let identity = Identity {
        node,
        address: options.address.clone(),
        peer_address: options.peer_address.clone(),
        founder: options.peers.first().cloned().unwrap_or_default(),
    };
    let peers = Peers::new(identity, dialer, Box::new(VolumeFormat(store.format().clone())));
    if let Some(cluster) = store.load(CLUSTER)? {
        peers.cluster.get_or_init(|| cluster);
    }
    Ok(peers)
}

impl Membership {
    /// Fails if the volume cannot be that of a node with these `options`.
    pub fn new(options: Arc<Options>, catalog: Arc<CatalogReplica>) -> Result<Self, StorageError> {
        let (store, peers) = (catalog.store().clone(), catalog.peers.clone());
        let this = Self { options, store, peers, catalog, awaited: Mutex::new("its peers to answer".into()) };
        this.check_options()?;
        this.peers.follow(&directory(&this.catalog.current()));
        Ok(this)
    }

    /// What the node waits for before it can join or found a cluster, worded to follow "waiting for".
    pub fn awaited(&self) -> String {
        self.awaited.lock().clone()
    }

    /// What the catalog should say of this node.
    pub fn record(&self) -> catalog::Node {
        let options = &self.options;
        catalog::Node {
            id: self.peers.own,
            address: options.address.clone(),
            peer_address: options.peer_address.clone(),
            pool: options.pool.clone(),
            pool_size: options.pool_size,
            zone: self.zone(),
            host: options.host.clone(),
            format: Format::NEWEST.0,
            state: NodeState::Active,
        }
    }

    /// A zone's file may be filled only after the start. Until then, a node on the same host keeps the zone that it had.
    fn zone(&self) -> String {
        let Options { zone, zone_file: Some(file), host, .. } = &*self.options else {
            return self.options.zone.clone();
        };
        let (written, catalog) = (std::fs::read_to_string(file).unwrap_or_default(), self.catalog.current());
        let known = catalog
            .nodes
            .get(&self.peers.own)
            .filter(|node| node.host == *host)
            .map_or("", |node| &node.zone);
        [written.trim(), zone, known].into_iter().find(|zone| !zone.is_empty()).unwrap_or_default().to_owned()
    }

    fn check_options(&self) -> Result<(), StorageError> {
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
    pub async fn belong(&self) -> Result<(), StorageError> {
        while self.peers.cluster.get().is_none() && !self.seek().await? {
            sleep(RETRY_AFTER).await;
        }
        if self.store.load::<()>(FOUNDER)?.is_some() {
            self.catalog.raft.found().await.map_err(|error| StorageError::Io(error.message))?;
        }
        tokio::select! {
            never = self.stay_registered() => never,
            fault = self.look_around() => Err(fault),
            () = self.peers.given_up.cancelled() => {
                self.store.save(GIVEN_UP, &()).await?;
                Err(given_up())
            }
        }
    }

    /// Greets the peers once, and joins or founds a cluster if it can. Returns whether the node now belongs to one.
    async fn seek(&self) -> Result<bool, StorageError> {
        let Options { peers: addresses, cluster: given, pool, .. } = &*self.options;
        let (hellos, founder) = (self.peers.greet(addresses).await, self.peers.hello().founder);
        let greeting = |hello: &Hello| Greeting {
            node: hello.node,
            cluster: hello.cluster,
            same_founder: hello.founder == founder,
        };
        let answers = hellos.iter().map(|hello| hello.as_ref().map(greeting).map_err(ToString::to_string));
        let newcomer =
            Newcomer { id: self.peers.own, pool, given: *given, invitation: self.peers.invitation() };
        match newcomer.decide(&Vec::from_iter(addresses.iter().map(String::as_str).zip(answers))) {
            Decision::Join(cluster) => {
                tracing::info!("joining the cluster {cluster}");
                self.adopt(cluster, false).await?;
            }
            Decision::Found => {
                self.begin_at_newest_format(&hellos)?;
                self.adopt(ClusterId(fastrand::u64(..)), true).await?;
            }
            Decision::Wait(awaited) => *self.awaited.lock() = awaited,
        }
        Ok(self.peers.cluster.get().is_some())
    }

    /// For a recovery after every volume is lost: adopts the `--cluster-id`, or a new id, so that the cluster can be
    /// founded anew. Fails unless every peer answers and belongs to no cluster.
    pub async fn begin_again(&self, dry_run: bool) -> Result<()> {
        let hellos = self.peers.greet(&self.options.peers).await;
        if !hellos.iter().all(|hello| hello.as_ref().is_ok_and(|hello| hello.cluster.is_none())) {
            return Err(ErrorKind::Conflict.because(format!(
                "this broker has no data, and another may have: run this on that one (this one waits for {})",
                self.awaited()
            )));
        }
        if !dry_run {
            self.begin_at_newest_format(&hellos)?;
            self.adopt(self.options.cluster.unwrap_or(ClusterId(fastrand::u64(..))), false).await?;
        }
        Ok(())
    }

    /// A new cluster has nothing to roll back to, so it has the newest format that all of its peers read.
    fn begin_at_newest_format(&self, peers: &[io::Result<Hello>]) -> Result<(), StorageError> {
        let newest = peers.iter().flatten().map(|hello| hello.release.newest);
        self.store.format().raise(newest.fold(self.options.founding_format, Format::min))
    }

    async fn adopt(&self, cluster: ClusterId, founding: bool) -> Result<(), StorageError> {
        let writes = [Write::node_row(CLUSTER, &cluster)]
            .into_iter()
            .chain(founding.then(|| Write::node_row(FOUNDER, &())));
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

    /// Keeps the transport's directory in line with the catalog, and greets `--peers` again while a node is missing,
    /// since it may have moved to one of those addresses. Returns only if this volume is a copy of another broker's.
    async fn look_around(&self) -> StorageError {
        let mut catalogs = self.catalog.watch();
        let follow = async {
            loop {
                let catalog = catalogs.borrow_and_update().clone();
                self.peers.follow(&directory(&catalog));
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

fn directory(catalog: &Catalog) -> Directory {
    let (lost, others): (Vec<_>, Vec<_>) =
        catalog.nodes.values().partition(|node| node.state == NodeState::Lost);
    Directory {
        nodes: others.into_iter().map(|node| (node.id, node.peer_address.clone())).collect(),
        lost: lost.into_iter().map(|node| node.id).collect(),
    }
}

/// Lets greetings read and raise the volume's format.
struct VolumeFormat(Arc<StoredFormat>);

impl FormatStore for VolumeFormat {
    fn get(&self) -> Format {
        self.0.get()
    }

    fn raise(&self, format: Format) -> Result<(), StorageError> {
        self.0.raise(format)
    }

    fn exceeds(&self, format: Format) -> BoxFuture<'_, ()> {
        self.0.exceeds(format).boxed()
    }
}
