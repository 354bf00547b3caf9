//! The committed offsets of classic groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
        offset_commit_request::OffsetCommitRequestTopic,
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
        offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic},
    },
};
use millrace_api::{
    ErrorKind, Result,
    proto::kafka::{
        CommitOffsetsRequest, CommitOffsetsResponse, Committed, FetchOffsetsRequest, GroupName,
        coordinate_request::Call,
    },
};
use millrace_client::kafka::Connection;

use crate::{
    coordinator::{coordinate, identity},
    errors::{self, Failure, Outcome},
    session::{Session, topics::Topic},
    wire::text,
};

pub async fn commit(session: &Session, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let member = identity(&request.member_id, request.group_instance_id.as_ref());
    let checked = coordinate(
        session,
        &request.group_id,
        member,
        request.generation_id_or_member_epoch,
        Call::CheckCommit(true),
    )
    .await;
    let (group, mut answer) = (session.group(&request.group_id), OffsetCommitResponse::default());
    for asked in request.topics {
        let outcome = match &checked {
            Ok(checked) => commit_topic(session, &group, &asked, &checked.seeks).await,
            Err(failure) => Err(failure.clone()),
        };
        let partitions = asked.partitions.iter().map(|one| {
            let outcome = outcome
                .clone()
                .and_then(|topic| topic.partition(one.partition_index).map_err(Failure::of_topic));
            OffsetCommitResponsePartition::default()
                .with_partition_index(one.partition_index)
                .with_error_code(errors::code(&outcome))
        });
        answer.topics.push(
            OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(asked.name),
        );
    }
    answer
}

async fn commit_topic(
    session: &Session,
    group: &GroupName,
    asked: &OffsetCommitRequestTopic,
    seeks: &BTreeMap<u64, u64>,
) -> Outcome<Arc<Topic>> {
    let commit = async {
        let (topic, _) = session
            .topic(&asked.name, Vec::from_iter(asked.partitions.iter().map(|one| one.partition_index)))
            .await?;
        let offsets = asked.partitions.iter().filter_map(|one| {
            let (partition, offset) =
                (topic.partition(one.partition_index).ok()?, u64::try_from(one.committed_offset).ok()?);
            let metadata = one.committed_metadata.as_deref().unwrap_or_default().to_owned();
            Some((partition, Committed { partition, offset: Some(offset), metadata }))
        });
        let seeks = seeks.get(&topic.id).copied().unwrap_or(0);
        let offsets = offsets.collect();
        let answers = send(
            &topic,
            CommitOffsetsRequest { group: Some(group.clone()), seeks, ..Default::default() },
            offsets,
        )
        .await?;
        Ok((topic, answers))
    };
    let (topic, answers) = commit.await.map_err(|error| Failure::of_group(session.logged(error)))?;
    session.in_use.lock().note(&asked.name);
    match answers.iter().any(|answer| answer.is_fenced) {
        true => {
            Err(Failure::new(ResponseError::IllegalGeneration, "the subscription has been moved by a seek"))
        }
        false => Ok(topic),
    }
}

pub async fn fetch(session: &Session, request: OffsetFetchRequest, version: i16) -> OffsetFetchResponse {
    let group = session.group(&request.group_id);
    let Some(topics) = request.topics else {
        let outcome =
            fetch_all(session, &group).await.map_err(|error| Failure::of_group(session.logged(error)));
        return OffsetFetchResponse::default()
            .with_error_code(errors::code(&outcome))
            .with_topics(outcome.unwrap_or_default());
    };
    // Each partition is answered once, since it may have 4 KiB of metadata.
    let (mut answer, mut seen) = (OffsetFetchResponse::default(), BTreeSet::new());
    for mut asked in topics {
        asked.partition_indexes.retain(|index| seen.insert((asked.name.clone(), *index)));
        let find = async {
            let (topic, view) = session.topic(&asked.name, asked.partition_indexes.clone()).await?;
            session.in_use.lock().note(&asked.name);
            let partitions =
                Vec::from_iter(asked.partition_indexes.iter().flat_map(|index| topic.partition(*index)));
            let ended = |(partition, end): (&u32, &u64)| {
                (*partition as i32, Committed { offset: Some(*end), ..Committed::default() })
            };
            // Only a Queue's partition is sure to have been read to its end before it went.
            let mut found =
                BTreeMap::from_iter(view.ended.iter().filter(|_| view.config.is_queue()).map(ended));
            found.append(&mut committed(&topic, &group, &partitions).await?);
            Result::<_>::Ok(found)
        };
        let outcome = match find.await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(BTreeMap::new()),
            found => found.map_err(|error| Failure::of_group(session.logged(error))),
        };
        let code = errors::code(&outcome);
        if code != 0 && version >= 2 {
            answer.error_code = code;
        }
        let found = outcome.unwrap_or_default();
        let partitions = asked
            .partition_indexes
            .iter()
            .map(|index| partition(*index, found.get(index)).with_error_code(code));
        answer.topics.push(
            OffsetFetchResponseTopic::default().with_partitions(partitions.collect()).with_name(asked.name),
        );
    }
    answer
}

async fn fetch_all(session: &Session, group: &GroupName) -> Result<Vec<OffsetFetchResponseTopic>> {
    let mut topics = Vec::new();
    for topic in session.all_topics().await? {
        let found = unless_unreadable(committed(&topic, group, &Vec::from_iter(0..topic.partitions)).await)?;
        let partitions =
            Vec::from_iter(found.iter().map(|(index, committed)| partition(*index, Some(committed))));
        if !partitions.is_empty() {
            topics.push(
                OffsetFetchResponseTopic::default()
                    .with_name(text(&topic.kafka_name).into())
                    .with_partitions(partitions),
            );
        }
    }
    Ok(topics)
}

/// Deletes an undeclared group's offsets on every topic. Gives whether it had any.
pub async fn forget(session: &Session, group: &str) -> Result<bool> {
    let mut had_any = false;
    for topic in session.all_topics().await? {
        had_any |= unless_unreadable(touch_or_forget(session, &topic, group, true).await)?;
    }
    Ok(had_any)
}

/// Tells the partitions now and then that the group is in use. After a failure, the next hour's turn will do.
pub async fn touch(session: &Session, group: &str) {
    let names = session.in_use.lock().due(Instant::now());
    for name in names {
        if let Ok(topic) = session.find_topic(&name).await {
            let _ = touch_or_forget(session, &topic, group, false).await;
        }
    }
}

/// Marks the group's offsets on `topic` as in use, or deletes them. Gives whether it had any.
async fn touch_or_forget(session: &Session, topic: &Topic, group: &str, forget: bool) -> Result<bool> {
    let all =
        (0..topic.partitions).map(|partition| (partition, Committed { partition, ..Committed::default() }));
    let request = CommitOffsetsRequest { group: Some(session.group(group)), forget, ..Default::default() };
    Ok(send(topic, request, all.collect()).await?.iter().any(|answer| answer.known > 0))
}

async fn send(
    topic: &Topic,
    template: CommitOffsetsRequest,
    offsets: BTreeMap<u32, Committed>,
) -> Result<Vec<CommitOffsetsResponse>> {
    let call = |to: Connection, led: Vec<u32>| {
        let offsets = led.iter().map(|partition| offsets[partition].clone()).collect();
        let request = CommitOffsetsRequest { topic: topic.id, offsets, ..template.clone() };
        async move { to.kafka().commit_offsets(request).await }
    };
    topic.ask_leaders(&Vec::from_iter(offsets.keys().copied()), call).await
}

/// The group's committed offsets, by partition. Partitions without one are left out.
async fn committed(topic: &Topic, group: &GroupName, partitions: &[u32]) -> Result<BTreeMap<i32, Committed>> {
    let call = |to: Connection, partitions| async move {
        to.kafka()
            .fetch_offsets(FetchOffsetsRequest { group: Some(group.clone()), topic: topic.id, partitions })
            .await
    };
    let found = topic.ask_leaders(partitions, call).await?.into_iter().flat_map(|answer| answer.offsets);
    Ok(found.filter(|one| one.offset.is_some()).map(|one| (one.partition as i32, one)).collect())
}

/// A group has no offsets on a topic that it cannot read.
fn unless_unreadable<T: Default>(outcome: Result<T>) -> Result<T> {
    use ErrorKind::{Conflict, Forbidden, Invalid, NotFound};
    outcome.or_else(|error| {
        if matches!(error.kind, Conflict | Forbidden | Invalid | NotFound) {
            Ok(T::default())
        } else {
            Err(error)
        }
    })
}

fn partition(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartition {
    OffsetFetchResponsePartition::default()
        .with_partition_index(index)
        .with_committed_offset(
            committed.and_then(|committed| committed.offset).map_or(-1, |offset| offset as i64),
        )
        .with_metadata(Some(text(committed.map_or("", |committed| &committed.metadata))))
}
