//! Calls between a cluster's nodes. It knows who the nodes are, whether they answer and what each reports of
//! itself, and nothing of what the calls mean: a [`Protocol`] names their types.
//!
//! ```text
//!  Peers::ask ─▶ Link ─▶ frames ─▶ Dialer ══ network ══ Listener ─▶ frames ─▶ Service::answer
//! ```
//!
//! [`Peers`] keeps two [`Link`]s to every other node, and always has a call for its next [`Report`] under way.
//! The connections come from a [`Dialer`] and a [`Listener`]: [`Tcp`] in a broker, and a simulated network in
//! the simulation.

mod contact;
mod frame;
mod hello;
mod link;
mod listen;
mod network;
mod peers;
mod protocol;
mod report;
mod tcp;

pub use contact::Contact;
pub use hello::{Hello, Release};
pub use link::Link;
pub use listen::listen;
pub use network::{Connection, Dialer, Listener};
pub use peers::{Directory, Identity, Peers};
pub use protocol::{FormatStore, FromResponse, Protocol, Service, unexpected_answer};
pub use report::{Report, Reports};
pub use tcp::Tcp;
