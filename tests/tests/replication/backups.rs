//! Promise 8 with real processes: a pipeline on three brokers is backed up under faults, and restored on one.

use std::time::Duration;

use millrace_probes::{BUG_VARIABLE, Bug};
use millrace_tests::{
    BackupFolder, Broker, Cluster, eventually,
    manifest::{pair, subscription, topic},
    millrace, run,
    trial::Fault,
};
use millrace_workload::{
    Finding, Wrong,
    pipeline::{Confirmed, Pipeline, STAGES},
    reroute,
};
use tokio_util::sync::CancellationToken;

async fn start() -> (Cluster, Pipeline, tokio_util::sync::DropGuard) {
    let topics = STAGES.iter().zip(["Stream", "Queue", "Stream"]);
    let topics =
        topics.map(|(name, kind)| topic(name, &format!("type: {kind}, partitions: 3, replicationFactor: 3")));
    let subscriptions =
        STAGES[..2].iter().map(|name| subscription(name, name, "ackDeadline: 2s, retry: {maxAttempts: 100}"));
    let cluster = Cluster::start(&topics.chain(subscriptions).collect::<String>()).await;
    let (pipeline, stop) = (Pipeline::default(), CancellationToken::new());
    tokio::spawn(pipeline.clone().run(cluster[0].client(), Duration::from_millis(30), stop.clone()));
    eventually(
        "it flows",
        async || cluster[0].topic(STAGES[2]).await,
        |topic| topic["messages"].as_u64() > Some(20),
    )
    .await;
    (cluster, pipeline, stop.drop_guard())
}

async fn check(folder: &BackupFolder, backup: &str, confirmed: &Confirmed) -> Vec<Finding> {
    let broker = Broker::start("").await;
    folder.restore(&broker, &format!("--backup {backup}")).await.ok();
    confirmed.check(&broker.client(), |stage| (stage.into(), stage.into())).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipeline_that_is_backed_up_under_faults_skips_no_work_when_it_is_restored() {
    let ((mut cluster, pipeline, working), folder) = (start().await, BackupFolder::default());
    let (seed, mut random, mut taken) = (cluster[0].clone(), fastrand::Rng::new(), Vec::new());
    for (fault, node) in [(Fault::Kill, 1), (Fault::Isolate, 2), (Fault::Terminate, 2)] {
        let (struck, rerouting) =
            (CancellationToken::new(), reroute(seed.client(), STAGES[node - 1], random.fork()));
        let strike = async {
            fault.strike(&mut cluster, node, Duration::from_secs(1), &mut random).await;
            cluster.await_ready().await;
            struck.cancel();
        };
        let back_up = async {
            let mut during = Vec::new();
            while !struck.is_cancelled() {
                during.push((pipeline.confirmed(), folder.create(&seed, "").await));
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            taken.extend(fastrand::choose_multiple(during, 2));
        };
        tokio::join!(strike, rerouting, back_up);
    }
    drop((working, cluster));
    folder.run("verify").await.ok();
    for (confirmed, backup) in taken {
        assert_eq!(check(&folder, backup["id"].as_str().unwrap(), &confirmed).await, []);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_check_fails_when_positions_are_taken_last() {
    let ((cluster, pipeline, _working), folder) = (start().await, BackupFolder::default());
    let attempt = async || {
        let (confirmed, mut command) = (pipeline.confirmed(), millrace());
        command
            .args(folder.expand("backup create --to @/backups").split(' '))
            .args(["--server", &cluster[0].url]);
        run(command.env(BUG_VARIABLE, Bug::PositionsLast.name()), "").await.ok();
        check(&folder, "latest", &confirmed).await
    };
    eventually("work is skipped", attempt, |findings| {
        findings.iter().any(|(wrong, _)| *wrong == Wrong::Lost)
    })
    .await;
}

#[tokio::test]
async fn a_lone_brokers_backup_is_restored_on_three_which_outlive_one() {
    let manifests =
        pair("partitions: 2, pool: fast, replicationFactor: 5, erasure: {subjectAttribute: id}", "");
    let (lone, folder) = (Broker::start(&manifests).await, BackupFolder::default());
    lone.publish_keyed("t", "a1 a2").await;
    lone.drain("s", 1).await;
    folder.create(&lone, "").await;

    let mut cluster = Cluster::start("").await;
    let notes = folder.restore(&cluster[0], "").await.stderr;
    assert!(notes.contains("no pool fast") && notes.contains("replicationFactor of 5"), "{notes}");
    cluster.await_replicas("t", &[0, 1, 2]).await;
    let leader = cluster.leader("t").await;
    cluster[leader].kill().await;
    assert_eq!(cluster[(leader + 1) % 3].drain("s", 1).await, ["a2"]);
}
