//! The gate that keeps a cluster at its format. Every entry passes it twice: when it is proposed, and with
//! the rows that it writes. Code that forgets to ask for the format thus fails, instead of leaving older
//! replicas behind.

use millrace_api::{Format, Need, Result};
use millrace_format::{StorageError, codec, tables::Changes};
use millrace_probes::Bug;
use millrace_storage::Store;
use serde::Serialize;

use crate::Application;

/// Fails if the cluster's format cannot express `command`.
pub fn check_command<A: Application>(store: &Store, command: &A::Command) -> Result<()> {
    let format = store.format().get();
    if format == Format::NEWEST || A::raises_format(command) || Bug::NoFormatGate.is_planted() {
        return Ok(());
    }
    format.permit(Need { format: codec::format_needed(command), feature: "this change" })
}

/// The newest format in which applying `command` may write rows.
pub fn row_format(store: &Store, command: &impl Serialize) -> Format {
    match store.format().get() {
        Format::NEWEST => Format::NEWEST,
        older => older.max(codec::format_needed(command)),
    }
}

/// Fails if `changes` has a row above the `allowed` format. Storing the row would finalize the
/// cluster unasked, so the node stops instead.
pub fn check_rows(allowed: Format, changes: &Changes) -> Result<(), StorageError> {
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
    use millrace_format::tables::{Change, Key, Table};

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
