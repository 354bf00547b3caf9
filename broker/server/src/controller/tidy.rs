//! The catalog's leader asks what is left in the partitions of topics whose routes have changed.

use std::time::Duration;

use futures::{StreamExt, future::try_join_all, stream};
use millrace_api::{Epoch, Result};
use millrace_core::catalog::Topic;
use millrace_format::GroupId;

use crate::{catalog::CatalogReplica, protocol::Request};

const ASK_EVERY: Duration = Duration::from_secs(5);
const TOPICS_AT_ONCE: usize = 8;

/// Periodically gathers the partition summaries of each untidy topic, and proposes the planned cleanup. Never returns.
pub async fn keep_tidy(replica: &CatalogReplica) {
    loop {
        tokio::time::sleep(ASK_EVERY).await;
        let untidy: Vec<_> =
            replica.current().topics.values().filter(|topic| topic.is_untidy()).cloned().collect();
        let tidy = |topic: std::sync::Arc<Topic>| async move {
            if let Err(error) = tidy(replica, &topic).await {
                tracing::debug!(topic = %topic.name, %error, "tidying has to wait");
            }
        };
        stream::iter(untidy).for_each_concurrent(TOPICS_AT_ONCE, tidy).await;
    }
}

async fn tidy(replica: &CatalogReplica, topic: &Topic) -> Result<()> {
    let ask = async |partition| {
        let group = GroupId { topic: topic.id, partition };
        let request = Request::PartitionSummary { group, epoch: Epoch(topic.routes.epoch) };
        Result::<_>::Ok((partition, replica.peers.ask_leader(group, request).await?))
    };
    let summaries =
        try_join_all(topic.in_use().map(|placement| ask(placement.id)).collect::<Vec<_>>()).await?;
    match topic.plan_tidy(summaries, replica.clock.time()) {
        Some(command) => replica.propose(command).await.map(drop),
        None => Ok(()),
    }
}
