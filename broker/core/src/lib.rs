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

mod bitmap;
pub mod catalog;
pub mod clock;
pub mod codec;
pub mod dispatch;
pub mod filter;
pub mod history;
pub mod members;
mod offset_set;
pub mod partition;
pub mod retention;
pub mod tables;
