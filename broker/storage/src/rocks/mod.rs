//! The store on a real disk: a directory with one RocksDB.

mod database;
mod directory;
mod engine;
mod errors;
mod options;
mod sweep;
mod witness;
mod writer;

pub use directory::Directory;
pub use witness::FILE as WITNESS_FILE;
