//! `millrace.admin.v1.Admin`.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use millrace_api::{
    Error, ErrorKind, Name, Result, Role, TopicId, Versioned,
    proto::admin::{
        ApplyRequest, ApplyResponse, Change, ClusterStatus, DeclarePoolRequest, DeclarePoolResponse,
        DeleteRequest, DeleteResponse, DeletionPolicy, Demand, DescribeClusterRequest, DescribeGroupsRequest,
        DrainRequest, DrainResponse, FinalizeRequest, FinalizeResponse, Kind, RecoverRequest,
        RecoverResponse, TrustTokenKeysRequest, TrustTokenKeysResponse, WatchDemandRequest,
        admin_server::Admin, resource::Config,
    },
};
use millrace_core::{
    catalog::{Catalog, Command, Declared, DeclaredSchema, Topic, check_changed_expressions, validate},
    quota::check_partitions,
};
use tonic::{Request, Response, Status};

use super::{
    Troubles, caller, demand,
    fit::{self, Memories},
    nodes,
    remarks::{self, STAYS_IN_FORCE},
    schemas, tiers,
};
use crate::{catalog::CatalogReplica, controller::Finalizer, node::recover::Recoverer};

/// Shorter than a client's timeout, so that the client gets the error that says what is still awaited.
const WAIT_FOR_PARTITIONS: Duration = Duration::from_secs(8);

const WAIT_FOR_REPLAYS: Duration = Duration::from_secs(1);

pub struct AdminService {
    pub catalog: Arc<CatalogReplica>,
    pub finalizer: Arc<Finalizer>,
    pub recoverer: Arc<Recoverer>,
    pub checks_tokens: bool,
    pub awaits_restore: bool,
    /// Locked from checking a change until it is applied, so that the next check counts it.
    pub memories: tokio::sync::Mutex<Memories>,
    pub troubles: Arc<Troubles>,
}

#[tonic::async_trait]
impl Admin for AdminService {
    type WatchDemandStream = BoxStream<'static, Result<Demand, Status>>;

    async fn apply(&self, request: Request<ApplyRequest>) -> Result<Response<ApplyResponse>, Status> {
        let request = caller::administrator(request)?;
        let (own, request) = (caller::namespace(&request, "")?.to_owned(), request.into_inner());
        let mut resources = Vec::new();
        for mut resource in request.resources {
            if resource.namespace.is_empty() {
                resource.namespace.clone_from(&own);
            }
            if let Some(Config::Subscription(config)) = &mut resource.config
                && config.topic_namespace.is_empty()
            {
                config.topic_namespace.clone_from(&resource.namespace);
            }
            if let Some(Config::Topic(config)) = &resource.config
                && !self.checks_tokens
                && [&config.publishers, &config.subscribers, &config.admins].iter().any(|list| list.is_some())
            {
                tracing::warn!(
                    topic = resource.name,
                    "this broker checks no tokens, so `access` keeps no caller out"
                );
            }
            if let Some(config) = &resource.config
                && let Some(need) = config.need()
            {
                let about = format!(
                    "{} {}",
                    config.kind().noun(),
                    [&*resource.namespace, &resource.name].join("/").trim_start_matches('/')
                );
                self.catalog.stored_format().permit(need).map_err(|error| error.about(about))?;
            }
            resources.push(validate(resource)?);
        }

        let replica = &self.catalog;
        replica.raft.confirm_leadership().await?;
        replica.await_restore(self.awaits_restore).await?;
        let command = Command::Apply { resources: resources.clone(), away: replica.away() };
        let before = replica.current();
        let faults = check_changed_expressions(&before, &resources)?;
        for (_, fault) in &faults {
            tracing::warn!("{fault}. {STAYS_IN_FORCE}");
        }
        let (_, mut changes) = before.apply(replica.clock.time(), &command.clone().into())?;
        if changes.iter().any(|change| *change != Change::Unchanged) {
            changes = self.check_and_propose(command, &resources, request.dry_run).await?;
        }
        let remarks = remarks::gather(&self.catalog, &before, &resources, &faults, request.dry_run).await;
        if !request.dry_run {
            let catalog = replica.current();
            let names = resources.iter().map(|resource| match resource {
                Declared::Topic(name, _) => (Kind::Topic, name),
                Declared::Subscription(name, _) => (Kind::Subscription, name),
                Declared::Group(name, _) => (Kind::Group, name),
                Declared::Schema(DeclaredSchema(name, _)) => (Kind::Schema, name),
            });
            // A group may have given up a claim on one topic, and made one on another.
            let topics: BTreeSet<_> = names
                .flat_map(|(kind, name)| [topic_of(&before, kind, name), topic_of(&catalog, kind, name)])
                .flatten()
                .collect();
            self.in_force(topics.into_iter().filter_map(|id| catalog.topic_by_id(id).cloned()).collect())
                .await?;
            for resource in &resources {
                if let Declared::Topic(name, _) = resource {
                    self.rerouted(name).await?;
                }
            }
        }
        Ok(Response::new(ApplyResponse { changes: changes.into_iter().map(Into::into).collect(), remarks }))
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Result<Response<DeleteResponse>, Status> {
        let (namespace, name) =
            (caller::namespace(&request, &request.get_ref().namespace)?, &request.get_ref().name);
        let on_call =
            caller::purger(&request, namespace, request.get_ref().policy() == DeletionPolicy::Delete)?;
        let (name, request) = (Name::new(namespace, name)?, request.into_inner());
        let kind =
            Kind::try_from(request.kind).map_err(|_| Error::invalid("this broker does not know the kind"))?;
        let purge = request.policy.map(|_| request.policy() == DeletionPolicy::Delete);
        let replica = &self.catalog;
        // No resource is applied again between the check and the purge.
        let changing = self.memories.lock().await;
        if let Some(account) = on_call {
            replica.raft.confirm_leadership().await?;
            if is_declared(&replica.current(), kind, &name) {
                return Err(account.lacks(Role::Admin, "purge what has not been deleted").into());
            }
        }
        let topic = topic_of(&replica.current(), kind, &name);
        let changes = replica.propose(Command::Delete { kind, name, purge }).await?;
        drop(changing);
        self.in_force(topic.and_then(|id| replica.current().topic_by_id(id).cloned()).into_iter().collect())
            .await?;
        Ok(Response::new(DeleteResponse { change: changes.first().copied().unwrap_or_default().into() }))
    }

    async fn describe_cluster(
        &self,
        request: Request<DescribeClusterRequest>,
    ) -> Result<Response<ClusterStatus>, Status> {
        let request = caller::administrator(request)?;
        // If the catalog has no leader, answer from this node's copy, which may be stale.
        let _ = self.catalog.sync().await;
        let laggards =
            if request.get_ref().check_replicas { nodes::laggards(&self.catalog).await } else { Vec::new() };
        Ok(nodes::describe(&self.catalog, &laggards).into())
    }

    async fn declare_pool(
        &self,
        request: Request<DeclarePoolRequest>,
    ) -> Result<Response<DeclarePoolResponse>, Status> {
        nodes::declare_pool(&self.catalog, caller::administrator(request)?.into_inner()).await?;
        Ok(DeclarePoolResponse {}.into())
    }

    async fn trust_token_keys(
        &self,
        request: Request<TrustTokenKeysRequest>,
    ) -> Result<Response<TrustTokenKeysResponse>, Status> {
        let (keys, replica) = (caller::administrator(request)?.into_inner().keys, &self.catalog);
        millrace_trust::Keys::parse(keys.as_bytes(), None)?;
        replica.raft.confirm_leadership().await?;
        if *replica.current().token_keys != *keys {
            replica.propose(Command::TrustTokenKeys(keys.into())).await?;
        }
        Ok(TrustTokenKeysResponse {}.into())
    }

    async fn watch_demand(
        &self,
        request: Request<WatchDemandRequest>,
    ) -> Result<Response<Self::WatchDemandStream>, Status> {
        caller::administrator(request)?;
        Ok(Response::new(demand::watch(self.catalog.clone()).map(Ok).boxed()))
    }

    async fn describe_groups(
        &self,
        request: Request<DescribeGroupsRequest>,
    ) -> Result<Response<Demand>, Status> {
        caller::administrator(request)?;
        let mut demand = demand::gather(&self.catalog, |_| true).await;
        self.troubles.add_to(&mut demand);
        Ok(demand.into())
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Result<Response<DrainResponse>, Status> {
        Ok(nodes::drain(&self.catalog, caller::administrator(request)?.into_inner()).await?.into())
    }

    async fn finalize(
        &self,
        request: Request<FinalizeRequest>,
    ) -> Result<Response<FinalizeResponse>, Status> {
        caller::administrator(request)?;
        Ok(self.finalizer.finalize().await?.into())
    }

    async fn recover(&self, request: Request<RecoverRequest>) -> Result<Response<RecoverResponse>, Status> {
        // On a task of its own, so that a caller who hangs up does not leave the recovery half done.
        let (recoverer, dry_run) =
            (self.recoverer.clone(), caller::administrator(request)?.get_ref().dry_run);
        let report = tokio::spawn(async move { recoverer.recover(dry_run).await }).await;
        Ok(report.map_err(|error| Status::internal(error.to_string()))??.into())
    }
}

impl AdminService {
    /// Proposes the `command` that applies `resources`, if they fit the brokers' memory and their schemas may follow those
    /// in force. One change at a time is checked, against the catalog that it will meet.
    async fn check_and_propose(
        &self,
        command: Command,
        resources: &[Declared],
        dry_run: bool,
    ) -> Result<Vec<Change>> {
        let (replica, asked) = (&self.catalog, fit::ask(&self.catalog.peers).await);
        let mut memories = self.memories.lock().await;
        let before = replica.current();
        let (after, changes) = before.apply(replica.clock.time(), &command.clone().into())?;
        let topics = resources
            .iter()
            .filter_map(|resource| if let Declared::Topic(name, _) = resource { Some(name) } else { None });
        check_partitions(&before, &after, topics)?;
        memories.learn(asked).check(&before, &after)?;
        if before.schemas != after.schemas {
            replica.store().work_briefly_if(false, || schemas::check_changes(&before, resources)).await?;
        }
        if dry_run { Ok(changes) } else { replica.propose(command).await }
    }

    /// Waits until the topic's routes are those of its configuration.
    async fn rerouted(&self, name: &Name) -> Result<()> {
        let mut catalogs = self.catalog.watch();
        let is_settled =
            |catalog: &Arc<Catalog>| catalog.topics.get(name).is_none_or(|topic| !topic.is_changing());
        let _ = tokio::time::timeout(WAIT_FOR_PARTITIONS, catalogs.wait_for(is_settled)).await;
        let catalog = self.catalog.current();
        let Some(topic) = catalog.topics.get(name) else { return Ok(()) };
        let Some(change) = tiers::change(&catalog, topic, &self.catalog.peers.reports()) else {
            return self.in_force(vec![topic.clone()]).await;
        };
        Err(ErrorKind::Pending.because(format!(
            "topic {name}: the change is recorded, and its routes are not in force yet: {change}"
        )))
    }

    /// Waits until the partitions in use have confirmed the step that each of `topics` is at.
    pub(super) async fn in_force(&self, topics: Vec<Arc<Topic>>) -> Result<()> {
        let waiting = |catalog: &Catalog| {
            topics.iter().find(|topic| {
                catalog
                    .topics
                    .get(&topic.name)
                    .is_some_and(|now| now.id == topic.id && now.confirmed < topic.step)
            })
        };
        let mut catalogs = self.catalog.watch();
        let _ = tokio::time::timeout(
            WAIT_FOR_PARTITIONS,
            catalogs.wait_for(|catalog| waiting(catalog).is_none()),
        )
        .await;
        // A recorded replay already counts as in force. This short wait usually lets it finish too.
        let replayed = |catalog: &Catalog| {
            let mut subscriptions =
                catalog.subscriptions.values().filter(|s| topics.iter().any(|topic| topic.id == s.topic));
            let confirmed = |id| catalog.topic_by_id(id).is_none_or(|topic| topic.confirmed >= topic.step);
            subscriptions.all(|s| {
                s.generation.0 + s.seeks.len() as u64 == 0 || (s.seeks.is_empty() && confirmed(s.topic))
            })
        };
        let _ = tokio::time::timeout(WAIT_FOR_REPLAYS, catalogs.wait_for(|catalog| replayed(catalog))).await;
        match waiting(&self.catalog.current()) {
            None => Ok(()),
            Some(topic) => Err(ErrorKind::UnknownOutcome.because(format!(
                "the change is recorded, and waits for the partitions of topic {}",
                topic.name
            ))),
        }
    }
}

/// Whether the resource is there, and not merely retained.
fn is_declared(catalog: &Catalog, kind: Kind, name: &Name) -> bool {
    match kind {
        Kind::Topic => catalog.topic(name).is_ok(),
        Kind::Subscription => catalog.subscription(name).is_ok(),
        Kind::Group => catalog.groups.contains_key(name),
        Kind::Schema => catalog.schemas.contains_key(name),
    }
}

/// The topic whose partitions a change to this resource concerns.
fn topic_of(catalog: &Catalog, kind: Kind, name: &Name) -> Option<TopicId> {
    match kind {
        Kind::Topic => Some(catalog.topics.get(name)?.id),
        Kind::Subscription => Some(catalog.subscriptions.get(name)?.topic),
        Kind::Schema => Some(catalog.schemas.get(name)?.topic),
        Kind::Group => {
            let claiming = catalog.groups.get(name).filter(|group| !group.config.tier.is_empty())?;
            let subscription = Name { name: claiming.config.subscription.clone(), ..name.clone() };
            topic_of(catalog, Kind::Subscription, &subscription)
        }
    }
}
