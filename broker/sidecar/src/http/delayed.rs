//! A topic's `delayed`.

use axum::http::Uri;
use millrace_api::{
    Right,
    cloudevents::json::{DataForm, Event},
};
use millrace_client::Delayed;
use serde::{Deserialize, Serialize};

use super::{
    Problem,
    extract::{Json, Target, not_null, query},
    failures::Count,
};
use crate::delayed;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListQuery {
    limit: Option<u32>,
    cursor: Option<String>,
    tenant: Option<String>,
    key: Option<String>,
    data: Option<DataForm>,
}

#[derive(Serialize)]
pub struct Page {
    messages: Vec<Entry>,
    cursor: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    deliver_at: String,
    event: Event,
}

pub async fn list(target: Target, uri: Uri) -> Result<axum::Json<Page>, Problem> {
    let topic = target.topic(Right::Read).await?;
    let ListQuery { limit, cursor, tenant, key, data } = query(&uri)?;
    let page =
        topic.delayed(&delayed::list_options(limit, &cursor.unwrap_or_default(), tenant, key)?).await?;
    let form: DataForm = data.unwrap_or_default();
    let entry = |Delayed { deliver_at, message, .. }| Entry {
        deliver_at: deliver_at.rfc3339(),
        event: Event { message, form },
    };
    let cursor = page.cursor.map(|cursor| cursor.to_string());
    Ok(axum::Json(Page { messages: page.messages.into_iter().map(entry).collect(), cursor }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    ids: Option<Vec<String>>,
    key: Option<String>,
    all: Option<bool>,
    #[serde(default, deserialize_with = "not_null")]
    tenant: Option<String>,
}

pub async fn cancel(target: Target, Json(choice): Json<Choice>) -> Result<axum::Json<Count>, Problem> {
    let topic = target.topic(Right::Publish).await?;
    let which = delayed::selection(choice.ids, choice.key, choice.all == Some(true))?;
    Ok(axum::Json(Count { count: topic.cancel(&which, choice.tenant.as_deref()).await? }))
}
