//! Answering other nodes.

use std::{sync::Arc, time::Duration};

use futures::future::{join_all, try_join_all};
use millrace_api::{ErrorKind, Result};
use millrace_core::{
    catalog::{NodeId, ReplicaId},
    partition::{Command, KeyChange, Outcome},
};

use super::Node;
use crate::{
    erasure::key_store,
    peer::{Request, Response},
    raft::{Call, Raft},
    store::{GroupId, blocking},
};

/// A new group's first candidate may have heard of the group a moment before this node.
const WAIT_FOR_REPLICA: Duration = Duration::from_millis(500);

impl Node {
    pub(super) async fn answer(self: Arc<Self>, request: Request) -> Response {
        self.handle(request).await.unwrap_or_else(Response::from)
    }

    /// Puts a request to any node, this one included.
    pub async fn ask(&self, node: NodeId, request: Request) -> Result<Response> {
        if node == self.peers.own {
            self.handle(request).await
        } else {
            self.peers.call(node, &request).await
        }
    }

    /// Puts a request to whichever node leads a partition.
    pub async fn ask_leader(&self, group: GroupId, request: Request) -> Result<Response> {
        let leader = self.peers.reports().leader(group);
        self.ask(
            leader.ok_or_else(|| ErrorKind::Unavailable.because(format!("{group} has no leader")))?,
            request,
        )
        .await
    }

    async fn handle(&self, request: Request) -> Result<Response> {
        match request {
            Request::Raft { group, to, call } => {
                let raft = match call {
                    Call::Vote { .. } => self.await_raft(group, to).await,
                    _ => self.raft(group, to),
                };
                raft?.answer(call).await.map(Response::Raft)
            }
            // Boxed, to keep the future of every heartbeat small.
            request => Box::pin(self.handle_rare(request)).await,
        }
    }

    async fn handle_rare(&self, request: Request) -> Result<Response> {
        match request {
            Request::Raft { .. } => return Err(Response::unexpected()),
            Request::Report { seen } => return Ok(Response::Report(self.peers.next_report(seen).await)),
            Request::CatalogIndex => {
                return self.catalog.raft.confirm_leadership().await.map(Response::Index);
            }
            Request::Notice(notice) => return Ok(Response::Held(self.hear(&notice))),
            Request::Clearance { topic, question } => {
                let replica = self.partition(GroupId { topic, partition: question.close.partition })?;
                return replica.clearance(question).map(Response::Clearance);
            }
            Request::PartitionSummary { group, epoch } => {
                return self.partition(group)?.summary(epoch).map(Response::PartitionSummary);
            }
            Request::Loads(wanted) => {
                let loads = |(topic, subscription, tier): (_, _, String)| {
                    self.partitions_of(topic)
                        .iter()
                        .filter_map(|replica| replica.load(subscription, &tier))
                        .collect()
                };
                return Ok(Response::Loads(wanted.into_iter().map(loads).collect()));
            }
            Request::Originals { group, epoch, identities } => {
                return self.partition(group)?.originals(epoch, identities).await.map(Response::Originals);
            }
            Request::FetchKeys(fetch) => {
                return key_store::fetch(&*self.partition(GroupId::KEY_STORE)?, fetch)
                    .await
                    .map(Response::Keys);
            }
            Request::ForgetKey(topic, subject) => {
                let outcome = self
                    .partition(GroupId::KEY_STORE)?
                    .propose(Command::Keys(topic, KeyChange::Forget(subject)))
                    .await?;
                return Ok(Response::Forgotten(outcome == Outcome::Counted(1)));
            }
            Request::Laggards => {
                return Ok(Response::Laggards(
                    join_all(self.rafts().iter().map(Raft::laggards)).await.concat(),
                ));
            }
            Request::IsQuiet { group, subscription } => self.partition(group)?.check_quiet(subscription)?,
            Request::Survey => {
                return Ok(Response::Survey(try_join_all(self.rafts().iter().map(Raft::remains)).await?));
            }
            Request::Propose(command) => self.catalog.submit(command, false).await?,
            Request::Configure { group, config } => self.partition(group)?.configure(config).await?,
            Request::TakeOver { group, replica } => self.raft(group, replica.id)?.take_over().await?,
            Request::Time(()) => return Ok(Response::Time(self.clock().reading())),
            Request::Census(notice) => return Ok(Response::Census(self.take_census(&notice).await)),
            Request::Kept((group, request)) => {
                return self.partition(group)?.answer_on_kept(request, &self.peers).await.map(Response::Kept);
            }
            Request::IsDueToFinalize(format) => self.check_due(format)?,
            Request::RaiseFormat(format) => {
                let file = self.store.format().clone();
                blocking(move || file.raise(format)).await?;
            }
        }
        Ok(Response::Done)
    }

    fn raft(&self, group: GroupId, id: ReplicaId) -> Result<Raft> {
        let raft = if group == GroupId::CATALOG {
            self.catalog.raft.clone()
        } else {
            self.partition(group)?.raft.clone()
        };
        if raft.id == id {
            Ok(raft)
        } else {
            Err(ErrorKind::Moved.because("this node has another replica of the group"))
        }
    }

    async fn await_raft(&self, group: GroupId, id: ReplicaId) -> Result<Raft> {
        let deadline = tokio::time::Instant::now() + WAIT_FOR_REPLICA;
        loop {
            let started = self.replica_started.notified();
            match self.raft(group, id) {
                Err(_) if tokio::time::timeout_at(deadline, started).await.is_ok() => {}
                found => return found,
            }
        }
    }
}
