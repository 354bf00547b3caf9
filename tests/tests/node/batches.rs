//! Batches to a handler.

use std::{
    collections::BTreeMap,
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use millrace_tests::{
    Broker, Handler, Process, Request, eventually, manifest::pair, repository, sample, shop,
};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, process::Command};

const QUICK_RETRIES: &str = "retry: {maxAttempts: 2, backoff: 1ms, maxBackoff: 10ms}";
/// Only a full batch goes, so the tests know what is in each.
const FOUR: &str = "concurrency: 1, batch: {maxMessages: 4, maxWait: 1m}";

/// A broker with a backlog of `words`, and the sidecar that has then begun to push them.
async fn pushing(handler: &Handler, subscription: &str, more: &str, words: &str) -> (Broker, Process) {
    let broker = Broker::start(&(pair("partitions: 1", subscription) + &handler.group(more))).await;
    broker.publish_keyed("t", words).await;
    broker.await_figure("s", "backlog", words.split(' ').count() as u64).await;
    let (sidecar, _) = broker.sidecar(&["--group", "g"]).await;
    (broker, sidecar)
}

fn ids(request: &Request) -> Vec<String> {
    request.events().iter().map(|event| event["id"].as_str().unwrap().to_owned()).collect()
}

fn has(request: &Request, id: &str) -> bool {
    ids(request).iter().any(|other| other == id)
}

/// Each request as its ids, with a `'` for each earlier attempt.
fn seen(handler: &Handler) -> Vec<String> {
    let word = |event: &Value| {
        let earlier = event["millraceattempt"].as_u64().unwrap() as usize - 1;
        format!("{}{}", event["id"].as_str().unwrap(), "'".repeat(earlier))
    };
    let line = |request: &Request| request.events().iter().map(word).collect::<Vec<_>>().join(" ");
    handler.requests().iter().map(line).collect()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// A 207 that has an entry for each message for which `entry` gives one.
fn naming(request: &Request, entry: impl Fn(&str) -> Option<Value>) -> Response {
    let mut failed = Vec::new();
    for (index, id) in ids(request).iter().enumerate() {
        if let Some(mut entry) = entry(id) {
            entry["index"] = json!(index);
            failed.push(entry);
        }
    }
    (StatusCode::MULTI_STATUS, json!({"failed": failed}).to_string()).into_response()
}

/// A broker that pushes batches to the handler, with the tenant `a` paused. Its topic holds `words` such as `ax1`,
/// each with its first letter as its tenant and its first two as its key.
async fn pushing_with_a_paused(handler: &Handler, words: &str) -> Broker {
    let manifests = pair("partitions: 1", "") + &handler.group("batch: {maxMessages: 10}");
    let broker = Broker::start_with(&manifests, &["--group", "g"]).await;
    broker.call("s", "tenants/pause", json!({"tenant": "a"})).await;
    let event = |word: &str| json!({"tenant": &word[..1], "partitionkey": &word[..2]});
    broker.publish("t", words.split(' ').map(|word| (word, event(word)))).await;
    broker
}

/// The ids in all of the handler's requests, in the order in which they came.
fn handled(handler: &Handler) -> Vec<String> {
    handler.requests().iter().flat_map(ids).collect()
}

/// Waits until nothing is left, and gives each dead letter's id, attempts and reason.
async fn dead_letters(broker: &Broker) -> Vec<String> {
    broker.await_figure("s", "backlog", 0).await;
    let page = broker.get("/v1/subscriptions/s/dead-letters").await.json(200);
    let line = |letter: &Value| {
        let (id, reason) = (letter["event"]["id"].as_str().unwrap(), letter["reason"].as_str().unwrap());
        format!("{id} {} {reason}", letter["attempts"])
    };
    sorted(page["messages"].as_array().unwrap().iter().map(line).collect())
}

#[tokio::test]
async fn a_batch_is_cloudevents_with_the_facts_of_each_delivery() {
    let handler = Handler::acking().await;
    let manifests = pair("partitions: 1, entityStreams: true", "") + &handler.group("batch: {}");
    let broker = Broker::start_with(&manifests, &["--group", "g"]).await;
    broker.publish_keyed("t", "a").await;
    broker.await_figure("s", "backlog", 0).await;
    let request = handler.await_requests(1).await.remove(0);
    assert_eq!(request.header("content-type"), "application/cloudevents-batch+json");
    assert_eq!(request.header("millrace-subscription"), "s");
    let expected = json!({
        "specversion": "1.0", "id": "a", "source": "test", "type": "test", "partitionkey": "a",
        "datacontenttype": "application/json", "data": "a",
        "millracepartition": 0, "millraceoffset": "0", "millraceattempt": 1, "millraceversion": "1",
    });
    assert_eq!(request.events(), [expected]);
}

#[tokio::test]
async fn concurrency_counts_requests() {
    let handler = Handler::answering(async |_| std::future::pending::<()>().await).await;
    let more = "concurrency: 2, batch: {maxMessages: 3, maxWait: 1m}";
    let (broker, _sidecar) = pushing(&handler, "", more, "a b c d e f g h").await;
    handler.await_requests(2).await;
    assert_eq!(sorted(seen(&handler)), ["a b c", "d e f"]);
    assert_eq!(broker.drain("s", 2).await, ["g", "h"]);
}

#[tokio::test]
async fn a_body_has_at_most_four_mebibytes_unless_one_message_is_larger() {
    let handler = Handler::acking().await;
    let more = "batch: {maxMessages: 100, maxWait: 2s}";
    let broker =
        Broker::start(&(pair("partitions: 1, maxMessageBytes: 8Mi", "") + &handler.group(more))).await;
    // In base64, five of these fit, where seven would as they are stored.
    broker.fill("t", 12, 580_000).await;
    broker.fill("t", 1, 4_000_000).await;
    let _sidecar = broker.sidecar(&["--group", "g"]).await;
    broker.await_figure("s", "backlog", 0).await;
    let sizes: Vec<_> = handler.requests().iter().map(|one| (one.events().len(), one.body.len())).collect();
    assert_eq!(sizes.iter().map(|(count, _)| count).sum::<usize>(), 13);
    assert!(sizes.iter().all(|(count, bytes)| *count == 1 || *bytes <= 4 << 20), "{sizes:?}");
    assert!(sizes.iter().any(|(count, _)| *count == 5), "{sizes:?}");
    assert!(sizes.iter().any(|(_, bytes)| *bytes > 4 << 20), "{sizes:?}");
}

#[tokio::test]
async fn under_keyed_a_batch_has_one_message_of_a_key() {
    let handler = Handler::acking().await;
    let more = "batch: {maxMessages: 10}";
    let (broker, _sidecar) = pushing(&handler, "delivery: Keyed", more, "a1 a2 b1 a3 b2 c1").await;
    broker.await_figure("s", "backlog", 0).await;
    let mut by_key = BTreeMap::<String, Vec<String>>::new();
    for request in handler.requests() {
        let ids = sorted(ids(&request));
        assert!(ids.windows(2).all(|pair| pair[0][..1] != pair[1][..1]), "{ids:?}");
        ids.into_iter().for_each(|id| by_key.entry(id[..1].to_owned()).or_default().push(id));
    }
    assert_eq!(by_key.into_values().flatten().collect::<Vec<_>>(), ["a1", "a2", "a3", "b1", "b2", "c1"]);
    assert!(handler.requests().len() < 6);
}

#[tokio::test]
async fn a_paused_tenant_is_in_no_batch_until_it_resumes_in_key_order() {
    let handler = Handler::acking().await;
    let broker = pushing_with_a_paused(&handler, "ax1 ay1 bx1 ax2 by1 ay2 bx2 ax3").await;
    assert_eq!(broker.await_figure("s", "backlog", 5).await["inFlight"], 0);
    assert_eq!(sorted(handled(&handler)), ["bx1", "bx2", "by1"]);

    broker.call("s", "tenants/resume", json!({"tenant": "a"})).await;
    broker.await_figure("s", "backlog", 0).await;
    let mut resumed = handled(&handler).split_off(3);
    // The sort is stable, so each key's messages stay in the order in which they came.
    resumed.sort_by_key(|id| id[..2].to_owned());
    assert_eq!(resumed, ["ax1", "ax2", "ax3", "ay1", "ay2"]);
}

#[tokio::test]
async fn a_skipped_backlog_is_in_no_batch_and_is_counted() {
    let handler = Handler::acking().await;
    let broker = pushing_with_a_paused(&handler, "ax1 ay1 bx1 ax2").await;
    assert_eq!(broker.call("s", "tenants/skip", json!({"tenant": "a"})).await["count"], 3);
    broker.call("s", "tenants/resume", json!({"tenant": "a"})).await;
    broker.publish("t", [("ax3", json!({"tenant": "a", "partitionkey": "ax"}))]).await;
    let status = broker.await_figure("s", "backlog", 0).await;
    assert_eq!([&status["removed"], &status["removedBy"]["skip"]], [3, 3]);
    assert_eq!(sorted(handled(&handler)), ["ax3", "bx1"]);
}

#[tokio::test]
async fn a_207_fails_the_messages_that_it_names_and_they_return_alone() {
    let handler = Handler::answering(async |request: Request| {
        naming(&request, |id| match id {
            "b" => Some(json!({"reason": "secret\n\u{1b}sku"})),
            "c" => Some(json!({"reason": "secret", "reject": true})),
            "d" => Some(json!({})),
            _ => None,
        })
    })
    .await;
    let (broker, sidecar) = pushing(&handler, QUICK_RETRIES, FOUR, "a b c d").await;
    assert_eq!(
        dead_letters(&broker).await,
        ["b 2 HTTP 207: secret sku", "c 1 HTTP 207: secret", "d 2 HTTP 207: the handler gave no reason"]
    );
    assert_eq!(sorted(seen(&handler)), ["a b c d", "b'", "d'"]);
    assert!(sidecar.log().contains("HTTP 207") && !sidecar.log().contains("secret"));
}

#[tokio::test]
async fn a_207_may_name_ten_thousand_failures() {
    let handler = Handler::answering(async |request: Request| {
        naming(&request, |_| Some(json!({"reason": "x".repeat(100), "reject": true})))
    })
    .await;
    let more = "concurrency: 1, batch: {maxMessages: 10000, maxWait: 1m}";
    let broker = Broker::start(&(pair("partitions: 1", "") + &handler.group(more))).await;
    broker.fill("t", 10_000, 8).await;
    let _sidecar = broker.sidecar(&["--group", "g"]).await;
    broker.await_figure("s", "deadLetters", 10_000).await;
    assert_eq!(handler.requests().len(), 1);
}

#[tokio::test]
async fn a_malformed_207_acks_nothing() {
    let handler =
        Handler::answering(async |_| (StatusCode::MULTI_STATUS, r#"{"failed": [{"index": 9}]}"#)).await;
    let (broker, _sidecar) = pushing(&handler, "retry: {maxAttempts: 1}", FOUR, "a b c d").await;
    let letters = dead_letters(&broker).await;
    assert_eq!(letters.len(), 4);
    assert!(letters.iter().all(|letter| letter.ends_with("index 9 is outside a batch of 1")), "{letters:?}");
}

#[tokio::test]
async fn a_busy_handler_returns_all_uncharged() {
    for status in [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE] {
        let was_busy = Arc::new(AtomicBool::new(false));
        let handler = Handler::answering(move |_| {
            let status = if was_busy.swap(true, Relaxed) { StatusCode::OK } else { status };
            std::future::ready((status, [("retry-after", "0")]))
        })
        .await;
        let (broker, _sidecar) = pushing(&handler, QUICK_RETRIES, FOUR, "a b c d").await;
        assert_eq!(dead_letters(&broker).await, [""; 0]);
        let sizes: Vec<_> = handler.requests().iter().map(|request| request.events().len()).collect();
        assert_eq!(sizes, [4, 4]);
        assert!(!seen(&handler).concat().contains('\''));
    }
}

#[tokio::test]
async fn after_any_other_failure_only_the_message_that_fails_alone_is_charged() {
    let handler = Handler::answering(async |request: Request| {
        if has(&request, "c") { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }
    })
    .await;
    let manifests = pair("partitions: 1", QUICK_RETRIES) + &handler.group(FOUR);
    let broker = Broker::start_with(&manifests, &["--group", "g"]).await;
    broker.publish_keyed("t", "a b c d").await;
    broker.await_figure("s", "deadLetters", 1).await;
    assert_eq!(dead_letters(&broker).await, ["c 2 HTTP 500"]);
    assert_eq!(sorted(seen(&handler)), ["a b", "a b c d", "c", "c d", "c'", "d"]);
    let page = broker.get("/metrics").await.text;
    for (verdict, count) in [("ack", 3.0), ("nack", 2.0), ("split", 6.0)] {
        let series = format!("millrace_handled_messages_total{{group=\"g\",verdict=\"{verdict}\"}}");
        assert_eq!(sample(&page, &series), count, "{verdict}");
    }
    assert_eq!(sample(&page, "millrace_handler_duration_seconds_count"), 6.0);
}

#[tokio::test]
async fn only_a_message_that_is_alone_meets_reject_on() {
    let handler = Handler::answering(async |request: Request| {
        if has(&request, "b") { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK }
    })
    .await;
    let (broker, _sidecar) =
        pushing(&handler, QUICK_RETRIES, &format!("rejectOn: [422], {FOUR}"), "a b c d").await;
    assert_eq!(dead_letters(&broker).await, ["b 1 HTTP 422"]);
}

#[tokio::test]
async fn a_message_that_hangs_the_handler_sinks_no_other_while_they_outwait_the_ack_deadline() {
    let handler = Handler::answering(async |request: Request| {
        if has(&request, "a") {
            std::future::pending::<()>().await;
        }
    })
    .await;
    let subscription = "ackDeadline: 2s, retry: {maxAttempts: 1}";
    let (broker, _sidecar) =
        pushing(&handler, subscription, &format!("timeout: 1s, {FOUR}"), "a b c d").await;
    let letters = dead_letters(&broker).await;
    assert!(letters.len() == 1 && letters[0].starts_with("a 1 no answer within"), "{letters:?}");
    assert_eq!(seen(&handler), ["a b c d", "a b", "a", "b", "c d"]);
}

#[tokio::test]
async fn in_the_logs_order_what_follows_a_failure_goes_back_uncharged() {
    for delivery in ["Exclusive", "Partitioned"] {
        let handler = Handler::answering(async |request: Request| {
            let follows = has(&request, "b");
            naming(&request, |id| match id {
                "b" => Some(json!({"reason": "no"})),
                "d" if follows => Some(json!({"reject": true})),
                _ => None,
            })
        })
        .await;
        let subscription = format!("delivery: {delivery}, {QUICK_RETRIES}");
        let more = "batch: {maxMessages: 4, maxWait: 1m}";
        let (broker, _sidecar) = pushing(&handler, &subscription, more, "a b c d e f g").await;
        assert_eq!(dead_letters(&broker).await, ["b 2 HTTP 207: no"]);
        let seen = seen(&handler);
        assert_eq!(seen[..2], ["a b c d", "b'"]);
        assert_eq!(seen[2..].join(" "), "c d e f g");
    }
}

#[tokio::test]
async fn in_the_logs_order_halves_go_one_after_the_other() {
    let handler = Handler::answering(async |request: Request| {
        if has(&request, "c") { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK }
    })
    .await;
    let more = "rejectOn: [422], batch: {maxMessages: 4}";
    let (broker, _sidecar) = pushing(&handler, "delivery: Partitioned", more, "a b c d").await;
    assert_eq!(dead_letters(&broker).await, ["c 1 HTTP 422"]);
    assert_eq!(seen(&handler), ["a b c d", "a b", "c d", "c", "d"]);
}

#[tokio::test]
async fn an_expired_lease_charges_each_message_once() {
    let handler = Handler::answering(async |request: Request| {
        if request.events().len() > 1 {
            std::future::pending::<()>().await;
        }
    })
    .await;
    let subscription = format!("ackDeadline: 2s, {QUICK_RETRIES}");
    let (broker, mut sidecar) = pushing(&handler, &subscription, FOUR, "a b c d").await;
    handler.await_requests(1).await;
    sidecar.kill().await;
    let _next = broker.sidecar(&["--group", "g"]).await;
    assert_eq!(dead_letters(&broker).await, [""; 0]);
    assert_eq!(sorted(seen(&handler)), ["a b c d", "a'", "b'", "c'", "d'"]);
}

#[tokio::test]
async fn a_sidecar_that_stops_releases_the_batch_that_it_was_forming() {
    let handler = Handler::acking().await;
    let (broker, mut sidecar) = pushing(&handler, "ackDeadline: 1h", FOUR, "a b").await;
    broker.await_figure("s", "inFlight", 2).await;
    sidecar.terminate().await;
    let messages = broker.take("s", 2).await;
    assert!(messages.iter().all(|message| message["attempt"] == 1), "{messages:?}");
    assert!(handler.requests().is_empty());
}

#[tokio::test]
async fn the_manuals_handler_stores_the_good_rows_and_rejects_the_bad() {
    let page = fs::read_to_string(repository().join("docs/recipes/batches.md")).unwrap();
    let section = page.split_once("# Batches\n").unwrap().1;
    let block = |language: &str| {
        let rest = section.split_once(&format!("```{language}\n")).unwrap().1;
        rest.split_once("```").unwrap().0.to_owned()
    };
    // It keeps the port for the app, which may bind it too, since nothing listens.
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port().to_string();
    let topology = fs::read_to_string(shop("topology.yaml")).unwrap();
    let broker = Broker::start(&format!("{topology}---\n{}", block("yaml").replace("8080", &port))).await;
    let order = |number: u32| {
        let data = if number == 7 { json!({}) } else { json!({"total": number}) };
        (number, json!({"type": "order.placed", "data": data}))
    };
    broker.publish("orders", (0..250).map(order)).await;

    let folder = tempfile::tempdir().unwrap();
    let python = |program: &str| {
        let mut command = Command::new("python3");
        command.args(["-c", program]).current_dir(folder.path());
        command
    };
    let _app = Process::spawn_logging_anywhere(&mut python(&block("python").replace("8080", &port)));
    let _sidecar = broker.sidecar(&["--group", "reporting"]).await;
    let is_done = |status: &Value| status["backlog"] == 0 && status["deadLetters"] == 1;
    eventually("all are settled", async || broker.subscription("reporting").await, is_done).await;
    let count = "import sqlite3; print(*sqlite3.connect('orders.db').execute('SELECT count(*) FROM orders').fetchone())";
    assert_eq!(millrace_tests::run(&mut python(count), "").await.ok().trim(), "249");
}
