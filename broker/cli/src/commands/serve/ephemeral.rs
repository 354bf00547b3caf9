//! The data directory of `serve --ephemeral`.

use std::{fs, io, path::PathBuf};

use tempfile::TempDir;

/// Dropping it deletes the directory.
pub struct Ephemeral(TempDir);

impl Ephemeral {
    pub fn create() -> io::Result<Self> {
        TempDir::with_prefix("millrace-").map(Self)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.0.path().join("data")
    }
}

impl Drop for Ephemeral {
    /// RocksDB may still be compacting. Moving its directory first keeps it from adding a file during the deletion.
    fn drop(&mut self) {
        let _ = fs::rename(self.data_dir(), self.0.path().join("ended"));
    }
}
