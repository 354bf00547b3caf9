//! Where replicas should be: apart from each other, and evenly spread over their pool.
//!
//! The first replica of a partition is the one that should lead.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use millrace_api::{PartitionId, TopicId};

use super::{Catalog, DEFAULT_POOL, Move, Node, NodeId, NodeState, Phase, Placement, Topic};

const CATALOG_VOTERS: usize = 3;
/// How many partitions may be moving at once.
const MOVES: usize = 32;
/// Moves for balance begin only while fewer partitions than this are moving, which leaves most of `MOVES` to repairs.
const MOVES_FOR_BALANCE: usize = 4;

/// How a node looks to the catalog's leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// The node is stopping, restarting or short of disk. It keeps its replicas, and gets no more.
    Away,
    /// The node has been silent for so long that its replicas are better made anew.
    Dead,
}

impl Catalog {
    /// The moves to begin now. A partition without a leader cannot move, and does not hold up other partitions' moves.
    pub fn plan(
        &self,
        health: &dyn Fn(NodeId) -> Health,
        has_leader: &dyn Fn(TopicId, PartitionId) -> bool,
    ) -> Vec<Move> {
        let mut spread = Spread::new(self);
        let movable = || {
            self.placements().filter(|(topic, p)| p.phase != Phase::Founding && has_leader(topic.id, p.id))
        };
        let mut moving = movable().filter(|(_, placement)| placement.phase == Phase::Moving).count();
        let mut moves: Vec<Move> = Vec::new();
        for repairing in [true, false] {
            for (topic, placement) in movable() {
                let settled = placement.phase == Phase::Settled;
                let planned = || moves.iter().any(|m| (m.topic, m.partition) == (topic.id, placement.id));
                let nodes = match repairing {
                    true if !settled || moving < MOVES => spread.repair(topic, placement, health),
                    false if settled && moving < MOVES_FOR_BALANCE && !planned() => {
                        spread.even_out(topic, placement, health)
                    }
                    _ => continue,
                };
                let current: Vec<_> = placement.nodes().collect();
                if nodes != current {
                    spread.count(topic.id, &current, -1);
                    spread.count(topic.id, &nodes, 1);
                    moving += usize::from(settled);
                    moves.push(Move {
                        topic: topic.id,
                        partition: placement.id,
                        version: placement.version,
                        nodes,
                    });
                }
            }
        }
        if moves.is_empty() && moving == 0 {
            return spread.chain_of_handovers(movable(), health);
        }
        moves
    }

    /// The nodes that should vote in the catalog's own group, given the `current` voters.
    pub fn voters(&self, current: &[NodeId], health: &dyn Fn(NodeId) -> Health) -> Vec<NodeId> {
        let mut spread = Spread::new(self);
        spread.replicas.clear();
        let mut voters = spread.mend(TopicId(0), DEFAULT_POOL, CATALOG_VOTERS, current, health);
        // Unlike a partition, the catalog lets a drained node go without a substitute.
        let drained = |id: &NodeId| {
            self.nodes.get(id).is_some_and(|node| node.state == NodeState::Draining)
                && self.replicas_on(*id) == 0
        };
        if !voters.iter().all(drained) {
            voters.retain(|id| !drained(id));
        }
        voters
    }
}

/// How many replicas and leaders each node has: in all, and of each topic.
pub(super) struct Spread<'a> {
    catalog: &'a Catalog,
    replicas: Counts,
    leaders: Counts,
}

type Counts = HashMap<(NodeId, Option<TopicId>), i32>;

/// A node's count for the topic, and its count for all topics.
fn load(counts: &Counts, node: NodeId, topic: TopicId) -> [i32; 2] {
    [Some(topic), None].map(|topic| counts.get(&(node, topic)).copied().unwrap_or(0))
}

/// Whether moving one replica or leadership makes the nodes' totals more even, and the topic's counts no less so.
fn is_fairer(counts: &Counts, topic: TopicId, from: NodeId, to: NodeId) -> bool {
    let (from, to) = (load(counts, from, topic), load(counts, to, topic));
    from[0] > to[0] && from[1] > to[1] + 1
}

impl<'a> Spread<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let mut spread = Self { catalog, replicas: Counts::new(), leaders: Counts::new() };
        for (topic, placement) in catalog.placements() {
            spread.count(topic.id, &placement.nodes().collect::<Vec<_>>(), 1);
        }
        spread
    }

    /// The nodes for a new partition. Those that are `away` are taken only for want of others.
    pub fn place(&mut self, topic: TopicId, pool: &str, factor: u32, away: &[NodeId]) -> Vec<NodeId> {
        let health = |node| if away.contains(&node) { Health::Away } else { Health::Up };
        let nodes = self.mend(topic, pool, factor as usize, &[], &health);
        let mut nodes = self.mend(topic, pool, factor as usize, &nodes, &|_| Health::Up);
        nodes.sort_by_key(|node| (away.contains(node), load(&self.leaders, *node, topic)));
        self.count(topic, &nodes, 1);
        nodes
    }

    fn count(&mut self, topic: TopicId, nodes: &[NodeId], by: i32) {
        for scope in [Some(topic), None] {
            nodes.iter().for_each(|node| *self.replicas.entry((*node, scope)).or_default() += by);
            nodes.iter().take(1).for_each(|node| *self.leaders.entry((*node, scope)).or_default() += by);
        }
    }

    fn repair(&self, topic: &Topic, placement: &Placement, health: &dyn Fn(NodeId) -> Health) -> Vec<NodeId> {
        let pool = self.catalog.pool_for(topic, placement);
        let factor = self.catalog.factor(&topic.config, pool, placement.factor);
        self.mend(topic.id, pool, factor as usize, &placement.nodes().collect::<Vec<_>>(), health)
    }

    /// `count` nodes of `pool`, keeping as many of `current` as possible. A node that ought to go stays for
    /// as long as there is no substitute.
    fn mend(
        &self,
        topic: TopicId,
        pool: &str,
        count: usize,
        current: &[NodeId],
        health: &dyn Fn(NodeId) -> Health,
    ) -> Vec<NodeId> {
        let fit: BTreeSet<_> =
            self.catalog.pool(pool).map(|node| node.id).filter(|id| health(*id) != Health::Dead).collect();
        let (mut nodes, unfit): (Vec<_>, Vec<_>) = current.iter().partition(|id| fit.contains(id));
        let cost = |id: NodeId, nodes: &[NodeId]| (self.crowding(id, nodes), load(&self.replicas, id, topic));
        while nodes.len() > count {
            let worst = nodes.iter().copied().max_by_key(|id| (health(*id) != Health::Up, cost(*id, &nodes)));
            nodes.retain(|id| Some(*id) != worst);
        }
        while nodes.len() < count {
            let free = fit.iter().copied().filter(|id| !nodes.contains(id) && health(*id) == Health::Up);
            let Some(best) = free.min_by_key(|id| cost(*id, &nodes)) else { break };
            nodes.push(best);
        }
        let mut unfit = unfit;
        unfit.sort_by_key(|id| health(*id) != Health::Up);
        nodes.extend(unfit.into_iter().take(count - nodes.len()));
        nodes
    }

    /// The partition's nodes after one change for the better, if there is one.
    fn even_out(
        &self,
        topic: &Topic,
        placement: &Placement,
        health: &dyn Fn(NodeId) -> Health,
    ) -> Vec<NodeId> {
        let mut nodes: Vec<_> = placement.nodes().collect();
        let pool: Vec<_> = self
            .catalog
            .pool(self.catalog.pool_for(topic, placement))
            .map(|node| node.id)
            .filter(|id| health(*id) == Health::Up)
            .collect();
        if !nodes.iter().all(|id| pool.contains(id)) {
            return nodes;
        }
        // From the back, so that the leader is the last to move.
        let swaps = (0..nodes.len()).rev().flat_map(|index| pool.iter().map(move |to| (index, *to)));
        let better = swaps.filter(|(_, to)| !nodes.contains(to)).find(|&(index, to)| {
            let others = [&nodes[..index], &nodes[index + 1..]].concat();
            let (before, after) = (self.crowding(nodes[index], &others), self.crowding(to, &others));
            after < before || (after == before && is_fairer(&self.replicas, topic.id, nodes[index], to))
        });
        if let Some((index, to)) = better {
            nodes[index] = to;
        } else if let Some(index) =
            nodes.iter().position(|to| is_fairer(&self.leaders, topic.id, nodes[0], *to))
        {
            nodes.swap(0, index);
        }
        nodes
    }

    /// Moves one leadership from a busy node to a light one by way of other nodes, each of which gives one and takes
    /// one. That is needed when the light node has no replica of a partition that the busy one could give up.
    fn chain_of_handovers<'p>(
        &self,
        placements: impl Iterator<Item = (&'p Topic, &'p Placement)>,
        health: &dyn Fn(NodeId) -> Health,
    ) -> Vec<Move> {
        let mut handovers = BTreeMap::<NodeId, BTreeMap<NodeId, Move>>::new();
        for (topic, placement) in placements.filter(|(_, p)| p.nodes().all(|id| health(id) == Health::Up)) {
            let (nodes, pool) = (Vec::from_iter(placement.nodes()), self.catalog.pool_for(topic, placement));
            let led_of_topic = |index: usize| load(&self.leaders, nodes[index], topic.id)[0];
            let is_in_pool = |index: usize| self.catalog.pool(pool).any(|node| node.id == nodes[index]);
            for index in (1..nodes.len()).filter(|i| led_of_topic(0) > led_of_topic(*i) && is_in_pool(*i)) {
                handovers.entry(nodes[0]).or_default().entry(nodes[index]).or_insert_with(|| {
                    let mut nodes = nodes.clone();
                    nodes.swap(0, index);
                    Move { topic: topic.id, partition: placement.id, version: placement.version, nodes }
                });
            }
        }
        let led = |node: NodeId| self.leaders.get(&(node, None)).copied().unwrap_or(0);
        for &busy in handovers.keys() {
            let (mut reached, mut chains) = (BTreeSet::from([busy]), VecDeque::from([(busy, Vec::new())]));
            while let Some((end, chain)) = chains.pop_front() {
                if led(end) + 1 < led(busy) {
                    return chain.into_iter().cloned().collect();
                }
                let onward = handovers.get(&end).into_iter().flatten().filter(|(to, _)| reached.insert(**to));
                chains.extend(onward.map(|(to, handover)| (*to, [&chain[..], &[handover]].concat())));
            }
        }
        Vec::new()
    }

    /// How many others of `nodes` share the node's zone, and its host.
    fn crowding(&self, id: NodeId, nodes: &[NodeId]) -> [usize; 2] {
        let places: [fn(&Node) -> &str; 2] = [|node| &node.zone, |node| &node.host];
        places.map(|place| {
            let of =
                |id| self.catalog.nodes.get(&id).map(|node| place(node)).filter(|place| !place.is_empty());
            nodes.iter().filter(|other| **other != id && of(id).is_some() && of(**other) == of(id)).count()
        })
    }
}
