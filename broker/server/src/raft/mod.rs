//! Consensus. Nothing outside this module knows that it is openraft's.

mod call;
mod doubt;
mod format;
#[cfg(test)]
mod frozen;
mod gate;
mod leadership;
mod log;
mod machine;
mod members;
mod network;
mod quiesce;
mod recover;
mod snapshot;
#[cfg(test)]
mod tests;
mod trim;

use std::{
    fmt,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

pub use call::{Answer, Call};
pub use leadership::Leadership;
use millrace_api::{ErrorKind, Result, Time, proto::admin::Change};
use millrace_core::{
    catalog::{self, Replica, ReplicaId},
    partition,
    tables::{Changes, StorageError, Tables},
};
use openraft::{Config, ServerState, SnapshotPolicy, async_runtime::WatchReceiver};
use parking_lot::Mutex;
pub use recover::Remains;
use serde::{Deserialize, Serialize};
pub use snapshot::Copier;
use snapshot::staging::Staging;
use tokio_util::sync::CancellationToken;

use crate::{
    clock::NodeClock,
    peer::Peers,
    store::{GroupId, GroupTables, Store, blocking},
};

openraft::declare_raft_types!(pub Types: D = Proposal, R = Reply, NodeId = u64, Node = u64);

/// A command, with the time by its proposer's clock. It is the only time that replicas go by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub time: Time,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Catalog(catalog::Entry),
    Partition(partition::Command),
    /// Does nothing. Once it is applied, so is all that was proposed before it.
    Barrier,
}

#[derive(Debug)]
pub enum Reply {
    /// The entry was Raft's own.
    None,
    Catalog(Result<Vec<Change>>),
    Partition(partition::Outcome),
}

impl fmt::Display for Proposal {
    /// Says nothing of the content, which may be a user's.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a command of {}", self.time)
    }
}

/// What a group replicates. Its methods are called in order, on a thread that may block.
pub trait Machine: Send + Sync + 'static {
    /// Takes its state from the rows: at the start, and after a snapshot.
    fn load(&self, tables: &dyn Tables) -> Result<(), StorageError>;
    fn apply(&self, proposal: Proposal, tables: &dyn Tables) -> Result<(Reply, Changes), StorageError>;
    /// The changes of all that has been applied can now be read from the store.
    fn written(&self);
}

/// What all of a node's replicas share.
#[derive(Clone)]
pub struct Host {
    pub store: Store,
    pub peers: Arc<Peers>,
    pub copier: Arc<Copier>,
    pub clock: Arc<NodeClock>,
}

/// This node's replica of one group. A cheap handle.
#[derive(Clone)]
pub struct Raft {
    pub group: GroupId,
    pub id: ReplicaId,
    raft: openraft::Raft<Types, machine::StateMachine>,
    host: Host,
    shared: Arc<Shared>,
}

struct Shared {
    log: log::LogStore,
    staging: Staging,
    incoming: tokio::sync::Mutex<snapshot::Incoming>,
    /// When a leader last called, and how far the log was committed when one first did.
    heard: Mutex<Option<(Instant, Option<u64>)>>,
    /// `None` while the group rests.
    awake_since: Mutex<Option<Instant>>,
    /// A handover has failed.
    abdicated: tokio::sync::Notify,
    in_doubt: AtomicBool,
    stopped: CancellationToken,
}

impl Raft {
    /// Starts replica `id`. If its log is empty, the group begins with `founders` as its voters; without
    /// any, the replica waits for a leader.
    pub async fn start(
        host: Host,
        group: GroupId,
        id: ReplicaId,
        founders: &[Replica],
        machine: Arc<dyn Machine>,
    ) -> Result<Self, StorageError> {
        let fail = |error: &dyn fmt::Display| StorageError::Io(format!("{group} cannot start: {error}"));
        let tables = GroupTables { store: host.store.clone(), group };
        let open = move || {
            let (staging, log) = (Staging::open(tables.clone())?, log::LogStore::open(tables.clone())?);
            machine.load(&tables)?;
            Ok(machine::StateMachine { tables, machine, log, staging })
        };
        let state = blocking(open).await?;
        let (log, staging) = (state.log.clone(), state.staging.clone());
        let new = log.claim(id, founders).await?;
        let network = network::Network { host: host.clone(), group };
        let in_doubt = host.store.shortfall().is_some();
        let raft = openraft::Raft::new(id.0, config(!in_doubt), network, log.clone(), state)
            .await
            .map_err(|e| fail(&e))?;
        // Until Raft has answered once, its metrics are those of an empty replica.
        raft.is_initialized().await.map_err(|e| fail(&e))?;
        let is_first = new && founders.first().is_some_and(|first| first.id == id);
        if !in_doubt && (is_first || raft.voter_ids().eq([id.0])) {
            // There is no leader to wait for.
            raft.trigger().elect(false).await.map_err(|e| fail(&e))?;
        }
        let (incoming, heard, awake_since, stopped) = Default::default();
        let abdicated = Default::default();
        let shared = Arc::new(Shared {
            log,
            staging,
            incoming,
            heard,
            awake_since,
            abdicated,
            in_doubt: in_doubt.into(),
            stopped,
        });
        let this = Self { group, id, raft, host, shared };
        tokio::spawn(this.shared.stopped.clone().run_until_cancelled_owned(this.clone().trim_while_busy()));
        Ok(this)
    }

    pub fn replica(&self) -> Replica {
        Replica { id: self.id, node: self.host.peers.own }
    }

    pub fn clock(&self) -> &Arc<NodeClock> {
        &self.host.clock
    }

    pub fn tables(&self) -> GroupTables {
        GroupTables { store: self.host.store.clone(), group: self.group }
    }

    /// Whether it leads, or has applied what was committed when it first heard a leader.
    pub fn has_caught_up(&self) -> bool {
        let applied = self.raft.data_metrics().borrow_watched().last_applied.map(|id| id.index);
        self.is_leader() || self.shared.heard.lock().is_some_and(|(_, committed)| applied >= committed)
    }

    /// Whether it leads, or a leader has called within `time`.
    pub fn is_in_touch(&self, time: Duration) -> bool {
        self.is_leader() || self.shared.heard.lock().is_some_and(|(last, _)| last.elapsed() < time)
    }

    /// The last index whose effects have been flushed.
    pub fn flushed(&self) -> Result<Option<u64>, StorageError> {
        machine::flushed_index(&self.tables())
    }

    /// The last index that the log no longer has.
    pub fn purged(&self) -> Option<u64> {
        self.raft.data_metrics().borrow_watched().purged.map(|id| id.index)
    }

    pub async fn await_applied(&self, index: u64) {
        // This fails only once the replica has stopped.
        let _ = self
            .raft
            .data_metrics()
            .wait_until(|now| now.last_applied.is_some_and(|id| id.index >= index))
            .await;
    }

    /// Nothing of the group is written once this has returned.
    pub async fn stop(&self) {
        self.shared.stopped.cancel();
        // An error says that it had stopped already.
        let _ = self.raft.shutdown().await;
        drop(self.shared.incoming.lock().await);
        let staging = self.shared.staging.clone();
        let _ = tokio::task::spawn_blocking(move || staging.close()).await;
    }

    fn is_leader(&self) -> bool {
        self.raft.server_metrics().borrow_watched().state == ServerState::Leader
    }

    fn heard_leader(&self, committed: Option<u64>) {
        let mut heard = self.shared.heard.lock();
        *heard = Some((Instant::now(), heard.and_then(|(_, first)| first).or(committed)));
    }

    fn stopped(&self) -> millrace_api::Error {
        ErrorKind::Unavailable.because(format!("this node's replica of {} has stopped", self.group))
    }
}

fn config(enable_elect: bool) -> Arc<Config> {
    Arc::new(Config {
        // A follower stands once it has heard nothing for the maximum and then a timeout: 1.7 to 2 s.
        heartbeat_interval: 500,
        election_timeout_min: 700,
        election_timeout_max: 1000,
        // A node that returns from a partition must not depose a leader that the others hear.
        enable_pre_vote: Some(true),
        enable_elect,
        backoff: "20ms 40ms ...250ms".into(),
        // `trim` decides on both.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A leader that crashed before its own flush could otherwise reuse a log id.
        enable_leader_restore: Some(false),
        // A follower whose disk has dropped confirmed writes would otherwise make its leader panic.
        allow_log_reversion: Some(true),
        ..Config::default()
    })
}
