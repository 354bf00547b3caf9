//! What this crate needs from the layer above it.

use std::{fmt, marker::PhantomData};

use millrace_format::{
    GroupId, ReplicaId, StorageError,
    tables::{Changes, Tables},
};
use millrace_transport::Protocol;
use openraft::{
    ChangeMembers, EntryPayload, RaftTypeConfig,
    impls::{BoxedErrorSource, InlineBatch, ProgressResponder},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Answer, Call,
    runtime::Runtime,
    stored::{LeaderId, Proposal, RaftEntry, RaftMembers, RaftVote},
};

/// The commands that groups replicate, and how Raft's calls travel in the protocol between nodes.
pub trait Application: Protocol {
    type Command: Clone + fmt::Debug + Serialize + DeserializeOwned + Send + Sync + 'static;
    /// What applying a command tells its proposer. Raft's own entries give the default.
    type Reply: Default + fmt::Debug + Send + Sync + 'static;

    /// A command that no [`Machine`] sees. Once it is applied, so is every entry that was proposed before it.
    fn barrier() -> Self::Command;

    fn is_barrier(command: &Self::Command) -> bool;

    /// Whether applying the command takes the processor no more than about a millisecond.
    fn is_brief(_command: &Self::Command) -> bool {
        false
    }

    /// Whether the command raises the cluster's format, and may therefore be in a higher one.
    fn raises_format(command: &Self::Command) -> bool;

    /// The request that the other node passes to [`Raft::answer`](crate::Raft::answer).
    fn raft_request(group: GroupId, to: ReplicaId, call: Call<Self::Command>) -> Self::Request;

    fn raft_answer_in(response: Self::Response) -> Option<Answer>;
}

/// The state that one group replicates. Its methods are called in order, on a thread that may block.
pub trait Machine<A: Application>: Send + Sync + 'static {
    /// Rebuilds the machine's state from the stored rows. Called at the start, and after a snapshot is installed.
    fn load(&self, tables: &dyn Tables) -> Result<(), StorageError>;

    /// Applies one committed proposal. The keys of the changed rows must start with a lowercase letter, because this
    /// crate's own rows use capitals.
    fn apply(
        &self,
        proposal: Proposal<A::Command>,
        tables: &dyn Tables,
    ) -> Result<(A::Reply, Changes), StorageError>;

    /// Called once the changes of every applied proposal can be read from the store.
    fn written(&self);
}

/// openraft's types for an application. Its "node id" is a [`ReplicaId`], and its "node" the id of that replica's
/// node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Types<A>(PhantomData<A>);

impl<A: Application> RaftTypeConfig for Types<A> {
    type D = Proposal<A::Command>;
    type R = A::Reply;
    type NodeId = u64;
    type Node = u64;
    type Term = u64;
    type LeaderId = LeaderId;
    type Vote = RaftVote;
    type Membership = RaftMembers;
    type MembershipEdit = ChangeMembers<u64, u64>;
    type Payload = EntryPayload<Self::D, RaftMembers>;
    type Entry = RaftEntry<A::Command>;
    type AsyncRuntime = Runtime;
    type Responder<T: Send + 'static> = ProgressResponder<Self, T>;
    type Batch<T: Send + 'static> = InlineBatch<T>;
    type ErrorSource = BoxedErrorSource;
}
