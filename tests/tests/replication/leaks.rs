//! Nothing that a broker runs outlives what it was for.

use millrace_tests::{Cluster, eventually, lifecycle, manifest::topic, sample};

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
    // The store of erasure keys stays once it is there.
    cluster[0].apply(&topic("erasing", "erasure: {subjectAttribute: id}")).await;
    for node in &cluster.nodes {
        node.publish_keyed("erasing", "a1").await;
    }
    let before = tasks(&cluster).await;
    lifecycle::create_and_use(&cluster).await;
    assert!(tasks(&cluster).await.iter().zip(&before).all(|(now, before)| *now > before + 16.0));

    lifecycle::purge(&cluster).await;
    // A few are for the connections that the brokers keep to each other's client ports.
    let are_back = |now: &Vec<f64>| now.iter().zip(&before).all(|(now, before)| *now <= before + 12.0);
    eventually(&format!("the tasks are back at {before:?}"), async || tasks(&cluster).await, are_back).await;
}
