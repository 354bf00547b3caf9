//! Quotas over several brokers.

use millrace_api::proto::admin::{NamespaceQuota, PoolConfig};
use millrace_tests::{Cluster, Reply, eventually, manifest::topic};

/// Waits until publishes with many keys all get `status`. Their few bytes would not fill a quota by themselves.
async fn await_refusal(cluster: &Cluster, topic: &str, status: u16) {
    let publish = async |key: u32| {
        Reply::to(cluster[0].to_topic(topic).header("ce-partitionkey", key).body("x")).await.status
    };
    let round = async || futures::future::join_all((0..30).map(publish)).await;
    eventually("every broker refuses", round, |statuses| statuses.iter().all(|seen| *seen == status)).await;
}

#[tokio::test]
async fn what_one_broker_admits_counts_on_all() {
    let cluster = Cluster::start(
        &(topic("rate", "partitions: 3, tenantQuota: {bytesPerSecond: 15Ki}")
            + &topic("size", "partitions: 3")),
    )
    .await;
    let large = async |topic| {
        assert_eq!(Reply::to(cluster[1].to_topic(topic).body(vec![b'x'; 1 << 20])).await.status, 201)
    };
    large("rate").await;
    await_refusal(&cluster, "rate", 429).await;

    let quota = NamespaceQuota { namespace: "*".into(), max_bytes: Some(2 << 20), ..Default::default() };
    let config = PoolConfig { size: 3, namespace_quotas: vec![quota], ..Default::default() };
    cluster[0].client().declare_pool("default", Some(config)).await.unwrap();
    large("size").await;
    await_refusal(&cluster, "size", 503).await;
}
