//! Disks that fill, stall, fail and rot, and memory that is short.

use std::{fs, os::unix::fs::FileExt, time::Duration};

use millrace_client::Page;
use millrace_tests::{
    Cluster, PATIENCE, Reply, Syncs, binaries, eventually,
    manifest::{pair, topic},
    run, skip, wal,
};
use serde_json::json;
use tokio::process::Command;

const MIB: u64 = 1 << 20;

#[tokio::test]
async fn a_node_with_a_damaged_file_says_what_to_do_and_the_others_go_on() {
    let mut cluster = Cluster::start(&pair("", "")).await;
    cluster[0].fill("t", 100, 8192).await;
    let data =
        |page: Page| page.messages.iter().map(|stored| stored.message.data().clone()).collect::<Vec<_>>();
    let stored = data(cluster[0].client().topic("t").read(&Default::default()).await.unwrap());
    assert_eq!(stored.len(), 100);
    for (round, kind) in ["log", "blob", "sst"].into_iter().enumerate() {
        let leader = cluster.leader("t").await;
        if kind == "log" {
            cluster[leader].kill().await;
        } else {
            cluster[leader].process().terminate().await;
        }
        let files = fs::read_dir(cluster[leader].disk.data_dir()).unwrap().flatten();
        for file in files.filter(|file| file.path().extension().is_some_and(|extension| extension == kind)) {
            let (length, file) =
                (file.metadata().unwrap().len(), fs::File::options().write(true).open(file.path()).unwrap());
            (1..8).for_each(|eighth| file.write_all_at(b"rot", length / 8 * eighth).unwrap());
        }
        cluster.spawn(leader);

        // It finds the damage as it starts, or once it leads again and is read.
        let survivor = cluster[(leader + 1) % 3].client();
        let look = async || {
            let page = survivor.topic("t").read(&Default::default()).await;
            assert!(page.is_ok_and(|page| data(page) == stored), "round {round}");
            cluster[leader].process().is_running()
        };
        eventually("the damaged node has stopped", look, |running| !running).await;
        let log = cluster[leader].process().log();
        assert!(log.lines().last().unwrap().contains("it joins as a new one"), "{log}");
        cluster[leader].wipe().await;
        cluster.start_node(leader).await;
        eventually(
            "it leads again",
            async || cluster.describe(0).await["moving"].take(),
            |moving| moving == 0,
        )
        .await;
    }
}

#[tokio::test]
async fn a_failed_sync_stops_the_node_and_confirms_nothing() {
    let mut cluster = Cluster::prepare(&[""]).await.launch(&topic("t", "")).await;
    cluster[0].publish_keyed("t", "a1").await;
    cluster[0].disk.set(Syncs::Fail, true);
    assert!(!cluster[0].to_topic("t").send().await.is_ok_and(|reply| reply.status().is_success()));
    assert!(!cluster[0].process().exit().await.success());
    assert!(cluster[0].process().log().contains("Check the disk"));
    cluster[0].disk.set(Syncs::Fail, false);
    cluster.start_node(0).await;
    assert_eq!(cluster[0].read("t", "").await["messages"][0]["event"]["data"], "a1");
}

#[tokio::test]
async fn a_new_node_copies_more_than_its_memory_while_large_messages_flow() {
    let mut cluster = Cluster::prepare(&["--memory 64Mi"; 3]).await.launch(&topic("t", "")).await;
    let mut count = 160;
    cluster[0].fill("t", count, MIB).await;
    cluster[2].wipe().await;
    cluster.spawn(2);
    while !cluster[2].is_ready().await {
        cluster[0].fill("t", 1, MIB).await;
        count += 1;
        assert!(count < 1000, "the new node does not catch up");
    }
    cluster.await_replicas("t", &[0, 1, 2]).await;
    assert!(cluster[2].process().log().contains("took a snapshot of partition 0"));

    // Only the copy is left to read from.
    cluster[0].kill().await;
    cluster[1].kill().await;
    cluster[2].cli("recover", "").await.ok();
    assert_eq!(cluster[2].stored("t").await, (count, count * MIB));
}

#[tokio::test]
async fn a_snapshot_resumes_after_its_receiver_has_restarted() {
    let mut cluster =
        Cluster::prepare(&["--memory 64Mi --copy-rate 8Mi"; 3]).await.launch(&topic("t", "")).await;
    cluster[0].fill("t", 64, MIB).await;
    cluster[2].wipe().await;
    cluster.spawn(2);
    let data_dir = cluster[2].disk.data_dir();
    let has_flushed_messages = async || {
        let mut files = std::fs::read_dir(&data_dir).into_iter().flatten().flatten();
        files.any(|file| file.path().extension().is_some_and(|ending| ending == "blob"))
    };
    eventually("some of the snapshot is on disk", has_flushed_messages, |has| *has).await;
    cluster[2].process().terminate().await;
    assert!(!cluster[2].process().log().contains("took a snapshot of partition"));

    cluster.start_node(2).await;
    cluster.await_replicas("t", &[0, 1, 2]).await;
    let log = cluster[2].process().log();
    let taken = log.lines().find(|line| line.contains("took a snapshot of partition")).unwrap();
    assert!(taken.contains("resumed_rows=") && !taken.ends_with("resumed_rows=0"), "{taken}");
    cluster[0].kill().await;
    cluster[1].kill().await;
    cluster[2].cli("recover", "").await.ok();
    assert_eq!(cluster[2].stored("t").await, (64, 64 * MIB));
}

#[tokio::test]
async fn a_full_disk_refuses_publishes_and_takes_them_again_once_acks_or_deletes_free_it() {
    let mut cluster = Cluster::prepare(&[""; 3]).await;
    let on_small_disk = |program: &std::path::Path| {
        let mut command = Command::new("unshare");
        command.args([
            "--mount",
            "--map-root-user",
            "sh",
            "-c",
            r#"mount -t tmpfs -o size=96m none "$0" && exec "$@""#,
        ]);
        command.arg(cluster[2].disk.data_dir()).arg(program);
        command
    };
    fs::create_dir(cluster[2].disk.data_dir()).unwrap();
    if !run(&mut on_small_disk("true".as_ref()), "").await.success {
        return skip("cannot mount a small file system in a namespace of its own");
    }
    let command = on_small_disk(&binaries().join("millrace"));
    cluster.spawn_with(2, command);
    (0..2).for_each(|node| cluster.spawn(node));
    cluster.await_ready().await;
    cluster[0]
        .apply(&(pair("type: Queue, partitions: 3", "delivery: Competing") + &topic("stream", "")))
        .await;

    let publish = async |topic| {
        let data: Vec<_> =
            std::iter::repeat_with(|| fastrand::u64(..).to_le_bytes()).take(32 << 10).flatten().collect();
        Reply::to(cluster[0].to_topic(topic).body(data)).await
    };
    let fill = async |topic| {
        for stored in 0..1000 {
            let reply = publish(topic).await;
            if reply.status != 201 {
                reply.is_problem(503, "disk is full");
                assert!(reply.headers.contains_key("retry-after"));
                return stored;
            }
        }
        panic!("250 MiB fit on a disk of 96 MiB");
    };
    let await_room = async || {
        eventually("publishing resumes", async || publish("t").await.status, |status| *status == 201).await
    };

    let stored = fill("t").await;
    assert!(stored > 50, "only {stored} were stored");
    let mut acked = 0;
    while acked < stored {
        let messages = cluster[1].receive("s", json!({"max": 100, "wait": "30s"})).await;
        assert!(cluster[1].settle("s", "ack", &messages).await.is_empty());
        acked += messages.len();
    }
    await_room().await;

    fill("stream").await;
    cluster[1].cli("delete topic stream --purge", "").await.ok();
    await_room().await;
    cluster.await_replicas("t", &[0, 1, 2]).await;
}

#[tokio::test]
async fn storage_that_stalls_holds_publishers_up_and_causes_no_election() {
    let mut cluster = Cluster::prepare(&[""; 3]).await;
    cluster.environment.push(("MILLRACE_LOG", "millrace=debug"));
    let cluster = cluster.launch(&topic("t", "partitions: 6")).await;
    let terms = || {
        let claims = cluster
            .logs()
            .lines()
            .filter_map(|line| Some(line.split_once(" leading ")?.1.to_owned()))
            .collect::<Vec<_>>();
        claims.into_iter().filter(|claim| claim.contains("term=")).collect::<std::collections::BTreeSet<_>>()
    };
    let even =
        |now: &serde_json::Value| now["nodes"].as_array().unwrap().iter().all(|node| node["leaders"] == 2);
    eventually("the leaders are where they belong", async || cluster.describe(0).await, even).await;
    let before = terms();
    assert!(before.len() >= 7, "{before:?}");

    cluster.nodes.iter().for_each(|node| node.disk.set(Syncs::Stall, true));
    let publish = async {
        cluster[0].publish("t", (0..12).map(|n| (n, json!({})))).await;
        std::time::Instant::now()
    };
    let end_stall = async {
        tokio::time::sleep(Duration::from_secs(10)).await;
        let end = std::time::Instant::now();
        cluster.nodes.iter().for_each(|node| node.disk.set(Syncs::Stall, false));
        end
    };
    let (confirmed, end) = tokio::join!(publish, end_stall);
    assert!(confirmed > end, "a publish was confirmed without a sync");
    assert_eq!(cluster[1].topic("t").await["messages"], 12);
    assert_eq!(terms(), before);
}

#[tokio::test]
async fn two_hundred_busy_topics_stay_within_512_mib() {
    let topics: String = (0..200).map(|n| topic(&format!("t{n}"), "")).collect();
    let mut cluster = Cluster::prepare(&["--memory 512Mi"]).await.launch(&topics).await;
    for _ in 0..3 {
        for n in 0..200 {
            cluster[0].fill(&format!("t{n}"), 4, MIB / 4).await;
        }
    }
    for n in 0..200 {
        assert_eq!(cluster[0].stored(&format!("t{n}")).await, (12, 3 * MIB));
    }
    let peak = cluster[0].process().peak_memory();
    assert!(peak < 512 * MIB, "it took {} MiB", peak / MIB);
}

#[tokio::test]
async fn a_follower_with_a_slow_disk_is_reported_as_behind() {
    let cluster = Cluster::start(&topic("t", "")).await;
    let leader = cluster.leader("t").await;
    let (client, slow) = (cluster[leader].client(), &cluster[(leader + 1) % 3]);
    let is_behind = async || {
        let nodes = client.check_replicas().await.unwrap().nodes;
        nodes.iter().any(|node| node.address == slow.address.to_string() && node.behind > 0)
    };
    slow.disk.set(Syncs::Stall, true);
    cluster[leader].publish_keyed("t", "a1").await;
    assert!(is_behind().await);
    slow.disk.set(Syncs::Stall, false);
    eventually("it has caught up", is_behind, |behind| !behind).await;
}

#[tokio::test]
async fn a_publish_that_may_yet_be_stored_gets_504_and_a_batch_that_partly_is_207() {
    let cluster = Cluster::start(&topic("t", "partitions: 3, replicationFactor: 1")).await;
    let event = |key: usize| json!({"specversion": "1.0", "id": "1", "source": "s", "type": "t", "partitionkey": key.to_string()});
    let (stalled, events) = (cluster.leader("t").await, Vec::from_iter((0..20).map(event)));
    let publish = async |via: usize, events: &[_]| {
        let request = cluster[(stalled + via) % 3].to_topic("t").timeout(2 * PATIENCE);
        Reply::to(
            request
                .header("content-type", "application/cloudevents-batch+json")
                .body(json!(events).to_string()),
        )
        .await
    };
    let places = publish(1, &events).await.json(201);
    let waiting = (0..20).find(|key| places[key]["partition"] == 0).unwrap();

    cluster[stalled].disk.set(Syncs::Stall, true);
    // Through different nodes, or one would wait behind the other, and never be sent.
    let (all, one) = tokio::join!(publish(1, &events), publish(2, &events[waiting..=waiting]));
    one.is_problem(504, "");
    let answers = all.json(207);
    for key in 0..20 {
        assert_eq!(answers[key]["error"]["status"] == 504, places[key]["partition"] == 0, "{answers}");
    }
}

#[tokio::test]
async fn a_replica_whose_log_is_short_does_not_vote_until_the_others_have_mended_it() {
    let mut cluster = Cluster::start(&topic("t", "")).await;
    cluster.await_replicas("t", &[0, 1, 2]).await;
    // Only the other two get the messages, and one of those loses some.
    cluster[2].kill().await;
    for _ in 0..10 {
        cluster[0].fill("t", 10, 1024).await;
    }
    cluster[0].kill().await;
    cluster[1].kill().await;
    wal::cut(&cluster[1].disk.data_dir(), 50_000);

    (1..3).for_each(|node| cluster.spawn(node));
    let waits = |log: &String| log.contains("waiting for another broker to bring the catalog up to date");
    eventually("it has waited for longer than an election", async || cluster[1].process().log(), waits).await;
    assert!(!cluster[2].is_ready().await);

    cluster.spawn(0);
    cluster.await_ready().await;
    cluster.await_replicas("t", &[0, 1, 2]).await;
    cluster[0].kill().await;
    assert_eq!(cluster[1].stored("t").await.0, 100);
}

#[tokio::test]
async fn recover_goes_on_from_a_short_log_that_nobody_can_mend() {
    let mut cluster = Cluster::start(&topic("t", "replicationFactor: 1")).await;
    let only = cluster.leader("t").await;
    for _ in 0..10 {
        cluster[only].fill("t", 10, 1024).await;
    }
    cluster[only].kill().await;
    wal::cut(&cluster[only].disk.data_dir(), 50_000);
    cluster.spawn(only);
    let names_the_cure = |why: &Option<String>| {
        why.as_ref().is_some_and(|why| why.contains("bring partition") && why.contains("`millrace recover`"))
    };
    eventually("it says what to do", async || cluster[only].obstacle().await, names_the_cure).await;

    cluster[(only + 1) % 3].cli("recover --yes", "").await.ok();
    cluster.await_ready().await;
    cluster[only].publish_keyed("t", "a1").await;
    assert!((2..100).contains(&cluster[only].topic("t").await["messages"].as_u64().unwrap()));
}
