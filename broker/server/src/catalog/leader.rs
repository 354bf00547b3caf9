//! The duties of the catalog's leader: carrying each topic's latest step to its partitions, and
//! ending what has expired. It works from the catalog alone, so a successor picks up where it stopped.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use millrace_api::{ErrorKind, Result, TopicId};
use millrace_core::catalog::{Catalog, ChangeProgress, Command, Topic};

use super::{CatalogReplica, LeaderState};
use crate::{node::Node, peer::Request, raft::Leadership, store::GroupId};

const TOPICS_AT_ONCE: usize = 64;
const RETRY_AFTER: Duration = Duration::from_millis(200);
const EXPIRY_CHECK: Duration = Duration::from_secs(1);

/// Runs for one term.
pub async fn lead(node: &Node, term: Leadership) {
    let _guard = LeaderGuard::take(&node.catalog, term);
    tokio::join!(
        take_steps(node),
        node.catalog.look_after_nodes(),
        super::seeks::carry_out(node),
        super::tidy::keep_tidy(node),
        node.finalize_when_due(),
    );
}

async fn take_steps(node: &Node) {
    let replica = &node.catalog;
    let mut catalogs = replica.watch();
    let mut expiry = tokio::time::interval(EXPIRY_CHECK);
    let (mut steps, mut stepping) = (FuturesUnordered::new(), HashSet::new());
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        for topic in
            catalog.topics.values().filter(|topic| topic.confirmed < topic.step || topic.is_changing())
        {
            if stepping.len() < TOPICS_AT_ONCE && stepping.insert(topic.id) {
                steps.push(take_step(node, catalog.clone(), topic.clone()));
            }
        }
        tokio::select! {
            _ = catalogs.changed() => {}
            Some(topic) = steps.next() => drop(stepping.remove(&topic)),
            _ = expiry.tick() => expire(replica, &catalog).await,
        }
    }
}

async fn take_step(node: &Node, catalog: Arc<Catalog>, topic: Arc<Topic>) -> TopicId {
    let mut changes = node.peers.changes();
    if let Err(error) = carry(node, &catalog, &topic).await {
        tracing::debug!(topic = %topic.name, %error, "a step has to wait");
        let _ = tokio::time::timeout(RETRY_AFTER, changes.changed()).await;
    }
    topic.id
}

/// A partition without a leader holds up only what needs it: the confirmation if it is in use, and a change
/// of routes if that concerns it.
async fn carry(node: &Node, catalog: &Catalog, topic: &Topic) -> Result<()> {
    let mut to_advance = topic.change_under_way().and_then(ChangeProgress::awaited);
    let mut to_confirm: Option<BTreeSet<_>> =
        (topic.confirmed < topic.step).then(|| topic.in_use().map(|p| p.id).collect());
    let configure = async |partition| {
        let group = GroupId { topic: topic.id, partition };
        let config = || catalog.partition_config(topic, partition).into();
        let leader = node.peers.reports().leader(group)?;
        node.ask(leader, Request::Configure { group, config: config() }).await.ok().map(|_| partition)
    };
    let all: BTreeSet<_> = to_advance.iter().chain(&to_confirm).flatten().copied().collect();
    let mut taken: FuturesUnordered<_> = all.into_iter().map(configure).collect();
    let (id, step) = (topic.id, topic.step);
    loop {
        if to_advance.take_if(|left| left.is_empty()).is_some() {
            return node.catalog.propose(Command::Advance { topic: id, step }).await.map(drop);
        }
        if to_confirm.take_if(|left| left.is_empty()).is_some() {
            node.catalog.propose(Command::Confirm { topic: id, step }).await?;
        }
        match taken.next().await {
            Some(Some(partition)) => {
                to_advance.iter_mut().chain(&mut to_confirm).for_each(|left| _ = left.remove(&partition))
            }
            Some(None) => {}
            None if to_advance.is_none() && to_confirm.is_none() => return Ok(()),
            None => return Err(ErrorKind::Unavailable.because("a partition has no leader")),
        }
    }
}

async fn expire(replica: &CatalogReplica, catalog: &Catalog) {
    if let Some(leader) = replica.leader.lock().as_mut() {
        leader.members.retain(|&id, _| catalog.subscription_by_id(id).is_some());
    }
    let clock = replica.raft.clock();
    if catalog.is_expiry_due(clock.time(), |age| clock.cutoff(age))
        && let Err(error) = replica.propose(Command::Expire).await
    {
        tracing::debug!(%error, "expiry has to wait");
    }
}

/// Vacates the office when the term's future is dropped.
struct LeaderGuard<'a>(&'a CatalogReplica);

impl<'a> LeaderGuard<'a> {
    fn take(replica: &'a CatalogReplica, term: Leadership) -> Self {
        *replica.leader.lock() = Some(LeaderState { term, since: Instant::now(), members: HashMap::new() });
        Self(replica)
    }
}

impl Drop for LeaderGuard<'_> {
    fn drop(&mut self) {
        *self.0.leader.lock() = None;
    }
}
