//! A real S3 server, behind a proxy that fails some requests.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::{
    Router,
    body::to_bytes,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, TryStreamExt, stream};
use millrace_tests::{
    Broker, free_address,
    manifest::pair,
    millrace, run,
    s3::{ACCESS_KEY, S3},
};
use object_store::ObjectStoreExt;

use super::number;

const STRAYS: usize = 1100;

/// Answers every fifth request with 503, and lets the first of each method time out. Returns its URL, and counts those.
async fn flaky_proxy(s3: &S3, timeouts: Arc<AtomicU64>) -> String {
    let (address, server, requests) = (free_address(), s3.address, Arc::new(AtomicU64::new(0)));
    let (http, seen) =
        (reqwest::Client::new(), Arc::new(parking_lot::Mutex::new(std::collections::HashSet::new())));
    let pass = async move |request: Request| -> Response {
        let (head, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        if requests.fetch_add(1, Relaxed) % 5 == 4 {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        } else if ["PUT", "GET"].contains(&head.method.as_str()) && seen.lock().insert(head.method.clone()) {
            timeouts.fetch_add(1, Relaxed);
            return std::future::pending().await;
        }
        let answer = http
            .request(head.method, format!("http://{server}{}", head.uri))
            .headers(head.headers)
            .body(body);
        let answer = answer.send().await.unwrap();
        (answer.status(), answer.headers().clone(), answer.bytes().await.unwrap()).into_response()
    };
    let listener = tokio::net::TcpListener::bind(address).await.unwrap();
    tokio::spawn(axum::serve(listener, Router::new().fallback(pass)).into_future());
    format!("http://{address}")
}

#[tokio::test(flavor = "multi_thread")]
async fn backups_work_on_s3_through_timeouts_503s_and_long_listings() {
    let (s3, timeouts) = (tokio::task::spawn_blocking(S3::start), Arc::new(AtomicU64::new(0)));
    let (broker, s3) = (Broker::start(&pair("erasure: {subjectAttribute: id}", "")).await, s3.await.unwrap());
    broker.fill("t", 200, 100_000).await;
    let proxy = flaky_proxy(&s3, timeouts.clone()).await;
    let cli = async |arguments: &str, more: &[(&str, &str)]| {
        let mut command = millrace();
        command
            .args(arguments.split(' '))
            .args(["--server", &broker.url, "-o", "json"])
            .envs(s3.environment());
        run(command.envs([("AWS_ENDPOINT", &*proxy), ("AWS_TIMEOUT", "3s")]).envs(more.to_vec()), "").await
    };
    // The keys' place has settings of its own: it is reached directly.
    let direct = format!("http://{}", s3.address);
    let keys = [("MILLRACE_KEYS_AWS_ENDPOINT", &*direct)];
    let create = "backup create --to s3://backups/shop --keys-to s3://backups/keys";
    let first = cli(create, &keys).await.json();
    assert_eq!(timeouts.load(Relaxed), 2);

    // These come first in the listing, so the real packs are on its second page.
    let folder = format!(
        "s3://backups/shop/{}/topics/{}/packs",
        first["cluster"].as_str().unwrap(),
        first["topics"][0]["id"]
    );
    let (store, folder) = object_store::parse_url_opts(&folder.parse().unwrap(), s3.environment()).unwrap();
    let strays = Vec::from_iter(
        (0..STRAYS).map(|number| object_store::path::Path::from(format!("{folder}/0-{number}"))),
    );
    let puts = stream::iter(&strays).map(|path| store.put(path, "".into()));
    puts.buffer_unordered(16).try_collect::<Vec<_>>().await.unwrap();
    let second = cli(create, &keys).await.json();
    assert!(number(&second, "newBytes") < number(&first, "newBytes") / 10, "{first} {second}");
    assert_eq!(cli("backup prune --from s3://backups/shop --keep 0s", &keys).await.json()["kept"], 1);
    assert!(store.list(Some(&folder)).count().await < 10);

    cli("backup verify --from s3://backups/shop --keys-from s3://backups/keys", &keys).await.ok();
    cli("restore --from s3://backups/shop --keys-from s3://backups/keys --topic default/t --as copy", &keys)
        .await
        .ok();
    assert_eq!(broker.stored("copy").await, (200, 20_000_000));

    let refused = cli(create, &[("AWS_SECRET_ACCESS_KEY", "wrong-secret\n")]).await;
    assert!(
        ![ACCESS_KEY, "wrong-secret"].iter().any(|secret| refused.stderr.contains(secret)),
        "{refused:?}"
    );
    refused.fails_with("SignatureDoesNotMatch");
}
