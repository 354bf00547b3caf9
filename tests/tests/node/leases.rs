//! Each way in which a lease ends.

use millrace_tests::{
    Broker, Reply, eventually, field,
    manifest::{pair, subscription},
    sample, texts,
};
use serde_json::json;

#[tokio::test]
async fn a_nack_costs_an_attempt_and_a_release_does_not() {
    let broker = Broker::start(&pair("", "retry: {backoff: 1ms}")).await;
    broker.publish_keyed("t", "a1").await;
    let mut attempts = Vec::new();
    for verb in ["release", "nack", "release", "nack", "ack"] {
        let messages = broker.take("s", 1).await;
        attempts.extend(field(&messages, "attempt"));
        assert!(broker.settle("s", verb, &messages).await.is_empty());
    }
    assert_eq!(attempts, [1, 1, 2, 2, 3]);
    assert_eq!(broker.subscription("s").await["backlog"], 0);
}

#[tokio::test]
async fn a_delay_holds_back_its_key_and_no_other() {
    let broker = Broker::start(&pair("", "")).await;
    broker.publish_keyed("t", "a1 a2").await;
    let receipts = field(&broker.take("s", 1).await, "receipt");
    broker.call("s", "nack", json!({"receipts": receipts, "delay": "1h"})).await;
    broker.publish_keyed("t", "b1").await;
    assert_eq!(broker.drain("s", 1).await, ["b1"]);
    broker.assert_offers_nothing("s").await;
}

#[tokio::test]
async fn an_expired_lease_goes_out_again_and_its_receipt_is_stale() {
    let broker = Broker::start(&pair("", "ackDeadline: 200ms, retry: {backoff: 1ms}")).await;
    broker.publish_keyed("t", "a1").await;
    let (first, second) = (broker.take("s", 1).await, broker.take("s", 1).await);
    assert_eq!((texts(&second), &second[0]["attempt"]), (texts(&first), &json!(2)));
    for verb in ["extend", "nack", "ack"] {
        assert_eq!(field(&first, "receipt"), broker.settle("s", verb, &first).await);
    }
    assert_eq!(broker.subscription("s").await["backlog"], 1);
}

#[tokio::test]
async fn an_extended_lease_outlasts_its_deadline() {
    let broker = Broker::start(&pair("", "ackDeadline: 2s, retry: {backoff: 1ms}")).await;
    broker.publish_keyed("t", "a1").await;
    let messages = broker.take("s", 1).await;
    for _ in 0..15 {
        broker.assert_offers_nothing("s").await;
        assert!(broker.settle("s", "extend", &messages).await.is_empty());
    }
    assert_eq!(broker.subscription("s").await["inFlight"], 1);
}

#[tokio::test]
async fn a_reject_or_the_last_attempt_dead_letters_and_frees_the_key() {
    let broker = Broker::start(&pair("", "retry: {maxAttempts: 2, backoff: 1ms}")).await;
    broker.publish_keyed("t", "a1 a2 a3").await;
    let mut seen = Vec::new();
    for verb in ["reject", "nack", "nack", "ack"] {
        let messages = broker.take("s", 1).await;
        seen.extend(texts(&messages));
        broker.settle("s", verb, &messages).await;
    }
    assert_eq!(seen, ["a1", "a2", "a2", "a3"]);
    let status = broker.subscription("s").await;
    assert_eq!([&status["backlog"], &status["deadLetters"]], [0, 2]);
}

#[tokio::test]
async fn a_receipt_is_good_for_its_own_subscription_only() {
    let broker = Broker::start(&(pair("", "") + &subscription("other", "t", ""))).await;
    broker.publish_keyed("t", "a1").await;
    let body = json!({"receipts": field(&broker.take("s", 1).await, "receipt")});
    Reply::to(broker.post("/v1/subscriptions/other/ack").json(&body))
        .await
        .is_problem(400, "another subscription");
    assert_eq!(broker.subscription("other").await["backlog"], 1);
}

#[tokio::test]
async fn leases_and_attempts_survive_a_restart() {
    let mut broker = Broker::start(&pair("", "retry: {backoff: 1ms}")).await;
    broker.publish_keyed("t", "a1 a2").await;
    broker.settle("s", "nack", &broker.take("s", 1).await).await;
    let held = broker.take("s", 1).await;
    broker.restart().await;
    broker.assert_offers_nothing("s").await;
    assert!(broker.settle("s", "nack", &held).await.is_empty());
    assert_eq!(field(&broker.take("s", 1).await, "attempt"), [3]);
}

#[tokio::test]
async fn a_message_comes_back_once_its_delay_is_over() {
    let broker = Broker::start(&pair("", "retry: {backoff: 1h, maxBackoff: 1h}")).await;
    broker.publish_keyed("t", "a1").await;
    let mut held = broker.take("s", 1).await;
    for (verb, attempt) in [("release", 1), ("nack", 2)] {
        let start = std::time::Instant::now();
        broker.call("s", verb, json!({"receipts": field(&held, "receipt"), "delay": "300ms"})).await;
        held = broker.take("s", 1).await;
        assert!(start.elapsed().as_millis() >= 299 && held[0]["attempt"] == attempt, "{held:?}");
    }
}

#[tokio::test]
async fn a_worker_that_waits_gets_a_message_with_the_sync_that_stores_it() {
    let broker = Broker::start(&pair("", "")).await;
    let syncs = async || sample(&broker.get("/metrics").await.text, "millrace_sync_duration_seconds_count");
    // Until the worker's call happens to arrive first, and the broker syncs nothing else meanwhile.
    let deliver = async || {
        let before = syncs().await;
        let publish = async {
            syncs().await;
            broker.publish_keyed("t", "a1").await
        };
        let (taken, _) = tokio::join!(broker.take("s", 1), publish);
        let spent = syncs().await - before;
        assert!(broker.settle("s", "ack", &taken).await.is_empty());
        spent
    };
    eventually("a delivery takes one sync", deliver, |spent| *spent == 1.0).await;
    assert_eq!(broker.subscription("s").await["backlog"], 0);
}
