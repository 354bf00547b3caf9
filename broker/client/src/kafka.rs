//! What `millrace-kafka` needs of a client. It is no part of the public API.

use std::sync::Arc;

use http::HeaderValue;
use millrace_api::{Caller, Error, Result};

use crate::{Client, Topic};
pub use crate::{
    cluster::{Answer, Cluster},
    connection::Connection,
    old_brokers::unknown_call,
    retry::Retry,
    view::{Cached, TopicView},
};

/// A broker's own `client`, for a `caller` who has shown `token`. It shares the connections, and has only that caller's rights.
pub fn acting_for(client: &Client, caller: Caller, token: &str) -> Result<Client> {
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| Error::invalid("the token is not text"))?;
    header.set_sensitive(true);
    Ok(Client::on(client.cluster.acting_for(Arc::new((caller, header)))))
}

pub fn cluster(client: &Client) -> &Cluster {
    &client.cluster
}

/// Empty: the caller's own.
pub fn namespace(client: &Client) -> &str {
    &client.namespace
}

pub fn view(topic: &Topic) -> Arc<Cached<TopicView>> {
    topic.view.clone()
}
