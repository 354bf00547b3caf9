//! The lists of topics, subscriptions and groups.

use axum::{
    Json,
    extract::{FromRequestParts, Path},
    http::request::Parts,
};
use millrace_api::{Error, proto::v1::ListRequest};
use millrace_client::{GroupSummary, SubscriptionSummary, TopicSummary};
use serde::{Deserialize, Serialize};

use super::{Problem, extract::query};
use crate::session::{Session, Sessions};

pub struct Asked(Session, ListRequest);

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum List {
    Topics(Vec<TopicSummary>),
    Subscriptions(Vec<SubscriptionSummary>),
    Groups(Vec<GroupSummary>),
}

pub async fn topics(Asked(session, request): Asked) -> Result<Json<List>, Problem> {
    Ok(Json(List::Topics(session.topics(request).await?)))
}

pub async fn subscriptions(Asked(session, request): Asked) -> Result<Json<List>, Problem> {
    Ok(Json(List::Subscriptions(session.subscriptions(request).await?)))
}

pub async fn groups(Asked(session, request): Asked) -> Result<Json<List>, Problem> {
    Ok(Json(List::Groups(session.groups(request).await?)))
}

impl FromRequestParts<Sessions> for Asked {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, sessions: &Sessions) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct ListQuery {
            name: Option<String>,
            #[serde(default)]
            all_namespaces: bool,
        }
        let namespace = Option::<Path<String>>::from_request_parts(parts, sessions).await;
        let namespace = namespace.map_err(|_| Error::invalid("the path is not valid UTF-8"))?;
        let (ListQuery { name, all_namespaces }, namespace) =
            (query(&parts.uri)?, namespace.map(|path| path.0));
        let request = ListRequest { namespace: namespace.unwrap_or_default(), all_namespaces, name };
        Ok(Self(sessions.open(&parts.extensions)?, request))
    }
}
