//! Failover, idle cost and catching up.

use std::time::{Duration, Instant};

use millrace_client::{AttributesBuilder, Message};
use millrace_tests::{Cluster, manifest::topic};
use tokio::time::sleep;

use crate::processor::percent_of_a_core;

const MIB: u64 = 1 << 20;

pub async fn failover() {
    let mut cluster = Cluster::plain(&[""; 3], &topic("t", "")).await;
    let (topic, mut pauses) = (cluster[0].client().topic("t"), Vec::new());
    let publish = async || {
        topic.publish(Message::new(AttributesBuilder::default().fill_in(), "x").unwrap()).await.unwrap()
    };
    for _ in 0..15 {
        let leader = cluster.leader("t").await;
        publish().await;
        let killed = Instant::now();
        cluster[leader].kill().await;
        publish().await;
        pauses.push(killed.elapsed());
        cluster.start_node(leader).await;
        sleep(Duration::from_secs(5)).await;
    }
    pauses.sort();
    println!("from the kill to the next confirmation: median {:.2?}, longest {:.2?}", pauses[7], pauses[14]);
}

pub async fn idle() {
    let start = Instant::now();
    let topics: String = (0..5).map(|n| topic(&format!("t{n}"), "partitions: 100")).collect();
    let mut cluster = Cluster::plain(&[""; 3], &topics).await;
    println!("in force after {:.1?}", start.elapsed());
    sleep(Duration::from_secs(15)).await;
    for (node, busy) in percent_of_a_core(&mut cluster, Duration::from_secs(30)).await.into_iter().enumerate()
    {
        let memory = cluster[node].process().peak_memory();
        println!("node {node}: {busy:.1}% of a core, at most {} MiB", memory / MIB);
    }
    cluster[2].wipe().await;
    let start = Instant::now();
    cluster.start_node(2).await;
    println!("a wiped node has all 500 again after {:.1?}", start.elapsed());
}

pub async fn catch_up() {
    let mut cluster = Cluster::plain(&["--memory 512Mi"; 3], &topic("t", "")).await;
    cluster[0].fill("t", 2048, MIB).await;
    cluster[2].wipe().await;
    let (start, mut meanwhile) = (Instant::now(), 0);
    cluster.spawn(2);
    while !cluster[2].is_ready().await {
        cluster[0].fill("t", 1, MIB).await;
        meanwhile += 1;
        sleep(Duration::from_millis(50)).await;
    }
    cluster.await_replicas("t", &[0, 1, 2]).await;
    println!("caught up after {:.1?}, while {meanwhile} messages of 1 MiB were published", start.elapsed());
    for node in 0..3 {
        println!("node {node}: at most {} MiB", cluster[node].process().peak_memory() / MIB);
    }
}
