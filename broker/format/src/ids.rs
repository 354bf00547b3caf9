//! The ids that brokers store and exchange.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use millrace_api::{PartitionId, TopicId};
use serde::{Deserialize, Serialize};

/// Minted when a cluster is founded, and checked on every connection between its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterId(pub u64);

millrace_api::number! {
    /// Minted at random with a node's volume: an empty volume is a new node.
    NodeId(u64)
}
millrace_api::number! {
    /// A replica's id in its Raft group. Never reused.
    ReplicaId(u64)
}

/// One member of a Raft group, and the node that it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    pub id: ReplicaId,
    pub node: NodeId,
}

/// A Raft group: a partition, or the catalog, which has the topic id that no topic has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId {
    pub topic: TopicId,
    pub partition: PartitionId,
}

impl GroupId {
    pub const CATALOG: Self = Self { topic: TopicId(0), partition: PartitionId(0) };
    /// The partition that holds the erasure keys. No caller can name its topic.
    pub const KEY_STORE: Self = Self { topic: TopicId(u64::MAX), partition: PartitionId(0) };
    /// The length of what [`Self::key`] puts in front.
    pub const PREFIX_BYTES: usize = 12;

    /// The range of all of a topic's partitions.
    pub fn of(topic: TopicId) -> RangeInclusive<Self> {
        Self { topic, partition: PartitionId(0) }..=Self { topic, partition: PartitionId(u32::MAX) }
    }

    /// The key under which a store that all groups share holds this group's row `row`.
    pub fn key(self, row: &[u8]) -> Vec<u8> {
        [&self.topic.0.to_be_bytes()[..], &self.partition.0.to_be_bytes(), row].concat()
    }

    /// The group that a store's `key` belongs to.
    pub fn of_key(key: &[u8]) -> Option<Self> {
        let (topic, rest) = key.split_first_chunk()?;
        Some(Self {
            topic: TopicId(u64::from_be_bytes(*topic)),
            partition: PartitionId(u32::from_be_bytes(*rest.first_chunk()?)),
        })
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::KEY_STORE => f.write_str("the partition of erasure keys"),
            Self::CATALOG => f.write_str("the catalog"),
            Self { topic, partition } => write!(f, "partition {partition} of topic #{topic}"),
        }
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for ClusterId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
        id.map(Self).ok_or("a cluster's id is 16 hexadecimal digits, as `millrace nodes` shows it")
    }
}
