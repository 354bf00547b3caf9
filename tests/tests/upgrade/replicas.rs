//! Comparing what the brokers have stored, row by row.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use millrace_tests::{Cluster, manifest::topic};
use rocksdb::{DB, IteratorMode, Options};
use rustix::process::Signal;

const TABLES: [&str; 3] = ["state", "attributes", "data"];
/// The topic's id and the partition's, with which every key of a group starts.
const GROUP_BYTES: usize = 12;

#[derive(Default)]
struct Replica {
    /// The id of the last entry that it has applied.
    applied: Vec<u8>,
    rows: BTreeMap<(&'static str, Vec<u8>), Box<[u8]>>,
}

/// Stops the cluster, and checks that each group's replicas hold the same rows.
pub async fn stop_in_agreement(cluster: &mut Cluster) {
    for _ in 0..5 {
        stop(cluster).await;
        let (differing, lagging) = differences(cluster);
        assert_eq!(differing, [""; 0], "replicas differ after the same entries");
        if !lagging {
            return;
        }
        (0..cluster.nodes.len()).for_each(|node| cluster.spawn(node));
        cluster.await_ready().await;
    }
    panic!("the replicas never stop at the same entry");
}

async fn stop(cluster: &mut Cluster) {
    cluster.nodes.iter_mut().for_each(|node| node.process().signal(Signal::TERM));
    for node in &mut cluster.nodes {
        assert!(node.process().exit().await.success());
    }
}

/// The first row in which each pair of replicas differs, and whether some differ because one had applied less.
fn differences(cluster: &Cluster) -> (Vec<String>, bool) {
    let nodes: Vec<_> = cluster.nodes.iter().map(|node| replicas(&node.disk.data_dir())).collect();
    let (mut differing, mut lagging, mut compared) = (Vec::new(), false, 0);
    for (group, first) in &nodes[0] {
        for other in nodes[1..].iter().filter_map(|node| node.get(group)) {
            compared += 1;
            let keys: BTreeSet<_> = first.rows.keys().chain(other.rows.keys()).collect();
            match keys.into_iter().find(|key| first.rows.get(key) != other.rows.get(key)) {
                Some(_) if first.applied != other.applied => lagging = true,
                Some((table, key)) => differing.push(format!("{group:?} {table} {}", key.escape_ascii())),
                None => {}
            }
        }
    }
    assert!(compared > 2, "there is nothing but the catalog to compare");
    (differing, lagging)
}

fn replicas(data_dir: &Path) -> BTreeMap<Vec<u8>, Replica> {
    let mut groups = BTreeMap::<_, Replica>::new();
    for dir in [data_dir, &data_dir.join("keys")].into_iter().filter(|dir| dir.exists()) {
        let db = DB::open_cf_for_read_only(&Options::default(), dir, TABLES, false).unwrap();
        for table in TABLES {
            for (key, value) in
                db.iterator_cf(db.cf_handle(table).unwrap(), IteratorMode::Start).map(Result::unwrap)
            {
                let (group, key) = key.split_at(GROUP_BYTES);
                let replica = groups.entry(group.into()).or_default();
                // Raft's own rows start with a capital.
                match key {
                    b"A" => replica.applied = value.into(),
                    [b'a'..=b'z', ..] => _ = replica.rows.insert((table, key.into()), value),
                    _ => {}
                }
            }
        }
    }
    groups
}

#[tokio::test]
async fn the_comparison_finds_a_row_that_one_replica_lacks() {
    let mut cluster = Cluster::start(&topic("t", "")).await;
    cluster[0].publish_keyed("t", "a1").await;
    cluster.await_replicas("t", &[0, 1, 2]).await;
    stop_in_agreement(&mut cluster).await;

    let dir = cluster[1].disk.data_dir();
    let db = DB::open_cf(&Options::default(), &dir, DB::list_cf(&Options::default(), &dir).unwrap()).unwrap();
    let data = db.cf_handle("data").unwrap();
    let (key, _) = db.iterator_cf(data, IteratorMode::Start).next().unwrap().unwrap();
    db.delete_cf(data, key).unwrap();
    db.flush_cf(data).unwrap();
    drop(db);
    // Where the rows were equal but for a leader's blank entry, the difference passes for lagging, which is no agreement either.
    let (differing, lagging) = differences(&cluster);
    assert!(lagging || matches!(&differing[..], [one] if one.contains("data x")), "{differing:?}");
}
