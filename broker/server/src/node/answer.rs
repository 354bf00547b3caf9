//! Answering other nodes' calls, and those that this node puts to itself.

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, join_all, try_join_all};
use millrace_api::{ErrorKind, Result};
use millrace_format::{GroupId, ReplicaId};
use millrace_replication::Call;
use millrace_storage::blocking;
use millrace_transport::Service;
use tokio::time::{Instant, timeout_at};

use crate::{
    controller::Finalizer,
    partition::{Partitions, key_store},
    protocol::{Command, Raft, Request, Response, Wire},
};

/// How long a vote request waits for its replica to start, since a new group's first candidate may hear of the group a
/// moment before this node.
const WAIT_FOR_REPLICA: Duration = Duration::from_millis(500);

pub struct PeerService {
    pub partitions: Arc<Partitions>,
    pub finalizer: Arc<Finalizer>,
}

impl Service<Wire> for PeerService {
    fn answer(self: Arc<Self>, request: Request) -> BoxFuture<'static, Result<Response>> {
        match request {
            // A future of its own, so that a heartbeat does not allocate one large enough for any call.
            Request::Raft { group, to, call } => {
                Box::pin(async move { self.answer_raft(group, to, call).await })
            }
            request => Box::pin(async move { self.handle(request).await }),
        }
    }
}

impl PeerService {
    async fn handle(&self, request: Request) -> Result<Response> {
        let partitions = &*self.partitions;
        let Partitions { catalog, peers, clock, .. } = partitions;
        Ok(match request {
            Request::Raft { group, to, call } => self.answer_raft(group, to, call).await?,
            Request::Report { seen } => peers.next_report(seen).await.into(),
            Request::Time(()) => clock.reading().into(),
            Request::Memory(()) => partitions.memory.into(),

            Request::Propose(command) => catalog.submit(command, false).await?.into(),
            Request::CatalogIndex => catalog.raft.confirm_leadership().await?.into(),

            Request::Configure { group: GroupId::KEY_STORE, config } => {
                key_store::replica_for(partitions, GroupId::KEY_STORE.topic)
                    .await?
                    .configure(config)
                    .await?
                    .into()
            }
            Request::Configure { group, config } => partitions.get(group)?.configure(config).await?.into(),
            Request::IsQuiet { group, subscription } => {
                partitions.get(group)?.check_quiet(subscription)?.into()
            }
            Request::PartitionSummary { group, epoch } => partitions.get(group)?.summary(epoch)?.into(),
            Request::Contents(group) => partitions.get(group)?.contents().await?.into(),
            Request::Clearance { topic, question } => partitions
                .get(GroupId { topic, partition: question.close.partition })?
                .clearance(question)?
                .into(),
            Request::Originals { group, epoch, identities } => {
                partitions.get(group)?.originals(epoch, identities).await?.into()
            }
            Request::Kept((group, request)) => {
                partitions.get(group)?.answer_on_kept(request, peers).await?.into()
            }
            Request::Delayed((group, request)) => {
                partitions.get(group)?.answer_on_delayed(request, peers).await?.into()
            }
            Request::TrySchema(trial) => {
                partitions.get(trial.group)?.try_schema(&trial.config, &partitions.keyring).await?.into()
            }
            Request::Spending(spending) => {
                partitions.quotas.hear(spending);
                Response::Done
            }
            Request::Sizes(topics) => {
                let replicas = topics.into_iter().flat_map(|topic| partitions.of(topic));
                Response::Sizes(
                    replicas.filter_map(|replica| Some((replica.group(), replica.bytes_led()?))).collect(),
                )
            }
            Request::Notice(notice) => partitions.hear(&notice).into(),
            Request::Census(notice) => partitions.take_census(&notice).await.into(),
            Request::Loads(wanted) => {
                let loads = |(topic, subscription, tier): (_, _, String)| {
                    partitions
                        .of(topic)
                        .iter()
                        .filter_map(|replica| replica.load(subscription, &tier))
                        .collect()
                };
                Response::Loads(wanted.into_iter().map(loads).collect())
            }

            Request::FetchKeys(fetch) => {
                key_store::fetch(&*key_store::replica_for(partitions, fetch.topic).await?, fetch)
                    .await?
                    .into()
            }
            Request::ForgetKey(topic, subject) => {
                key_store::forget(&*key_store::replica_for(partitions, topic).await?, topic, subject)
                    .await?
                    .into()
            }
            Request::ForgetKeys((topic, subjects)) => {
                key_store::forget_many(&*key_store::replica_for(partitions, topic).await?, topic, subjects)
                    .await?
                    .into()
            }

            Request::Laggards => {
                join_all(partitions.rafts().iter().map(Raft::laggards)).await.concat().into()
            }
            Request::Survey => try_join_all(partitions.rafts().iter().map(Raft::remains)).await?.into(),
            Request::TakeOver { group, replica } => self.raft(group, replica.id)?.take_over().await?.into(),
            Request::IsDueToFinalize(format) => self.finalizer.check_due(format)?.into(),
            Request::RaiseFormat(format) => {
                let stored = catalog.store().format().clone();
                blocking(move || stored.raise(format)).await?.into()
            }
        })
    }

    async fn answer_raft(&self, group: GroupId, to: ReplicaId, call: Call<Command>) -> Result<Response> {
        let raft = match call {
            Call::Vote { .. } => self.await_raft(group, to).await,
            _ => self.raft(group, to),
        };
        raft?.answer(call).await.map(Into::into)
    }

    fn raft(&self, group: GroupId, id: ReplicaId) -> Result<Raft> {
        let raft = match group {
            GroupId::CATALOG => self.partitions.catalog.raft.clone(),
            _ => self.partitions.get(group)?.raft.clone(),
        };
        if raft.id == id {
            Ok(raft)
        } else {
            Err(ErrorKind::Moved.because("this node has another replica of the group"))
        }
    }

    async fn await_raft(&self, group: GroupId, id: ReplicaId) -> Result<Raft> {
        let deadline = Instant::now() + WAIT_FOR_REPLICA;
        loop {
            let started = self.partitions.started.notified();
            match self.raft(group, id) {
                Err(_) if timeout_at(deadline, started).await.is_ok() => {}
                found => return found,
            }
        }
    }
}
