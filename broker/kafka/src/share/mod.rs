//! Share groups, which are `Keyed` and `Competing` subscriptions.
//!
//! Every member is assigned every partition, and the subscription decides who gets which message. So members need
//! no coordinator, and a share session is no more than the leases of one connection.

mod leases;
mod members;

use std::sync::Arc;

use kafka_protocol::ResponseError;
pub use leases::{acknowledge, fetch};
pub use members::heartbeat;
use millrace_api::{Error, Result, excerpt, proto::kafka::Subscription};

use crate::{
    errors::Failure,
    session::{Session, topics::Topic},
};

/// A connection's part in share groups. A client may use one connection for both its heartbeats and its leases.
#[derive(Default)]
pub struct State {
    member: Option<members::Member>,
    leases: Option<leases::Leases>,
}

async fn subscriptions(session: &Session, group: &str) -> Result<Vec<Subscription>> {
    let group = &session.group(group);
    Ok(session
        .ask_any(|to| async { to.kafka().find_subscriptions(group.clone()).await })
        .await?
        .subscriptions)
}

/// The one of `group`'s subscriptions that is on `topic`.
fn declared<'a>(
    session: &Session,
    all: &'a [Subscription],
    group: &str,
    topic: &Arc<Topic>,
) -> Result<&'a Subscription, Failure> {
    let cause = match all.iter().find(|one| one.topic == topic.id) {
        Some(one) if !one.delivery().follows_log() => return Ok(one),
        Some(one) => format!(
            "a share group needs Keyed or Competing delivery, which the subscription {} does not have",
            one.name
        ),
        None => format!(
            "declare a Keyed or Competing Subscription on the topic {} with the kafkaGroup {:?}",
            topic.kafka_name,
            excerpt(group)
        ),
    };
    Err(Failure::new(ResponseError::InvalidRequest, session.logged(Error::invalid(cause)).message))
}
