//! The fault harness, briefly, and the proof that it catches a broken broker.

use std::time::Duration;

use millrace_tests::{
    Cluster, Syncs,
    manifest::pair,
    trial::{Fault, Trial, Wrong},
};

#[tokio::test(flavor = "multi_thread")]
async fn every_fault_in_turn_breaks_no_promise() {
    let mut trial = Trial::begin(Cluster::prepare(&["--memory 64Mi"; 3]).await.launch("").await, 1).await;
    let mut faults = Fault::ALL;
    trial.random.shuffle(&mut faults);
    for fault in faults {
        trial.strike(fault).await;
    }
    trial.cluster.await_ready().await;
    trial.end().await.assert_clean();
}

async fn after_losing_power(skipping_syncs: bool) -> millrace_tests::trial::Verdict {
    let mut trial = Trial::begin(Cluster::start("").await, 2).await;
    if skipping_syncs {
        trial.cluster.nodes.iter().for_each(|node| node.disk.set(Syncs::Skip, true));
    }
    for _ in 0..5 {
        trial.await_progress().await;
    }
    Fault::PowerLossEverywhere.strike(&mut trial.cluster, 0, Duration::ZERO, &mut trial.random).await;
    trial.cluster.await_ready().await;
    trial.end().await
}

#[tokio::test(flavor = "multi_thread")]
async fn power_loss_on_every_node_loses_nothing_that_was_confirmed() {
    after_losing_power(false).await.assert_clean();
}

/// With this memory, some rounds end before a flush and some after one.
#[tokio::test]
async fn power_loss_loses_nothing_of_a_log_that_was_trimmed_while_busy() {
    let mut cluster = Cluster::prepare(&["--memory 128Mi"; 3]).await.launch(&pair("", "")).await;
    let mut random = fastrand::Rng::with_seed(4);
    for round in 1..=3 {
        for _ in 0..12 {
            cluster[0].fill("t", 8, 64 << 10).await;
        }
        cluster[0].discard("s", 90).await;
        Fault::PowerLossEverywhere.strike(&mut cluster, 0, Duration::ZERO, &mut random).await;
        cluster.await_ready().await;
        assert_eq!(cluster[0].stored("t").await, (round * 96, round * (6 << 20)));
        assert_eq!(cluster[0].subscription("s").await["backlog"], round * 6);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_brokers_that_skip_the_sync() {
    assert!(after_losing_power(true).await.found(Wrong::Lost));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_a_broker_that_hands_out_before_the_lease_commits() {
    let mut cluster = Cluster::prepare(&[""; 3]).await;
    cluster.environment.push(("MILLRACE_FAULT", "early-lease"));
    let mut trial = Trial::begin(cluster.launch("").await, 3).await;
    for node in 0..3 {
        // A pause of delivery leaves a backlog for the cut-off leader to hand out.
        let keyed = |paused| millrace_tests::trial::subscription("keyed", &format!("paused: {paused}"));
        trial.cluster[node].apply(&keyed(true)).await;
        for _ in 0..8 {
            trial.await_progress().await;
        }
        trial.cluster[node].apply(&keyed(false)).await;
        Fault::Isolate.strike(&mut trial.cluster, node, Duration::from_secs(4), &mut trial.random).await;
        trial.await_progress().await;
    }
    assert!(trial.end().await.found(Wrong::TwoOut));
}
