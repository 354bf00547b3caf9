//! Both releases in one cluster, under the fault harness's load and its checker.

use millrace_tests::{
    Cluster, PATIENCE,
    Release::{self, Previous, This},
    eventually,
    manifest::topic,
    trial::{Fault, Trial},
    within,
};

use crate::{catalog_leader, format_of, formats, previous_cluster, replicas::stop_in_agreement, restart_as};

/// Restarts one broker while the routes change.
async fn switch(trial: &mut Trial, node: usize, release: Release) {
    trial.reroute();
    restart_as(&mut trial.cluster, node, release).await;
    trial.await_progress().await;
}

/// Has the other two brokers, which run the same release, lead the catalog and create partitions.
async fn let_the_others_lead(trial: &mut Trial, odd_one: usize, new_topic: &str) {
    while catalog_leader(&trial.cluster).await == odd_one {
        switch(trial, odd_one, trial.cluster[odd_one].release).await;
    }
    let leader = catalog_leader(&trial.cluster).await;
    trial.cluster[leader].apply(&topic(new_topic, "partitions: 3")).await;
    trial.cluster.await_replicas(new_topic, &[0, 1, 2]).await;
    let leading = async || {
        let nodes = trial.cluster.describe(leader).await["nodes"].take();
        nodes.as_array().unwrap().iter().filter(|node| node["leaders"] != 0).count()
    };
    eventually("brokers of both releases lead partitions", leading, |count| *count == 3).await;
}

/// Gives the odd one an empty volume, which the other release then fills.
async fn copy_to(cluster: &mut Cluster, odd_one: usize) {
    cluster[0].fill("bulk", 24, 1 << 20).await;
    let snapshots = |cluster: &mut Cluster| {
        cluster[odd_one].process().log().matches("took a snapshot of partition").count()
    };
    let before = snapshots(cluster);
    cluster[odd_one].wipe().await;
    cluster.start_node(odd_one).await;
    cluster.await_replicas("bulk", &[0, 1, 2]).await;
    assert!(snapshots(cluster) > before, "the broker caught up without a snapshot");
}

/// `None` if a broker leaves format 1 on the way.
async fn upgrade_and_roll_back(cluster: Cluster) -> Option<Trial> {
    let dirs: Vec<_> = cluster.nodes.iter().map(|node| node.disk.data_dir()).collect();
    let has_risen = async || dirs.iter().any(|dir| format_of(dir) > 1);
    tokio::select! {
        trial = take_each_broker_up_and_down(cluster) => Some(trial),
        _ = within(10 * PATIENCE, "the rollback is over", has_risen, |risen| *risen) => None,
    }
}

async fn take_each_broker_up_and_down(cluster: Cluster) -> Trial {
    let mut trial = Trial::begin(cluster, 7).await;
    switch(&mut trial, 0, This).await;
    let_the_others_lead(&mut trial, 0, "by-the-previous").await;
    switch(&mut trial, 1, This).await;
    let_the_others_lead(&mut trial, 2, "by-this").await;
    switch(&mut trial, 2, This).await;
    for node in [1, 2, 0] {
        switch(&mut trial, node, Previous).await;
    }
    trial
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_is_upgraded_rolled_back_upgraded_and_finalized_under_load() {
    let mut trial = upgrade_and_roll_back(previous_cluster("").await).await.expect("the format stays 1");
    for node in 0..3 {
        switch(&mut trial, node, This).await;
    }
    assert_eq!(formats(&trial.cluster), [1; 3]);
    trial.reroute();
    trial.cluster[0].cli("finalize", "").await.ok();
    assert_eq!(formats(&trial.cluster), [2; 3]);
    for fault in [Fault::Kill, Fault::Wipe] {
        trial.strike(fault).await;
    }
    trial.cluster.await_ready().await;
    trial.end().await.assert_clean();
    stop_in_agreement(&mut trial.cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_gate_the_upgrade_cannot_be_rolled_back() {
    let mut cluster = previous_cluster("").await;
    cluster.environment.push(("MILLRACE_FAULT", "no-format-gate"));
    assert!(upgrade_and_roll_back(cluster).await.is_none());
}

#[tokio::test]
async fn code_that_does_not_ask_for_the_format_is_stopped_at_the_gate() {
    let mut broker = Cluster::prepare(&[""]).await;
    broker[0].release = Previous;
    let mut broker = broker.launch(&topic("t", "")).await;
    restart_as(&mut broker, 0, This).await;
    broker.environment.push(("MILLRACE_FAULT", "unasked-format"));
    restart_as(&mut broker, 0, This).await;
    broker[0].cli("apply -f -", &topic("u", "")).await.fails_with("needs format 2");
    assert_eq!(formats(&broker), [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mixed_cluster_copies_snapshots_both_ways_and_survives_faults() {
    let mut trial = Trial::begin(previous_cluster(&topic("bulk", "")).await, 8).await;
    switch(&mut trial, 0, This).await;
    copy_to(&mut trial.cluster, 0).await;
    trial.strike(Fault::Isolate).await;
    switch(&mut trial, 1, This).await;
    copy_to(&mut trial.cluster, 2).await;
    for fault in [Fault::Kill, Fault::PowerLossEverywhere] {
        trial.strike(fault).await;
    }
    trial.cluster.await_ready().await;
    trial.end().await.assert_clean();
    assert_eq!(trial.cluster[2].stored("bulk").await, (48, 48 << 20));
    stop_in_agreement(&mut trial.cluster).await;
    assert_eq!(formats(&trial.cluster), [1; 3]);
}
