//! This node's replica of the catalog.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_api::{ErrorKind, Format, Name, Result, SubscriptionId, TopicId, proto::admin::Change};
use millrace_core::{
    catalog::{Catalog, Command, Entry, Health, RestoreChange, Subscription},
    controller::Presence,
    coordinator::Coordinator,
    members::Members,
};
use millrace_format::{
    GroupId, NodeId, ReplicaId, StorageError,
    tables::{Changes, Tables},
};
use millrace_replication::{GroupOptions, Leadership, Machine};
use millrace_storage::{Logged, Store};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    clock::NodeClock,
    protocol::{self, Host, Peers, Proposal, Raft, Reply, Request, Wire},
};

/// The timeout of a sync with the catalog's leader. Shorter than a client waits for a lookup.
const SYNC_WITHIN: Duration = Duration::from_millis(1500);

pub struct CatalogReplica {
    pub raft: Raft,
    pub peers: Arc<Peers>,
    pub clock: Arc<NodeClock>,
    machine: Arc<CatalogMachine>,
    /// Set while this node leads the catalog.
    leader: Mutex<Option<LeaderState>>,
    /// Held from choosing nodes for new replicas until the entry is applied, so that the next
    /// choice counts those replicas.
    placing: tokio::sync::Mutex<()>,
}

/// What the catalog's leader keeps in memory only.
struct LeaderState {
    leadership: Leadership,
    since: Instant,
    /// Each subscription's members, once for the open partitions and once for the sealed ones. The two are assigned
    /// separately, so that no member is left with only sealed partitions.
    members: HashMap<SubscriptionId, [Members; 2]>,
    coordinator: Coordinator,
}

/// Drops the [`LeaderState`] when it is dropped.
pub struct LeaderGuard<'a>(&'a CatalogReplica);

#[derive(Default)]
struct CatalogMachine {
    applied: Mutex<Arc<Catalog>>,
    /// Follows `applied` once its rows are written.
    published: watch::Sender<Arc<Catalog>>,
}

impl CatalogReplica {
    pub async fn start(host: Host, clock: Arc<NodeClock>) -> Result<Arc<Self>, StorageError> {
        let (machine, peers) = (Arc::<CatalogMachine>::default(), host.peers.clone());
        let options = GroupOptions {
            group: GroupId::CATALOG,
            // A node never erases its copy, so its own id serves as the replica's.
            id: ReplicaId(peers.own.0),
            founders: &[],
            // A node creates and erases replicas according to its copy of the catalog, so a crash
            // must not roll that copy back.
            logged: Logged::Yes,
            quiesces: false,
        };
        let raft = Raft::start(host, options, machine.clone()).await?;
        Ok(Arc::new(Self {
            raft,
            peers,
            clock,
            machine,
            leader: Mutex::new(None),
            placing: Default::default(),
        }))
    }

    pub fn store(&self) -> &Store {
        &self.raft.tables().store
    }

    /// The cluster's format as far as this node knows, which may be ahead of its copy of the catalog.
    pub fn stored_format(&self) -> Format {
        self.store().format().get()
    }

    /// The topic's partitions that may hold messages, wherever they are.
    pub fn groups_of(&self, topic: TopicId) -> Vec<GroupId> {
        let catalog = self.current();
        let placements = catalog.topic_by_id(topic).into_iter().flat_map(|topic| topic.in_use());
        placements.map(|placement| GroupId { topic, partition: placement.id }).collect()
    }

    pub fn current(&self) -> Arc<Catalog> {
        self.machine.published.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        self.machine.published.subscribe()
    }

    /// Waits until this node's copy of the catalog has every entry that the leader has committed.
    pub async fn sync(&self) -> Result<()> {
        let sync = async {
            let index = self.peers.ask(self.leader()?, Request::CatalogIndex).await?;
            self.raft.await_applied(index).await
        };
        let synced = tokio::time::timeout(SYNC_WITHIN, sync).await;
        synced.ok().and_then(Result::ok).ok_or_else(no_leader)
    }

    /// Has the catalog's leader propose a command. With `forward`, a node that does not hear the leader sends the
    /// command through another node, as a new node must if the leader is not among its `--peers`.
    pub async fn submit(&self, command: Command, forward: bool) -> Result<()> {
        let node = match self.leader() {
            Ok(leader) if leader == self.peers.own => {
                let known = matches!(&command, Command::Register(node) if self.current().knows(node));
                return if known { Ok(()) } else { self.propose(command).await.map(drop) };
            }
            Ok(leader) => leader,
            Err(error) => {
                let others =
                    self.peers.reports().0.into_keys().filter(|node| forward && *node != self.peers.own);
                fastrand::choice(others.collect::<Vec<_>>()).ok_or(error)?
            }
        };
        self.peers.call(node, &Request::Propose(command)).await.map(drop)
    }

    fn leader(&self) -> Result<NodeId> {
        self.peers.reports().leader(GroupId::CATALOG).ok_or_else(no_leader)
    }

    pub async fn propose(&self, command: Command) -> Result<Vec<Change>> {
        if self.raft.format() < Format::V2 {
            return self.commit(command.into()).await;
        }
        let stored = self.stored_format();
        if self.current().format < stored && !matches!(command, Command::Finalize(_)) {
            // Record the format first, or a new cluster's first topics would begin in format 1.
            self.commit(Command::Finalize(stored).into()).await?;
        }
        let _turn = if command.may_place() { Some(self.placing.lock().await) } else { None };
        self.commit(self.current().decide(self.clock.time(), command, &self.away())).await
    }

    /// Has a new cluster wait for a restore, or ends that wait, if that changes anything.
    pub async fn await_restore(&self, is_awaited: bool) -> Result<()> {
        if self.stored_format() >= Format::V2 && self.current().may_set_hold(is_awaited) {
            self.propose(Command::Restore(RestoreChange::Hold(is_awaited))).await?;
        }
        Ok(())
    }

    async fn commit(&self, entry: Entry) -> Result<Vec<Change>> {
        let leadership = self
            .leader
            .lock()
            .as_ref()
            .map(|leader| leader.leadership.clone())
            .ok_or_else(|| self.raft.not_leader())?;
        match self.raft.propose(&leadership, protocol::Command::Catalog(entry)).await? {
            Reply::Catalog(changes) => changes,
            _ => Err(ErrorKind::Internal.because("the catalog gave a partition's answer")),
        }
    }

    /// Lets this replica propose commands and track subscriptions' members, until the guard is dropped.
    pub fn begin_leading(&self, leadership: Leadership) -> LeaderGuard<'_> {
        // Without a topic there can have been no group worth waiting for.
        let coordinator = Coordinator::new(Instant::now(), !self.current().topics.is_empty());
        *self.leader.lock() =
            Some(LeaderState { leadership, since: Instant::now(), members: HashMap::new(), coordinator });
        LeaderGuard(self)
    }

    /// Drops the members of subscriptions that are gone, and Kafka's members and groups that have lapsed.
    pub fn prune_members(&self, catalog: &Catalog) {
        if let Some(leader) = self.leader.lock().as_mut() {
            leader.members.retain(|&id, _| catalog.subscription_by_id(id).is_some());
            leader.coordinator.handle_time(Instant::now());
        }
    }

    /// Returns a lookup of each node's [`Presence`], based on the current reports.
    pub fn presence(&self) -> impl Fn(NodeId) -> Presence {
        let reports = self.peers.reports();
        move |node| match reports.0.get(&node) {
            None => Presence::SilentFor(self.peers.silence(node)),
            Some(report) if report.stopping => Presence::Stopping,
            Some(report) if report.spare_bytes == 0 => Presence::Full,
            Some(_) => Presence::Up,
        }
    }

    pub fn wanted_voters(&self, catalog: &Catalog) -> Vec<NodeId> {
        let current: Vec<_> = self.raft.voters().iter().map(|voter| voter.node).collect();
        let presence = self.presence();
        catalog.voters(&current, &|node| presence(node).health())
    }

    /// The nodes that should get no new replica now.
    pub fn away(&self) -> Vec<NodeId> {
        let presence = self.presence();
        self.current().nodes.keys().copied().filter(|node| presence(*node).health() != Health::Up).collect()
    }

    /// Empty while this node belongs to no cluster.
    pub fn cluster_id(&self) -> String {
        self.peers.cluster.get().map(ToString::to_string).unwrap_or_default()
    }

    /// Fails unless this node leads the catalog.
    pub fn with_coordinator<T>(&self, work: impl FnOnce(&mut Coordinator) -> T) -> Result<T> {
        Ok(work(&mut self.leader.lock().as_mut().ok_or_else(|| self.raft.not_leader())?.coordinator))
    }

    pub fn has_kafka_members(&self, Subscription { name, config, .. }: &Subscription) -> bool {
        let (group, now) =
            (Name { name: config.kafka_group_of(name).into(), ..name.clone() }, Instant::now());
        self.with_coordinator(|all| all.get(&group, now).is_some_and(|group| group.empty_for(now).is_none()))
            == Ok(true)
    }

    /// Whether the subscription has members other than Kafka's. Fails unless this node leads the catalog.
    pub fn has_members(&self, subscription: SubscriptionId) -> Result<bool> {
        self.with_members(subscription, |members, _| {
            Ok(members.iter().any(|members| !members.is_empty(Instant::now())))
        })
    }

    /// Calls `work` with a subscription's members and the age of this leadership. Fails unless this
    /// node leads the catalog.
    pub fn with_members<T>(
        &self,
        subscription: SubscriptionId,
        work: impl FnOnce(&mut [Members; 2], Duration) -> Result<T>,
    ) -> Result<T> {
        let mut leader = self.leader.lock();
        let leader = leader.as_mut().ok_or_else(|| self.raft.not_leader())?;
        work(leader.members.entry(subscription).or_default(), leader.since.elapsed())
    }
}

impl Drop for LeaderGuard<'_> {
    fn drop(&mut self) {
        *self.0.leader.lock() = None;
    }
}

fn no_leader() -> millrace_api::Error {
    ErrorKind::Unavailable.because("this broker is not in touch with the catalog's leader")
}

impl Machine<Wire> for CatalogMachine {
    fn load(&self, tables: &dyn Tables) -> Result<(), StorageError> {
        *self.applied.lock() = Arc::new(Catalog::load(tables)?);
        self.written();
        Ok(())
    }

    fn apply(&self, proposal: Proposal, _: &dyn Tables) -> Result<(Reply, Changes), StorageError> {
        let protocol::Command::Catalog(entry) = proposal.command else {
            return Err(StorageError::Damaged("the catalog's log holds a partition's command".into()));
        };
        let mut applied = self.applied.lock();
        Ok(match applied.apply(proposal.time, &entry) {
            Ok((next, changes)) => {
                let rows = next.changes_since(&applied);
                *applied = Arc::new(next);
                (Reply::Catalog(Ok(changes)), rows)
            }
            Err(error) => (Reply::Catalog(Err(error)), Changes::default()),
        })
    }

    fn written(&self) {
        self.published.send_replace(self.applied.lock().clone());
    }
}
