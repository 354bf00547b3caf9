//! This build beside the release before it: upgrading, rolling back and finalizing. `make test-upgrade` runs these.

mod callers;
mod finalizing;
mod helm;
mod protection;
mod replicas;
mod rolling;
mod tenants;

use std::{fs, path::Path};

use millrace_tests::{Cluster, Release, eventually};

/// Three brokers of the previous release that are ready, with `manifests` in force.
async fn previous_cluster(manifests: &str) -> Cluster {
    // With so little memory, logs are trimmed early, and a new replica needs a snapshot.
    Cluster::of_release(Release::Previous, "--memory 64Mi").await.launch(manifests).await
}

/// The same, once every broker has been upgraded.
async fn upgraded_cluster(manifests: &str) -> Cluster {
    let mut cluster = previous_cluster(manifests).await;
    for node in 0..3 {
        restart_as(&mut cluster, node, Release::This).await;
    }
    cluster
}

async fn restart_as(cluster: &mut Cluster, node: usize, release: Release) {
    assert!(cluster[node].process().terminate().await.success());
    cluster[node].release = release;
    cluster.start_node(node).await;
    let is_up = |node: &serde_json::Value| node["state"] == "up";
    for node in 0..cluster.nodes.len() {
        let look = async || cluster.describe(node).await["nodes"].take();
        eventually("all brokers hear each other", look, |all| all.as_array().unwrap().iter().all(is_up))
            .await;
    }
}

async fn catalog_leader(cluster: &Cluster) -> usize {
    let look = async || {
        let status = cluster.describe(0).await;
        let leader = status["nodes"].as_array().unwrap().iter().find(|node| node["catalog"] == "leader");
        leader.map(|node| cluster.node_at(&node["address"]))
    };
    eventually("the catalog has a leader", look, Option::is_some).await.unwrap()
}

fn format_of(data_dir: &Path) -> u8 {
    fs::read_to_string(data_dir.join("FORMAT")).unwrap().trim().parse().unwrap()
}

/// What each broker's directory says.
fn formats(cluster: &Cluster) -> Vec<u8> {
    cluster.nodes.iter().map(|node| format_of(&node.disk.data_dir())).collect()
}
