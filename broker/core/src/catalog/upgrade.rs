//! Whether the cluster may be finalized: whether every broker is known to read the next format.

use millrace_api::{ErrorKind, Format, Result};

use super::{Catalog, NodeId, NodeState};

/// A broker that answers now.
pub struct Present {
    pub id: NodeId,
    pub address: String,
    pub release: String,
    /// The newest format that the broker reads.
    pub newest: Format,
}

impl Catalog {
    /// Fails, naming each broker in the way, unless all brokers are `present` and read `format`. A broker's
    /// record is no proof, since it may have been rolled back after it registered.
    pub fn check_finalize(&self, format: Format, present: &[Present]) -> Result<()> {
        let older = present
            .iter()
            .filter(|broker| broker.newest < format)
            .map(|broker| format!("the broker {} runs {}: upgrade it", broker.address, broker.release));
        let absent = self.nodes.values().filter(|node| present.iter().all(|broker| broker.id != node.id));
        let absent = absent.filter_map(|node| match node.state {
            NodeState::Lost => None,
            NodeState::Replaced => {
                Some(format!("the broker {} is still being replaced: wait for that", node.address))
            }
            NodeState::Active | NodeState::Draining => Some(format!(
                "the broker {} does not answer: start it on this release, or replace it",
                node.address
            )),
        });
        let mut obstacles: Vec<_> = older.chain(absent).collect();
        obstacles.sort();
        if obstacles.is_empty() {
            return Ok(());
        }
        Err(ErrorKind::Conflict.because(format!("cannot finalize: {}", obstacles.join("; "))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Node;

    fn check(states: &[NodeState], present: &[(u64, Format)]) -> Result<(), String> {
        let mut catalog = Catalog::default();
        for (id, &state) in (0..).zip(states) {
            let node =
                Node { id: NodeId(id), address: format!("b{id}"), format: 2, state, ..Node::default() };
            catalog.nodes.insert(node.id, node.into());
        }
        let present = present.iter().map(|&(id, newest)| Present {
            id: NodeId(id),
            address: format!("b{id}"),
            release: format!("0.{newest}.0"),
            newest,
        });
        catalog.check_finalize(Format::V2, &Vec::from_iter(present)).map_err(|error| error.message)
    }

    #[test]
    fn a_broker_that_was_given_up_is_not_waited_for() {
        assert_eq!(check(&[NodeState::Active, NodeState::Lost], &[(0, Format::V2)]), Ok(()));
    }

    #[test]
    fn every_broker_that_is_older_or_absent_is_named_whatever_its_record_says() {
        let states = [NodeState::Active, NodeState::Active, NodeState::Draining, NodeState::Replaced];
        let refusal = check(&states, &[(0, Format::V2), (1, Format::V1), (4, Format::V1)]).unwrap_err();
        for obstacle in ["b1 runs 0.1.0", "b2 does not answer", "b3 is still being replaced", "b4 runs 0.1.0"]
        {
            assert!(refusal.contains(obstacle), "{refusal}");
        }
        assert!(!refusal.contains("b0"), "{refusal}");
    }
}
