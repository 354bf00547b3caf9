//! This node's replica of one group: starting it, stopping it, and querying its progress. The submodules add the other
//! methods of [`Raft`].

mod answer;
mod doubt;
mod leadership;
mod members;
mod quiesce;
mod receive;
mod recover;
mod succession;
mod trim;

use std::{
    fmt,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

pub use leadership::Leadership;
use millrace_api::{ErrorKind, Format, Result};
use millrace_format::{GroupId, Replica, ReplicaId, StorageError};
use millrace_probes::Bug;
use millrace_storage::{GroupTables, Logged, blocking};
use openraft::{Config, ServerState, SnapshotPolicy, StepDownPolicy, async_runtime::WatchReceiver};
use parking_lot::Mutex;
pub use quiesce::Pacer;
pub use recover::Remains;
pub use succession::STAND_AFTER;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    Application, Host, Machine, application::Types, log::LogStore, machine::StateMachine, mark,
    network::Network, staging::Staging,
};

pub struct GroupOptions<'a> {
    pub group: GroupId,
    /// This node's replica.
    pub id: ReplicaId,
    /// If the log is empty, the group begins with these as its voters. Without any, the replica waits for a leader.
    pub founders: &'a [Replica],
    /// Whether the machine's rows go to the store's write-ahead log too, and so never fall behind a later commit.
    pub logged: Logged,
    /// Whether the group stops its heartbeats while it is idle.
    pub quiesces: bool,
}

/// A cheaply cloned handle to this node's replica of one group.
#[derive(Clone)]
pub struct Raft<A: Application> {
    pub group: GroupId,
    pub id: ReplicaId,
    raft: openraft::Raft<Types<A>, StateMachine<A>>,
    host: Host<A>,
    shared: Arc<Shared<A>>,
}

struct Shared<A: Application> {
    tables: GroupTables,
    log: LogStore<A>,
    staging: Staging,
    incoming: tokio::sync::Mutex<receive::Incoming>,
    heard: Mutex<Option<Heard>>,
    quiesces: bool,
    /// When the group last woke. `None` while it is quiesced.
    awake_since: Mutex<Option<Instant>>,
    /// Set while the group is quiesced and has not been written to.
    resting: AtomicBool,
    woken: Notify,
    in_sync_since: Mutex<quiesce::InSyncSince>,
    /// Notified when the replica that was asked to take over has not done so in time.
    handover_failed: Notify,
    in_doubt: AtomicBool,
    /// Set once the replica is to stand in no more elections.
    retired: AtomicBool,
    stopped: CancellationToken,
}

/// What leaders have told this replica since it started.
#[derive(Clone, Copy)]
struct Heard {
    last_call: Instant,
    first_commit: Option<u64>,
    last_commit: Option<u64>,
}

impl<A: Application> Raft<A> {
    pub async fn start(
        host: Host<A>,
        GroupOptions { group, id, founders, logged, quiesces }: GroupOptions<'_>,
        machine: Arc<dyn Machine<A>>,
    ) -> Result<Self, StorageError> {
        let fail = |error: &dyn fmt::Display| StorageError::Io(format!("{group} cannot start: {error}"));
        let tables = GroupTables { store: host.store.clone(), group, logged };
        let open = move || {
            let (staging, log) = (Staging::open(tables.clone())?, LogStore::open(tables.clone())?);
            machine.load(&tables)?;
            Ok((receive::Incoming::at_start(&staging)?, StateMachine { tables, machine, log, staging }))
        };
        let (incoming, state) = blocking(open).await?;
        let StateMachine { tables, log, staging, .. } = state.clone();
        let new = log.assign(id, founders).await?;
        let network = Network { host: host.clone(), group };
        let in_doubt = host.store.shortfall().is_some();
        let raft = openraft::Raft::new(id.0, config(!quiesces, !in_doubt), network, log.clone(), state)
            .await
            .map_err(|e| fail(&e))?;
        // Until Raft has answered once, its metrics are those of an empty replica.
        raft.is_initialized().await.map_err(|e| fail(&e))?;
        let is_first = new && founders.first().is_some_and(|first| first.id == id);
        if !in_doubt && (is_first || raft.voter_ids().eq([id.0])) {
            // There is no leader to wait for.
            raft.trigger().elect(false).await.map_err(|e| fail(&e))?;
        }
        let (heard, awake_since, in_sync_since, handover_failed, stopped) = Default::default();
        let shared = Arc::new(Shared {
            tables,
            log,
            staging,
            incoming: incoming.into(),
            heard,
            quiesces,
            awake_since,
            resting: (quiesces && !in_doubt).into(),
            woken: Notify::new(),
            in_sync_since,
            handover_failed,
            in_doubt: in_doubt.into(),
            retired: false.into(),
            stopped,
        });
        let this = Self { group, id, raft, host, shared };
        tokio::spawn(this.shared.stopped.clone().run_until_cancelled_owned(this.clone().trim_while_busy()));
        Ok(this)
    }

    pub fn replica(&self) -> Replica {
        Replica { id: self.id, node: self.host.peers.own }
    }

    pub fn tables(&self) -> &GroupTables {
        &self.shared.tables
    }

    /// The newest format that this node may propose in.
    pub fn format(&self) -> Format {
        if Bug::NoFormatGate.is_planted() || Bug::UnaskedFormat.is_planted() {
            return Format::NEWEST;
        }
        self.host.store.format().get()
    }

    /// Whether this replica leads, or has applied all that was committed when it first heard a leader.
    pub fn has_caught_up(&self) -> bool {
        let applied = self.raft.data_metrics().borrow_watched().last_applied.map(|id| id.index);
        self.is_leader() || self.shared.heard.lock().is_some_and(|heard| applied >= heard.first_commit)
    }

    /// Whether this replica leads, or a leader has called it within `time`.
    pub fn is_in_touch(&self, time: Duration) -> bool {
        self.is_leader() || self.last_heard().is_some_and(|last| last.elapsed() < time)
    }

    /// When a leader last called this replica.
    pub fn last_heard(&self) -> Option<Instant> {
        self.shared.heard.lock().map(|heard| heard.last_call)
    }

    /// The last index whose effects have been flushed.
    pub fn flushed(&self) -> Result<Option<u64>, StorageError> {
        mark::flushed_index(self.tables())
    }

    /// The index of the last entry that has been purged from the log.
    pub fn purged(&self) -> Option<u64> {
        self.raft.data_metrics().borrow_watched().purged.map(|id| id.index)
    }

    pub async fn await_applied(&self, index: u64) -> Result<()> {
        let mut metrics = self.raft.data_metrics();
        let applied = metrics.wait_until(|now| now.last_applied.is_some_and(|id| id.index >= index)).await;
        applied.map(drop).map_err(|_| self.stopped())
    }

    /// Stops the replica. It writes nothing to the store once this has returned.
    pub async fn stop(&self) {
        self.shared.stopped.cancel();
        // An error only means that Raft had already stopped.
        let _ = self.raft.shutdown().await;
        drop(self.shared.incoming.lock().await);
        let staging = self.shared.staging.clone();
        let close = move || {
            staging.close();
            Ok(())
        };
        let _ = blocking(close).await;
    }

    pub fn is_leader(&self) -> bool {
        self.raft.server_metrics().borrow_watched().state == ServerState::Leader
    }

    fn heard_leader(&self, committed: Option<u64>) {
        let mut heard = self.shared.heard.lock();
        let first_commit = heard.and_then(|heard| heard.first_commit).or(committed);
        *heard = Some(Heard { last_call: Instant::now(), first_commit, last_commit: committed });
    }

    fn stopped(&self) -> millrace_api::Error {
        ErrorKind::Unavailable.because(format!("this node's replica of {} has stopped", self.group))
    }
}

fn config(enable_tick: bool, enable_elect: bool) -> Arc<Config> {
    Arc::new(Config {
        // In milliseconds. A follower stands for election after a silence of `election_timeout_max` plus a random
        // election timeout: 1.7 to 2 s.
        heartbeat_interval: 500,
        election_timeout_min: 700,
        election_timeout_max: 1000,
        // A node that returns from a network partition must not depose a leader that the others hear.
        enable_pre_vote: Some(true),
        enable_tick,
        enable_elect,
        backoff: Some("20ms 40ms ...250ms".into()),
        // `trim.rs` decides when to snapshot and to purge.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A leader that crashed before its own flush could otherwise reuse a log id.
        enable_leader_restore: Some(false),
        // A follower whose disk has dropped confirmed writes would otherwise make its leader panic.
        allow_log_reversion: Some(true),
        // A leader hands over before it is removed. Watching for its removal would cost every replica a task.
        removed_leader_step_down: StepDownPolicy::Never,
        ..Config::default()
    })
}
