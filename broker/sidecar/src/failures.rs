//! What HTTP and gRPC both make of a request about dead letters or failing messages.

use millrace_api::{Error, Result};
use millrace_client::{FailureFilter, ListOptions, Selection};

use crate::read::cursor;

pub fn filter([tenant, key, reason, reason_contains, id]: [Option<String>; 5]) -> FailureFilter {
    let mut filter = FailureFilter::default();
    (filter.tenant, filter.key, filter.id) = (tenant, key, id);
    (filter.reason, filter.reason_contains) = (reason, reason_contains);
    filter
}

pub fn list_options(limit: Option<u32>, from: &str, filter: FailureFilter) -> Result<ListOptions> {
    let mut options = ListOptions::default().matching(filter);
    (options.limit, options.cursor) = (limit.unwrap_or(options.limit), cursor(from)?);
    Ok(options)
}

/// `all` is every failure that `filter` matches.
pub fn selection(ids: Option<&[String]>, all: bool, filter: FailureFilter) -> Result<Selection> {
    match (ids, all) {
        // An empty variable in a script must not widen a purge to everything.
        (None, true) if filter.reason_contains.as_deref() == Some("") => {
            Err(Error::invalid("reasonContains is empty"))
        }
        (None, true) => Ok(Selection::Matching(filter)),
        (Some(_), false) if filter != FailureFilter::default() => {
            Err(Error::invalid("only `all` can be narrowed, and not `ids`"))
        }
        (Some(ids), false) => ids.iter().map(|id| id.parse()).collect::<Result<_>>().map(Selection::Ids),
        _ => Err(Error::invalid("give either `ids`, or `all` as true")),
    }
}
