//! An app's handler, which records what it is sent.

use std::sync::Arc;

use axum::{
    Router,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinHandle};

use crate::{eventually, manifest};

#[derive(Clone, Debug)]
pub struct Request {
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn attempt(&self) -> u32 {
        self.header("millrace-attempt").parse().unwrap()
    }

    /// The events of a batch.
    pub fn events(&self) -> Vec<serde_json::Value> {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Handler {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    server: JoinHandle<()>,
}

impl Handler {
    pub async fn acking() -> Self {
        Self::answering(async |_| StatusCode::NO_CONTENT).await
    }

    pub async fn answering<F>(answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        Self::on(TcpListener::bind("127.0.0.1:0").await.unwrap(), answer)
    }

    pub fn on<F>(listener: TcpListener, answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let record = requests.clone();
        let handle = move |headers, body| {
            let request = Request { headers, body };
            record.lock().push(request.clone());
            answer(request).map(|answer| -> Response { answer.into_response() })
        };
        let app = Router::new().fallback(handle).layer(axum::extract::DefaultBodyLimit::disable());
        let port = listener.local_addr().unwrap().port();
        Self { port, requests, server: tokio::spawn(async { axum::serve(listener, app).await.unwrap() }) }
    }

    /// The group `g` of the subscription `s`, which pushes here. `more` goes into its `handler`.
    pub fn group(&self, more: &str) -> String {
        manifest::group("g", "s", &format!("handler: {{port: {}, {more}}}", self.port))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    /// Waits until it has had at least `count` requests, and gives them all.
    pub async fn await_requests(&self, count: usize) -> Vec<Request> {
        let what = format!("the handler has had {count} requests");
        eventually(&what, async || self.requests.lock().len(), |seen| *seen >= count).await;
        self.requests()
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.server.abort();
    }
}
