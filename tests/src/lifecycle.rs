//! The life of one resource of every kind, for finding what outlives them.

use serde_json::json;

use crate::{
    Cluster,
    manifest::{group, subscription, topic},
};

/// Makes the resources on three brokers, and leaves messages both waiting and leased.
pub async fn create_and_use(cluster: &Cluster) {
    let tiers = "tiers: [{name: gold, tenants: [acme], partitionsPerTenant: 1}]";
    let manifests = [
        topic("t", &format!("type: Queue, partitions: 16, {tiers}, erasure: {{subjectAttribute: id}}")),
        subscription("s", "t", "filter: {types: [test]}, limits: {inFlightPerTenant: 5, perSecond: 1000}"),
        subscription("ordered", "t", "delivery: Partitioned"),
        group("g", "s", "tier: gold"),
    ];
    cluster[0].apply(&manifests.concat()).await;
    cluster[1].publish("t", (0..20).map(|number| (number, json!({})))).await;
    cluster[2].take("s", 2).await;
    cluster[2].take("ordered", 2).await;
}

/// Deletes what [`create_and_use`] made, with its data.
pub async fn purge(cluster: &Cluster) {
    cluster[0].cli("delete group g", "").await.ok();
    cluster[0].cli("delete topic t --purge", "").await.ok();
}
