//! `millrace.v1.Topics`.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use millrace_api::{
    Error, Message, Result, Right, Time, Timing, limits,
    proto::v1::{
        CancelDelayedRequest, CancelDelayedResponse, DelayedMessage, DescribeTopicRequest, Event,
        ForgetRequest, ForgetResponse, ListDelayedRequest, ListDelayedResponse, ListRequest,
        ListSchemasRequest, ListSchemasResponse, ListTopicsResponse, PublishRequest, PublishResponse,
        PublishResult, ReadRequest, ReadResponse, StoredMessage, TopicStatus, topics_server::Topics,
    },
};
use millrace_client::{Delayed, Stored};
use prost::Message as _;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::Service;
use crate::{
    delayed,
    publish::{self, Outcome},
    read,
    session::Session,
    tenants,
};

/// The requests of one stream that may be waiting for their answers.
const PIPELINE: usize = 4096;

#[tonic::async_trait]
impl Topics for Service {
    type PublishStreamStream = BoxStream<'static, Result<PublishResponse, Status>>;

    async fn publish(&self, request: Request<PublishRequest>) -> Result<Response<PublishResponse>, Status> {
        let (session, request) = self.open(request)?;
        Ok(start_publish(&session, request).await?.await?.into())
    }

    async fn publish_stream(
        &self,
        request: Request<Streaming<PublishRequest>>,
    ) -> Result<Response<Self::PublishStreamStream>, Status> {
        let ((session, mut requests), pipelined) = (self.open(request)?, self.pipelined.clone());
        let (queue, started) = mpsc::channel(PIPELINE);
        let failed = CancellationToken::new();
        tokio::spawn(async move {
            // Nothing is stored of what follows a refused request, or order would have a gap.
            while let (Ok(place), Some(request)) = (queue.reserve().await, requests.next().await) {
                let start = async {
                    let request = request?;
                    let room = pipelined
                        .clone()
                        .acquire_many_owned(request.encoded_len().min(limits::FRAME_BYTES) as u32)
                        .await;
                    if failed.is_cancelled() {
                        return Err(Status::aborted("an earlier request of this stream has failed"));
                    }
                    // On a task of its own, so that a caller who does not read its answers holds no room.
                    let (confirmed, failed) = (start_publish(&session, request).await?, failed.clone());
                    Ok(tokio::spawn(
                        async move { (confirmed.await.inspect_err(|_| failed.cancel()), room).0 },
                    ))
                };
                let started = start.await;
                let refused = started.is_err();
                place.send(started);
                if refused {
                    return;
                }
            }
        });
        Ok(Response::new(
            ReceiverStream::new(started)
                .then(|started| async {
                    Ok(started?.await.map_err(|error| Status::internal(error.to_string()))??)
                })
                .boxed(),
        ))
    }

    async fn read(&self, request: Request<ReadRequest>) -> Result<Response<ReadResponse>, Status> {
        let (session, request) = self.open(request)?;
        let only = read::place(request.partition, request.offset)?;
        let mut options = read::options(&request.from, &request.until.unwrap_or_default(), only)?;
        (options.id, options.r#type, options.newest_first) =
            (request.id, request.r#type, request.newest_first);
        options.from_version = request.from_version;
        if request.limit > 0 {
            options.limit = request.limit;
        }
        (options.wait, options.tenant, options.key) =
            (Duration::from_millis(request.wait_ms), request.tenant, request.key);
        let topic = session.topic(&request.namespace, &request.topic, Right::Read).await?;
        let page = topic.while_permitted(topic.read(&options)).await?;
        let message = |stored: Stored| StoredMessage {
            partition: stored.partition.0,
            offset: stored.offset.0,
            version: stored.version,
            stored_at: stored.stored_at.map(Time::rfc3339),
            event: Some(stored.message.into()),
        };
        let messages = page.messages.into_iter().map(message).collect();
        Ok(ReadResponse {
            messages,
            cursor: page.cursor.to_string(),
            caught_up: page.caught_up,
            remaining: page.remaining,
        }
        .into())
    }

    async fn forget(&self, request: Request<ForgetRequest>) -> Result<Response<ForgetResponse>, Status> {
        let (session, request) = self.open(request)?;
        let topic = session.topic(&request.namespace, &request.topic, Right::Forget).await?;
        let tenant = match (request.tenant.as_str(), request.unnamed_tenant) {
            ("", false) => None,
            ("", true) => Some(""),
            (tenant, false) => Some(tenant),
            (_, true) => {
                return Err(
                    Error::invalid("give `unnamed_tenant` in place of `tenant`, not beside it").into()
                );
            }
        };
        let subject = Some(&*request.subject).filter(|subject| !subject.is_empty() || !request.all_subjects);
        Ok(tenants::forget(&topic, tenant, subject, request.all_subjects).await?.into())
    }

    async fn list(&self, request: Request<ListRequest>) -> Result<Response<ListTopicsResponse>, Status> {
        let (session, request) = self.open(request)?;
        Ok(ListTopicsResponse { topics: session.topics(request).await? }.into())
    }

    async fn list_delayed(
        &self,
        request: Request<ListDelayedRequest>,
    ) -> Result<Response<ListDelayedResponse>, Status> {
        let (session, ListDelayedRequest { namespace, topic, limit, cursor, tenant, key }) =
            self.open(request)?;
        let topic = session.topic(&namespace, &topic, Right::Read).await?;
        let page = topic
            .delayed(&delayed::list_options((limit > 0).then_some(limit), &cursor, tenant, key)?)
            .await?;
        let message = |Delayed { deliver_at, message, .. }| DelayedMessage {
            deliver_at: deliver_at.rfc3339(),
            event: Some(message.into()),
        };
        let cursor = page.cursor.map(|cursor| cursor.to_string()).unwrap_or_default();
        Ok(ListDelayedResponse { messages: page.messages.into_iter().map(message).collect(), cursor }.into())
    }

    async fn cancel_delayed(
        &self,
        request: Request<CancelDelayedRequest>,
    ) -> Result<Response<CancelDelayedResponse>, Status> {
        let (session, CancelDelayedRequest { namespace, topic, ids, key, all, tenant }) =
            self.open(request)?;
        let topic = session.topic(&namespace, &topic, Right::Publish).await?;
        let which = delayed::selection((!ids.is_empty()).then_some(ids), key, all)?;
        Ok(CancelDelayedResponse { count: topic.cancel(&which, tenant.as_deref()).await? }.into())
    }

    async fn list_schemas(
        &self,
        request: Request<ListSchemasRequest>,
    ) -> Result<Response<ListSchemasResponse>, Status> {
        let (session, request) = self.open(request)?;
        let topic = session.topic(&request.namespace, &request.topic, Right::DescribeTopic).await?;
        Ok(ListSchemasResponse { schemas: topic.schemas().await? }.into())
    }

    async fn describe(
        &self,
        request: Request<DescribeTopicRequest>,
    ) -> Result<Response<TopicStatus>, Status> {
        let (session, request) = self.open(request)?;
        Ok(session
            .topic(&request.namespace, &request.topic, Right::DescribeTopic)
            .await?
            .status()
            .await?
            .into())
    }
}

async fn start_publish(
    session: &Session,
    request: PublishRequest,
) -> Result<impl Future<Output = Result<PublishResponse>> + use<>> {
    let topic = session.topic(&request.namespace, &request.topic, Right::Publish).await?;
    let [delay, ttl] = [request.delay_ms, request.ttl_ms].map(|millis| millis.map(Duration::from_millis));
    let timing = Timing::parse(request.deliver_at.as_deref(), delay, ttl)?;
    let events = request.events.into_iter().enumerate();
    let messages = events.map(|(index, event)| message(event).map_err(|e| e.about(format!("event {index}"))));
    let outcomes =
        publish::start(&topic, messages.collect::<Result<_>>()?, request.expected_version, timing).await?;
    Ok(async { Ok(PublishResponse { results: outcomes.await?.into_iter().map(result).collect() }) })
}

fn message(mut event: Event) -> Result<Message> {
    // The version is not stored, so it is not among the names that the builder takes in lower case.
    event.attributes.retain(|name, text| !(name.eq_ignore_ascii_case("specversion") && *text == "1.0"));
    Message::try_from(event)
}

fn result((id, outcome): Outcome) -> PublishResult {
    match outcome {
        Ok(at) => PublishResult {
            id,
            partition: at.partition.0,
            offset: at.offset.0,
            duplicate: at.duplicate,
            version: at.version,
            deliver_at: at.deliver_at.map(Time::rfc3339),
            error: None,
        },
        Err(error) => PublishResult { id, error: Some(error.into()), ..Default::default() },
    }
}
