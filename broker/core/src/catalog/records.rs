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
    /// Where clients reach it, as `host:port`.
    pub address: String,
    /// Where other nodes do. Empty if it has no peers.
    pub peer_address: String,
    pub pool: String,
    /// How many nodes its pool is meant to have, at least.
    pub pool_size: u32,
    /// These two are empty where they are not known.
    pub zone: String,
    pub host: String,
    /// The newest format that it reads.
    pub format: u8,
    pub state: NodeState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeState {
    #[default]
    Active,
    Draining,
    /// A node with an empty volume has taken its address.
    Replaced,
    /// A recovery gave it up. What it holds may contradict the cluster, so it may never return.
    Lost,
}

impl NodeState {
    pub fn is_member(self) -> bool {
        matches!(self, Self::Active | Self::Draining)
    }
}

/// What a pool has been declared to be. Brokers make up a pool whether or not it has.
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
    /// The configuration asks for routes that no change has begun to bring.
    pub unmet: bool,
    pub history: History,
    /// By id.
    pub partitions: Vec<Placement>,
    /// Ids are never reused.
    pub next_partition: PartitionId,
    /// The last partitions to have been removed, each with the offset at which it ended.
    pub ended: BTreeMap<PartitionId, Offset>,
    /// Deleted, with its data kept.
    pub retained: bool,
    pub step: Step,
    /// The last step that every partition in use has taken.
    pub confirmed: Step,
    /// In partitions that are gone.
    #[serde(with = "format2::field")]
    pub unmatched_dropped: u64,
    /// The step at which its schemas last changed, or 0.
    #[serde(with = "format2::field")]
    pub schemas_step: Step,
    /// Set while it is hidden.
    #[serde(with = "format2::field")]
    pub restoring: Option<Box<Restoring>>,
    /// The topics that it was restored from, oldest first.
    #[serde(with = "format2::field")]
    pub origins: Vec<Origin>,
    /// When its routes last changed.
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
    /// False for a partition whose tier is gone.
    pub fn names_pool_of(&self, placement: &Placement) -> bool {
        placement.home.tier.as_ref().is_none_or(|tier| self.config.pool_of(tier).is_some())
    }

    /// The partitions that may hold messages.
    pub fn in_use(&self) -> impl Iterator<Item = &Placement> {
        self.partitions.iter().filter(|placement| placement.stage != Stage::Prepared)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// It is part of a change under way, and has never taken a message.
    Prepared,
    Open,
    /// No route has led to it since then.
    Sealed(Time),
}

/// Where a partition lives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub id: PartitionId,
    pub home: Home,
    pub stage: Stage,
    pub pool: String,
    /// How many replicas it is meant to have.
    pub factor: u32,
    /// The voters that it has or is moving to. The first should lead.
    pub replicas: Vec<Replica>,
    /// Earlier replicas, which its group may need until the move is done.
    pub leaving: Vec<Replica>,
    pub version: PlacementVersion,
    pub phase: Phase,
    /// Where its log begins.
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

    /// Those that are leaving too.
    pub fn all(&self) -> impl Iterator<Item = Replica> {
        self.replicas.iter().chain(&self.leaving).copied()
    }

    /// A node has at most one.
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
    /// Set once it is deleted: it keeps its position until then.
    pub retained_until: Option<Time>,
    /// Those that have been asked for and wait, first to last.
    pub seeks: Vec<Seek>,
    pub generation: Generation,
    /// The seek that began this generation.
    pub sought: Option<Seek>,
    /// The hashes of the ids of all the replays that it has ever had.
    pub replays: BTreeSet<u64>,
    /// What had been removed in partitions that are gone.
    pub removed: u64,
    #[serde(with = "format2::field")]
    pub causes: Causes,
    #[serde(with = "format2::field")]
    pub paused_tenants: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seek {
    /// Makes a retry seek once.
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
