//! Entity streams, deduplication and erasure, as brokers fail.

use std::{fs, path::Path, time::Duration};

use millrace_api::Digest;
use millrace_tests::{
    Cluster, Reply, eventually,
    manifest::{pair, topic},
    texts,
    trial::entity::{self, Race},
};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

async fn kill_leader(cluster: &mut Cluster, topic: &str, partition: usize) -> usize {
    let leader = cluster[0].topic(topic).await["partitions"][partition]["leader"].take();
    let node = cluster.nodes.iter().position(|node| leader == node.address.to_string()).unwrap();
    cluster[node].kill().await;
    node
}

#[tokio::test]
async fn fifty_writers_on_one_key_leave_no_gap_and_no_repeat_through_failovers() {
    let mut cluster = Cluster::start(&topic("ledger", "entityStreams: true")).await;
    let (race, stop, mut writers) = (Race::default(), CancellationToken::new(), JoinSet::new());
    for number in 0..entity::WRITERS {
        let client = cluster[number % 3].client();
        client.reach().await.unwrap();
        writers.spawn(race.clone().write(
            client,
            fastrand::Rng::with_seed(number as u64),
            Duration::ZERO,
            stop.clone(),
        ));
    }
    let progress = async || {
        let before = race.confirmed();
        eventually("the entity grows", async || race.confirmed(), |now| *now > before + 10).await;
    };
    for _ in 0..2 {
        progress().await;
        let node = kill_leader(&mut cluster, "ledger", 0).await;
        progress().await;
        cluster.spawn(node);
        cluster.await_ready().await;
    }
    stop.cancel();
    writers.join_all().await;
    assert_eq!(race.check(&cluster[0].client()).await, []);
}

#[tokio::test]
async fn a_repeat_is_stored_once_across_moves_and_a_failover() {
    let spec = |more: &str| topic("t", &format!("deduplicationWindow: 1h, {more}"));
    let mut cluster = Cluster::start(&spec("partitions: 2")).await;
    let key = |number: u32| if number.is_multiple_of(2) { json!(number.to_string()) } else { Value::Null };
    let events =
        |count| (0..count).map(|number| (number, json!({"tenant": "acme", "partitionkey": key(number)})));
    let mut first = cluster[0].publish("t", events(20)).await.as_array().unwrap().clone();

    for (round, routes) in (2..).zip([
        "partitions: 5",
        "partitions: 5, tiers: [{name: gold, tenants: [acme], partitionsPerTenant: 2}]",
        "partitions: 1",
    ]) {
        cluster[0].apply(&spec(routes)).await;
        let node = if round == 4 { kill_leader(&mut cluster, "t", 0).await + 1 } else { 0 };
        first.iter_mut().for_each(|answer| answer["duplicate"] = true.into());
        let answers = cluster[node % 3].publish("t", events(20 * round)).await.as_array().unwrap().clone();
        let (repeats, new) = answers.split_at(first.len());
        assert_eq!(repeats, first);
        assert!(new.iter().all(|answer| answer["duplicate"] == false));
        first = answers;
    }
}

/// The content of every file below `folder`.
fn files(folder: &Path) -> Vec<Vec<u8>> {
    let read = |path: &Path| if path.is_dir() { files(path) } else { Vec::from_iter(fs::read(path)) };
    let entries = fs::read_dir(folder).unwrap().flatten().filter(|entry| entry.file_name() != "BALLAST");
    entries.flat_map(|entry| read(&entry.path())).collect()
}

fn holds(cluster: &Cluster, node: usize, wanted: &[u8]) -> bool {
    files(&cluster[node].disk.data_dir())
        .iter()
        .any(|file| file.windows(wanted.len()).any(|bytes| bytes == wanted))
}

/// In the entry that issues it, a key follows its subject's digest and its id, which is a varint.
fn key_of(cluster: &Cluster, tenant: &str, subject: &str) -> Option<Vec<u8>> {
    let Digest(digest) = Digest::of_subject(tenant, subject);
    files(&cluster[0].disk.data_dir().join("keys")).iter().find_map(|file| {
        let rest = &file[file.windows(16).position(|bytes| bytes == digest)? + 16..];
        Some(rest[rest.iter().position(|byte| *byte < 0x80)? + 1..].get(..32)?.to_vec())
    })
}

#[tokio::test]
async fn plain_text_is_in_no_file_and_a_forgotten_key_leaves_every_replica() {
    const SECRET: &str = "q7Xk2mZp9LwR4vTb";
    let mut cluster = Cluster::start(&(pair("erasure: {}", "") + &topic("plain", ""))).await;
    let about = |tenant, subject, data: String| {
        (data, json!({"id": subject, "tenant": tenant, "datasubject": subject, "partitionkey": subject}))
    };
    let secret = |tenant, subject, number: u32| about(tenant, subject, format!("{number}{SECRET}"));
    cluster[0].publish("t", [secret("acme", "ada", 0)]).await;
    let key = eventually("the key is on disk", async || key_of(&cluster, "acme", "ada"), Option::is_some)
        .await
        .unwrap();
    let receipts = millrace_tests::field(&cluster[0].take("s", 1).await, "receipt");
    cluster[0]
        .call("s", "reject", json!({"receipts": receipts, "reason": format!("HTTP 422: {SECRET}")}))
        .await;
    cluster[1]
        .publish("t", [secret("acme", "ada", 1), secret("acme", "bob", 2), secret("globex", "ada", 3)])
        .await;
    let letter = async |cluster: &Cluster| {
        cluster[0].get("/v1/subscriptions/s/dead-letters").await.json(200)["messages"][0].take()
    };
    let before = letter(&cluster).await;
    assert_eq!([&before["reason"], &before["event"]["data"]], ["HTTP 422", &format!("0{SECRET}")]);

    cluster[0].publish("plain", [("Hs8dNc3yFe6uJa1G", json!({}))]).await;
    for node in 0..3 {
        let found = async || holds(&cluster, node, &key) && holds(&cluster, node, b"Hs8dNc3yFe6uJa1G");
        eventually("the search finds the key, and text without erasure", found, |found| *found).await;
        assert!(!holds(&cluster, node, SECRET.as_bytes()));
    }

    cluster[2].kill().await;
    Reply::to(cluster[1].post("/v1/topics/t/forget").json(&json!({"tenant": "acme", "subject": "ada"})))
        .await
        .json(200);
    cluster[0].publish("t", [secret("acme", "ada", 4)]).await;
    let events =
        millrace_tests::field(cluster[0].read("t", "").await["messages"].as_array().unwrap(), "event");
    assert_eq!(
        millrace_tests::field(&events, "millraceerased"),
        [json!(true), json!(true), Value::Null, Value::Null, Value::Null]
    );
    assert!(
        events[0]["data"].is_null()
            && events[0]["datasubject"] == "ada"
            && letter(&cluster).await["event"] == events[0]
    );
    cluster[0].call("s", "dead-letters/redrive", json!({"all": true})).await;
    let mut delivered = cluster[0].drain("s", 3).await;
    delivered.sort();
    assert_eq!(delivered, [2, 3, 4].map(|number| format!("{number}{SECRET}")));
    let settled = async || (cluster[0].receive("s", json!({})).await, cluster[0].subscription("s").await);
    let (more, _) =
        eventually("the erased are passed over", settled, |(_, status)| status["removed"] == 2).await;
    assert_eq!(texts(&more), [""; 0]);

    assert!(holds(&cluster, 2, &key));
    for node in 0..3 {
        if node == 2 {
            cluster.spawn(2);
        }
        eventually("the key is in no file", async || holds(&cluster, node, &key), |found| !found).await;
        assert!(!holds(&cluster, node, SECRET.as_bytes()));
    }
    assert_eq!(
        cluster[2].read("t", "tenant=globex").await["messages"][0]["event"]["data"],
        format!("3{SECRET}")
    );
}
