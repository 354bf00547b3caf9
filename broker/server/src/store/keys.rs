//! How RocksDB's keys are divided among Raft groups. This is part of the stored format.

use std::{fmt, ops::RangeInclusive};

use millrace_api::{PartitionId, TopicId};
use millrace_core::tables::Table;
use serde::{Deserialize, Serialize};

/// The key, within a group, at which the Raft column says which of the group's replicas this is.
pub const REPLICA: &[u8] = b"i";

/// A column family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// What belongs to the node and to no group.
    Node,
    /// Raft logs and votes.
    Raft,
    Table(Table),
}

impl Column {
    pub const ALL: [Self; 5] = [
        Self::Node,
        Self::Raft,
        Self::Table(Table::State),
        Self::Table(Table::Attributes),
        Self::Table(Table::Data),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Node => rocksdb::DEFAULT_COLUMN_FAMILY_NAME,
            Self::Raft => "raft",
            Self::Table(Table::State) => "state",
            Self::Table(Table::Attributes) => "attributes",
            Self::Table(Table::Data) => "data",
        }
    }
}

/// A Raft group: a partition, or the catalog, which has the topic id that no topic has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId {
    pub topic: TopicId,
    pub partition: PartitionId,
}

impl GroupId {
    pub const CATALOG: Self = Self { topic: TopicId(0), partition: PartitionId(0) };
    /// The keys of erasure, which are in a store of their own.
    pub const KEY_STORE: Self = Self { topic: millrace_core::catalog::KEY_STORE, partition: PartitionId(0) };
    pub(super) const PREFIX_BYTES: usize = 12;

    /// All of a topic's partitions.
    pub fn of(topic: TopicId) -> RangeInclusive<Self> {
        Self { topic, partition: PartitionId(0) }..=Self { topic, partition: PartitionId(u32::MAX) }
    }

    /// The group's own key `rest`.
    pub fn key(self, rest: &[u8]) -> Vec<u8> {
        [&self.topic.0.to_be_bytes()[..], &self.partition.0.to_be_bytes(), rest].concat()
    }

    /// The group that `key` belongs to.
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
