//! Nobody waits behind somebody else. `make measure NAME=isolation` has these at a million.

use millrace_tests::{Broker, manifest::pair, texts};
use serde_json::json;

/// More than a line may hold in the least memory, so that it spills.
const FLOOD: u64 = 200_000;

#[tokio::test]
async fn a_key_that_is_never_answered_holds_up_no_other() {
    let mut broker = Broker::start_with(&pair("", "ackDeadline: 1h"), &["--memory", "64Mi"]).await;
    broker.publish_keyed("t", "a0").await;
    broker.take("s", 1).await;
    broker.fill_with("t", FLOOD, 1, |_, attributes| attributes.with("partitionkey", "a")).await;
    broker.publish_keyed("t", "b1").await;
    assert_eq!(broker.drain("s", 1).await, ["b1"]);

    broker.restart().await;
    broker.publish_keyed("t", "b2").await;
    assert_eq!(broker.drain("s", 1).await, ["b2"]);
    assert_eq!(broker.subscription("s").await["backlog"], FLOOD + 1);
}

#[tokio::test]
async fn a_quiet_tenant_is_next_and_the_noisy_one_loses_nothing() {
    let broker = Broker::start_with(&pair("", ""), &["--memory", "64Mi"]).await;
    broker
        .fill_with("t", FLOOD, 1, |n, attributes| {
            attributes.with("tenant", "noisy").with("partitionkey", &n.to_string())
        })
        .await;
    broker.publish("t", [("hello", json!({"tenant": "quiet"}))]).await;
    let look = async || broker.subscription("s").await["tenants"].take();
    let tenants = json!([{"tenant": "noisy", "backlog": FLOOD}, {"tenant": "quiet", "backlog": 1}]);
    millrace_tests::eventually("the scan has seen both", look, |seen| *seen == tenants).await;
    let first = broker.take("s", 2).await;
    assert_eq!(texts(&first[1..]), ["hello"]);
    broker.settle("s", "ack", &first).await;
    broker.discard("s", FLOOD - 1).await;
    assert_eq!(broker.subscription("s").await["backlog"], 0);
}

#[tokio::test]
async fn a_tenant_at_its_limit_holds_up_no_other_and_a_pause_holds_up_all() {
    let terms = "delivery: Competing, limits: {inFlightPerTenant: 2}";
    let broker = Broker::start(&pair("partitions: 3", terms)).await;
    broker.publish("t", (0..9).map(|n| (format!("a{n}"), json!({"tenant": "acme"})))).await;
    let held = broker.take("s", 2).await;
    broker.assert_offers_nothing("s").await;
    broker.publish("t", [("g1", json!({"tenant": "globex"}))]).await;
    assert_eq!(broker.drain("s", 1).await, ["g1"]);

    broker.apply(&pair("partitions: 3", &format!("{terms}, paused: true"))).await;
    broker.settle("s", "ack", &held).await;
    broker.assert_offers_nothing("s").await;
    broker.apply(&pair("partitions: 3", "delivery: Competing")).await;
    assert_eq!(broker.take("s", 7).await.len(), 7);
}

#[tokio::test]
async fn thousands_of_tenants_each_get_their_own_messages_in_order() {
    const TENANTS: u64 = 5000;
    let broker = Broker::start(&pair("", "")).await;
    // Two of a tenant in a row, so that one round's chunks hold messages of the next.
    let tenant = |number: u64| number / 2 % TENANTS;
    let attributes = |number: u64, attributes: millrace_client::AttributesBuilder| {
        attributes.with("tenant", &tenant(number).to_string()).with("subject", &number.to_string())
    };
    broker.fill_with("t", 4 * TENANTS, 16, attributes).await;
    let (subscription, mut options) =
        (broker.client().subscription("s"), millrace_client::ReceiveOptions::default());
    (options.max, options.wait) = (500, millrace_tests::PATIENCE);
    let mut got = std::collections::BTreeMap::<u64, Vec<u64>>::new();
    while got.values().map(Vec::len).sum::<usize>() < 4 * TENANTS as usize {
        for leased in subscription.receive(&options).await.unwrap() {
            let number: u64 = leased.message.attributes().get("subject").unwrap().parse().unwrap();
            assert_eq!(number, leased.receipt.offset.0);
            got.entry(tenant(number)).or_default().push(number);
        }
    }
    assert!(got.values().all(|numbers| numbers.len() == 4 && numbers.is_sorted()));
}
