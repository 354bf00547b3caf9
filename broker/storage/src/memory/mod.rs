//! A store in memory that loses what a real one would: what was not flushed or logged when its process ends,
//! and what was not synced when the power fails. The simulation runs brokers on it.
//!
//! It needs a Tokio runtime, on whose clock its syncs take time.

mod engine;
mod files;
mod rows;
mod volume;

pub use files::Syncs;
pub use volume::MemoryVolume;
