//! A subscription's `dead-letters` and `failing`.

use axum::http::Uri;
use millrace_api::{
    Result, Right, Time,
    cloudevents::json::{DataForm, Event},
};
use millrace_client::{Failure, FailureFilter, FailureSummary, Failures, ListOptions, Selection};
use serde::{Deserialize, Serialize};

use super::{
    Problem,
    extract::{Json, Target, not_null, query},
};
use crate::failures;

type Answer<T> = Result<axum::Json<T>, Problem>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ListQuery {
    limit: Option<u32>,
    cursor: Option<String>,
    data: Option<DataForm>,
    tenant: Option<String>,
    key: Option<String>,
    reason: Option<String>,
    reason_contains: Option<String>,
    id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SummaryQuery {
    tenant: Option<String>,
    key: Option<String>,
    reason: Option<String>,
    reason_contains: Option<String>,
    id: Option<String>,
}

#[derive(Serialize)]
pub struct Page {
    messages: Vec<Entry>,
    cursor: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    id: String,
    attempts: u32,
    reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed_at: Option<String>,
    event: Event,
}

pub async fn dead_letters(target: Target, uri: Uri) -> Answer<Page> {
    let (subscription, (options, form)) = (target.subscription(Right::Operate).await?, options(&uri)?);
    Ok(page(subscription.dead_letters(&options).await?, form))
}

pub async fn failing(target: Target, uri: Uri) -> Answer<Page> {
    let (subscription, (options, form)) = (target.subscription(Right::Operate).await?, options(&uri)?);
    Ok(page(subscription.failing(&options).await?, form))
}

pub async fn summarize_dead_letters(target: Target, uri: Uri) -> Answer<FailureSummary> {
    Ok(axum::Json(target.subscription(Right::Operate).await?.summarize_dead_letters(&filter(&uri)?).await?))
}

pub async fn summarize_failing(target: Target, uri: Uri) -> Answer<FailureSummary> {
    Ok(axum::Json(target.subscription(Right::Operate).await?.summarize_failing(&filter(&uri)?).await?))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Choice {
    ids: Option<Vec<String>>,
    all: Option<bool>,
    #[serde(default, deserialize_with = "not_null")]
    tenant: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    key: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    reason: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    reason_contains: Option<String>,
}

#[derive(Serialize)]
pub struct Count {
    pub count: u64,
}

pub async fn redrive(target: Target, Json(choice): Json<Choice>) -> Answer<Count> {
    Ok(axum::Json(Count {
        count: target.subscription(Right::Operate).await?.redrive(&choice.selection()?).await?,
    }))
}

pub async fn purge(target: Target, Json(choice): Json<Choice>) -> Answer<Count> {
    Ok(axum::Json(Count {
        count: target.subscription(Right::Operate).await?.purge(&choice.selection()?).await?,
    }))
}

pub async fn dead_letter(target: Target, Json(choice): Json<Choice>) -> Answer<Count> {
    Ok(axum::Json(Count {
        count: target.subscription(Right::Operate).await?.dead_letter(&choice.selection()?).await?,
    }))
}

impl Choice {
    fn selection(self) -> Result<Selection> {
        let Self { ids, all, tenant, key, reason, reason_contains } = self;
        let filter = failures::filter([tenant, key, reason, reason_contains, None]);
        failures::selection(ids.as_deref(), all == Some(true), filter)
    }
}

fn options(uri: &Uri) -> Result<(ListOptions, DataForm)> {
    let ListQuery { limit, cursor, data, tenant, key, reason, reason_contains, id } = query(uri)?;
    let filter = failures::filter([tenant, key, reason, reason_contains, id]);
    Ok((failures::list_options(limit, &cursor.unwrap_or_default(), filter)?, data.unwrap_or_default()))
}

fn filter(uri: &Uri) -> Result<FailureFilter> {
    let SummaryQuery { tenant, key, reason, reason_contains, id } = query(uri)?;
    Ok(failures::filter([tenant, key, reason, reason_contains, id]))
}

fn page(failures: Failures, form: DataForm) -> axum::Json<Page> {
    let entry = |Failure { id, attempts, reason, message, failed_at, .. }| Entry {
        id: id.to_string(),
        attempts,
        reason,
        failed_at: failed_at.map(Time::rfc3339),
        event: Event { message, form },
    };
    let cursor = failures.cursor.map(|cursor| cursor.to_string());
    axum::Json(Page { messages: failures.messages.into_iter().map(entry).collect(), cursor })
}
