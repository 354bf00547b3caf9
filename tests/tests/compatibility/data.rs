//! Data directories with every kind of stored state in them: a lone broker's, and a cluster's.

use std::{fs, path::Path};

use millrace_api::{Format, Time, proto::admin::PoolConfig};
use millrace_tests::{
    Api, Release, Trust, eventually, field,
    manifest::{group, subscription, topic},
    millrace, run, texts,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    brokers::{Brokers, Size},
    format_2,
};

pub const YEAR_MS: u64 = 365 * 86_400_000;
const LARGE: usize = 10_000;

fn orders(partitions: u32, gold: &str) -> String {
    topic(
        "orders",
        &format!(
            "partitions: {partitions}, tiers: [{{name: gold, tenants: [{gold}], partitionsPerTenant: 1}}]"
        ),
    )
}

fn replaying(id: &str) -> String {
    subscription("replayed", "retired", &format!("replay: {{id: {id}, from: Earliest}}, retainFor: 36500d"))
}

/// What the brokers get first, and may get again.
fn fixed_topics() -> String {
    [
        topic("jobs", "type: Queue"),
        subscription("jobs", "jobs", "delivery: Competing, filter: {types: [test]}"),
        topic("accounts", "entityStreams: true, deduplicationWindow: 365d"),
        subscription("ledger", "accounts", "delivery: Exclusive"),
        topic("prices", "compaction: true"),
        subscription("prices", "prices", "delivery: Partitioned"),
        topic("people", "erasure: {subjectAttribute: partitionkey}"),
    ]
    .concat()
}

pub async fn record(folder: &Path, size: Size) {
    let mut broker = Brokers::start(Release::This, size).await;
    broker.apply(&fixed_topics()).await;
    let pool = PoolConfig {
        namespace_quotas: Vec::new(),
        size: size as u32,
        restricted: true,
        allowed_namespaces: vec!["default".into()],
    };
    broker.client().declare_pool("default", Some(pool.clone())).await.unwrap();
    broker
        .client()
        .trust_token_keys(&fs::read_to_string(Trust::default().file("keys.json")).unwrap())
        .await
        .unwrap();

    broker.publish_keyed("jobs", &format!("a1 {}", "b".repeat(LARGE))).await;
    broker.settle("jobs", "ack", &broker.take("jobs", 1).await).await;
    broker.publish_keyed("accounts", "a1 a2").await;
    broker.publish_keyed("prices", "a1 b1 a2").await;
    eventually("it is compacted", async || broker.topic("prices").await, |t| t["messages"] == 2).await;
    broker.publish_keyed("people", "a1 b1").await;
    broker.cli("forget people a", "").await.ok();

    broker.apply(&(topic("retired", "") + &replaying("first"))).await;
    broker.publish_keyed("retired", "a1 a2").await;
    broker.apply(&replaying("second")).await;
    broker.settle("replayed", "ack", &broker.take("replayed", 1).await).await;
    broker.cli("delete subscription replayed", "").await.ok();
    broker.cli("delete topic retired", "").await.ok();
    format_2::record(&broker, &pool, 1).await;

    // So far, everything goes into RocksDB's tables and blob files. The rest is only in the Raft logs, in the WAL.
    broker.stop(Signal::TERM).await;
    broker.restart().await;
    format_2::record(&broker, &pool, 2).await;
    let shipping =
        subscription("shipping", "orders", "ackDeadline: 7d, retry: {backoff: 365d, maxBackoff: 365d}");
    broker.apply(&(orders(1, "") + &shipping + &group("gold", "shipping", "tier: gold"))).await;
    let mut held = Vec::new();
    for (word, verb) in [("a1", "ack"), ("b1", "reject"), ("c1", "reject"), ("d1", "nack"), ("e1", "extend")]
    {
        broker.publish_keyed("orders", word).await;
        held = broker.take("shipping", 1).await;
        broker.settle("shipping", verb, &held).await;
    }
    broker.call("shipping", "dead-letters/redrive", json!({"ids": ["d0-1"]})).await;
    broker.publish("orders", [("g1", json!({"tenant": "acme", "partitionkey": "g"}))]).await;
    let cursor = broker.read("orders", "").await["cursor"].take();
    broker.apply(&orders(2, "acme")).await;
    broker.publish("orders", [("g2", json!({"tenant": "acme", "partitionkey": "g"}))]).await;
    broker.publish_keyed("orders", "e2").await;
    broker.stop(Signal::KILL).await;

    fs::create_dir_all(size.folder(folder)).unwrap();
    broker.data_dirs().iter().zip(size.recorded(folder)).for_each(|(live, recorded)| copy(live, &recorded));
    let tokens = json!({"receipts": field(&held, "receipt"), "cursor": cursor, "time": Time::now().0});
    fs::write(size.folder(folder).join("tokens.json"), format!("{tokens:#}\n")).unwrap();
}

#[tokio::test]
async fn a_lone_brokers_data_of_each_release_opens_whole() {
    check_releases(Size::Lone, false).await;
    check_releases(Size::Lone, true).await;
}

#[tokio::test]
async fn a_clusters_data_of_each_release_opens_whole() {
    check_releases(Size::Three, false).await;
    check_releases(Size::Three, true).await;
}

async fn check_releases(size: Size, finalized: bool) {
    for release in crate::releases() {
        if finalized && format(&release) == Format::NEWEST {
            continue;
        }
        let broker = open(&release, size).await;
        if finalized {
            eventually("it is finalized", async || broker.cli("finalize", "").await, |output| output.success)
                .await;
        }

        check(&broker, &size.folder(&release), Leases::Kept).await;
        format_2::check(&broker, &release, size).await;
        format_2::check_beyond_backups(&broker, &release).await;
        broker.cli("apply -n other -f -", &topic("t", "")).await.fails_with("other");
    }
}

/// The format of what `release` has recorded.
pub fn format(release: &Path) -> Format {
    Format(fs::read_to_string(release.join("data/FORMAT")).unwrap().trim().parse().unwrap())
}

/// This build's brokers, on a copy of what `release` has recorded.
pub async fn open(release: &Path, size: Size) -> Brokers {
    let mut broker = Brokers::start(Release::This, size).await;
    broker.stop(Signal::KILL).await;
    for (live, recorded) in broker.data_dirs().iter().zip(size.recorded(release)) {
        fs::remove_dir_all(live).unwrap();
        copy(&recorded, live);
    }
    broker.restart().await;
    broker
}

#[derive(Clone, Copy, PartialEq)]
pub enum Leases {
    Kept,
    Gone,
}

/// Checks that the brokers have all that was recorded in `folder`.
pub async fn check(broker: &Api, folder: &Path, leases: Leases) {
    let tokens: Value = serde_json::from_slice(&fs::read(folder.join("tokens.json")).unwrap()).unwrap();
    check_records(broker, Time(tokens["time"].as_u64().unwrap())).await;
    check_deliveries(broker, &tokens, leases).await;
    assert!(broker.apply(&fixed_topics()).await.lines().all(|line| line.ends_with("unchanged")));
    // A replay that ran again would bring a1 back.
    broker.apply(&(topic("retired", "") + &replaying("first"))).await;
    assert_eq!(broker.drain("replayed", 1).await, ["a2"]);
}

pub async fn read(broker: &Api, topic: &str, query: &str) -> Vec<String> {
    texts(broker.read(topic, query).await["messages"].as_array().unwrap())
}

async fn check_records(broker: &Api, recorded: Time) {
    assert_eq!(broker.drain("jobs", 1).await, ["b".repeat(LARGE)]);
    assert_eq!(read(broker, "accounts", "key=a&fromVersion=2").await, ["a2"]);
    assert_eq!(broker.drain("ledger", 2).await, ["a1", "a2"]);
    assert_eq!(broker.publish_keyed("accounts", "a3").await[0]["version"], 3);
    let is_within_window = Time::now().0 + 600_000 < recorded.0 + YEAR_MS;
    assert!(!is_within_window || broker.publish_keyed("accounts", "a1").await[0]["duplicate"] == true);

    assert_eq!(read(broker, "prices", "").await, ["b1", "a2"]);
    assert_eq!(broker.subscription("prices").await["removed"], 1);
    let people = broker.read("people", "").await["messages"].take();
    assert_eq!(
        [&people[0]["event"]["millraceerased"], &people[1]["event"]["data"]],
        [&json!(true), &json!("b1")]
    );
}

async fn check_deliveries(broker: &Api, tokens: &Value, leases: Leases) {
    let mut since = read(broker, "orders", &format!("from={}", tokens["cursor"].as_str().unwrap())).await;
    since.sort();
    assert_eq!(since, ["e2", "g2"]);
    for (list, word) in [("dead-letters", "b1"), ("failing", "d1")] {
        let page = broker.get(&format!("/v1/subscriptions/shipping/{list}")).await.json(200);
        assert_eq!(texts(page["messages"].as_array().unwrap()), [word]);
    }
    broker.call("shipping", "failing/dead-letter", json!({"all": true})).await;
    for word in ["g1", "g2"] {
        let taken = broker.receive("shipping", json!({"group": "gold", "max": 2, "wait": "30s"})).await;
        assert_eq!(texts(&taken), [word]);
        broker.settle("shipping", "ack", &taken).await;
    }
    if leases == Leases::Kept {
        assert_eq!(broker.drain("shipping", 1).await, ["c1"]);
        broker.assert_offers_nothing("shipping").await;
        assert_eq!(
            broker.call("shipping", "ack", json!({"receipts": tokens["receipts"]})).await["stale"],
            json!([])
        );
    } else {
        let taken = broker.take("shipping", 2).await;
        assert_eq!(texts(&taken), ["e1", "c1"]);
        broker.settle("shipping", "ack", &taken).await;
    }
    assert_eq!(broker.drain("shipping", 1).await, ["e2"]);
    assert_eq!(broker.subscription("shipping").await["backlog"], 0);
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("FORMAT"), "200\n").unwrap();
    let refused =
        run(millrace().args(["serve", "--listen=127.0.0.1:0", "--data-dir"]).arg(dir.path()), "").await;
    refused.fails_with("the data is in format 200, from a newer Millrace");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

/// Leaves out the files that hold no state.
pub fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(name));
        } else if !["BALLAST", "LOCK", "LOG", "OPTIONS"].iter().any(|start| name.starts_with(start)) {
            fs::copy(entry.path(), to.join(name)).unwrap();
        }
    }
}
