//! What the catalog can be told. Commands are stored in the Raft log.

use millrace_api::{Epoch, Format, Name, PartitionId, SubscriptionId, TopicId, proto::admin::Kind};
use serde::{Deserialize, Serialize};

use super::{Choices, Declared, Node, NodeId, PlacementVersion, Pool, Replica, RestoreChange, Seek};
use crate::{
    codec::format2,
    partition::{PartitionSummary, Step},
};

/// A command as the log holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub command: Command,
    /// From [`Catalog::decide`](super::Catalog::decide). `None` in a cluster of format 1.
    #[serde(with = "format2::field")]
    pub choices: Option<Choices>,
}

impl From<Command> for Entry {
    fn from(command: Command) -> Self {
        Self { command, choices: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// A node has started, perhaps at a new address.
    Register(Node),
    /// Takes all of the resources or none.
    Apply {
        resources: Vec<Declared>,
        /// The nodes that should get new partitions only for want of others. Only format 1 reads them.
        away: Vec<NodeId>,
    },
    Delete {
        #[serde(with = "kind")]
        kind: Kind,
        name: Name,
        /// Whether the data goes too. `None` leaves that to the policy that was last applied.
        purge: Option<bool>,
    },
    /// Every partition that the topic has in use has taken the step.
    Confirm {
        topic: TopicId,
        step: Step,
    },
    /// Ends the deleted subscriptions whose `retainFor` is over.
    Expire,
    Move(Vec<Move>),
    /// The partition's group has these voters and no other members.
    Moved {
        topic: TopicId,
        partition: PartitionId,
        version: PlacementVersion,
    },
    Drain {
        node: NodeId,
        drain: bool,
    },
    /// Drops the record of a node that has no replicas.
    Forget(NodeId),
    Recover(Recovery),
    Seek {
        subscription: SubscriptionId,
        seek: Seek,
    },
    /// As of the topic's `step`, the subscription is paused everywhere and has no lease out.
    Reset {
        subscription: SubscriptionId,
        step: Step,
    },
    /// The partitions that the topic's change of routes waits for have taken `step`.
    Advance {
        topic: TopicId,
        step: Step,
    },
    /// Drops what earlier changes of routes have left, and nothing needs any more.
    Tidy {
        topic: TopicId,
        /// The command does nothing unless the routes are still of this epoch.
        epoch: Epoch,
        /// No message of an earlier epoch is left.
        oldest: Epoch,
        /// Sealed partitions that hold nothing.
        empty: Vec<(PartitionId, PartitionSummary)>,
    },
    DeclarePool(Pool),
    ForgetPool(String),
    TrustTokenKeys(std::sync::Arc<str>),
    /// Raises the cluster's format.
    #[serde(with = "format2::variant")]
    Finalize(Format),
    #[serde(with = "format2::variant")]
    Pause(Pause),
    #[serde(with = "format2::variant")]
    Restore(RestoreChange),
}

/// Pauses or resumes one tenant of a subscription.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub subscription: SubscriptionId,
    pub tenant: String,
    pub paused: bool,
}

impl Command {
    /// Whether applying it can create partitions.
    pub fn may_place(&self) -> bool {
        match self {
            Self::Register(_)
            | Self::Apply { .. }
            | Self::Drain { .. }
            | Self::Recover(_)
            | Self::Advance { .. }
            | Self::Tidy { .. }
            | Self::Restore(_)
            | Self::DeclarePool(_) => true,
            Self::Delete { .. }
            | Self::Confirm { .. }
            | Self::Expire
            | Self::Move(_)
            | Self::Moved { .. }
            | Self::Forget(_)
            | Self::Seek { .. }
            | Self::Reset { .. }
            | Self::ForgetPool(_)
            | Self::TrustTokenKeys(_)
            | Self::Pause(_)
            | Self::Finalize(_) => false,
        }
    }
}

/// New nodes for a partition. The move is ignored unless the partition still has `version`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub topic: TopicId,
    pub partition: PartitionId,
    pub version: PlacementVersion,
    pub nodes: Vec<NodeId>,
}

/// What is given up after a loss of majorities.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    pub lost: Vec<NodeId>,
    /// Whether the catalog's own group was rebuilt.
    pub catalog: bool,
    /// The lost partitions, each with the replica to rebuild it from. Without one, the partition begins again, empty.
    pub partitions: Vec<(TopicId, PartitionId, Option<Replica>)>,
}

mod kind {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::Kind;

    pub fn serialize<S: Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i32(*kind as i32)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Kind, D::Error> {
        Kind::try_from(i32::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
