//! `millrace.kafka.v1.Kafka`.

mod fetch;
mod groups;
mod offsets;
mod topics;

use std::sync::Arc;

use futures::future::try_join_all;
use millrace_api::{
    Caller, Epoch, Error, ErrorKind, Name, Need, Offset, PartitionId, ProducerId, Result, Right, Role, Time,
    TopicId,
    kafka::{self, RecordSet},
    limits,
    proto::kafka::{self as proto, GroupName, kafka_server::Kafka},
};
use millrace_format::GroupId;
use tokio::sync::Notify;
use tonic::{Request, Response, Status};

use super::{AdminService, caller};
use crate::{
    access::Access,
    partition::{PartitionReplica, Partitions},
};

type Answer<T> = Result<Response<T>, Status>;

pub struct KafkaService {
    pub access: Access,
    pub partitions: Arc<Partitions>,
    pub admin: Arc<AdminService>,
    /// Whether Kafka's clients may create topics.
    pub creates_topics: bool,
    /// Wakes the members that wait for a rebalance.
    pub rebalanced: Notify,
    /// One is locked while a topic is created or changed, chosen by the topic's name.
    pub changing: [tokio::sync::Mutex<()>; 32],
}

#[tonic::async_trait]
impl Kafka for KafkaService {
    async fn find_topics(
        &self,
        request: Request<proto::FindTopicsRequest>,
    ) -> Answer<proto::FindTopicsResponse> {
        let namespace = caller::namespace(&request, &request.get_ref().namespace)?;
        Ok(self.find(self.caller(&request)?, namespace, request.get_ref()).await?.into())
    }

    async fn find_subscriptions(
        &self,
        request: Request<GroupName>,
    ) -> Answer<proto::FindSubscriptionsResponse> {
        let group = self.group(&request, Some(request.get_ref()))?;
        Ok(self.subscriptions(&group).await?.into())
    }

    async fn change_topic(
        &self,
        request: Request<proto::ChangeTopicRequest>,
    ) -> Answer<proto::ChangeTopicResponse> {
        let namespace = caller::own_namespace(&request, &request.get_ref().namespace)?;
        check_is_program(self.caller(&request)?, "create or change a topic")?;
        Ok(self.change(self.caller(&request)?, namespace, request.get_ref()).await?.into())
    }

    async fn coordinate(
        &self,
        request: Request<proto::CoordinateRequest>,
    ) -> Answer<proto::CoordinateResponse> {
        let (group, caller) =
            (self.group(&request, request.get_ref().group.as_ref())?, self.caller(&request)?.clone());
        Ok(self.coordinate_group(&caller, &group, request.into_inner()).await?.into())
    }

    async fn list_groups(
        &self,
        request: Request<proto::ListGroupsRequest>,
    ) -> Answer<proto::ListGroupsResponse> {
        self.caller(&request)?;
        Ok(self.groups(caller::own_namespace(&request, &request.get_ref().namespace)?)?.into())
    }

    async fn fetch(&self, request: Request<proto::FetchRequest>) -> Answer<proto::FetchResponse> {
        self.caller(&request)?;
        // The ends of a log are counts, which whoever may see the topic may know.
        let right = if request.get_ref().bytes == 0 { Right::DescribeTopic } else { Right::Read };
        Ok(caller::wait(&self.access, request, right, |r| r.topic, async |r| self.read(r).await)
            .await?
            .into())
    }

    async fn find_timestamp(
        &self,
        request: Request<proto::FindTimestampRequest>,
    ) -> Answer<proto::FindTimestampResponse> {
        let request = caller::open(&self.access, request, Right::DescribeTopic, |r| r.topic).await?;
        let replica = self.replica(request.topic, request.partition)?;
        Ok(replica
            .find_timestamp(Time(request.timestamp_ms.min(i64::MAX as u64)), Offset(request.from))
            .await?
            .into())
    }

    async fn find_stored(
        &self,
        request: Request<proto::FindStoredRequest>,
    ) -> Answer<proto::FindStoredResponse> {
        let request = caller::open(&self.access, request, Right::Publish, |r| r.topic).await?;
        let producer =
            request.producer[..].try_into().map_err(|_| Error::invalid("a producer id has 16 bytes"))?;
        let replicas = self.replicas(request.topic, request.partitions.iter().copied())?;
        let find = replicas
            .iter()
            .map(|replica| replica.find_stored(Epoch(request.epoch), ProducerId(producer), request.sequence));
        let mut records = RecordSet::default();
        try_join_all(find).await?.iter().for_each(|found| records.add(found));
        Ok(proto::FindStoredResponse { records: records.0.into() }.into())
    }

    async fn commit_offsets(
        &self,
        request: Request<proto::CommitOffsetsRequest>,
    ) -> Answer<proto::CommitOffsetsResponse> {
        let (group, caller) =
            (self.group(&request, request.get_ref().group.as_ref())?, self.caller(&request)?.clone());
        Ok(self.commit(&caller, &group, request.into_inner()).await?.into())
    }

    async fn fetch_offsets(
        &self,
        request: Request<proto::FetchOffsetsRequest>,
    ) -> Answer<proto::FetchOffsetsResponse> {
        let group = self.group(&request, request.get_ref().group.as_ref())?;
        Ok(self.committed(self.caller(&request)?, &group, request.get_ref()).await?.into())
    }
}

impl KafkaService {
    /// Fails until the cluster is finalized.
    fn caller<'a, T>(&self, request: &'a Request<T>) -> Result<&'a Caller> {
        let caller = caller::of(request)?;
        self.partitions.catalog.stored_format().permit(Need::KAFKA).map(|()| caller)
    }

    /// A group's namespace and id. An account has only the groups of its own namespace.
    fn group<T>(&self, request: &Request<T>, group: Option<&GroupName>) -> Result<Name> {
        let (namespace, id) = group.map_or(("", ""), |group| (&group.namespace, &group.id));
        let namespace = caller::own_namespace(request, namespace)?;
        self.caller(request)?;
        Name::check_namespace(namespace)?;
        kafka::check_group_id(id).map(|()| Name { namespace: namespace.into(), name: id.into() })
    }

    fn replica(&self, topic: u64, partition: u32) -> Result<Arc<PartitionReplica>> {
        self.partitions.get(GroupId { topic: TopicId(topic), partition: PartitionId(partition) })
    }

    /// This node's replicas of `partitions`. Fails while the topic waits for a restore.
    fn replicas(
        &self,
        topic: u64,
        partitions: impl ExactSizeIterator<Item = u32>,
    ) -> Result<Vec<Arc<PartitionReplica>>> {
        if partitions.len() > limits::PARTITIONS {
            return Err(Error::invalid(format!("a call may name at most {} partitions", limits::PARTITIONS)));
        }
        let replicas =
            partitions.map(|partition| self.replica(topic, partition)).collect::<Result<Vec<_>>>()?;
        replicas.iter().take(1).try_for_each(|replica| self.partitions.check_open(replica))?;
        Ok(replicas)
    }
}

/// Fails for the account of a person's role.
fn check_is_program(caller: &Caller, action: &str) -> Result<()> {
    caller
        .limited()
        .filter(|account| account.role().is_some())
        .map_or(Ok(()), |person| Err(person.lacks(Role::Admin, action)))
}

fn gone() -> Error {
    ErrorKind::Moved.because("this broker does not know the topic")
}
