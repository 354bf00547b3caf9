//! One module for each command.

pub mod apply;
pub mod backup;
pub mod bench;
pub mod console;
pub mod consume;
pub mod delayed;
pub mod delete;
pub mod failures;
pub mod forget;
pub mod get;
pub mod hook;
mod kafka;
pub mod nodes;
pub mod publish;
pub mod read;
pub mod recover;
pub mod schemas;
pub mod seek;
pub mod serve;
pub mod sidecar;
pub mod status;
pub mod tenants;
pub mod why;
