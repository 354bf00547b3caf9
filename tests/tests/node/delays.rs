//! Delayed messages, and cancelling them.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use millrace_api::proto::v1::{
    CancelDelayedRequest, Event, ListDelayedRequest, PublishRequest, topics_client::TopicsClient,
};
use millrace_client::Time;
use millrace_tests::{
    Api, Broker, Reply, eventually, field,
    manifest::{pair, topic},
    sample, texts,
};
use serde_json::{Value, json};

/// Publishes one event whose id and data are `word`, and whose key is its first letter.
pub async fn send(api: &Api, word: &str, query: &str) -> Reply {
    let event = json!({"specversion": "1.0", "id": word, "source": "test", "type": "test", "partitionkey": &word[..1], "data": word});
    let request = api.post(&format!("/v1/topics/t/messages?{query}"));
    Reply::to(request.header("content-type", "application/cloudevents+json").body(event.to_string())).await
}

pub fn after(millis: u64) -> String {
    (Time::now() + Duration::from_millis(millis)).rfc3339()
}

async fn cancel(api: &Api, which: Value) -> Value {
    Reply::to(api.post("/v1/topics/t/delayed/cancel").json(&which)).await.json(200)["count"].take()
}

async fn waiting(api: &Api, query: &str) -> Vec<String> {
    let mut words = texts(
        api.get(&format!("/v1/topics/t/delayed?{query}")).await.json(200)["messages"].as_array().unwrap(),
    );
    words.sort();
    words
}

#[tokio::test]
async fn a_delayed_message_outlives_a_crash_and_joins_its_key_when_it_is_due() {
    let mut broker = Broker::start(&pair("entityStreams: true", "")).await;
    let answer = send(&broker, "a-late", "delay=1h").await.json(201);
    assert_eq!(
        Vec::from_iter(answer.as_object().unwrap().keys()),
        ["deliverAt", "duplicate", "id", "partition"]
    );
    assert_eq!(send(&broker, "a-now", "deliverAt=2020-01-01T00:00:00+01:00").await.json(201)["offset"], 0);
    let due = send(&broker, "a-soon", "delay=1500ms").await.json(201)["deliverAt"].take();
    broker.restart().await;

    assert_eq!(broker.drain("s", 1).await, ["a-now"]);
    let soon = broker.take("s", 1).await.remove(0);
    assert!(Time::now() >= Time::from_rfc3339(due.as_str().unwrap()).unwrap());
    assert_eq!([&soon["event"]["millracedeliverat"], &soon["version"]], [&due, &json!(2)]);
    let status = broker.topic("t").await;
    assert_eq!([&status["messages"], &status["delayed"]], [2, 1]);
    assert_eq!(
        sample(
            &broker.get("/metrics").await.text,
            r#"millrace_topic_delayed_messages{namespace="default",topic="t"}"#
        ),
        1.0
    );
}

#[tokio::test]
async fn a_cancel_takes_what_it_names_and_frees_the_id() {
    let broker = Broker::start(&pair("partitions: 3, deduplicationWindow: 1h", "")).await;
    let event = |word: &'static str, tenant| {
        (word, json!({"partitionkey": &word[..1], "tenant": tenant, "millracedeliverat": after(3_600_000)}))
    };
    broker
        .publish(
            "t",
            [
                event("a1", "x"),
                event("a2", "x"),
                event("a3", "y"),
                event("b1", "x"),
                event("c1", "y"),
                event("d1", "z"),
            ],
        )
        .await;
    assert_eq!(broker.publish("t", [event("b1", "x")]).await[0]["duplicate"], true);
    assert_eq!(
        [waiting(&broker, "key=a").await, waiting(&broker, "tenant=x").await],
        [["a1", "a2", "a3"], ["a1", "a2", "b1"]]
    );

    assert_eq!(cancel(&broker, json!({"ids": []})).await, 0);
    assert_eq!(cancel(&broker, json!({"ids": ["b1", "c1", "unknown"], "tenant": "x"})).await, 1);
    assert_eq!(cancel(&broker, json!({"key": "a", "tenant": "x"})).await, 2);
    assert_eq!(cancel(&broker, json!({"all": true, "tenant": "z"})).await, 1);
    assert_eq!(waiting(&broker, "").await, ["a3", "c1"]);
    assert_eq!(broker.publish("t", [event("b1", "x")]).await[0]["duplicate"], false);
    assert_eq!(cancel(&broker, json!({"all": true})).await, 3);
    let status = broker.topic("t").await;
    assert_eq!([&status["delayed"], &status["delayedBytes"], &status["messages"]], [0; 3]);
}

#[tokio::test]
async fn a_cancel_that_races_the_due_time_says_which_of_them_won() {
    let broker = Broker::start(&pair("partitions: 2", "delivery: Competing")).await;
    let race = async |number: u64| {
        let word = number.to_string();
        send(&broker, &word, &format!("delay={}ms", 1 + number * 2)).await.json(201);
        tokio::time::sleep(Duration::from_millis(30)).await;
        (cancel(&broker, json!({"ids": [word]})).await == 0).then_some(word)
    };
    let mut released = BTreeSet::new();
    for round in 0..20 {
        released.extend(join_all([round, round + 20, round + 100_000].map(race)).await.into_iter().flatten());
    }
    assert!((1..=40).contains(&released.len()), "{released:?}");
    assert_eq!(BTreeSet::from_iter(broker.drain("s", released.len()).await), released);
    let status = broker.topic("t").await;
    assert_eq!([&status["messages"], &status["delayed"]], [released.len(), 0]);
}

#[tokio::test]
async fn a_long_list_is_paged_and_cancelled_whole() {
    let (broker, due) = (Broker::start(&topic("t", "partitions: 2")).await, after(3_600_000));
    broker
        .fill_with("t", 3000, 8, |number, attributes| {
            attributes.with("millracedeliverat", &due).with("tenant", &(number % 7).to_string())
        })
        .await;
    let (mut ids, mut cursor) = (BTreeSet::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page = broker.get(&format!("/v1/topics/t/delayed?limit=700&cursor={from}")).await.json(200);
        for event in field(page["messages"].as_array().unwrap(), "event") {
            assert!(ids.insert(event["id"].to_string()));
        }
        cursor = page["cursor"].as_str().map(Into::into);
    }
    assert_eq!(ids.len(), 3000);
    assert_eq!(broker.cli("delayed cancel t --all", "").await.ok(), "3000 messages cancelled\n");
}

#[tokio::test]
async fn a_promoted_tenants_messages_follow_their_keys_in_order() {
    let (broker, due) = (Broker::start(&pair("", "")).await, after(6000));
    let event = |word| (word, json!({"partitionkey": "k", "tenant": "acme", "millracedeliverat": due}));
    broker.publish("t", ["1", "2"].map(event)).await;
    broker.apply(&topic("t", "tiers: [{name: gold, tenants: [acme], partitionsPerTenant: 1}]")).await;
    broker.publish("t", ["3", "4"].map(event)).await;
    assert_eq!(broker.drain("s", 4).await, ["1", "2", "3", "4"]);
    eventually("none is left", async || broker.topic("t").await, |status| status["delayed"] == 0).await;
}

#[tokio::test]
async fn a_delayed_message_can_be_erased() {
    let broker = Broker::start(&pair("erasure: {subjectAttribute: partitionkey}", "")).await;
    for word in ["a1", "b1"] {
        send(&broker, word, "delay=1h").await.json(201);
    }
    assert_eq!(waiting(&broker, "").await, ["a1", "b1"]);
    Reply::to(broker.post("/v1/topics/t/forget").json(&json!({"subject": "a"}))).await.json(200);
    let event = broker.get("/v1/topics/t/delayed?key=a").await.json(200)["messages"][0]["event"].take();
    assert_eq!([&event["millraceerased"], &event["data"]], [&json!(true), &Value::Null]);
    send(&broker, "b2", "delay=50ms").await.json(201);
    assert_eq!(broker.drain("s", 1).await, ["b2"]);
}

#[tokio::test]
async fn delayed_messages_may_fill_half_of_a_topic_and_others_go_on() {
    let broker = Broker::start(&pair("type: Queue, retention: {maxBytes: 4Ki}", "")).await;
    let large = |letter: &str| letter.repeat(400);
    for letter in ["a", "b"] {
        send(&broker, &large(letter), "delay=1h").await.json(201);
    }
    send(&broker, &large("c"), "delay=1h").await.is_problem(503, "half of the topic's retention.maxBytes");
    send(&broker, &large("d"), "").await.json(201);
    assert_eq!(cancel(&broker, json!({"key": "a"})).await, 1);
    send(&broker, &large("c"), "delay=1h").await.json(201);
}

#[tokio::test]
async fn a_mistaken_time_is_refused_by_name_and_stores_nothing() {
    let broker = Broker::start(&topic("t", "partitions: 4, entityStreams: true")).await;
    for (query, cause) in [
        ("delay=367d", "366 days"),
        ("delay=10", "delay"),
        ("deliverAt=tomorrow", "RFC 3339"),
        ("deliverAt=2030-01-01T00:00:00Z&delay=1m", "either"),
        ("delay=1m&expectedVersion=0", "expectedVersion"),
        ("ttl=0", "ttl"),
    ] {
        send(&broker, "a", query).await.is_problem(400, cause);
    }
    let event = |id: &str, due| json!({"specversion": "1.0", "id": id, "source": "s", "type": "t", "partitionkey": id, "millracedeliverat": due});
    let mut batch = Vec::from_iter("a b c d e f".split(' ').map(|id| event(id, after(60_000))));
    batch.push(event("g", "9999-01-01T00:00:00Z".into()));
    let request = broker.to_topic("t").header("content-type", "application/cloudevents-batch+json");
    Reply::to(request.body(json!(batch).to_string())).await.is_problem(400, "event 6");
    Reply::to(broker.post("/v1/topics/t/delayed/cancel").json(&json!({"tenant": "x"})))
        .await
        .is_problem(400, "give one of");
    assert_eq!(broker.topic("t").await["delayed"], 0);
    send(&broker, "a", "delay=366d").await.json(201);
}

#[tokio::test]
async fn grpc_and_the_command_line_delay_list_and_cancel() {
    let broker = Broker::start(&topic("t", "")).await;
    let mut topics = TopicsClient::connect(broker.url.clone()).await.unwrap();
    let events = vec![Event { id: "by-grpc".into(), ..Default::default() }];
    let request = PublishRequest {
        topic: "t".into(),
        events,
        delay_ms: Some(3_600_000),
        ttl_ms: Some(1),
        ..Default::default()
    };
    let due = topics.publish(request).await.unwrap().into_inner().results.remove(0).deliver_at.unwrap();
    assert!(broker.cli("publish t x --id by-cli --delay 2h --ttl 1m", "").await.ok().contains("due at"));

    let table = broker.cli("delayed list t", "").await.ok();
    assert!(table.lines().nth(1).unwrap().starts_with(&due) && table.contains("by-cli"), "{table}");
    assert_eq!(broker.cli("delayed cancel t by-grpc -o json", "").await.json(), json!({"count": 1}));
    let listed = topics
        .list_delayed(ListDelayedRequest { topic: "t".into(), ..Default::default() })
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        Vec::from_iter(listed.messages.into_iter().map(|delayed| delayed.event.unwrap().id)),
        ["by-cli"]
    );
    let all = CancelDelayedRequest { topic: "t".into(), all: true, ..Default::default() };
    assert_eq!(topics.cancel_delayed(all).await.unwrap().into_inner().count, 1);
}

#[tokio::test]
async fn a_filter_in_the_query_of_a_cancel_is_refused_and_not_passed_over() {
    let broker = Broker::start(&millrace_tests::manifest::topic("t", "")).await;
    broker.cli("publish t x --delay 1h --tenant globex", "").await.ok();
    let cancel = broker.post("/v1/topics/t/delayed/cancel?tenant=acme").body(r#"{"all": true}"#);
    Reply::to(cancel).await.is_problem(400, "no `tenant` in its query");
    assert_eq!(broker.topic("t").await["delayed"], 1);
}

#[tokio::test]
async fn a_cancel_for_a_null_tenant_is_refused_and_not_taken_for_every_tenant() {
    let broker = Broker::start(&topic("t", "")).await;
    broker.cli("publish t x --delay 1h --tenant globex", "").await.ok();
    let cancel = broker.post("/v1/topics/t/delayed/cancel").json(&json!({"all": true, "tenant": null}));
    Reply::to(cancel).await.is_problem(400, "tenant");
    assert_eq!(broker.topic("t").await["delayed"], 1);
}
