//! Everything that is served on the one port.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get, post},
};
use futures::future::OptionFuture;
use millrace_api::{Error, ErrorKind, proto::RELAY_HEADER};
use millrace_client::Client;
use tokio_util::sync::CancellationToken;

use crate::{
    LocalBroker, Metrics, Readiness,
    front::{self, Capacity, Front, is_grpc},
    grpc, hooks, http,
    problem::Problem,
    session::Sessions,
};

/// How long a request that arrives while a broker starts is held, before it is told to come back.
const WAIT_FOR_START: Duration = Duration::from_secs(5);

pub struct Api {
    pub client: Client,
    pub role: Role,
    pub readiness: Readiness,
    pub metrics: Metrics,
    /// The memory of the whole process, in bytes.
    pub memory: u64,
    /// It is on loopback and asks for no token, so a web page must not pass for a local program.
    pub checks_host: bool,
}

pub enum Role {
    /// A client that calls it by one of the `external_hosts` cannot reach the other brokers.
    Broker { broker: Arc<dyn LocalBroker>, external_hosts: Vec<String> },
    /// `drain` is cancelled when the pod begins to stop.
    Sidecar { drain: CancellationToken },
}

impl Api {
    pub fn into_router(self) -> Router {
        let Self { client, role, readiness, metrics, memory, checks_host } = self;
        let broker = if let Role::Broker { broker, .. } = &role { Some(broker.clone()) } else { None };
        let sessions = Sessions::new(client.clone(), broker.clone());
        let public = http::router(sessions.clone()).merge(grpc::router(sessions));
        let router = match role {
            Role::Broker { external_hosts, .. } => {
                let relayed: MethodRouter = post(relay).with_state((client, external_hosts.into()));
                public
                    .route_layer(middleware::from_fn_with_state(readiness.clone(), hold_until_ready))
                    .route("/millrace.broker.v1.Broker/{call}", relayed.clone())
                    .route("/millrace.broker.v1.Backups/{call}", relayed.clone())
                    .route("/millrace.kafka.v1.Kafka/{call}", relayed.clone())
                    .route("/millrace.admin.v1.Admin/{call}", relayed)
            }
            Role::Sidecar { drain } => public
                .route("/millrace.kafka.v1.Kafka/{call}", post(refuse_admin))
                .route("/millrace.broker.v1.Broker/{call}", post(relay_as_sidecar).with_state(client))
                .route("/millrace.broker.v1.Backups/{call}", post(refuse_admin))
                .route("/millrace.admin.v1.Admin/{call}", post(refuse_admin))
                .route(
                    hooks::DRAIN,
                    post(|State(drain): State<CancellationToken>| async move { drain.cancel() })
                        .with_state(drain),
                ),
        };
        router
            .merge(grpc::discovery(readiness.clone()))
            .route(hooks::HEALTH, get(|| async { "ok\n" }))
            .route("/readyz", get(ready).with_state(readiness))
            .merge(metrics.clone().into_router(broker.clone()))
            .method_not_allowed_fallback(wrong_method)
            .fallback(no_route)
            .layer(middleware::from_fn_with_state(
                Arc::new(Front { broker, capacity: Capacity::new(memory), metrics, checks_host }),
                front::screen,
            ))
    }
}

impl Metrics {
    /// Serves `/metrics` alone.
    pub fn into_router(self, broker: Option<Arc<dyn LocalBroker>>) -> Router {
        let scrape = async move || {
            self.render(OptionFuture::from(broker.as_ref().map(|broker| broker.metrics())).await)
        };
        Router::new().route("/metrics", get(scrape))
    }
}

/// A broker passes its caller's token on.
async fn relay(
    State((client, external_hosts)): State<(Client, Arc<[String]>)>,
    request: Request,
) -> Response {
    let host = request.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    let is_external = external_hosts.iter().any(|external| external.eq_ignore_ascii_case(host));
    pass_on(client, request, is_external).await
}

/// A sidecar has only its own token.
async fn relay_as_sidecar(State(client): State<Client>, mut request: Request) -> Response {
    request.headers_mut().remove(axum::http::header::AUTHORIZATION);
    pass_on(client, request, true).await
}

/// With `is_only_way`, the answer asks the caller to send all of its calls here.
async fn pass_on(client: Client, request: Request, is_only_way: bool) -> Response {
    let mut response = client.relay(request.map(tonic::body::Body::new)).await.into_response();
    if is_only_way {
        response.headers_mut().insert(RELAY_HEADER, HeaderValue::from_static("true"));
    }
    response
}

async fn refuse_admin() -> Response {
    let cause = "this is a sidecar, which administers nothing: use kubectl, or point --server at a broker";
    tonic::Status::from(ErrorKind::Unsupported.because(cause)).into_http()
}

async fn ready(State(readiness): State<Readiness>) -> Result<&'static str, Problem> {
    if readiness.is_stopping() {
        return Err(ErrorKind::Unavailable.because("stopping").into());
    }
    readiness.obstacle().map_or(Ok("ok\n"), |what| Err(not_ready(&what).into()))
}

/// Until its manifests are in force, a broker would call their topics unknown.
async fn hold_until_ready(State(readiness): State<Readiness>, request: Request, next: Next) -> Response {
    if readiness.obstacle().is_some() {
        let _ = tokio::time::timeout(WAIT_FOR_START, readiness.ready()).await;
    }
    match readiness.obstacle() {
        None => next.run(request).await,
        Some(what) => front::refuse(request, not_ready(&what)).await,
    }
}

fn not_ready(what: &str) -> Error {
    ErrorKind::Unavailable.because(format!("waiting for {what}"))
}

async fn wrong_method(request: Request) -> Problem {
    Problem::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "this route does not take that method; see the Allow header".into(),
    )
    .after_reading(request)
    .await
}

async fn no_route(request: Request) -> Response {
    if is_grpc(&request) {
        return tonic::Status::unimplemented("there is no such call").into_http();
    }
    let cause = format!("there is no route {:?}", millrace_api::excerpt(request.uri().path()));
    Problem::from(ErrorKind::NotFound.because(cause)).after_reading(request).await.into_response()
}
