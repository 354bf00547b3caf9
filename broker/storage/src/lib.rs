//! One store for all of a node's Raft groups. It knows keys, values and when they are durable, and nothing of
//! Raft or of messages.
//!
//! ```text
//!  GroupTables ─▶ Store ─▶ Engine ◀─opens─ Volume ─┬─ Directory: RocksDB
//!  (one group's rows)                              └─ MemoryVolume: a model, for the simulation
//! ```
//!
//! There are three ways to write:
//!
//! | Call | Is durable | Used for |
//! |---|---|---|
//! | [`Store::commit`] | When it returns | Raft's logs and votes, the node's identity |
//! | [`Store::write`] | After the next flush, or if it is [`Logged`], the next commit | What a Raft log can rebuild |
//! | [`Store::write_behind`] | After the next flush | Purging a Raft log |
//!
//! A flush is atomic across all [`Column`]s. A log must never be purged durably beyond the state that has been
//! flushed.

mod disk;
mod engine;
mod format;
mod memory;
mod pinned;
mod rocks;
mod shortfall;
mod store;
mod tables;
mod threads;

pub use disk::Disk;
pub use engine::{Column, Content, Done, Engine, Logged, Snapshot, Space, Tuning, Volume, Write};
pub use format::StoredFormat;
pub use memory::{MemoryVolume, Syncs};
pub use pinned::{Pinned, PinnedTables};
pub use rocks::{Directory, WITNESS_FILE};
pub use shortfall::Shortfall;
pub use store::Store;
pub use tables::GroupTables;
pub use threads::blocking;
