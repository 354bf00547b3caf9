//! Moving a subscription's position, as HTTP and gRPC both do.

use millrace_api::{Error, Offset, PartitionId, Result, Start};
use millrace_client::{ReadFrom, SeekTo, Subscription};

pub fn position(to: Option<&str>, partition: Option<u32>, offset: Option<u64>) -> Result<SeekTo> {
    match (to, partition, offset) {
        (Some(to), None, None) => to.parse().map(SeekTo::All).map_err(|error| error.about("to")),
        (None, Some(partition), Some(offset)) => Ok(SeekTo::One(PartitionId(partition), Offset(offset))),
        _ => Err(Error::invalid("give either `to`, or both `partition` and `offset`")),
    }
}

/// Gives a warning if `to` is a time that the brokers have not reached yet.
pub async fn seek(subscription: &Subscription, to: &SeekTo) -> Result<Option<String>> {
    subscription.seek(to).await?;
    if !matches!(to, SeekTo::All(ReadFrom::Start(Start::At(_)))) {
        return Ok(None);
    }
    // The position has moved, so a status that cannot be read must not fail the call.
    Ok(subscription.status().await.ok().and_then(|status| status.seek_warning()))
}
