//! Messages that expire.

use std::time::Duration;

use millrace_client::Time;
use millrace_tests::{
    Broker, eventually,
    manifest::{pair, subscription},
    texts,
};
use serde_json::{Value, json};

use crate::delays::{after, send};

async fn await_expiry(message: &Value) {
    let expiry = Time::from_rfc3339(message["event"]["millraceexpiresat"].as_str().unwrap()).unwrap();
    tokio::time::sleep(expiry.since(Time::now()) + Duration::from_millis(5)).await;
}

#[tokio::test]
async fn expired_messages_leave_a_queue_without_a_worker_and_are_counted() {
    let (broker, soon) = (Broker::start(&pair("type: Queue", "paused: true")).await, after(1000));
    broker
        .fill_with("t", 20_000, 16, |_, attributes| {
            attributes.with("millraceexpiresat", &soon).with("partitionkey", "a")
        })
        .await;
    send(&broker, "a-lasting", "ttl=1h").await.json(201);
    assert_eq!(broker.await_figure("s", "removed", 20_000).await["removedBy"]["expiry"], 20_000);
    eventually(
        "their space is free",
        async || broker.topic("t").await,
        |status| status["bytes"].as_u64() < Some(1000),
    )
    .await;
    broker.apply(&subscription("s", "t", "")).await;
    assert_eq!(broker.drain("s", 1).await, ["a-lasting"]);
}

#[tokio::test]
async fn a_message_that_expires_in_its_backoff_lets_its_key_go_on() {
    for delivery in ["Keyed", "Exclusive"] {
        let broker = Broker::start(&pair(
            "",
            &format!("delivery: {delivery}, retry: {{backoff: 1h, maxBackoff: 1h}}"),
        ))
        .await;
        send(&broker, "a1", "ttl=2s").await.json(201);
        let first = broker.take("s", 1).await;
        send(&broker, "a2", "").await.json(201);
        broker.settle("s", "nack", &first).await;
        assert_eq!(broker.drain("s", 1).await, ["a2"]);
        assert_eq!(broker.subscription("s").await["removedBy"]["expiry"], 1);
    }
}

#[tokio::test]
async fn a_message_that_is_out_may_finish_and_is_not_handed_out_again() {
    let broker = Broker::start(&pair("", "")).await;
    for word in ["a1", "b1"] {
        send(&broker, word, "ttl=2s").await.json(201);
    }
    let out = broker.take("s", 2).await;
    await_expiry(&out[1]).await;
    assert!(broker.settle("s", "ack", &out[..1]).await.is_empty());
    broker.settle("s", "release", &out[1..]).await;
    broker.assert_offers_nothing("s").await;
    assert_eq!(broker.await_figure("s", "backlog", 0).await["removed"], 1);
}

#[tokio::test]
async fn only_what_the_filter_matches_becomes_a_dead_letter_and_a_redriven_one_lasts() {
    let mut broker = Broker::start(&pair("", "onExpired: DeadLetter, filter: {types: [test]}")).await;
    let long_ago = "2020-01-01T00:00:00Z";
    broker
        .publish(
            "t",
            [
                ("matches", json!({"millraceexpiresat": long_ago})),
                ("other", json!({"millraceexpiresat": long_ago, "type": "other"})),
            ],
        )
        .await;
    broker.restart().await;
    assert_eq!(broker.await_figure("s", "deadLetters", 1).await["removed"], 0);
    assert_eq!(
        broker.get("/v1/subscriptions/s/dead-letters").await.json(200)["messages"][0]["reason"],
        "the message expired"
    );

    broker.call("s", "dead-letters/redrive", json!({"all": true})).await;
    let again = broker.take("s", 1).await;
    assert_eq!(
        (texts(&again), &again[0]["event"]["millraceexpiresat"]),
        (vec!["matches".into()], &Value::Null)
    );
}

#[tokio::test]
async fn a_seek_brings_back_nothing_that_has_expired_and_a_reader_still_gets_it() {
    let broker = Broker::start(&pair("", "")).await;
    send(&broker, "a1", "ttl=2s").await.json(201);
    send(&broker, "b1", "").await.json(201);
    let out = broker.take("s", 2).await;
    broker.settle("s", "ack", &out).await;
    await_expiry(&out[0]).await;
    broker.call("s", "seek", json!({"to": "earliest"})).await;
    assert_eq!(broker.drain("s", 1).await, ["b1"]);
    broker.await_figure("s", "removed", 1).await;
    assert_eq!(texts(broker.read("t", "").await["messages"].as_array().unwrap()), ["a1", "b1"]);
}
