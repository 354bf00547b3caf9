//! Asking the catalog for a seek, and waiting for it.

use std::time::Duration;

use millrace_api::{
    Cursor, Error, ErrorKind, Offset, PartitionId, Result, Start, SubscriptionId, Time,
    proto::broker::{SeekRequest, seek_request::To},
};
use millrace_core::{
    catalog::{Catalog, Command, Seek},
    clock::SLACK,
    partition::Position,
};

use crate::catalog::CatalogReplica;

/// Shorter than a client's timeout, so that the client gets the error that says what is still awaited.
const WAIT_FOR_LEASES: Duration = Duration::from_secs(8);

pub async fn seek(replica: &CatalogReplica, request: SeekRequest) -> Result<()> {
    let subscription = SubscriptionId(request.subscription);
    replica.raft.confirm_leadership().await?;
    let to = position(replica, &request)?;
    if let Some(time) = future_time(replica, &to) {
        let catalog = replica.current();
        let name = catalog.subscription_by_id(subscription).map(|found| found.name.to_string());
        tracing::warn!(
            subscription = name,
            "a seek passes over all that is published until {}",
            time.rfc3339()
        );
    }
    replica.propose(Command::Seek { subscription, seek: Seek { id: request.id, to } }).await?;
    let done = |catalog: &Catalog| {
        catalog.subscription_by_id(subscription).is_none_or(|found| {
            found.seeks.iter().all(|seek| seek.id != request.id)
                && catalog.topic_by_id(found.topic).is_none_or(|topic| topic.confirmed >= topic.step)
        })
    };
    let mut catalogs = replica.watch();
    match tokio::time::timeout(WAIT_FOR_LEASES, catalogs.wait_for(|catalog| done(catalog))).await {
        Ok(_) => Ok(()),
        Err(_) => {
            Err(ErrorKind::UnknownOutcome.because("the seek is recorded, and happens once no message is out"))
        }
    }
}

/// Where the seek would go. Fails if the catalog would refuse it.
pub fn try_out(replica: &CatalogReplica, request: &SeekRequest) -> Result<Position> {
    let (subscription, to) = (SubscriptionId(request.subscription), position(replica, request)?);
    let command = Command::Seek { subscription, seek: Seek { id: request.id, to: to.clone() } };
    replica.current().apply(replica.clock.time(), &command.into()).map(|_| to)
}

fn position(replica: &CatalogReplica, request: &SeekRequest) -> Result<Position> {
    let catalog = replica.current();
    let topic = catalog.subscription_by_id(SubscriptionId(request.subscription)).map(|found| found.topic);
    let to = match request.to.clone().ok_or_else(|| Error::invalid("the seek names no position"))? {
        To::Offset(offset) => Position::One(PartitionId(request.partition), Offset(offset)),
        To::Text(text) => match text.parse::<Cursor>() {
            Ok(Cursor { back_to: Some(_), .. }) => {
                return Err(Error::invalid("the cursor is that of a read from the newest message back"));
            }
            Ok(cursor) => {
                let origins =
                    topic.and_then(|id| catalog.topic_by_id(id)).into_iter().flat_map(|topic| &topic.origins);
                Position::Each(
                    cursor.in_topic(topic.unwrap_or_default(), origins.map(|origin| &origin.0))?.next,
                )
            }
            Err(_) => match text.parse()? {
                Start::Latest => Position::LatestAsOf(replica.clock.time()),
                start => start.into(),
            },
        },
    };
    match future_time(replica, &to) {
        Some(time)
            if topic.and_then(|id| catalog.topic_by_id(id)).is_some_and(|topic| topic.config.is_queue()) =>
        {
            Err(Error::invalid(format!(
                "{} lies in the future, and a Queue would delete all that is published until then: \
                 seek to latest, or pause the subscription",
                time.rfc3339()
            )))
        }
        _ => Ok(to),
    }
}

fn future_time(replica: &CatalogReplica, to: &Position) -> Option<Time> {
    match *to {
        Position::At(time) if time > replica.clock.time() + SLACK => Some(time),
        _ => None,
    }
}
