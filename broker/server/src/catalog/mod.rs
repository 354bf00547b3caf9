//! This node's replica of the catalog.

mod leader;
mod reconciler;
mod seeks;
mod tidy;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

pub use leader::lead;
use millrace_api::{ErrorKind, Format, Result, SubscriptionId, proto::admin::Change};
use millrace_core::{
    catalog::{Catalog, Command, Entry, NodeId, ReplicaId},
    members::Members,
    tables::{Changes, StorageError, Tables},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    peer::{Peers, Request, Response},
    raft::{self, Host, Leadership, Machine, Proposal, Raft, Reply},
    store::GroupId,
};

/// Shorter than a client waits for a lookup.
const SYNC_WITHIN: Duration = Duration::from_millis(1500);

pub struct CatalogReplica {
    pub raft: Raft,
    pub peers: Arc<Peers>,
    machine: Arc<CatalogMachine>,
    /// Set while this node leads the catalog.
    leader: Mutex<Option<LeaderState>>,
    /// Held from choosing nodes until that is applied, so that the next choice counts those replicas.
    placing: tokio::sync::Mutex<()>,
}

/// What the catalog's leader keeps in memory only.
struct LeaderState {
    term: Leadership,
    since: Instant,
    /// For the open partitions and for the sealed ones, so that no member is left with only the latter.
    members: HashMap<SubscriptionId, [Members; 2]>,
}

#[derive(Default)]
struct CatalogMachine {
    applied: Mutex<Arc<Catalog>>,
    /// Follows `applied` once its rows are written.
    published: watch::Sender<Arc<Catalog>>,
}

impl CatalogReplica {
    pub async fn start(host: Host) -> Result<Arc<Self>, StorageError> {
        let (machine, peers) = (Arc::<CatalogMachine>::default(), host.peers.clone());
        // A node never erases its copy, so its own id serves as the replica's.
        let raft = Raft::start(host, GroupId::CATALOG, ReplicaId(peers.own.0), &[], machine.clone()).await?;
        Ok(Arc::new(Self { raft, peers, machine, leader: Mutex::new(None), placing: Default::default() }))
    }

    pub fn current(&self) -> Arc<Catalog> {
        self.machine.published.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        self.machine.published.subscribe()
    }

    /// Brings this node's copy up to all that has been committed.
    pub async fn sync(&self) -> Result<()> {
        let sync = async {
            let index = match self.leader()? {
                leader if leader == self.peers.own => self.raft.confirm_leadership().await?,
                leader => match self.peers.call(leader, &Request::CatalogIndex).await? {
                    Response::Index(index) => index,
                    _ => return Err(Response::unexpected()),
                },
            };
            self.raft.await_applied(index).await;
            Ok(())
        };
        let synced = tokio::time::timeout(SYNC_WITHIN, sync).await;
        synced.ok().and_then(Result::ok).ok_or_else(no_leader)
    }

    /// Has the leader propose a command, wherever that is. With `forward`, a node that does not hear the
    /// leader goes through another, as a new one must if the leader is not among its peers.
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
        let stored = self.raft.tables().store.format().get();
        if self.current().format < stored && !matches!(command, Command::Finalize(_)) {
            // Or a new cluster's first topics would begin in format 1.
            self.commit(Command::Finalize(stored).into()).await?;
        }
        let _turn = if command.may_place() { Some(self.placing.lock().await) } else { None };
        self.commit(self.current().decide(self.raft.clock().time(), command, &self.away())).await
    }

    async fn commit(&self, entry: Entry) -> Result<Vec<Change>> {
        let term = self
            .leader
            .lock()
            .as_ref()
            .map(|leader| leader.term.clone())
            .ok_or_else(|| self.raft.not_leader())?;
        match self.raft.propose(&term, raft::Command::Catalog(entry)).await? {
            Reply::Catalog(changes) => changes,
            _ => Err(ErrorKind::Internal.because("the catalog gave a partition's answer")),
        }
    }

    /// Works on a subscription's members, which only the leader has, and says for how long it has led.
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

fn no_leader() -> millrace_api::Error {
    ErrorKind::Unavailable.because("this broker is not in touch with the catalog's leader")
}

impl Machine for CatalogMachine {
    fn load(&self, tables: &dyn Tables) -> Result<(), StorageError> {
        *self.applied.lock() = Arc::new(Catalog::load(tables)?);
        self.written();
        Ok(())
    }

    fn apply(&self, proposal: Proposal, _: &dyn Tables) -> Result<(Reply, Changes), StorageError> {
        let raft::Command::Catalog(entry) = proposal.command else {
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
