//! How long a quiet tenant's message waits for the scan of another tenant's backlog.

use std::time::Instant;

use millrace_client::{AttributesBuilder, Message, ReceiveOptions, Verdict};
use millrace_tests::{
    Api, Broker,
    manifest::{pair, subscription, topic},
};

pub async fn burst() {
    for count in [1, 100, 1000] {
        let subscriptions: String = (0..count).map(|n| subscription(&format!("s{n}"), "t", "")).collect();
        let broker = Broker::start(&(topic("t", "") + &subscriptions)).await;
        let start = Instant::now();
        flood(&broker, 400_000).await;
        await_quiet_tenant(&broker, &format!("s{}", count - 1)).await;
        let memory = broker.process.peak_memory() >> 20;
        println!("{count} subscriptions: {:.2?}, with at most {memory} MiB", start.elapsed());
    }
}

pub async fn restart() {
    let mut broker = Broker::start(&pair("", "")).await;
    flood(&broker, 5_000_000).await;
    for _ in 0..3 {
        broker.restart().await;
        let start = Instant::now();
        await_quiet_tenant(&broker, "s").await;
        println!("{:.2?} after the broker was ready", start.elapsed());
    }
}

async fn flood(broker: &Api, count: u64) {
    broker.cli(&format!("bench publish t --count {count} --tenants 1 --keys 1000000"), "").await.ok();
}

/// Publishes a message of another tenant, and works until that has come.
async fn await_quiet_tenant(broker: &Api, subscription: &str) {
    let (client, mut options) = (broker.client(), ReceiveOptions::default());
    let attributes = AttributesBuilder::default().with("tenant", "quiet").fill_in();
    client.topic("t").publish(Message::new(attributes, "").unwrap()).await.unwrap();
    let subscription = client.subscription(subscription);
    options.max = 2;
    loop {
        let leased = subscription.receive(&options).await.unwrap();
        let receipts: Vec<_> = leased.iter().map(|leased| leased.receipt).collect();
        subscription.settle(&receipts, &Verdict::Ack).await.unwrap();
        if leased.iter().any(|leased| leased.message.attributes().get("tenant") == Some("quiet")) {
            return;
        }
    }
}
