//! Counting dead letters or failing messages by reason and by tenant.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use millrace_api::{
    Result, Time,
    proto::{
        broker::{InspectRequest, Tally},
        v1::{FailureFilter, FailureGroup, FailureSummary},
    },
};

use super::{ListOptions, Subscription};
use crate::{connection::Connection, view::SubscriptionView};

const GROUPS: usize = 100;
/// The most distinct reasons or tenants that are tallied. Beyond it the smaller half is dropped, so a count may be too
/// low where nearly every failure has a value of its own.
const VALUES: usize = 20_000;

#[derive(Default)]
struct Tallies(BTreeMap<String, Tally>);

impl Subscription {
    /// Counts the dead letters that match `filter`, by reason and by tenant, and returns the 100 largest groups of
    /// each. It reads the attributes of every dead letter.
    pub async fn summarize_dead_letters(&self, filter: &FailureFilter) -> Result<FailureSummary> {
        self.summarize(ListOptions::default().matching(filter.clone()).request(false)).await
    }

    /// Like [`Self::summarize_dead_letters`], for the messages that have failed and will be tried again.
    pub async fn summarize_failing(&self, filter: &FailureFilter) -> Result<FailureSummary> {
        self.summarize(ListOptions::default().matching(filter.clone()).request(true)).await
    }

    async fn summarize(&self, request: InspectRequest) -> Result<FailureSummary> {
        let (mut summary, mut reasons, mut tenants) =
            (FailureSummary::default(), Tallies::default(), Tallies::default());
        for partition in self.fresh_view().await?.topic.partitions() {
            let mut next = Some(0);
            while let Some(from) = next {
                let call = |to: Connection, view: Arc<SubscriptionView>| {
                    let (topic, subscription) = (view.topic.id, view.id);
                    let request = InspectRequest { topic, partition, subscription, from, ..request.clone() };
                    async { to.broker().summarize(request).await }
                };
                let page = self.at_partition(partition, self.view.cluster.retry(), call).await?;
                summary.count += page.tenants.iter().map(|tally| tally.count).sum::<u64>();
                reasons.add(page.reasons);
                tenants.add(page.tenants);
                next = page.next;
            }
        }
        [summary.reasons, summary.tenants] =
            [reasons, tenants].map(|all| all.largest(GROUPS).map(group).collect());
        Ok(summary)
    }
}

impl Tallies {
    fn add(&mut self, page: Vec<Tally>) {
        for mut tally in page {
            self.0.entry(std::mem::take(&mut tally.value)).or_default().absorb(&tally);
        }
        if self.0.len() > VALUES {
            self.0 = std::mem::take(self).largest(VALUES / 2).collect();
        }
    }

    fn largest(self, most: usize) -> impl Iterator<Item = (String, Tally)> {
        let mut all = Vec::from_iter(self.0);
        all.sort_by_key(|(_, tally)| Reverse(tally.count));
        all.into_iter().take(most)
    }
}

fn group((value, Tally { count, first_ms, last_ms, .. }): (String, Tally)) -> FailureGroup {
    let mut group = FailureGroup::default();
    (group.value, group.count) = (value, count);
    [group.first_failed_at, group.last_failed_at] =
        [first_ms, last_ms].map(|time| Some(Time(time?).rfc3339()));
    group
}
