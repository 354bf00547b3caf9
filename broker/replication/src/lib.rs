//! Raft groups that share one store and one set of connections. It knows nothing of messages: an [`Application`]
//! names the commands, and a [`Machine`] applies them. Nothing outside this crate knows that Raft is openraft's.
//!
//! One write, from top to bottom:
//!
//! | Step | File |
//! |---|---|
//! | [`Raft::propose`] checks the format, and proposes within one [`Leadership`] | `raft/leadership.rs`, `gate.rs` |
//! | The leader appends the entry to its log, and the store syncs it | `log.rs` |
//! | Meanwhile it sends the entry to the other replicas | `network.rs` |
//! | Each of those appends it too, in [`Raft::answer`] | `raft/answer.rs` |
//! | Once a majority has it, every replica applies it to its [`Machine`], and writes the changed rows | `machine.rs` |
//!
//! A replica that the log can no longer bring up to date gets a snapshot: `transfer.rs` sends it, and
//! `raft/receive.rs` takes it into `staging.rs`.

mod application;
mod call;
mod gate;
mod host;
mod log;
mod machine;
mod mark;
mod network;
mod raft;
mod runtime;
mod staging;
pub mod stored;
#[cfg(test)]
mod tests;
mod transfer;

pub use application::{Application, Machine};
pub use call::{Answer, Call};
pub use host::{CopyLimit, Host};
pub use log::stored_replicas;
pub use mark::is_machine_row;
pub use raft::{GroupOptions, Leadership, Pacer, Raft, Remains, STAND_AFTER};
pub use stored::Proposal;
