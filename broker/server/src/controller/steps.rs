//! Sending each topic's latest step to its partitions, and ending the subscriptions that have been retained for
//! long enough.

use std::{
    collections::{HashMap, HashSet},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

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

/// The rollouts whose last attempt reached only some partitions. The next attempt goes on with the others, since on a
/// busy cluster there may be no moment at which all partitions of a large topic have a leader.
#[derive(Default)]
struct Unfinished(HashMap<TopicId, (Arc<Topic>, Rollout)>);

impl Unfinished {
    fn keep(&mut self, topic: Arc<Topic>, rollout: Rollout) {
        // A change of routes may advance only while the partitions that it concerns have leaders, so it asks all anew.
        if !topic.is_changing() && !rollout.awaited().is_empty() {
            self.0.insert(topic.id, (topic, rollout));
        }
    }

    /// Drops the rollouts of topics that have changed in any way, since a recovery may have emptied a partition.
    fn follow(&mut self, catalog: &Catalog) {
        self.0.retain(|_, (earlier, _)| {
            catalog.topics.get(&earlier.name).is_some_and(|now| Arc::ptr_eq(now, earlier))
        });
    }

    /// The topic's unfinished rollout, or else a new one if the topic needs one.
    fn resume(&mut self, topic: &Topic) -> Option<Rollout> {
        self.0.remove(&topic.id).map(|(_, rollout)| rollout).or_else(|| Rollout::of(topic))
    }
}

/// Runs one rollout at a time for each topic that needs one, and expires retained subscriptions. Never returns.
pub async fn roll_out(replica: &CatalogReplica) {
    let (mut catalogs, sending) = (replica.watch(), Semaphore::new(PARTITIONS_AT_ONCE));
    let mut expiry = tokio::time::interval(EXPIRY_CHECK);
    let (mut attempts, mut busy, mut last_begun) = (FuturesUnordered::new(), HashSet::new(), Name::default());
    let mut unfinished = Unfinished::default();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        unfinished.follow(&catalog);
        // In turns, so that topics without leaders do not keep the others out.
        let after = catalog.topics.range((Bound::Excluded(last_begun.clone()), Bound::Unbounded));
        for (name, topic) in after.chain(catalog.topics.range(..=last_begun.clone())) {
            if busy.len() < TOPICS_AT_ONCE
                && !busy.contains(&topic.id)
                && let Some(rollout) = unfinished.resume(topic)
            {
                busy.insert(topic.id);
                last_begun.clone_from(name);
                attempts.push(attempt(replica, catalog.clone(), topic.clone(), rollout, &sending));
            }
        }
        tokio::select! {
            _ = catalogs.changed() => {}
            Some((topic, rollout)) = attempts.next() => {
                busy.remove(&topic.id);
                unfinished.keep(topic, rollout);
            }
            _ = expiry.tick() => expire(replica, &catalog).await,
        }
    }
}

async fn attempt(
    replica: &CatalogReplica,
    catalog: Arc<Catalog>,
    topic: Arc<Topic>,
    mut rollout: Rollout,
    sending: &Semaphore,
) -> (Arc<Topic>, Rollout) {
    let (mut changes, awaited) = (replica.peers.changes(), rollout.awaited());
    let leaders = || {
        let reports = replica.peers.reports();
        Vec::from_iter(
            awaited.iter().map(|&partition| reports.leader(GroupId { topic: topic.id, partition })),
        )
    };
    let before = leaders();
    if let Err(error) = send(replica, &catalog, &topic, &mut rollout, sending).await {
        tracing::debug!(topic = %topic.name, %error, "a step has to wait");
        let _ = tokio::time::timeout(RETRY_AFTER, changes.wait_for(|()| leaders() != before)).await;
    }
    (topic, rollout)
}

async fn send(
    replica: &CatalogReplica,
    catalog: &Catalog,
    topic: &Topic,
    rollout: &mut Rollout,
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

#[cfg(test)]
mod tests {
    use millrace_api::{Offset, PartitionId};
    use millrace_core::{
        catalog::{Home, Phase, Placement, PlacementVersion, Stage},
        partition::Step,
    };

    use super::*;

    /// A catalog with one topic of two partitions, and a rollout that has reached only the first.
    fn halfway() -> (Catalog, Arc<Topic>, Unfinished) {
        let placement = |id| Placement {
            id: PartitionId(id),
            home: Home::default(),
            stage: Stage::Open,
            pool: String::new(),
            factor: 1,
            replicas: Vec::new(),
            leaving: Vec::new(),
            version: PlacementVersion(1),
            phase: Phase::Founding,
            first_offset: Offset(0),
        };
        let topic = Arc::new(Topic {
            step: Step(1),
            partitions: vec![placement(0), placement(1)],
            ..Topic::default()
        });
        let (mut catalog, mut unfinished) = (Catalog::default(), Unfinished::default());
        catalog.topics.insert(topic.name.clone(), topic.clone());
        let mut rollout = unfinished.resume(&topic).unwrap();
        rollout.handle_taken(PartitionId(0));
        unfinished.keep(topic.clone(), rollout);
        (catalog, topic, unfinished)
    }

    #[test]
    fn a_step_is_confirmed_although_its_partitions_never_have_leaders_at_the_same_time() {
        let (catalog, topic, mut unfinished) = halfway();
        unfinished.follow(&catalog);
        let mut rollout = unfinished.resume(&topic).unwrap();
        assert_eq!(rollout.poll(), Turn::Wait);
        rollout.handle_taken(PartitionId(1));
        assert_eq!(rollout.poll(), Turn::Propose(Command::Confirm { topic: topic.id, step: topic.step }));
    }

    #[test]
    fn a_rollout_begins_again_once_its_topic_has_changed() {
        let (mut catalog, topic, mut unfinished) = halfway();
        let changed = Arc::new(Topic { step: Step(2), ..Topic::clone(&topic) });
        catalog.topics.insert(changed.name.clone(), changed.clone());
        unfinished.follow(&catalog);
        assert_eq!(unfinished.resume(&changed).unwrap().awaited().len(), 2);
    }
}
