//! Judging nodes: which may get replicas, which may be drained, and which have left for good.

use std::time::Duration;

use millrace_api::{BrokerState, DEFAULT_POOL, ErrorKind, Result};

use crate::catalog::{Catalog, Health, Node, NodeState};

/// The silence after which a node counts as dead. Longer than a restart or an upgrade takes.
const DEAD_AFTER: Duration = Duration::from_secs(300);
const DRAINED_AND_GONE_AFTER: Duration = Duration::from_secs(10);

/// Another node's condition, judged by its reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Up,
    Stopping,
    /// The node's disk has no room beyond the reserve.
    Full,
    SilentFor(Duration),
}

impl Presence {
    pub fn health(self) -> Health {
        match self {
            Self::Up => Health::Up,
            Self::SilentFor(time) if time > DEAD_AFTER => Health::Dead,
            _ => Health::Away,
        }
    }
}

/// Whether to remove `node` from the catalog. `votes` says whether it is one of the catalog's voters.
pub fn is_evictable(catalog: &Catalog, node: &Node, presence: Presence, votes: bool) -> bool {
    let Presence::SilentFor(silence) = presence else { return false };
    let is_gone = match node.state {
        NodeState::Active => silence > DEAD_AFTER,
        NodeState::Draining => silence > DRAINED_AND_GONE_AFTER,
        NodeState::Replaced => !silence.is_zero(),
        NodeState::Lost => false,
    };
    is_gone && !votes && catalog.replicas_on(node.id) == 0
}

/// The node's state as shown to administrators. `is_needed` says whether the node has a replica, or
/// a vote in the catalog.
pub fn state_of(node: &Node, presence: Presence, is_needed: bool) -> BrokerState {
    match (node.state, presence) {
        (NodeState::Lost, _) => BrokerState::Lost,
        (NodeState::Replaced, _) => BrokerState::Replaced,
        (NodeState::Draining, _) if is_needed => BrokerState::Draining,
        (NodeState::Draining, _) => BrokerState::Drained,
        (NodeState::Active, Presence::SilentFor(_)) => BrokerState::Down,
        (NodeState::Active, Presence::Stopping) => BrokerState::Stopping,
        (NodeState::Active, Presence::Full) => BrokerState::Full,
        (NodeState::Active, Presence::Up) => BrokerState::Up,
    }
}

/// Fails if draining `node` would leave its pool too few nodes for a topic's replicas, or the default pool empty.
pub fn check_drain(catalog: &Catalog, node: &Node) -> Result<()> {
    let left = catalog.pool(&node.pool).filter(|other| other.id != node.id).count() as u32;
    let cause = match catalog.placements().find(|(topic, placement)| {
        !topic.retained
            && topic.names_pool_of(placement)
            && placement.pool == node.pool
            && placement.factor > left
    }) {
        Some((topic, placement)) => format!(
            "topic {} has {} replicas, and the pool {} would have {left} brokers: add one, or lower replicationFactor",
            topic.name, placement.factor, node.pool
        ),
        None if left == 0 && node.pool == DEFAULT_POOL => "it is the last broker of the default pool".into(),
        None => return Ok(()),
    };
    Err(ErrorKind::Conflict.because(cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_evicted_after_the_silence_that_its_state_allows_and_never_while_it_votes() {
        let evictable = |state, seconds, votes| {
            let silence = Presence::SilentFor(Duration::from_secs(seconds));
            is_evictable(&Catalog::default(), &Node { state, ..Node::default() }, silence, votes)
        };
        for (state, kept, gone) in
            [(NodeState::Active, 300, 301), (NodeState::Draining, 10, 11), (NodeState::Replaced, 0, 1)]
        {
            assert!(!evictable(state, kept, false) && evictable(state, gone, false), "{state:?}");
            assert!(!evictable(state, gone, true), "{state:?}");
        }
        assert!(!evictable(NodeState::Lost, 9999, false));
    }
}
