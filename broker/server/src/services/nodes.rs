//! What administrators are told of the nodes, and may do to them.

use std::collections::BTreeMap;

use futures::future::join_all;
use millrace_api::{
    Error, ErrorKind, Format, Name, Result, Versioned, excerpt,
    proto::admin::{
        ClusterStatus, DeclarePoolRequest, DrainRequest, DrainResponse, NodeStatus, PoolConfig, PoolUse,
    },
};
use millrace_core::{
    catalog::{self, Catalog, Command, Phase, Pool},
    controller::{check_drain, state_of},
};
use millrace_format::{GroupId, NodeId};
use millrace_transport::Release;

use crate::{catalog::CatalogReplica, protocol::Request};

const TOPICS_NAMED: usize = 5;

/// Lists each node once for every group in which it has not caught up. A node that fails to answer is listed too.
pub async fn laggards(replica: &CatalogReplica) -> Vec<NodeId> {
    let ask = async |id| replica.peers.ask(id, Request::Laggards).await.unwrap_or_else(|_| vec![id]);
    join_all(replica.peers.reports().0.into_keys().map(ask).collect::<Vec<_>>()).await.concat()
}

pub fn describe(replica: &CatalogReplica, laggards: &[NodeId]) -> ClusterStatus {
    let (catalog, reports, voters) = (replica.current(), replica.peers.reports(), replica.raft.voters());
    let leaders: Vec<_> = catalog
        .placements()
        .map(|(topic, p)| reports.leader(GroupId { topic: topic.id, partition: p.id }))
        .collect();
    let (peers, presence) = (&replica.peers, replica.presence());
    let status = |node: &catalog::Node| {
        let recorded = || (Format(node.format) == Format::V1).then(Release::first);
        let release = peers.release(node.id).or_else(recorded);
        let (replicas, votes) =
            (catalog.replicas_on(node.id), voters.iter().any(|voter| voter.node == node.id));
        let state = state_of(node, presence(node.id), replicas > 0 || votes);
        let role = match reports.leader(GroupId::CATALOG) {
            Some(leader) if leader == node.id => "leader",
            _ if votes => "voter",
            _ => "learner",
        };
        NodeStatus {
            id: id_of(node),
            address: node.address.clone(),
            pool: node.pool.clone(),
            zone: node.zone.clone(),
            host: node.host.clone(),
            state: state.as_str().into(),
            replicas: replicas as u32,
            leaders: leaders.iter().filter(|leader| **leader == Some(node.id)).count() as u32,
            catalog: role.into(),
            behind: laggards.iter().filter(|id| **id == node.id).count() as u32,
            newest_format: release.as_ref().map_or(node.format, |release| release.newest.0).into(),
            spare_bytes: peers.report(node.id).map(|report| report.spare_bytes),
            release: release.map(|release| release.version).unwrap_or_default(),
        }
    };
    let mut nodes: Vec<_> = catalog.nodes.values().map(|node| status(node)).collect();
    nodes.sort_by(|a, b| (&a.pool, &a.address).cmp(&(&b.pool, &b.address)));
    ClusterStatus {
        id: replica.cluster_id(),
        nodes,
        moving: catalog.placements().filter(|(_, placement)| placement.phase == Phase::Moving).count() as u32,
        leaderless: leaders.iter().filter(|leader| leader.is_none()).count() as u32,
        pools: pools(&catalog),
        format: replica.stored_format().0.into(),
    }
}

fn pools(catalog: &Catalog) -> Vec<PoolUse> {
    let mut pools = BTreeMap::<&str, PoolUse>::new();
    for topic in catalog.declared_topics().filter(|topic| !topic.retained) {
        let of_tiers = topic.config.tiers.iter().map(|tier| &*tier.pool).filter(|pool| !pool.is_empty());
        // Every topic also uses the default pool, which hosts the catalog.
        for pool in of_tiers.chain([&*topic.config.pool, catalog::DEFAULT_POOL]) {
            let (topics, name) = (&mut pools.entry(pool).or_default().topics, topic.name.to_string());
            if topics.len() < TOPICS_NAMED && !topics.contains(&name) {
                topics.push(name);
            }
        }
    }
    for (_, placement) in
        catalog.placements().filter(|(topic, _)| !topic.retained && topic.id != catalog::KEY_STORE)
    {
        for node in placement.all().filter_map(|replica| catalog.nodes.get(&replica.node)) {
            let pool = pools.entry(&node.pool).or_default();
            pool.left_behind += u32::from(pool.topics.is_empty());
        }
    }
    pools.into_iter().map(|(name, pool)| PoolUse { name: name.into(), ..pool }).collect()
}

pub async fn declare_pool(
    replica: &CatalogReplica,
    DeclarePoolRequest { name, config }: DeclarePoolRequest,
) -> Result<()> {
    Name::check(&name)?;
    config.iter().try_for_each(PoolConfig::check).map_err(|fault| Error::invalid(fault.to_string()))?;
    replica.raft.confirm_leadership().await?;
    if replica.current().pools.get(&name).map(|pool| &pool.config) != config.as_ref() {
        config
            .as_ref()
            .and_then(Versioned::need)
            .map_or(Ok(()), |need| replica.stored_format().permit(need))?;
        let command = config
            .map_or(Command::ForgetPool(name.clone()), |config| Command::DeclarePool(Pool { name, config }));
        replica.propose(command).await?;
    }
    Ok(())
}

pub async fn drain(replica: &CatalogReplica, request: DrainRequest) -> Result<DrainResponse> {
    replica.raft.confirm_leadership().await?;
    let catalog = replica.current();
    let named = request.node.trim_start_matches("http://");
    let mut members = catalog.nodes.values().filter(|node| node.state.is_member());
    let target = members.find(|node| node.address == named || id_of(node) == named).ok_or_else(|| {
        ErrorKind::NotFound
            .because(format!("no broker has the address or id {:?}: see `millrace nodes`", excerpt(named)))
    })?;
    if !request.undo {
        check_drain(&catalog, target)?;
    }
    replica.propose(Command::Drain { node: target.id, drain: !request.undo }).await?;
    Ok(DrainResponse { id: id_of(target) })
}

fn id_of(node: &catalog::Node) -> String {
    format!("{:016x}", node.id.0)
}
