//! The catalog's leader carries out each seek once its subscription has no message leased.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use millrace_api::{ErrorKind, Result};
use millrace_core::catalog::{Catalog, Command, Subscription};
use millrace_format::GroupId;

use crate::{catalog::CatalogReplica, protocol::Request};

const ASK_EVERY: Duration = Duration::from_millis(50);

/// Retries each pending seek until its partitions have no lease out. Never returns.
pub async fn carry_out(replica: &CatalogReplica) {
    let mut catalogs = replica.watch();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let seeking = catalog.subscriptions.values().filter(|subscription| !subscription.seeks.is_empty());
        let outcomes =
            join_all(seeking.map(|subscription| reset(replica, &catalog, subscription)).collect::<Vec<_>>())
                .await;
        if outcomes.is_empty() {
            // The sender lives as long as the node.
            let _ = catalogs.changed().await;
        } else {
            let _ = tokio::time::timeout(ASK_EVERY, catalogs.changed()).await;
        }
    }
}

async fn reset(replica: &CatalogReplica, catalog: &Catalog, subscription: &Subscription) -> Result<()> {
    let not_yet = || ErrorKind::Unavailable.because("the pause has not reached every partition");
    let topic = catalog
        .topic_by_id(subscription.topic)
        .filter(|topic| topic.confirmed == topic.step)
        .ok_or_else(not_yet)?;

    let is_quiet = async |partition| {
        let group = GroupId { topic: topic.id, partition };
        replica.peers.ask_leader::<()>(group, Request::IsQuiet { group, subscription: subscription.id }).await
    };
    try_join_all(topic.in_use().map(|placement| is_quiet(placement.id)).collect::<Vec<_>>()).await?;
    replica.propose(Command::Reset { subscription: subscription.id, step: topic.step }).await.map(drop)
}
