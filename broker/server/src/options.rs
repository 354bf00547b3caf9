//! What a broker is told at its start, and what it runs on.

use std::{path::PathBuf, sync::Arc};

use millrace_api::{FinalizeAfter, Format, Time};
use millrace_format::ClusterId;
use millrace_storage::{Directory, Volume};
use millrace_transport::{Dialer, Listener, Tcp};
use millrace_trust::Tls;
use tokio::net::TcpListener;

use crate::{clock::WallClock, tokens::TokenKeys};

#[derive(Clone, Debug)]
pub struct Options {
    /// Where clients reach this node, as `host:port`.
    pub address: String,
    /// The memory that the whole process should stay within, in bytes.
    pub memory: u64,
    /// Where other nodes reach this one. Empty for a node that stands alone.
    pub peer_address: String,
    /// The peer addresses of some nodes of the default pool. The list must be the same on every node.
    pub peers: Vec<String>,
    /// The cluster to join. With it, the node never founds a cluster.
    pub cluster: Option<ClusterId>,
    pub pool: String,
    /// How many nodes the pool is meant to have, at least.
    pub pool_size: u32,
    /// The node's zone and host. Each is empty if it is not known.
    pub zone: String,
    pub host: String,
    /// A file that gives the zone in place of `zone`, once it is not empty.
    pub zone_file: Option<PathBuf>,
    /// The rate limit for all snapshots that the node sends, to replicas that are new or have fallen far behind.
    pub copy_bytes_per_second: u64,
    pub finalize_after: FinalizeAfter,
    /// Whether a new cluster takes no publishes until a restore is complete.
    pub awaits_restore: bool,
    /// Whether Kafka's clients may create, grow and delete the topics that no resource declares.
    pub kafka_creates_topics: bool,
    /// The newest format at which this node founds a cluster.
    pub founding_format: Format,
    /// This node's certificate, whose expiry it reports.
    pub tls: Option<Tls>,
    /// The keys that verify callers' tokens. With `None`, every caller is an administrator.
    pub token_keys: Option<TokenKeys>,
    /// The one namespace in which the account of [`Role::Admin`](millrace_api::Role::Admin) counts.
    pub admin_namespace: Option<String>,
}

/// All that a broker touches outside its own memory, besides the runtime's timers.
pub struct Environment {
    pub volume: Arc<dyn Volume>,
    pub dialer: Arc<dyn Dialer>,
    /// Accepts other nodes' connections. `None` for a node that stands alone.
    pub listener: Option<Box<dyn Listener>>,
    pub wall_clock: WallClock,
    /// Gives the bytes that the process has in memory, if that is known.
    pub resident_bytes: fn() -> Option<u64>,
}

impl Environment {
    /// RocksDB in `data_dir`, TCP, and this machine's clock. With `tls`, peers must show a certificate too.
    #[expect(clippy::disallowed_methods, reason = "this is where the wall clock is read")]
    pub fn of_machine(data_dir: PathBuf, peer_socket: Option<TcpListener>, tls: Option<Tls>) -> Self {
        let tcp = Tcp { tls };
        Self {
            volume: Arc::new(Directory(data_dir)),
            listener: peer_socket.map(|socket| tcp.listening_on(socket)),
            dialer: Arc::new(tcp),
            wall_clock: Arc::new(Time::now),
            resident_bytes,
        }
    }
}

/// `None` except on Linux.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))?;
    Some(kib.parse::<u64>().ok()? << 10)
}
