//! Operations on many large messages at once stay within `--memory`.

use std::time::Duration;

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

async fn lease_all(broker: &Api) -> Vec<Receipt> {
    let (subscription, mut options, mut receipts) =
        (broker.client().subscription("s"), ReceiveOptions::default(), Vec::new());
    (options.max, options.wait) = (100, PATIENCE);
    while (receipts.len() as u64) < MESSAGES {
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
    let settle =
        async |verdict| broker.client().subscription("s").settle(&lease_all(broker).await, &verdict).await;
    broker.fill("t", MESSAGES, MIB).await;

    assert_eq!(settle(Verdict::Reject { reason: "no".into() }).await, Ok(Vec::new()));
    redrive().await;
    assert_eq!(settle(Verdict::Nack { delay: None, reason: "no".into() }).await, Ok(Vec::new()));
    assert_eq!(broker.call("s", "failing/dead-letter", all.clone()).await["count"], MESSAGES);
    redrive().await;

    // After a restart, all leases run out together.
    lease_all(broker).await;
    broker.apply(&terms("ackDeadline: 1s, retry: {maxAttempts: 1}")).await;
    assert_within_memory(&mut cluster);
    cluster[0].kill().await;
    cluster.start_node(0).await;
    cluster[0].await_figure("s", "deadLetters", MESSAGES).await;
    assert_eq!(cluster[0].call("s", "dead-letters/purge", all).await["count"], MESSAGES);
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
