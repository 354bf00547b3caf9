//! What nodes say to each other. These types are encoded like stored ones, and change by the same rules.

use std::collections::BTreeMap;

use millrace_api::{
    Epoch, Error, ErrorKind, Format, PartitionId, SubscriptionId, TopicId, proto::admin::Load,
};
use millrace_core::{
    catalog::{self, NodeId, Replica, ReplicaId},
    clock::Reading,
    codec::format2,
    dispatch::{Clearance, Question},
    partition,
    retention::Profile,
};
use serde::{Deserialize, Serialize};

use crate::{
    partition::{Census, KeptAnswer, KeptRequest, Notice},
    raft,
    store::GroupId,
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Raft {
        group: GroupId,
        to: ReplicaId,
        call: raft::Call,
    },
    /// Answered once the node's report has another serial.
    Report {
        seen: u64,
    },
    /// For the catalog's leader, to which any node passes it on.
    Propose(catalog::Command),
    /// Asks the catalog's leader how far its log is committed.
    CatalogIndex,
    Configure {
        group: GroupId,
        config: Box<partition::Config>,
    },
    /// Asks what the node has of each group.
    Survey,
    /// Makes a replica its group's only voter.
    TakeOver {
        group: GroupId,
        replica: Replica,
    },
    /// Fails while the subscription has a lease out.
    IsQuiet {
        group: GroupId,
        subscription: SubscriptionId,
    },
    Notice(Notice),
    Clearance {
        topic: TopicId,
        question: Question,
    },
    /// Fails unless the partition's routes are of this epoch.
    PartitionSummary {
        group: GroupId,
        epoch: Epoch,
    },
    /// Asks for the loads of the partitions that the node leads, of each subscription's groups with a tier.
    Loads(Vec<(TopicId, SubscriptionId, String)>),
    /// Asks which nodes have not caught up in the groups that the node leads.
    Laggards,
    /// Asks where the messages with these identities were stored, before the Close of `epoch`.
    Originals {
        group: GroupId,
        epoch: Epoch,
        identities: Vec<millrace_api::Digest>,
    },
    FetchKeys(crate::erasure::key_store::Fetch),
    ForgetKey(TopicId, millrace_api::Digest),
    /// Fails until the node has run a release that reads this format for its `--finalize-after`.
    #[serde(with = "format2::variant")]
    IsDueToFinalize(Format),
    /// The cluster has been finalized. Answered once the node's directory says so.
    #[serde(with = "format2::variant")]
    RaiseFormat(Format),
    #[serde(with = "format2::variant")]
    Time(()),
    /// Like a `Notice` that asks what is out, with an answer that says which partitions it covers.
    #[serde(with = "format2::variant")]
    Census(Notice),
    /// For a partition's leader.
    #[serde(with = "format2::variant")]
    Kept((GroupId, KeptRequest)),
}

impl Request {
    /// Whether it may have had its effect although it failed.
    pub fn has_effect(&self) -> bool {
        matches!(
            self,
            Self::Propose(_) | Self::Configure { .. } | Self::TakeOver { .. } | Self::ForgetKey(..)
        )
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Done,
    /// With whether trying again can help. If so, it is not known whether the request had its effect.
    Failed(bool, String),
    Raft(raft::Answer),
    Report(Report),
    Index(u64),
    Survey(Vec<raft::Remains>),
    Held(Vec<u32>),
    Clearance(Clearance),
    PartitionSummary(partition::PartitionSummary),
    /// In the order of the request.
    Loads(Vec<Vec<PartitionLoad>>),
    /// Each once for every such group.
    Laggards(Vec<NodeId>),
    Originals(Vec<Option<partition::Original>>),
    Keys(crate::erasure::key_store::Fetched),
    /// With whether there was a key.
    Forgotten(bool),
    #[serde(with = "format2::variant")]
    Time(Reading),
    #[serde(with = "format2::variant")]
    Census(Census),
    #[serde(with = "format2::variant")]
    Kept(KeptAnswer),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PartitionLoad(pub PartitionId, #[serde(with = "millrace_core::codec::protobuf")] pub Load);

/// What a node tells all the others of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub serial: u64,
    pub address: String,
    pub ready: bool,
    pub stopping: bool,
    /// About how much more may be published to its disk.
    pub spare_bytes: u64,
    /// The groups that it leads, in order, each with the term.
    pub leads: Vec<(GroupId, u64)>,
    /// Of the partitions that it leads, those whose topic has a `maxBytes`.
    pub profiles: BTreeMap<GroupId, Profile>,
}

impl From<Error> for Response {
    fn from(error: Error) -> Self {
        Self::Failed(error.kind.is_transient(), error.message)
    }
}

impl Response {
    pub fn into_result(self) -> Result<Self, Error> {
        match self {
            Self::Failed(true, cause) => Err(ErrorKind::Unavailable.because(cause)),
            Self::Failed(false, cause) => Err(ErrorKind::Conflict.because(cause)),
            response => Ok(response),
        }
    }

    pub fn unexpected() -> Error {
        ErrorKind::Internal.because("a peer answered another question")
    }
}
