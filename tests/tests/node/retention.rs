//! What leaves the log, and the disk.

use millrace_tests::{Broker, Reply, eventually, manifest::pair, texts};

const MIB: u64 = 1 << 20;

#[tokio::test]
async fn old_messages_are_removed_and_counted_but_no_lease_or_dead_letter_goes_with_them() {
    let broker = Broker::start(&pair("", "retry: {backoff: 1ms}")).await;
    let cursor = broker.read("t", "").await["cursor"].take();
    broker.publish_keyed("t", "d1 a1 a2 a3").await;
    let out = broker.take("s", 2).await;
    broker.settle("s", "reject", &out[..1]).await;
    broker.apply(&pair("retention: {maxAge: 1ms}", "retry: {backoff: 1ms}")).await;
    assert_eq!(broker.await_figure("s", "removed", 2).await["backlog"], 1);
    broker
        .get(&format!("/v1/topics/t/messages?from={}", cursor.as_str().unwrap()))
        .await
        .is_problem(410, "retention");

    broker.apply(&pair("", "retry: {backoff: 1ms}")).await;
    broker.publish_keyed("t", "a4").await;
    broker.assert_offers_nothing("s").await;
    broker.settle("s", "nack", &out[1..]).await;
    assert_eq!(broker.drain("s", 1).await, ["a4"]);
    let status = broker.subscription("s").await;
    assert_eq!([&status["removed"], &status["deadLetters"]], [3, 1]);
    assert_eq!(texts(broker.read("t", "").await["messages"].as_array().unwrap()), ["a4"]);
}

#[tokio::test]
async fn a_full_stream_drops_its_oldest_and_frees_the_disk() {
    let broker = Broker::start(&pair("partitions: 3, retention: {maxBytes: 4Mi}", "")).await;
    broker.publish_keyed("t", "oldest").await;
    broker.fill("t", 600, MIB / 8).await;
    broker.publish_keyed("t", "newest").await;
    let size = async || broker.topic("t").await;
    let topic = eventually("it fits", size, |topic| topic["bytes"].as_u64() <= Some(4 * MIB)).await;
    assert!(topic["bytes"].as_u64() > Some(2 * MIB), "{topic}");
    assert_eq!(broker.read("t", "key=o").await["messages"], serde_json::json!([]));
    assert_eq!(broker.read("t", "key=n").await["messages"][0]["event"]["data"], "newest");
    let status = broker.subscription("s").await;
    assert_eq!(status["removed"].as_u64().unwrap() + status["backlog"].as_u64().unwrap(), 602);
    eventually("the disk is freed", async || broker.disk_use(), |used| *used < 20 * MIB).await;
}

#[tokio::test]
async fn a_full_queue_refuses_publishes_until_its_workers_catch_up() {
    let broker = Broker::start(&pair("type: Queue, partitions: 2, retention: {maxBytes: 1Mi}", "")).await;
    let publish = async || Reply::to(broker.to_topic("t").body(vec![0; 300_000])).await;
    for _ in 0..3 {
        publish().await.json(201);
    }
    publish().await.is_problem(503, "maxBytes");
    broker.discard("s", 1).await;
    publish().await.json(201);
    assert_eq!(broker.subscription("s").await["removed"], 0);
}

#[tokio::test]
async fn one_leased_message_does_not_keep_the_space_of_those_behind_it() {
    let broker = Broker::start(&pair("type: Queue", "ackDeadline: 1h")).await;
    broker.publish_keyed("t", "a1").await;
    broker.take("s", 1).await;
    broker.fill("t", 50_000, 2048).await;
    assert!(broker.disk_use() > 90 * MIB);
    broker.discard("s", 50_000).await;
    eventually("the disk is freed", async || broker.disk_use(), |used| *used < 10 * MIB).await;
    broker.publish_keyed("t", "b1").await;
    assert_eq!(texts(broker.read("t", "").await["messages"].as_array().unwrap()), ["a1", "b1"]);
    assert_eq!(broker.drain("s", 1).await, ["b1"]);
}
