//! What nodes replicate and what they say to each other. These types are encoded like stored ones, and change by the
//! same rules: variants keep their order, and new ones go last.

use std::collections::{BTreeMap, BTreeSet};

use millrace_api::{
    Digest, Epoch, Error, ErrorKind, Format, PartitionId, Result, SubscriptionId, TenantHash, Time, TopicId,
    proto::admin::{Change, Load, SchemaConfig, SubscriptionConfig},
};
use millrace_core::{
    catalog,
    clock::Reading,
    dispatch::{Census, Clearance, Notice, Question},
    partition::{self, DataKey, Handover, Original, PartitionSummary, Redrive, Step, Turn},
    quota::{Holding, Meter},
    retention::Profile,
};
use millrace_format::{
    GroupId, NodeId, Replica, ReplicaId,
    codec::{format2, protobuf},
};
use millrace_replication::{Answer, Application, Call, Remains};
use millrace_transport::{FromResponse, Protocol};
use serde::{Deserialize, Serialize};

/// Names this file's types to the transport and to replication.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wire;

pub type Peers = millrace_transport::Peers<Wire>;
pub type Raft = millrace_replication::Raft<Wire>;
pub type Host = millrace_replication::Host<Wire>;
pub type Proposal = millrace_replication::Proposal<Command>;
/// A node's report. Its details are the retention profiles of the partitions whose topic has a `maxBytes`.
pub type Report = millrace_transport::Report<Profile>;
pub type Reports = millrace_transport::Reports<Profile>;

/// An entry of a group's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Catalog(catalog::Entry),
    Partition(partition::Command),
    Barrier,
}

/// What applying a [`Command`] tells its proposer.
#[derive(Debug, Default)]
pub enum Reply {
    #[default]
    None,
    Catalog(Result<Vec<Change>>),
    Partition(partition::Outcome),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Raft {
        group: GroupId,
        to: ReplicaId,
        call: Call<Command>,
    },
    /// Asks for the node's report. Answered once its serial differs from `seen`.
    Report {
        seen: u64,
    },
    /// Has the catalog's leader propose the command. A node that does not lead passes the request on.
    Propose(catalog::Command),
    /// Asks the catalog's leader how far its log is committed.
    CatalogIndex,
    Configure {
        group: GroupId,
        config: Box<partition::Config>,
    },
    /// Asks for the [`Remains`] of each replica on the node, for a recovery.
    Survey,
    /// Makes a replica its group's only voter.
    TakeOver {
        group: GroupId,
        replica: Replica,
    },
    /// Fails unless the subscription is paused in the partition and has no lease out.
    IsQuiet {
        group: GroupId,
        subscription: SubscriptionId,
    },
    Notice(Notice),
    Clearance {
        topic: TopicId,
        question: Question,
    },
    /// Asks for the partition's summary. Fails unless its routes are of `epoch`.
    PartitionSummary {
        group: GroupId,
        epoch: Epoch,
    },
    /// Asks for the load in each partition that the node leads, for each topic, subscription and tier listed.
    Loads(Vec<(TopicId, SubscriptionId, String)>),
    /// Asks which nodes have not caught up in the groups that the node leads.
    Laggards,
    /// Asks where the messages with these identities were stored, before the Close of `epoch`.
    Originals {
        group: GroupId,
        epoch: Epoch,
        identities: Vec<Digest>,
    },
    FetchKeys(Fetch),
    ForgetKey(TopicId, Digest),
    /// Fails until the node has run a release that reads this format for as long as its `--finalize-after`.
    #[serde(with = "format2::variant")]
    IsDueToFinalize(Format),
    /// Tells the node that the cluster is finalized. Answered once its directory has this format.
    #[serde(with = "format2::variant")]
    RaiseFormat(Format),
    #[serde(with = "format2::variant")]
    Time(()),
    /// Asks what is leased, like a `Notice` that is not `spent`. The answer also names the partitions that it covers.
    #[serde(with = "format2::variant")]
    Census(Notice),
    /// A request about kept messages, for the leader of this Queue partition.
    #[serde(with = "format2::variant")]
    Kept((GroupId, KeptRequest)),
    #[serde(with = "format2::variant")]
    Memory(()),
    /// A request about delayed messages, for the leader of this partition.
    #[serde(with = "format2::variant")]
    Delayed((GroupId, DelayedRequest)),
    #[serde(with = "format2::variant")]
    TrySchema(SchemaTrial),
    #[serde(with = "format2::variant")]
    Spending(Spending),
    /// Asks for the stored bytes of each partition of these topics that the node leads.
    #[serde(with = "format2::variant")]
    Sizes(Vec<TopicId>),
    #[serde(with = "format2::variant")]
    ForgetKeys((TopicId, Subjects)),
    #[serde(with = "format2::variant")]
    Contents(GroupId),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Done,
    /// Whether the error is transient, and its message. After a transient error, the request may have had its effect.
    Failed(bool, String),
    Raft(Answer),
    Report(Report),
    Index(u64),
    Survey(Vec<Remains>),
    Held(Vec<u32>),
    Clearance(Clearance),
    PartitionSummary(PartitionSummary),
    /// The partitions' loads for each item of the request, in the same order.
    Loads(Vec<Vec<PartitionLoad>>),
    /// The lagging nodes, each listed once for every group in which it lags.
    Laggards(Vec<NodeId>),
    Originals(Vec<Option<Original>>),
    Keys(Fetched),
    /// Whether the subject had a key.
    Forgotten(bool),
    #[serde(with = "format2::variant")]
    Time(Reading),
    #[serde(with = "format2::variant")]
    Census(Census),
    #[serde(with = "format2::variant")]
    Kept(KeptAnswer),
    #[serde(with = "format2::variant")]
    Memory(catalog::Memory),
    #[serde(with = "format2::variant")]
    Delayed(DelayedAnswer),
    #[serde(with = "format2::variant")]
    Samples(Vec<(Time, Sample)>),
    #[serde(with = "format2::variant")]
    Sizes(Vec<(GroupId, u64)>),
    #[serde(with = "format2::variant")]
    Dropped(Dropped),
    #[serde(with = "format2::variant")]
    Contents(Contents),
}

/// What a restore needs to know of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contents {
    /// It has no configuration, and at most a part of a backup.
    Incomplete,
    /// It has all of a backup's rows, and waits for its configuration.
    Imported,
    Unwritten,
    Written,
}

/// What a node has admitted under quotas since it last said so.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spending {
    pub node: NodeId,
    pub spent: Vec<(Meter, u64)>,
    /// What its partitions hold, if it has just measured that.
    pub holdings: Option<Vec<Holding>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PartitionLoad(pub PartitionId, #[serde(with = "protobuf")] pub Load);

/// A call on a Queue's leader, about the messages that it keeps for filters.
#[derive(Debug, Serialize, Deserialize)]
pub enum KeptRequest {
    /// Appends copies of kept messages whose keys have moved here.
    Copy(Redrive),
    /// Asks for the epoch of the first message that a subscription is owed a review of, as of this step.
    FirstOwed(SubscriptionId, Step),
    /// Gives up the oldest kept messages, until about this many bytes are free.
    Shed(u64),
    /// Asks how many messages of the backlog this configuration's filter would not match.
    TakenOutBy(SubscriptionId, #[serde(with = "protobuf")] SubscriptionConfig),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum KeptAnswer {
    Copied,
    FirstOwed(Option<Epoch>),
    /// The bytes freed. `None` if the partition keeps no messages.
    Freed(Option<u64>),
    /// How many messages the filter would not match, and whether the whole backlog was examined.
    TakenOut(u64, bool),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum DelayedRequest {
    /// Appends due messages whose keys have moved here.
    Receive(Handover),
    /// Asks when each tenant's first delayed message is due. Fails while the partition's routes are older than this epoch.
    Turns(Epoch, BTreeSet<TenantHash>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum DelayedAnswer {
    /// Whether the partition has appended the messages. If not, it never will from this parcel.
    Taken(bool),
    Turns(BTreeMap<TenantHash, Turn>),
}

/// Has a partition's leader try one version of a schema on its newest messages.
#[derive(Debug, Serialize, Deserialize)]
pub struct SchemaTrial {
    pub group: GroupId,
    /// With only that version.
    #[serde(with = "protobuf")]
    pub config: SchemaConfig,
}

/// What a [`SchemaTrial`] has found of one message. The answer has each with the time at which it was stored, newest first.
#[derive(Debug, Serialize, Deserialize)]
pub enum Sample {
    /// It has another type, or no data to check.
    Other,
    Fits,
    /// The cause is given only for the partition's newest such message.
    Breaks(Option<String>),
}

/// Asks the key store's leader for the erasure keys of some subjects.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub topic: TopicId,
    /// Must hold no duplicates.
    pub subjects: Vec<Digest>,
    /// Whether to issue a key to each subject that has none.
    pub issue: bool,
    /// Empty, or the tenant of each subject.
    #[serde(with = "format2::field")]
    pub tenants: Vec<Digest>,
}

/// Whose erasure keys to drop.
#[derive(Debug, Serialize, Deserialize)]
pub enum Subjects {
    /// Those of this tenant, in one page of the topic's keys that begins with the subject `from`.
    OfTenant { tenant: Digest, from: Digest },
    /// These, unless their keys name their tenant.
    Unnamed(BTreeSet<Digest>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Dropped {
    pub count: u64,
    /// The subject with which the next page begins, if there is one.
    pub next: Option<Digest>,
    /// Whether the page had keys that do not name their tenant.
    pub has_unnamed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fetched {
    /// How often the key store had dropped keys, read before `keys` were.
    pub erasures: u64,
    pub keys: Vec<Option<DataKey>>,
}

/// Lets a handler answer with a variant's content, and a caller ask for it by its type.
macro_rules! responses {
    ($($variant:ident($content:ty),)*) => {$(
        impl From<$content> for Response {
            fn from(content: $content) -> Self {
                Self::$variant(content)
            }
        }

        impl FromResponse<Wire> for $content {
            fn from_response(response: Response) -> Option<Self> {
                if let Response::$variant(content) = response { Some(content) } else { None }
            }
        }
    )*};
}

responses! {
    Raft(Answer),
    Report(Report),
    Index(u64),
    Survey(Vec<Remains>),
    Held(Vec<u32>),
    Clearance(Clearance),
    PartitionSummary(PartitionSummary),
    Loads(Vec<Vec<PartitionLoad>>),
    Laggards(Vec<NodeId>),
    Originals(Vec<Option<Original>>),
    Keys(Fetched),
    Forgotten(bool),
    Time(Reading),
    Census(Census),
    Kept(KeptAnswer),
    Memory(catalog::Memory),
    Delayed(DelayedAnswer),
    Samples(Vec<(Time, Sample)>),
    Sizes(Vec<(GroupId, u64)>),
    Dropped(Dropped),
    Contents(Contents),
}

impl From<()> for Response {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl FromResponse<Wire> for () {
    fn from_response(response: Response) -> Option<Self> {
        matches!(response, Response::Done).then_some(())
    }
}

impl Protocol for Wire {
    type Request = Request;
    type Response = Response;
    type Details = Profile;

    fn ask_for_report(seen: u64) -> Request {
        Request::Report { seen }
    }

    fn report_in(response: Response) -> Option<Report> {
        Report::from_response(response)
    }

    fn failure(error: Error) -> Response {
        Response::Failed(error.kind.is_transient(), error.message)
    }

    fn into_result(response: Response) -> Result<Response> {
        match response {
            Response::Failed(true, cause) => Err(ErrorKind::Unavailable.because(cause)),
            Response::Failed(false, cause) => Err(ErrorKind::Conflict.because(cause)),
            response => Ok(response),
        }
    }

    fn has_effect(request: &Request) -> bool {
        matches!(
            request,
            Request::Propose(_)
                | Request::Configure { .. }
                | Request::TakeOver { .. }
                | Request::ForgetKey(..)
                | Request::ForgetKeys(_)
        )
    }
}

impl Application for Wire {
    type Command = Command;
    type Reply = Reply;

    fn barrier() -> Command {
        Command::Barrier
    }

    fn is_barrier(command: &Command) -> bool {
        matches!(command, Command::Barrier)
    }

    fn is_brief(command: &Command) -> bool {
        matches!(command, Command::Partition(command) if command.is_brief())
    }

    fn raises_format(command: &Command) -> bool {
        matches!(command, Command::Catalog(catalog::Entry { command: catalog::Command::Finalize(_), .. }))
    }

    fn raft_request(group: GroupId, to: ReplicaId, call: Call<Command>) -> Request {
        Request::Raft { group, to, call }
    }

    fn raft_answer_in(response: Response) -> Option<Answer> {
        Answer::from_response(response)
    }
}
