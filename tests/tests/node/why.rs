//! Each answer to "why has this message not been handled?", against its real cause.

use millrace_tests::{
    Api, Broker, Reply, eventually, field,
    manifest::{group, pair, subscription, topic},
};
use serde_json::{Value, json};

/// The answer about `s`, which must have this state, and this text in its detail.
async fn expect(api: &Api, query: &str, state: &str, detail: &str) -> Value {
    let answer = api.ask("s", &format!("why?{query}")).await;
    assert!(
        answer["state"] == state && answer["detail"].as_str().unwrap().contains(detail),
        "{query}: {answer}"
    );
    answer
}

#[tokio::test]
async fn a_message_is_followed_from_its_publish_to_its_end() {
    let broker = Broker::start(&pair("partitions: 3", "retry: {backoff: 1h, maxBackoff: 1h}")).await;
    expect(&broker, "id=a1", "Unknown", "no such message").await;
    let stored = broker.publish_keyed("t", "a1 a2").await;
    let place = format!("partition={}&offset={}", stored[0]["partition"], stored[0]["offset"]);
    expect(&broker, "id=a1", "NoWorker", "no worker has asked").await;

    let leased = broker.take("s", 1).await;
    for query in ["id=a1", "key=a", &place] {
        assert_eq!(expect(&broker, query, "Out", "attempt 1").await["id"], "a1");
    }
    let behind = &expect(&broker, "id=a2", "BehindKey", "its key").await["behind"];
    assert_eq!(
        *behind,
        json!({"partition": stored[0]["partition"], "offset": stored[0]["offset"], "id": "a1"})
    );
    expect(&broker, "id=a1&tenant=other", "Unknown", "").await;

    broker.call("s", "nack", json!({"receipts": field(&leased, "receipt"), "reason": "no stock"})).await;
    let failing = expect(&broker, "key=a", "BackingOff", "no stock").await;
    broker.call("s", "failing/dead-letter", json!({"ids": [failing["failureId"]]})).await;
    let letter = expect(&broker, "id=a1", "DeadLetter", "no stock").await;
    assert_eq!(expect(&broker, &place, "DeadLetter", "").await, letter);
    assert_eq!(expect(&broker, "key=a", "Ready", "").await["id"], "a2");

    broker.call("s", "dead-letters/redrive", json!({"ids": [letter["failureId"]]})).await;
    assert_eq!(expect(&broker, "id=a1", "BehindKey", "").await["behind"]["id"], "a2");
    assert_eq!(broker.drain("s", 2).await, ["a2", "a1"]);
    for query in ["id=a1", "key=a", &place] {
        expect(&broker, query, "Settled", "acked").await;
    }
}

#[tokio::test]
async fn a_delay_a_filter_and_each_kind_of_pause_are_named() {
    let spec = "filter: {types: [test]}";
    let broker = Broker::start(&pair("", spec)).await;
    Reply::to(broker.post("/v1/topics/t/messages?deliverAt=+1h").header("ce-id", "later")).await.json(201);
    broker.publish("t", [("other", json!({"type": "other"})), ("own", json!({"tenant": "acme"}))]).await;
    expect(&broker, "id=later", "Delayed", "due at").await;
    expect(&broker, "id=other", "Filtered", "filter").await;
    broker.call("s", "tenants/pause", json!({"tenant": "acme"})).await;
    expect(&broker, "id=own", "Paused", "tenant").await;
    broker.apply(&subscription("s", "t", &format!("{spec}, paused: true"))).await;
    expect(&broker, "id=own", "Paused", "manifest").await;
}

#[tokio::test]
async fn each_limit_is_named() {
    for limit in ["inFlightPerTenant", "perSecond", "perTenantPerSecond"] {
        let broker = Broker::start(&pair("partitions: 2", &format!("limits: {{{limit}: 1}}"))).await;
        broker.publish("t", (0..100).map(|n| (n, json!({"partitionkey": n.to_string()})))).await;
        // A rate holds it back only for the second after a delivery.
        let look = async || {
            broker.receive("s", json!({"wait": "2s"})).await;
            broker.ask("s", "why?id=99").await
        };
        let answer = eventually("the limit is reached", look, |answer| answer["state"] == "Limited").await;
        assert!(answer["detail"].as_str().unwrap().contains(&format!("limits.{limit} ")), "{answer}");
    }
}

#[tokio::test]
async fn a_tier_without_workers_is_named_although_others_have_some() {
    let manifests = pair("tiers: [{name: gold, tenants: [acme]}]", "") + &group("gold", "s", "tier: gold");
    let broker = Broker::start(&manifests).await;
    broker.assert_offers_nothing("s").await;
    broker.publish("t", [("gold", json!({"tenant": "acme"})), ("plain", json!({}))]).await;
    broker.take("s", 1).await;
    expect(&broker, "id=gold", "NoWorker", "tier gold").await;
}

#[tokio::test]
async fn a_promoted_key_waits_for_its_message_in_the_former_partition() {
    let broker = Broker::start(&pair("", "")).await;
    let event = json!({"tenant": "acme", "partitionkey": "k"});
    broker.publish("t", [("old", event.clone())]).await;
    broker.take("s", 1).await;
    broker.apply(&topic("t", "tiers: [{name: gold, tenants: [acme], partitionsPerTenant: 1}]")).await;
    assert_eq!(broker.publish("t", [("new", event)]).await[0]["partition"], 1);
    broker.ask("s", "tenants").await;
    let answer = expect(&broker, "id=new", "BehindKey", "from partition 0").await;
    assert_eq!(answer["behind"], json!({"partition": 0, "offset": 0, "id": "old"}));
    assert_eq!(expect(&broker, "key=k", "Out", "").await["id"], "old");
}

#[tokio::test]
async fn in_the_logs_order_a_message_waits_for_any_before_it() {
    let broker = Broker::start(&pair("type: Queue", "delivery: Exclusive")).await;
    broker.publish_keyed("t", "a1 b1").await;
    let leased = broker.take("s", 1).await;
    assert_eq!(expect(&broker, "id=b1", "BehindKey", "log's order").await["behind"]["id"], "a1");
    broker.settle("s", "ack", &leased).await;
    expect(&broker, "partition=0&offset=0", "Settled", "no longer stored").await;
    expect(&broker, "partition=0&offset=2", "Unknown", "a Queue keeps no trace").await;

    let printed = broker.cli("why s b1", "").await.ok();
    assert!(printed.starts_with("Ready: ") && printed.contains("partition 0, offset 1"), "{printed}");
    for (query, cause) in [
        ("", "one of"),
        ("id=a&key=b", "one of"),
        ("offset=1", "both"),
        ("partition=9&offset=0", "no partition 9"),
    ] {
        broker.get(&format!("/v1/subscriptions/s/why?{query}")).await.is_problem(400, cause);
    }
}
