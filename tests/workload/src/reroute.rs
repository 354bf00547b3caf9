//! Changing the tiers and the partitions of a topic.

use fastrand::Rng;
use millrace_api::proto::admin::{Resource, Tier, resource::Config};
use millrace_client::Client;

use super::TENANTS;

/// Gives the topic any routes. A fault may keep that from being recorded, or from being confirmed.
pub async fn reroute(client: Client, topic: &str, mut random: Rng) {
    let Ok(mut config) = client.topic(topic).config().await else { return };
    let (partitions_per_tenant, partitions) = [(0, 0), (1, 0), (2, 0), (0, 2)][random.usize(..4)];
    let tenants = (0..TENANTS).filter(|_| random.bool()).map(|number| format!("tenant-{number}")).collect();
    let weight = random.u32(1..10);
    config.tiers = vec![Tier {
        tenant_quota: None,
        name: "gold".into(),
        tenants,
        weight,
        partitions_per_tenant,
        partitions,
        pool: String::new(),
    }];
    config.partitions = random.u32(1..5);
    let resource =
        Resource { name: topic.into(), config: Some(Config::Topic(config)), ..Resource::default() };
    if let Err(error) = client.apply(vec![resource], false).await {
        assert!(error.kind.is_transient() || error.kind == millrace_api::ErrorKind::Pending, "{error}");
    }
}
