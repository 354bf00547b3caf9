//! A folder for backups and for their erasure keys, and the commands that use it.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Api, Output, manual::files_under, millrace, run};

pub struct BackupFolder(TempDir);

impl Default for BackupFolder {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl BackupFolder {
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `arguments`, in which `@` stands for this folder's URL.
    pub fn expand(&self, arguments: &str) -> String {
        arguments.replace('@', &format!("file://{}", self.path().display()))
    }

    /// Backs up to `backups` and `keys` in the folder, and returns the manifest.
    pub async fn create(&self, broker: &Api, more: &str) -> Value {
        let arguments = format!("backup create --to @/backups --keys-to @/keys -o json {more}");
        broker.cli(self.expand(&arguments).trim(), "").await.json()
    }

    pub async fn restore(&self, broker: &Api, more: &str) -> Output {
        broker
            .cli(self.expand(&format!("restore --from @/backups --keys-from @/keys {more}")).trim(), "")
            .await
    }

    /// Runs `millrace backup` with a command that needs no broker.
    pub async fn run(&self, command: &str) -> Output {
        run(millrace().args(self.expand(&format!("backup {command} --from @/backups")).split(' ')), "").await
    }

    /// The files whose path has `part`, largest first.
    pub fn files(&self, part: &str) -> Vec<PathBuf> {
        let mut files = files_under(self.path());
        // With a # in its name, a file is still being written.
        files.retain(|path| path.to_str().unwrap().contains(part) && !path.to_str().unwrap().contains('#'));
        files.sort_by_cached_key(|path| std::cmp::Reverse(path.metadata().map_or(0, |file| file.len())));
        files
    }
}
