//! What it costs to list, skip and forget tenants, and to search a topic.

use std::time::{Duration, Instant};

use millrace_tests::{
    Broker,
    manifest::{pair, subscription, topic},
};
use serde_json::json;

const MILLION: u64 = 1_000_000;

pub async fn tenants() {
    list().await;
    skip_and_search().await;
    forget().await;
}

async fn start(manifests: &str) -> Broker {
    Broker::start_with(manifests, &["--memory", "512Mi"]).await
}

async fn timed<T>(work: impl Future<Output = T>) -> Duration {
    let start = Instant::now();
    work.await;
    start.elapsed()
}

async fn list() {
    let broker = start(&pair("", "delivery: Competing")).await;
    broker
        .fill_with("t", MILLION, 128, |n, attributes| attributes.with("tenant", &(n % 100_000).to_string()))
        .await;
    for dead_letters in [0, 200_000] {
        for _ in 0..dead_letters / 10_000 {
            broker.settle("s", "reject", &broker.take("s", 10_000).await).await;
        }
        assert!(broker.ask("s", "tenants").await["unlisted"].is_null());
        let mut times = Vec::new();
        for _ in 0..9 {
            times.push(timed(broker.ask("s", "tenants")).await);
        }
        times.sort();
        println!(
            "a page of 100,000 tenants with {dead_letters} dead letters: {:.0?}, at most {:.0?}",
            times[4], times[8]
        );
    }
    println!("the summary of those: {:.1?}", timed(broker.ask("s", "dead-letters/summary")).await);
}

async fn skip_and_search() {
    let broker = start(&(pair("", "") + &topic("u", "") + &subscription("other", "u", ""))).await;
    broker
        .fill_with("t", 2 * MILLION, 128, |n, attributes| {
            attributes.with("tenant", ["a", "b"][n as usize % 2])
        })
        .await;
    let alone = round_trips(&broker, tokio::time::sleep(Duration::from_secs(3))).await;
    let search = async {
        for _ in 0..3 {
            println!("a search of 2,000,000: {:.1?}", timed(broker.cli("read t --id absent", "")).await);
        }
    };
    println!(
        "another topic's publish and delivery, p50 and p99: {alone:.1?}, and meanwhile {:.1?}",
        round_trips(&broker, search).await
    );
    let skip = async {
        assert_eq!(broker.call("s", "tenants/skip", json!({"tenant": "a"})).await["count"], MILLION)
    };
    println!(
        "skipping every second of those: {:.1?}, peak {} MiB",
        timed(skip).await,
        broker.process.peak_memory() >> 20
    );
}

/// The median and the 99th percentile of the time from a publish to its ack, while `meanwhile` runs.
async fn round_trips(broker: &Broker, meanwhile: impl Future) -> [Duration; 2] {
    let mut times = Vec::new();
    let probe = async {
        loop {
            times.push(
                timed(async { (broker.publish_keyed("u", "a").await, broker.drain("other", 1).await) }).await,
            );
        }
    };
    tokio::select! {
        _ = meanwhile => {}
        () = probe => {}
    }
    times.sort();
    [times[times.len() / 2], times[times.len() * 99 / 100]]
}

async fn forget() {
    let broker = start(&topic("t", "erasure: {subjectAttribute: id}")).await;
    broker.fill_with("t", MILLION, 16, |_, attributes| attributes.with("tenant", "a")).await;
    let forget = async { assert_eq!(broker.client().topic("t").forget_tenant("a").await.unwrap(), MILLION) };
    println!(
        "forgetting 1,000,000 subjects: {:.1?}, peak {} MiB",
        timed(forget).await,
        broker.process.peak_memory() >> 20
    );
}
