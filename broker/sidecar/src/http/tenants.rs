//! A subscription's `tenants`.

use axum::http::Uri;
use millrace_api::Right;
use millrace_client::TenantPage;
use serde::Deserialize;

use super::{
    Problem,
    extract::{Json, Target, query},
    failures::Count,
};
use crate::tenants;

type Answer<T> = Result<axum::Json<T>, Problem>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListQuery {
    limit: Option<u32>,
    #[serde(default)]
    cursor: String,
    tenant: Option<String>,
}

pub async fn list(target: Target, uri: Uri) -> Answer<TenantPage> {
    let subscription = target.subscription(Right::DescribeSubscription).await?;
    let ListQuery { limit, cursor, tenant } = query(&uri)?;
    Ok(axum::Json(subscription.tenants(&tenants::list_options(limit, &cursor, tenant)?).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    tenant: String,
}

pub async fn pause(target: Target, Json(Named { tenant }): Json<Named>) -> Answer<Count> {
    Ok(axum::Json(Count { count: target.subscription(Right::Operate).await?.pause_tenant(&tenant).await? }))
}

pub async fn resume(target: Target, Json(Named { tenant }): Json<Named>) -> Answer<Count> {
    Ok(axum::Json(Count { count: target.subscription(Right::Operate).await?.resume_tenant(&tenant).await? }))
}

pub async fn skip(target: Target, Json(Named { tenant }): Json<Named>) -> Answer<Count> {
    Ok(axum::Json(Count { count: target.subscription(Right::Operate).await?.skip_tenant(&tenant).await? }))
}
