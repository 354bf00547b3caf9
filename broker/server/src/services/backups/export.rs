//! What a backup reads: the catalog's records, and the rows of a cut.

use millrace_api::{
    Error, ErrorKind, Name, PartitionId, Result, TopicId,
    proto::broker::{
        DescribeTopicsResponse, ListSegmentsRequest, ListSegmentsResponse, Origin, ReadSegmentsRequest,
        ReadSegmentsResponse, SavedTopic,
    },
};
use millrace_core::{
    catalog::{KEY_STORE, Topic},
    partition::Segments,
};
use millrace_format::codec;
use millrace_storage::Store;
use prost::Message;

use super::{group, leaders};
use crate::{catalog::CatalogReplica, cuts::Cuts};

/// An answer takes no further segment once it holds this much.
const ANSWER_BYTES: usize = 8 << 20;

pub async fn describe(replica: &CatalogReplica, names: &[String]) -> Result<DescribeTopicsResponse> {
    replica.raft.confirm_leadership().await?;
    let (catalog, leaders) = (replica.current(), leaders(replica));
    if catalog.restores.is_awaited {
        return Err(ErrorKind::Conflict
            .because("the cluster waits for a restore, and has nothing to back up until then"));
    }
    let named = |name: &String| {
        let name: Name = name.parse()?;
        catalog.topics.get(&name).map_or_else(|| catalog.topic(&name), Ok).map(AsRef::as_ref)
    };
    let topics: Vec<&Topic> = match names.is_empty() {
        true => catalog.declared_topics().collect(),
        false => names.iter().map(named).collect::<Result<_>>()?,
    };
    // While the original topic still exists, a `forget` in its restored copy must not reach the original's saved keys.
    let without_live_keys = |origin: Origin| {
        let is_here =
            origin.cluster == replica.cluster_id() && catalog.topic_by_id(TopicId(origin.topic)).is_some();
        if is_here { Origin { key_folder: String::new(), ..origin } } else { origin }
    };
    let save = |topic: &Topic| {
        if topic.routes.next.is_some() {
            return Err(
                ErrorKind::Unavailable.because(format!("the routes of topic {} are changing", topic.name))
            );
        }
        let saved = catalog.save(topic);
        Ok(SavedTopic {
            id: topic.id.0,
            name: topic.name.to_string(),
            step: topic.step.0,
            records: codec::encode(&saved),
            has_erasure: topic.config.has_erasure(),
            leaders: leaders(topic),
            origins: saved.topic.origins.into_iter().map(|origin| without_live_keys(origin.0)).collect(),
        })
    };
    // An empty topic that waits for its restore must not pass for that topic's latest state.
    let (waiting, topics): (Vec<_>, Vec<_>) =
        topics.into_iter().partition(|topic| catalog.hidden_topic(&topic.name).is_some());
    if let Some(topic) = waiting.first().filter(|_| !names.is_empty()) {
        return Err(ErrorKind::Conflict.because(format!("topic {} is being restored", topic.name)));
    }
    Ok(DescribeTopicsResponse {
        cluster: replica.cluster_id(),
        format: replica.stored_format().0.into(),
        time_ms: replica.clock.time().0,
        notes_dropped_keys: catalog.topic_by_id(KEY_STORE).is_some(),
        is_partial: !waiting.is_empty(),
        topics: topics.into_iter().map(save).collect::<Result<_>>()?,
        key_store: catalog.key_store_generation(),
    })
}

pub async fn list(cuts: &Cuts, store: &Store, request: ListSegmentsRequest) -> Result<ListSegmentsResponse> {
    let rows = cuts.rows(request.cut, group(request.topic, request.partition))?;
    Ok(store.read(|| Segments(&rows).list(PartitionId(request.partition), &request.from)).await?)
}

pub async fn read(cuts: &Cuts, store: &Store, request: ReadSegmentsRequest) -> Result<ReadSegmentsResponse> {
    let tables = cuts.rows(request.cut, group(request.topic, request.partition))?;
    let read = || {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for segment in &request.segments {
            if bytes >= ANSWER_BYTES {
                return Ok(None);
            }
            let encoded = Segments(&tables).read(segment)?.encode_to_vec();
            bytes += encoded.len();
            rows.push(encoded.into());
        }
        Ok(Some(ReadSegmentsResponse { rows }))
    };
    store.read(read).await?.ok_or_else(|| Error::invalid("ask for fewer segments"))
}
