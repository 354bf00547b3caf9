//! A subscription's backlogs by tenant, over the partitions that this node leads.
//!
//! A tenant that is spread thin may be the largest in no partition, so all are summed before any is left out.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    ops::ControlFlow,
    sync::Arc,
};

use futures::future::try_join_all;
use millrace_api::{
    ErrorKind, Offset, Result, SubscriptionId, TenantHash, limits,
    proto::{
        broker::RankTenantsResponse,
        v1::{TenantBacklog, TenantStatus},
    },
};
use millrace_core::{
    partition::{Log, Refusal},
    reader::{Among, walk},
};

use super::{PartitionReplica, read::Led};

/// Returns the tenants with the largest backlogs. Each of `partitions` is paired with the subscription's total backlog
/// there, in messages. A non-empty `only` restricts the result to those tenants.
///
/// The sums need far less memory than the schedules hold for the same tenants. The function never awaits, so at most
/// one call per thread holds them.
pub fn largest_tenants(
    partitions: &[(Arc<PartitionReplica>, u64)],
    subscription: SubscriptionId,
    only: &HashSet<TenantHash>,
) -> Result<Vec<TenantBacklog>> {
    let mut unnamed = Vec::from_iter(sum_backlogs(partitions, subscription, only)?);
    if unnamed.len() > limits::MEASURED_TENANTS {
        unnamed.select_nth_unstable_by_key(limits::MEASURED_TENANTS, |&(tenant, sum)| (Reverse(sum), tenant));
        unnamed.truncate(limits::MEASURED_TENANTS);
    }

    let mut largest = Vec::new();
    for (replica, _) in partitions {
        replica.as_leader(|_, leader, _| {
            let Some(dispatcher) = leader.schedule.dispatcher(subscription) else { return };
            unnamed.retain(|&(tenant, sum)| {
                let Some(name) = dispatcher.tenant_name(tenant) else { return true };
                let mut listed = TenantBacklog::default();
                (listed.tenant, listed.backlog) = (name.to_owned(), sum);
                largest.push(listed);
                false
            });
        })?;
    }
    Ok(largest)
}

/// The backlog of every tenant, or of `only` some. Fails while a schedule has yet to find out whose its messages are.
pub async fn rank_tenants(
    replicas: Vec<Arc<PartitionReplica>>,
    subscription: SubscriptionId,
    only: &HashSet<TenantHash>,
) -> Result<RankTenantsResponse> {
    if try_join_all(replicas.iter().map(|replica| replica.await_scan(subscription))).await?.contains(&false) {
        return Err(ErrorKind::Unavailable.because("a broker is still counting the backlog"));
    }
    let (mut ranking, mut partitions) = (RankTenantsResponse::default(), Vec::new());
    for replica in replicas {
        let known = replica.as_leader(|partition, leader, end| {
            let progress = partition.progress(subscription)?;
            ranking.unlisted += leader.schedule.dispatcher(subscription)?.unlisted_backlog();
            ranking
                .with_dead_letters
                .extend((progress.dead_letters() > 0).then_some(replica.group().partition.0));
            Some(progress.unsettled_count(end))
        })?;
        partitions.push((replica, known.ok_or(Refusal::NoSubscription)?));
    }
    ranking.paused =
        partitions.first().map(|(replica, _)| replica.paused_tenants(subscription)).unwrap_or_default();
    (ranking.tenants, ranking.backlogs) = sum_backlogs(&partitions, subscription, only)?
        .into_iter()
        .map(|(tenant, backlog)| (tenant.0, backlog))
        .unzip();
    Ok(ranking)
}

impl PartitionReplica {
    pub fn paused_tenants(&self, subscription: SubscriptionId) -> Vec<String> {
        let config = self.config().ok();
        let settings = config.as_ref().and_then(|config| config.subscriptions.get(&subscription));
        settings.map(|settings| settings.paused_tenants.iter().cloned().collect()).unwrap_or_default()
    }

    /// The figures of each of `tenants` here, but for its dead letters.
    pub async fn describe_tenants(
        &self,
        subscription: SubscriptionId,
        tenants: &[TenantHash],
    ) -> Result<Vec<TenantStatus>> {
        let known = self.as_leader(|partition, leader, _| {
            Some(
                leader
                    .schedule
                    .dispatcher(subscription)?
                    .describe_tenants(tenants, partition.progress(subscription)?),
            )
        })?;
        let mut described = known.ok_or(Refusal::NoSubscription)?;
        // Where delivery follows the log, only the first few messages come up.
        let unseen = described.iter_mut().filter(|(status, oldest)| status.backlog > 0 && oldest.is_none());
        let unseen: HashMap<_, _> = unseen.map(|(status, oldest)| (status.tenant.as_str(), oldest)).collect();
        if !unseen.is_empty() {
            self.search(|| self.find_oldest(subscription, unseen)).await?;
        }
        let with_ages = || {
            let (log, now) = (Log(&self.tables), self.now().wall);
            let (ceilings, mut statuses) = (log.ceilings()?, Vec::new());
            for (mut status, oldest) in described {
                if let Some(chunk) = oldest.map(|offset| log.chunk_from(offset)).transpose()?.flatten() {
                    status.oldest_age_seconds = now.since(ceilings.correct(chunk).stored_at).as_secs_f64();
                }
                statuses.push(status);
            }
            Ok(statuses)
        };
        Ok(self.tables.store.read(with_ages).await?)
    }

    /// Finds the offset of each tenant's oldest unsettled message. A tenant that the bounded walk does not reach gets
    /// the offset at which the walk stopped.
    fn find_oldest(
        &self,
        subscription: SubscriptionId,
        mut unseen: HashMap<&str, &mut Option<Offset>>,
    ) -> Result<()> {
        let rules = self.rules(subscription)?;
        let stopped_at =
            walk(&Led(self), Among::Unsettled(subscription), Offset(0)..Offset(u64::MAX), |message| {
                let tenant = rules.topic.owner(message.attributes).tenant;
                if unseen.contains_key(tenant)
                    && rules.takes(message)
                    && let Some(oldest) = unseen.remove(tenant)
                {
                    *oldest = Some(message.offset);
                }
                if unseen.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        unseen.into_values().for_each(|oldest| *oldest = stopped_at);
        Ok(())
    }
}

fn sum_backlogs(
    partitions: &[(Arc<PartitionReplica>, u64)],
    subscription: SubscriptionId,
    only: &HashSet<TenantHash>,
) -> Result<HashMap<TenantHash, u64>> {
    let mut sums = HashMap::<TenantHash, u64>::new();
    for (replica, whole) in partitions.iter().filter(|(_, whole)| *whole > 0) {
        // Copied out, so that the partition's lock is not held for the hashing.
        let backlogs: Option<Vec<_>> = replica.as_leader(|_, leader, _| {
            leader.schedule.dispatcher(subscription).map(|dispatcher| dispatcher.tenant_backlogs().collect())
        })?;
        for (tenant, backlog) in backlogs.into_iter().flatten() {
            if only.is_empty() || only.contains(&tenant) {
                // A tenant's figure is too high if retention has removed messages that were spilled.
                *sums.entry(tenant).or_default() += u64::min(backlog, *whole);
            }
        }
    }
    Ok(sums)
}
