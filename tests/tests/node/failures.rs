//! Dead letters and failing messages.

use base64::{Engine, engine::general_purpose::STANDARD};
use millrace_tests::{
    Api, Broker, Reply, eventually, field,
    manifest::{pair, subscription},
    texts,
};
use serde_json::{Value, json};

async fn list(api: &Api, what: &str) -> Vec<Value> {
    api.get(&format!("/v1/subscriptions/s/{what}")).await.json(200)["messages"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_redriven_message_goes_to_the_back_of_its_key_for_its_subscription_alone() {
    let broker = Broker::start(&(pair("", "") + &subscription("other", "t", ""))).await;
    broker.publish_keyed("t", "a1 a2 a3").await;
    let receipts = field(&broker.take("s", 1).await, "receipt");
    broker.call("s", "reject", json!({"receipts": receipts, "reason": "no stock"})).await;
    let letters = list(&broker, "dead-letters").await;
    assert_eq!(
        (texts(&letters), &letters[0]["reason"], &letters[0]["attempts"]),
        (vec!["a1".into()], &json!("no stock"), &json!(1))
    );

    for count in [1, 0] {
        assert_eq!(
            broker.call("s", "dead-letters/redrive", json!({"ids": field(&letters, "id")})).await["count"],
            count
        );
    }
    broker.apply(&subscription("later", "t", "")).await;
    assert_eq!(broker.topic("t").await["messages"], 3);
    assert_eq!(broker.read("t", "").await["messages"].as_array().unwrap().len(), 3);
    assert_eq!(broker.drain("s", 2).await, ["a2", "a3"]);
    let again = broker.take("s", 1).await;
    assert_eq!((&again[0]["event"], &again[0]["attempt"]), (&letters[0]["event"], &json!(1)));
    for name in ["other", "later"] {
        assert_eq!(broker.drain(name, 3).await, ["a1", "a2", "a3"]);
        assert_eq!(broker.subscription(name).await["backlog"], 0);
    }
}

#[tokio::test]
async fn dead_letters_are_paged_narrowed_and_purged() {
    let broker = Broker::start(&pair("type: Queue, partitions: 3", "delivery: Competing")).await;
    broker
        .publish(
            "t",
            (0..25).map(|n| (n, json!({"tenant": format!("t{}", n % 5), "partitionkey": n.to_string()}))),
        )
        .await;
    broker.settle("s", "reject", &broker.take("s", 25).await).await;
    assert_eq!(broker.topic("t").await["messages"], 0);

    let (mut sizes, mut cursor) = (Vec::new(), json!(""));
    while let Some(from) = cursor.as_str() {
        let mut page =
            broker.get(&format!("/v1/subscriptions/s/dead-letters?limit=10&cursor={from}")).await.json(200);
        sizes.push(page["messages"].as_array().unwrap().len());
        cursor = page["cursor"].take();
    }
    assert_eq!(sizes, [10, 10, 5]);
    assert_eq!(texts(&list(&broker, "dead-letters?key=7").await), ["7"]);
    let ids = field(&list(&broker, "dead-letters?tenant=t1").await, "id");
    assert_eq!(broker.call("s", "dead-letters/purge", json!({"ids": ids})).await["count"], 5);
    assert_eq!(broker.call("s", "dead-letters/redrive", json!({"all": true})).await["count"], 20);
    assert_eq!(broker.drain("s", 20).await.len(), 20);
    let (status, topic) = (broker.subscription("s").await, broker.topic("t").await);
    assert_eq!([&status["deadLetters"], &topic["bytes"]], [0, 0]);

    for (body, cause) in [
        (json!({}), "either"),
        (json!({"ids": ["7"]}), "not an id"),
        (json!({"ids": ["f0-1"]}), "failing message"),
    ] {
        Reply::to(broker.post("/v1/subscriptions/s/dead-letters/purge").json(&body))
            .await
            .is_problem(400, cause);
    }
}

#[tokio::test]
async fn under_keep_retrying_only_a_person_gives_up_and_never_beside_a_lease() {
    let broker =
        Broker::start(&pair("", "retry: {maxAttempts: 1, backoff: 1ms, onExhausted: KeepRetrying}")).await;
    broker.publish_keyed("t", "a1 a2").await;
    for verb in ["nack", "reject"] {
        broker.settle("s", verb, &broker.take("s", 1).await).await;
    }
    let (held, failing) = (broker.take("s", 1).await, list(&broker, "failing").await);
    assert_eq!((texts(&held), field(&failing, "attempts")), (texts(&failing), vec![json!(2)]));

    assert_eq!(
        broker.call("s", "failing/dead-letter", json!({"ids": field(&failing, "id")})).await["count"],
        1
    );
    broker.assert_offers_nothing("s").await;
    broker.settle("s", "nack", &held).await;
    assert_eq!(broker.drain("s", 1).await, ["a2"]);
    assert_eq!(
        (texts(&list(&broker, "dead-letters").await), list(&broker, "failing").await),
        (vec!["a1".into()], vec![])
    );
}

#[tokio::test]
async fn a_message_of_the_largest_size_is_in_the_dead_letters_whole() {
    let broker = Broker::start(&pair("maxMessageBytes: 16Mi", "")).await;
    let mut data = vec![0; 16 << 20];
    fastrand::fill(&mut data);
    Reply::to(broker.to_topic("t").body(data.clone())).await.json(201);
    let subscription = broker.client().subscription("s");
    let mut options = millrace_client::ReceiveOptions::default();
    options.wait = millrace_tests::PATIENCE;
    let receipt = subscription.receive(&options).await.unwrap()[0].receipt;
    broker.call("s", "reject", json!({"receipts": [receipt.to_string()]})).await;
    assert!(list(&broker, "dead-letters").await[0]["event"]["data_base64"] == STANDARD.encode(&data));

    // A limit that has been lowered since does not keep it from being redriven.
    broker.apply(&pair("", "")).await;
    broker.call("s", "dead-letters/redrive", json!({"all": true})).await;
    assert!(*subscription.receive(&options).await.unwrap()[0].message.data() == data);
}

#[tokio::test]
async fn a_redriven_message_arrives_whatever_the_filter_has_become() {
    let broker = Broker::start(&pair("", "")).await;
    broker.publish_keyed("t", "a1").await;
    broker.settle("s", "reject", &broker.take("s", 1).await).await;
    broker.apply(&pair("", "filter: {types: [other]}")).await;
    broker.call("s", "dead-letters/redrive", json!({"all": true})).await;
    assert_eq!(broker.drain("s", 1).await, ["a1"]);
}

#[tokio::test]
async fn under_keep_retrying_a_filter_that_fails_is_a_failed_attempt() {
    let terms = "filter: {expression: 'int(event.id) > 0'}, retry: {backoff: 1h, maxBackoff: 1h, onExhausted: KeepRetrying}";
    let broker = Broker::start(&pair("partitions: 2", terms)).await;
    broker.publish_keyed("t", "a1 b1 c1").await;
    let look = async || {
        broker.assert_offers_nothing("s").await;
        list(&broker, "failing").await.len()
    };
    eventually("all three have failed", look, |count| *count == 3).await;
    assert_eq!(broker.subscription("s").await["deadLetters"], 0);

    let first = broker.get("/v1/subscriptions/s/failing?limit=2").await.json(200);
    let rest = list(&broker, &format!("failing?cursor={}", first["cursor"].as_str().unwrap())).await;
    let mut all = [texts(first["messages"].as_array().unwrap()), texts(&rest)].concat();
    all.sort();
    assert_eq!((all, rest.len()), (["a1", "b1", "c1"].map(String::from).into(), 1));
}
