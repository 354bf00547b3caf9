//! Every time that RFC 3339 allows.

use millrace_api::proto::v1::{
    ReadRequest, SeekRequest, subscriptions_client::SubscriptionsClient, topics_client::TopicsClient,
};
use millrace_tests::{Broker, Reply, manifest::pair};
use serde_json::json;

const PAST: [&str; 6] = [
    "2020-01-01T00:00:00.123456789012Z",
    "0000-01-01T00:00:00+23:59",
    "1990-12-31T15:59:60-08:00",
    "2020-02-29t00:00:00z",
    "2020-01-01T00:00:00-00:00",
    "1937-01-01T12:00:27.87+00:20",
];
const FUTURE: [&str; 2] = ["9999-12-31T23:59:59Z", "9999-12-31T23:59:59.9999999999-23:59"];

#[tokio::test]
async fn any_valid_time_of_an_event_comes_back_unchanged() {
    let broker = Broker::start(&pair("", "")).await;
    let times = [&PAST[..], &FUTURE[..]].concat();
    for time in &times {
        broker.publish("t", [("structured", json!({"time": time}))]).await;
        Reply::to(broker.to_topic("t").header("ce-time", *time)).await.json(201);
    }
    let page = broker.read("t", "").await;
    let read: Vec<_> =
        page["messages"].as_array().unwrap().iter().map(|m| m["event"]["time"].as_str().unwrap()).collect();
    assert_eq!(read, times.iter().flat_map(|time| [*time; 2]).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_read_or_a_seek_may_start_at_any_valid_time() {
    let broker = Broker::start(&pair("", "")).await;
    broker.publish_keyed("t", "a1").await;
    let mut topics = TopicsClient::connect(broker.url.clone()).await.unwrap();
    for (time, count) in PAST.map(|time| (time, 1)).into_iter().chain(FUTURE.map(|time| (time, 0))) {
        let page = broker.read("t", &format!("from={time}")).await;
        assert_eq!(page["messages"].as_array().unwrap().len(), count, "{time}");
        let request = ReadRequest { topic: "t".into(), from: time.into(), ..Default::default() };
        assert_eq!(topics.read(request).await.unwrap().get_ref().messages.len(), count, "{time}");
    }

    assert_eq!(broker.drain("s", 1).await, ["a1"]);
    broker.call("s", "seek", json!({"to": PAST[0]})).await;
    assert_eq!(broker.drain("s", 1).await, ["a1"]);
    let request = SeekRequest { subscription: "s".into(), to: Some(PAST[0].into()), ..Default::default() };
    SubscriptionsClient::connect(broker.url.clone()).await.unwrap().seek(request).await.unwrap();
    assert_eq!(broker.drain("s", 1).await, ["a1"]);
}
