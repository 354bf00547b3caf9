//! Whether a Queue has room for a batch, and if not, which subscription's backlog fills it.

use std::collections::BTreeMap;

use futures::future::join_all;
use millrace_api::{Error, ErrorKind, Result, TopicId, proto::v1::Holder};
use millrace_core::{
    catalog::{Catalog, Subscription},
    partition::{Config, Partition},
    publish,
    retention::Profile,
};
use millrace_format::GroupId;

use crate::{
    partition::{PartitionReplica, Partitions},
    protocol::{KeptAnswer, KeptRequest},
};

/// Kept messages may share their chunks with backlog, so one round of giving them up may not be enough.
const SHEDDING_ROUNDS: usize = 8;

/// Fails if `bytes` more would take a Queue past its `maxBytes`, even after it has dropped messages kept for filters.
pub async fn check_queue(
    partitions: &Partitions,
    topic: TopicId,
    config: &Config,
    bytes: usize,
) -> Result<()> {
    let Some(limit) = config.topic.max_bytes.filter(|_| config.topic.is_queue()) else { return Ok(()) };
    let mut held = held_bytes(partitions, topic);
    for _ in 0..SHEDDING_ROUNDS {
        let excess = publish::excess(held, bytes as u64, limit);
        if excess == 0 {
            return Ok(());
        }
        match shed(partitions, topic, excess).await {
            Some(freed) => held = held.saturating_sub(freed),
            None => break,
        }
    }
    Err(full(partitions, topic, limit))
}

/// The subscriptions that have messages in this partition of a Queue, and deliver none.
pub fn holders(catalog: &Catalog, partition: &Partition) -> Vec<Holder> {
    let holder = |(subscription, messages): (&Subscription, _)| {
        let mut holder = Holder::default();
        (holder.subscription, holder.messages) = (subscription.name.to_string(), messages);
        holder.state = idle_state(catalog, subscription)?.into();
        Some(holder)
    };
    backlogs(catalog, partition).filter_map(holder).collect()
}

/// The bytes of the delayed messages of a topic that has a `maxBytes`.
pub fn delayed_bytes(partitions: &Partitions, topic: TopicId) -> u64 {
    total(partitions, topic, |profile| profile.delayed, PartitionReplica::delayed_bytes)
}

/// The bytes of a topic that has a `maxBytes`: its logs and its delayed messages together.
fn held_bytes(partitions: &Partitions, topic: TopicId) -> u64 {
    total(
        partitions,
        topic,
        |profile| profile.bytes + profile.delayed,
        |replica| replica.bytes() + replica.delayed_bytes(),
    )
}

/// Adds up a figure of all partitions. Prefers this node's own replicas, since reports lag.
fn total(
    partitions: &Partitions,
    topic: TopicId,
    reported: fn(Profile) -> u64,
    own: fn(&PartitionReplica) -> u64,
) -> u64 {
    let reported =
        partitions.peers.reports().details(topic).into_iter().map(|(id, profile)| (id, reported(profile)));
    let local = partitions.of(topic).into_iter().map(|replica| (replica.group().partition, own(&replica)));
    reported.chain(local).collect::<BTreeMap<_, _>>().values().sum()
}

/// Asks the partitions to drop `bytes` of kept messages, in equal shares. Returns the bytes freed, or `None` if no
/// partition reports keeping any.
async fn shed(partitions: &Partitions, topic: TopicId, bytes: u64) -> Option<u64> {
    let may_keep = |group: &GroupId| match partitions.get(*group) {
        Ok(replica) => replica.with_partition(Partition::may_have_kept),
        Err(_) => true,
    };
    let groups: Vec<_> = partitions.catalog.groups_of(topic).into_iter().filter(may_keep).collect();
    let share = bytes.div_ceil(groups.len().max(1) as u64);
    let answers = join_all(
        groups
            .into_iter()
            .map(|group| partitions.ask_on_kept(group, KeptRequest::Shed(share)))
            .collect::<Vec<_>>(),
    )
    .await;
    let freed = answers.into_iter().filter_map(|answer| match answer {
        Ok(KeptAnswer::Freed(freed)) => freed,
        _ => None,
    });
    freed.reduce(|sum, more| sum + more)
}

fn full(partitions: &Partitions, topic: TopicId, limit: u64) -> Error {
    let (catalog, mut held) = (partitions.catalog.current(), BTreeMap::<_, u64>::new());
    for replica in partitions.of(topic) {
        replica.with_partition(|partition| {
            backlogs(&catalog, partition)
                .for_each(|(holder, count)| *held.entry(holder.id).or_default() += count);
        });
    }
    let largest =
        held.into_iter().max_by_key(|(_, count)| *count).and_then(|(id, _)| catalog.subscription_by_id(id));
    let cure = match largest.map(|holder| (&holder.name, idle_state(&catalog, holder))) {
        None => "its messages wait for a first subscription".into(),
        Some((name, None)) => format!("let the workers of the subscription {name} catch up"),
        Some((name, Some(DELETED))) => format!(
            "the deleted subscription {name} holds its messages: apply that again, or give them up with \
             `millrace delete subscription {} --purge -n {}`",
            name.name, name.namespace
        ),
        Some((name, Some(state))) => format!("the subscription {name} holds its messages, and is {state}"),
    };
    ErrorKind::Full.because(format!("the Queue is full at its retention.maxBytes of {limit}: {cure}"))
}

fn backlogs<'a>(
    catalog: &'a Catalog,
    partition: &Partition,
) -> impl Iterator<Item = (&'a Subscription, u64)> {
    let queue = partition.config().filter(|config| config.topic.is_queue());
    queue.into_iter().flat_map(|config| config.subscriptions.keys()).filter_map(move |id| {
        let count =
            Some(partition.progress(*id)?.unsettled_count(partition.end())).filter(|count| *count > 0)?;
        Some((&**catalog.subscription_by_id(*id)?, count))
    })
}

const DELETED: &str = "deleted";

/// Why the subscription delivers nothing, or `None` if it delivers.
fn idle_state(catalog: &Catalog, subscription: &Subscription) -> Option<&'static str> {
    let is_granted =
        catalog.topic_by_id(subscription.topic)?.check_grant(&subscription.name.namespace).is_ok();
    let states = [
        (subscription.retained_until.is_some(), DELETED),
        (!is_granted, "not granted"),
        (subscription.config.paused, "paused"),
    ];
    states.into_iter().find_map(|(holds, state)| holds.then_some(state))
}
