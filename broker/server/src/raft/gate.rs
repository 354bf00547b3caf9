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
        if crate::faults::is("no-format-gate") || crate::faults::is("unasked-format") {
            return Format::NEWEST;
        }
        self.host.store.format().get()
    }

    pub(super) fn check_format(&self, command: &Command) -> Result<()> {
        let finalizes =
            matches!(command, Command::Catalog(Entry { command: catalog::Command::Finalize(_), .. }));
        let format = self.host.store.format().get();
        #[cfg(feature = "faults")]
        let format = if crate::faults::is("no-format-gate") { Format::NEWEST } else { format };
        if finalizes || format == Format::NEWEST {
            return Ok(());
        }
        format.permit(Need { format: codec::format_needed(command), feature: "this change" })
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

#[cfg(test)]
mod tests {
    use millrace_core::tables::{Change, Key, Table};

    use super::*;

    #[test]
    fn an_entry_of_format_1_may_write_no_row_of_format_2() {
        let row = |format| {
            Changes(vec![Change::Put(Table::State, Key::new(b'x'), codec::encode_at_least(format, &0))])
        };
        assert_eq!(check_rows(Format::V1, &row(Format::V1)), Ok(()));
        assert_eq!(check_rows(Format::V2, &row(Format::V2)), Ok(()));
        assert!(check_rows(Format::V1, &row(Format::V2)).is_err());
    }
}
