//! What operations on a whole backlog cost the broker, and its other topics.

use std::time::{Duration, Instant};

use millrace_client::{Receipt, ReceiveOptions, Verdict};
use millrace_tests::{
    Api, Cluster, PATIENCE,
    manifest::{subscription, topic},
};
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::processor::percent_of_a_core;

const MIB: u64 = 1 << 20;
const RECEIPTS_PER_CALL: usize = 10_000;
const IDLE_FOR: Duration = Duration::from_secs(5);

pub async fn bulk() {
    for (count, size) in [(500, MIB), (100_000, 16)] {
        println!("{count} messages of {size} bytes");
        let manifests = topic("t", "type: Queue") + &topic("other", "") + &wanting("");
        let mut cluster = Cluster::prepare(&["--memory 256Mi"]).await.launch(&manifests).await;
        operate(&cluster[0], count, size).await;
        sleep(IDLE_FOR).await;
        let busy = percent_of_a_core(&mut cluster, IDLE_FOR).await[0];
        let memory = cluster[0].process().peak_memory();
        println!("  at most {} MiB; afterwards {busy:.1}% of a core", memory / MIB);
    }
}

fn wanting(types: &str) -> String {
    subscription("s", "t", &format!("delivery: Competing, ackDeadline: 10m, filter: {{types: [{types}]}}"))
}

async fn operate(broker: &Api, count: u64, size: u64) {
    let all = json!({"all": true});
    broker.fill("t", count, size).await;
    beside_another_topic(broker, "lease and reject", reject_all(broker, count)).await;
    beside_another_topic(broker, "redrive", async {
        assert_eq!(broker.call("s", "dead-letters/redrive", all.clone()).await["count"], count);
    })
    .await;
    reject_all(broker, count).await;
    beside_another_topic(broker, "purge the dead letters", async {
        assert_eq!(broker.call("s", "dead-letters/purge", all.clone()).await["count"], count);
    })
    .await;

    broker.fill("t", count, size).await;
    for (name, types, withheld) in [("mistype the filter", "typo", count), ("revert it", "", 0)] {
        beside_another_topic(broker, name, async {
            broker.apply(&wanting(types)).await;
            broker.await_figure("s", "withheld", withheld).await;
        })
        .await;
    }
    beside_another_topic(broker, "seek to the end", broker.call("s", "seek", json!({"to": "latest"}))).await;
    broker.fill("t", count, size).await;
    beside_another_topic(broker, "purge the topic", async {
        broker.cli("delete topic t --purge", "").await.ok()
    })
    .await;
}

async fn reject_all(broker: &Api, count: u64) {
    let (subscription, mut options) = (broker.client().subscription("s"), ReceiveOptions::default());
    (options.max, options.wait) = (RECEIPTS_PER_CALL as u32, PATIENCE);
    let mut receipts = Vec::<Receipt>::new();
    while (receipts.len() as u64) < count {
        receipts.extend(subscription.receive(&options).await.unwrap().iter().map(|leased| leased.receipt));
    }
    for receipts in receipts.chunks(RECEIPTS_PER_CALL) {
        subscription.settle(receipts, &Verdict::Reject { reason: "no".into() }).await.unwrap();
    }
}

async fn beside_another_topic(broker: &Api, name: &str, operation: impl Future) {
    let (start, done) = (Instant::now(), CancellationToken::new());
    let operate = async {
        operation.await;
        done.cancel();
    };
    let publish = async {
        let mut longest = Duration::ZERO;
        while !done.is_cancelled() {
            let sent = Instant::now();
            broker.publish_keyed("other", "a1").await;
            longest = longest.max(sent.elapsed());
            sleep(Duration::from_millis(10)).await;
        }
        longest
    };
    let ((), longest) = tokio::join!(operate, publish);
    println!("  {name}: {:.1?}; a publish to another topic took at most {longest:.0?}", start.elapsed());
}
