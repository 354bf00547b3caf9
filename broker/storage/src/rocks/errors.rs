//! Sorting RocksDB's errors by what a person can do about them. No other file looks into one.

use millrace_format::StorageError;
use rocksdb::{Error, ErrorKind};

pub fn classify(error: Error) -> StorageError {
    let says = |sign| error.as_ref().contains(sign);
    if is_corruption(&error) {
        StorageError::Damaged(error.into_string())
    } else if says("/LOCK") && says("lock") {
        StorageError::Foreign("another broker is using it".into())
    } else if says("No such file") || says("Size mismatch") {
        // A file that the manifest names is gone or too short.
        StorageError::Damaged(error.into_string())
    } else {
        StorageError::Io(error.into_string())
    }
}

pub fn is_corruption(error: &Error) -> bool {
    error.kind() == ErrorKind::Corruption
}

/// Whether an operation that was told not to wait for the disk has done nothing, or stopped, for that reason.
pub fn would_wait<T>(outcome: &Result<T, rocksdb::Error>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == rocksdb::ErrorKind::Incomplete)
}
