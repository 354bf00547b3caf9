//! What a topic's partitions tell each other to keep a subscription's `limits` together.

use millrace_api::{PartitionId, SubscriptionId};
use millrace_format::GroupId;
use millrace_probes::RarePath;
use serde::{Deserialize, Serialize};

use super::TenantUsage;

/// Stands for an unknown count of leases: more than any limit, yet small enough to add to.
const UNKNOWN: u32 = u32::MAX / 2;

/// What one partition tells the others about the messages that it has picked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub from: GroupId,
    pub subscription: SubscriptionId,
    pub usages: Vec<TenantUsage>,
    /// If set, the messages go out and count against the rates. If not, the notice asks what the others have leased.
    pub spent: bool,
}

/// One node's answer to a [`Notice`] that asks.
#[derive(Debug, Serialize, Deserialize)]
pub struct Census {
    /// How many messages the node's partitions have leased, for each tenant of the notice.
    pub held: Vec<u32>,
    /// The partitions that were counted. The node confirmed after counting that it still leads them.
    pub covers: Vec<PartitionId>,
}

/// How many messages of each tenant in `notice` the topic's other `partitions` have leased.
///
/// Only its leader knows what a partition has leased, since a follower may not have heard of the last lease. So
/// unless the `answers` cover every partition, every tenant is at its limit.
pub fn held_elsewhere(notice: &Notice, partitions: &[PartitionId], answers: &[Census]) -> Vec<u32> {
    let is_counted = |partition: &PartitionId| {
        *partition == notice.from.partition || answers.iter().any(|census| census.covers.contains(partition))
    };
    if !partitions.iter().all(is_counted) {
        RarePath::LimitUncounted.reached();
        return vec![UNKNOWN; notice.usages.len()];
    }
    let sum = |index| answers.iter().filter_map(|census| census.held.get(index)).sum();
    (0..notice.usages.len()).map(sum).collect()
}

#[cfg(test)]
mod tests {
    use millrace_api::{TenantHash, TopicId};

    use super::*;

    #[test]
    fn a_partition_that_nobody_has_counted_puts_every_tenant_at_its_limit() {
        let notice = Notice {
            from: GroupId { topic: TopicId(1), partition: PartitionId(0) },
            subscription: SubscriptionId(2),
            usages: vec![TenantUsage { tenant: TenantHash(3), picked: 1, held: 0, waiting: false }],
            spent: false,
        };
        let answers = [1, 2].map(|id| Census { held: vec![id], covers: vec![PartitionId(id)] });
        let partitions = [0, 1, 2].map(PartitionId);
        assert_eq!(held_elsewhere(&notice, &partitions, &answers), [3]);
        assert_eq!(held_elsewhere(&notice, &partitions, &answers[..1]), [UNKNOWN]);
    }
}
