//! A topic's handle.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::try_join_all;
use millrace_api::{
    Batch, Error, ErrorKind, Message, Result, Stamps, TIMES, Times, Timing, limits,
    proto::{
        admin::TopicConfig,
        broker::{CheckRequest, LookupRequest, MeasureRequest, PartitionView},
        v1::{Schema, TopicStatus},
    },
};

use crate::{
    Confirmations, Published,
    cluster::Cluster,
    connection::Connection,
    old_brokers::unknown_call,
    producer::{Producer, Terms},
    view::{Cached, TopicView},
};

/// A handle to one topic, from [`Client::topic`](crate::Client::topic).
///
/// Cloning is cheap. Messages that its clones publish at about the same time travel in the same batches.
#[derive(Clone)]
pub struct Topic {
    pub(crate) view: Arc<Cached<TopicView>>,
    producer: Arc<OnceLock<Producer>>,
}

impl std::fmt::Debug for Topic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Topic").field("name", &self.view.name.name).finish_non_exhaustive()
    }
}

impl Topic {
    /// Publishes one message, and returns once it is on disk on a majority of the replicas.
    pub async fn publish(&self, message: Message) -> Result<Published> {
        let confirmed = self.send(vec![message]).await?.await.pop();
        confirmed.unwrap_or_else(|| Err(ErrorKind::Internal.because("a message got no answer")))
    }

    /// Checks `messages` and queues them, waiting if the queue is full. On an error, none is stored.
    ///
    /// Messages of one key are stored in the order in which they were queued, and those of one call
    /// together or not at all. They are sent whether or not the confirmations are awaited.
    ///
    /// If a message fails, so does every later one of its key that is sent before the failed calls'
    /// [`Confirmations`] have been awaited or dropped. A wrong expected version fails only its own call.
    pub async fn send(&self, messages: Vec<Message>) -> Result<Confirmations> {
        self.send_expecting(messages, None).await
    }

    /// Like [`Self::send`], for messages of one key of an entity stream.
    ///
    /// The messages are stored only if the key is at the `expected` version, which is 0 for a new key. Otherwise they
    /// fail with an error whose `current_version` is the key's version.
    pub async fn send_expecting(
        &self,
        messages: Vec<Message>,
        expected: Option<u64>,
    ) -> Result<Confirmations> {
        let bytes: usize = messages.iter().map(Message::size).sum();
        if messages.len() > limits::REQUEST_MESSAGES || bytes > limits::REQUEST_BYTES {
            return Err(ErrorKind::TooLarge.because(format!(
                "the request has {} messages in {bytes} bytes, over the limit of 10000 messages or 32 MiB",
                messages.len()
            )));
        }
        let mut view = self.view.current().await?;
        if admit(&view, &messages).is_err() {
            // A limit may have been raised, or an upgrade finalized, a moment ago.
            self.view.invalidate();
            view = self.view.current().await?;
            admit(&view, &messages)?;
        }
        if expected.is_some() {
            needs_entity_streams(&view.config, "expectedVersion")?;
            let mut owners = messages.iter().map(|message| view.config.owner(message.attributes()));
            if messages.iter().any(|message| message.attributes().times().deliver_at.is_some()) {
                return Err(Error::invalid(
                    "a delayed event cannot have an expectedVersion: it gets its version when it is due",
                ));
            }
            if owners.next().is_some_and(|first| owners.any(|other| other != first)) {
                return Err(Error::invalid("with expectedVersion, all events must have one tenant and key"));
            }
        }
        let is_timed = |message: &Message| message.attributes().times() != Times::default();
        let may_split = messages.len() > 1 && view.routes.sole_partition().is_none();
        let needs_data = may_split && (view.checks_data || messages.iter().any(is_timed));
        let is_checked = may_split && view.has_quotas;
        if needs_data || is_checked {
            self.foresee_refusals(&messages, !needs_data).await?;
        }
        self.producer
            .get_or_init(|| Producer::start(self.view.clone(), view.clone()))
            .send(view, messages, bytes, Terms { expected, is_checked })
            .await
    }

    /// Returns the messages with a delay or a time to live, ready for [`Self::publish`] or [`Self::send`]. Both count
    /// from the brokers' time, so this machine's clock does not matter.
    pub async fn timed(&self, messages: Vec<Message>, timing: Timing) -> Result<Vec<Message>> {
        if timing == Timing::default() {
            return Ok(messages);
        }
        if self.view.current().await?.format < TIMES.format {
            // The upgrade may have been finalized a moment ago.
            self.view.invalidate();
        }
        let now = |view: Arc<TopicView>| async move {
            view.format.permit(TIMES)?;
            view.now()
                .ok_or_else(|| ErrorKind::Unavailable.because("the brokers have yet to agree on the time"))
        };
        let now = self.view.run(self.view.cluster.retry(), now).await?;
        let stamp = |(index, message)| {
            timing.stamp(message, now).map_err(|error| about_event(&messages, index, error))
        };
        messages.iter().enumerate().map(stamp).collect()
    }

    /// The Schemas that are in force for the topic's events.
    pub async fn schemas(&self) -> Result<Vec<Schema>> {
        let (cluster, name) = (&self.view.cluster, &self.view.name);
        let list = |to: Connection| async { to.broker().list_schemas(name.clone()).await };
        Ok(cluster.retry().run(|| cluster.lookup(list, |_| None)).await.map_err(unknown_call)?.schemas)
    }

    /// The configuration in force, which names the attributes that are the key and the tenant. It has no tiers.
    #[doc(hidden)]
    pub async fn config(&self) -> Result<TopicConfig> {
        Ok(self.view.current().await?.config.clone())
    }

    /// The topic's size, partitions and subscribers.
    pub async fn status(&self) -> Result<TopicStatus> {
        let cluster = &self.view.cluster;
        self.view.invalidate();
        self.view.current().await?;
        let measure = |view: Arc<TopicView>| async move {
            // What a change waits for must be told, even if that is a leader.
            let partitions =
                view.partitions().filter(|id| view.change.is_none() || !view.leader(*id).is_empty());
            let calls = view.by_leader(partitions).into_iter().map(|(leader, partitions)| {
                let request = MeasureRequest {
                    topic: view.id,
                    partitions,
                    epoch: view.routes.epoch,
                    ..Default::default()
                };
                cluster.call(leader, Duration::ZERO, |to| async { to.broker().measure_topic(request).await })
            });
            Ok(sum(&view, try_join_all(calls.collect::<Vec<_>>()).await?))
        };
        self.view.run(cluster.retry(), measure).await
    }

    /// Has one broker check messages that may go to several partitions. A partition could refuse only its own share,
    /// and the call would then be stored in part.
    async fn foresee_refusals(&self, messages: &[Message], quotas_only: bool) -> Result<()> {
        let (cluster, Batch { attributes, data }) = (&self.view.cluster, messages.iter().collect());
        let data = if quotas_only { Default::default() } else { data };
        let request = &CheckRequest { topic: 0, attributes, data, quotas_only };
        let check = |view: Arc<TopicView>| async move {
            let leaders = view
                .partitions
                .values()
                .map(|partition| &partition.leader)
                .filter(|leader| !leader.is_empty());
            let leader = fastrand::choice(leaders.collect::<Vec<_>>()).map_or("", String::as_str);
            let request = CheckRequest { topic: view.id, ..request.clone() };
            cluster
                .call(leader, Duration::ZERO, |to: Connection| async { to.broker().check(request).await })
                .await
        };
        let refusal = self.view.run(cluster.retry(), check).await?.refusals.into_iter().next();
        refusal.map_or(Ok(()), |refusal| Err(about_event(messages, refusal.index as usize, refusal.into())))
    }

    pub(crate) fn new(cluster: Arc<Cluster>, name: LookupRequest) -> Self {
        Self { view: Cached::new(cluster, name), producer: Arc::default() }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.view.is_known() || Arc::strong_count(&self.producer) > 1
    }
}

fn sum(view: &TopicView, parts: Vec<TopicStatus>) -> TopicStatus {
    let measured: HashMap<_, _> =
        parts.iter().flat_map(|part| &part.partitions).map(|status| (status.id, status)).collect();
    let partition = |known: &PartitionView| {
        let mut status = measured.get(&known.id).copied().cloned().unwrap_or_default();
        (status.id, status.sealed) = (known.id, known.sealed);
        (status.tier, status.tenant) = (known.tier.clone(), known.tenant.clone());
        status
    };
    let mut total = TopicStatus::default();
    let partitions = view.partitions.values().map(partition).collect();
    parts.into_iter().for_each(|part| total.absorb(part));
    total.unmatched_dropped += view.unmatched_dropped;
    total.partitions = partitions;
    (total.tiers, total.change) = (view.tiers.clone(), view.change.clone());
    total
}

pub(crate) fn needs_entity_streams(topic: &TopicConfig, what: &str) -> Result<()> {
    if topic.entity_streams {
        Ok(())
    } else {
        Err(Error::invalid(format!("{what} needs a topic with entityStreams")))
    }
}

fn admit(view: &TopicView, messages: &[Message]) -> Result<()> {
    for (index, message) in messages.iter().enumerate() {
        let about = |error| about_event(messages, index, error);
        // The broker would refuse the whole batch, with other callers' messages.
        if Stamps::split(message.attributes()).0.erased {
            return Err(about(Error::invalid(
                "an erased message cannot be published: millraceerased is reserved",
            )));
        }
        if view.format < TIMES.format && message.attributes().times() != Times::default() {
            view.format.permit(TIMES)?;
        }
        view.config.admit(message.attributes(), message.data().len()).map_err(about)?;
    }
    Ok(())
}

fn about_event(messages: &[Message], index: usize, error: Error) -> Error {
    if messages.len() > 1 { error.about(format!("event {index}")) } else { error }
}
