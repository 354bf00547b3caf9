//! What HTTP and gRPC both make of the places, times and cursors in a request.

use std::str::FromStr;

use millrace_api::{Error, Offset, PartitionId, Result, Time};
use millrace_client::ReadOptions;

/// An empty cursor is none.
pub fn cursor<T: FromStr<Err = Error>>(text: &str) -> Result<Option<T>> {
    (!text.is_empty()).then(|| text.parse()).transpose().map_err(|error: Error| error.about("cursor"))
}

pub fn place(partition: Option<u32>, offset: Option<u64>) -> Result<Option<(PartitionId, Offset)>> {
    match (partition, offset) {
        (None, None) => Ok(None),
        (Some(partition), Some(offset)) => Ok(Some((PartitionId(partition), Offset(offset)))),
        _ => Err(Error::invalid("give both `partition` and `offset`, or neither")),
    }
}

/// The options of a read with these bounds. An empty text is no bound.
pub fn options(from: &str, until: &str, only: Option<(PartitionId, Offset)>) -> Result<ReadOptions> {
    let mut options = ReadOptions::default();
    if only.is_some() && !from.is_empty() {
        return Err(Error::invalid("`partition` and `offset` name one message, so give no `from`"));
    } else if !from.is_empty() {
        options.from = with_plus(from, str::parse).map_err(|error| error.about("from"))?;
    }
    if !until.is_empty() {
        options.until = Some(with_plus(until, Time::parse).map_err(|error| error.about("until"))?);
    }
    options.only = only;
    Ok(options)
}

/// Parses a time, in which an unescaped "+" may have arrived from a query as a space.
pub fn with_plus<T>(text: &str, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
    parse(text).or_else(|error| parse(&text.replace(' ', "+")).map_err(|_| error))
}
