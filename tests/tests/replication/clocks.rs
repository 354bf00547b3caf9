//! Brokers whose wall clocks are wrong.

use millrace_tests::{
    Cluster, Reply, eventually,
    manifest::{pair, subscription, topic},
    sample,
};
use serde_json::json;

const YEAR: i64 = 365 * 86_400;
const KEEPS_A_WEEK: &str = "partitions: 3, retention: {maxAge: 7d}, deduplicationWindow: 1h";

/// Returns once every leader has applied its retention and its agenda since.
async fn await_housekeeping(cluster: &Cluster) {
    cluster[0].apply(&topic("canary", "partitions: 3, retention: {maxAge: 2500ms}")).await;
    cluster[0].publish_keyed("canary", "a1 b1 c1 d1 e1 f1").await;
    eventually("the canary is gone", async || cluster[0].topic("canary").await, |t| t["messages"] == 0).await;
}

async fn await_offset(cluster: &Cluster, node: usize, seconds: i64) {
    let offset = async || sample(&cluster[node].get("/metrics").await.text, "millrace_clock_offset_seconds");
    eventually("the broker knows how far off it is", offset, |offset| (offset - seconds as f64).abs() < 30.0)
        .await;
}

#[tokio::test]
async fn a_clock_that_jumps_removes_nothing_and_the_broker_says_so() {
    let mut cluster = Cluster::prepare(&[""])
        .await
        .launch(&(pair(KEEPS_A_WEEK, "") + &subscription("kept", "t", "")))
        .await;
    cluster[0].publish_keyed("t", "a1 b1 c1 d1").await;
    cluster[0].cli("delete subscription kept", "").await.ok();
    for seconds in [YEAR, -YEAR] {
        cluster[0].disk.set_clock(seconds);
        await_offset(&cluster, 0, seconds).await;
        await_housekeeping(&cluster).await;
    }
    let log = cluster[0].process().log();
    assert!(log.contains("this machine's clock is 31536000 s ahead"), "{log}");
    assert_eq!(cluster[0].publish_keyed("t", "a1").await[0]["duplicate"], true);
    assert!(cluster[0].apply(&subscription("kept", "t", "")).await.contains("resumed"));
    assert_eq!(cluster[0].subscription("kept").await["backlog"], 4);
}

#[tokio::test]
async fn a_broker_that_starts_with_a_wrong_clock_goes_by_the_others() {
    let mut cluster = Cluster::start(&pair(KEEPS_A_WEEK, "")).await;
    cluster[0].fill("t", 30, 10).await;
    cluster[1].kill().await;
    cluster[1].disk.set_clock(YEAR);
    cluster.start_node(1).await;
    await_offset(&cluster, 1, YEAR).await;
    let leads = |topic: &serde_json::Value| {
        topic["partitions"].as_array().unwrap().iter().any(|one| cluster.node_at(&one["leader"]) == 1)
    };
    eventually("it leads again", async || cluster[0].topic("t").await, leads).await;
    await_housekeeping(&cluster).await;
    assert_eq!(cluster[0].stored("t").await.0, 30);
}

#[tokio::test]
async fn after_a_start_with_a_clock_that_was_ahead_everything_works_again() {
    let terms = "retry: {backoff: 2s, maxBackoff: 2s}";
    let mut cluster = Cluster::prepare(&[""]).await.launch(&pair(KEEPS_A_WEEK, terms)).await;
    cluster[0].publish_keyed("t", "a1").await;
    cluster[0].kill().await;
    cluster[0].disk.set_clock(YEAR);
    cluster.start_node(0).await;
    await_housekeeping(&cluster).await;
    cluster[0].publish_keyed("t", "a2").await;
    cluster[0].settle("s", "nack", &cluster[0].take("s", 1).await).await;

    cluster[0].kill().await;
    cluster[0].disk.set_clock(0);
    cluster.start_node(0).await;
    assert_eq!(cluster[0].drain("s", 2).await, ["a1", "a2"]);
    assert_eq!(cluster[0].publish_keyed("t", "a1").await[0]["duplicate"], true);
    cluster[0].publish_keyed("t", "a3").await;
    cluster[0].call("s", "seek", json!({"to": "latest"})).await;
    assert_eq!(cluster[0].subscription("s").await["backlog"], 0);
    await_housekeeping(&cluster).await;
}

#[tokio::test]
async fn a_broker_that_starts_a_year_ahead_releases_and_expires_nothing() {
    let mut cluster =
        Cluster::start(&pair("partitions: 3, replicationFactor: 1", "delivery: Competing")).await;
    for query in ["delay=30d", "ttl=30d"].repeat(6) {
        Reply::to(cluster[1].post(&format!("/v1/topics/t/messages?{query}"))).await.json(201);
    }
    cluster[1].kill().await;
    cluster[1].disk.set_clock(YEAR);
    cluster.start_node(1).await;
    await_offset(&cluster, 1, YEAR).await;
    for _ in 0..3 {
        Reply::to(cluster[1].post("/v1/topics/t/messages?delay=500ms")).await.json(201);
    }
    cluster[0].await_figure("s", "backlog", 9).await;
    assert_eq!(cluster[0].take("s", 9).await.len(), 9);
    assert_eq!(cluster[0].topic("t").await["delayed"], 6);
}
