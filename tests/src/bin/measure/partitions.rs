//! A cluster with many partitions.

use std::time::{Duration, Instant};

use millrace_client::{AttributesBuilder, Message, Topic};
use millrace_tests::{
    Cluster,
    manifest::{subscription, topic},
    sample,
};
use tokio::time::sleep;

use crate::processor::percent_of_a_core;

const MIB: u64 = 1 << 20;
const TOPICS: usize = 100;
const PARTITIONS_PER_TOPIC: usize = 100;

pub async fn partitions() {
    let mut cluster = Cluster::plain(&["--memory 1Gi"; 3], &topic("other", "partitions: 3")).await;
    let other = cluster[0].client().topic("other");
    let resources = |number| {
        let name = format!("t{number}");
        topic(&name, &format!("partitions: {PARTITIONS_PER_TOPIC}")) + &subscription(&name, &name, "")
    };
    let manifests: String = (0..TOPICS).map(resources).collect();
    beside_publishes("applying", &other, async {
        // The command stops waiting long before all are in force.
        while let Some(error) =
            Some(cluster[0].cli("apply -f -", &manifests).await).filter(|run| !run.success)
        {
            assert!(error.stderr.contains("is recorded"), "{}", error.stderr);
        }
    })
    .await;
    report(&mut cluster).await;

    beside_publishes("using each partition", &other, async {
        for number in 0..TOPICS {
            cluster[0].fill(&format!("t{number}"), PARTITIONS_PER_TOPIC as u64, 128).await;
        }
    })
    .await;
    report(&mut cluster).await;

    beside_publishes("electing after a kill", &other, async {
        cluster[2].kill().await;
        sleep(Duration::from_millis(200)).await;
        while sample(&cluster[0].get("/metrics").await.text, "millrace_partitions_leaderless") > 0.0 {
            sleep(Duration::from_millis(500)).await;
        }
    })
    .await;
    beside_publishes("restarting", &other, cluster.start_node(2)).await;
    beside_publishes("handing back", &other, sleep(Duration::from_secs(90))).await;
    report(&mut cluster).await;
}

/// Times `work`, and meanwhile publishes to `topic`, one message at a time.
async fn beside_publishes(what: &str, topic: &Topic, work: impl Future<Output = ()>) {
    let (start, mut slowest) = (Instant::now(), Duration::ZERO);
    let mut work = std::pin::pin!(work);
    let mut took = None;
    while took.is_none() {
        let publish = async {
            let sent = Instant::now();
            topic.publish(Message::new(AttributesBuilder::default().fill_in(), "x").unwrap()).await.unwrap();
            slowest = slowest.max(sent.elapsed());
            sleep(Duration::from_millis(10)).await;
        };
        let mut publish = std::pin::pin!(publish);
        tokio::select! {
            () = &mut publish => {}
            () = &mut work => {
                took = Some(start.elapsed());
                publish.await;
            }
        }
    }
    println!("{what}: {:.1?}; the slowest publish to another topic took {slowest:.2?}", took.unwrap());
}

async fn report(cluster: &mut Cluster) {
    sleep(Duration::from_secs(5)).await;
    let busy = percent_of_a_core(cluster, Duration::from_secs(20)).await;
    let memory: Vec<_> = cluster.nodes.iter_mut().map(|node| node.process().peak_memory() / MIB).collect();
    println!("  idle: {busy:.1?}% of a core; so far at most {memory:?} MiB");
}
