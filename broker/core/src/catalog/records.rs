//! What the catalog stores.

use std::collections::{BTreeMap, BTreeSet};

use millrace_api::{
    Name, Offset, PartitionId, SubscriptionId, Time, TopicId,
    proto::{
        admin::{GroupConfig, PoolConfig, SchemaConfig, SubscriptionConfig, TopicConfig},
        broker::{self, Routes},
    },
};
use millrace_format::{NodeId, Replica};
use serde::{Deserialize, Serialize};

use super::RestoreId;
use crate::{
    codec::{format2, protobuf},
    history::{History, Home},
    partition::{Causes, Generation, Position, Renumbering, Step},
};

millrace_api::number! {
    /// Names one choice of a partition's replicas. A later one is greater.
    PlacementVersion(u64)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    /// Where clients reach the node, as `host:port`.
    pub address: String,
    /// Where other nodes reach the node. Empty if it has no peers.
    pub peer_address: String,
    pub pool: String,
    /// How many nodes the node's pool is meant to have, at least.
    pub pool_size: u32,
    /// Like `host`, empty if it is not known.
    pub zone: String,
    pub host: String,
    /// The newest format that the node reads.
    pub format: u8,
    pub state: NodeState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeState {
    #[default]
    Active,
    Draining,
    /// A node with an empty volume has taken this node's address.
    Replaced,
    /// A recovery gave the node up. Its data may contradict the cluster's, so it must never return.
    Lost,
}

impl NodeState {
    pub fn is_member(self) -> bool {
        matches!(self, Self::Active | Self::Draining)
    }
}

/// A pool's declared settings. Brokers make up a pool even if it was never declared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    #[serde(with = "protobuf")]
    pub config: PoolConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Name,
    #[serde(with = "protobuf")]
    pub config: TopicConfig,
    #[serde(with = "protobuf")]
    pub routes: Routes,
    /// The routes of a change that has not come to Close yet.
    pub prepared: Option<Prepared>,
    /// Whether the configuration asks for other routes, and the change to them has yet to begin.
    pub unmet: bool,
    pub history: History,
    /// Sorted by id.
    pub partitions: Vec<Placement>,
    /// The id of the next partition to be created. Ids are never reused.
    pub next_partition: PartitionId,
    /// The last partitions to have been removed, each with the offset at which it ended.
    pub ended: BTreeMap<PartitionId, Offset>,
    /// Deleted, with its data kept.
    pub retained: bool,
    pub step: Step,
    /// The last step that every partition in use has taken.
    pub confirmed: Step,
    /// The unmatched messages that partitions had dropped before they were removed.
    #[serde(with = "format2::field")]
    pub unmatched_dropped: u64,
    /// The step at which the topic's schemas last changed, or 0.
    #[serde(with = "format2::field")]
    pub schemas_step: Step,
    /// Set while the topic is hidden for a restore.
    #[serde(with = "format2::field")]
    pub restoring: Option<Box<Restoring>>,
    /// The topics that this one was restored from, oldest first.
    #[serde(with = "format2::field")]
    pub origins: Vec<Origin>,
    /// When the routes last changed. Format 1 does not store that.
    #[serde(with = "format2::field")]
    pub rerouted_at: Option<Time>,
}

/// What a hidden topic brings into the catalog when its restore is complete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restoring {
    pub id: RestoreId,
    pub name: Name,
    pub renumbering: Renumbering,
    pub subscriptions: Vec<Subscription>,
    pub schemas: Vec<Schema>,
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin(#[serde(with = "protobuf")] pub broker::Origin);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prepared(#[serde(with = "protobuf")] pub Routes);

impl Topic {
    /// Whether the configuration still says which pool the partition belongs in. False once the partition's
    /// tier is gone.
    pub fn names_pool_of(&self, placement: &Placement) -> bool {
        placement.home.tier.as_ref().is_none_or(|tier| self.config.pool_of(tier).is_some())
    }

    /// The partitions that may hold messages.
    pub fn in_use(&self) -> impl Iterator<Item = &Placement> {
        self.partitions.iter().filter(|placement| placement.stage != Stage::Prepared)
    }

    /// The lowest id that may still come into use.
    pub fn first_unused(&self) -> PartitionId {
        let prepared = self.partitions.iter().filter(|placement| placement.stage == Stage::Prepared);
        prepared.map(|placement| placement.id).min().unwrap_or(self.next_partition)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// The partition is part of a change under way, and has never taken a message.
    Prepared,
    Open,
    /// No route has led to the partition since this time.
    Sealed(Time),
}

/// Where a partition lives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub id: PartitionId,
    pub home: Home,
    pub stage: Stage,
    pub pool: String,
    /// How many replicas the partition is meant to have.
    pub factor: u32,
    /// The voters that the partition has or is moving to. The first should lead.
    pub replicas: Vec<Replica>,
    /// Earlier replicas, which the Raft group may need until the move is done.
    pub leaving: Vec<Replica>,
    pub version: PlacementVersion,
    pub phase: Phase,
    /// Where the partition's log begins.
    pub first_offset: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Each of the replicas begins the group, with all of them as its voters.
    Founding,
    Settled,
    Moving,
}

impl Placement {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().map(|replica| replica.node)
    }

    /// Every replica, including those that are leaving.
    pub fn all(&self) -> impl Iterator<Item = Replica> {
        self.replicas.iter().chain(&self.leaving).copied()
    }

    /// The replica on `node`. A node has at most one.
    pub fn on(&self, node: NodeId) -> Option<Replica> {
        self.all().find(|replica| replica.node == node)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub id: SubscriptionId,
    pub name: Name,
    pub topic: TopicId,
    #[serde(with = "protobuf")]
    pub config: SubscriptionConfig,
    /// Set once the subscription is deleted: the time until which it keeps its position.
    pub retained_until: Option<Time>,
    /// The seeks that wait for leases to end, oldest first.
    pub seeks: Vec<Seek>,
    pub generation: Generation,
    /// The seek that began this generation.
    pub sought: Option<Seek>,
    /// The hashes of every replay id that the subscription has had.
    pub replays: BTreeSet<u64>,
    /// The messages that partitions had counted as removed before they were removed themselves.
    pub removed: u64,
    #[serde(with = "format2::field")]
    pub causes: Causes,
    #[serde(with = "format2::field")]
    pub paused_tenants: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seek {
    /// Identifies the request, so that a retry does not seek again.
    pub id: u64,
    pub to: Position,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: Name,
    #[serde(with = "protobuf")]
    pub config: GroupConfig,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub name: Name,
    pub topic: TopicId,
    #[serde(with = "protobuf")]
    pub config: SchemaConfig,
}
