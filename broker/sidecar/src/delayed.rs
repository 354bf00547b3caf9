//! What HTTP and gRPC both make of a request about delayed messages.

use millrace_api::{Error, Result};
use millrace_client::{Cancel, DelayedOptions};

/// An empty cursor is none.
pub fn list_options(
    limit: Option<u32>,
    cursor: &str,
    tenant: Option<String>,
    key: Option<String>,
) -> Result<DelayedOptions> {
    let mut options = DelayedOptions::default();
    options.limit = limit.unwrap_or(options.limit);
    options.cursor = crate::read::cursor(cursor)?;
    (options.tenant, options.key) = (tenant, key);
    Ok(options)
}

pub fn selection(ids: Option<Vec<String>>, key: Option<String>, all: bool) -> Result<Cancel> {
    match (ids, key, all) {
        (Some(ids), None, false) => Ok(Cancel::Ids(ids)),
        (None, Some(key), false) => Ok(Cancel::Key(key)),
        (None, None, true) => Ok(Cancel::All),
        _ => Err(Error::invalid("give one of `ids`, `key`, and `all` as true")),
    }
}
