//! Schemas, on every way in and as they change.

use futures::future::join_all;
use millrace_api::proto::v1::{Event, ListSchemasRequest, PublishRequest, topics_client::TopicsClient};
use millrace_client::{Error, ErrorKind};
use millrace_tests::{
    Api, Broker, Reply,
    manifest::{pair, schema, topic},
    sample,
};
use serde_json::{Value, json};

const V1: &str =
    "{name: v1, jsonSchema: {type: object, required: [total], properties: {total: {type: number}}}}";
const TEXT_V2: &str =
    "{name: v2, jsonSchema: {type: object, required: [total], properties: {total: {type: string}}}}";

fn orders(versions: &[&str], more: &str) -> String {
    schema("placed", "t", &format!("type: placed, versions: [{}], {more}", versions.join(", ")))
}

async fn place(api: &Api, data: &str) -> Reply {
    Reply::to(
        api.to_topic("t")
            .header("ce-type", "placed")
            .header("content-type", "application/json")
            .body(data.to_owned()),
    )
    .await
}

fn pointers(problem: &Value) -> Vec<&str> {
    problem["errors"].as_array().unwrap().iter().map(|error| error["pointer"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_refusal_names_the_place_on_every_way_in() {
    let mut broker = Broker::start(&(topic("t", "") + &orders(&[V1], ""))).await;
    broker.restart().await;
    let (_sidecar, sidecar) = broker.sidecar(&[]).await;
    for api in [&*broker, &sidecar] {
        assert_eq!(pointers(&place(api, r#"{"total": "7"}"#).await.json(422)), ["/total"]);
        place(api, "seven").await.is_problem(422, "JSON");
        place(api, r#" {"total":  7.0} "#).await.json(201);
        api.cli(r#"publish t {"total":null} --type placed --delay 1h"#, "").await.fails_with("/total");

        let events =
            vec![Event { r#type: "placed".into(), data: r#"{"total": []}"#.into(), ..Default::default() }];
        let mut topics = TopicsClient::connect(api.url.clone()).await.unwrap();
        let status = topics
            .publish(PublishRequest { topic: "t".into(), events, ..Default::default() })
            .await
            .unwrap_err();
        assert_eq!(status.code(), tonic::Code::InvalidArgument);
        let error = Error::from(status);
        assert_eq!((error.kind, &*error.errors[0].pointer), (ErrorKind::SchemaViolation, "/total"));
        let listed = topics
            .list_schemas(ListSchemasRequest { topic: "t".into(), ..Default::default() })
            .await
            .unwrap();
        assert_eq!(listed.into_inner().schemas[0].versions[0].name, "v1");
    }
    assert_eq!(broker.stored("t").await, (2, 2 * 17));
}

#[tokio::test]
async fn a_refused_event_fails_its_own_request_whole_and_no_other() {
    let broker = Broker::start(&(topic("t", "partitions: 4") + &orders(&[V1], ""))).await;
    let event = |id: u32| json!({"specversion": "1.0", "id": id.to_string(), "source": "s", "type": "placed", "data": {"total": (id != 13).then_some(id)}});
    let request = broker.to_topic("t").header("content-type", "application/cloudevents-batch+json");
    Reply::to(request.body(Value::from_iter((0..20).map(event)).to_string()))
        .await
        .is_problem(422, "event 13");
    assert_eq!(broker.stored("t").await.0, 0);

    let data = |number: u32| if number.is_multiple_of(3) { "{}" } else { r#"{"total": 1}"# };
    let replies = join_all((0..90).map(|number| place(&broker, data(number)))).await;
    assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.status)), [422, 201, 201].repeat(30));
    assert_eq!(broker.stored("t").await.0, 60);
}

#[tokio::test]
async fn a_version_that_would_break_readers_is_refused_and_the_earlier_ones_stay() {
    let broker = Broker::start(&(topic("t", "") + &orders(&[V1], ""))).await;
    broker.cli("apply -f -", &orders(&[V1, TEXT_V2], "")).await.fails_with("/total");
    broker.cli("apply -f -", &orders(&[&V1.replace("number", "integer")], "")).await.fails_with("v1");
    broker
        .cli("apply -f -", &orders(&[V1], "").replace("name: placed", "name: second"))
        .await
        .fails_with("has the schema default/placed");
    place(&broker, r#"{"total": "7"}"#).await.json(422);

    let retired = V1.replace("name: v1,", "name: v1, retired: true,");
    broker.apply(&orders(&[&retired, TEXT_V2], "compatibility: None")).await;
    place(&broker, r#"{"total": "7"}"#).await.json(201);
    place(&broker, r#"{"total": 7}"#).await.json(422);
    assert!(broker.cli("schemas t", "").await.ok().contains("v1 (retired), v2"));
    assert!(broker.cli("status", "").await.ok().contains("ENFORCEMENT"));

    broker.cli("delete schema placed", "").await.ok();
    place(&broker, "anything").await.json(201);
}

#[tokio::test]
async fn a_schema_that_only_reports_counts_and_logs_without_the_data() {
    let broker =
        Broker::start(&(topic("t", "unknownTypes: Refuse") + &orders(&[V1], "enforcement: Report"))).await;
    place(&broker, r#"{"total": "secret"}"#).await.json(201);
    Reply::to(broker.to_topic("t").header("ce-type", "plaecd")).await.is_problem(422, "has no Schema");
    let (page, log) = (broker.get("/metrics").await.text, broker.process.log());
    let count = |outcome| {
        sample(
            &page,
            &format!(
                r#"millrace_schema_violations_total{{namespace="default",topic="t",outcome="{outcome}"}}"#
            ),
        )
    };
    assert_eq!(["reported", "refused"].map(count), [1.0; 2]);
    assert!(log.contains("/total") && !log.contains("secret"), "{log}");
}

#[tokio::test]
async fn a_dry_run_tries_a_new_version_on_the_newest_events() {
    let broker = Broker::start(&topic("t", "partitions: 3, erasure: {subjectAttribute: source}")).await;
    let event = |number: u32| {
        (number, json!({"type": "placed", "data": {"total": (!number.is_multiple_of(100)).then_some(1)}}))
    };
    broker.publish("t", (0..500).map(|number| event(number * 100))).await;
    // So that no chunk of the old events has the time of a new one.
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    broker.publish("t", (0..1000).map(event)).await;
    let tried = broker.cli("apply --dry-run -f -", &orders(&[V1], "")).await;
    assert!(
        tried.stderr.contains("does not allow 10 of the 1000 newest") && tried.stderr.contains("/total"),
        "{}",
        tried.stderr
    );
    assert_eq!(broker.get("/v1/topics/t/schemas").await.json(200), json!({"schemas": []}));
}

#[tokio::test]
async fn deletions_and_redrives_are_not_checked_and_a_purged_topic_takes_its_schemas_along() {
    let broker = Broker::start(&pair("compaction: true", "")).await;
    let keyed = || broker.to_topic("t").header("ce-type", "placed").header("ce-partitionkey", "k");
    Reply::to(keyed().body("from before the schema")).await.json(201);
    broker.settle("s", "reject", &broker.take("s", 1).await).await;
    broker.apply(&orders(&[V1], "")).await;
    assert_eq!(broker.call("s", "dead-letters/redrive", json!({"all": true})).await["count"], 1);
    Reply::to(keyed()).await.json(201);

    broker.cli("delete topic t --purge", "").await.ok();
    broker.apply(&topic("t", "")).await;
    assert_eq!(broker.get("/v1/topics/t/schemas").await.json(200), json!({"schemas": []}));
}
