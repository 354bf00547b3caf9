//! Raft's calls to one other replica, over the connections that all groups share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use millrace_api::{Error, ErrorKind, Result};
use millrace_format::{GroupId, NodeId, Replica, ReplicaId};
use millrace_transport::unexpected_answer;
use openraft::{
    OptionalSend, RaftNetworkFactory, RaftNetworkV2,
    base::{BoxFuture, BoxStream},
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};
use tokio::time::{Instant, timeout_at};

use crate::{
    Answer, Application, Call, Host,
    application::Types,
    stored::{RaftSnapshot, RaftVote},
    transfer,
};

/// The most appends to one replica that may be unanswered at once.
const PIPELINE: usize = 16;
const APPEND_WITHIN: Duration = Duration::from_secs(15);
const COMMIT_NOTICE_HELD_FOR: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Network<A: Application> {
    pub host: Host<A>,
    pub group: GroupId,
}

#[derive(Clone)]
pub struct Target<A: Application> {
    pub host: Host<A>,
    pub group: GroupId,
    pub replica: Replica,
    /// Set when an append fails, so that the next waits for its turn.
    is_failing: Arc<AtomicBool>,
}

impl<A: Application> RaftNetworkFactory<Types<A>> for Network<A> {
    type Network = Target<A>;

    async fn new_client(&mut self, id: u64, node: &u64) -> Target<A> {
        Target {
            host: self.host.clone(),
            group: self.group,
            replica: Replica { id: ReplicaId(id), node: NodeId(*node) },
            is_failing: Arc::default(),
        }
    }
}

impl<A: Application> Target<A> {
    fn request(&self, call: Call<A::Command>) -> A::Request {
        A::raft_request(self.group, self.replica.id, call)
    }

    async fn call(&self, call: Call<A::Command>) -> Result<Answer> {
        let response = self.host.peers.call(self.replica.node, &self.request(call)).await?;
        A::raft_answer_in(response).ok_or_else(unexpected_answer)
    }

    async fn ask_for_vote(
        &self,
        request: VoteRequest<Types<A>>,
        trial: bool,
    ) -> Result<VoteResponse<Types<A>>> {
        let last = request.last_log_id.map(Into::into);
        let by_transfer = request.leadership_transfer_from.is_some();
        let call = Call::Vote { vote: request.vote.into(), last, trial, by_transfer };
        let Answer::Ballot { vote, granted, last } = self.call(call).await? else {
            return Err(unexpected_answer());
        };
        Ok(VoteResponse { vote: vote.into(), vote_granted: granted, last_log_id: last.map(Into::into) })
    }

    /// Sends an append behind the `unanswered` ones of its stream, and gives the future of its result.
    async fn send_append(
        self,
        request: AppendEntriesRequest<Types<A>>,
        unanswered: Arc<AtomicUsize>,
    ) -> Result<impl Future<Output = Result<AppendResult<Types<A>>>>> {
        // The whole cluster depends on two of the groups, so those never queue.
        if self.is_failing.swap(false, Ordering::Relaxed)
            && ![GroupId::CATALOG, GroupId::KEY_STORE].contains(&self.group)
            && !self.host.peers.report(self.replica.node).is_some_and(|report| report.ready)
        {
            self.host.peers.await_retry(self.replica.node).await;
        }
        let note_failure = {
            let is_failing = self.is_failing.clone();
            move |_: &Error| is_failing.store(true, Ordering::Relaxed)
        };
        let contact = self.host.peers.contact(self.replica.node).inspect_err(&note_failure)?;
        let previous = request.prev_log_id;
        let last = request.entries.last().map(|entry| entry.log_id).or(previous);
        let heartbeat = unanswered.fetch_add(1, Ordering::Relaxed) == 0 && request.entries.is_empty();
        let link = if heartbeat { contact.control } else { contact.bulk };
        let call = Call::Append {
            vote: request.vote.into(),
            previous: previous.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        let response = link.send(&self.request(call)).await?;
        Ok(async move {
            let late = |_| ErrorKind::UnknownOutcome.because("a replica does not answer");
            let response = tokio::time::timeout(APPEND_WITHIN, response).await.map_err(late);
            let response = response.flatten().inspect_err(note_failure)?;
            unanswered.fetch_sub(1, Ordering::Relaxed);
            match (A::raft_answer_in(response).ok_or_else(unexpected_answer)?, previous) {
                (Answer::Done, _) => Ok(Ok(last)),
                (Answer::Conflict, Some(log_id)) => Ok(Err(AppendError::Conflict { log_id, hint: None })),
                (Answer::Vote(vote), _) => Ok(Err(AppendError::HigherVote(vote.into()))),
                _ => Err(unexpected_answer()),
            }
        })
    }
}

type Sent<A, T> = Result<T, RPCError<Types<A>>>;

impl<A: Application> RaftNetworkV2<Types<A>> for Target<A> {
    type SnapshotData = ();

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types<A>>,
        _: RPCOption,
    ) -> Sent<A, AppendResult<Types<A>>> {
        let sent = self.clone().send_append(request, Arc::default()).await.map_err(unreachable)?;
        Ok(sent.await.map_err(unreachable)?)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Sent<A, BoxStream<'s, Sent<A, AppendResult<Types<A>>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types<A>>> + OptionalSend + Unpin + 'static,
    {
        let (target, unanswered) = (self.clone(), Arc::<AtomicUsize>::default());
        // Nodes wait for their copy of the catalog, but for no follower of a partition.
        let hold_for = if self.group == GroupId::CATALOG { Duration::ZERO } else { COMMIT_NOTICE_HELD_FOR };
        let requests = without_superseded(requests, hold_for);
        // The next request is read from the log only once the last has found room on the connection.
        let sent = requests.then(move |request| target.clone().send_append(request, unanswered.clone()));
        let results = sent.try_buffered(PIPELINE).map_err(|error| unreachable(error).into());
        std::future::ready(Ok(results.boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types<A>>,
        _: RPCOption,
    ) -> Sent<A, VoteResponse<Types<A>>> {
        Ok(self.ask_for_vote(request, false).await.map_err(unreachable)?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types<A>>,
        _: RPCOption,
    ) -> Sent<A, VoteResponse<Types<A>>> {
        Ok(self.ask_for_vote(request, true).await.map_err(unreachable)?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types<A>>,
        _: RPCOption,
    ) -> Sent<A, TransferLeaderResponse<Types<A>>> {
        let (from, last) = ((*request.from_leader()).into(), request.last_log_id().copied().map(Into::into));
        self.call(Call::Transfer { from, to: *request.to_node_id(), last }).await.map_err(unreachable)?;
        Ok(Ok(()))
    }

    /// Raft's snapshot only names an entry. What is sent is the current state, which includes that entry.
    async fn full_snapshot(
        &mut self,
        vote: RaftVote,
        _: RaftSnapshot,
        cancel: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types<A>>, StreamingError<Types<A>>> {
        tokio::select! {
            sent = transfer::send(&self.host, self.group, self.replica, vote) => Ok(SnapshotResponse { vote: sent.map_err(unreachable)? }),
            closed = cancel => Err(closed.into()),
        }
    }
}

/// After each commit, Raft sends an append without entries, only to tell of it. This holds such an append back, and drops
/// it if another follows, which tells of the commit too. That halves the calls of a busy group. Raft takes an answer
/// for all that was sent before. A stream's first append may be a heartbeat, and is never held.
fn without_superseded<A: Application>(
    requests: impl Stream<Item = AppendEntriesRequest<Types<A>>> + Unpin,
    hold_for: Duration,
) -> impl Stream<Item = AppendEntriesRequest<Types<A>>> {
    stream::unfold((requests.fuse(), true), move |(mut requests, is_first)| async move {
        let mut request = requests.next().await?;
        let deadline = Instant::now() + hold_for;
        while request.entries.is_empty()
            && !is_first
            && !hold_for.is_zero()
            && let Ok(Some(next)) = timeout_at(deadline, requests.next()).await
        {
            request = next;
        }
        Some((request, (requests, false)))
    })
}

/// Reports any failure as `Unreachable`, the kind after which Raft backs off before it retries.
fn unreachable<A: Application>(error: Error) -> Unreachable<Types<A>> {
    Unreachable::new(&error)
}
