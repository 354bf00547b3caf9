//! The metrics of the API and of push delivery. No label has anything that a caller can choose.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{MatchedPath, Request},
    http::{Method, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use millrace_api::proto::METHODS;
use millrace_client::Verdict;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Label = (&'static str, String);

/// A cheap handle.
#[derive(Clone)]
pub struct Metrics(Arc<Inner>);

struct Inner {
    registry: Registry,
    requests: Timed,
    handlers: Timed,
}

/// Counts by two labels, and times by the first.
struct Timed {
    counts: Family<[Label; 2], Counter>,
    times: Family<[Label; 1], Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("millrace");
        let mut timed = |count: [&str; 2], time: [&str; 2]| {
            // From 0.25 ms to a minute.
            let times = Family::new_with_constructor(
                (|| Histogram::new(exponential_buckets(0.000_25, 2.0, 19))) as fn() -> _,
            );
            let timed = Timed { counts: Family::default(), times };
            registry.register(count[0], count[1], timed.counts.clone());
            registry.register(time[0], time[1], timed.times.clone());
            timed
        };
        let requests = timed(
            ["requests", "Requests that were answered"],
            ["request_duration_seconds", "Until the answer began, waits for messages included"],
        );
        let handlers = timed(
            ["handled_messages", "Messages that were pushed"],
            ["handler_duration_seconds", "Until the handler had answered"],
        );
        Self(Arc::new(Inner { registry, requests, handlers }))
    }
}

impl Metrics {
    pub(crate) fn count_request(&self, route: String, status: u16, took: Duration) {
        let route = ("route", route);
        self.0.requests.count([route.clone(), ("status", status.to_string())], 1);
        self.0.requests.time(route, took);
    }

    /// One request to a handler, with the verdict on each of its messages.
    pub(crate) fn count_handled(&self, group: &str, verdicts: &[Verdict], took: Duration) {
        for same in verdicts.chunk_by(|a, b| verdict_label(a) == verdict_label(b)) {
            self.count_pushed(group, verdict_label(&same[0]), same.len());
        }
        self.0.handlers.time(("group", group.to_owned()), took);
    }

    /// One request to a handler, whose messages are to be tried again in smaller batches.
    pub(crate) fn count_split(&self, group: &str, messages: usize, took: Duration) {
        self.count_pushed(group, "split", messages);
        self.0.handlers.time(("group", group.to_owned()), took);
    }

    fn count_pushed(&self, group: &str, verdict: &str, messages: usize) {
        self.0
            .handlers
            .count([("group", group.to_owned()), ("verdict", verdict.to_owned())], messages as u64);
    }

    /// Together with those of a `broker`.
    pub(crate) fn render(&self, broker: Option<Registry>) -> Response {
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = broker.map(|registry| text::encode_registry(&mut page, &registry));
        let _ = text::encode(&mut page, &self.0.registry);
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page).into_response()
    }
}

impl Timed {
    fn count(&self, labels: [Label; 2], count: u64) {
        self.counts.get_or_create(&labels).inc_by(count);
    }

    fn time(&self, label: Label, took: Duration) {
        self.times.get_or_create(&[label]).observe(took.as_secs_f64());
    }
}

fn verdict_label(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Ack => "ack",
        Verdict::Nack { .. } => "nack",
        Verdict::Reject { .. } => "reject",
        _ => "release",
    }
}

/// A gRPC call's path, or the method and the pattern of an HTTP route.
pub fn route(request: &Request) -> String {
    let (method, path) = (request.method(), request.uri().path());
    match request.extensions().get::<MatchedPath>().map(MatchedPath::as_str) {
        _ if METHODS.contains(&path) => path.to_owned(),
        Some(pattern) if [Method::GET, Method::POST].contains(method) => {
            format!("{method} {}", pattern.replace("/namespaces/{namespace}", ""))
        }
        _ => "other".to_owned(),
    }
}
