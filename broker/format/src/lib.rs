//! How a broker's data is laid out, on disk and between brokers. Every other crate of the broker builds on it.
//!
//! | Module | Defines |
//! |---|---|
//! | [`codec`] | The encoding of a value, and how a type gains fields in a new format |
//! | [`tables`] | The rows that a state machine reads, and the changes that it asks for |
//! | The root | The ids of clusters, nodes, Raft groups and replicas, and [`StorageError`] |

pub mod codec;
mod error;
mod ids;
pub mod tables;

pub use error::StorageError;
pub use ids::{ClusterId, GroupId, NodeId, Replica, ReplicaId};
