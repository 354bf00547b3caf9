//! Offsets by time, and at the ends of a log.

use std::collections::HashMap;

use kafka_protocol::{
    ResponseError,
    messages::{
        ListOffsetsRequest, ListOffsetsResponse,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
    },
};
use millrace_api::{
    Result,
    proto::{
        broker::{Position, position::At},
        kafka::{FetchRequest, FindTimestampRequest},
    },
};
use millrace_client::kafka::{Answer, Connection};

use crate::{
    errors::{self, Failure},
    session::{
        Session,
        topics::{self, Topic},
    },
};

// In place of a timestamp.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
/// In place of an offset or a timestamp in the answer.
const NONE: i64 = -1;

pub async fn list(session: &Session, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut answer = ListOffsetsResponse::default();
    for asked in request.topics {
        let indexes = Vec::from_iter(asked.partitions.iter().map(|one| one.partition_index));
        let found = async {
            let (topic, view) = session.topic(&asked.name, indexes.clone()).await?;
            let ends =
                ends(&topic, &Vec::from_iter(indexes.iter().flat_map(|index| topic.partition(*index))))
                    .await?;
            Ok((topic, view, ends))
        };
        let found = found.await.map_err(|error| Failure::of_topic(session.logged(error)));
        let mut partitions = Vec::new();
        for one in asked.partitions {
            let find = async {
                let (topic, view, ends) = found.as_ref().map_err(Clone::clone)?;
                let partition = topic.partition(one.partition_index).map_err(Failure::of_topic)?;
                let known = ends
                    .get(&partition)
                    .copied()
                    .or(topics::end_if_gone(view, partition).map(|end| [end; 2]));
                let [start, end] = known.ok_or_else(|| {
                    Failure::new(ResponseError::NotLeaderOrFollower, "the partition has just gone")
                })?;
                match one.timestamp {
                    LATEST => Ok((end as i64, NONE)),
                    EARLIEST => Ok((start as i64, NONE)),
                    ..0 => Err(Failure::new(
                        ResponseError::UnsupportedVersion,
                        "the timestamp has no meaning in this version",
                    )),
                    time => {
                        first_since(session, topic, partition, time as u64).await.map_err(Failure::of_topic)
                    }
                }
            };
            let outcome = find.await;
            let partition = ListOffsetsPartitionResponse::default()
                .with_partition_index(one.partition_index)
                .with_error_code(errors::code(&outcome));
            let (offset, timestamp) = outcome.unwrap_or((NONE, NONE));
            partitions.push(partition.with_offset(offset).with_timestamp(timestamp));
        }
        answer
            .topics
            .push(ListOffsetsTopicResponse::default().with_name(asked.name).with_partitions(partitions));
    }
    answer
}

/// The start and the end offset of each partition that exists.
async fn ends(topic: &Topic, partitions: &[u32]) -> Result<HashMap<u32, [u64; 2]>> {
    let call = |to: Connection, led: Vec<u32>| async move {
        let from = led
            .iter()
            .map(|partition| Position { partition: *partition, at: Some(At::Latest(true)) })
            .collect();
        let answer =
            to.kafka().fetch(FetchRequest { topic: topic.id, from, ..FetchRequest::default() }).await?;
        Answer::Ok(answer.map(|answer| Vec::from_iter(led.into_iter().zip(answer.partitions))))
    };
    let fetched = topic.ask_leaders(partitions, call).await?.into_iter().flatten();
    Ok(fetched.map(|(partition, fetched)| (partition, [fetched.start, fetched.end])).collect())
}

/// The offset and the timestamp of the first record that is no earlier than `timestamp_ms`.
async fn first_since(
    session: &Session,
    topic: &Topic,
    partition: u32,
    timestamp_ms: u64,
) -> Result<(i64, i64)> {
    let mut next = Some(0);
    while let Some(from) = next.filter(|_| !session.closed.is_cancelled()) {
        let request = FindTimestampRequest { topic: topic.id, partition, timestamp_ms, from };
        let call = |to: Connection, _| async move { to.kafka().find_timestamp(request).await };
        let step = topic.ask_leaders(&[partition], call).await?.pop().unwrap_or_default();
        if let Some(offset) = step.offset {
            return Ok((offset as i64, step.timestamp_ms));
        }
        next = step.next;
    }
    match next {
        None => Ok((NONE, NONE)),
        Some(_) => Err(millrace_api::ErrorKind::Unavailable.because("the listener is stopping")),
    }
}
