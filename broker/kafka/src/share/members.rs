//! Telling a member of a share group which partitions there are.

use kafka_protocol::{
    ResponseError,
    messages::{
        ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
        share_group_heartbeat_response::{Assignment, TopicPartitions},
    },
};
use millrace_api::{
    ErrorKind,
    proto::kafka::{Identity, coordinate_request::Call},
};

use super::{State, declared, subscriptions};
use crate::{
    coordinator::coordinate,
    errors::{self, Failure, Outcome},
    session::Session,
};

/// Within this time a member hears of a new partition, such as that of a promoted tenant.
const HEARTBEAT_MS: i32 = 1000;
const JOINING: i32 = 0;

pub struct Member {
    topics: Vec<String>,
    assigned: Option<Assignment>,
}

pub async fn heartbeat(
    session: &Session,
    state: &mut State,
    request: ShareGroupHeartbeatRequest,
) -> ShareGroupHeartbeatResponse {
    let answer = ShareGroupHeartbeatResponse::default()
        .with_member_id(Some(request.member_id.clone()))
        .with_heartbeat_interval_ms(HEARTBEAT_MS);
    let (member, epoch) = (&mut state.member, request.member_epoch);
    if epoch < JOINING {
        *member = None;
        return answer.with_member_epoch(epoch);
    }
    // A member names its topics when it joins, and when they change.
    if let Some(names) = &request.subscribed_topic_names {
        let assigned = member.take().and_then(|member| member.assigned).filter(|_| epoch != JOINING);
        *member = Some(Member { topics: names.iter().map(|name| name.to_string()).collect(), assigned });
    }
    let outcome = match member {
        Some(member) => reassign(session, &request.group_id, member).await,
        None => {
            Err(Failure::new(ResponseError::UnknownMemberId, "the member has joined by another connection"))
        }
    };
    let answer = answer.with_error_code(errors::code(&outcome)).with_error_message(errors::message(&outcome));
    let assignment = outcome.ok().flatten();
    answer.with_member_epoch(epoch.saturating_add(assignment.is_some().into())).with_assignment(assignment)
}

/// Gives the assignment if it has changed.
async fn reassign(session: &Session, group: &str, member: &mut Member) -> Outcome<Option<Assignment>> {
    let found =
        tokio::try_join!(subscriptions(session, group), session.find_topics(Some(member.topics.clone())));
    let (subscriptions, found) = found.map_err(Failure::of_group)?;
    if member.assigned.is_none() {
        check_may_consume(session, group).await?;
    }
    let mut assignment = Assignment::default();
    for topic in found.topics {
        let topic = match topic {
            Ok(topic) => topic,
            Err(error) if error.kind == ErrorKind::NotFound => continue,
            Err(error) if error.kind.is_transient() => return Err(Failure::of_group(error)),
            Err(error) => return Err(Failure::of_topic(error)),
        };
        declared(session, &subscriptions, group, &topic)?;
        let partitions = (0..topic.partitions as i32).collect();
        assignment
            .topic_partitions
            .push(TopicPartitions::default().with_topic_id(topic.uuid).with_partitions(partitions));
    }
    let has_changed = member.assigned.replace(assignment.clone()).as_ref() != Some(&assignment);
    Ok(has_changed.then_some(assignment))
}

/// Sends a heartbeat of no member, because the coordinator checks the caller's right to consume before it looks for the
/// member. Any other refusal is expected.
async fn check_may_consume(session: &Session, group: &str) -> Outcome<()> {
    match coordinate(session, group, Identity::default(), -1, Call::Heartbeat(true)).await {
        Err(failure) if failure.code == ResponseError::GroupAuthorizationFailed => Err(failure),
        _ => Ok(()),
    }
}
