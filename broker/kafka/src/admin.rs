//! Creating, changing and describing topics.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kafka_protocol::{
    ResponseError,
    messages::{
        CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
        DeleteTopicsRequest, DeleteTopicsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
        create_partitions_request::CreatePartitionsTopic,
        create_partitions_response::CreatePartitionsTopicResult,
        create_topics_request::CreatableTopic,
        create_topics_response::{CreatableTopicConfigs, CreatableTopicResult},
        delete_topics_response::DeletableTopicResult,
        describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult},
    },
};
use millrace_api::{
    ErrorKind, Result, excerpt, kafka, limits,
    proto::{
        admin::TopicConfig,
        kafka::{ChangeTopicRequest, change_topic_request::Change},
    },
};

use crate::{
    errors::{self, Failure, Outcome},
    session::{Session, topics::Topic},
    wire::text,
};

const CHANGES_AT_ONCE: usize = 16;
/// Kafka's defaults.
const RETENTION_MS: u64 = 7 * 86_400_000;
const DELETIONS_STAY_MS: u64 = 86_400_000;
const MESSAGE_BYTES: u64 = 1_048_588;
/// Settings that are accepted and ignored. They tune how Kafka keeps its files, which no client can see.
const TUNING: [&str; 12] = [
    "compression.type",
    "file.delete.delay.ms",
    "flush.messages",
    "flush.ms",
    "index.interval.bytes",
    "min.cleanable.dirty.ratio",
    "min.insync.replicas",
    "preallocate",
    "segment.bytes",
    "segment.index.bytes",
    "segment.jitter.ms",
    "segment.ms",
];

// The types of resources, and the sources of settings.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET_FOR_TOPIC: i8 = 1;
const SET_FOR_BROKER: i8 = 4;

pub async fn create_topics(session: &Session, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let result = |topic: CreatableTopic| async move {
        let outcome = create(session, &topic, request.validate_only).await;
        let mut result = CreatableTopicResult::default()
            .with_error_code(errors::code(&outcome))
            .with_error_message(errors::message(&outcome));
        if let Ok(config) = outcome {
            let setting = |(name, value)| {
                CreatableTopicConfigs::default()
                    .with_name(text(name))
                    .with_value(Some(text(value)))
                    .with_config_source(SET_FOR_TOPIC)
            };
            result.configs = Some(settings(&config).into_iter().map(setting).collect());
            (result.num_partitions, result.replication_factor) = (config.partitions as i32, 1);
            result.topic_id =
                session.find_topic(&topic.name).await.map(|topic| topic.uuid).unwrap_or_default();
        }
        result.with_name(topic.name)
    };
    CreateTopicsResponse::default()
        .with_topics(stream::iter(request.topics).map(result).buffered(CHANGES_AT_ONCE).collect().await)
}

/// Creates, with the default settings, a topic that a `Metadata` request names and that does not exist.
pub async fn auto_create(session: &Session, name: &str) -> Result<Arc<Topic>> {
    change(session, name, Change::Create(defaults(session).into()), false).await?;
    session.find_topic(name).await
}

pub async fn delete_topics(session: &Session, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let mut results = Vec::new();
    for name in request.topic_names {
        let outcome = change(session, &name, Change::Delete(true), false).await;
        let outcome =
            outcome.map_err(|error| Failure::of_change(error, ResponseError::InvalidTopicException));
        let result = DeletableTopicResult::default().with_name(Some(name));
        results.push(
            result.with_error_code(errors::code(&outcome)).with_error_message(errors::message(&outcome)),
        );
    }
    DeleteTopicsResponse::default().with_responses(results)
}

pub async fn create_partitions(
    session: &Session,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let result = |topic: CreatePartitionsTopic| async move {
        let outcome = change(
            session,
            &topic.name,
            Change::Partitions(topic.count.max(0) as u32),
            request.validate_only,
        )
        .await;
        let outcome = outcome.map_err(|error| Failure::of_change(error, ResponseError::InvalidPartitions));
        let result = CreatePartitionsTopicResult::default().with_name(topic.name);
        result.with_error_code(errors::code(&outcome)).with_error_message(errors::message(&outcome))
    };
    CreatePartitionsResponse::default()
        .with_results(stream::iter(request.topics).map(result).buffered(CHANGES_AT_ONCE).collect().await)
}

pub async fn describe_configs(session: &Session, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let mut results = Vec::new();
    for resource in request.resources {
        let outcome = match resource.resource_type {
            TOPIC => session
                .find_topic(&resource.resource_name)
                .await
                .map(|topic| (settings(&topic.config), SET_FOR_TOPIC))
                .map_err(Failure::of_topic),
            BROKER => Ok((broker_settings(session), SET_FOR_BROKER)),
            _ => Err(Failure::new(ResponseError::InvalidRequest, "only topics and brokers have settings")),
        };
        let result = DescribeConfigsResult::default()
            .with_error_code(errors::code(&outcome))
            .with_error_message(errors::message(&outcome));
        let ((settings, source), keys) =
            (outcome.unwrap_or_default(), resource.configuration_keys.unwrap_or_default());
        let asked = settings
            .into_iter()
            .filter(|(name, _)| keys.is_empty() || keys.iter().any(|key| key.as_str() == *name));
        let setting =
            DescribeConfigsResourceResult::default().with_read_only(true).with_config_source(source);
        let configs =
            asked.map(|(name, value)| setting.clone().with_name(text(name)).with_value(Some(text(value))));
        results.push(
            result
                .with_configs(configs.collect())
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name),
        );
    }
    DescribeConfigsResponse::default().with_results(results)
}

async fn create(session: &Session, topic: &CreatableTopic, dry_run: bool) -> Outcome<TopicConfig> {
    kafka::check_topic_name(&topic.name).map_err(Failure::of_topic)?;
    let config = config(topic, defaults(session))?;
    match change(session, &topic.name, Change::Create(config.clone().into()), dry_run).await {
        Ok(false) => Ok(config),
        Ok(true) => Err(Failure::new(
            ResponseError::TopicAlreadyExists,
            format!("the topic {:?} exists", topic.name.as_str()),
        )),
        Err(error) => Err(Failure::of_change(error, ResponseError::InvalidConfig)),
    }
}

/// Gives whether a topic that was to be created exists already.
async fn change(session: &Session, name: &str, change: Change, dry_run: bool) -> Result<bool> {
    let request = &ChangeTopicRequest {
        namespace: session.namespace(),
        kafka_name: name.to_owned(),
        dry_run,
        change: Some(change),
    };
    match session.ask_catalog(|to| async { to.kafka().change_topic(request.clone()).await }).await {
        Err(error) if error.kind == ErrorKind::Pending => Ok(false),
        answer => Ok(answer?.exists),
    }
}

fn defaults(session: &Session) -> TopicConfig {
    let partitions = session.shared.settings.auto_create.unwrap_or(1);
    TopicConfig {
        partitions,
        max_message_bytes: MESSAGE_BYTES,
        max_age_ms: Some(RETENTION_MS),
        ..TopicConfig::default()
    }
}

/// The pool decides the number of replicas, whatever the client asks for.
fn config(topic: &CreatableTopic, mut config: TopicConfig) -> Outcome<TopicConfig> {
    match topic.num_partitions {
        -1 if topic.assignments.is_empty() => {}
        -1 => config.partitions = topic.assignments.len() as u32,
        count => config.partitions = count.max(0) as u32,
    }
    if !(1..=limits::OPEN_PARTITIONS).contains(&(config.partitions as usize)) {
        return Err(Failure::new(
            ResponseError::InvalidPartitions,
            format!("a topic has from 1 to {} partitions", limits::OPEN_PARTITIONS),
        ));
    }
    if topic.replication_factor == 0 || topic.replication_factor < -1 {
        return Err(Failure::new(
            ResponseError::InvalidReplicationFactor,
            "the replication factor must be -1, or at least 1",
        ));
    }
    let mut deletes = true;
    for setting in &topic.configs {
        let (name, value) = (setting.name.as_str(), setting.value.as_deref().unwrap_or_default().trim());
        let refused = || {
            Failure::new(
                ResponseError::InvalidConfig,
                format!("{:?} cannot be set to {:?}", excerpt(name), excerpt(value)),
            )
        };
        let limit = || value.parse::<i64>().map(|limit| u64::try_from(limit).ok()).map_err(|_| refused());
        match name {
            "cleanup.policy"
                if value.split(',').all(|policy| matches!(policy.trim(), "compact" | "delete")) =>
            {
                (config.compaction, deletes) = (value.contains("compact"), value.contains("delete"));
            }
            "retention.ms" => config.max_age_ms = limit()?,
            "retention.bytes" => {
                config.max_bytes = limit()?.map(|bytes| bytes.saturating_mul(config.partitions.into()))
            }
            "max.message.bytes" => {
                config.max_message_bytes = limit()?.ok_or_else(refused)?.min(limits::DATA_BYTES as u64)
            }
            "message.timestamp.type" if value == "CreateTime" => {}
            "unclean.leader.election.enable" if value == "false" => {}
            "min.compaction.lag.ms" if value == "0" => {}
            // A client relies on deletions staying for at least this long.
            "delete.retention.ms" if limit()?.is_some_and(|least| least <= DELETIONS_STAY_MS) => {}
            _ if TUNING.contains(&name) => {}
            _ => return Err(refused()),
        }
    }
    Ok(if deletes { config } else { TopicConfig { max_age_ms: None, max_bytes: None, ..config } })
}

fn settings(config: &TopicConfig) -> Vec<(&'static str, String)> {
    let limit = |limit: Option<u64>| limit.map_or("-1".into(), |limit| limit.to_string());
    let policy = match (config.compaction, config.max_age_ms.or(config.max_bytes)) {
        (true, None) => "compact",
        (true, Some(_)) => "compact,delete",
        (false, _) => "delete",
    };
    vec![
        ("cleanup.policy", policy.into()),
        ("max.message.bytes", config.max_message_bytes.to_string()),
        ("message.timestamp.type", "CreateTime".into()),
        ("retention.bytes", limit(config.max_bytes.map(|bytes| bytes / u64::from(config.partitions.max(1))))),
        ("retention.ms", limit(config.max_age_ms)),
    ]
}

fn broker_settings(session: &Session) -> Vec<(&'static str, String)> {
    vec![
        ("auto.create.topics.enable", session.shared.settings.auto_create.is_some().to_string()),
        ("default.replication.factor", "1".into()),
        ("message.max.bytes", MESSAGE_BYTES.to_string()),
        ("num.partitions", defaults(session).partitions.to_string()),
    ]
}
