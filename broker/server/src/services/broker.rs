//! `millrace.broker.v1.Broker`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use millrace_api::{
    Digest, Epoch, Error, ErrorKind, MemberId, Name, Offset, PartitionId, Result, Right, Role,
    SubscriptionId, TenantHash, Time, TopicId, limits,
    proto::{
        admin::GroupConfig,
        broker::{self as proto, Action, broker_server::Broker},
        v1::{
            ForgetResponse, ListSchemasResponse, PartitionStatus, SeekPreview, SubscriptionStatus,
            TenantPage, TopicStatus,
        },
    },
};
use millrace_core::{
    catalog::Stage,
    dispatch::Worker,
    partition::{Command, Lease, Outcome, Refusal, Verdict},
    reader::Query,
};
use millrace_format::GroupId;
use tonic::{Request, Response, Status};

use super::{Troubles, caller, lookup, publish::Publisher, refusals, room, schemas, tenants};
use crate::{
    access::Access,
    catalog::CatalogReplica,
    erasure,
    partition::{self, LeaseQuery, PartitionReplica, Partitions},
};

const MEMBERS_RETURN_WITHIN: Duration = Duration::from_secs(3);

type Answer<T> = Result<Response<T>, Status>;

pub struct BrokerService {
    access: Access,
    catalog: Arc<CatalogReplica>,
    partitions: Arc<Partitions>,
    publisher: Arc<Publisher>,
    troubles: Arc<Troubles>,
}

#[tonic::async_trait]
impl Broker for BrokerService {
    async fn lookup_cluster(
        &self,
        request: Request<proto::LookupClusterRequest>,
    ) -> Answer<proto::ClusterView> {
        caller::of(&request)?;
        Ok(lookup::cluster(&self.catalog, &self.catalog.current()).into())
    }

    async fn lookup_topic(&self, request: Request<proto::LookupRequest>) -> Answer<proto::TopicView> {
        let name = caller::name(&self.access, &request, Right::DescribeTopic).await?;
        Ok(lookup::find(&self.catalog, |catalog| {
            lookup::topic(&self.catalog, catalog, &name, request.get_ref())
        })
        .await?
        .into())
    }

    async fn lookup_subscription(
        &self,
        request: Request<proto::LookupRequest>,
    ) -> Answer<proto::SubscriptionView> {
        let name = caller::name(&self.access, &request, Right::Locate).await?;
        Ok(lookup::find(&self.catalog, |catalog| {
            lookup::subscription(&self.catalog, catalog, &name, request.get_ref())
        })
        .await?
        .into())
    }

    async fn lookup_group(&self, request: Request<proto::LookupRequest>) -> Answer<GroupConfig> {
        let name = Name::new(
            caller::own_namespace(&request, &request.get_ref().namespace)?,
            &request.get_ref().name,
        )?;
        Ok(lookup::find(&self.catalog, |catalog| Ok(catalog.group(&name)?.config.clone())).await?.into())
    }

    async fn list(&self, request: Request<proto::ListRequest>) -> Answer<proto::ListResponse> {
        let namespace = caller::own_namespace(&request, &request.get_ref().namespace)?;
        let sees_all = request.get_ref().all_namespaces && caller::of(&request)?.limited().is_none();
        // If the catalog has no leader, answer from this node's copy, which may be stale.
        let _ = self.catalog.sync().await;
        let resources =
            lookup::list(&self.catalog, (!sees_all).then_some(namespace), request.get_ref().name.as_deref());
        Ok(proto::ListResponse { resources: resources.await, namespace: namespace.into() }.into())
    }

    async fn report_trouble(
        &self,
        request: Request<proto::ReportTroubleRequest>,
    ) -> Answer<proto::ReportTroubleResponse> {
        let namespace = caller::own_namespace(&request, &request.get_ref().namespace)?;
        if let Some(person) = caller::of(&request)?.limited().filter(|account| account.role().is_some()) {
            return Err(person.lacks(Role::Admin, "speak for a sidecar").into());
        }
        let (group, trouble) = (
            Name::new(namespace, &request.get_ref().group)?,
            request.into_inner().trouble.unwrap_or_default(),
        );
        Name::check(&trouble.pod)?;
        if !self.catalog.raft.is_leader() {
            return Err(self.catalog.raft.not_leader().into());
        }
        self.catalog.current().group(&group)?;
        self.troubles.note(group, trouble);
        Ok(proto::ReportTroubleResponse {}.into())
    }

    async fn list_schemas(&self, request: Request<proto::LookupRequest>) -> Answer<ListSchemasResponse> {
        let name = caller::name(&self.access, &request, Right::DescribeTopic).await?;
        // If the catalog has no leader, answer from this node's copy, which may be stale.
        let _ = self.catalog.sync().await;
        Ok(ListSchemasResponse { schemas: schemas::list(&self.catalog.current(), &name)? }.into())
    }

    async fn check(&self, request: Request<proto::CheckRequest>) -> Answer<proto::CheckResponse> {
        let request = caller::open(&self.access, request, Right::Publish, |r| r.topic).await?;
        let refused = refusals::foresee(&self.partitions, request).await?.into_iter();
        let refusals = refused.take(1).map(|(index, error)| proto::Refusal::new(index, error)).collect();
        Ok(proto::CheckResponse { refusals }.into())
    }

    async fn forget(&self, request: Request<proto::ForgetSubjectRequest>) -> Answer<ForgetResponse> {
        let request = caller::open(&self.access, request, Right::Forget, |r| r.topic).await?;
        let subject = Digest::of_subject(&request.tenant, &request.subject);
        let had_key = self.partitions.keyring.forget(TopicId(request.topic), subject).await?;
        Ok(ForgetResponse { had_key, subjects: had_key.into() }.into())
    }

    async fn forget_tenant(
        &self,
        request: Request<proto::ForgetTenantRequest>,
    ) -> Answer<proto::ForgetTenantResponse> {
        let request = caller::open(&self.access, request, Right::Forget, |r| r.topic).await?;
        Ok(tenants::forget(&self.partitions, request).await?.into())
    }

    async fn forget_stored(
        &self,
        request: Request<proto::ForgetStoredRequest>,
    ) -> Answer<proto::ForgetTenantResponse> {
        let request = caller::open(&self.access, request, Right::Forget, |r| r.topic).await?;
        let replica = self.replica(request.topic, request.partition)?;
        Ok(tenants::forget_stored(&self.partitions, &replica, request).await?.into())
    }

    async fn join(&self, request: Request<proto::JoinRequest>) -> Answer<proto::JoinResponse> {
        let request = caller::open(&self.access, request, Right::Consume, |r| r.subscription).await?;
        let (id, member) = (SubscriptionId(request.subscription), MemberId(request.member));
        let catalog = self.catalog.current();
        let found = catalog
            .subscription_by_id(id)
            .and_then(|found| Some((&found.config, catalog.topic_by_id(found.topic)?)));
        let (config, topic) = found.ok_or_else(|| ErrorKind::Moved.because("the subscription is gone"))?;
        if !request.leave
            && catalog.subscription_by_id(id).is_some_and(|found| self.catalog.has_kafka_members(found))
        {
            return Err(ErrorKind::Conflict
                .because("the subscription has members that speak Kafka's protocol")
                .into());
        }
        let owned = self.catalog.with_members(id, |members, led_for| {
            let (mut owned, now) = (Vec::new(), Instant::now());
            for (members, open) in members.iter_mut().zip([true, false]) {
                let partitions = topic.in_use().filter(|placement| (placement.stage == Stage::Open) == open);
                let partitions: Vec<_> = partitions.map(|placement| placement.id).collect();
                if request.leave {
                    members.leave(member);
                    continue;
                }
                if led_for < MEMBERS_RETURN_WITHIN {
                    members.remember(
                        member,
                        &request.partitions.iter().copied().map(PartitionId).collect::<Vec<_>>(),
                        now,
                    );
                }
                let lifetime = Duration::from_millis(config.ack_deadline_ms);
                owned.extend(members.join(member, config.delivery(), &partitions, lifetime, now)?);
            }
            Ok(owned)
        })?;
        Ok(proto::JoinResponse { partitions: owned.into_iter().map(|partition| partition.0).collect() }
            .into())
    }

    async fn append(&self, request: Request<proto::AppendRequest>) -> Answer<proto::AppendResponse> {
        let request = caller::open(&self.access, request, Right::Publish, |r| r.topic).await?;
        let replica = self.replica(request.topic, request.partition)?;
        self.partitions.check_open(&replica)?;
        Ok(self.publisher.append(replica, request).await?.into())
    }

    async fn read(&self, request: Request<proto::ReadRequest>) -> Answer<proto::ReadResponse> {
        Ok(caller::wait(&self.access, request, Right::Read, |r| r.topic, async |r| self.read_page(r).await)
            .await?
            .into())
    }

    async fn lease(&self, request: Request<proto::LeaseRequest>) -> Answer<proto::LeaseResponse> {
        Ok(caller::wait(
            &self.access,
            request,
            Right::Consume,
            |r| r.subscription,
            async |r| self.hand_out(r).await,
        )
        .await?
        .into())
    }

    async fn settle(&self, request: Request<proto::SettleRequest>) -> Answer<proto::SettleResponse> {
        let request = caller::open(&self.access, request, Right::Settle, |r| r.subscription).await?;
        if request.offsets.len() != request.handouts.len() || request.offsets.len() > limits::REQUEST_MESSAGES
        {
            return Err(Error::invalid("give up to 10000 offsets, and a handout for each").into());
        }
        let replica = self.replica_of(request.subscription, request.topic, request.partition)?;
        let subscription = SubscriptionId(request.subscription);
        let lease = |(&offset, &handout)| Lease { offset: Offset(offset), handout };
        let leases: Vec<_> = request.offsets.iter().zip(&request.handouts).map(lease).collect();
        let delay = request.delay_ms.map(Duration::from_millis);
        let reason = match replica.config()?.topic.has_erasure() {
            true => erasure::reason(&request.reason),
            false => request.reason[..request.reason.floor_char_boundary(limits::REASON_BYTES)].to_owned(),
        };
        let verdict = match Action::try_from(request.action)
            .map_err(|_| Error::invalid("this broker does not know the action"))?
        {
            Action::Ack => Verdict::Ack,
            Action::Nack => Verdict::Nack { delay, reason },
            Action::Release => Verdict::Release { delay: delay.unwrap_or_default() },
            Action::Reject => Verdict::Reject { reason },
            Action::Extend => {
                return Ok(
                    proto::SettleResponse { stale: replica.extend(subscription, &leases).await? }.into()
                );
            }
        };
        let stale = match verdict {
            Verdict::Ack if request.patient => replica.ack_patiently(subscription, leases).await?,
            verdict => replica.settle(subscription, verdict, leases).await?,
        };
        self.partitions.counters.count_settled(
            subscription,
            request.action(),
            request.offsets.len() - stale.len(),
        );
        Ok(proto::SettleResponse { stale }.into())
    }

    async fn seek(&self, request: Request<proto::SeekRequest>) -> Answer<proto::SeekResponse> {
        let request = caller::open(&self.access, request, Right::Operate, |r| r.subscription).await?;
        super::seek::seek(&self.catalog, request).await?;
        Ok(proto::SeekResponse {}.into())
    }

    async fn preview_seek(&self, request: Request<proto::PreviewSeekRequest>) -> Answer<SeekPreview> {
        let id =
            |request: &proto::PreviewSeekRequest| request.seek.as_ref().map_or(0, |seek| seek.subscription);
        let request = caller::open(&self.access, request, Right::Operate, id).await?;
        let replicas = self.replicas_as_of(request.topic, &request.partitions, request.epoch)?;
        let subscription = SubscriptionId(id(&request));
        let to = super::seek::try_out(&self.catalog, &request.seek.unwrap_or_default())?;
        let parts =
            try_join_all(replicas.iter().map(|replica| replica.preview_seek(subscription, &to))).await?;
        Ok(SeekPreview::sum(parts).into())
    }

    async fn explain(&self, request: Request<proto::ExplainRequest>) -> Answer<proto::ExplainResponse> {
        let request = caller::open(&self.access, request, Right::Operate, |r| r.subscription).await?;
        Ok(self.replica(request.topic, request.partition)?.explain(request).await?.into())
    }

    async fn pause_tenant(
        &self,
        request: Request<proto::PauseTenantRequest>,
    ) -> Answer<proto::PauseTenantResponse> {
        let request = caller::open(&self.access, request, Right::Operate, |r| r.subscription).await?;
        tenants::pause(&self.catalog, request).await?;
        Ok(proto::PauseTenantResponse {}.into())
    }

    async fn skip_tenant(
        &self,
        request: Request<proto::SkipTenantRequest>,
    ) -> Answer<proto::SkipTenantResponse> {
        let request = caller::open(&self.access, request, Right::Operate, |r| r.subscription).await?;
        Ok(self
            .replica_of(request.subscription, request.topic, request.partition)?
            .skip_tenant(request)
            .await?
            .into())
    }

    async fn rank_tenants(
        &self,
        request: Request<proto::MeasureRequest>,
    ) -> Answer<proto::RankTenantsResponse> {
        let (replicas, subscription, only) = self.measured(request).await?;
        Ok(partition::rank_tenants(replicas, subscription, &only.into_iter().collect()).await?.into())
    }

    async fn describe_tenants(&self, request: Request<proto::MeasureRequest>) -> Answer<TenantPage> {
        let (replicas, subscription, named) = self.measured(request).await?;
        Ok(tenants::describe(&replicas, subscription, &named).await?.into())
    }

    async fn count_dead_letters(
        &self,
        request: Request<proto::CountDeadLettersRequest>,
    ) -> Answer<proto::SummarizeResponse> {
        let proto::CountDeadLettersRequest { topic, partition, subscription, from } =
            caller::open(&self.access, request, Right::DescribeSubscription, |r| r.subscription).await?;
        Ok(self
            .replica(topic, partition)?
            .count_dead_letters(SubscriptionId(subscription), from)
            .await?
            .into())
    }

    async fn summarize(&self, request: Request<proto::InspectRequest>) -> Answer<proto::SummarizeResponse> {
        let request = caller::open(&self.access, request, Right::Operate, |r| r.subscription).await?;
        Ok(self.replica(request.topic, request.partition)?.summarize(request).await?.into())
    }

    async fn inspect(&self, request: Request<proto::InspectRequest>) -> Answer<proto::InspectResponse> {
        let request = caller::open(&self.access, request, Right::Operate, |r| r.subscription).await?;
        let replica = self.replica(request.topic, request.partition)?;
        let mut page = replica.inspect(request).await?;
        self.unseal(
            &replica,
            page.failures.iter_mut().map(|failure| [&mut failure.attributes, &mut failure.data]),
        )
        .await?;
        Ok(page.into())
    }

    async fn dispose(&self, request: Request<proto::DisposeRequest>) -> Answer<proto::DisposeResponse> {
        let proto::DisposeRequest { topic, partition, subscription, failing, numbers } =
            caller::open(&self.access, request, Right::Operate, |r| r.subscription).await?;
        if numbers.len() > limits::REQUEST_MESSAGES {
            return Err(Error::invalid("give up to 10000 numbers").into());
        }
        let (replica, subscription) =
            (self.replica_of(subscription, topic, partition)?, SubscriptionId(subscription));
        if failing {
            let offsets: Vec<_> = numbers.into_iter().map(Offset).collect();
            return Ok(
                proto::DisposeResponse { count: replica.give_up(subscription, &offsets).await? }.into()
            );
        }
        match replica.propose(Command::Purge { subscription, numbers }).await? {
            Outcome::Counted(count) => Ok(proto::DisposeResponse { count }.into()),
            other => Err(ErrorKind::Internal.because(format!("disposing gave {other:?}")).into()),
        }
    }

    async fn redrive(&self, request: Request<proto::RedriveRequest>) -> Answer<proto::RedriveResponse> {
        let request = caller::open(&self.access, request, Right::Operate, |r| r.subscription).await?;
        let copied = self
            .publisher
            .redrive(self.replica_of(request.subscription, request.topic, request.partition)?, request)
            .await?;
        Ok(proto::RedriveResponse { turned_away: !copied }.into())
    }

    async fn list_delayed(
        &self,
        request: Request<proto::ListDelayedRequest>,
    ) -> Answer<proto::ListDelayedResponse> {
        let request = caller::open(&self.access, request, Right::Read, |r| r.topic).await?;
        let replica = self.replica(request.topic, request.partition)?;
        let mut page = replica.list_delayed(request).await?;
        self.unseal(
            &replica,
            page.records.iter_mut().map(|record| [&mut record.attributes, &mut record.data]),
        )
        .await?;
        Ok(page.into())
    }

    async fn cancel_delayed(
        &self,
        request: Request<proto::CancelDelayedRequest>,
    ) -> Answer<proto::CancelDelayedResponse> {
        let request = caller::open(&self.access, request, Right::Publish, |r| r.topic).await?;
        Ok(self.replica(request.topic, request.partition)?.cancel_delayed(request).await?.into())
    }

    async fn measure_topic(&self, request: Request<proto::MeasureRequest>) -> Answer<TopicStatus> {
        let request = caller::open(&self.access, request, Right::DescribeTopic, |r| r.topic).await?;
        let replicas = self.replicas_as_of(request.topic, &request.partitions, request.epoch)?;
        let (mut total, catalog) = (TopicStatus::default(), self.catalog.current());
        let subscribers = catalog
            .subscriptions
            .values()
            .filter(|s| s.topic.0 == request.topic && s.retained_until.is_none());
        total.subscribers = subscribers.map(|subscription| subscription.name.to_string()).collect();
        try_join_all(replicas.iter().map(|replica| self.measure(replica)))
            .await?
            .into_iter()
            .for_each(|one| total.absorb(one));
        Ok(total.into())
    }

    async fn measure_subscription(
        &self,
        request: Request<proto::MeasureRequest>,
    ) -> Answer<SubscriptionStatus> {
        let (replicas, subscription, only) = self.measured(request).await?;
        let statuses = try_join_all(replicas.iter().map(|replica| replica.status(subscription))).await?;
        let mut total = SubscriptionStatus::default();
        total.paused_tenants =
            replicas.first().map(|replica| replica.paused_tenants(subscription)).unwrap_or_default();
        let partitions: Vec<_> =
            replicas.into_iter().zip(statuses.iter().map(|status| status.backlog)).collect();
        statuses.into_iter().for_each(|status| total.absorb(status));
        total.tenants = partition::largest_tenants(&partitions, subscription, &only.into_iter().collect())?;
        Ok(total.into())
    }
}

impl BrokerService {
    pub fn new(
        access: Access,
        partitions: Arc<Partitions>,
        publisher: Arc<Publisher>,
        troubles: Arc<Troubles>,
    ) -> Self {
        Self { access, catalog: partitions.catalog.clone(), partitions, publisher, troubles }
    }

    async fn read_page(&self, request: proto::ReadRequest) -> Result<proto::ReadResponse> {
        let replicas = self
            .replicas(request.topic, &request.from.iter().map(|from| from.partition).collect::<Vec<_>>())?;
        let places = request.from.iter().map(|from| from.at.unwrap_or(proto::position::At::Earliest(true)));
        let query = Query {
            limit: (request.limit as usize).min(limits::REQUEST_MESSAGES),
            bytes: limits::ANSWER_BYTES,
            order: request.order(),
            id: request.id.clone(),
            r#type: request.r#type.clone(),
            since: (request.since_ms > 0).then_some(Time(request.since_ms)),
            until: request.until_ms.map(Time),
            tenant: request.tenant.clone(),
            key: request.key.clone(),
            from_version: request.from_version,
            epoch: Epoch(request.epoch),
            up_to: Epoch(request.up_to_epoch),
        };
        let first = replicas.first().cloned();
        first.iter().try_for_each(|replica| self.partitions.check_open(replica))?;
        let mut page =
            partition::read(&Vec::from_iter(replicas.into_iter().zip(places)), query, wait(request.wait_ms))
                .await?;
        if let Some(replica) = first {
            self.unseal(
                &replica,
                page.records.iter_mut().map(|record| [&mut record.attributes, &mut record.data]),
            )
            .await?;
        }
        Ok(page)
    }

    async fn unseal<'a>(
        &self,
        replica: &PartitionReplica,
        messages: impl Iterator<Item = [&'a mut bytes::Bytes; 2]>,
    ) -> Result<()> {
        match replica.config()? {
            config if config.topic.has_erasure() => {
                erasure::open(
                    &self.partitions.keyring,
                    replica.group().topic,
                    &config.topic,
                    messages.collect(),
                )
                .await
            }
            _ => Ok(()),
        }
    }

    async fn hand_out(&self, request: proto::LeaseRequest) -> Result<proto::LeaseResponse> {
        let query = LeaseQuery {
            subscription: SubscriptionId(request.subscription),
            worker: Worker {
                member: MemberId(request.member),
                tier: &request.tier,
                holder: MemberId(request.holder),
            },
            epoch: Epoch(request.epoch),
            max: (request.max as usize).min(limits::REQUEST_MESSAGES),
            wait: wait(request.wait_ms),
            concurrent: request.concurrent,
        };
        let replicas = self.replicas(request.topic, &request.partitions)?;
        replicas.iter().take(1).try_for_each(|replica| self.partitions.check_open(replica))?;
        partition::lease(&self.partitions, replicas, query).await
    }

    async fn measure(&self, replica: &PartitionReplica) -> Result<TopicStatus> {
        let (mut size, catalog) = (replica.size().await?, self.catalog.current());
        size.held_by = replica.with_partition(|partition| room::holders(&catalog, partition));
        let (level, voters) = (replica.raft.caught_up().await, replica.raft.voters());
        let reports = level
            .iter()
            .filter(|member| voters.contains(member))
            .filter_map(|m| self.catalog.peers.report(m.node));
        let mut replicas: Vec<_> = reports.map(|report| report.address.clone()).collect();
        replicas.sort();
        let mut status = PartitionStatus::default();
        (status.id, status.leader, status.replicas) =
            (replica.group().partition.0, self.catalog.peers.address(), replicas);
        size.partitions.push(status);
        Ok(size)
    }

    fn replica(&self, topic: u64, partition: u32) -> Result<Arc<PartitionReplica>> {
        self.partitions.get(GroupId { topic: TopicId(topic), partition: PartitionId(partition) })
    }

    /// Like [`Self::replica`], but fails unless the partition has the subscription. The caller's right was checked only
    /// on the subscription, so the request must not reach another topic's log.
    fn replica_of(&self, subscription: u64, topic: u64, partition: u32) -> Result<Arc<PartitionReplica>> {
        let replica = self.replica(topic, partition)?;
        let has_it = replica.config()?.subscriptions.contains_key(&SubscriptionId(subscription));
        if has_it { Ok(replica) } else { Err(Refusal::NoSubscription.into()) }
    }

    /// The partitions, the subscription and the tenants that a request names, if its caller may see their figures.
    async fn measured(
        &self,
        request: Request<proto::MeasureRequest>,
    ) -> Result<(Vec<Arc<PartitionReplica>>, SubscriptionId, Vec<TenantHash>)> {
        let proto::MeasureRequest { topic, partitions, subscription, epoch, tenants } =
            caller::open(&self.access, request, Right::DescribeSubscription, |r| r.subscription).await?;
        if tenants.len() > limits::MEASURED_TENANTS {
            return Err(Error::invalid(format!("give up to {} tenants", limits::MEASURED_TENANTS)));
        }
        let replicas = self.replicas_as_of(topic, &partitions, epoch)?;
        Ok((replicas, SubscriptionId(subscription), tenants.into_iter().map(TenantHash).collect()))
    }

    /// Like [`Self::replicas`], but fails if a caller whose routes are of `epoch` may not know all of the partitions.
    fn replicas_as_of(
        &self,
        topic: u64,
        partitions: &[u32],
        epoch: u64,
    ) -> Result<Vec<Arc<PartitionReplica>>> {
        let replicas = self.replicas(topic, partitions)?;
        replicas.iter().try_for_each(|replica| replica.check_epoch(Epoch(epoch))).map(|()| replicas)
    }

    fn replicas(&self, topic: u64, partitions: &[u32]) -> Result<Vec<Arc<PartitionReplica>>> {
        if partitions.len() > limits::PARTITIONS {
            return Err(Error::invalid(format!("a call may name at most {} partitions", limits::PARTITIONS)));
        }
        partitions.iter().map(|&partition| self.replica(topic, partition)).collect()
    }
}

fn wait(millis: u64) -> Duration {
    Duration::from_millis(millis).min(limits::WAIT)
}
