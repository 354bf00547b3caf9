//! Finding the groups that can never elect a leader again, and the replica to rebuild each from.

use std::collections::BTreeSet;

use millrace_api::Time;
use millrace_format::{GroupId, NodeId, Replica};

use crate::catalog::{Phase, Placement};

/// The nodes that answer, and the replicas that they hold.
#[derive(Debug)]
pub struct Survey {
    pub answering: BTreeSet<NodeId>,
    pub survivors: Vec<Survivor>,
}

/// One replica on a node that answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survivor {
    pub group: GroupId,
    pub replica: Replica,
    /// The term, leader and index of the replica's last log entry. The replica with the greatest is
    /// the best to rebuild from.
    pub last: Option<[u64; 3]>,
    pub last_time: Option<Time>,
    /// The group's voters: one set, or two during a change of members. An election needs a majority of each.
    pub voters: Vec<Vec<Replica>>,
    /// Whether the replica's store has lost synced writes, which keeps the replica from voting.
    pub in_doubt: bool,
}

/// A group without a majority.
#[derive(Debug, PartialEq, Eq)]
pub struct Loss {
    pub group: GroupId,
    pub best: Option<Survivor>,
    /// The nodes that hold a replica of the group and do not answer.
    pub missing: Vec<NodeId>,
}

impl Survey {
    /// Describes the group's loss, or returns `None` if it could still elect a leader. `placement`
    /// is `None` for the catalog.
    pub fn loss(&self, group: GroupId, placement: Option<&Placement>) -> Option<Loss> {
        let is_placed =
            |replica: Replica| placement.is_none_or(|placement| placement.all().any(|r| r == replica));
        let of_group = || self.survivors.iter().filter(|one| one.group == group);
        let best =
            of_group().filter(|one| is_placed(one.replica) && one.last.is_some()).max_by_key(|one| one.last);
        let answers = |replica: &Replica| self.answering.contains(&replica.node);
        let in_doubt = |replica: &Replica| of_group().any(|one| one.in_doubt && one.replica == *replica);
        let has_majority = |voters: &Vec<Replica>| {
            voters.iter().filter(|voter| answers(voter) && !in_doubt(voter)).count() > voters.len() / 2
        };
        let can_elect = match (best, placement) {
            (Some(best), _) => best.voters.iter().all(has_majority),
            (None, Some(placement)) => {
                placement.phase == Phase::Founding && has_majority(&placement.replicas)
            }
            (None, None) => false,
        };
        let members =
            best.iter().flat_map(|best| best.voters.concat()).chain(placement.iter().flat_map(|p| p.all()));
        let missing = members.filter(|replica| !answers(replica)).map(|replica| replica.node).collect();
        (!can_elect).then(|| Loss { group, best: best.cloned(), missing })
    }
}

#[cfg(test)]
mod tests {
    use millrace_format::ReplicaId;

    use super::*;

    fn replica(number: u64) -> Replica {
        Replica { id: ReplicaId(number), node: NodeId(number) }
    }

    /// The loss of a group of three replicas, in which a higher node id has a longer log.
    fn loss(answering: &[u64], in_doubt: Option<u64>) -> Option<(Replica, Vec<NodeId>)> {
        let survivor = |&number: &u64| Survivor {
            group: GroupId::CATALOG,
            replica: replica(number),
            last: Some([1, 1, number]),
            last_time: None,
            voters: vec![(1..=3).map(replica).collect()],
            in_doubt: in_doubt == Some(number),
        };
        let survey = Survey {
            answering: answering.iter().copied().map(NodeId).collect(),
            survivors: answering.iter().map(survivor).collect(),
        };
        survey.loss(GroupId::CATALOG, None).map(|loss| (loss.best.unwrap().replica, loss.missing))
    }

    #[test]
    fn a_group_is_lost_without_a_majority_that_answers_and_may_vote() {
        assert_eq!(loss(&[1, 2], None), None);
        assert_eq!(loss(&[1], None), Some((replica(1), vec![NodeId(2), NodeId(3)])));
        assert_eq!(loss(&[1, 2], Some(1)), Some((replica(2), vec![NodeId(3)])));
    }
}
