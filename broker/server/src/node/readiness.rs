//! Readiness: a node is ready once it has caught up so far that the cluster could lose another node.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use millrace_core::catalog::{Catalog, NodeState, Phase};
use millrace_format::GroupId;
use millrace_storage::Store;

use super::{hosting::wanted, membership::Membership, stores::Stores};
use crate::{
    catalog::CatalogReplica,
    partition::Partitions,
    protocol::{Peers, Raft},
};

const LOOK_EVERY: Duration = Duration::from_millis(20);
/// A partition that is leaderless for this long has lost its majority, and no longer delays this node's readiness.
const ELECTIONS_WITHIN: Duration = Duration::from_secs(8);

pub struct Readiness<'a> {
    pub membership: &'a Membership,
    pub stores: &'a Stores,
    pub peers: &'a Peers,
    pub catalog: &'a CatalogReplica,
    pub partitions: &'a Partitions,
}

impl Readiness<'_> {
    /// Waits until the node is ready and announces that. Meanwhile passes the current obstacle to `waiting_for`.
    pub async fn wait(&self, mut waiting_for: impl FnMut(&str)) {
        let (mut synced, mut leaderless) = (false, HashMap::new());
        loop {
            synced = synced || self.catalog.sync().await.is_ok();
            let start = Instant::now();
            let Some(obstacle) = self.obstacle(&self.catalog.current(), synced, &mut leaderless) else {
                break;
            };
            waiting_for(&obstacle);
            // A look walks every partition, and must leave the node the time to start them.
            tokio::time::sleep(LOOK_EVERY.max(9 * start.elapsed())).await;
        }
        for store in self.stores.all().filter(|store| store.shortfall().is_some()) {
            tracing::info!("the other brokers have made up for what the write-ahead log had lost");
            // If this fails, the shortfall is found and cleared again after the next start.
            let _ = store.clear_shortfall();
        }
        self.peers.announce(|report| report.ready = true);
    }

    /// The obstacle to readiness while a store has lost synced writes and any replica is still in doubt.
    fn doubt(&self, catalog: &Catalog, synced: bool) -> Option<String> {
        let shortfall = self.stores.all().find_map(Store::shortfall)?;
        let in_doubt =
            |group: &GroupId| self.partitions.get(*group).map_or(true, |replica| replica.raft.is_in_doubt());
        let group = match self.catalog.raft.is_in_doubt() || !synced {
            true => GroupId::CATALOG,
            false => wanted(catalog, self.peers.own).into_keys().find(in_doubt)?,
        };
        Some(format!(
            "another broker to bring {group} up to date, since {shortfall}. If none can, \
             `millrace recover` goes on without those writes"
        ))
    }

    /// What the node still waits for, or `None` if it is ready. `leaderless` tracks since when each
    /// group has had no leader.
    fn obstacle(
        &self,
        catalog: &Catalog,
        synced: bool,
        leaderless: &mut HashMap<GroupId, Instant>,
    ) -> Option<String> {
        if self.peers.cluster.get().is_none() {
            return Some(self.membership.awaited());
        }
        let reports = self.peers.reports();
        if let Some(obstacle) = self.doubt(catalog, synced) {
            return Some(obstacle);
        }
        let record = self.membership.record();
        if !synced || !catalog.knows(&record) || reports.leader(GroupId::CATALOG).is_none() {
            return Some(
                "a majority of the catalog's brokers; if it is lost for good, run `millrace recover`".into(),
            );
        }
        if !self.catalog.raft.votes() && self.catalog.wanted_voters(catalog).contains(&self.peers.own) {
            return Some("its vote in the catalog".into());
        }
        for group in catalog.placements().map(|(topic, p)| GroupId { topic: topic.id, partition: p.id }) {
            match reports.leader(group) {
                Some(_) => _ = leaderless.remove(&group),
                None => _ = leaderless.entry(group).or_insert_with(Instant::now),
            }
        }
        let is_alive = |group| leaderless.get(&group).is_none_or(|since| since.elapsed() < ELECTIONS_WITHIN);
        for (group, (_, placement)) in
            wanted(catalog, self.peers.own).into_iter().filter(|(group, _)| is_alive(*group))
        {
            let raft = self.partitions.get(group).map(|replica| replica.raft.clone());
            // A replica that is only moving here is not counted on yet.
            let level =
                |raft: Raft| raft.has_caught_up() || (placement.phase == Phase::Moving && !raft.votes());
            if reports.leader(group).is_none() || !raft.is_ok_and(level) {
                return Some(format!("{group} to catch up"));
            }
        }
        let replaced = |node| catalog.nodes.get(&node).is_some_and(|node| node.state == NodeState::Replaced);
        let mut ours = catalog.placements().filter(|(_, placement)| placement.pool == record.pool);
        let (topic, placement) = ours.find(|(topic, placement)| {
            placement.all().any(|replica| replaced(replica.node))
                && is_alive(GroupId { topic: topic.id, partition: placement.id })
        })?;
        Some(format!("a new replica of partition {} of topic {}", placement.id, topic.name))
    }
}
