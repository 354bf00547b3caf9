//! A subscription's largest backlogs by tenant, over the partitions that this node leads.
//!
//! A tenant that is spread thin may be the largest in no partition, so all are summed before any is left out.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use millrace_api::{Result, SubscriptionId, TenantHash, limits, proto::v1::TenantBacklog};

use super::PartitionReplica;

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
    let mut unnamed = Vec::from_iter(sums);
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
