//! Nodes as they join, drain and go, and the pools that they make up.

use std::sync::Arc;

use millrace_api::{ErrorKind, Result, proto::admin::TopicConfig};

use super::{Catalog, Node, NodeId, NodeState, Placement, Topic};

const DEFAULT_REPLICATION_FACTOR: u32 = 3;

impl Catalog {
    /// Whether there is one node, which has no peers and stands in for every pool.
    pub fn is_standalone(&self) -> bool {
        self.nodes.len() == 1 && self.nodes.values().all(|node| node.peer_address.is_empty())
    }

    /// Whether registering `node` would change nothing.
    pub fn knows(&self, node: &Node) -> bool {
        self.nodes.get(&node.id).is_some_and(|known| {
            known.state != NodeState::Replaced && **known == Node { state: known.state, ..node.clone() }
        })
    }

    /// The nodes that may be given replicas of a topic in `pool`.
    pub fn pool(&self, pool: &str) -> impl Iterator<Item = &Arc<Node>> {
        let any = self.is_standalone();
        self.nodes.values().filter(move |node| node.state == NodeState::Active && (any || node.pool == pool))
    }

    pub fn replicas_on(&self, node: NodeId) -> usize {
        self.placements().filter(|(_, placement)| placement.on(node).is_some()).count()
    }

    /// How many replicas a partition in `pool` is to have. `earlier` is its factor so far, which a default
    /// never lowers.
    pub(super) fn factor(&self, config: &TopicConfig, pool: &str, earlier: u32) -> u32 {
        match config.replication_factor {
            _ if self.is_standalone() => 1,
            Some(asked) => asked,
            None => self.pool_size(pool).max(earlier).clamp(1, DEFAULT_REPLICATION_FACTOR),
        }
    }

    /// The pool that a partition belongs in. If its tier is gone and that pool has no brokers left, it is the
    /// topic's pool.
    pub(super) fn pool_for<'a>(&self, topic: &'a Topic, placement: &'a Placement) -> &'a str {
        if !topic.names_pool_of(placement) && self.pool(&placement.pool).next().is_none() {
            &topic.config.pool
        } else {
            &placement.pool
        }
    }

    /// Fails unless `pool` admits the namespace's topics, and has a node for each of `factor` replicas.
    pub(super) fn check_room(&self, pool: &str, namespace: &str, factor: u32) -> Result<()> {
        let declared = self.pools.get(pool).map(|pool| &pool.config);
        if declared.is_some_and(|config| {
            config.restricted && config.allowed_namespaces.iter().all(|n| n != namespace)
        }) {
            return Err(ErrorKind::Conflict
                .because(format!("pool: the allowedNamespaces of {pool} do not include {namespace}")));
        }
        let (size, joined) = (self.pool_size(pool), self.pool(pool).count() as u32);
        Err(match joined {
            _ if joined >= factor => return Ok(()),
            0 => ErrorKind::NotFound.because(format!("pool: no broker of the pool {pool} has joined")),
            _ if size < factor => ErrorKind::Conflict.because(format!(
                "replicationFactor is {factor}, and the pool {pool} has {size}: add brokers, or set a lower one"
            )),
            _ => ErrorKind::Unavailable
                .because(format!("only {joined} of the {size} brokers of the pool {pool} have joined")),
        })
    }

    pub(super) fn pool_size(&self, pool: &str) -> u32 {
        let reported =
            || self.pool(pool).map(|node| node.pool_size).fold(self.pool(pool).count() as u32, u32::max);
        self.pools.get(pool).map_or_else(reported, |pool| pool.config.size)
    }

    pub(super) fn register(&mut self, node: &Node) -> Result<()> {
        if node.format < self.format.0 {
            return Err(ErrorKind::Conflict.because(format!(
                "the cluster is at format {}, which the broker {} cannot read: upgrade it",
                self.format, node.address
            )));
        }
        let state = match self.nodes.get(&node.id).map(|known| known.state) {
            Some(NodeState::Lost) => return Err(ErrorKind::Conflict.because("the node was given up")),
            Some(NodeState::Draining) => NodeState::Draining,
            Some(NodeState::Active | NodeState::Replaced) => NodeState::Active,
            None => {
                // A node that only moved to another address registers again, and so becomes active again.
                let replaced = |old: &&mut Arc<Node>| {
                    old.peer_address == node.peer_address && old.state != NodeState::Lost
                };
                for old in self.nodes.values_mut().filter(replaced) {
                    Arc::make_mut(old).state = NodeState::Replaced;
                }
                NodeState::Active
            }
        };
        self.nodes.insert(node.id, Arc::new(Node { state, ..node.clone() }));
        Ok(())
    }

    pub(super) fn drain(&mut self, id: NodeId, drain: bool) -> Result<()> {
        let node = self.nodes.get_mut(&id).filter(|node| node.state.is_member());
        let node = node.ok_or_else(|| ErrorKind::NotFound.because("the node has left the cluster"))?;
        Arc::make_mut(node).state = if drain { NodeState::Draining } else { NodeState::Active };
        Ok(())
    }

    /// Drops the record of a node without replicas. A lost node stays on record, so that it is refused if it returns.
    pub(super) fn forget(&mut self, id: NodeId) {
        if self.replicas_on(id) == 0 && self.nodes.get(&id).is_some_and(|node| node.state != NodeState::Lost)
        {
            self.nodes.remove(&id);
        }
    }
}
