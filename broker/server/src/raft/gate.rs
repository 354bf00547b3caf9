//! The gate that keeps a cluster at its format. Every entry passes it twice: when it is proposed, and with
//! the rows that it writes. Code that forgets to ask for the format thus fails, instead of leaving older
//! replicas behind.

use millrace_api::{Format, Need, Result};
use millrace_core::{
    catalog::{self, Entry},
    codec,
    tables::{Changes, StorageError},
};

use super::{Command, Raft};
use crate::store::Store;

impl Raft {
    /// The format that this node may propose in.
    pub fn format(&self) -> Format {
        #[cfg(feature = "faults")]
        if crate::faults::is("no-format-gate") {
            return Format::NEWEST;
        }
        self.host.store.format().get()
    }

    pub(super) fn check_format(&self, command: &Command) -> Result<()> {
        let finalizes =
            matches!(command, Command::Catalog(Entry { command: catalog::Command::Finalize(_), .. }));
        if finalizes || self.format() == Format::NEWEST {
            return Ok(());
        }
        self.format().permit(Need { format: codec::format_needed(command), feature: "this change" })
    }
}

/// The newest format in which applying `command` may write rows.
pub(super) fn row_format(store: &Store, command: &Command) -> Format {
    match store.format().get() {
        Format::NEWEST => Format::NEWEST,
        older => older.max(codec::format_needed(command)),
    }
}

/// Storing such rows would finalize the cluster unasked, so the node stops instead.
pub(super) fn check_rows(allowed: Format, changes: &Changes) -> Result<(), StorageError> {
    if allowed == Format::NEWEST || changes.format() <= allowed {
        return Ok(());
    }
    Err(StorageError::Foreign(format!(
        "a command of format {allowed} would write a row of format {}, which is a bug in this release: roll it back",
        changes.format()
    )))
}
