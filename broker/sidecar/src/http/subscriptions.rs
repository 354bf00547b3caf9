//! `/v1/subscriptions`.

use axum::http::Uri;
use millrace_api::{
    Right, Time,
    cloudevents::json::{DataForm, Event},
    proto::v1::{Explanation, SeekPreview, SubscriptionStatus, WhyRequest},
};
use millrace_client::{Leased, ReceiveOptions, Verdict};
use serde::{Deserialize, Serialize};

use super::{
    Problem,
    extract::{Json, Span, Target, query},
};
use crate::{receive, seek};

type Answer<T> = Result<axum::Json<T>, Problem>;

pub async fn describe(target: Target) -> Answer<SubscriptionStatus> {
    Ok(axum::Json(target.subscription(Right::DescribeSubscription).await?.status().await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receive {
    max: Option<u32>,
    wait: Option<Span>,
    group: Option<String>,
    member: Option<String>,
    data: Option<DataForm>,
}

#[derive(Serialize)]
pub struct Received {
    messages: Vec<Entry>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    receipt: String,
    attempt: u32,
    partition: u32,
    offset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stored_at: Option<String>,
    event: Event,
}

pub async fn receive(target: Target, Json(request): Json<Receive>) -> Answer<Received> {
    let mut options = ReceiveOptions::default();
    options.group = request.group.unwrap_or_default();
    options.max = request.max.unwrap_or(options.max);
    (options.wait, options.member) = (request.wait.unwrap_or_default().0, request.member.unwrap_or_default());
    let form = request.data.unwrap_or_default();
    let entry = |leased: Leased| Entry {
        receipt: leased.receipt.to_string(),
        attempt: leased.attempt,
        partition: leased.receipt.partition.0,
        offset: leased.receipt.offset.0,
        version: leased.version,
        stored_at: leased.stored_at.map(Time::rfc3339),
        event: Event { message: leased.message, form },
    };
    let leased = receive::receive(&target.subscription(Right::Consume).await?, &options).await?;
    Ok(axum::Json(Received { messages: leased.into_iter().map(entry).collect() }))
}

#[derive(Serialize)]
pub struct Settled {
    stale: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipts {
    receipts: Vec<String>,
}

pub async fn ack(target: Target, Json(request): Json<Receipts>) -> Answer<Settled> {
    settle(target, &request.receipts, Some(Verdict::Ack)).await
}

pub async fn extend(target: Target, Json(request): Json<Receipts>) -> Answer<Settled> {
    settle(target, &request.receipts, None).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nack {
    receipts: Vec<String>,
    delay: Option<Span>,
    reason: Option<String>,
}

pub async fn nack(target: Target, Json(request): Json<Nack>) -> Answer<Settled> {
    let verdict = Verdict::Nack {
        delay: request.delay.map(|delay| delay.0),
        reason: request.reason.unwrap_or_default(),
    };
    settle(target, &request.receipts, Some(verdict)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    receipts: Vec<String>,
    delay: Option<Span>,
}

pub async fn release(target: Target, Json(request): Json<Release>) -> Answer<Settled> {
    settle(target, &request.receipts, Some(Verdict::Release { delay: request.delay.unwrap_or_default().0 }))
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reject {
    receipts: Vec<String>,
    reason: Option<String>,
}

pub async fn reject(target: Target, Json(request): Json<Reject>) -> Answer<Settled> {
    settle(target, &request.receipts, Some(Verdict::Reject { reason: request.reason.unwrap_or_default() }))
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seek {
    to: Option<String>,
    partition: Option<u32>,
    offset: Option<u64>,
}

#[derive(Serialize)]
pub struct Moved {
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

pub async fn seek(target: Target, Json(Seek { to, partition, offset }): Json<Seek>) -> Answer<Moved> {
    let to = seek::position(to.as_deref(), partition, offset)?;
    let subscription = target.subscription(Right::Operate).await?;
    Ok(axum::Json(Moved { warning: seek::seek(&subscription, &to).await? }))
}

pub async fn preview_seek(
    target: Target,
    Json(Seek { to, partition, offset }): Json<Seek>,
) -> Answer<SeekPreview> {
    let to = seek::position(to.as_deref(), partition, offset)?;
    Ok(axum::Json(target.subscription(Right::Operate).await?.preview_seek(&to).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WhyQuery {
    id: Option<String>,
    key: Option<String>,
    partition: Option<u32>,
    offset: Option<u64>,
    tenant: Option<String>,
    #[serde(default)]
    cursor: String,
}

pub async fn why(target: Target, uri: Uri) -> Answer<Explanation> {
    let subscription = target.subscription(Right::Operate).await?;
    let WhyQuery { id, key, partition, offset, tenant, cursor } = query(&uri)?;
    let request = WhyRequest { id, key, partition, offset, tenant, cursor, ..Default::default() };
    Ok(axum::Json(subscription.why(&crate::why::question(request)?).await?))
}

async fn settle(target: Target, receipts: &[String], verdict: Option<Verdict>) -> Answer<Settled> {
    Ok(axum::Json(Settled {
        stale: receive::settle(&*target.subscription(Right::Settle).await?, receipts, verdict).await?,
    }))
}
