//! When retention has passed a cursor, and when that has cost it nothing.

use millrace_tests::{
    Broker, Reply, eventually,
    manifest::{pair, topic},
    texts,
};
use serde_json::json;

const EXPIRING: &str = "retention: {maxAge: 1ms}";

async fn cursor(broker: &Broker, query: &str) -> String {
    broker.read("t", query).await["cursor"].as_str().unwrap().to_owned()
}

async fn read(broker: &Broker, cursor: &str, query: &str) -> Reply {
    broker.get(&format!("/v1/topics/t/messages?from={cursor}{query}")).await
}

#[tokio::test]
async fn a_cursor_outlives_the_removal_of_copies_that_a_redrive_made() {
    let broker = Broker::start(&pair("", "")).await;
    let behind = cursor(&broker, "").await;
    broker.publish_keyed("t", "a1").await;
    let caught_up = cursor(&broker, "").await;
    broker.settle("s", "reject", &broker.take("s", 1).await).await;
    broker.call("s", "dead-letters/redrive", json!({"all": true})).await;
    broker.apply(&pair(EXPIRING, "")).await;
    // The original was settled, so this is the copy.
    broker.await_figure("s", "removed", 1).await;

    assert_eq!(read(&broker, &caught_up, "").await.json(200)["messages"], json!([]));
    read(&broker, &behind, "").await.is_problem(410, "retention");
}

#[tokio::test]
async fn a_cursor_of_one_tenant_outlives_removals_from_partitions_that_are_not_its_own() {
    let tiers = "tiers: [{name: gold, tenants: [acme], partitionsPerTenant: 1}]";
    let broker = Broker::start(&topic("t", &format!("{tiers}, {EXPIRING}"))).await;
    let cursor = cursor(&broker, "tenant=acme").await;
    broker.publish("t", [("other", json!({"tenant": "globex"}))]).await;
    eventually("it is removed", async || broker.topic("t").await, |topic| topic["messages"] == 0).await;
    assert_eq!(read(&broker, &cursor, "&tenant=acme").await.json(200)["messages"], json!([]));
    read(&broker, &cursor, "&tenant=globex").await.is_problem(410, "retention");
    read(&broker, &cursor, "").await.is_problem(410, "retention");
}

#[tokio::test]
async fn a_cursor_of_one_tenant_still_gets_what_was_stored_before_the_tenant_moved() {
    let broker = Broker::start(&topic("t", "")).await;
    let cursor = cursor(&broker, "tenant=acme").await;
    broker.publish("t", [("before", json!({"tenant": "acme"}))]).await;
    broker.apply(&topic("t", "tiers: [{name: gold, tenants: [acme], partitionsPerTenant: 1}]")).await;
    broker.publish("t", [("after", json!({"tenant": "acme"}))]).await;
    let page = read(&broker, &cursor, "&tenant=acme").await.json(200);
    assert_eq!(texts(page["messages"].as_array().unwrap()), ["before", "after"]);
}
