//! A node is its volume, wherever it runs.

use std::collections::BTreeSet;

use millrace_tests::{Cluster, eventually, manifest::pair, millrace, run};
use serde_json::Value;

fn node_ids(cluster: &Value) -> BTreeSet<String> {
    cluster["nodes"].as_array().unwrap().iter().map(|node| node["id"].to_string()).collect()
}

#[tokio::test]
async fn each_volume_is_wiped_in_turn_and_nothing_is_lost() {
    let mut cluster = Cluster::start(&pair("partitions: 3", "")).await;
    let before = cluster.describe(0).await;
    cluster[0].publish_keyed("t", "a0 b0 c0").await;
    assert_eq!(cluster[0].drain("s", 3).await.len(), 3);
    for node in 0..3 {
        cluster[node].publish_keyed("t", &format!("a{0} b{0} c{0}", node + 1)).await;
        cluster[node].wipe().await;
        cluster.start_node(node).await;
    }
    let after = eventually(
        "the old nodes are forgotten",
        async || cluster.describe(0).await,
        |now| node_ids(now).len() == 3,
    )
    .await;
    assert_eq!(after["id"], before["id"]);
    assert!(node_ids(&after).is_disjoint(&node_ids(&before)));
    cluster.await_replicas("t", &[0, 1, 2]).await;
    let mut rest = cluster[0].drain("s", 9).await;
    rest.sort_by_key(|word| word[..1].to_owned());
    assert_eq!(rest.join(" "), "a1 a2 a3 b1 b2 b3 c1 c2 c3");
}

#[tokio::test]
async fn the_first_peer_founds_nothing_while_another_is_silent() {
    let mut cluster = Cluster::prepare(&[""; 3]).await;
    (0..2).for_each(|node| cluster.spawn(node));
    let says = |cause: &'static str| {
        move |obstacle: &Option<String>| obstacle.as_ref().is_some_and(|o| o.contains(cause))
    };
    eventually("it waits for the third", async || cluster[0].obstacle().await, says("the peer")).await;
    assert_eq!(cluster.describe(0).await["id"], "");
    cluster.spawn(2);
    cluster.await_ready().await;
}

#[tokio::test]
async fn nodes_find_each_other_at_swapped_and_at_new_addresses() {
    let mut cluster = Cluster::start(&pair("partitions: 3", "")).await;
    cluster[0].publish_keyed("t", "a1 b1 c1").await;
    let ids = node_ids(&cluster.describe(0).await);
    let stop_all = async |cluster: &mut Cluster| {
        for node in &mut cluster.nodes {
            node.kill().await;
        }
    };

    stop_all(&mut cluster).await;
    let [a, b, c] = &mut cluster.nodes[..] else { unreachable!() };
    std::mem::swap(&mut a.disk, &mut b.disk);
    std::mem::swap(&mut a.disk, &mut c.disk);
    let mut cluster = cluster.launch("").await;
    cluster[1].publish_keyed("t", "a2 b2 c2").await;

    stop_all(&mut cluster).await;
    let mut moved = Cluster::prepare(&[""; 3]).await;
    moved
        .nodes
        .iter_mut()
        .zip(&mut cluster.nodes)
        .for_each(|(new, old)| std::mem::swap(&mut new.disk, &mut old.disk));
    let moved = moved.launch("").await;
    moved.await_replicas("t", &[0, 1, 2]).await;
    assert_eq!(moved[2].drain("s", 6).await.len(), 6);
    assert_eq!(node_ids(&moved.describe(0).await), ids);
}

#[tokio::test]
async fn a_volume_is_refused_outside_its_cluster() {
    let mut cluster = Cluster::start("").await;
    cluster[2].kill().await;
    let mut alone = millrace();
    alone.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(cluster[2].disk.data_dir());
    run(&mut alone, "").await.fails_with("give --peer-listen and --peers");

    cluster[2].arguments = vec!["--cluster-id=0123456789abcdef".into()];
    cluster.spawn(2);
    assert!(!cluster[2].process().exit().await.success());
    assert!(cluster[2].process().log().contains("not to 0123456789abcdef"));
}

#[tokio::test]
async fn a_node_joins_through_a_single_peer_and_a_copy_of_its_data_is_refused() {
    let mut cluster = Cluster::prepare(&[""]).await.launch(&pair("", "")).await;
    cluster.peers = 1;
    let [second, copy] = [cluster.add("--pool gold").await, cluster.add("").await];
    cluster.start_node(second).await;

    cluster[0].kill().await;
    let mut command = tokio::process::Command::new("cp");
    run(command.arg("-r").args([0, copy].map(|node| cluster[node].disk.data_dir())), "").await.ok();
    cluster.start_node(0).await;
    cluster.spawn(copy);
    assert!(!cluster[copy].process().exit().await.success());
    assert!(cluster[copy].process().log().contains("it is a copy"));
}
