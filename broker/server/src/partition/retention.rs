//! A partition's leader applies the topic's retention.

use std::{sync::Arc, time::Duration};

use millrace_api::{Offset, Result, proto::admin::TopicType};
use millrace_core::{
    clock::SLACK,
    partition::{Ceilings, Chunk, Command, Log},
    retention::{self, Profile},
};
use millrace_storage::blocking;

use super::PartitionReplica;
use crate::protocol::Peers;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The short interval between rounds. It applies while much is left to remove or a Stream is too large, and in a busy
/// Queue with a `maxBytes`, whose other partitions rely on the reported size.
const ROUND: Duration = Duration::from_millis(50);
const CHUNKS_PER_COMMAND: usize = 4096;
/// How many times per `maxAge` the leader notes the log's end while its timestamps lie in the future.
const SIGHTINGS: u32 = 8;

/// Runs retention rounds, more often while they have work. Never returns.
pub async fn apply(replica: &Arc<PartitionReplica>, peers: &Peers) {
    let mut seen = Ceilings::default();
    loop {
        let this_round = replica.begin_round();
        if Box::pin(round(replica, peers, &mut seen)).await.unwrap_or(false) {
            tokio::time::sleep(ROUND).await;
        } else {
            let config = replica.config().ok().filter(|config| config.topic.max_bytes.is_some());
            match config.map(|config| config.topic.r#type()) {
                Some(TopicType::Queue) => this_round.pause(ROUND, LOOK_EVERY).await,
                // A Stream's other partitions remove nothing until this one has seen that the topic is too large.
                Some(_) if replica.bytes() > 0 => tokio::time::sleep(LOOK_EVERY).await,
                _ => this_round.pause(LOOK_EVERY, LOOK_EVERY).await,
            }
        }
    }
}

/// Removes what retention no longer allows, and returns whether the next round should follow soon. While timestamps lie
/// in the future, which format 1 cannot correct, a message's age counts from when this leader noted it in `seen`.
async fn round(replica: &Arc<PartitionReplica>, peers: &Peers, seen: &mut Ceilings) -> Result<bool> {
    let (config, group, now) = (replica.config()?, replica.group(), replica.now().wall);
    let topic = &config.topic;
    if topic.max_age_ms.is_none() && topic.max_bytes.is_none() {
        return Ok(false);
    }
    let max_age = topic.max_age_ms.map(Duration::from_millis);
    let bytes = replica.as_leader(|partition, _, end| {
        let is_time = |age: Duration| seen.last_time().is_none_or(|last| now.since(last) > age / SIGHTINGS);
        if partition.last_stored_at() > now + SLACK
            && replica.clock().is_agreed()
            && max_age.is_some_and(is_time)
        {
            seen.add(end, now, partition.floor());
        }
        partition.bytes()
    })?;
    let cutoff = max_age.map(|age| replica.cutoff(&config, age));
    let is_expired = move |chunk: &Chunk| cutoff.is_some_and(|cutoff| chunk.stored_at < cutoff);
    let mut profiles = peers.reports().details(group.topic);
    profiles.insert(group.partition, Profile::new(bytes, &[]));
    let too_large = topic.r#type() == TopicType::Stream
        && retention::excess(topic, &Vec::from_iter(profiles.values().cloned())) > 0;

    let oldest = replica.oldest(seen.clone(), move |chunk| too_large || is_expired(chunk)).await?;
    let own =
        Profile::new(bytes, if too_large { &oldest } else { &[] }).with_delayed(replica.delayed_bytes());
    let is_reported =
        || peers.report(peers.own).is_some_and(|report| report.details.get(&group) == Some(&own));
    if topic.max_bytes.is_some() && !is_reported() {
        peers.announce(|report| drop(report.details.insert(group, own.clone())));
    }
    profiles.insert(group.partition, own.clone());
    let expired = oldest.iter().take_while(|chunk| is_expired(chunk)).last();
    let overflow = retention::overflow(topic, &oldest, &own, &Vec::from_iter(profiles.into_values()))
        .filter(|_| too_large);
    if let Some(before) = overflow.max(expired.map(|chunk| chunk.offsets().end)) {
        replica.as_leader(|partition, leader, _| {
            leader.unmissed = partition.unmissed_after_removing(before, &leader.unmissed)
        })?;
        replica.propose(Command::Remove { before }).await?;
    }
    Ok(too_large || oldest.len() == CHUNKS_PER_COMMAND)
}

impl PartitionReplica {
    /// The oldest chunks that retention has not removed, up to the first that is not `wanted`, and at most
    /// `CHUNKS_PER_COMMAND`.
    async fn oldest(
        self: &Arc<Self>,
        seen: Ceilings,
        wanted: impl Fn(&Chunk) -> bool + Send + 'static,
    ) -> Result<Vec<Chunk>> {
        let replica = self.clone();
        let walk = move || {
            let (mut chunks, mut from) = (Vec::new(), Offset(0));
            let ceilings = Log(&replica.tables).ceilings()?;
            let correct = |chunk| seen.correct(ceilings.correct(chunk));
            // Seek only from offsets that the log holds, so that no seek crosses a Queue's RocksDB tombstones.
            while chunks.len() < CHUNKS_PER_COMMAND
                && let Ok(Some(run)) = replica
                    .as_leader(|partition, _, end| partition.held(from.max(partition.floor())..end).next())
                && let Some(chunk) = Log(&replica.tables).chunk_from(run.start)?.map(correct).filter(&wanted)
            {
                from = chunk.offsets().end;
                chunks.push(chunk);
            }
            Ok(chunks)
        };
        Ok(blocking(walk).await?)
    }
}
