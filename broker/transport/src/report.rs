//! What nodes tell each other of themselves. None of it is stored, so it needs no majority.

use std::{collections::BTreeMap, sync::Arc};

use millrace_api::{PartitionId, TopicId};
use millrace_format::{GroupId, NodeId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report<D> {
    /// Rises with every change. The first is 1.
    pub serial: u64,
    /// Where clients reach the node.
    pub address: String,
    pub ready: bool,
    pub stopping: bool,
    /// Bytes that this node can still accept before its disk reserve. An estimate.
    pub spare_bytes: u64,
    /// The groups that it leads, in order, each with its Raft term.
    pub leads: Vec<(GroupId, u64)>,
    /// For some of those groups, what the layers above want other nodes to know.
    pub details: BTreeMap<GroupId, D>,
}

/// The latest report of this node and of every node that is in contact, at one moment.
#[derive(Clone)]
pub struct Reports<D>(pub BTreeMap<NodeId, Arc<Report<D>>>);

impl<D> Report<D> {
    pub(crate) fn first(address: String) -> Self {
        let (leads, details) = Default::default();
        Self { serial: 1, address, ready: false, stopping: false, spare_bytes: 0, leads, details }
    }
}

impl<D> Reports<D> {
    /// Of the nodes that say they lead the group, the one with the latest term.
    pub fn leader(&self, group: GroupId) -> Option<NodeId> {
        let term_and_node = |(node, report): (&NodeId, &Arc<Report<D>>)| {
            let index = report.leads.binary_search_by_key(&group, |(group, _)| *group).ok()?;
            Some((report.leads[index].1, *node))
        };
        self.0.iter().filter_map(term_and_node).max().map(|(_, node)| node)
    }

    /// Whether the same nodes are in contact, are ready, and lead the same groups.
    pub fn has_same_roles(&self, other: &Self) -> bool {
        let is_same = |(one, other): (&Arc<Report<D>>, &Arc<Report<D>>)| {
            Arc::ptr_eq(one, other) || (one.ready, &one.leads) == (other.ready, &other.leads)
        };
        self.0.keys().eq(other.0.keys()) && self.0.values().zip(other.0.values()).all(is_same)
    }

    /// Where clients reach the group's leader. Empty while there is none.
    pub fn leader_address(&self, group: GroupId) -> String {
        self.leader(group).map(|node| self.0[&node].address.clone()).unwrap_or_default()
    }

    /// What the leaders of a topic's partitions say of them.
    pub fn details(&self, topic: TopicId) -> BTreeMap<PartitionId, D>
    where
        D: Clone,
    {
        let all = self.0.values().flat_map(|report| report.details.range(GroupId::of(topic)));
        all.map(|(group, details)| (group.partition, details.clone())).collect()
    }
}
