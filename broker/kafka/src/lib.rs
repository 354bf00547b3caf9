//! Kafka's protocol. A listener looks like a Kafka cluster of one broker, which leads every partition and
//! coordinates every group.
//!
//! ```text
//!  Kafka client ──▶ connection ─▶ produce, fetch, groups, share, … ─▶ millrace-client ─▶ brokers
//! ```
//!
//! It keeps nothing that outlasts a connection, so a client may come back to any listener.

mod admin;
mod connection;
mod coordinator;
mod errors;
mod fetch;
mod groups;
mod metadata;
mod offsets;
mod positions;
mod produce;
mod records;
mod room;
mod sasl;
mod session;
mod share;
mod wire;

use std::{sync::Arc, time::Duration};

use millrace_client::Client;
use millrace_sidecar::{Listener, LocalBroker, Readiness};
use tokio_util::sync::CancellationToken;

use crate::session::Shared;

/// How long the calls under way may take to finish when a connection or the listener closes.
const FINISH_WITHIN: Duration = Duration::from_secs(2);

pub struct Kafka {
    pub client: Client,
    /// Set where a broker asks for tokens. Each connection then needs TLS and SASL, and has its token's rights.
    pub guard: Option<Arc<dyn LocalBroker>>,
    /// No call is answered before this.
    pub readiness: Readiness,
    /// The host and port that clients are told to connect to. `None`: those that a connection came to.
    pub advertise: Option<(String, u16)>,
    /// A topic that a client asks for and that does not exist is created, with this many partitions.
    pub auto_create: Option<u32>,
    /// The ConsumerGroup whose tier the members of share groups serve. Empty: like a group without a tier.
    pub tier_of: String,
}

impl Kafka {
    /// Serves until `stop`, and then gives the calls under way a moment to finish.
    pub async fn serve(self, listener: Listener, stop: CancellationToken) {
        let shared = Arc::new(Shared::new(self, listener.memory));
        let serve = |arrival| connection::serve(shared.clone(), arrival, stop.child_token());
        let connections = listener.accept(&stop, serve).await;
        let _ = tokio::time::timeout(FINISH_WITHIN, connections.join_all()).await;
    }
}

/// Decodes `frame` as a listener would, down to the attributes of its records. For fuzzing.
#[doc(hidden)]
pub fn decode(frame: &[u8]) -> millrace_api::Result<()> {
    use kafka_protocol::messages::{ApiKey, ProduceRequest};

    let frame = wire::Frame::parse(bytes::Bytes::copy_from_slice(frame))?;
    if frame.key != ApiKey::Produce {
        return frame.unread_bytes().map(drop);
    }
    let config = millrace_api::proto::admin::TopicConfig { max_message_bytes: 1 << 20, ..Default::default() };
    for partition in
        frame.body::<ProduceRequest>()?.topic_data.into_iter().flat_map(|topic| topic.partition_data)
    {
        let batch = records::RawBatch::parse(partition.records.unwrap_or_default())?;
        records::to_messages(&batch, &config, "", 0)?;
    }
    Ok(())
}
