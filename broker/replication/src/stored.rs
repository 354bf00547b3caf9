//! Raft's values in a format of our own, so that a new openraft cannot change what is on disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Debug},
};

use millrace_api::Time;
use millrace_format::{Replica, StorageError};
use openraft::EntryPayload;
use serde::{Deserialize, Serialize};

// openraft's own types, which are never stored or sent.
pub(crate) type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, u64>;
pub(crate) type RaftLogId = openraft::LogId<LeaderId>;
pub(crate) type RaftVote = openraft::impls::Vote<LeaderId>;
pub(crate) type RaftMembers = openraft::Membership<u64, u64>;
pub(crate) type RaftEntry<C> = openraft::Entry<LeaderId, EntryPayload<Proposal<C>, RaftMembers>>;
pub(crate) type RaftMembership = openraft::StoredMembership<LeaderId, RaftMembers>;
pub(crate) type SnapshotMeta = openraft::storage::SnapshotMeta<LeaderId, RaftMembers>;
/// A snapshot without data: a transfer reads the rows from the store when it begins.
pub(crate) type RaftSnapshot = openraft::storage::Snapshot<LeaderId, RaftMembers, ()>;

/// A command, with the time on its proposer's clock. Replicas apply the command by this time, never by their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal<C> {
    pub time: Time,
    pub command: C,
}

impl<C> fmt::Display for Proposal<C> {
    /// Omits the command, because it may hold user data and this text is logged.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a command of {}", self.time)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogId {
    pub term: u64,
    pub leader: u64,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    term: u64,
    leader: u64,
    committed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry<C> {
    id: LogId,
    payload: Payload<C>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Payload<C> {
    Blank,
    Proposal(Proposal<C>),
    Members(Members),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Members {
    /// The voters' replica ids: one set, or two during a change of members.
    voters: Vec<BTreeSet<u64>>,
    /// The node id for each replica id, learners included.
    nodes: BTreeMap<u64, u64>,
}

/// A group's members, and the entry that made them so.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    since: Option<LogId>,
    members: Members,
}

/// The last entry that a group's state includes, and the members as of that entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub applied: Option<LogId>,
    pub membership: Option<Membership>,
}

impl From<RaftLogId> for LogId {
    fn from(id: RaftLogId) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<LogId> for RaftLogId {
    fn from(id: LogId) -> Self {
        Self::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
    }
}

impl From<RaftVote> for Vote {
    fn from(vote: RaftVote) -> Self {
        Self { term: vote.leader_id.term, leader: vote.leader_id.node_id, committed: vote.committed }
    }
}

impl From<Vote> for RaftVote {
    fn from(vote: Vote) -> Self {
        if vote.committed {
            Self::new_committed(vote.term, vote.leader)
        } else {
            Self::new(vote.term, vote.leader)
        }
    }
}

impl<C: Debug + Send + Sync + 'static> From<RaftEntry<C>> for Entry<C> {
    fn from(entry: RaftEntry<C>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(proposal) => Payload::Proposal(proposal),
            EntryPayload::Membership(membership) => Payload::Members((&membership).into()),
        };
        Self { id: entry.log_id.into(), payload }
    }
}

impl<C: Debug + Send + Sync + 'static> Entry<C> {
    /// An entry that makes `voters` all of the group's members.
    pub fn of_voters(id: LogId, voters: &[Replica]) -> Self {
        let nodes: BTreeMap<_, _> = voters.iter().map(|voter| (voter.id.0, voter.node.0)).collect();
        Self {
            id,
            payload: Payload::Members(Members { voters: vec![nodes.keys().copied().collect()], nodes }),
        }
    }

    pub(crate) fn into_raft(self) -> Result<RaftEntry<C>, StorageError> {
        let payload = match self.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Proposal(proposal) => EntryPayload::Normal(proposal),
            Payload::Members(members) => EntryPayload::Membership(members.try_into()?),
        };
        Ok(RaftEntry { log_id: self.id.into(), payload })
    }
}

impl From<&RaftMembers> for Members {
    fn from(membership: &RaftMembers) -> Self {
        Self {
            voters: membership.get_joint_config().clone(),
            nodes: membership.nodes().map(|(id, node)| (*id, *node)).collect(),
        }
    }
}

impl TryFrom<Members> for RaftMembers {
    type Error = StorageError;

    fn try_from(members: Members) -> Result<Self, StorageError> {
        if members.voters.is_empty() {
            return Ok(Self::default());
        }
        Self::new(members.voters, members.nodes)
            .map_err(|error| StorageError::Damaged(format!("a membership: {error}")))
    }
}

impl From<&RaftMembership> for Membership {
    fn from(stored: &RaftMembership) -> Self {
        Self { since: stored.log_id().map(Into::into), members: stored.membership().into() }
    }
}

impl TryFrom<Membership> for RaftMembership {
    type Error = StorageError;

    fn try_from(membership: Membership) -> Result<Self, StorageError> {
        Ok(Self::new(membership.since.map(Into::into), membership.members.try_into()?))
    }
}

impl From<&SnapshotMeta> for Mark {
    fn from(meta: &SnapshotMeta) -> Self {
        Self { applied: meta.last_log_id.map(Into::into), membership: Some((&meta.last_membership).into()) }
    }
}

impl TryFrom<Mark> for SnapshotMeta {
    type Error = StorageError;

    fn try_from(mark: Mark) -> Result<Self, StorageError> {
        let membership = mark.membership.map(TryInto::try_into).transpose()?;
        Ok(Self {
            last_log_id: mark.applied.map(Into::into),
            last_membership: membership.unwrap_or_default(),
        })
    }
}
