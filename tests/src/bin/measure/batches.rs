//! What batches gain a handler.

use std::time::Instant;

use axum::{Router, serve::ListenerExt};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use millrace_tests::{
    Broker,
    manifest::{group, pair},
};
use serde::de::IgnoredAny;
use tokio::{net::TcpListener, sync::watch};

const MESSAGES: usize = 200_000;

pub async fn batches() {
    let (mut single, mut batched) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        single.push(rate("").await);
        batched.push(rate("batch: {maxMessages: 100}").await);
    }
    single.sort_unstable();
    batched.sort_unstable();
    println!("one message in a request: {single:?} a second");
    println!("batches of 100: {batched:?} a second");
    println!("ratio of the medians: {:.1}", batched[1] as f64 / single[1] as f64);
}

/// The messages a second that a sidecar pushes from a backlog, to a handler that only counts them.
async fn rate(handler: &str) -> u64 {
    let (counter, mut count) = watch::channel(0_usize);
    let handle = move |headers: HeaderMap, body: Bytes| {
        let is_single = headers.contains_key("ce-id");
        let messages =
            if is_single { 1 } else { serde_json::from_slice::<Vec<IgnoredAny>>(&body).unwrap().len() };
        counter.send_modify(|count| *count += messages);
        std::future::ready(StatusCode::NO_CONTENT)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let spec = format!("handler: {{port: {}, {handler}}}", listener.local_addr().unwrap().port());
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    let app: Router = Router::new().fallback(handle);
    let server = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });

    let broker = Broker::start(&(pair("", "") + &group("g", "s", &spec))).await;
    broker
        .fill_with("t", MESSAGES as u64, 128, |number, attributes| {
            attributes.with("partitionkey", &(number % 10_000).to_string())
        })
        .await;
    let _sidecar = broker.sidecar(&["--group", "g"]).await;
    let before = *count.wait_for(|count| *count > 0).await.unwrap();
    let start = Instant::now();
    let after = *count.wait_for(|count| *count >= MESSAGES).await.unwrap();
    server.abort();
    ((after - before) as f64 / start.elapsed().as_secs_f64()) as u64
}
