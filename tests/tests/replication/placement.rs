//! Replicas spread out, and move while messages flow.

use millrace_tests::{
    Cluster, eventually,
    manifest::{pair, topic},
    trial::Trial,
};
use serde_json::Value;

/// One figure of each node, smallest first.
fn figures(cluster: &Value, figure: &str) -> Vec<u64> {
    let mut all: Vec<_> =
        cluster["nodes"].as_array().unwrap().iter().map(|node| node[figure].as_u64().unwrap()).collect();
    all.sort_unstable();
    all
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_added_and_another_drained_under_load() {
    let mut trial = Trial::begin(Cluster::start(&topic("idle", "partitions: 2")).await, 4).await;
    let cluster = &mut trial.cluster;
    let first = cluster[0].address;
    cluster[1].cli(&format!("drain {first}"), "").await.fails_with("add one, or lower replicationFactor");

    let added = cluster.add("").await;
    cluster.start_node(added).await;
    let even = |now: &Value| {
        now["moving"] == 0 && figures(now, "replicas") == [9; 4] && figures(now, "leaders") == [3; 4]
    };
    eventually("replicas and leaders are even", async || cluster.describe(0).await, even).await;

    cluster[1].cli(&format!("drain {first}"), "").await.ok();
    cluster.await_replicas("stream", &[1, 2, 3]).await;
    // The others must now do without it, and without one more.
    cluster[0].kill().await;
    cluster[1].kill().await;
    trial.await_progress().await;
    let verdict = trial.end().await;
    verdict.assert_clean();
    assert_eq!(verdict.unconfirmed, 0);
}

#[tokio::test]
async fn replication_factor_and_pool_move_the_replicas() {
    let cluster =
        Cluster::prepare(&["", "", "", "--pool gold"]).await.launch(&pair("replicationFactor: 1", "")).await;
    let copies = async || cluster[0].topic("t").await["partitions"][0]["replicas"].as_array().unwrap().len();
    assert_eq!(copies().await, 1);
    for (word, spec, nodes) in [
        ("a1", "replicationFactor: 3", &[0, 1, 2][..]),
        ("a2", "replicationFactor: 1, pool: gold", &[3]),
        ("a3", "", &[0, 1, 2]),
    ] {
        cluster[0].apply(&topic("t", spec)).await;
        cluster[1].publish_keyed("t", word).await;
        cluster.await_replicas("t", nodes).await;
    }
    assert_eq!(cluster[3].drain("s", 3).await, ["a1", "a2", "a3"]);
    cluster[0]
        .cli("apply -f -", &topic("t", "replicationFactor: 4"))
        .await
        .fails_with("the pool default has 3");
    cluster[0]
        .cli("apply -f -", &topic("t", "pool: silver"))
        .await
        .fails_with("no broker of the pool silver");
}

#[tokio::test]
async fn new_partitions_avoid_a_broker_that_is_down() {
    let mut cluster = Cluster::start("").await;
    cluster[2].kill().await;
    let down = |now: &Value| now["nodes"].as_array().unwrap().iter().any(|node| node["state"] == "down");
    eventually("it is missed", async || cluster.describe(0).await, down).await;
    cluster[0].apply(&topic("t", "partitions: 4, replicationFactor: 1")).await;
    assert_eq!(figures(&cluster.describe(0).await, "replicas"), [0, 2, 2]);
}

#[tokio::test]
async fn without_a_replication_factor_a_topic_grows_with_its_pool() {
    let mut cluster = Cluster::prepare(&[""]).await;
    cluster.peers = 1;
    let mut cluster = cluster.launch(&topic("t", "")).await;
    cluster[0].publish_keyed("t", "a1").await;
    for _ in 0..2 {
        let added = cluster.add("--pool-size 3").await;
        cluster.start_node(added).await;
    }
    cluster.await_replicas("t", &[0, 1, 2]).await;
    cluster[0].kill().await;
    assert_eq!(cluster[1].stored("t").await.0, 1);
}
