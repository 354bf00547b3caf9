//! The catalog's leader looks after the nodes: who votes in the catalog, and where replicas go.

use std::time::Duration;

use millrace_api::Result;
use millrace_core::catalog::{Catalog, Command, Health, NodeId, NodeState, Replica, ReplicaId};
use tokio::time::{sleep, timeout};

use super::CatalogReplica;
use crate::store::GroupId;

/// Longer than a restart or a node's upgrade takes.
const DEAD_AFTER: Duration = Duration::from_secs(300);
const DRAINED_AND_GONE_AFTER: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Lets a burst of changes to the catalog be planned for at once.
const PAUSE: Duration = Duration::from_millis(20);

impl CatalogReplica {
    pub fn wanted_voters(&self, catalog: &Catalog) -> Vec<NodeId> {
        let current: Vec<_> = self.raft.voters().iter().map(|voter| voter.node).collect();
        catalog.voters(&current, &self.health())
    }

    /// The nodes that should get no new replica now.
    pub fn away(&self) -> Vec<NodeId> {
        let health = self.health();
        self.current().nodes.keys().copied().filter(|node| health(*node) != Health::Up).collect()
    }

    /// Runs until it is dropped.
    pub(super) async fn look_after_nodes(&self) {
        tokio::join!(
            self.whenever_changed(|| self.mind_members()),
            self.whenever_changed(|| self.mind_placement())
        );
    }

    async fn whenever_changed<F: Future<Output = Result<()>>>(&self, duty: impl Fn() -> F) {
        let (mut catalogs, mut reports) = (self.watch(), self.peers.changes());
        loop {
            catalogs.mark_unchanged();
            reports.mark_unchanged();
            if let Err(error) = duty().await {
                tracing::debug!(%error, "a change of members has to wait");
            }
            sleep(PAUSE).await;
            let changed = async {
                tokio::select! {
                    _ = catalogs.changed() => {}
                    _ = reports.changed() => {}
                }
            };
            let _ = timeout(LOOK_EVERY, changed).await;
        }
    }

    async fn mind_members(&self) -> Result<()> {
        loop {
            let catalog = self.current();
            let wanted = self.wanted_voters(&catalog);
            let replica = |node: &NodeId| Replica { id: ReplicaId(node.0), node: *node };
            let others =
                catalog.nodes.values().filter(|node| node.state.is_member() && !wanted.contains(&node.id));
            let (voters, learners): (Vec<_>, Vec<_>) =
                (wanted.iter().map(replica).collect(), others.map(|node| replica(&node.id)).collect());
            if self.raft.has_members(&voters, &learners) {
                return Ok(());
            }
            self.raft.change_members(&voters, &learners).await?;
            sleep(PAUSE).await;
        }
    }

    async fn mind_placement(&self) -> Result<()> {
        let catalog = self.current();
        let reports = self.peers.reports();
        let moves = catalog
            .plan(&self.health(), &|topic, partition| reports.leader(GroupId { topic, partition }).is_some());
        if !moves.is_empty() {
            tracing::debug!("moving {} partitions", moves.len());
            self.propose(Command::Move(moves)).await?;
        }
        for node in catalog.nodes.values() {
            let silence = self.peers.silence(node.id);
            let gone = match node.state {
                NodeState::Active => silence > DEAD_AFTER,
                NodeState::Draining => silence > DRAINED_AND_GONE_AFTER,
                NodeState::Replaced => !silence.is_zero(),
                NodeState::Lost => false,
            };
            if gone
                && catalog.replicas_on(node.id) == 0
                && self.raft.voters().iter().all(|v| v.node != node.id)
            {
                self.propose(Command::Forget(node.id)).await?;
            }
        }
        Ok(())
    }

    fn health(&self) -> impl Fn(NodeId) -> Health {
        let reports = self.peers.reports();
        move |node| match reports.0.get(&node) {
            Some(report) if !report.stopping && report.spare_bytes > 0 => Health::Up,
            None if self.peers.silence(node) > DEAD_AFTER => Health::Dead,
            _ => Health::Away,
        }
    }
}
