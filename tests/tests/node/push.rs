//! What a handler's answer does.

use std::time::Duration;

use axum::response::IntoResponse;
use http::StatusCode;
use millrace_tests::{
    Broker, Handler, PATIENCE, Request,
    manifest::{group, pair},
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};

const QUICK_RETRIES: &str = "retry: {maxAttempts: 3, backoff: 1ms, maxBackoff: 10ms}";

async fn pushing_to(handler: &Handler, subscription: &str, more: &str) -> Broker {
    Broker::start_with(&(pair("", subscription) + &handler.group(more)), &["--group", "g"]).await
}

fn attempts(handler: &Handler, id: &str) -> Vec<u32> {
    handler.requests().iter().filter(|request| request.header("ce-id") == id).map(Request::attempt).collect()
}

#[tokio::test]
async fn each_answer_has_its_effect() {
    let handler = Handler::answering(async |request: Request| match request.header("ce-id") {
        "fine" => StatusCode::OK.into_response(),
        "rejected" => StatusCode::UNPROCESSABLE_ENTITY.into_response(),
        "mended" if request.attempt() == 2 => StatusCode::ACCEPTED.into_response(),
        "slow" => std::future::pending().await,
        "unavailable" => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        "waits" => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    })
    .await;
    let broker = pushing_to(&handler, QUICK_RETRIES, "rejectOn: [422], timeout: 1s").await;
    broker.publish_keyed("t", "fine rejected mended slow unavailable waits broken").await;
    assert_eq!(broker.await_figure("s", "deadLetters", 4).await["backlog"], 1);
    for (id, expected) in [
        ("fine", &[1][..]),
        ("rejected", &[1]),
        ("mended", &[1, 2]),
        ("slow", &[1, 2, 3]),
        ("unavailable", &[1, 2, 3]),
        ("broken", &[1, 2, 3]),
    ] {
        assert_eq!(attempts(&handler, id), expected, "{id}");
    }
    let waits = attempts(&handler, "waits");
    assert!(waits.len() > 3 && waits.iter().all(|attempt| *attempt == 1), "{waits:?}");
}

#[tokio::test]
async fn a_handler_may_take_three_times_the_ack_deadline() {
    let handler = Handler::answering(async |_| tokio::time::sleep(Duration::from_secs(6)).await).await;
    let broker = pushing_to(&handler, &format!("ackDeadline: 2s, {QUICK_RETRIES}"), "").await;
    broker.publish_keyed("t", "a1").await;
    assert_eq!(broker.await_figure("s", "backlog", 0).await["deadLetters"], 0);
    assert_eq!(attempts(&handler, "a1"), [1]);
}

#[tokio::test]
async fn no_more_is_taken_than_the_handler_can_start() {
    let handler = Handler::answering(async |_| std::future::pending::<()>().await).await;
    let broker = pushing_to(&handler, "", "concurrency: 2").await;
    broker.publish_keyed("t", "a1 b1 c1 d1").await;
    handler.await_requests(2).await;
    assert_eq!(broker.drain("s", 2).await, ["c1", "d1"]);
}

#[tokio::test]
async fn a_slow_handler_with_one_slot_lets_no_lease_expire() {
    let handler = Handler::answering(async |request: Request| {
        tokio::time::sleep(Duration::from_millis(30)).await;
        if request.header("ce-id") == "50" { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }
    })
    .await;
    let broker = pushing_to(&handler, &format!("ackDeadline: 1s, {QUICK_RETRIES}"), "concurrency: 1").await;
    broker.publish("t", (0..100).map(|n| (n, json!({})))).await;
    assert_eq!(broker.await_figure("s", "backlog", 0).await["deadLetters"], 1);
    for n in 0..100 {
        assert_eq!(attempts(&handler, &n.to_string()), if n == 50 { &[1, 2, 3][..] } else { &[1] });
    }
}

#[tokio::test]
async fn a_megabyte_of_html_becomes_a_short_clean_reason() {
    let page = format!(
        "<html><style>p {{}}</style><h1>Out of\n kettles</h1>{}</html>",
        "<p>sorry</p>".repeat(90_000)
    );
    let handler =
        Handler::answering(move |_| std::future::ready((StatusCode::INTERNAL_SERVER_ERROR, page.clone())))
            .await;
    let broker = pushing_to(&handler, "retry: {maxAttempts: 1}", "").await;
    broker.publish_keyed("t", "a1").await;
    broker.await_figure("s", "deadLetters", 1).await;
    let letters = broker.get("/v1/subscriptions/s/dead-letters").await.json(200);
    let reason = letters["messages"][0]["reason"].as_str().unwrap();
    assert!(reason.starts_with("HTTP 500: Out of kettles sorry") && reason.len() < 256, "{reason}");
}

/// A port of this test's own, on which nothing listens yet.
fn reserved_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let manifests = pair("", "retry: {maxAttempts: 1}")
        + &group("g", "s", &format!("handler: {{port: {}}}", socket.local_addr().unwrap().port()));
    (socket, manifests)
}

#[tokio::test]
async fn an_app_that_listens_late_costs_no_attempt() {
    let (socket, manifests) = reserved_port();
    let broker = Broker::start_with(&manifests, &["--group", "g"]).await;
    // So that a lease, if one were taken, would expire meanwhile.
    broker.apply(&pair("", "ackDeadline: 2s, retry: {maxAttempts: 1}")).await;
    broker.publish_keyed("t", "a1 a2 b1").await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let status = broker.subscription("s").await;
    assert_eq!([&status["backlog"], &status["inFlight"]], [3, 0]);

    let handler = Handler::on(socket.listen(16).unwrap(), async |_| ());
    assert_eq!(broker.await_figure("s", "backlog", 0).await["deadLetters"], 0);
    assert_eq!(handler.requests().iter().map(Request::attempt).collect::<Vec<_>>(), [1; 3]);
}

/// The app drops a connection that has been idle for two seconds just as the next request arrives on
/// it, which is the worst that a keep-alive timeout can do.
#[tokio::test]
async fn an_app_that_closes_idle_connections_fails_no_attempt() {
    const IDLE: Duration = Duration::from_secs(2);
    let (socket, manifests) = reserved_port();
    let listener = socket.listen(16).unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut request, mut answered) = (Vec::new(), None::<std::time::Instant>);
                while stream.read_buf(&mut request).await.is_ok_and(|read| read > 0)
                    && answered.is_none_or(|at| at.elapsed() < IDLE)
                {
                    if request.ends_with(b"\"") && request.contains(&b'\n') {
                        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
                        (request, answered) = (Vec::new(), Some(std::time::Instant::now()));
                    }
                }
            });
        }
    });
    let broker = Broker::start_with(&manifests, &["--group", "g"]).await;
    for word in ["a1", "a2", "a3"] {
        broker.publish_keyed("t", word).await;
        assert_eq!(broker.await_figure("s", "backlog", 0).await["deadLetters"], 0);
        tokio::time::sleep(IDLE).await;
    }
}

#[tokio::test]
async fn a_long_poll_is_answered_when_its_server_stops() {
    let mut broker = Broker::start(&pair("", "")).await;
    let api = (*broker).clone();
    let stop = async {
        broker.assert_offers_nothing("s").await;
        broker.process.terminate().await
    };
    let (messages, page, status) =
        tokio::join!(api.receive("s", json!({"wait": "50s"})), api.read("t", "wait=50s"), stop);
    assert!(messages.is_empty() && page["caughtUp"] == true && status.success());
}

/// The app hears that its pod is stopping well before the sidecar does.
#[tokio::test]
async fn an_app_that_stops_ahead_of_its_sidecar_costs_no_attempt() {
    let (socket, manifests) = reserved_port();
    let (listener, broker) = (socket.listen(16).unwrap(), Broker::start(&manifests).await);
    let (mut sidecar, api) = broker.sidecar(&["--group", "g"]).await;
    broker.publish_keyed("t", "a1").await;
    let mut request = loop {
        let (mut stream, _) = listener.accept().await.unwrap();
        if stream.read_u8().await.is_ok() {
            break stream;
        }
    };
    drop(listener);
    request.shutdown().await.unwrap();
    // The sidecar closes or resets its end once it has seen the request break.
    let mut rest = Vec::new();
    let closed = tokio::time::timeout(PATIENCE, request.read_to_end(&mut rest)).await;
    assert!(closed.is_ok(), "the sidecar has not noticed the broken request");
    // Longer than the sidecar waits for a drain while the app's port is open.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let status = broker.subscription("s").await;
    assert_eq!([&status["inFlight"], &status["deadLetters"]], [1, 0], "it was settled before the drain");
    api.post("/drain").send().await.unwrap().error_for_status().unwrap();
    assert!(sidecar.terminate().await.success());
    assert_eq!(broker.take("s", 1).await[0]["attempt"], 1);
}

#[tokio::test]
async fn a_retry_after_of_nothing_still_waits_for_the_backoff() {
    let handler =
        Handler::answering(async |_| (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "0")])).await;
    let broker = pushing_to(&handler, "retry: {backoff: 300ms}", "").await;
    let start = std::time::Instant::now();
    broker.publish_keyed("t", "a1").await;
    assert_eq!(handler.await_requests(3).await[2].attempt(), 1);
    assert!(start.elapsed() >= Duration::from_millis(598));
}

#[tokio::test]
async fn under_keep_retrying_a_status_to_reject_on_is_a_failed_attempt() {
    let handler = Handler::answering(async |_| StatusCode::UNPROCESSABLE_ENTITY).await;
    let terms = "retry: {maxAttempts: 1, backoff: 1ms, onExhausted: KeepRetrying}";
    let broker = pushing_to(&handler, terms, "rejectOn: [422]").await;
    broker.publish_keyed("t", "a1").await;
    assert_eq!(handler.await_requests(3).await[2].attempt(), 3);
}

#[tokio::test]
async fn a_connection_that_breaks_is_a_failed_attempt() {
    let (socket, manifests) = reserved_port();
    let listener = socket.listen(16).unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let _ = stream.read_u8().await;
        }
    });
    let broker = Broker::start_with(&manifests, &["--group", "g"]).await;
    broker.publish_keyed("t", "a1").await;
    assert_eq!(broker.await_figure("s", "deadLetters", 1).await["backlog"], 0);
}
