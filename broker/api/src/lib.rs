//! What Millrace's parts say to each other: the protocol, the message and its encodings, limits,
//! routes and errors. It depends on no other crate of the project.

mod access;
mod attributes;
mod batch;
mod broker_state;
pub mod cloudevents;
mod config;
mod digest;
pub mod duration;
mod error;
mod format;
mod ids;
pub mod kafka;
pub mod limits;
mod message;
mod name;
pub mod proto;
mod quotas;
pub mod routes;
mod stamps;
mod tiers;
mod time;
mod times;
mod timing;
mod tokens;
mod varint;

pub use access::{Account, Caller, Right, Role};
pub use attributes::{Attributes, AttributesBuilder, Value};
pub use batch::{Batch, BatchBuilder, Row};
pub use broker_state::BrokerState;
pub use config::Fault;
pub use digest::Digest;
pub use error::{Error, ErrorKind, Result, excerpt};
pub use format::{FIRST_RELEASE, FinalizeAfter, Format, Need, Versioned};
pub use ids::{Epoch, MemberId, Offset, PartitionId, ProducerId, SubscriptionId, TenantHash, TopicId};
pub use message::{Message, Owner};
pub use name::{DEFAULT_POOL, Name};
pub use stamps::Stamps;
pub use time::{Start, Time};
pub use times::{DELIVER_AT, EXPIRES_AT, TIMES, Times};
pub use timing::Timing;
pub use tokens::{Cursor, DelayedCursor, FailureId, Receipt, SearchCursor, TenantCursor};
