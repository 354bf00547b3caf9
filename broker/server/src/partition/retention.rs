//! A partition's leader applies the topic's retention.

use std::{sync::Arc, time::Duration};

use millrace_api::{Offset, Result, Time, proto::admin::TopicType};
use millrace_core::{
    partition::{Chunk, Command, Log},
    retention::{self, Profile},
};

use super::PartitionReplica;
use crate::{peer::Peers, store::blocking};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// While a Stream is too large, and in a Queue with a `maxBytes`, whose other partitions go by the reports.
const ROUND: Duration = Duration::from_millis(50);
const CHUNKS_PER_COMMAND: usize = 4096;

/// Runs until it is dropped.
pub async fn apply(replica: &Arc<PartitionReplica>, peers: &Peers) {
    loop {
        let busy = round(replica, peers).await.unwrap_or(false);
        tokio::time::sleep(if busy { ROUND } else { LOOK_EVERY }).await;
    }
}

/// Says whether the next round should follow soon.
async fn round(replica: &Arc<PartitionReplica>, peers: &Peers) -> Result<bool> {
    let (config, group, now) = (replica.config()?, replica.group(), Time::now());
    let topic = &config.topic;
    if topic.max_age_ms.is_none() && topic.max_bytes.is_none() {
        return Ok(false);
    }
    let bytes = replica.as_leader(|partition, _, _| partition.bytes())?;
    let mut profiles = peers.reports().profiles(group.topic);
    profiles.insert(group.partition, Profile::new(bytes, &[]));
    let too_large = topic.r#type() == TopicType::Stream
        && retention::excess(topic, &Vec::from_iter(profiles.values().cloned())) > 0;

    let rules = config.clone();
    let oldest =
        replica.oldest(move |chunk| too_large || retention::is_expired(&rules.topic, chunk, now)).await?;
    let own = Profile::new(bytes, if too_large { &oldest } else { &[] });
    if topic.max_bytes.is_some() {
        peers.announce(|report| drop(report.profiles.insert(group, own.clone())));
    }
    profiles.insert(group.partition, own.clone());
    let expired = oldest.iter().take_while(|chunk| retention::is_expired(topic, chunk, now)).last();
    let overflow = retention::overflow(topic, &oldest, &own, &Vec::from_iter(profiles.into_values()))
        .filter(|_| too_large);
    if let Some(before) = overflow.max(expired.map(|chunk| chunk.offsets().end)) {
        replica.note_removal(before)?;
        replica.propose(Command::Remove { before }).await?;
    }
    Ok(too_large
        || (topic.r#type() == TopicType::Queue && topic.max_bytes.is_some())
        || oldest.len() == CHUNKS_PER_COMMAND)
}

impl PartitionReplica {
    /// The oldest chunks that retention has not removed, for as long as they are `wanted`.
    async fn oldest(
        self: &Arc<Self>,
        wanted: impl Fn(&Chunk) -> bool + Send + 'static,
    ) -> Result<Vec<Chunk>> {
        let replica = self.clone();
        let walk = move || {
            let (mut chunks, mut from) = (Vec::new(), Offset(0));
            // From offsets that are held, so that no seek crosses the tombstones of a Queue.
            while chunks.len() < CHUNKS_PER_COMMAND
                && let Ok(Some(run)) = replica
                    .as_leader(|partition, _, end| partition.held(from.max(partition.floor())..end).next())
                && let Some(chunk) = Log(&replica.tables).chunk_from(run.start)?.filter(&wanted)
            {
                from = chunk.offsets().end;
                chunks.push(chunk);
            }
            Ok(chunks)
        };
        Ok(blocking(walk).await?)
    }
}
