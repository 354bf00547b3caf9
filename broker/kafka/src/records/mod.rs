//! Kafka's records, and the messages that they are.
//!
//! The batch format is read and written here, not by `kafka-protocol`: that does not bound what it decompresses, and
//! keeps only one of the headers that share a name.

mod batch;
mod compression;
mod mapping;
#[cfg(test)]
mod tests;

pub use batch::{RawBatch, Sender, Writer};
pub use mapping::{Messages, to_messages, write_message};
