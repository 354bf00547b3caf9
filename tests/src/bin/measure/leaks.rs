//! Whether memory and idle CPU come back once resources are purged.

use std::time::Duration;

use millrace_tests::{Cluster, lifecycle};
use tokio::time::sleep;

use crate::processor::percent_of_a_core;

const MIB: u64 = 1 << 20;
const IDLE_FOR: Duration = Duration::from_secs(10);
const ROUNDS_PER_REPORT: u32 = 50;
/// Caches fill at first, so only several reports tell a leak from them.
const REPORTS: u32 = 6;

pub async fn leaks() {
    let mut cluster = Cluster::plain(&["--memory 256Mi"; 3], "").await;
    report(&mut cluster, 0).await;
    for round in 1..=REPORTS * ROUNDS_PER_REPORT {
        lifecycle::create_and_use(&cluster).await;
        lifecycle::purge(&cluster).await;
        if round % ROUNDS_PER_REPORT == 0 {
            report(&mut cluster, round).await;
        }
    }
}

async fn report(cluster: &mut Cluster, rounds: u32) {
    sleep(IDLE_FOR).await;
    let busy = percent_of_a_core(cluster, IDLE_FOR).await;
    let memory: Vec<_> =
        cluster.nodes.iter_mut().map(|node| node.process().resident_memory() / MIB).collect();
    println!("after {rounds} rounds: {memory:?} MiB, {busy:.1?}% of a core");
}
