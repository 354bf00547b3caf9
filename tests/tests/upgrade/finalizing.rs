//! Raising the format: when that is refused, when it happens unasked, and what the previous release meets then.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use millrace_tests::{
    Broker, Cluster, Process,
    Release::{Previous, This},
    Reply, eventually,
    manifest::{pair, schema},
    run,
    trial::{Fault, Trial},
};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    catalog_leader, format_of, formats, previous_cluster, replicas::stop_in_agreement, restart_as,
    upgraded_cluster,
};

const REFUSED: &str = "the data is in format 2, from a newer Millrace";

fn files(dir: &Path) -> BTreeMap<std::ffi::OsString, Vec<u8>> {
    let files = fs::read_dir(dir).unwrap().map(Result::unwrap).filter(|file| file.file_name() != "BALLAST");
    files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
}

#[tokio::test]
async fn a_lone_broker_can_be_rolled_back_until_it_is_finalized() {
    let mut broker = Broker::start_release(Previous, &pair("", ""), &[]).await;
    for (release, word) in [(This, "a1"), (Previous, "a2"), (This, "a3")] {
        broker.release = release;
        broker.restart().await;
        broker.publish_keyed("t", word).await;
    }
    assert!(broker.cli("nodes", "").await.ok().contains("format 1, which can still be rolled back"));
    assert_eq!(broker.cli("finalize -o json", "").await.json(), json!({"format": 2, "raised": true}));
    assert_eq!(broker.cli("finalize", "").await.ok(), "the cluster is at format 2 already\n");

    broker.process.kill().await;
    let before = files(&broker.data_dir());
    let mut previous = Previous.millrace();
    previous.args(["serve", "--listen=127.0.0.1:0", "--data-dir"]).arg(broker.data_dir());
    run(&mut previous, "").await.fails_with(REFUSED);
    assert!(before == files(&broker.data_dir()), "the previous release has changed the directory");
    broker.restart().await;
    assert_eq!(broker.drain("s", 3).await, ["a1", "a2", "a3"]);
}

#[tokio::test]
async fn a_lone_broker_finalizes_itself_when_its_time_has_come() {
    let mut broker = Broker::start_release(Previous, "", &[]).await;
    broker.release = This;
    broker.arguments.push("--finalize-after=1s".into());
    broker.restart().await;
    eventually("it is finalized", async || format_of(&broker.data_dir()), |format| *format == 2).await;
}

#[tokio::test]
async fn finalizing_is_refused_while_a_broker_is_older_or_does_not_answer() {
    let mut cluster = previous_cluster("").await;
    let older = |cluster: &Cluster, node: usize| format!("the broker {} runs 0.1.0", cluster[node].address);
    for node in 0..3 {
        // Whichever release answers, and whichever leads.
        for asked in 0..3 {
            let refusal = cluster[asked].cli("finalize", "").await;
            let named: Vec<_> =
                (0..3).filter(|node| refusal.stderr.contains(&older(&cluster, *node))).collect();
            assert_eq!(named, Vec::from_iter(node..3), "{refusal:?}");

            let status = cluster.describe(asked).await;
            assert_eq!(status["format"], 1);
            for broker in status["nodes"].as_array().unwrap() {
                assert_eq!(broker["release"], cluster[cluster.node_at(&broker["address"])].release.version());
            }
        }
        restart_as(&mut cluster, node, This).await;
    }
    // The others have yet to notice that it is silent.
    let silent = (catalog_leader(&cluster).await + 1) % 3;
    let refusal = format!("the broker {} does not answer", cluster[silent].address);
    cluster[silent].process().signal(Signal::STOP);
    cluster[(silent + 1) % 3].cli("finalize", "").await.fails_with(&refusal);
    cluster[silent].process().signal(Signal::CONT);

    // Its record says that it runs this release, but it may come back with any.
    assert!(cluster[2].process().terminate().await.success());
    cluster[0]
        .cli("finalize", "")
        .await
        .fails_with(&format!("the broker {} does not answer", cluster[2].address));
    assert_eq!(formats(&cluster), [1; 3]);
}

#[tokio::test]
async fn the_cluster_finalizes_itself_once_every_broker_is_due() {
    let mut cluster = previous_cluster("").await;
    let after = |cluster: &mut Cluster, node: usize, time| {
        cluster[node].arguments = vec![format!("--finalize-after={time}")]
    };
    for (node, time) in ["0s", "0s", "never"].into_iter().enumerate() {
        after(&mut cluster, node, time);
        restart_as(&mut cluster, node, This).await;
    }
    let holdout = format!("the broker {} has --finalize-after never", cluster[2].address);
    eventually("the leader waits", async || cluster.logs(), |logs| logs.contains(&holdout)).await;
    assert_eq!(formats(&cluster), [1; 3]);

    after(&mut cluster, 2, "1s");
    restart_as(&mut cluster, 2, This).await;
    eventually("it is finalized", async || formats(&cluster), |formats| *formats == [2; 3]).await;
}

#[tokio::test]
async fn a_new_cluster_begins_at_the_newest_format_that_its_founders_read() {
    let cluster = Cluster::start("").await;
    assert_eq!((formats(&cluster), cluster.describe(1).await["format"].take()), (vec![2; 3], json!(2)));

    let mut mixed = Cluster::of_release(This, "").await;
    mixed[2].release = Previous;
    assert_eq!(formats(&mixed.launch(&pair("", "")).await), [1; 3]);
}

#[tokio::test]
async fn the_previous_release_cannot_join_a_finalized_cluster_and_says_why() {
    let mut cluster = upgraded_cluster(&pair("", "")).await;
    cluster[0].publish_keyed("t", "a1").await;
    // As from a snapshot of the volume, taken before finalizing.
    assert!(cluster[2].process().terminate().await.success());
    let (dir, earlier) = (cluster[2].disk.data_dir(), files(&cluster[2].disk.data_dir()));
    cluster.start_node(2).await;
    let finalize = async || cluster[0].cli("finalize", "").await;
    eventually("it is finalized", finalize, |output| output.success).await;

    cluster[2].kill().await;
    cluster[2].release = Previous;
    cluster.spawn(2);
    assert!(!cluster[2].process().exit().await.success());
    assert!(cluster[2].process().log().contains(REFUSED));

    fs::remove_dir_all(&dir).unwrap();
    fs::create_dir(&dir).unwrap();
    earlier.iter().for_each(|(name, bytes)| fs::write(dir.join(name), bytes).unwrap());
    cluster.spawn(2);
    let refusal = "it runs 0.1.0, and the cluster has been finalized at format 2";
    eventually("the others refuse it", async || cluster.logs(), |logs| logs.contains(refusal)).await;
    assert!(!cluster[2].is_ready().await);

    // Its own log suggests this, and the brokers that it gives up must not believe it.
    cluster[2].cli_of(Previous, "recover --yes", "").await.ok();
    cluster[2].kill().await;
    cluster[2].release = This;
    cluster.start_node(2).await;
    assert_eq!(cluster[0].stored("t").await.0, 1);

    cluster[2].release = Previous;
    cluster[2].wipe().await;
    cluster.spawn(2);
    let says_why =
        |why: &Option<String>| why.as_ref().is_some_and(|why| why.contains("this version's peer protocol"));
    eventually("it says why", async || cluster[2].obstacle().await, says_why).await;
    cluster[0].publish_keyed("t", "a2").await;

    cluster[2].kill().await;
    cluster[2].release = This;
    cluster.start_node(2).await;
    assert_eq!(cluster[2].drain("s", 2).await, ["a1", "a2"]);
    assert!(cluster.nodes.iter_mut().all(|node| node.process().is_running()));
    assert_eq!(formats(&cluster), [2; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn finalizing_that_only_the_leader_had_stored_is_finished_when_it_returns() {
    let mut trial = Trial::begin(upgraded_cluster("").await, 9).await;
    let cluster = &mut trial.cluster;
    let leader = catalog_leader(cluster).await;
    let followers = [(leader + 1) % 3, (leader + 2) % 3];
    // The new file is written as a draft first, and opening a pipe for that never returns.
    let drafts = followers.map(|node| cluster[node].disk.data_dir().join("FORMAT.new"));
    for draft in &drafts {
        rustix::fs::mkfifoat(rustix::fs::CWD, draft, rustix::fs::Mode::RWXU).unwrap();
    }
    let mut command =
        Process::spawn_logging_anywhere(This.millrace().args(["finalize", "--server", &cluster[leader].url]));
    eventually("the leader has stored it", async || formats(cluster)[leader], |format| *format == 2).await;
    command.kill().await;
    for node in 0..3 {
        cluster[node].kill().await;
    }
    drafts.iter().for_each(|draft| fs::remove_file(draft).unwrap());

    followers.iter().for_each(|node| cluster.spawn(*node));
    trial.await_progress().await;
    assert_eq!(trial.cluster.describe(followers[0]).await["format"], 1);
    trial.cluster.start_node(leader).await;
    eventually("all have the format", async || formats(&trial.cluster), |formats| *formats == [2; 3]).await;
    trial.reroute();
    trial.await_progress().await;
    trial.end().await.assert_clean();
    stop_in_agreement(&mut trial.cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_power_failure_right_after_finalizing_undoes_nothing() {
    let mut trial = Trial::begin(upgraded_cluster("").await, 10).await;
    trial.cluster[1].cli("finalize", "").await.ok();
    Fault::PowerLossEverywhere.strike(&mut trial.cluster, 0, Duration::ZERO, &mut trial.random).await;
    assert_eq!(formats(&trial.cluster), [2; 3]);
    trial.cluster.await_ready().await;
    trial.await_progress().await;
    trial.end().await.assert_clean();
}

#[tokio::test]
async fn delays_expiry_and_schemas_wait_for_the_upgrade_to_be_finalized() {
    let mut broker = Broker::start_release(Previous, &pair("", ""), &[]).await;
    broker.release = This;
    broker.restart().await;
    let (_old_sidecar, old) = broker.sidecar_of(Previous, &[]).await;
    let numbers = schema("count", "t", "type: count, versions: [{name: v1, jsonSchema: {type: number}}]");
    let requests = || {
        let by_attribute = broker.to_topic("t").header("ce-millraceexpiresat", "2100-01-01T00:00:00Z");
        [
            broker.post("/v1/topics/t/messages?delay=10ms"),
            broker.post("/v1/topics/t/messages?ttl=1h"),
            by_attribute,
        ]
    };
    for request in requests() {
        Reply::to(request).await.is_problem(409, "millrace finalize");
    }
    broker.cli("apply -f -", &numbers).await.fails_with("millrace finalize");
    assert_eq!(broker.cli("delayed cancel t --all", "").await.ok(), "0 messages cancelled\n");

    broker.cli("finalize", "").await.ok();
    for request in requests() {
        Reply::to(request).await.json(201);
    }
    broker.apply(&numbers).await;
    assert_eq!(old.take("s", 3).await.len(), 3);
    Reply::to(old.to_topic("t").header("ce-type", "count").json(&json!([]))).await.is_problem(400, "number");
    old.cli_of(Previous, "status", "").await.ok();
}
