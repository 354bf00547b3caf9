//! A subscription's handle.

mod failures;
mod members;
mod receive;
mod seek;
mod settle;

use std::{sync::Arc, time::Duration};

pub use failures::{Failure, Failures, ListOptions, Selection};
use futures::future::try_join_all;
use members::Memberships;
use millrace_api::{
    Result, TenantHash, limits,
    proto::{
        admin::TopicConfig,
        broker::{LookupRequest, MeasureRequest},
        v1::{SubscriptionStatus, TierStatus},
    },
};
pub use receive::{Leased, ReceiveOptions};
pub use seek::SeekTo;
pub use settle::Verdict;

use crate::{
    cluster::Cluster,
    view::{Cached, SubscriptionView},
};

/// A cheap handle.
#[derive(Clone)]
pub struct Subscription {
    pub(crate) view: Arc<Cached<SubscriptionView>>,
    memberships: Arc<Memberships>,
}

impl std::fmt::Debug for Subscription {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Subscription").field("name", &self.view.name.name).finish_non_exhaustive()
    }
}

impl Subscription {
    pub async fn status(&self) -> Result<SubscriptionStatus> {
        self.view.current().await?;
        let status = |view: Arc<SubscriptionView>| async move {
            let mut parts = self.measure(&view, Vec::new()).await?;
            // A tenant that one broker has left out would be counted short, so all are asked about the same ones.
            if parts.len() > 1 && parts.iter().any(|part| part.tenants.len() >= limits::MEASURED_TENANTS) {
                let largest = sum(parts).tenants.into_iter().take(limits::MEASURED_TENANTS);
                let tenants: Vec<u64> = largest.map(|listed| TenantHash::of(&listed.tenant).0).collect();
                parts = self.measure(&view, tenants).await?;
            }
            let mut total = sum(parts);
            total.absorb_removed(view.removed, view.removed_by);
            total.tenants.truncate(limits::LISTED_TENANTS);
            Ok(total)
        };
        self.view.run(self.view.cluster.retry(), status).await
    }

    /// The configuration of its topic, which names the attributes that are the key and the tenant.
    #[doc(hidden)]
    pub async fn topic_config(&self) -> Result<TopicConfig> {
        Ok(self.view.current().await?.topic.config.clone())
    }

    /// How long a lease runs.
    #[doc(hidden)]
    pub async fn ack_deadline(&self) -> Result<Duration> {
        Ok(self.view.current().await?.ack_deadline())
    }

    /// Those of its topic, as they are now.
    #[doc(hidden)]
    pub async fn tiers(&self) -> Result<Vec<TierStatus>> {
        self.view.invalidate();
        Ok(self.view.current().await?.topic.tiers.clone())
    }

    pub(crate) fn new(cluster: Arc<Cluster>, name: LookupRequest) -> Self {
        Self { view: Cached::new(cluster, name), memberships: Arc::default() }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.view.is_known() || Arc::strong_count(&self.memberships) > 1
    }

    /// The figures of each broker that leads partitions, with the `tenants` of these hashes, or else its largest.
    async fn measure(&self, view: &SubscriptionView, tenants: Vec<u64>) -> Result<Vec<SubscriptionStatus>> {
        let mut calls = Vec::new();
        for (leader, partitions) in view.topic.by_leader(view.topic.partitions()) {
            let request = MeasureRequest {
                topic: view.topic.id,
                partitions,
                subscription: view.id,
                epoch: view.topic.routes.epoch,
                tenants: tenants.clone(),
            };
            calls.push(self.measure_at(leader, request));
        }
        try_join_all(calls).await
    }

    async fn measure_at(&self, leader: &str, request: MeasureRequest) -> Result<SubscriptionStatus> {
        self.view
            .cluster
            .call(leader, Duration::ZERO, |to| async { to.broker().measure_subscription(request).await })
            .await
    }
}

fn sum(parts: Vec<SubscriptionStatus>) -> SubscriptionStatus {
    let mut total = SubscriptionStatus::default();
    parts.into_iter().for_each(|part| total.absorb(part));
    total
}
