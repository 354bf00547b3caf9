//! A subscription's `dead-letters` and `failing`.

use axum::http::Uri;
use millrace_api::{
    Result, Right,
    cloudevents::json::{DataForm, Event},
};
use millrace_client::{Failure, Failures, ListOptions, Selection};
use serde::{Deserialize, Serialize};

use super::{
    Problem,
    extract::{Json, Target, query},
};
use crate::failures;

type Answer<T> = Result<axum::Json<T>, Problem>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    pub limit: Option<u32>,
    pub cursor: Option<String>,
    pub tenant: Option<String>,
    pub key: Option<String>,
    pub data: Option<DataForm>,
}

#[derive(Serialize)]
pub struct Page {
    messages: Vec<Entry>,
    cursor: Option<String>,
}

#[derive(Serialize)]
struct Entry {
    id: String,
    attempts: u32,
    reason: String,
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    ids: Option<Vec<String>>,
    all: Option<bool>,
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
    fn selection(&self) -> Result<Selection> {
        failures::selection(self.ids.as_deref(), self.all == Some(true))
    }
}

fn options(uri: &Uri) -> Result<(ListOptions, DataForm)> {
    let ListQuery { limit, cursor, tenant, key, data } = query(uri)?;
    Ok((failures::list_options(limit, &cursor.unwrap_or_default(), tenant, key)?, data.unwrap_or_default()))
}

fn page(failures: Failures, form: DataForm) -> axum::Json<Page> {
    let entry = |Failure { id, attempts, reason, message, .. }| Entry {
        id: id.to_string(),
        attempts,
        reason,
        event: Event { message, form },
    };
    let cursor = failures.cursor.map(|cursor| cursor.to_string());
    axum::Json(Page { messages: failures.messages.into_iter().map(entry).collect(), cursor })
}
