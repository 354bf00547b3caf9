//! Finding topics by their Kafka names, and the topics that Kafka's clients make.

use millrace_api::{
    Caller, Digest, Error, ErrorKind, Name, Result, Right, kafka, limits,
    proto::{
        admin::{
            ApplyRequest, DeleteRequest, DeletionPolicy, Kind, Resource, TopicConfig, admin_server::Admin,
            resource::Config,
        },
        broker::Refusal,
        kafka::{
            self as proto, ChangeTopicRequest, ChangeTopicResponse, FindTopicsRequest, FindTopicsResponse,
            change_topic_request::Change,
        },
    },
};
use millrace_core::catalog::{Catalog, Object, Topic};
use tonic::Request;

use super::KafkaService;

impl KafkaService {
    pub(super) async fn find(
        &self,
        caller: &Caller,
        namespace: &str,
        request: &FindTopicsRequest,
    ) -> Result<FindTopicsResponse> {
        if request.names.len() > limits::REQUEST_MESSAGES {
            return Err(Error::invalid("give up to 10000 names"));
        }
        let replica = &self.partitions.catalog;
        // If the catalog has no leader, answer from this node's copy. A name that it lacks may then exist after all.
        let (synced, catalog) = (replica.sync().await, replica.current());
        let may_see = |name: &Name| self.access.check(caller, Right::DescribeTopic, Object::Named(name));
        let named = |kafka_name: &String| {
            let name = catalog.resolve_kafka_name(namespace, kafka_name);
            let found = kafka::check_topic_name(kafka_name)
                .and_then(|()| may_see(&name))
                .and_then(|()| catalog.topic(&name));
            match found.map_err(|error| {
                synced.clone().err().filter(|_| error.kind == ErrorKind::NotFound).unwrap_or(error)
            }) {
                Ok(topic) => describe(topic, kafka_name.clone()),
                Err(error) => proto::Topic {
                    kafka_name: kafka_name.clone(),
                    refusal: Some(Refusal::new(0, error)),
                    ..Default::default()
                },
            }
        };
        let visible = catalog
            .declared_topics()
            .filter(|topic| request.all && !topic.retained && may_see(&topic.name).is_ok());
        let topics = visible
            .map(|topic| describe(topic, topic.kafka_name_in(namespace)))
            .chain(request.names.iter().map(named));
        Ok(FindTopicsResponse { cluster: replica.cluster_id(), topics: topics.collect() })
    }

    pub(super) async fn change(
        &self,
        caller: &Caller,
        namespace: &str,
        request: &ChangeTopicRequest,
    ) -> Result<ChangeTopicResponse> {
        if !self.creates_topics {
            return Err(ErrorKind::Forbidden.because(
                "declare a Topic, or let Kafka's clients manage topics with `serve --kafka-create-topics` or the chart's kafka.createTopics",
            ));
        }
        kafka::check_topic_name(&request.kafka_name)?;
        // Between two such changes, one could undo the other. A manifest that comes between is applied again.
        let _alone = self.changing
            [usize::from(Digest::of_text(&request.kafka_name).0[0]) % self.changing.len()]
        .lock()
        .await;
        self.partitions.catalog.raft.confirm_leadership().await?;
        let catalog = self.partitions.catalog.current();
        let name = catalog.resolve_kafka_name(namespace, &request.kafka_name);
        if catalog.topic(&name).is_ok() {
            // A new topic of this Kafka name would take that one's producers and consumers.
            caller.check_own_namespace(&name.namespace)?;
        }
        let existing = catalog.topic(&name).ok();
        let (name, config) = match (request.change.clone(), existing) {
            (Some(Change::Create(_)), Some(_)) => return Ok(ChangeTopicResponse { exists: true }),
            (Some(Change::Create(config)), None) => {
                let name = free_name(&catalog, namespace, &request.kafka_name)?;
                let kafka_name =
                    if name.name == request.kafka_name { String::new() } else { request.kafka_name.clone() };
                let TopicConfig { partitions, max_message_bytes, max_age_ms, max_bytes, compaction, .. } =
                    *config;
                let settings = TopicConfig {
                    partitions,
                    max_message_bytes,
                    max_age_ms,
                    max_bytes,
                    compaction,
                    ..defaults()
                };
                (name, TopicConfig { kafka_name, ..settings })
            }
            (_, None) => {
                return Err(
                    ErrorKind::NotFound.because(format!("there is no topic {:?}", request.kafka_name))
                );
            }
            (_, Some(topic)) if !topic.config.created_by_kafka => {
                return Err(ErrorKind::Forbidden
                    .because(format!("a resource declares the topic {name}: change or delete that")));
            }
            (Some(Change::Partitions(partitions)), Some(topic)) if partitions > topic.config.partitions => {
                (name, TopicConfig { partitions, ..topic.config.clone() })
            }
            (Some(Change::Partitions(_)) | None, Some(topic)) => {
                return Err(Error::invalid(format!(
                    "the topic has {} partitions already",
                    topic.config.partitions
                )));
            }
            (Some(Change::Delete(_)), Some(_)) => {
                let (kind, policy) = (Kind::Topic.into(), Some(DeletionPolicy::Delete.into()));
                self.admin
                    .delete(administered(DeleteRequest {
                        kind,
                        namespace: name.namespace,
                        name: name.name,
                        policy,
                    }))
                    .await?;
                return Ok(ChangeTopicResponse::default());
            }
        };
        let resources = vec![Resource {
            namespace: name.namespace,
            name: name.name,
            config: Some(Config::Topic(config)),
        }];
        self.admin.apply(administered(ApplyRequest { resources, dry_run: request.dry_run })).await?;
        Ok(ChangeTopicResponse::default())
    }
}

fn describe(topic: &Topic, kafka_name: String) -> proto::Topic {
    proto::Topic {
        kafka_name,
        refusal: None,
        id: topic.id.0,
        namespace: topic.name.namespace.clone(),
        name: topic.name.name.clone(),
        partitions: topic.kafka_partitions(),
        config: Some(topic.config.without_tiers()),
    }
}

/// All that a Kafka client does not choose.
fn defaults() -> TopicConfig {
    TopicConfig {
        pool: millrace_api::DEFAULT_POOL.into(),
        key_attribute: "partitionkey".into(),
        tenant_attribute: "tenant".into(),
        client_partitioner: true,
        created_by_kafka: true,
        ..TopicConfig::default()
    }
}

/// The name for a new topic: its Kafka name, or else a valid one that is made from it.
fn free_name(catalog: &Catalog, namespace: &str, kafka_name: &str) -> Result<Name> {
    let readable = kafka_name.to_ascii_lowercase().replace(['_', '.'], "-");
    let readable = readable[..readable.len().min(200)].trim_matches('-');
    let digest = u32::from_be_bytes(std::array::from_fn(|index| Digest::of_text(kafka_name).0[index]));
    let name = Name::new(namespace, kafka_name)
        .or_else(|_| Name::new(namespace, format!("{readable}-{digest:08x}").trim_start_matches('-')))?;
    match catalog.topics.contains_key(&name) || catalog.hidden_topic(&name).is_some() {
        true => Err(ErrorKind::Conflict
            .because(format!("a topic that is deleted or being restored has the name {name}"))),
        false => Ok(name),
    }
}

fn administered<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.extensions_mut().insert(Caller::Administrator);
    request
}
