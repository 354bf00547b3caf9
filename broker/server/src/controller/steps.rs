//! Sending each topic's latest step to its partitions, and ending the subscriptions that have been retained for
//! long enough.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use millrace_api::{ErrorKind, Result, TopicId};
use millrace_core::{
    catalog::{Catalog, Command, Topic},
    controller::{Rollout, Turn},
};
use millrace_format::GroupId;

use crate::{catalog::CatalogReplica, protocol::Request};

const TOPICS_AT_ONCE: usize = 64;
const RETRY_AFTER: Duration = Duration::from_millis(200);
const EXPIRY_CHECK: Duration = Duration::from_secs(1);

/// Runs one rollout at a time for each topic that needs one, and expires retained subscriptions. Never returns.
pub async fn roll_out(replica: &CatalogReplica) {
    let mut catalogs = replica.watch();
    let mut expiry = tokio::time::interval(EXPIRY_CHECK);
    let (mut attempts, mut busy) = (FuturesUnordered::new(), HashSet::new());
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        for topic in catalog.topics.values() {
            if busy.len() < TOPICS_AT_ONCE
                && !busy.contains(&topic.id)
                && let Some(rollout) = Rollout::of(topic)
            {
                busy.insert(topic.id);
                attempts.push(attempt(replica, catalog.clone(), topic.clone(), rollout));
            }
        }
        tokio::select! {
            _ = catalogs.changed() => {}
            Some(topic) = attempts.next() => drop(busy.remove(&topic)),
            _ = expiry.tick() => expire(replica, &catalog).await,
        }
    }
}

async fn attempt(
    replica: &CatalogReplica,
    catalog: Arc<Catalog>,
    topic: Arc<Topic>,
    rollout: Rollout,
) -> TopicId {
    let mut changes = replica.peers.changes();
    if let Err(error) = send(replica, &catalog, &topic, rollout).await {
        tracing::debug!(topic = %topic.name, %error, "a step has to wait");
        let _ = tokio::time::timeout(RETRY_AFTER, changes.changed()).await;
    }
    topic.id
}

async fn send(
    replica: &CatalogReplica,
    catalog: &Catalog,
    topic: &Topic,
    mut rollout: Rollout,
) -> Result<()> {
    let configure = async |partition| {
        let group = GroupId { topic: topic.id, partition };
        // The configuration can be large, so it is made only once there is a leader to send it to.
        let leader = replica.peers.reports().leader(group)?;
        let config = catalog.partition_config(topic, partition).into();
        replica.peers.ask(leader, Request::Configure { group, config }).await.ok().map(|()| partition)
    };
    let mut answers: FuturesUnordered<_> = rollout.awaited().into_iter().map(configure).collect();
    loop {
        match rollout.poll() {
            Turn::Propose(command) => drop(replica.propose(command).await?),
            Turn::Done => return Ok(()),
            Turn::Wait => match answers.next().await {
                Some(taken) => taken.into_iter().for_each(|partition| rollout.handle_taken(partition)),
                None => return Err(ErrorKind::Unavailable.because("a partition has no leader")),
            },
        }
    }
}

async fn expire(replica: &CatalogReplica, catalog: &Catalog) {
    replica.prune_members(catalog);
    if catalog.is_expiry_due(replica.clock.time(), |age| replica.clock.cutoff(age))
        && let Err(error) = replica.propose(Command::Expire).await
    {
        tracing::debug!(%error, "expiry has to wait");
    }
}
