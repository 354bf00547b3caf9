//! The two releases that an upgrade involves.

use std::path::PathBuf;

use tokio::process::Command;

use crate::binaries;

/// Its version and its commit.
const PREVIOUS: &str = include_str!("../compatibility/PREVIOUS");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Release {
    /// The last one, as `scripts/build-previous` has built it.
    Previous,
    #[default]
    This,
}

impl Release {
    pub fn version(self) -> &'static str {
        match self {
            Self::Previous => PREVIOUS.split_once(' ').unwrap().0,
            Self::This => env!("CARGO_PKG_VERSION"),
        }
    }

    /// Where its binaries are. That of the previous release also has its `chart`.
    pub fn folder(self) -> PathBuf {
        if self == Self::This {
            return binaries();
        }
        let cache = PathBuf::from(std::env::var_os("MILLRACE_CACHE").expect("source scripts/env.sh first"));
        let folder = cache.join("releases").join(self.version());
        assert!(folder.is_dir(), "release {} is not built: run scripts/build-previous", self.version());
        folder
    }

    /// Its `millrace` command, blind to the user's own settings.
    pub fn millrace(self) -> Command {
        let mut command = Command::new(self.folder().join("millrace"));
        command.env_remove("MILLRACE_SERVER").kill_on_drop(true);
        command
    }
}
