//! The web console: a page, and the part of the public API that the page uses, for one person on one machine.
//!
//! ```text
//!  browser ──▶ guard ─┬─▶ assets (the page, in `assets/`)
//!                     ├─▶ facts (the session, the cluster, manifests) ─┬─▶ millrace-client ─▶ brokers
//!                     └─▶ /v1, as a sidecar serves it ─────────────────┘
//! ```
//!
//! The client has the credentials of whoever started the console, and the brokers decide what those allow. The browser
//! has only the secret in its URL.

mod assets;
mod facts;
mod guard;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use guard::Guard;
use millrace_api::Result;
use millrace_client::Client;
use millrace_sidecar::{Api, Metrics, Readiness, Role};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

/// How long a call is retried: long enough for an election. After that the page shows the error.
const PATIENCE: Duration = Duration::from_millis(2500);

#[derive(Clone)]
pub struct Console {
    pub client: Client,
    /// The namespace that the page opens with.
    pub namespace: String,
    pub read_only: bool,
    /// The memory of the whole process, in bytes.
    pub memory: u64,
}

impl Console {
    /// The routes, and the path below which they answer. That path is the secret.
    pub fn into_router(self) -> Result<(Router, String)> {
        self.client.set_patience(PATIENCE);
        let api = Api {
            client: self.client.clone(),
            role: Role::Sidecar { drain: CancellationToken::new() },
            readiness: Readiness::waiting_for("nothing that the page asks about"),
            metrics: Metrics::default(),
            memory: self.memory,
            checks_host: true,
        };
        let guard = Guard::new(self.read_only)?;
        let path = guard.path();
        let routes = Router::new()
            .route("/", get(assets::page))
            .route("/assets/{*file}", get(assets::file))
            .route("/session", get(facts::session))
            .route("/cluster", get(facts::cluster))
            .route("/manifest", get(facts::manifest))
            .route("/v1/{*route}", any(pass_on).with_state(api.into_router()))
            .with_state(self);
        Ok((Router::new().fallback(serve).with_state((Arc::new(guard), routes)), path))
    }
}

async fn serve(State((guard, routes)): State<(Arc<Guard>, Router)>, mut request: Request) -> Response {
    let mut response = match guard.admit(&mut request) {
        Ok(()) => routes.oneshot(request).await.into_response(),
        Err(refusal) => millrace_sidecar::Problem::from(refusal).after_reading(request).await.into_response(),
    };
    guard::confine(response.headers_mut());
    response
}

async fn pass_on(State(api): State<Router>, request: Request) -> Response {
    // The API's router would add its parameters to those that this route has left in the extensions.
    let (mut parts, body) = request.into_parts();
    parts.extensions.clear();
    api.oneshot(Request::from_parts(parts, body)).await.into_response()
}
