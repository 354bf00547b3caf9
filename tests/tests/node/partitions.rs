//! The number of partitions changes, and each key keeps its order.

use std::collections::HashMap;

use millrace_api::{
    AttributesBuilder, Batch, Message,
    proto::broker::{AppendRequest, LookupRequest, broker_client::BrokerClient},
};
use millrace_tests::{
    Api, Broker, eventually, field,
    manifest::{pair, subscription, topic},
    texts,
};
use serde_json::{Value, json};

const KEYS: &str = "abcdefghijkl";
const PROMOTED: &str = "tiers: [{name: gold, tenants: [''], partitions: 1}]";

async fn publish_round(api: &Api, round: u32) {
    api.publish_keyed("t", &KEYS.chars().map(|key| format!("{key}{round}")).collect::<Vec<_>>().join(" "))
        .await;
}

#[track_caller]
fn assert_in_key_order(words: &[String], first: u32, last: u32) {
    let mut rounds = HashMap::<_, Vec<u32>>::new();
    words.iter().for_each(|word| rounds.entry(&word[..1]).or_default().push(word[1..].parse().unwrap()));
    assert_eq!(rounds.len(), KEYS.len());
    assert!(rounds.values().all(|rounds| rounds.iter().copied().eq(first..=last)), "{words:?}");
}

/// In small pages, so that cursors lie in every epoch.
async fn read_on(api: &Api, mut from: String) -> Vec<String> {
    let mut words = Vec::new();
    loop {
        let page = api.read("t", &format!("limit=5&from={from}")).await;
        words.extend(texts(page["messages"].as_array().unwrap()));
        if page["caughtUp"] == true {
            return words;
        }
        from = page["cursor"].as_str().unwrap().into();
    }
}

#[tokio::test]
async fn every_delivery_and_every_reader_keeps_each_keys_order_as_partitions_go_up_and_down() {
    let deliveries = ["keyed", "partitioned", "exclusive", "competing"];
    let declare = |name: &str| {
        subscription(name, "t", &format!("delivery: {}{}", name[..1].to_uppercase(), &name[1..]))
    };
    let broker = Broker::start(&(topic("t", "partitions: 2") + &deliveries.map(declare).concat())).await;
    publish_round(&broker, 0).await;
    let cursor = broker.read("t", "from=latest").await["cursor"].as_str().unwrap().to_owned();
    for (round, partitions) in (1..).zip([5, 1, 3, 2]) {
        broker.apply(&topic("t", &format!("partitions: {partitions}"))).await;
        publish_round(&broker, round).await;
    }
    assert_eq!(
        field(broker.topic("t").await["partitions"].as_array().unwrap(), "sealed"),
        [false, false, true, true, true]
    );
    assert_in_key_order(&read_on(&broker, "earliest".into()).await, 0, 4);
    assert_in_key_order(&read_on(&broker, cursor).await, 1, 4);
    for name in &deliveries[..3] {
        assert_in_key_order(&broker.drain(name, 60).await, 0, 4);
    }
    assert_eq!(broker.drain("competing", 60).await.len(), 60);
    broker.call("keyed", "seek", json!({"to": "earliest"})).await;
    assert_in_key_order(&broker.drain("keyed", 60).await, 0, 4);
}

#[tokio::test]
async fn a_reader_and_a_worker_that_are_waiting_hear_of_a_new_partition() {
    let broker = Broker::start(&pair("", "")).await;
    let cursor = broker.read("t", "from=latest").await["cursor"].as_str().unwrap().to_owned();
    let publish = async {
        broker.apply(&topic("t", PROMOTED)).await;
        broker.publish_keyed("t", "a1").await;
    };
    let query = format!("wait=30s&from={cursor}");
    let (page, taken, ()) = tokio::join!(broker.read("t", &query), broker.take("s", 1), publish);
    assert_eq!([&page["messages"][0]["partition"], &taken[0]["partition"]], [1, 1]);
}

#[tokio::test]
async fn a_batch_meets_the_same_fate_however_the_routes_have_changed() {
    let broker = Broker::start(&topic("t", "")).await;
    let mut client = BrokerClient::connect(broker.url.clone()).await.unwrap();
    let topic_id = client
        .lookup_topic(LookupRequest { name: "t".into(), ..Default::default() })
        .await
        .unwrap()
        .get_ref()
        .id;
    let mut append = async |producer: u8| {
        let attributes = AttributesBuilder::default().with("partitionkey", "k").fill_in();
        let Batch { attributes, data } = [Message::new(attributes, "x").unwrap()].iter().collect();
        let producer = vec![producer; 16].into();
        let request = AppendRequest {
            expectations: Vec::new(),
            takes_refusals: false,
            records: Default::default(),
            checked: Vec::new(),
            topic: topic_id,
            partition: 0,
            epoch: 1,
            producer,
            sequence: 1,
            attributes,
            data,
        };
        client.append(request).await.unwrap().into_inner().first_offset
    };
    assert_eq!(append(1).await, Some(0));
    broker.apply(&topic("t", PROMOTED)).await;
    assert_eq!([append(1).await, append(2).await], [Some(0), None]);
    broker.apply(&topic("t", "")).await;
    assert_eq!([append(1).await, append(2).await, append(3).await], [Some(0), None, Some(1)]);
    assert_eq!(broker.topic("t").await["messages"], 2);
}

#[tokio::test]
async fn neither_a_redrive_nor_a_seek_puts_two_of_a_moved_key_out() {
    let broker = Broker::start(&pair("", "")).await;
    broker.publish_keyed("t", "a1").await;
    broker.settle("s", "reject", &broker.take("s", 1).await).await;
    broker.apply(&topic("t", PROMOTED)).await;
    broker.publish_keyed("t", "a2").await;
    let out = broker.take("s", 1).await;
    assert_eq!(broker.call("s", "dead-letters/redrive", json!({"all": true})).await["count"], 1);
    broker.assert_offers_nothing("s").await;

    let finish = async {
        broker.assert_offers_nothing("s").await;
        broker.settle("s", "nack", &out).await;
    };
    tokio::join!(broker.call("s", "seek", json!({"partition": 0, "offset": 0})), finish);
    for (word, partition) in [("a1", 0), ("a2", 1), ("a1", 1)] {
        let taken = broker.take("s", 1).await;
        assert_eq!((texts(&taken), &taken[0]["partition"]), (vec![word.to_owned()], &json!(partition)));
        broker.assert_offers_nothing("s").await;
        broker.settle("s", "ack", &taken).await;
    }
}

#[tokio::test]
async fn fifty_thousand_stuck_keys_hold_back_only_themselves() {
    const STUCK: u64 = 50_000;
    let broker = Broker::start(&pair("", "ackDeadline: 1h")).await;
    let keyed = |prefix: &'static str| {
        move |number: u64, all: AttributesBuilder| all.with("partitionkey", &format!("{prefix}{number}"))
    };
    broker.fill_with("t", STUCK, 1, keyed("stuck")).await;
    let stuck = broker.take("s", STUCK as usize).await;
    broker.apply(&topic("t", "partitions: 4")).await;
    broker.fill_with("t", STUCK, 1, keyed("stuck")).await;
    broker.fill_with("t", 500, 1, keyed("free")).await;

    let key = |message: &Value| message["event"]["partitionkey"].as_str().unwrap().to_owned();
    assert!(broker.take("s", 500).await.iter().all(|message| key(message).starts_with("free")));
    broker.assert_offers_nothing("s").await;
    broker.settle("s", "ack", &stuck[..20]).await;
    let [mut freed, mut acked] =
        [&broker.take("s", 20).await[..], &stuck[..20]].map(|all| all.iter().map(key).collect::<Vec<_>>());
    freed.sort();
    acked.sort();
    assert_eq!(freed, acked);
}

#[tokio::test]
async fn a_sealed_partition_goes_away_once_it_holds_nothing() {
    let spec = |more: &str| topic("t", &format!("retention: {{maxAge: 2s}}, {more}"));
    let broker = Broker::start(&(spec("partitions: 3") + &subscription("s", "t", ""))).await;
    let cursor = broker.read("t", "from=latest").await["cursor"].as_str().unwrap().to_owned();
    let published = broker.publish("t", (0..3).map(|number| (number, json!({})))).await;
    let taken = broker.take("s", 3).await;
    let of = |partition| {
        taken.iter().filter(|message| message["partition"] == partition).cloned().collect::<Vec<_>>()
    };
    assert_eq!(of(1).len(), 1, "{published}");
    broker.settle("s", "ack", &of(0)).await;
    broker.settle("s", "reject", &of(1)).await;
    broker.call("s", "release", json!({"receipts": field(&of(2), "receipt"), "delay": "1h"})).await;
    broker.apply(&spec("partitions: 1")).await;

    let ids = async || field(broker.topic("t").await["partitions"].as_array().unwrap(), "id");
    millrace_tests::within(2 * millrace_tests::PATIENCE, "the empty partition is gone", ids, |ids| {
        *ids == [0, 1]
    })
    .await;
    let status = broker.subscription("s").await;
    assert_eq!([&status["removed"], &status["deadLetters"]], [1, 1]);
    assert_eq!(broker.settle("s", "ack", &of(2)).await.len(), 1);
    broker.get(&format!("/v1/topics/t/messages?from={cursor}")).await.is_problem(410, "retention");
    broker.call("s", "dead-letters/purge", json!({"all": true})).await;
    eventually("the other is gone", ids, |ids| *ids == [0]).await;

    // By this, a client tells a removed partition from one that its view is too old to have.
    let mut client = BrokerClient::connect(broker.url.clone()).await.unwrap();
    let view = client.lookup_topic(LookupRequest { name: "t".into(), ..Default::default() }).await.unwrap();
    assert_eq!(view.get_ref().first_unused, 3);
}
