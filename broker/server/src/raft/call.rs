//! Raft's calls between replicas, and answering them.

use millrace_api::{ErrorKind, Result};
use openraft::{
    errors::Fatal,
    raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest},
};
use serde::{Deserialize, Serialize};

use super::{
    Raft, Types,
    format::{Entry, LogId, Vote},
    snapshot,
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    Append { vote: Vote, previous: Option<LogId>, entries: Vec<Entry>, committed: Option<LogId> },
    Vote { vote: Vote, last: Option<LogId>, trial: bool, by_transfer: bool },
    Transfer { from: Vote, to: u64, last: Option<LogId> },
    Snapshot { transfer: u64, part: snapshot::Part },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Conflict,
    /// The replica's own vote, which is higher or says how a snapshot was taken.
    Vote(Vote),
    Ballot {
        vote: Vote,
        granted: bool,
        last: Option<LogId>,
    },
    /// The indexes of the offered rows that the replica does not have.
    Lacks(Vec<u32>),
}

impl From<AppendEntriesRequest<Types>> for Call {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self::Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl Raft {
    pub async fn answer(&self, call: Call) -> Result<Answer> {
        match call {
            Call::Append { vote, previous, entries, committed } => {
                let request = AppendEntriesRequest {
                    vote: vote.into(),
                    prev_log_id: previous.map(Into::into),
                    entries: entries.into_iter().map(Entry::into_raft).collect::<Result<_, _>>()?,
                    leader_commit: committed.map(Into::into),
                };
                let response = self.raft.append_entries(request).await.map_err(|_| self.stopped())?;
                if !matches!(response, AppendEntriesResponse::HigherVote(_)) {
                    self.heard_leader(committed.map(|id| id.index));
                }
                Ok(match response {
                    AppendEntriesResponse::Success => Answer::Done,
                    AppendEntriesResponse::HigherVote(vote) => Answer::Vote(vote.into()),
                    AppendEntriesResponse::Conflict | AppendEntriesResponse::PartialSuccess(_) => {
                        Answer::Conflict
                    }
                })
            }
            Call::Vote { .. } | Call::Transfer { .. } if self.is_in_doubt() => {
                Err(ErrorKind::Unavailable.because("this replica may have lost entries"))
            }
            // A group that rests has no lease of Raft's to keep one node from deposing a leader that others hear.
            Call::Vote { trial: true, .. } if self.host.peers.reports().leader(self.group).is_some() => {
                Err(ErrorKind::Unavailable.because("the group has a leader"))
            }
            Call::Vote { vote, last, trial, by_transfer } => {
                let request = VoteRequest {
                    vote: vote.into(),
                    last_log_id: last.map(Into::into),
                    leadership_transfer: by_transfer,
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
