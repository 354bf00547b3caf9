//! What applications talk to: the public HTTP and gRPC API, and push delivery to their handlers.
//!
//! ```text
//!  app ──HTTP, gRPC──▶ Api ──┐
//!                            ├─▶ millrace-client ─▶ brokers
//!  app ◀─────HTTP───── push ─┘
//! ```
//!
//! It is written on the client alone, so a broker mounts the very same code as a sidecar.

mod api;
mod delayed;
mod discard;
mod failures;
mod front;
mod grpc;
pub mod hooks;
mod http;
mod listen;
mod metrics;
mod problem;
mod publish;
mod push;
mod read;
mod readiness;
mod receive;
mod seats;
mod seek;
mod session;
mod shares;
mod spans;
mod tenants;
mod why;

pub use api::{Api, Role};
pub use http::routes as http_routes;
pub use listen::{Arrival, Listener, Origin};
pub use metrics::Metrics;
pub use problem::Problem;
pub use prometheus_client::registry::Registry;
pub use push::push;
pub use readiness::Readiness;
pub use seats::Seat;
pub use session::LocalBroker;
pub use spans::export_spans;
