//! The partitions that this node has a replica of, and what it does for those that it leads.
//!
//! | File | Job |
//! |---|---|
//! | `replica.rs` | One replica: the state machine behind its lock, and proposing to it |
//! | `set.rs` | All of the node's replicas, and what they share |
//! | `leader.rs` | A leader's main loop, which also runs its duties |
//! | `reconciler.rs`, `retention.rs`, `kept.rs`, `ahead.rs`, `cleanup.rs`, `release.rs`, `key_store.rs` | Those duties |
//! | `rounds.rs` | The pauses between their rounds |
//! | `searches.rs` | The turns that people's searches take |
//! | `waiting.rs` | The calls that wait for messages, and appending a batch together with their leases |
//! | `held_acks.rs` | The acks that wait for such a batch |
//! | `hold.rs` | The commands that wait for a backup's cut |
//! | The others | One kind of call each |

mod ahead;
mod chunk_cache;
mod cleanup;
mod delayed;
mod explain;
mod failures;
mod held_acks;
mod hold;
mod kafka;
mod kept;
pub mod key_store;
mod leader;
mod lease;
mod limits;
mod measure;
mod originals;
mod read;
mod read_ahead;
mod reconciler;
mod release;
mod replica;
mod retention;
mod rounds;
mod sample;
mod searches;
mod set;
mod settle;
mod skip;
mod subjects;
mod tenants;
mod waiting;

pub use hold::Hold;
pub use lease::{LeaseQuery, lease};
pub use measure::Backlog;
pub use read::read;
use replica::LeaderState;
pub use replica::PartitionReplica;
pub use sample::SAMPLES;
pub use set::Partitions;
pub use tenants::{largest_tenants, rank_tenants};
pub use waiting::Waiters;
