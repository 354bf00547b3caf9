//! Choosing the catalog's voters, moving replicas between nodes, and evicting the nodes that have left.

use std::time::Duration;

use millrace_api::Result;
use millrace_core::{catalog::Command, controller::is_evictable};
use millrace_format::{GroupId, NodeId, Replica, ReplicaId};
use millrace_probes::RarePath;
use tokio::time::{sleep, timeout};

use crate::catalog::CatalogReplica;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Lets a burst of changes to the catalog be planned for at once.
const PAUSE: Duration = Duration::from_millis(20);

/// Reconciles the catalog's voters and the partitions' placements whenever the catalog or a report
/// changes. Never returns.
pub async fn look_after(replica: &CatalogReplica) {
    tokio::join!(
        whenever_changed(replica, || reconcile_voters(replica)),
        whenever_changed(replica, || reconcile_placement(replica))
    );
}

async fn whenever_changed<F: Future<Output = Result<()>>>(replica: &CatalogReplica, duty: impl Fn() -> F) {
    let (mut catalogs, mut reports) = (replica.watch(), replica.peers.changes());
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

/// Gives the catalog's group its wanted voters. Every other node becomes a learner, so that each
/// has a copy of the catalog.
async fn reconcile_voters(replica: &CatalogReplica) -> Result<()> {
    loop {
        let catalog = replica.current();
        let wanted = replica.wanted_voters(&catalog);
        let member = |node: &NodeId| Replica { id: ReplicaId(node.0), node: *node };
        let others =
            catalog.nodes.values().filter(|node| node.state.is_member() && !wanted.contains(&node.id));
        let (voters, learners): (Vec<_>, Vec<_>) =
            (wanted.iter().map(member).collect(), others.map(|node| member(&node.id)).collect());
        if replica.raft.has_members(&voters, &learners) {
            return Ok(());
        }
        replica.raft.change_members(&voters, &learners).await?;
        sleep(PAUSE).await;
    }
}

async fn reconcile_placement(replica: &CatalogReplica) -> Result<()> {
    let (catalog, reports, presence) = (replica.current(), replica.peers.reports(), replica.presence());
    let has_leader = |topic, partition| reports.leader(GroupId { topic, partition }).is_some();
    let moves = catalog.plan(&|node| presence(node).health(), &has_leader);
    if !moves.is_empty() {
        tracing::debug!("moving {} partitions", moves.len());
        replica.propose(Command::Move(moves)).await?;
    }
    for node in catalog.nodes.values() {
        let votes = replica.raft.voters().iter().any(|voter| voter.node == node.id);
        if is_evictable(&catalog, node, presence(node.id), votes) {
            RarePath::NodeEvicted.reached();
            replica.propose(Command::Forget(node.id)).await?;
        }
    }
    Ok(())
}
