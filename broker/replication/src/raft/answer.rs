//! Answering the calls of a group's other replicas.

use millrace_api::{ErrorKind, Result};
use openraft::{
    async_runtime::WatchReceiver,
    errors::Fatal,
    raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest},
};

use super::Raft;
use crate::{Answer, Application, Call, application::Types, stored::Entry};

impl<A: Application> Raft<A> {
    pub async fn answer(&self, call: Call<A::Command>) -> Result<Answer> {
        match call {
            Call::Append { vote, previous, entries, committed } => {
                let request = AppendEntriesRequest::<Types<A>> {
                    vote: vote.into(),
                    prev_log_id: previous.map(Into::into),
                    entries: entries.into_iter().map(Entry::into_raft).collect::<Result<_, _>>()?,
                    leader_commit: committed.map(Into::into),
                };
                // A leader on release 0.1 may skip entries that it has purged, and Raft would store
                // the rest behind a hole.
                let next = previous.map_or(0, |id| id.index + 1);
                if request.entries.first().is_some_and(|first| first.log_id.index != next) {
                    return Err(
                        ErrorKind::Conflict.because("the entries do not follow the one that they name")
                    );
                }
                let response = self.raft.append_entries(request).await.map_err(|_| self.stopped())?;
                if !matches!(response, Err(AppendError::HigherVote(_))) {
                    self.heard_leader(committed.map(|id| id.index));
                }
                Ok(match response {
                    Ok(_) => Answer::Done,
                    Err(AppendError::HigherVote(vote)) => Answer::Vote(vote.into()),
                    Err(AppendError::Conflict { .. }) => Answer::Conflict,
                })
            }
            Call::Vote { .. } | Call::Transfer { .. } if self.is_in_doubt() => {
                Err(ErrorKind::Unavailable.because("this replica may have lost entries"))
            }
            // In a quiesced group Raft's own leader lease has run out, and would not stop a node that is cut off from
            // deposing a leader that the others hear.
            Call::Vote { trial: true, .. } if self.host.peers.reports().leader(self.group).is_some() => {
                Err(ErrorKind::Unavailable.because("the group has a leader"))
            }
            Call::Vote { vote, last, trial, by_transfer } => {
                self.give_up_lost_leader(&self.host.peers.reports()).await;
                let request = VoteRequest {
                    vote: vote.into(),
                    last_log_id: last.map(Into::into),
                    // The call does not say which leader hands over, so it counts for the one that this replica follows.
                    leadership_transfer_from: by_transfer
                        .then(|| self.raft.server_metrics().borrow_watched().vote),
                };
                let response =
                    if trial { self.raft.pre_vote(request).await } else { self.raft.vote(request).await };
                let response = response.map_err(|_| self.stopped())?;
                let last = response.last_log_id.map(Into::into);
                Ok(Answer::Ballot { vote: response.vote.into(), granted: response.vote_granted, last })
            }
            Call::Transfer { from, to, last } => {
                let request = TransferLeaderRequest::new(from.into(), to, last.map(Into::into));
                let taken =
                    self.raft.handle_transfer_leader(request).await.map_err(|_: Fatal<_>| self.stopped())?;
                taken
                    .map(|()| Answer::Done)
                    .map_err(|error| ErrorKind::Unavailable.because(error.to_string()))
            }
            Call::Snapshot { transfer, part } => Box::pin(self.receive(transfer, part)).await,
        }
    }
}
