//! What delayed messages cost, and how late they come.

use std::time::{Duration, Instant, SystemTime};

use millrace_client::{AttributesBuilder, Message, ReceiveOptions, Time, Verdict};
use millrace_tests::{
    Api, Broker,
    manifest::{pair, subscription, topic},
};

const DELIVER_AT: &str = "millracedeliverat";

pub async fn waiting() {
    let manifests = pair("type: Queue", "");
    let mut empty = Broker::start_with(&manifests, &["--memory=512Mi"]).await;
    let mut full = Broker::start_with(&manifests, &["--memory=512Mi"]).await;
    let (start, tomorrow) = (Instant::now(), Time::now() + Duration::from_secs(86_400));
    let delayed = |number: u64, attributes: AttributesBuilder| {
        let due = tomorrow + Duration::from_millis(number);
        let (tenant, key) = (fastrand::u32(..10_000).to_string(), number.to_string());
        attributes.with(DELIVER_AT, &due.rfc3339()).with("tenant", &tenant).with("partitionkey", &key)
    };
    full.fill_with("t", 10_000_000, 128, delayed).await;
    println!("accepted in {:.0?}, with at most {} MiB", start.elapsed(), full.process.peak_memory() >> 20);
    for _ in 0..3 {
        for (name, broker) in [("none", &mut empty), ("10,000,000", &mut full)] {
            broker.process.terminate().await;
            let start = Instant::now();
            broker.restart().await;
            let ready = start.elapsed();
            let rate = async |command| {
                broker.cli(command, "").await.json()["messagesPerSecond"].as_f64().unwrap() as u64
            };
            let published = rate("bench publish t --count 1000000 -o json").await;
            let drained = rate("bench consume s --count 1000000 -o json").await;
            let memory = broker.process.peak_memory() >> 20;
            println!(
                "{name} waiting: ready in {ready:.2?}, publishes {published} and drains {drained} a second, {memory} MiB"
            );
        }
    }
    assert_eq!(full.topic("t").await["delayed"], 10_000_000);
}

pub async fn lateness() {
    let broker = Broker::start(&pair("type: Queue", "")).await;
    let first = Time::now() + Duration::from_secs(5);
    let steady = |number: u64, attributes: AttributesBuilder| {
        let due = first + Duration::from_millis(number);
        attributes.with(DELIVER_AT, &due.rfc3339()).with("tenant", &(number % 100).to_string())
    };
    broker.fill_with("t", 20_000, 128, steady).await;
    let late = receive(&broker, 20_000).await;
    println!(
        "1,000 a second: {:.1?} at least, {:.1?} at p50, {:.1?} at p99",
        late[0], late[10_000], late[19_800]
    );

    let quiet = subscription("s", "t", r#"filter: {expression: 'event.tenant == "quiet"'}"#);
    let broker = Broker::start(&(topic("t", "") + &quiet)).await;
    let instant = Time::now() + Duration::from_secs(45);
    let due = instant.rfc3339();
    broker
        .fill_with("t", 1_000_000, 128, |_, attributes| {
            attributes.with(DELIVER_AT, &due).with("tenant", "noisy")
        })
        .await;
    let other = |number: u64| {
        let due = instant + Duration::from_millis(250 * number);
        Message::new(
            AttributesBuilder::default().with(DELIVER_AT, &due.rfc3339()).with("tenant", "quiet").fill_in(),
            "",
        )
        .unwrap()
    };
    broker
        .client()
        .topic("t")
        .send((0..20).map(other).collect())
        .await
        .unwrap()
        .await
        .into_iter()
        .for_each(|result| _ = result.unwrap());
    assert!(Time::now() < instant, "publishing took too long");
    let late = receive(&broker, 20).await;
    while broker.topic("t").await["delayed"] != 0 {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    println!("beside 1,000,000, which took {:.1?}: {:.1?} at most", Time::now().since(instant), late[19]);
}

/// How late each of `count` messages reaches a worker, in order. Panics if one is early.
async fn receive(broker: &Api, count: usize) -> Vec<Duration> {
    let (subscription, mut options, mut late) =
        (broker.client().subscription("s"), ReceiveOptions::default(), Vec::new());
    (options.max, options.wait) = (1000, Duration::from_secs(1));
    while late.len() < count {
        let leased = subscription.receive(&options).await.unwrap();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        for leased in &leased {
            let due = Duration::from_millis(leased.message.attributes().times().deliver_at.unwrap().0);
            late.push(now.checked_sub(due).expect("a message came early"));
        }
        subscription
            .settle(&Vec::from_iter(leased.iter().map(|leased| leased.receipt)), &Verdict::Ack)
            .await
            .unwrap();
    }
    late.sort();
    late
}
