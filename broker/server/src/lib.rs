//! The broker: the shell of I/O around `millrace-core`.
//!
//! ```text
//!  services ─▶ catalog ───┐         ┌─▶ store (one RocksDB, one writer)
//!      │                  ├─▶ raft ─┤
//!      └─────▶ partition ─┘         └─▶ peer (connections that all groups share)
//! ```
//!
//! The catalog and every partition are Raft groups, also on a single node. The node keeps its
//! replicas in line with the catalog, and the services turn gRPC calls into commands.

mod catalog;
mod clock;
mod erasure;
#[cfg(feature = "faults")]
mod faults;
mod metrics;
mod node;
mod partition;
mod peer;
mod raft;
mod services;
mod store;

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc};

use millrace_api::{Caller, FinalizeAfter, Name, Right};
use millrace_core::catalog::Object;
pub use millrace_core::tables::StorageError;
use node::Node;
pub use node::TokenKeys;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

#[derive(Clone, Debug)]
pub struct Options {
    pub data_dir: PathBuf,
    /// Where clients reach this node, as `host:port`.
    pub address: String,
    /// The memory that the whole process should stay within, in bytes.
    pub memory: u64,
    /// Where other nodes reach this one. Empty for a node that stands alone.
    pub peer_address: String,
    /// The peer addresses of some of the default pool, the same on every node.
    pub peers: Vec<String>,
    /// A node that is given one never founds a cluster.
    pub cluster: Option<ClusterId>,
    pub pool: String,
    /// How many nodes the pool is meant to have, at least.
    pub pool_size: u32,
    /// These two are empty where they are not known.
    pub zone: String,
    pub host: String,
    /// Bounds what the node sends to replicas that are being made or have fallen far behind.
    pub copy_bytes_per_second: u64,
    pub finalize_after: FinalizeAfter,
    /// With a certificate. Peers must then show one too.
    pub tls: Option<millrace_trust::Tls>,
    /// Without them, every caller is an administrator.
    pub token_keys: Option<TokenKeys>,
}

/// Minted when a cluster is founded, and checked on every connection between its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterId(u64);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for ClusterId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
        id.map(Self).ok_or("a cluster's id is 16 hexadecimal digits, as `millrace nodes` shows it")
    }
}

/// A running broker. It does not listen for clients itself: mount [`Broker::routes`] on a server.
#[derive(Clone)]
pub struct Broker(Arc<Node>);

impl Broker {
    /// Other nodes connect to `peers`.
    pub async fn start(options: Options, peers: Option<TcpListener>) -> Result<Self, StorageError> {
        Node::start(options, peers).await.map(Self)
    }

    /// The gRPC services `millrace.broker.v1` and `millrace.admin.v1`.
    pub fn routes(&self) -> tonic::service::Routes {
        services::routes(self.0.clone())
    }

    /// Who has shown this token, on a connection that `is_broker`'s or not. Every request for
    /// [`Self::routes`] must carry the answer as an extension.
    pub fn identify(&self, token: Option<&str>, is_broker: bool) -> millrace_api::Result<Caller> {
        self.0.identify(token, is_broker)
    }

    pub async fn authorize(&self, caller: &Caller, right: Right, name: &Name) -> millrace_api::Result<()> {
        self.0.authorize(caller, right, Object::Named(name)).await
    }

    /// Resolves once a caller that had the right has it no longer.
    pub async fn revoked(&self, caller: &Caller, right: Right, name: &Name) -> millrace_api::Error {
        self.0.revoked(caller, right, Object::Named(name)).await
    }

    pub async fn metrics(&self) -> prometheus_client::registry::Registry {
        metrics::scrape(&self.0).await
    }

    /// Resolves once the node has joined, votes where it should, and has caught up. Until then it tells
    /// `waiting_for` what is missing.
    pub async fn ready(&self, waiting_for: impl FnMut(&str)) {
        self.0.ready(waiting_for).await;
    }

    /// Resolves when storage has failed. The process must then exit: what it holds in memory may
    /// not be on disk.
    pub async fn failed(&self) -> StorageError {
        self.0.store.failed().await
    }

    /// Has other nodes take over what this one leads. It goes on answering.
    pub async fn hand_over(&self) {
        self.0.hand_over().await;
    }

    /// Stops every replica and flushes, so that the next start has nothing to replay.
    pub async fn stop(&self) {
        self.0.stop().await;
    }
}
