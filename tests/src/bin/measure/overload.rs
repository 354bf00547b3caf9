//! Ten times the load that a broker can take, and the largest publishes.

use std::{
    collections::{BTreeMap, HashSet},
    error::Error,
    time::{Duration, Instant},
};

use futures::future::join_all;
use millrace_client::{ReadFrom, ReadOptions};
use millrace_tests::{Broker, Cluster, eventually, manifest::topic};
use tokio::task::JoinSet;

const EVENTS: usize = 1000;
/// Past this, the sender itself would be the measurement.
const UNANSWERED: usize = 4000;

pub async fn overload() {
    let broker = Broker::start_with(&(topic("warm", "") + &topic("t", "")), &["--memory=512Mi"]).await;
    let event = |id: &str| {
        format!(r#"{{"specversion":"1.0","id":"{id}","source":"s","type":"t","data":"{}"}}"#, "x".repeat(126))
    };
    let rest = format!(",{}", event("rest")).repeat(EVENTS - 1);
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let send = |topic: &str, number: u64| {
        let request = http.post(format!("{}/v1/topics/{topic}/messages", broker.url));
        let request = request.header("content-type", "application/cloudevents-batch+json");
        let response = request.body(format!("[{}{rest}]", event(&number.to_string()))).send();
        async move {
            let answered = async {
                let response = response.await?;
                let status = response.status().as_u16();
                response.bytes().await.map(|_| status)
            };
            (number, answered.await.map_err(|error| cause(&error)))
        }
    };

    let start = Instant::now();
    let patiently = async |_| {
        let mut count = 0;
        while start.elapsed() < Duration::from_secs(5) {
            count += u32::from(send("warm", 0).await.1 == Ok(201));
        }
        count
    };
    let rate = f64::from(join_all((0..16).map(patiently)).await.into_iter().sum::<u32>())
        / start.elapsed().as_secs_f64();
    println!("sustainable: {rate:.0} batches of {EVENTS} a second");

    let (start, mut sent, mut under_way, mut answers) = (Instant::now(), 0, JoinSet::new(), Vec::new());
    while start.elapsed() < Duration::from_secs(60) {
        while (sent as f64) < 10.0 * rate * start.elapsed().as_secs_f64() && under_way.len() < UNANSWERED {
            sent += 1;
            under_way.spawn(send("t", sent));
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
        answers.extend(std::iter::from_fn(|| under_way.try_join_next()).map(Result::unwrap));
    }
    answers.extend(under_way.join_all().await);
    let mut statuses = BTreeMap::<_, u64>::new();
    answers.iter().for_each(|(_, status)| *statuses.entry(status).or_default() += 1);
    println!("offered {:.1} times that; by status or failure: {statuses:?}", sent as f64 / 60.0 / rate);
    println!("peak memory: {} MiB", broker.process.peak_memory() >> 20);

    // Its idle connections would leave the reader none.
    drop(http);
    let (topic, mut options, mut stored, mut total) =
        (broker.client().topic("t"), ReadOptions::default(), HashSet::new(), 0);
    eventually("the broker has room", async || topic.status().await, Result::is_ok).await.unwrap();
    options.limit = 10_000;
    loop {
        let page = topic.read(&options).await.unwrap();
        stored.extend(page.messages.iter().filter_map(|stored| stored.message.id().parse::<u64>().ok()));
        total += page.messages.len();
        if page.caught_up {
            break;
        }
        options.from = ReadFrom::Cursor(page.cursor);
    }
    let wrong = |status, present| {
        answers.iter().filter(|(n, s)| *s == Ok(status) && stored.contains(n) == present).count()
    };
    println!("confirmed and missing: {}; refused and stored: {}", wrong(201, false), wrong(429, true));
    assert_eq!((wrong(201, false), wrong(429, true), total), (0, 0, stored.len() * EVENTS));
}

/// Why a request got no answer, and whether it had a connection by then.
fn cause(error: &reqwest::Error) -> String {
    let root = std::iter::successors(Some(error as &dyn Error), |&error| error.source()).last().unwrap();
    format!("{}: {root}", if error.is_connect() { "connecting" } else { "connected" })
}

pub async fn large_calls() {
    let cases = [("256Mi", 1), ("256Mi", 4), ("256Mi", 8), ("256Mi", 16), ("256Mi", 31), ("512Mi", 31)];
    for (memory, mebibytes) in cases {
        let (one, three) = (peak_of(1, memory, mebibytes).await, peak_of(3, memory, mebibytes).await);
        println!(
            "calls of {mebibytes} MiB under {memory}: one broker has {one} MiB, one of three {three} MiB"
        );
    }
}

/// The most MiB that a broker has while six senders, with a key each, publish calls of so many `mebibytes`.
async fn peak_of(brokers: usize, memory: &str, mebibytes: usize) -> u64 {
    let arguments = format!("--memory {memory}");
    let manifest = topic("t", &format!("partitions: {brokers}"));
    let mut cluster = Cluster::plain(&vec![arguments.as_str(); brokers], &manifest).await;
    let data = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(1 << 20));
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let send = async |sender: usize| {
        let event = serde_json::json!({
            "specversion": "1.0", "id": "a", "source": "s", "type": "t", "partitionkey": sender.to_string(),
            "datacontenttype": "text/plain", "data": data,
        });
        let body = bytes::Bytes::from(serde_json::to_vec(&vec![event; mebibytes]).unwrap());
        let url = format!("{}/v1/topics/t/messages", cluster[sender % brokers].url);
        for _ in 0..100 / mebibytes {
            let publish = async || {
                let request = http.post(&url).header("content-type", "application/cloudevents-batch+json");
                request.body(body.clone()).send().await.map_or(0, |response| response.status().as_u16())
            };
            eventually("the call is confirmed", publish, |status| *status == 201).await;
        }
    };
    join_all((0..6).map(send)).await;
    cluster.nodes.iter_mut().map(|node| node.process().peak_memory() >> 20).max().unwrap()
}
