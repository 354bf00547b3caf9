//! Operations on many large messages at once stay within `--memory`.

use std::{cell::Cell, time::Duration};

use millrace_client::{Receipt, ReceiveOptions, Verdict};
use millrace_tests::{
    Api, Cluster, PATIENCE, Reply, Syncs,
    manifest::{pair, subscription, topic},
};
use serde_json::json;

const MIB: u64 = 1 << 20;
const MEMORY: u64 = 256 * MIB;
/// Copied by one entry, these take several times the memory.
const MESSAGES: u64 = 200;

async fn lease(broker: &Api, count: u64) -> Vec<Receipt> {
    let (subscription, mut options, mut receipts) =
        (broker.client().subscription("s"), ReceiveOptions::default(), Vec::new());
    (options.max, options.wait) = (100, PATIENCE);
    while (receipts.len() as u64) < count {
        receipts.extend(subscription.receive(&options).await.unwrap().iter().map(|leased| leased.receipt));
    }
    receipts
}

fn assert_within_memory(cluster: &mut Cluster) {
    let peaks: Vec<_> = cluster.nodes.iter_mut().map(|node| node.process().peak_memory() / MIB).collect();
    assert!(peaks.iter().all(|peak| *peak < MEMORY / MIB), "the brokers have taken {peaks:?} MiB");
}

#[tokio::test]
async fn large_messages_become_dead_letters_in_every_way_within_memory_and_are_counted() {
    let terms = |more| subscription("s", "t", &format!("delivery: Competing, {more}"));
    let manifests =
        topic("t", "type: Queue") + &terms("ackDeadline: 10m, retry: {backoff: 1h, maxBackoff: 1h}");
    let mut cluster = Cluster::prepare(&["--memory 256Mi"]).await.launch(&manifests).await;
    let (broker, all) = (&cluster[0], json!({"all": true}));
    let redrive = async || {
        broker.await_figure("s", "deadLetters", MESSAGES).await;
        assert_eq!(broker.call("s", "dead-letters/redrive", all.clone()).await["count"], MESSAGES);
    };
    let settle = async |verdict| {
        broker.client().subscription("s").settle(&lease(broker, MESSAGES).await, &verdict).await
    };
    let tenant = |number: u64| if number < MESSAGES / 2 { "a" } else { "b" };
    broker
        .fill_with("t", MESSAGES, MIB, |number, attributes| attributes.with("tenant", tenant(number)))
        .await;

    assert_eq!(settle(Verdict::Reject { reason: "no".into() }).await, Ok(Vec::new()));
    redrive().await;
    assert_eq!(settle(Verdict::Nack { delay: None, reason: "no".into() }).await, Ok(Vec::new()));
    assert_eq!(broker.call("s", "failing/dead-letter", all.clone()).await["count"], MESSAGES);
    redrive().await;

    // After a restart, all leases run out together.
    lease(broker, MESSAGES).await;
    broker.apply(&terms("ackDeadline: 1s, retry: {maxAttempts: 1}")).await;
    assert_within_memory(&mut cluster);
    cluster[0].kill().await;
    cluster.start_node(0).await;
    cluster[0].await_figure("s", "deadLetters", MESSAGES).await;
    let first_half = json!({"all": true, "tenant": "a"});
    assert_eq!(cluster[0].call("s", "dead-letters/redrive", first_half).await["count"], MESSAGES / 2);
    assert_eq!(cluster[0].call("s", "dead-letters/purge", all).await["count"], MESSAGES / 2);
    assert_within_memory(&mut cluster);
}

#[tokio::test]
async fn a_large_reject_fits_every_replica_while_another_topic_flows() {
    let count = MESSAGES / 2;
    let manifests = pair("type: Queue", "delivery: Competing, ackDeadline: 10m") + &topic("other", "");
    let mut cluster = Cluster::prepare(&["--memory 256Mi"; 3]).await.launch(&manifests).await;
    cluster.await_replicas("t", &[0, 1, 2]).await;
    let broker = &cluster[0];
    broker.fill("t", count, MIB).await;
    let (receipts, is_done) = (lease(broker, count).await, Cell::new(false));
    let bulk = async {
        let (subscription, verdict) =
            (broker.client().subscription("s"), Verdict::Reject { reason: "no".into() });
        assert_eq!(subscription.settle(&receipts, &verdict).await, Ok(Vec::new()));
        is_done.set(true);
    };
    let flow = async {
        let mut published = 0;
        while !is_done.get() {
            Reply::to(broker.to_topic("other").body("x")).await.json(201);
            published += 1;
        }
        published
    };
    let ((), published) = tokio::join!(bulk, flow);
    // A few may pass before the reject begins and after it ends, even if it holds everything up.
    assert!(published > 3, "the other topic took only {published} messages meanwhile");
    broker.await_figure("s", "deadLetters", count).await;
    assert_within_memory(&mut cluster);
}

#[tokio::test]
async fn publishers_are_held_back_while_only_the_leaders_disk_stalls() {
    let mut cluster = Cluster::prepare(&["--memory 256Mi"; 3]).await.launch(&pair("", "")).await;
    cluster.await_replicas("t", &[0, 1, 2]).await;
    let leader = cluster.leader("t").await;
    cluster[leader].disk.set(Syncs::Stall, true);
    let mut stored = 0;
    loop {
        let publish =
            cluster[leader].to_topic("t").body(vec![b'x'; MIB as usize]).timeout(Duration::from_secs(5));
        if !publish.send().await.is_ok_and(|reply| reply.status() == 201) {
            break;
        }
        stored += 1;
        // The queue may hold a sixteenth of the memory. RocksDB's full memtables would stop the leader only later.
        assert!(stored <= MEMORY / 16 / MIB + 1, "the leader goes on taking what it cannot write");
    }
    assert!(stored > 0, "the followers confirmed nothing without the leader's disk");
    cluster[leader].disk.set(Syncs::Stall, false);
    Reply::to(cluster[leader].to_topic("t").body("after")).await.json(201);
    assert_within_memory(&mut cluster);
}
