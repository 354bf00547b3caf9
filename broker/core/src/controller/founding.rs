//! How a node with an empty volume comes to belong to a cluster.
//!
//! Only the first of the default pool's peers founds a cluster, and only once all of them have said that they have
//! none. So a node that has lost its volume never founds a second cluster beside the one that it was in.

use millrace_api::DEFAULT_POOL;
use millrace_format::{ClusterId, NodeId};

/// A node that belongs to no cluster.
#[derive(Clone, Debug)]
pub struct Newcomer<'a> {
    pub id: NodeId,
    pub pool: &'a str,
    /// The cluster named by `--cluster-id`. With it, the node joins no other cluster and never founds one.
    pub given: Option<ClusterId>,
    /// The cluster of the last node that greeted this one.
    pub invitation: Option<ClusterId>,
}

/// What a node at one of the `--peers` answered.
#[derive(Clone, Copy, Debug)]
pub struct Greeting {
    pub node: NodeId,
    pub cluster: Option<ClusterId>,
    /// Whether the peer's `--peers` begin with the same address as the newcomer's.
    pub same_founder: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Join(ClusterId),
    Found,
    /// Holds what the node waits for, worded to follow "waiting for".
    Wait(String),
}

impl Newcomer<'_> {
    /// `peers` has each address of `--peers` in order, with its answer or why there was none.
    pub fn decide(&self, peers: &[(&str, Result<Greeting, String>)]) -> Decision {
        let greetings = || peers.iter().filter_map(|(_, answer)| answer.as_ref().ok());
        // A cluster's last surviving node may not be in `--peers`. Only `--cluster-id` tells its invitation from that
        // of a foreign cluster.
        let invitation = self.invitation.filter(|_| self.given.is_some());
        let mut clusters = greetings().filter_map(|greeting| greeting.cluster).chain(invitation);
        if let Some(cluster) = clusters.find(|found| self.given.is_none_or(|given| given == *found)) {
            return Decision::Join(cluster);
        }
        let silent = peers.iter().find_map(|(address, answer)| Some((address, answer.as_ref().err()?)));
        Decision::Wait(match (silent, self.given, peers.first()) {
            (Some((address, error)), ..) => format!("the peer {address} to answer ({error})"),
            (None, Some(given), _) => {
                format!(
                    "a broker of the cluster {given}; if all of their volumes are lost, run `millrace recover`"
                )
            }
            _ if greetings().any(|greeting| !greeting.same_founder) => {
                "all brokers to name the same one first in --peers, as they now do not".into()
            }
            (.., None) => return Decision::Found,
            (.., Some((_, Ok(first)))) if first.node == self.id && self.pool == DEFAULT_POOL => {
                return Decision::Found;
            }
            (.., Some((first, _))) => {
                format!("the peer {first} to found the cluster, as the first of the default pool")
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLUSTER: ClusterId = ClusterId(7);

    fn newcomer(id: u64) -> Newcomer<'static> {
        Newcomer { id: NodeId(id), pool: DEFAULT_POOL, given: None, invitation: None }
    }

    fn peer(id: u64, cluster: Option<ClusterId>) -> (&'static str, Result<Greeting, String>) {
        ("peer:1", Ok(Greeting { node: NodeId(id), cluster, same_founder: true }))
    }

    #[test]
    fn only_the_first_peer_founds_and_only_once_all_have_answered() {
        let empty = [peer(1, None), peer(2, None)];
        assert_eq!(newcomer(1).decide(&empty), Decision::Found);
        assert_eq!(newcomer(1).decide(&[]), Decision::Found);
        assert!(matches!(newcomer(2).decide(&empty), Decision::Wait(_)));
        assert!(matches!(
            newcomer(1).decide(&[peer(1, None), ("peer:2", Err("refused".into()))]),
            Decision::Wait(_)
        ));
        assert_eq!(newcomer(1).decide(&[peer(1, None), peer(2, Some(CLUSTER))]), Decision::Join(CLUSTER));
    }

    #[test]
    fn a_node_that_is_given_a_cluster_joins_no_other_and_founds_none() {
        let given = Newcomer { given: Some(CLUSTER), ..newcomer(1) };
        assert!(matches!(given.decide(&[peer(1, None), peer(2, Some(ClusterId(8)))]), Decision::Wait(_)));
        let invited = Newcomer { invitation: Some(CLUSTER), ..given };
        assert_eq!(invited.decide(&[peer(1, None)]), Decision::Join(CLUSTER));
        assert_eq!(Newcomer { given: None, ..invited }.decide(&[peer(1, None)]), Decision::Found);
    }
}
