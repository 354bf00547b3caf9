//! `/v1/topics`.

use axum::{
    Json,
    extract::FromRequest,
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use millrace_api::{
    ErrorKind, Right, Time, Timing,
    cloudevents::{
        self, Mode, binary,
        json::{self, DataForm, Event},
    },
    proto::v1::TopicStatus,
};
use millrace_client::{Published, Schema, Stored};
use serde::{Deserialize, Serialize};

use super::{
    Problem,
    body::Payload,
    extract,
    extract::{Span, Target, query},
};
use crate::{
    publish::{self, Outcome},
    read, tenants,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PublishQuery {
    expected_version: Option<u64>,
    deliver_at: Option<String>,
    delay: Option<Span>,
    ttl: Option<Span>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Stored {
        id: String,
        partition: u32,
        offset: u64,
        duplicate: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        version: Option<u64>,
    },
    #[serde(rename_all = "camelCase")]
    Delayed {
        id: String,
        partition: u32,
        duplicate: bool,
        deliver_at: String,
    },
    Failed {
        id: String,
        error: Problem,
    },
}

impl From<Outcome> for Answer {
    fn from((id, result): Outcome) -> Self {
        match result {
            Ok(Published { partition, duplicate, deliver_at: Some(time), .. }) => {
                Self::Delayed { id, partition: partition.0, duplicate, deliver_at: time.rfc3339() }
            }
            Ok(at) => Self::Stored {
                id,
                partition: at.partition.0,
                offset: at.offset.0,
                duplicate: at.duplicate,
                version: at.version,
            },
            Err(error) => Self::Failed { id, error: error.into() },
        }
    }
}

pub async fn publish(target: Target, request: axum::extract::Request) -> Result<Response, Problem> {
    // Before the body is read, which a caller without the right must not be able to take room with.
    let topic = match target.topic(Right::Publish).await {
        Ok(topic) => topic,
        Err(error) => return Err(Problem::from(error).after_reading(request).await),
    };
    let (uri, mut payload) = (request.uri().clone(), Payload::from_request(request, &()).await?);
    let PublishQuery { expected_version, deliver_at, delay, ttl } = query(&uri)?;
    let [delay, ttl] = [delay, ttl].map(|span| span.map(|span| span.0));
    let timing = match deliver_at {
        Some(time) => read::with_plus(&time, |time| Timing::parse(Some(time), delay, ttl))?,
        None => Timing::parse(None, delay, ttl)?,
    };
    let Payload { headers, body, .. } = &payload;
    let mode = Mode::of(headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default());
    let messages = match mode {
        Mode::Binary => vec![binary::decode(headers, body.clone())?],
        Mode::Structured => vec![json::decode(headers, body)?],
        Mode::Batch => json::decode_batch(headers, body)?,
        Mode::OtherFormat => {
            let cause = format!(
                "of the CloudEvents formats, only {} and {} are supported",
                cloudevents::STRUCTURED,
                cloudevents::BATCH
            );
            return Err(ErrorKind::Unsupported.because(cause).into());
        }
    };
    // The messages may be copies. Its room stays taken for them.
    payload.body = Bytes::new();
    let outcomes = publish::start(&topic, messages, expected_version, timing).await?.await?;
    let status = if outcomes.iter().all(|(_, result)| result.is_ok()) {
        StatusCode::CREATED
    } else {
        StatusCode::MULTI_STATUS
    };
    let answers: Vec<_> = outcomes.into_iter().map(Answer::from).collect();
    Ok(if mode == Mode::Batch {
        (status, Json(answers)).into_response()
    } else {
        (status, Json(answers.first())).into_response()
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ReadQuery {
    #[serde(default)]
    from: String,
    #[serde(default)]
    until: String,
    #[serde(default)]
    order: Order,
    id: Option<String>,
    r#type: Option<String>,
    partition: Option<u32>,
    offset: Option<u64>,
    limit: Option<u32>,
    wait: Option<Span>,
    tenant: Option<String>,
    key: Option<String>,
    from_version: Option<u64>,
    data: Option<DataForm>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    #[default]
    Oldest,
    Newest,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    messages: Vec<Entry>,
    cursor: String,
    caught_up: bool,
    remaining: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    partition: u32,
    offset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stored_at: Option<String>,
    event: Event,
}

pub async fn read(target: Target, uri: Uri) -> Result<Json<Page>, Problem> {
    let query: ReadQuery = query(&uri)?;
    let mut options = read::options(&query.from, &query.until, read::place(query.partition, query.offset)?)?;
    (options.id, options.r#type, options.newest_first) =
        (query.id, query.r#type, query.order == Order::Newest);
    options.from_version = query.from_version;
    options.limit = query.limit.unwrap_or(options.limit);
    (options.wait, options.tenant, options.key) = (query.wait.unwrap_or_default().0, query.tenant, query.key);
    let topic = target.topic(Right::Read).await?;
    let page = topic.while_permitted(topic.read(&options)).await?;
    let form = query.data.unwrap_or_default();
    let entry = |stored: Stored| Entry {
        partition: stored.partition.0,
        offset: stored.offset.0,
        version: stored.version,
        stored_at: stored.stored_at.map(Time::rfc3339),
        event: Event { message: stored.message, form },
    };
    Ok(Json(Page {
        messages: page.messages.into_iter().map(entry).collect(),
        cursor: page.cursor.to_string(),
        caught_up: page.caught_up,
        remaining: page.remaining,
    }))
}

pub async fn describe(target: Target) -> Result<Json<TopicStatus>, Problem> {
    Ok(Json(target.topic(Right::DescribeTopic).await?.status().await?))
}

#[derive(Serialize)]
pub struct Schemas {
    schemas: Vec<Schema>,
}

pub async fn schemas(target: Target) -> Result<Json<Schemas>, Problem> {
    Ok(Json(Schemas { schemas: target.topic(Right::DescribeTopic).await?.schemas().await? }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Forget {
    tenant: Option<String>,
    subject: Option<String>,
    #[serde(default)]
    all_subjects: bool,
}

pub async fn forget(
    target: Target,
    extract::Json(Forget { tenant, subject, all_subjects }): extract::Json<Forget>,
) -> Result<Json<serde_json::Value>, Problem> {
    let topic = target.topic(Right::Forget).await?;
    let forgotten = tenants::forget(&topic, tenant.as_deref(), subject.as_deref(), all_subjects).await?;
    let mut answer = serde_json::json!({"hadKey": forgotten.had_key});
    if all_subjects {
        answer["subjects"] = forgotten.subjects.into();
    }
    Ok(Json(answer))
}
