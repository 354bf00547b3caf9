//! Attribute names with capitals, as Debezium and some clouds send them.

use millrace_api::proto::v1::{Event, PublishRequest, topics_client::TopicsClient};
use millrace_client::{AttributesBuilder, Message};
use millrace_tests::{Broker, Reply, manifest::pair};
use serde_json::json;

#[tokio::test]
async fn names_are_taken_in_lower_case_from_every_kind_of_publisher() {
    let broker = Broker::start(&pair("", r#"filter: {expression: 'event.traceid == "Ab"'}"#)).await;

    let event = json!({"specVersion": "1.0", "ID": "1", "source": "s", "type": "t", "traceId": "Ab"});
    let request = broker.to_topic("t").header("content-type", "application/cloudevents+json");
    Reply::to(request.body(event.to_string())).await.json(201);

    let attributes = [("traceId", "Ab"), ("specVersion", "1.0")];
    let attributes = attributes.into_iter().map(|(name, text)| (name.to_owned(), text.to_owned())).collect();
    let events = vec![Event { attributes, ..Default::default() }];
    let request = PublishRequest { topic: "t".into(), events, ..Default::default() };
    TopicsClient::connect(broker.url.clone()).await.unwrap().publish(request).await.unwrap();

    let attributes = AttributesBuilder::default().with("traceId", "Ab").fill_in();
    broker.client().topic("t").publish(Message::new(attributes, "x").unwrap()).await.unwrap();

    broker.cli("publish t x --attribute traceId=Ab", "").await.ok();

    for message in broker.take("s", 4).await {
        assert_eq!(message["event"]["traceid"], "Ab");
        assert_eq!(message["event"].get("traceId"), None);
    }
}

#[tokio::test]
async fn a_known_attribute_keeps_its_meaning_in_capitals() {
    let broker = Broker::start(&pair("", "")).await;
    let attributes = json!({"partitionKey": "k", "dataContentType": "text/plain"});
    broker.publish("t", [("hi", attributes)]).await;
    let page = broker.read("t", "key=k").await;
    let event = &page["messages"][0]["event"];
    assert_eq!([&event["datacontenttype"], &event["data_base64"]], ["text/plain", "aGk="]);
}

#[tokio::test]
async fn names_that_collide_or_are_reserved_in_lower_case_are_refused() {
    let broker = Broker::start(&pair("", "")).await;
    for (members, cause) in [
        (r#""traceId":"a","traceid":"b""#, r#""traceid" is given twice"#),
        (r#""Type":"other""#, r#""type" is given twice"#),
        (r#""data":1,"Data":2"#, r#""data" is given twice"#),
        (r#""MillraceErased":true"#, "reserved"),
        (r#""trace_Id":"a""#, "a-z and 0-9"),
    ] {
        let event = format!(r#"{{"specversion":"1.0","id":"1","source":"s","type":"t",{members}}}"#);
        let request = broker.to_topic("t").header("content-type", "application/cloudevents+json");
        Reply::to(request.body(event)).await.is_problem(400, cause);
    }
    assert_eq!(broker.topic("t").await["messages"], 0);
}
