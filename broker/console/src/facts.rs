//! What the page needs beyond the public API.

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
};
use millrace_api::{
    Error,
    proto::admin::{ClusterStatus, Kind},
};
use millrace_crds::export::Manifest;
use millrace_sidecar::Problem;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Console;

#[derive(Deserialize)]
pub struct Named {
    kind: String,
    namespace: String,
    name: String,
}

pub async fn session(State(Console { namespace, read_only, .. }): State<Console>) -> Json<Value> {
    Json(json!({"namespace": namespace, "readOnly": read_only, "release": env!("CARGO_PKG_VERSION")}))
}

pub async fn cluster(State(console): State<Console>) -> Result<Json<ClusterStatus>, Problem> {
    Ok(Json(console.client.cluster_status().await?))
}

pub async fn manifest(
    State(console): State<Console>,
    named: Result<Query<Named>, QueryRejection>,
) -> Result<String, Problem> {
    let Query(Named { kind, namespace, name }) =
        named.map_err(|rejection| Error::invalid(rejection.body_text()))?;
    let kind = [Kind::Topic, Kind::Subscription, Kind::Group, Kind::Schema]
        .into_iter()
        .find(|known| known.noun() == kind);
    let kind = kind.ok_or_else(|| Error::invalid("the kind is topic, subscription, group or schema"))?;
    Ok(Manifest::of(console.client.in_namespace(&namespace).resource(kind, &name).await?)?.yaml()?)
}
