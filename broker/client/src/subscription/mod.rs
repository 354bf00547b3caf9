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
    Result, limits,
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
        let cluster = &self.view.cluster;
        self.view.current().await?;
        let measure = |view: Arc<SubscriptionView>| async move {
            let calls =
                view.topic.by_leader(view.topic.partitions()).into_iter().map(|(leader, partitions)| {
                    let request = MeasureRequest {
                        topic: view.topic.id,
                        partitions,
                        subscription: view.id,
                        epoch: view.topic.routes.epoch,
                    };
                    cluster.call(leader, Duration::ZERO, |to| async {
                        to.broker().measure_subscription(request).await
                    })
                });
            let mut total = SubscriptionStatus::default();
            total.removed = view.removed;
            try_join_all(calls.collect::<Vec<_>>())
                .await?
                .into_iter()
                .for_each(|status| total.absorb(status));
            Ok(total)
        };
        let mut total = self.view.run(cluster.retry(), measure).await?;
        total.tenants.truncate(limits::LISTED_TENANTS);
        Ok(total)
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
}
