//! This node's replica of one partition.
//!
//! The state machine and the leader's schedule share one lock, so the schedule sees every command's
//! effects in the order of the log. Nothing waits for a sync or scans the log while holding it.

mod ahead;
mod chunk_cache;
mod cleanup;
mod failures;
#[cfg(feature = "faults")]
mod faults;
mod kept;
mod leader;
mod lease;
mod limits;
mod measure;
mod originals;
mod read;
mod reconciler;
mod retention;
mod settle;
mod tenants;

use std::sync::Arc;

pub use chunk_cache::ChunkCache;
pub use kept::{KeptAnswer, KeptRequest};
pub use lease::{LeaseQuery, lease};
pub use limits::{Census, Notice};
pub use measure::Backlog;
use millrace_api::{Epoch, ErrorKind, Format, Offset, ProducerId, Result, SubscriptionId};
use millrace_core::{
    catalog::{Phase, Placement, ReplicaId},
    dispatch::{Clearance, Now, Question, Schedule},
    partition::{Command, Config, Outcome, Partition, PartitionSummary, Refusal},
    tables::{Changes, StorageError, Tables},
};
use parking_lot::Mutex;
pub use read::{Query, read};
pub use tenants::largest_tenants;
use tokio::sync::{Notify, Semaphore, watch};

use crate::{
    clock::NodeClock,
    node::Node,
    peer::Peers,
    raft::{self, Leadership, Machine, Proposal, Raft, Reply},
    store::{GroupId, GroupTables},
};

pub struct PartitionReplica {
    pub raft: Raft,
    pub tables: GroupTables,
    machine: Arc<PartitionMachine>,
    placement: watch::Sender<Placement>,
    /// See [`Node::copying`].
    copying: Arc<Semaphore>,
}

struct PartitionMachine {
    state: Mutex<State>,
    /// Wakes the leader's loop.
    work: Notify,
    /// Wakes the leader's care of settled and kept messages.
    tidying: Notify,
    clock: Arc<NodeClock>,
    /// Wakes the calls that wait for messages. All of a topic's partitions on this node share it.
    news: Arc<Notify>,
}

#[derive(Default)]
struct State {
    partition: Partition,
    /// The log can be read from the store up to here.
    readable_end: Offset,
    leader: Option<LeaderState>,
}

/// What a partition's leader keeps in memory only.
struct LeaderState {
    term: Leadership,
    schedule: Schedule,
    cached: Arc<chunk_cache::Section>,
    /// The end of what retention last removed, as far as that held nothing that a reader would get.
    unmissed: std::ops::Range<Offset>,
}

impl PartitionReplica {
    pub async fn start(
        node: &Arc<Node>,
        group: GroupId,
        id: ReplicaId,
        placement: &Placement,
        news: Arc<Notify>,
    ) -> Result<Arc<Self>, StorageError> {
        let machine = Arc::new(PartitionMachine {
            state: Mutex::default(),
            work: Notify::new(),
            tidying: Notify::new(),
            clock: node.host.clock.clone(),
            news,
        });
        let founders = if placement.phase == Phase::Founding { &placement.replicas[..] } else { &[] };
        let raft = Raft::start(node.host_of(group).await?, group, id, founders, machine.clone()).await?;
        let placement = watch::Sender::new(placement.clone());
        let replica =
            Arc::new(Self { tables: raft.tables(), raft, machine, placement, copying: node.copying.clone() });
        let (leader, node) = (replica.clone(), node.clone());
        tokio::spawn(
            async move { leader.raft.while_leading(|term| leader::lead(&leader, &node, term)).await },
        );
        Ok(replica)
    }

    /// Tells it what the catalog now says of it.
    pub fn place(&self, placement: &Placement) {
        self.placement.send_if_modified(|known| {
            known != placement && {
                known.clone_from(placement);
                true
            }
        });
    }

    /// What the fullest of its replicas' disks has free beyond its reserve.
    pub fn spare_bytes(&self, peers: &Peers) -> u64 {
        let nodes: Vec<_> = self.placement.borrow().nodes().collect();
        nodes.into_iter().filter_map(|node| Some(peers.report(node)?.spare_bytes)).min().unwrap_or(u64::MAX)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.machine.state.lock().partition.stored_bytes()
    }

    /// Its messages' bytes, as far as this replica has come.
    pub fn bytes(&self) -> u64 {
        self.machine.state.lock().partition.bytes()
    }

    /// Works on the partition as far as this replica has come, whether or not it leads.
    pub fn with_partition<T>(&self, work: impl FnOnce(&Partition) -> T) -> T {
        work(&self.machine.state.lock().partition)
    }

    pub fn has_seen(&self, producer: ProducerId, sequence: u64) -> bool {
        self.machine.state.lock().partition.has_seen(producer, sequence)
    }

    /// Fails unless the subscription is paused here, with no lease out.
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

    /// Fails if a caller whose routes are of `epoch` may not know all of the topic's partitions.
    pub fn check_epoch(&self, epoch: Epoch) -> Result<()> {
        match self.config()?.routes.epoch > epoch.0 {
            true => Err(ErrorKind::Moved.because("the topic's routes have changed")),
            false => Ok(()),
        }
    }

    /// Takes a step of the catalog's, unless it has already.
    pub async fn configure(&self, mut config: Box<Config>) -> Result<()> {
        if self.config().is_ok_and(|current| current.step >= config.step) {
            return Ok(());
        }
        self.as_leader(|partition, _, _| {
            ahead::seek_to_the_true_end(partition, &mut config, self.now().wall);
            let is_first = partition.config().is_none_or(|known| known.subscriptions.is_empty());
            // Format 1 would give what has been waiting to only one of a Queue's first subscriptions.
            if config.format < Format::V2 && config.topic.is_queue() && is_first {
                let starts = config.subscriptions.values_mut().map(|settings| &mut settings.config.start);
                let latest = starts.filter(|start| start.is_empty() || start.eq_ignore_ascii_case("latest"));
                latest.for_each(|start| *start = "earliest".into());
            }
        })?;
        self.propose(Command::Configure(config)).await.map(drop)
    }

    pub fn group(&self) -> GroupId {
        self.tables.group
    }

    pub fn news(&self) -> &Arc<Notify> {
        &self.machine.news
    }

    /// The configuration, if this node leads.
    pub fn config(&self) -> Result<Arc<Config>> {
        self.as_leader(|partition, _, _| partition.config().cloned())?
            .ok_or_else(|| Refusal::NotConfigured.into())
    }

    /// Commits a command that does not depend on the schedule. A refusal becomes an error.
    pub async fn propose(&self, command: Command) -> Result<Outcome> {
        let term = self.as_leader(|_, leader, _| leader.term.clone())?;
        self.propose_in(term, command).await
    }

    async fn propose_in(&self, term: Leadership, command: Command) -> Result<Outcome> {
        match self.raft.propose(&term, raft::Command::Partition(command)).await? {
            Reply::Partition(Outcome::Refused(refusal)) => Err(refusal.into()),
            Reply::Partition(outcome) => Ok(outcome),
            _ => Err(ErrorKind::Internal.because("a partition gave the catalog's answer")),
        }
    }

    fn now(&self) -> Now {
        self.machine.clock.now()
    }

    /// Works on the partition, the leader's memory and the readable end of the log.
    fn as_leader<T>(&self, work: impl FnOnce(&Partition, &mut LeaderState, Offset) -> T) -> Result<T> {
        let State { partition, readable_end, leader } = &mut *self.machine.state.lock();
        Ok(work(partition, leader.as_mut().ok_or_else(|| self.raft.not_leader())?, *readable_end))
    }
}

impl Machine for PartitionMachine {
    fn load(&self, tables: &dyn Tables) -> Result<(), StorageError> {
        let partition = Partition::load(tables)?;
        *self.state.lock() = State { readable_end: partition.end(), partition, leader: None };
        Ok(())
    }

    fn apply(&self, proposal: Proposal, tables: &dyn Tables) -> Result<(Reply, Changes), StorageError> {
        let raft::Command::Partition(command) = proposal.command else {
            return Err(StorageError::Damaged("a partition's log holds the catalog's command".into()));
        };
        let State { partition, leader, .. } = &mut *self.state.lock();
        let applied = partition.apply(proposal.time, command, tables)?;
        if let Some(leader) = leader {
            leader.schedule.observe(partition, applied.touched.as_ref(), self.clock.now());
        }
        Ok((Reply::Partition(applied.outcome), applied.changes))
    }

    fn written(&self) {
        let mut state = self.state.lock();
        state.readable_end = state.partition.end();
        if state.leader.is_some() {
            if kept::has_work(&state.partition) {
                self.tidying.notify_one();
            }
            drop(state);
            self.work.notify_one();
            self.news.notify_waiters();
        }
    }
}
