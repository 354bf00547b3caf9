//! This node's replica of one partition.
//!
//! The state machine and the leader's schedule share one lock, so the schedule sees every command's
//! effects in the order of the log. Nothing waits for a sync or scans the log while holding it.

use std::{
    ops::Range,
    sync::{Arc, atomic::AtomicUsize},
    time::{Duration, Instant},
};

use millrace_api::{Epoch, ErrorKind, Offset, ProducerId, Result, SubscriptionId, Time};
use millrace_core::{
    catalog::{Phase, Placement},
    dispatch::{Clearance, Now, Question, Schedule},
    partition::{Command, Config, Outcome, Partition, PartitionSummary, Refusal},
};
use millrace_format::{
    GroupId, ReplicaId, StorageError,
    tables::{Changes, Tables},
};
use millrace_replication::{GroupOptions, Leadership, Machine};
use millrace_storage::{GroupTables, Logged};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};

use super::{
    Hold, Waiters, chunk_cache,
    held_acks::HeldAcks,
    rounds::{Round, Stretch},
    searches::Searches,
};
use crate::{
    clock::NodeClock,
    protocol::{self, Contents, Host, Peers, Proposal, Raft, Reply, Wire},
};

pub struct PartitionReplica {
    pub raft: Raft,
    pub tables: GroupTables,
    pub(super) machine: Arc<PartitionMachine>,
    pub(super) placement: watch::Sender<Placement>,
    /// Node-wide permits for proposing entries that copy many bytes to the dead letters.
    pub(super) copying: Arc<Semaphore>,
    /// Node-wide permits for sending large parcels, which may wait long for their partition.
    pub(super) parcels: Arc<Semaphore>,
    /// Node-wide permits for reading messages while their leases are being committed.
    pub(super) early_reads: Arc<Semaphore>,
    pub(super) searches: Arc<Searches>,
    /// How many producers' batches are proposed and not yet applied.
    pub(super) appending: AtomicUsize,
    /// Locked before the machine's state, where both are.
    pub(super) held_acks: Mutex<HeldAcks>,
    pub(super) stretch: Stretch,
}

/// What a replica has in common with others on its node.
pub(super) struct Shared {
    pub clock: Arc<NodeClock>,
    pub waiters: Arc<Waiters>,
    pub copying: Arc<Semaphore>,
    pub parcels: Arc<Semaphore>,
    pub early_reads: Arc<Semaphore>,
    pub searches: Arc<Searches>,
    pub stretch: Stretch,
}

pub(super) struct PartitionMachine {
    pub(super) state: Mutex<State>,
    /// Wakes the leader's loop.
    pub(super) work: Notify,
    /// Wakes the loop in `kept.rs`, which sweeps settled messages and reviews kept ones.
    pub(super) tidying: Notify,
    /// Wakes the loops in `release.rs`, when the first due time or the number of parcels has changed.
    pub(super) releasing: Notify,
    /// Ends the long pauses of the leader's other duties.
    written: Notify,
    clock: Arc<NodeClock>,
    waiters: Arc<Waiters>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) partition: Partition,
    /// The offset after the last message that can be read from the store.
    readable_end: Offset,
    /// What `releasing` was last notified of.
    releasable: (Option<Time>, usize),
    pub(super) leader: Option<LeaderState>,
}

/// What a partition's leader keeps in memory only.
pub(super) struct LeaderState {
    pub(super) leadership: Leadership,
    pub(super) schedule: Schedule,
    pub(super) cached: Arc<chunk_cache::Section>,
    /// See [`Partition::unmissed_after_removing`].
    pub(super) unmissed: Range<Offset>,
    /// When and why the last publish was refused, if it found no room.
    pub(super) full: Option<(Instant, String)>,
    pub(super) holds: Vec<Arc<Hold>>,
}

impl PartitionReplica {
    pub(super) async fn start(
        host: Host,
        (group, id): (GroupId, ReplicaId),
        placement: &Placement,
        Shared { clock, waiters, copying, parcels, early_reads, searches, stretch }: Shared,
    ) -> Result<Arc<Self>, StorageError> {
        let (state, work, tidying, releasing, written) = Default::default();
        let machine = Arc::new(PartitionMachine { state, work, tidying, releasing, written, clock, waiters });
        let founders = if placement.phase == Phase::Founding { &placement.replicas[..] } else { &[] };
        let options = GroupOptions { group, id, founders, logged: Logged::No, quiesces: true };
        let raft = Raft::start(host, options, machine.clone()).await?;
        let placement = watch::Sender::new(placement.clone());
        Ok(Arc::new(Self {
            tables: raft.tables().clone(),
            raft,
            machine,
            placement,
            copying,
            parcels,
            early_reads,
            searches,
            appending: 0.into(),
            held_acks: Mutex::default(),
            stretch,
        }))
    }

    /// Passes the catalog's current placement to the replica, and wakes its reconciler if the placement has changed.
    pub fn place(&self, placement: &Placement) {
        self.placement.send_if_modified(|known| {
            known != placement && {
                known.clone_from(placement);
                true
            }
        });
    }

    /// The bytes free beyond the reserve on the fullest disk among the partition's replicas. Silent nodes are left out.
    pub fn spare_bytes(&self, peers: &Peers) -> u64 {
        let nodes: Vec<_> = self.placement.borrow().nodes().collect();
        nodes.into_iter().filter_map(|node| Some(peers.report(node)?.spare_bytes)).min().unwrap_or(u64::MAX)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.machine.state.lock().partition.stored_bytes()
    }

    /// Like [`Self::stored_bytes`], if this node leads.
    pub fn bytes_led(&self) -> Option<u64> {
        let state = self.machine.state.lock();
        state.leader.as_ref().map(|_| state.partition.stored_bytes())
    }

    pub fn pool(&self) -> String {
        self.placement.borrow().pool.clone()
    }

    /// The bytes of the partition's messages, as of the last entry that this replica has applied.
    pub fn bytes(&self) -> u64 {
        self.machine.state.lock().partition.bytes()
    }

    /// Like [`Self::bytes`], for the partition's delayed messages.
    pub fn delayed_bytes(&self) -> u64 {
        self.machine.state.lock().partition.delayed().bytes()
    }

    /// Calls `work` with the partition as of the last applied entry, whether or not this replica leads.
    pub fn with_partition<T>(&self, work: impl FnOnce(&Partition) -> T) -> T {
        work(&self.machine.state.lock().partition)
    }

    pub fn has_seen(&self, producer: ProducerId, sequence: u64) -> bool {
        self.machine.state.lock().partition.has_seen(producer, sequence)
    }

    /// Fails unless the subscription is paused here, with no message leased.
    pub fn check_quiet(&self, subscription: SubscriptionId) -> Result<()> {
        let quiet = self.as_leader(|partition, _, _| {
            Some(
                !partition.config()?.delivers_to(subscription)
                    && partition.progress(subscription)?.leases() == 0,
            )
        })?;
        if quiet == Some(true) { Ok(()) } else { Err(ErrorKind::Unavailable.because("messages are out")) }
    }

    pub fn clearance(&self, question: Question) -> Result<Clearance> {
        self.as_leader(|partition, leader, _| leader.schedule.clearance(partition, question))
    }

    pub fn summary(&self, epoch: Epoch) -> Result<PartitionSummary> {
        let current =
            |partition: &Partition| partition.config().is_some_and(|config| config.routes.epoch == epoch.0);
        let summary = self.as_leader(|partition, _, _| current(partition).then(|| partition.summary()))?;
        summary.ok_or_else(|| ErrorKind::Unavailable.because("the partition has other routes"))
    }

    pub async fn contents(&self) -> Result<Contents> {
        self.raft.confirm_leadership().await?;
        let contents =
            self.as_leader(|partition, _, _| match (partition.imported(), partition.config()) {
                (Some(imported), _) if imported.count == imported.total => Contents::Imported,
                (_, None) => Contents::Incomplete,
                _ if partition.is_unwritten() => Contents::Unwritten,
                _ => Contents::Written,
            })?;
        if contents == Contents::Imported {
            // Rows that cannot be loaded would stop every replica once the restore is complete.
            let checked = self.tables.store.read(|| Partition::check_import(&self.tables)).await;
            checked.map_err(|error| {
                ErrorKind::Conflict.because(format!("the restored {}: {error}", self.group()))
            })?;
        }
        Ok(contents)
    }

    /// Fails if a caller whose routes are of `epoch` may not know all of the topic's partitions.
    pub fn check_epoch(&self, epoch: Epoch) -> Result<()> {
        self.as_leader(|partition, _, _| partition.check_epoch(epoch))?
    }

    /// Commits the configuration from the catalog, unless the partition already has that step or a later one.
    pub async fn configure(&self, mut config: Box<Config>) -> Result<()> {
        if self.config().is_ok_and(|current| current.step >= config.step) {
            return Ok(());
        }
        self.as_leader(|partition, _, _| partition.adapt(&mut config, self.now().wall))?;
        self.propose(Command::Configure(config)).await.map(drop)
    }

    pub fn group(&self) -> GroupId {
        self.tables.group
    }

    pub fn waiters(&self) -> &Arc<Waiters> {
        &self.machine.waiters
    }

    pub fn news(&self) -> &Notify {
        &self.machine.waiters.news
    }

    /// The partition's configuration. Fails unless this node leads and the partition has been configured.
    pub fn config(&self) -> Result<Arc<Config>> {
        self.as_leader(|partition, _, _| partition.config().cloned())?
            .ok_or_else(|| Refusal::NotConfigured.into())
    }

    /// Commits a command that does not depend on the schedule. A refusal becomes an error.
    pub async fn propose(&self, command: Command) -> Result<Outcome> {
        let leadership = self.as_leader(|_, leader, _| leader.leadership.clone())?;
        self.propose_in(leadership, command).await
    }

    pub(super) async fn propose_in(&self, leadership: Leadership, command: Command) -> Result<Outcome> {
        self.outwait_holds(&command).await;
        match self.raft.propose(&leadership, protocol::Command::Partition(command)).await? {
            Reply::Partition(Outcome::Refused(refusal)) => Err(refusal.into()),
            Reply::Partition(outcome) => Ok(outcome),
            _ => Err(ErrorKind::Internal.because("a partition gave the catalog's answer")),
        }
    }

    pub(super) fn begin_round(&self) -> Round<'_> {
        Round { written: self.machine.written.notified(), stretch: self.stretch.get() }
    }

    pub(super) fn clock(&self) -> &NodeClock {
        &self.machine.clock
    }

    /// The latest timestamp that is sure to be `age` old.
    pub(super) fn cutoff(&self, config: &Config, age: Duration) -> Time {
        config.without_dormancy(self.clock().cutoff(age))
    }

    pub(super) fn now(&self) -> Now {
        self.machine.clock.now()
    }

    /// Calls `work`, under the state lock, with the partition, the leader's state and the readable end of the log.
    /// Fails unless this node leads.
    pub(super) fn as_leader<T>(
        &self,
        work: impl FnOnce(&Partition, &mut LeaderState, Offset) -> T,
    ) -> Result<T> {
        let State { partition, readable_end, leader, .. } = &mut *self.machine.state.lock();
        Ok(work(partition, leader.as_mut().ok_or_else(|| self.raft.not_leader())?, *readable_end))
    }
}

impl Machine<Wire> for PartitionMachine {
    fn load(&self, tables: &dyn Tables) -> Result<(), StorageError> {
        let partition = Partition::load(tables)?;
        *self.state.lock() = State { readable_end: partition.end(), partition, ..State::default() };
        Ok(())
    }

    fn apply(&self, proposal: Proposal, tables: &dyn Tables) -> Result<(Reply, Changes), StorageError> {
        let protocol::Command::Partition(command) = proposal.command else {
            return Err(StorageError::Damaged("a partition's log holds the catalog's command".into()));
        };
        let State { partition, leader, .. } = &mut *self.state.lock();
        let applied = partition.apply(proposal.time, command, tables)?;
        if let Some(leader) = leader {
            leader.schedule.observe(partition, &applied.touched, self.clock.now());
        }
        Ok((Reply::Partition(applied.outcome), applied.changes))
    }

    fn written(&self) {
        let mut state = self.state.lock();
        state.readable_end = state.partition.end();
        let delayed = state.partition.delayed();
        let releasable = (delayed.first_due(), delayed.parcels().len());
        if std::mem::replace(&mut state.releasable, releasable) != releasable {
            self.releasing.notify_waiters();
        }
        if state.leader.is_some() {
            if state.partition.needs_sweep() || state.partition.owing_review().next().is_some() {
                self.tidying.notify_one();
            }
            drop(state);
            self.work.notify_one();
            self.written.notify_waiters();
            self.waiters.news.notify_waiters();
        }
    }
}
