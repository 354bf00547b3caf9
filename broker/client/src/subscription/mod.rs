//! A subscription's handle.

mod failures;
mod members;
mod receive;
mod seek;
mod settle;
mod summary;
mod tenants;
mod why;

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
pub use tenants::TenantOptions;
pub(crate) use tenants::check_tenant;
pub use why::{Question, Sought};

use crate::{
    cluster::{Answer, Cluster},
    connection::Connection,
    old_brokers::unknown_call,
    retry::Retry,
    view::{Cached, SubscriptionView},
};

/// A call that scans answers with a cursor once it has taken this long.
const SCAN_FOR: Duration = Duration::from_secs(2);

/// A handle to one subscription, from [`Client::subscription`](crate::Client::subscription). Cloning is cheap.
///
/// Most programs consume with [`Self::work`] or [`Self::messages`], which renew leases.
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
    /// The subscription's backlog and other figures, summed over the topic's partitions. Needs a leader of each.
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

    /// The current tiers of the subscription's topic.
    #[doc(hidden)]
    pub async fn tiers(&self) -> Result<Vec<TierStatus>> {
        Ok(self.fresh_view().await?.topic.tiers.clone())
    }

    pub(crate) fn new(cluster: Arc<Cluster>, name: LookupRequest) -> Self {
        Self { view: Cached::new(cluster, name), memberships: Arc::default() }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.view.is_known() || Arc::strong_count(&self.memberships) > 1
    }

    /// The figures of each broker that leads partitions. Each lists the `tenants` with these hashes, or its largest
    /// tenants if none are given.
    async fn measure(&self, view: &SubscriptionView, tenants: Vec<u64>) -> Result<Vec<SubscriptionStatus>> {
        let call = |to: Connection, partitions| {
            let request = view.measure_request(partitions, tenants.clone());
            async { to.broker().measure_subscription(request).await }
        };
        self.at_leaders(view, call).await
    }

    /// One try of a call to each broker that leads partitions, with their ids.
    async fn at_leaders<T, F>(
        &self,
        view: &SubscriptionView,
        call: impl Fn(Connection, Vec<u32>) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Answer<T>>,
    {
        let (call, mut calls) = (&call, Vec::new());
        for (leader, partitions) in view.topic.by_leader(view.topic.partitions()) {
            calls.push(self.view.cluster.call(leader, Duration::ZERO, move |to| call(to, partitions)));
        }
        try_join_all(calls).await.map_err(unknown_call)
    }

    /// A call to the partition's leader, with retries. A partition that has been removed gives the empty answer.
    async fn at_partition<T: Default, F>(
        &self,
        partition: u32,
        retry: Retry,
        call: impl Fn(Connection, Arc<SubscriptionView>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let call = &call;
        let once = |view: Arc<SubscriptionView>| async move {
            view.topic.call_leader(&self.view.cluster, partition, |to| call(to, view.clone())).await
        };
        Ok(self.view.run(retry, once).await.map_err(unknown_call)?.unwrap_or_default())
    }

    /// The view as the catalog has it now.
    async fn fresh_view(&self) -> Result<Arc<SubscriptionView>> {
        self.view.invalidate();
        self.view.current().await
    }
}

impl SubscriptionView {
    fn measure_request(&self, partitions: Vec<u32>, tenants: Vec<u64>) -> MeasureRequest {
        let (topic, epoch) = (self.topic.id, self.topic.routes.epoch);
        MeasureRequest { topic, partitions, subscription: self.id, epoch, tenants }
    }
}

fn sum(parts: Vec<SubscriptionStatus>) -> SubscriptionStatus {
    let mut total = SubscriptionStatus::default();
    parts.into_iter().for_each(|part| total.absorb(part));
    total
}
