//! What a client asks first: the calls, the cluster and its topics.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, ApiVersionsResponse, BrokerId, DescribeClusterRequest, DescribeClusterResponse,
        FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, MetadataResponse,
        api_versions_response::ApiVersion,
        describe_cluster_response::DescribeClusterBroker,
        find_coordinator_response::Coordinator,
        metadata_response::{MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic},
    },
    protocol::StrBytes,
};
use millrace_api::{Error, ErrorKind, Name, Result, kafka};
use uuid::Uuid;

use crate::{
    admin,
    errors::{self, Failure, NO_TRANSACTIONS},
    session::{Session, topics::Topic},
    wire::{CALLS, Frame, text},
};

/// The one broker that a listener shows.
pub const BROKER: BrokerId = BrokerId(1);

pub fn api_versions(frame: &Frame) -> Result<Bytes> {
    let advertised = CALLS.iter().map(|call| {
        // Kafka also claims these versions without serving them: librdkafka compresses only if it sees them.
        let oldest = if call.key == ApiKey::Produce { 0 } else { *call.versions.start() };
        ApiVersion::default()
            .with_api_key(call.key as i16)
            .with_min_version(oldest)
            .with_max_version(*call.versions.end())
    });
    let answer = ApiVersionsResponse::default().with_api_keys(advertised.collect());
    match CALLS.iter().any(|call| call.key == frame.key && call.versions.contains(&frame.version)) {
        true => frame.answer(&answer),
        false => frame.answer_in_version_0(&answer.with_error_code(ResponseError::UnsupportedVersion.code())),
    }
}

/// Fails while no broker answers. An answer without topics or the cluster's id would be taken for the truth.
pub async fn describe(session: &Session, request: MetadataRequest, version: i16) -> Result<MetadataResponse> {
    let asked = request.topics.filter(|topics| version > 0 || !topics.is_empty());
    let (mut names, mut ids) = (Vec::new(), BTreeSet::new());
    let mut seen = BTreeSet::new();
    for topic in asked.iter().flatten() {
        match topic.name.as_ref().filter(|name| !name.is_empty() || topic.topic_id.is_nil()) {
            Some(name) if seen.insert(name) => names.push(name.to_string()),
            Some(_) => {}
            None => drop(ids.insert(topic.topic_id)),
        }
    }
    let found = session.find_topics(asked.is_some().then(|| names.clone())).await?;
    let mut topics = Vec::new();
    for (index, topic) in found.topics.into_iter().enumerate() {
        let name = names.get(index).map_or("", String::as_str);
        let topic = match (
            topic,
            session.shared.settings.auto_create.filter(|_| request.allow_auto_topic_creation),
        ) {
            (Err(error), Some(_)) if error.kind == ErrorKind::NotFound && !could_be_foreign(name) => {
                admin::auto_create(session, name).await
            }
            (topic, _) => topic,
        };
        topics.push(topic.map_or_else(|error| refused(name, error), |topic| described(&topic)));
    }
    if !ids.is_empty() {
        let all = session.all_topics().await?;
        topics.extend(ids.into_iter().map(|id| by_id(&all, id)));
    }
    let (host, port) = address(session);
    Ok(MetadataResponse::default()
        .with_brokers(vec![
            MetadataResponseBroker::default().with_node_id(BROKER).with_host(host).with_port(port),
        ])
        .with_cluster_id(Some(text(found.cluster)))
        .with_controller_id(BROKER)
        .with_topics(topics))
}

pub async fn describe_cluster(
    session: &Session,
    request: DescribeClusterRequest,
) -> Result<DescribeClusterResponse> {
    const BROKERS: i8 = 1;
    if request.endpoint_type != BROKERS {
        return Ok(
            DescribeClusterResponse::default().with_error_code(ResponseError::MismatchedEndpointType.code())
        );
    }
    let (host, port) = address(session);
    Ok(DescribeClusterResponse::default()
        .with_cluster_id(text(session.find_topics(Some(Vec::new())).await?.cluster))
        .with_controller_id(BROKER)
        .with_brokers(vec![
            DescribeClusterBroker::default().with_broker_id(BROKER).with_host(host).with_port(port),
        ]))
}

pub fn find_coordinator(
    session: &Session,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let outcome = match request.key_type {
        0 => Ok((BROKER, address(session))),
        1 => Err(Failure::new(
            ResponseError::TransactionalIdAuthorizationFailed,
            session.logged(Error::invalid(NO_TRANSACTIONS)).message,
        )),
        _ => Err(Failure::new(ResponseError::InvalidRequest, "only groups have a coordinator")),
    };
    let (code, message) = (errors::code(&outcome), errors::message(&outcome));
    let (node, (host, port)) = outcome.unwrap_or((BrokerId(-1), (text(""), -1)));
    if version < 4 {
        let answer = FindCoordinatorResponse::default().with_node_id(node).with_host(host).with_port(port);
        return answer.with_error_code(code).with_error_message(message);
    }
    let coordinator = Coordinator::default().with_node_id(node).with_host(host).with_port(port);
    let coordinator = coordinator.with_error_code(code).with_error_message(message);
    let coordinators = request.coordinator_keys.into_iter().map(|key| coordinator.clone().with_key(key));
    FindCoordinatorResponse::default().with_coordinators(coordinators.collect())
}

/// Whether `name` reads as `NAMESPACE__NAME`. Such a topic is not created automatically, since it would hide the one
/// that the other namespace may declare later.
fn could_be_foreign(name: &str) -> bool {
    name.split_once(kafka::SEPARATOR).is_some_and(|(namespace, name)| Name::new(namespace, name).is_ok())
}

fn address(session: &Session) -> (StrBytes, i32) {
    let reached = || (session.local.ip().to_canonical().to_string(), session.local.port());
    let (host, port) = session.shared.settings.advertise.clone().unwrap_or_else(reached);
    (text(host), port.into())
}

/// Gives no leader epochs, so clients never ask whether a log was truncated. None is: they read only what is committed.
fn described(topic: &Topic) -> MetadataResponseTopic {
    let partition = MetadataResponsePartition::default().with_leader_id(BROKER).with_leader_epoch(-1);
    let partition = partition.with_replica_nodes(vec![BROKER]).with_isr_nodes(vec![BROKER]);
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.kafka_name).into()))
        .with_topic_id(topic.uuid)
        .with_partitions(
            (0..topic.partitions as i32).map(|index| partition.clone().with_partition_index(index)).collect(),
        )
}

fn refused(name: &str, error: Error) -> MetadataResponseTopic {
    let code = match Failure::of_topic(error).code {
        ResponseError::NotLeaderOrFollower => ResponseError::LeaderNotAvailable,
        code => code,
    };
    MetadataResponseTopic::default().with_name(Some(text(name).into())).with_error_code(code.code())
}

fn by_id(all: &[Arc<Topic>], id: Uuid) -> MetadataResponseTopic {
    let unknown = MetadataResponseTopic::default()
        .with_topic_id(id)
        .with_error_code(ResponseError::UnknownTopicId.code());
    all.iter().find(|topic| topic.uuid == id).map_or(unknown, |topic| described(topic))
}
