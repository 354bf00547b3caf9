//! Choosing the catalog's voters, moving replicas between nodes, and evicting the nodes that have left.

use std::{sync::Arc, time::Duration};

use millrace_api::Result;
use millrace_core::{
    catalog::{Catalog, Command, Health},
    controller::is_evictable,
};
use millrace_format::{GroupId, NodeId, Replica, ReplicaId};
use millrace_probes::RarePath;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{catalog::CatalogReplica, protocol::Reports};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Lets a burst of changes to the catalog be planned for at once.
const PAUSE: Duration = Duration::from_millis(20);

/// Reconciles the catalog's voters and the partitions' placements whenever the catalog or a report
/// changes. Never returns.
pub async fn look_after(replica: &CatalogReplica) {
    let planned = Mutex::new(None);
    tokio::join!(
        whenever_changed(replica, || reconcile_voters(replica)),
        whenever_changed(replica, || reconcile_placement(replica, &planned))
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

/// All that a plan depends on. Planning walks every partition, so it is not repeated with the same.
struct Basis {
    catalog: Arc<Catalog>,
    reports: Reports,
    health: Vec<Health>,
}

impl PartialEq for Basis {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.catalog, &other.catalog)
            && self.health == other.health
            && self.reports.has_same_roles(&other.reports)
    }
}

/// `planned` is the basis of the last plan, if that had no moves.
async fn reconcile_placement(replica: &CatalogReplica, planned: &Mutex<Option<Basis>>) -> Result<()> {
    let (catalog, reports, presence) = (replica.current(), replica.peers.reports(), replica.presence());
    let has_leader = |topic, partition| reports.leader(GroupId { topic, partition }).is_some();
    let health = catalog.nodes.keys().map(|node| presence(*node).health()).collect();
    let basis = Some(Basis { catalog: catalog.clone(), reports: reports.clone(), health });
    if *planned.lock() != basis {
        let start = Instant::now();
        let moves = catalog.plan(&|node| presence(node).health(), &has_leader);
        let took = start.elapsed();
        *planned.lock() = basis.filter(|_| moves.is_empty());
        if !moves.is_empty() {
            tracing::debug!("moving {} partitions", moves.len());
            replica.propose(Command::Move(moves)).await?;
        }
        // Keeps the planning of a large catalog to a tenth of a core.
        sleep(9 * took).await;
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
