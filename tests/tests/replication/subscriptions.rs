//! What a subscription promises, where its partitions have different leaders.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_client::{Leased, Verdict, WorkOptions};
use millrace_tests::{
    Cluster, eventually, field,
    manifest::{pair, subscription, topic},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

#[tokio::test(flavor = "multi_thread")]
async fn ten_keys_keep_their_order_while_workers_join_leave_die_and_nack() {
    #[derive(Default)]
    struct Key {
        out: bool,
        done: Vec<u32>,
    }
    /// A worker that dies stops working on its message.
    struct Handling(Arc<Mutex<BTreeMap<String, Key>>>, String);
    impl Drop for Handling {
        fn drop(&mut self) {
            self.0.lock().entry(self.1.clone()).or_default().out = false;
        }
    }
    let cluster = Cluster::start(&pair(
        "partitions: 3",
        "ackDeadline: 1s, retry: {backoff: 1ms, onExhausted: KeepRetrying}",
    ))
    .await;
    cluster[0].publish("t", (0..400).map(|n| (n, json!({"partitionkey": (n % 10).to_string()})))).await;
    let (keys, overlaps) = (Arc::<Mutex<BTreeMap<String, Key>>>::default(), Arc::new(Mutex::new(0)));
    let handle = {
        let (keys, overlaps) = (keys.clone(), overlaps.clone());
        move |leased: Leased| {
            let handling =
                Handling(keys.clone(), leased.message.attributes().get("partitionkey").unwrap().into());
            *overlaps.lock() += u32::from(std::mem::replace(
                &mut keys.lock().entry(handling.1.clone()).or_default().out,
                true,
            ));
            async move {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..40))).await;
                if fastrand::u8(..5) == 0 {
                    return Verdict::Nack { delay: None, reason: String::new() };
                }
                handling
                    .0
                    .lock()
                    .get_mut(&handling.1)
                    .unwrap()
                    .done
                    .push(leased.message.id().parse().unwrap());
                Verdict::Ack
            }
        }
    };
    let (mut workers, mut present) = (JoinSet::new(), std::collections::VecDeque::new());
    for round in 0.. {
        let (subscription, leave, handle) =
            (cluster[round % 3].client().subscription("s"), CancellationToken::new(), handle.clone());
        let options = WorkOptions::default().concurrency(3).until(leave.clone());
        present.push_back((workers.spawn(async move { subscription.work(options, handle).await }), leave));
        if let Some((worker, leave)) = present.pop_front_if(|_| round >= 4) {
            if round % 2 == 0 { worker.abort() } else { leave.cancel() }
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
        if cluster[0].subscription("s").await["backlog"] == 0 {
            break;
        }
        assert!(round < 300, "the backlog does not drain");
    }
    assert_eq!(*overlaps.lock(), 0);
    for (key, Key { done, .. }) in keys.lock().iter_mut() {
        done.dedup();
        assert_eq!(*done, (key.parse().unwrap()..400).step_by(10).collect::<Vec<u32>>());
    }
}

#[tokio::test]
async fn latest_means_when_the_subscription_was_ready() {
    let mut cluster = Cluster::start(&topic("t", "partitions: 3")).await;
    cluster[0].publish_keyed("t", "a0 b0 c0").await;
    cluster[1].apply(&subscription("s", "t", "start: Latest")).await;
    cluster[2].publish("t", (0..10).map(|n| (n, json!({})))).await;
    for node in &mut cluster.nodes {
        node.kill().await;
    }
    let cluster = cluster.launch("").await;
    assert_eq!(cluster[0].subscription("s").await["backlog"], 10);
    assert_eq!(
        cluster[0].drain("s", 10).await.into_iter().collect::<BTreeSet<_>>(),
        (0..10).map(|n| n.to_string()).collect()
    );
}

#[tokio::test]
async fn limits_hold_for_all_brokers_together() {
    let with = |limits| pair("partitions: 3", &format!("delivery: Competing, limits: {{{limits}}}"));
    let cluster = Cluster::start(&with("inFlightPerTenant: 2")).await;
    cluster[0].publish("t", (0..300).map(|n| (n, json!({})))).await;
    let (ask, mut partitions) =
        (|node: usize| cluster[node].receive("s", json!({"max": 5, "wait": "100ms"})), BTreeSet::new());
    for round in 0.. {
        let held = futures::future::join_all((0..3).map(ask)).await.concat();
        assert!(held.len() <= 2, "{} are out", held.len());
        partitions.extend(field(&held, "partition").iter().map(ToString::to_string));
        cluster[0].settle("s", "release", &held).await;
        assert!(round < 200, "only the partitions {partitions:?} get their turn");
        if round >= 10 && partitions.len() == 3 {
            break;
        }
    }

    // However slow the machine, 60 messages cannot come sooner than the rate allows.
    for limits in ["perSecond: 30", "perTenantPerSecond: 30"] {
        cluster[0].apply(&with(limits)).await;
        let start = Instant::now();
        futures::future::join_all((0..3).map(|node| cluster[node].take("s", 20))).await;
        assert!(start.elapsed() > Duration::from_millis(1500), "{limits}: {:?}", start.elapsed());
    }
}

#[tokio::test]
async fn a_new_member_stops_no_partition_that_stays_put() {
    let cluster = Cluster::start(&pair("partitions: 4", "delivery: Partitioned")).await;
    cluster[0].publish("t", (0..400).map(|n| (n, json!({})))).await;
    let partitions = async |member| {
        let mut own = BTreeSet::new();
        let mut held = Vec::new();
        loop {
            let more = cluster[0].receive("s", json!({"member": member, "max": 1, "wait": "100ms"})).await;
            let Some(message) = more.first() else { break };
            own.insert(message["partition"].as_u64().unwrap());
            held.extend(more);
        }
        cluster[1].settle("s", "ack", &held).await;
        own
    };
    eventually("one member has all", async || partitions("one").await, |own| own.len() == 4).await;
    let look = async || (partitions("two").await, partitions("one").await);
    let (_, kept) =
        eventually("they share", look, |(two, one)| (two.len(), one.len()) == (2, 2) && one.is_disjoint(two))
            .await;
    partitions("three").await;
    let now = partitions("one").await;
    assert!(!now.is_empty() && now.is_subset(&kept), "{now:?} after {kept:?}");
}

#[tokio::test]
async fn a_seek_outlives_the_catalogs_leader_and_retention_sees_the_whole_topic() {
    let mut cluster = Cluster::start(&pair("partitions: 3", "delivery: Competing")).await;
    cluster[0].fill("t", 90, 10_000).await;
    cluster[0].discard("s", 89).await;
    let held = cluster[0].take("s", 1).await;
    cluster[0]
        .apply(&subscription("s", "t", "delivery: Competing, replay: {id: again, from: Earliest}"))
        .await;
    let nodes = cluster.describe(0).await;
    let leader = nodes["nodes"].as_array().unwrap().iter().find(|node| node["catalog"] == "leader").unwrap();
    let leader = cluster.node_at(&leader["address"]);
    cluster[leader].kill().await;
    let survivor = &cluster[(leader + 1) % 3];
    assert!(survivor.settle("s", "ack", &held).await.is_empty());
    survivor.await_figure("s", "backlog", 90).await;

    survivor.apply(&topic("t", "partitions: 3, retention: {maxBytes: 500k}")).await;
    let fits = eventually(
        "it fits",
        async || survivor.topic("t").await["bytes"].as_u64().unwrap(),
        |bytes| *bytes <= 500_000,
    )
    .await;
    assert!(fits > 200_000, "only {fits} bytes are left");
}

#[tokio::test]
async fn what_is_in_flight_stays_within_its_limit_through_a_failover() {
    let terms = "delivery: Competing, ackDeadline: 5m, limits: {inFlightPerTenant: 1}";
    let mut cluster = Cluster::start(&pair("partitions: 3", terms)).await;
    cluster[0].publish("t", (0..30).map(|n| (n, json!({})))).await;
    let partition = cluster[0].take("s", 1).await[0]["partition"].as_u64().unwrap() as usize;
    cluster.await_replicas("t", &[0, 1, 2]).await;
    let leader = cluster.node_at(&cluster[0].topic("t").await["partitions"][partition]["leader"]);
    cluster[leader].kill().await;
    let survivor = &cluster[(leader + 1) % 3];
    assert!(survivor.receive("s", json!({"max": 5, "wait": "4s"})).await.is_empty());
    assert_eq!(survivor.subscription("s").await["inFlight"], 1);
}
