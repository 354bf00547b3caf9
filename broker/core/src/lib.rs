//! Every decision that a broker makes, with no socket, disk or clock in sight.
//!
//! ```text
//!  catalog ──Config──▶ partition ──Applied──▶ dispatch
//!  (replicated)        (replicated)  ◀─Command─  (the leader's memory)
//! ```
//!
//! The [`catalog`] holds the topology, and tells each [`partition`] its configuration. A partition
//! holds a log and every subscription's progress on it. Its leader keeps a [`dispatch::Schedule`],
//! which decides what goes out next and proposes that as commands. Both state machines read through
//! [`tables::Tables`] and give their writes back as [`tables::Changes`].
//!
//! The other decisions are made by one node, and are not replicated:
//!
//! | Module | Decides |
//! |---|---|
//! | [`publish`] | Whether a batch may be proposed, and what its producer is told |
//! | [`quota`] | Whether a tenant or a namespace has had its share |
//! | [`reader`] | What a read without a subscription returns |
//! | [`controller`] | What the catalog's leader proposes next, and how a node finds its cluster |
//! | [`coordinator`] | Who belongs to each of Kafka's classic groups |
//! | [`headroom`] | How large the caches may be |
//! | [`clock`] | What time it is, when wall clocks disagree or jump |

mod bitmap;
pub mod catalog;
pub mod clock;
pub mod controller;
pub mod coordinator;
pub mod dispatch;
pub mod filter;
mod hash;
pub mod headroom;
pub mod history;
pub mod members;
mod offset_set;
pub mod partition;
pub mod publish;
pub mod quota;
pub mod reader;
pub mod retention;

pub use millrace_format::codec;

/// The rows that the state machines read, and the changes that they ask for.
pub mod tables {
    pub use millrace_format::{StorageError, tables::*};
}
