//! The members of classic groups. The catalog's leader coordinates them, so they may use different listeners.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
        HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
        LeaveGroupResponse, ListGroupsRequest, ListGroupsResponse, SyncGroupRequest, SyncGroupResponse,
        delete_groups_response::DeletableGroupResult,
        describe_groups_response::{DescribedGroup, DescribedGroupMember},
        join_group_response::JoinGroupResponseMember,
        leave_group_response::MemberResponse,
        list_groups_response::ListedGroup,
    },
    protocol::StrBytes,
};
use millrace_api::proto::kafka::{self as proto, CoordinateResponse, Identity, coordinate_request::Call};

use crate::{
    coordinator::{coordinate, identity},
    errors::{self, Failure},
    offsets,
    session::Session,
    wire::{Frame, text},
};

/// How much of the client's id goes into a new member's id.
const CLIENT_ID_BYTES: usize = 128;

pub async fn join(session: &Session, request: JoinGroupRequest, frame: &Frame) -> JoinGroupResponse {
    let client_id = &frame.client_id[..frame.client_id.floor_char_boundary(CLIENT_ID_BYTES)];
    let new_id = format!("{client_id}-{}", uuid::Uuid::new_v4());
    let protocols = request
        .protocols
        .into_iter()
        .map(|one| proto::Protocol { name: one.name.to_string(), metadata: one.metadata });
    let rebalance_timeout_ms =
        if frame.version == 0 { request.session_timeout_ms } else { request.rebalance_timeout_ms };
    let join = proto::Join {
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols.collect(),
        session_timeout_ms: request.session_timeout_ms.max(0) as u32,
        rebalance_timeout_ms: rebalance_timeout_ms.max(0) as u32,
        client_id: client_id.to_owned(),
        client_host: format!("/{}", session.peer.ip().to_canonical()),
        new_id: new_id.clone(),
        confirms_id: frame.version >= 4,
    };
    let member = identity(&request.member_id, request.group_instance_id.as_ref());
    let outcome = coordinate(session, &request.group_id, member, -1, Call::Join(join)).await;
    let is_given_id = request.member_id.is_empty()
        && outcome.as_ref().err().is_none_or(|failure| failure.code == ResponseError::MemberIdRequired);
    let answer = JoinGroupResponse::default().with_error_code(errors::code(&outcome));
    let group = outcome
        .ok()
        .and_then(|joined| joined.group)
        .unwrap_or(proto::Group { generation: -1, ..Default::default() });
    let members = group.members.into_iter().map(|member| {
        let Identity { id, instance } = member.identity.unwrap_or_default();
        JoinGroupResponseMember::default()
            .with_member_id(text(id))
            .with_group_instance_id(instance.map(text))
            .with_metadata(member.metadata)
    });
    answer
        .with_member_id(if is_given_id { text(new_id) } else { request.member_id })
        .with_generation_id(group.generation)
        .with_protocol_type(Some(text(group.protocol_type)))
        .with_protocol_name(Some(text(group.protocol)))
        .with_leader(text(group.leader))
        .with_members(members.collect())
}

pub async fn sync(session: &Session, request: SyncGroupRequest) -> SyncGroupResponse {
    let assignments =
        request.assignments.into_iter().map(|one| (one.member_id.to_string(), one.assignment)).collect();
    let (member, call) = (
        identity(&request.member_id, request.group_instance_id.as_ref()),
        Call::Sync(proto::Sync { assignments }),
    );
    let outcome = coordinate(session, &request.group_id, member, request.generation_id, call).await;
    let answer = SyncGroupResponse::default().with_error_code(errors::code(&outcome));
    let CoordinateResponse { group, assignment, .. } = outcome.unwrap_or_default();
    let (protocol_type, protocol) =
        group.map(|group| (text(group.protocol_type), text(group.protocol))).unzip();
    answer.with_protocol_type(protocol_type).with_protocol_name(protocol).with_assignment(assignment)
}

pub async fn heartbeat(session: &Session, request: HeartbeatRequest) -> HeartbeatResponse {
    let member = identity(&request.member_id, request.group_instance_id.as_ref());
    let outcome =
        coordinate(session, &request.group_id, member, request.generation_id, Call::Heartbeat(true)).await;
    if outcome.is_ok() {
        offsets::touch(session, &request.group_id).await;
    }
    HeartbeatResponse::default().with_error_code(errors::code(&outcome))
}

pub async fn leave(session: &Session, request: LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
    let leave = |member| coordinate(session, &request.group_id, member, -1, Call::Leave(true));
    let mut answer = LeaveGroupResponse::default();
    if version < 3 {
        return answer.with_error_code(errors::code(&leave(identity(&request.member_id, None)).await));
    }
    for one in &request.members {
        let code = errors::code(&leave(identity(&one.member_id, one.group_instance_id.as_ref())).await);
        if [ResponseError::NotCoordinator.code(), ResponseError::GroupAuthorizationFailed.code()]
            .contains(&code)
        {
            return LeaveGroupResponse::default().with_error_code(code);
        }
        let member = MemberResponse::default()
            .with_member_id(one.member_id.clone())
            .with_group_instance_id(one.group_instance_id.clone());
        answer.members.push(member.with_error_code(code));
    }
    answer
}

pub async fn describe(session: &Session, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let mut answer = DescribeGroupsResponse::default();
    // Each group is described once, since its members' metadata may be large.
    for id in BTreeSet::from_iter(request.groups) {
        let outcome = coordinate(session, &id, Identity::default(), -1, Call::Describe(true)).await;
        let described = DescribedGroup::default().with_group_id(id).with_error_code(errors::code(&outcome));
        let group = outcome.ok().and_then(|answer| answer.group).unwrap_or_default();
        let members = group.members.into_iter().map(|member| {
            let Identity { id, instance } = member.identity.unwrap_or_default();
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(instance.map(text))
                .with_client_id(text(member.client_id))
                .with_client_host(text(member.client_host))
                .with_member_metadata(member.metadata)
                .with_member_assignment(member.assignment)
        });
        let described =
            described.with_group_state(text(group.state)).with_protocol_type(text(group.protocol_type));
        answer
            .groups
            .push(described.with_protocol_data(text(group.protocol)).with_members(members.collect()));
    }
    answer
}

pub async fn list(session: &Session, request: ListGroupsRequest) -> ListGroupsResponse {
    let asked = &proto::ListGroupsRequest { namespace: session.namespace() };
    let outcome = session
        .ask_catalog(|to| async { to.kafka().list_groups(asked.clone()).await })
        .await
        .map_err(Failure::of_group);
    let mut answer = ListGroupsResponse::default().with_error_code(errors::code(&outcome));
    let passes = |filter: &[StrBytes], value: &str| {
        filter.is_empty() || filter.iter().any(|one| one.eq_ignore_ascii_case(value))
    };
    for group in outcome.unwrap_or_default().groups {
        let kind = if group.is_shared { "share" } else { "classic" };
        if passes(&request.states_filter, &group.state) && passes(&request.types_filter, kind) {
            let listed = ListedGroup::default()
                .with_group_id(text(group.id).into())
                .with_protocol_type(text(group.protocol_type));
            answer.groups.push(listed.with_group_state(text(group.state)).with_group_type(text(kind)));
        }
    }
    answer
}

pub async fn delete(session: &Session, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut answer = DeleteGroupsResponse::default();
    for id in request.groups_names {
        let delete = async {
            let was_known =
                coordinate(session, &id, Identity::default(), -1, Call::Delete(true)).await?.group.is_some();
            match offsets::forget(session, &id).await.map_err(Failure::of_group)? || was_known {
                true => Ok(()),
                false => Err(Failure::new(ResponseError::GroupIdNotFound, "there is no such group")),
            }
        };
        let code = errors::code(&delete.await);
        // The coordinator reports a conflict if a subscription declares the group. DeleteGroups has no code for that.
        let code = if code == ResponseError::InconsistentGroupProtocol.code() {
            ResponseError::GroupAuthorizationFailed.code()
        } else {
            code
        };
        answer.results.push(DeletableGroupResult::default().with_error_code(code).with_group_id(id));
    }
    answer
}
