//! Sending each topic's latest step to its partitions, and ending the subscriptions that have been retained for
//! long enough.

use std::{collections::HashSet, ops::Bound, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use millrace_api::{ErrorKind, Name, Result, TopicId};
use millrace_core::{
    catalog::{Catalog, Command, KEY_STORE, Topic},
    controller::{Rollout, Turn},
};
use millrace_format::GroupId;
use tokio::sync::Semaphore;

use crate::{catalog::CatalogReplica, protocol::Request};

const TOPICS_AT_ONCE: usize = 64;
const PARTITIONS_AT_ONCE: usize = 128;
const RETRY_AFTER: Duration = Duration::from_millis(200);
const EXPIRY_CHECK: Duration = Duration::from_secs(1);

/// Runs one rollout at a time for each topic that needs one, and expires retained subscriptions. Never returns.
pub async fn roll_out(replica: &CatalogReplica) {
    let (mut catalogs, sending) = (replica.watch(), Semaphore::new(PARTITIONS_AT_ONCE));
    let mut expiry = tokio::time::interval(EXPIRY_CHECK);
    let (mut attempts, mut busy, mut last_begun) = (FuturesUnordered::new(), HashSet::new(), Name::default());
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        // In turns, so that topics without leaders do not keep the others out.
        let after = catalog.topics.range((Bound::Excluded(last_begun.clone()), Bound::Unbounded));
        for (name, topic) in after.chain(catalog.topics.range(..=last_begun.clone())) {
            if busy.len() < TOPICS_AT_ONCE
                && !busy.contains(&topic.id)
                && let Some(rollout) = Rollout::of(topic)
            {
                busy.insert(topic.id);
                last_begun.clone_from(name);
                attempts.push(attempt(replica, catalog.clone(), topic.clone(), rollout, &sending));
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
    sending: &Semaphore,
) -> TopicId {
    let (mut changes, awaited) = (replica.peers.changes(), rollout.awaited());
    let leaders = || {
        let reports = replica.peers.reports();
        Vec::from_iter(
            awaited.iter().map(|&partition| reports.leader(GroupId { topic: topic.id, partition })),
        )
    };
    let before = leaders();
    if let Err(error) = send(replica, &catalog, &topic, rollout, sending).await {
        tracing::debug!(topic = %topic.name, %error, "a step has to wait");
        let _ = tokio::time::timeout(RETRY_AFTER, changes.wait_for(|()| leaders() != before)).await;
    }
    topic.id
}

async fn send(
    replica: &CatalogReplica,
    catalog: &Catalog,
    topic: &Topic,
    mut rollout: Rollout,
    sending: &Semaphore,
) -> Result<()> {
    let reports = replica.peers.reports();
    let configure = async |partition| {
        let group = GroupId { topic: topic.id, partition };
        // The configuration can be large, so it is made only once there is a leader to send it to.
        let leader = reports.leader(group)?;
        let _turn = sending.acquire().await;
        let config = catalog.partition_config(topic, partition).into();
        replica.peers.ask(leader, Request::Configure { group, config }).await.ok().map(|()| partition)
    };
    let mut answers: FuturesUnordered<_> = rollout.awaited().into_iter().map(configure).collect();
    loop {
        match rollout.poll() {
            Turn::Propose(_) if !is_current(&replica.current(), topic) => return Ok(()),
            Turn::Propose(command) => drop(replica.propose(command).await?),
            Turn::Done => return Ok(()),
            Turn::Wait => match answers.next().await {
                Some(taken) => taken.into_iter().for_each(|partition| rollout.handle_taken(partition)),
                None => return Err(ErrorKind::Unavailable.because("a partition has no leader")),
            },
        }
    }
}

/// False once the topic is purged. The key store alone can return under the same id, and then has other replicas.
fn is_current(catalog: &Catalog, topic: &Topic) -> bool {
    let is_founded_alike = |now: &Arc<Topic>| topic.id != KEY_STORE || now.partitions == topic.partitions;
    catalog.topics.get(&topic.name).is_some_and(is_founded_alike)
}

async fn expire(replica: &CatalogReplica, catalog: &Catalog) {
    replica.prune_members(catalog);
    if catalog.is_expiry_due(replica.clock.time(), |age| replica.clock.cutoff(age))
        && let Err(error) = replica.propose(Command::Expire).await
    {
        tracing::debug!(%error, "expiry has to wait");
    }
}
