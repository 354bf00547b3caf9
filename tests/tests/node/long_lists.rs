//! A request with too many entries is refused before they take memory.

use futures::stream;
use millrace_api::proto::v1::{
    ChooseFailuresRequest, Event, PublishRequest, SettleRequest, subscriptions_client::SubscriptionsClient,
    topics_client::TopicsClient,
};
use millrace_client::{Error, ErrorKind};
use millrace_tests::{Api, Broker, Reply, manifest::pair};
use serde_json::json;
use tonic::{Status, transport::Channel};

/// A body of 32 MiB, in a buffer that doubles as it grows, with room to spare.
const BODY_MEMORY: u64 = 160 << 20;

async fn channel(api: &Api) -> Channel {
    Channel::from_shared(api.url.clone()).unwrap().connect().await.unwrap()
}

fn publish(events: Vec<Event>) -> PublishRequest {
    PublishRequest { topic: "t".into(), events, ..Default::default() }
}

#[track_caller]
fn assert_too_large(status: Status, limit: &str) {
    let error = Error::from(status);
    assert!(error.kind == ErrorKind::TooLarge && error.message.contains(limit), "{error:?}");
}

#[tokio::test]
async fn ten_million_entries_are_refused_without_being_parsed() {
    let broker = Broker::start(&pair("", "")).await;
    let entries = r#""","#.repeat(10_000_000);
    for (route, field) in [("ack", "receipts"), ("dead-letters/redrive", "ids"), ("receive", "wait")] {
        let (sidecar, api) = broker.sidecar(&[]).await;
        let before = sidecar.peak_memory();
        let request = api.post(&format!("/v1/subscriptions/s/{route}"));
        Reply::to(request.body(format!(r#"{{"{field}":[{entries}""]}}"#))).await.is_problem(413, "10000");
        let grown = sidecar.peak_memory() - before;
        assert!(grown < BODY_MEMORY, "{route} took {} MiB", grown >> 20);
    }
}

#[tokio::test]
async fn every_list_over_http_may_reach_the_limit_and_not_pass_it() {
    let broker = Broker::start(&pair("", "")).await;
    let receipts = ["ack", "nack", "release", "reject", "extend"].map(|route| (route, "receipts"));
    let ids =
        ["dead-letters/redrive", "dead-letters/purge", "failing/dead-letter"].map(|route| (route, "ids"));
    for (route, field) in receipts.into_iter().chain(ids) {
        for (count, status, cause) in [(10_000, 400, "not a"), (10_001, 413, "10000")] {
            let request = broker.post(&format!("/v1/subscriptions/s/{route}"));
            Reply::to(request.json(&json!({field: vec![""; count]}))).await.is_problem(status, cause);
        }
    }
}

#[tokio::test]
async fn a_duration_that_is_a_list_is_refused_unread() {
    let broker = Broker::start(&pair("", "")).await;
    let request = broker.post("/v1/subscriptions/s/receive").json(&json!({"wait": [[1], [2]]}));
    Reply::to(request).await.is_problem(400, "expected a duration");
}

#[tokio::test]
async fn an_event_with_too_many_attributes_is_too_large() {
    let broker = Broker::start(&pair("", "")).await;
    let members: String = (0..20_000).map(|n| format!(r#","a{n}":1"#)).collect();
    let event = format!(r#"{{"specversion":"1.0","id":"1","source":"s","type":"t"{members}}}"#);
    let request = broker.to_topic("t").header("content-type", "application/cloudevents+json");
    Reply::to(request.body(event)).await.is_problem(413, "16 KiB");
}

#[tokio::test]
async fn a_trace_header_is_not_copied_into_a_batch_beyond_its_size_limit() {
    let broker = Broker::start(&pair("", "")).await;
    let (sidecar, api) = broker.sidecar(&[]).await;
    let before = sidecar.peak_memory();
    let event = json!({"specversion": "1.0", "id": "1", "source": "s", "type": "t"});
    let request = api
        .to_topic("t")
        .header("content-type", "application/cloudevents-batch+json")
        .header("traceparent", "x".repeat(16_000));
    Reply::to(request.body(json!(vec![&event; 10_000]).to_string())).await.is_problem(413, "32 MiB");
    let grown = sidecar.peak_memory() - before;
    assert!(grown < 100 << 20, "it took {} MiB", grown >> 20);
}

#[tokio::test]
async fn every_list_over_grpc_is_bounded() {
    let broker = Broker::start(&pair("", "")).await;
    let mut subscriptions = SubscriptionsClient::new(channel(&broker).await);
    let entries = || vec![String::new(); 10_001];
    let settle = SettleRequest { subscription: "s".into(), receipts: entries(), ..Default::default() };
    assert_too_large(subscriptions.ack(settle).await.unwrap_err(), "10000");
    let choose = ChooseFailuresRequest { subscription: "s".into(), ids: entries(), ..Default::default() };
    assert_too_large(subscriptions.purge(choose).await.unwrap_err(), "10000");

    let mut topics = TopicsClient::new(channel(&broker).await);
    let attributes = (0..1000).map(|n| (format!("a{n}"), String::new())).collect();
    let request = publish(vec![Event { attributes, ..Default::default() }; 501]);
    assert_too_large(topics.publish(request).await.unwrap_err(), "500000");
    assert_eq!(broker.topic("t").await["messages"], 0);
}

#[tokio::test]
async fn a_million_empty_events_are_refused_without_being_decoded() {
    let broker = Broker::start(&pair("", "")).await;
    let (sidecar, api) = broker.sidecar(&[]).await;
    let before = sidecar.peak_memory();
    let request = publish(vec![Event::default(); 1_000_000]);
    assert_too_large(TopicsClient::new(channel(&api).await).publish(request).await.unwrap_err(), "10000");
    let grown = sidecar.peak_memory() - before;
    assert!(grown < 64 << 20, "it took {} MiB", grown >> 20);
}

#[tokio::test]
async fn a_stream_stores_what_came_before_a_request_with_too_many_events() {
    let broker = Broker::start(&pair("", "")).await;
    let requests = [10_000, 1, 10_001, 1].map(|count| publish(vec![Event::default(); count]));
    let mut topics = TopicsClient::new(channel(&broker).await);
    let mut answers = topics.publish_stream(stream::iter(requests)).await.unwrap().into_inner();
    for count in [10_000, 1] {
        assert_eq!(answers.message().await.unwrap().unwrap().results.len(), count);
    }
    assert_too_large(answers.message().await.unwrap_err(), "10000");
    assert_eq!(broker.topic("t").await["messages"], 10_001);
}
