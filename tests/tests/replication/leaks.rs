//! Nothing that a broker runs outlives what it was for.

use millrace_tests::{
    Cluster, eventually,
    manifest::{group, subscription, topic},
    sample,
};
use serde_json::json;

async fn tasks(cluster: &Cluster) -> Vec<f64> {
    let mut counts = Vec::new();
    for node in &cluster.nodes {
        counts.push(sample(&node.get("/metrics").await.text, "millrace_tasks"));
    }
    counts
}

#[tokio::test]
async fn no_task_is_left_of_what_has_been_purged() {
    let cluster = Cluster::start("").await;
    let tiers = "tiers: [{name: gold, tenants: [acme], partitionsPerTenant: 1}]";
    let manifests = [
        topic("t", &format!("type: Queue, partitions: 16, {tiers}, erasure: {{subjectAttribute: id}}")),
        subscription("s", "t", "filter: {types: [test]}, limits: {inFlightPerTenant: 5, perSecond: 1000}"),
        subscription("ordered", "t", "delivery: Partitioned"),
        group("g", "s", "tier: gold"),
    ];
    let before = tasks(&cluster).await;
    cluster[0].apply(&manifests.concat()).await;
    cluster[1].publish("t", (0..20).map(|number| (number, json!({})))).await;
    cluster[2].take("s", 2).await;
    cluster[2].take("ordered", 2).await;
    assert!(tasks(&cluster).await.iter().zip(&before).all(|(now, before)| *now > before + 16.0));

    cluster[0].cli("delete group g", "").await.ok();
    cluster[0].cli("delete topic t --purge", "").await.ok();
    // A few are for the connections that the brokers keep to each other's client ports.
    let are_back = |now: &Vec<f64>| now.iter().zip(&before).all(|(now, before)| *now <= before + 12.0);
    eventually(&format!("the tasks are back at {before:?}"), async || tasks(&cluster).await, are_back).await;
}
