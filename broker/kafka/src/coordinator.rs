//! Calling the coordinator of groups, which is the catalog's leader.

use kafka_protocol::{ResponseError, protocol::StrBytes};
use millrace_api::proto::kafka::{
    CoordinateRequest, CoordinateResponse, Identity, Verdict, coordinate_request::Call,
};

use crate::{
    errors::{Failure, Outcome},
    session::Session,
};

pub fn identity(id: &str, instance: Option<&StrBytes>) -> Identity {
    Identity { id: id.to_owned(), instance: instance.map(ToString::to_string) }
}

/// Makes one call of a member, and waits for as long as the rebalance takes.
pub async fn coordinate(
    session: &Session,
    group: &str,
    member: Identity,
    generation: i32,
    call: Call,
) -> Outcome<CoordinateResponse> {
    let mut request = CoordinateRequest {
        group: Some(session.group(group)),
        member: Some(member),
        generation,
        call: Some(call),
    };
    while !session.closed.is_cancelled() || !matches!(request.call, Some(Call::AwaitJoin(_) | Call::Sync(_)))
    {
        let answer = session
            .ask_catalog(|to| async { to.kafka().coordinate(request.clone()).await })
            .await
            .map_err(Failure::of_group)?;
        let code = match answer.verdict() {
            Verdict::Ok => return Ok(answer),
            Verdict::Waiting => {
                if let (Some(Call::Join(join)), Some(member)) = (&request.call, &mut request.member) {
                    if member.id.is_empty() {
                        member.id.clone_from(&join.new_id);
                    }
                    request.call = Some(Call::AwaitJoin(true));
                }
                continue;
            }
            Verdict::UnknownMemberId => ResponseError::UnknownMemberId,
            Verdict::IllegalGeneration => ResponseError::IllegalGeneration,
            Verdict::RebalanceInProgress => ResponseError::RebalanceInProgress,
            Verdict::InconsistentGroupProtocol => ResponseError::InconsistentGroupProtocol,
            Verdict::InvalidSessionTimeout => ResponseError::InvalidSessionTimeout,
            Verdict::MemberIdRequired => ResponseError::MemberIdRequired,
            Verdict::FencedInstanceId => ResponseError::FencedInstanceId,
            Verdict::GroupMaxSizeReached => ResponseError::GroupMaxSizeReached,
            Verdict::NonEmptyGroup => ResponseError::NonEmptyGroup,
        };
        return Err(Failure::new(code, ""));
    }
    Err(Failure::new(ResponseError::NotCoordinator, "the connection is closing"))
}
