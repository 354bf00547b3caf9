//! Reading partitions, each by itself, as Kafka's consumers do.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use millrace_api::{
    Attributes, Result, Stamps, TopicId, limits,
    proto::{
        broker::position::At,
        kafka::{FetchRequest, FetchResponse, Fetched},
    },
};
use tokio::time::{Instant, timeout_at};

use super::KafkaService;
use crate::{erasure, partition::PartitionReplica};

impl KafkaService {
    pub(super) async fn read(&self, request: FetchRequest) -> Result<FetchResponse> {
        let replicas = self.replicas(request.topic, request.from.iter().map(|from| from.partition))?;
        let places = request.from.iter().map(|from| from.at.unwrap_or(At::Earliest(true)));
        let from = Vec::from_iter(replicas.into_iter().zip(places));
        let Some((first, _)) = from.first() else { return Ok(FetchResponse::default()) };
        await_more(&from, Instant::now() + Duration::from_millis(request.wait_ms).min(limits::WAIT)).await?;
        try_join_all(from.iter().map(|(replica, _)| replica.raft.confirm_leadership())).await?;

        let mut left = (request.bytes as usize).min(limits::ANSWER_BYTES);
        let read = |(replica, at): &(Arc<PartitionReplica>, At)| {
            let fetched = replica.fetch(*at, left.min(request.bytes_per_partition.max(1) as usize))?;
            left = left.saturating_sub(
                fetched.records.iter().map(|record| record.attributes.len() + record.data.len()).sum(),
            );
            Ok(fetched)
        };
        let mut partitions: Vec<Fetched> = match request.bytes {
            0 => from.iter().map(read).collect::<Result<_>>()?,
            _ => first.tables.store.read(|| Ok(from.iter().map(read).collect::<Result<_>>())).await??,
        };
        let config = first.config()?;
        if config.topic.has_erasure() {
            let records = partitions.iter_mut().flat_map(|fetched| &mut fetched.records);
            let records = records.map(|record| [&mut record.attributes, &mut record.data]).collect();
            erasure::open(&self.partitions.keyring, TopicId(request.topic), &config.topic, records).await?;
        }
        // Erased and expired messages are gaps in the log to a Kafka consumer.
        let now = self.partitions.clock.time();
        for fetched in &mut partitions {
            fetched.records.retain(|record| {
                let (stamps, attributes) = Stamps::split(Attributes::new(&record.attributes));
                !stamps.erased && attributes.times().expires_at.is_none_or(|time| now < time)
            });
        }
        Ok(FetchResponse { partitions })
    }
}

/// Waits until some partition does not end at its position.
async fn await_more(from: &[(Arc<PartitionReplica>, At)], deadline: Instant) -> Result<()> {
    while Instant::now() < deadline {
        let changed = from[0].0.news().notified();
        for (replica, at) in from {
            if *at != At::Offset(replica.fetch(*at, 0)?.end) {
                return Ok(());
            }
        }
        let _ = timeout_at(deadline, changed).await;
    }
    Ok(())
}
