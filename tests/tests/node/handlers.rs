//! Handlers on Python's and Node's own HTTP servers. Their sources are in `handlers/`.

use millrace_tests::{
    Broker, Process, eventually,
    manifest::{group, pair},
    repository, skip,
};
use serde_json::{Value, json};
use tokio::process::Command;

const ONE_ATTEMPT: &str = "retry: {maxAttempts: 1}";

/// A server, and a broker that pushes the topic `t` to it.
struct App {
    server: Process,
    broker: Broker,
}

impl App {
    async fn python(version: &str, subscription: &str, handler: &str) -> Self {
        let mut command = Command::new("python3");
        command.args(["-c", include_str!("handlers/server.py"), version]);
        Self::start(&mut command, subscription, handler).await
    }

    async fn node(subscription: &str, handler: &str) -> Option<Self> {
        let mut command = node(include_str!("handlers/server.js")).await?;
        Some(Self::start(&mut command, subscription, handler).await)
    }

    /// Python's server in both of its HTTP versions, and Node's.
    async fn all(subscription: &str, handler: &str) -> Vec<Self> {
        let mut apps = Vec::from_iter(Self::node(subscription, handler).await);
        for version in ["HTTP/1.0", "HTTP/1.1"] {
            apps.push(Self::python(version, subscription, handler).await);
        }
        apps
    }

    async fn start(command: &mut Command, subscription: &str, handler: &str) -> Self {
        let server = Process::spawn_logging_anywhere(command);
        let port = await_lines(&server, "port ", 1).await.remove(0);
        let manifests = pair("maxMessageBytes: 8Mi", subscription)
            + &group("g", "s", &format!("handler: {{port: {port}, {handler}}}"));
        Self { server, broker: Broker::start_with(&manifests, &["--group", "g"]).await }
    }

    /// Publishes one event of each type, all of one key. The ids count from 0.
    async fn publish(&self, types: &[&str]) {
        let events = types.iter().map(|kind| json!({"type": kind, "partitionkey": "k"}));
        self.broker.publish("t", events.enumerate()).await;
    }

    /// Waits until every message is settled, and gives the dead letters' reasons.
    async fn reasons(&self) -> Vec<String> {
        self.broker.await_figure("s", "backlog", 0).await;
        let letters = self.broker.get("/v1/subscriptions/s/dead-letters").await.json(200);
        let letters = letters["messages"].as_array().unwrap();
        letters.iter().map(|letter| letter["reason"].as_str().unwrap().to_owned()).collect()
    }

    /// There is one dead letter for each of `parts`, with that in its reason.
    async fn assert_reasons(&self, parts: &[&str]) {
        let reasons = self.reasons().await;
        assert_eq!(reasons.len(), parts.len(), "{reasons:#?}");
        for part in parts {
            assert!(reasons.iter().any(|reason| reason.contains(part)), "no {part:?} in {reasons:#?}");
        }
    }

    async fn assert_all_acked(&self) {
        assert_eq!(self.reasons().await, [""; 0]);
    }
}

/// The command that runs `source`, if Node is installed.
pub async fn node(source: &str) -> Option<Command> {
    if Command::new("node").arg("--version").output().await.is_err() {
        skip("node is not installed");
        return None;
    }
    let mut command = Command::new("node");
    command.args(["-e", source]);
    Some(command)
}

/// Waits until `process` has printed `count` lines that start with `prefix`, and gives the rest of each.
pub async fn await_lines(process: &Process, prefix: &str, count: usize) -> Vec<String> {
    let look = async || {
        let log = process.log();
        let whole = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        whole.filter_map(|line| line.strip_prefix(prefix)).map(str::to_owned).collect::<Vec<_>>()
    };
    eventually(&format!("{count} lines start with {prefix:?}"), look, |lines| lines.len() >= count).await
}

#[tokio::test]
async fn success_without_reading_a_large_message_is_an_ack() {
    for app in App::all(ONE_ATTEMPT, "concurrency: 2").await {
        app.broker.fill_with("t", 10, 6_000_000, |_, attributes| attributes.with("type", "unread")).await;
        app.assert_all_acked().await;
    }
}

#[tokio::test]
async fn a_handler_that_answers_first_can_still_read_the_whole_message() {
    let Some(app) = App::node(ONE_ATTEMPT, "").await else { return };
    app.broker.fill_with("t", 2, 6_000_000, |_, attributes| attributes.with("type", "reads_late")).await;
    assert_eq!(await_lines(&app.server, "read ", 2).await, ["6000000"; 2]);
    app.assert_all_acked().await;
}

#[tokio::test]
async fn a_keys_next_message_waits_for_the_end_of_a_streamed_answer() {
    for app in App::all(ONE_ATTEMPT, "").await {
        app.publish(&["streams", "streams"]).await;
        assert_eq!(await_lines(&app.server, "work ", 4).await, ["begins 0", "ends 0", "begins 1", "ends 1"]);
        app.assert_all_acked().await;
    }
}

#[tokio::test]
async fn a_success_whose_body_breaks_off_is_a_failed_attempt() {
    for app in App::all(ONE_ATTEMPT, "").await {
        app.publish(&["breaks"]).await;
        app.assert_reasons(&["the answer broke off after its status 200"]).await;
    }
}

#[tokio::test]
async fn a_success_whose_body_outlasts_the_timeout_is_a_failed_attempt() {
    for app in App::all(ONE_ATTEMPT, "timeout: 2s").await {
        app.publish(&["stalls"]).await;
        app.assert_reasons(&["began with status 200 but did not end within the timeout of 2s"]).await;
    }
}

/// An event has the fields `specversion`, `id`, `source`, `type` and `data`, and those of `attributes`.
async fn assert_arrives_structured(app: &App, attributes: Value) {
    let fields = 5 + attributes.as_object().unwrap().keys().filter(|name| *name != "type").count();
    app.broker.publish("t", [("a", attributes)]).await;
    app.assert_all_acked().await;
    assert_eq!(await_lines(&app.server, "attempt ", 1).await, [format!("1 has {fields} fields")]);
}

#[tokio::test]
async fn attributes_too_large_for_the_servers_headers_arrive_in_structured_mode() {
    for (name, handler) in [("note", ""), ("tracestate", ""), ("tracestate", "format: Structured")] {
        let Some(app) = App::node(ONE_ATTEMPT, handler).await else { return };
        let attributes = json!({name: "x".repeat(12_000), "datacontenttype": "application/json"});
        assert_arrives_structured(&app, attributes).await;
    }
}

#[tokio::test]
async fn attributes_too_many_for_the_servers_headers_arrive_in_structured_mode() {
    let app = App::python("HTTP/1.1", ONE_ATTEMPT, "").await;
    let mut attributes = json!({"datacontenttype": "application/json"});
    for number in 0..150 {
        attributes[format!("a{number}")] = json!("x");
    }
    assert_arrives_structured(&app, attributes).await;
}

#[tokio::test]
async fn a_bad_request_is_sent_again_only_if_its_headers_were_large() {
    let app = App::python("HTTP/1.1", ONE_ATTEMPT, "").await;
    let large = json!({"type": "invalid", "note": "x".repeat(12_000), "datacontenttype": "application/json"});
    assert_arrives_structured(&app, large).await;
    app.publish(&["invalid"]).await;
    app.assert_reasons(&["HTTP 400: no such sku"]).await;
}

#[tokio::test]
async fn unusual_forms_of_success_are_acks() {
    let app = App::python("HTTP/1.1", ONE_ATTEMPT, "").await;
    app.publish(&["folds", "stray", "stray", "folds"]).await;
    app.assert_all_acked().await;

    let Some(app) = App::node(ONE_ATTEMPT, "").await else { return };
    app.publish(&["hints", "cookies"]).await;
    app.assert_all_acked().await;
}

#[tokio::test]
async fn a_retry_after_in_an_obsolete_date_format_costs_no_attempt() {
    let app = App::python("HTTP/1.0", "retry: {maxAttempts: 3, backoff: 10ms, maxBackoff: 10ms}", "").await;
    app.publish(&["busy"]).await;
    assert_eq!(await_lines(&app.server, "attempt ", 3).await[..3], ["1"; 3]);
}

#[tokio::test]
async fn a_reason_names_the_cause() {
    let cases = [
        (
            "redirects",
            "HTTP 307: redirects are not followed, so check handler.path; POST /events; Location: /events/",
        ),
        ("method", "HTTP 405: POST /events; Allow: GET"),
        ("phrase", "HTTP 500: the database is down"),
        ("page", "Message: stock < 0 & falling"),
        ("brackets", "HTTP 500: <class 'KeyError'>"),
        ("gzip", "HTTP 500: out of kettles"),
        ("traceback", "HTTP 500: json.decoder.JSONDecodeError: Expecting"),
        ("problem", "HTTP 500: no such sku"),
        ("garbage", "the answer is not valid HTTP/1.1"),
    ];
    let app = App::python("HTTP/1.0", ONE_ATTEMPT, "path: /events").await;
    app.publish(&cases.map(|(kind, _)| kind)).await;
    app.assert_reasons(&cases.map(|(_, reason)| reason)).await;
    let log = app.broker.process.log();
    assert!(
        log.contains("HTTP 307") && !log.contains("Location") && !log.contains("database is down"),
        "{log}"
    );
}

#[tokio::test]
async fn a_handler_past_its_timeout_is_disconnected_and_may_overlap_as_the_manual_says() {
    let app = App::python("HTTP/1.1", "retry: {maxAttempts: 2, backoff: 1ms}", "timeout: 1s").await;
    app.publish(&["overruns"]).await;
    assert_eq!(
        await_lines(&app.server, "overrun ", 2).await,
        ["sees its connection closed", "is still working"]
    );
    app.assert_reasons(&["no answer within the timeout of 1s; the handler may still be working"]).await;

    let page = |name: &str| std::fs::read_to_string(repository().join("docs").join(name)).unwrap();
    assert!(
        page("reference/sidecar.md").contains("### Timeouts")
            && page("guarantees.md").contains("sidecar.md#timeouts")
    );
}
