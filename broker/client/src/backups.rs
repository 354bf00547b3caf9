//! What `millrace-backup` needs of a client. It is no part of the public API.

use std::time::Duration;

use millrace_api::{Result, limits, proto::broker::backups_client::BackupsClient};

pub use crate::retry::Retry;
use crate::{Client, cluster::Answer, connection::Connection, old_brokers::unknown_call};

pub type Service = BackupsClient<Connection>;

/// One try of a call to the broker at `node`, which may take `wait` longer than usual.
pub async fn call<T, F>(
    client: &Client,
    node: &str,
    wait: Duration,
    call: impl FnOnce(Service) -> F,
) -> Result<T>
where
    F: Future<Output = Answer<T>>,
{
    client.cluster.call(node, wait, |to| call(service(to))).await.map_err(unknown_call)
}

/// The address of the catalog's leader. Empty while there is none.
pub async fn catalog_leader(client: &Client) -> Result<String> {
    Ok(client.cluster.refresh().await?.catalog_leader)
}

fn service(to: Connection) -> Service {
    BackupsClient::new(to).max_decoding_message_size(limits::FRAME_BYTES)
}
