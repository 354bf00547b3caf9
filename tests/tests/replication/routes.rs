//! Changes of routes that have to wait, or lose the broker that carries them out.

use std::time::Duration;

use millrace_tests::{
    Cluster, eventually, field,
    manifest::{pair, subscription, topic},
    trial::{Fault, Trial},
};

const IN_GOLD_POOL: &str = "tiers: [{name: gold, tenants: [''], partitions: 1, pool: gold}]";

#[tokio::test]
async fn a_change_that_waits_for_a_pool_stops_nothing_and_can_be_reverted() {
    let mut cluster = Cluster::start(&pair("", "")).await;
    cluster[0]
        .cli("apply -f -", &topic("t", IN_GOLD_POOL))
        .await
        .fails_with("no broker of the pool gold has joined");
    cluster[1].publish_keyed("t", "a1").await;
    assert!(cluster[0].cli("status", "").await.ok().contains("The routes of t are changing"));
    cluster[0].apply(&topic("t", "partitions: 2")).await;
    cluster[1].publish_keyed("t", "a2").await;

    // Now the pool is known, and down.
    let gold = cluster.add("--pool gold").await;
    cluster.start_node(gold).await;
    cluster[gold].kill().await;
    cluster[0]
        .cli("apply -f -", &topic("t", IN_GOLD_POOL))
        .await
        .fails_with("a leader of partition 2 in the pool gold");
    cluster[1].publish_keyed("t", "a3").await;
    cluster[0].apply(&subscription("late", "t", "start: Latest")).await;
    cluster[1].publish_keyed("t", "a4").await;

    cluster.start_node(gold).await;
    let status = eventually(
        "the change is done",
        async || cluster[0].topic("t").await,
        |topic| topic["change"].is_null(),
    )
    .await;
    let published = cluster[1].publish_keyed("t", "a5").await;
    assert_eq!(field(published.as_array().unwrap(), "partition"), [2]);
    assert_eq!(cluster.node_at(&status["partitions"][2]["leader"]), gold);
    assert_eq!(cluster[2].drain("late", 2).await, ["a4", "a5"]);
    assert_eq!(cluster[2].drain("s", 5).await, ["a1", "a2", "a3", "a4", "a5"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_outlive_the_catalogs_leader() {
    let mut trial = Trial::begin(Cluster::start("").await, 5).await;
    for millis in [15, 40, 90] {
        trial.cluster.await_ready().await;
        let nodes = trial.cluster.describe(0).await["nodes"].take();
        let leader = nodes.as_array().unwrap().iter().find(|node| node["catalog"] == "leader");
        let leader = leader.map_or(0, |leader| trial.cluster.node_at(&leader["address"]));
        trial.reroute();
        tokio::time::sleep(Duration::from_millis(millis)).await;
        Fault::Kill.strike(&mut trial.cluster, leader, Duration::from_secs(2), &mut trial.random).await;
        trial.await_progress().await;
    }
    trial.cluster.await_ready().await;
    let verdict = trial.end().await;
    verdict.assert_clean();
    assert!(verdict.epochs > 4, "{verdict:?}");
}
