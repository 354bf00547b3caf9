//! The broker: the I/O around the decisions of `millrace-core`.
//!
//! The catalog and every partition are Raft groups, also on a single node. Each module uses only those in the rows
//! below its own, and is given the parts that it needs by `broker`.
//!
//! | Module | Job |
//! |---|---|
//! | `broker` | Starts and stops the parts |
//! | `services`, `gauges` | Answer clients and scrapes |
//! | `node` | What every node does: joining, hosting replicas, answering other nodes, housekeeping |
//! | `cuts` | What backups have pinned |
//! | `controller`, `partition` | What the leaders of the catalog and of the partitions do |
//! | `access`, `erasure` | Who may call; encrypting messages |
//! | `catalog`, `options` | This node's replica of the catalog; what the node is told |
//! | `protocol`, `clock`, `counters`, `tokens` | What all of them share |
//!
//! # One publish
//!
//! 1. The client's `producer` has put the message in a batch for one partition, and calls `Append` on its leader.
//! 2. `services/broker.rs` checks the caller, and finds the replica.
//! 3. `services/publish.rs` has [`millrace_core::publish`] check the batch, makes sure of room, and proposes it.
//! 4. [`millrace_replication`] stores the entry in the logs of a majority, through [`millrace_storage`] and
//!    [`millrace_transport`].
//! 5. Every replica applies it in `partition/replica.rs`, where [`millrace_core::partition`] turns it into rows. The
//!    leader's outcome is the client's answer.
//!
//! # One delivery
//!
//! 1. Applying the batch wakes `partition/leader.rs`, which scans its attributes into the
//!    [`Schedule`](millrace_core::dispatch::Schedule).
//! 2. A worker's `Lease` call waits in `partition/lease.rs`. It picks from the schedules, proposes the leases, and
//!    once those are committed reads the messages and answers.
//!    A call that is waiting when a small batch arrives gets it from `partition/waiting.rs`, with the append's commit.
//! 3. The worker's `Settle` call is proposed by `partition/settle.rs`. Applying it lets the schedule offer the key's
//!    next message.

mod access;
mod broker;
mod catalog;
mod clock;
mod controller;
mod counters;
mod cuts;
mod erasure;
#[cfg(test)]
mod frozen;
mod gauges;
mod node;
mod options;
mod partition;
mod protocol;
mod quotas;
mod schemas;
mod services;
mod tokens;

pub use broker::Broker;
pub use clock::WallClock;
pub use millrace_format::{ClusterId, StorageError};
pub use options::{Environment, Options};
pub use tokens::TokenKeys;
