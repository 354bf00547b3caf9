//! Which member has which partition, under `Exclusive` and `Partitioned` delivery.
//!
//! This is soft state in the catalog's leader. Losing it is safe: a partition leases to a new owner
//! only when the old owner's leases have ended.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use millrace_api::{ErrorKind, MemberId, PartitionId, Result, proto::admin::Delivery};

const MEMBERS: usize = 1024;

/// The members of one subscription.
#[derive(Debug, Default)]
pub struct Members {
    /// The members in the order in which they joined, each with the time at which it counts as gone.
    present: Vec<(MemberId, Instant)>,
    owners: BTreeMap<PartitionId, MemberId>,
}

impl Members {
    /// Notes that `member` is present for another `lifetime`, and returns its partitions.
    pub fn join(
        &mut self,
        member: MemberId,
        delivery: Delivery,
        partitions: &[PartitionId],
        lifetime: Duration,
        now: Instant,
    ) -> Result<Vec<PartitionId>> {
        self.present.retain(|&(id, gone_at)| id == member || gone_at > now);
        match self.present.iter().position(|(id, _)| *id == member) {
            Some(index) => self.present[index].1 = now + lifetime,
            None if self.present.len() < MEMBERS => self.present.push((member, now + lifetime)),
            None => {
                return Err(
                    ErrorKind::Busy.because(format!("the subscription has {MEMBERS} members already"))
                );
            }
        }
        let active = if delivery == Delivery::Exclusive { 1 } else { self.present.len() };
        self.balance(active, partitions);
        Ok(self
            .owners
            .iter()
            .filter(|(_, owner)| **owner == member)
            .map(|(partition, _)| *partition)
            .collect())
    }

    /// Takes an unknown member's word for the partitions that an earlier leader gave it. To be called before `join`.
    pub fn remember(&mut self, member: MemberId, partitions: &[PartitionId], now: Instant) {
        if !partitions.is_empty()
            && self.present.len() < MEMBERS
            && self.present.iter().all(|(id, _)| *id != member)
        {
            self.present.insert(0, (member, now));
            self.owners.extend(partitions.iter().map(|partition| (*partition, member)));
        }
    }

    pub fn is_empty(&self, now: Instant) -> bool {
        self.present.iter().all(|(_, gone_at)| *gone_at <= now)
    }

    pub fn leave(&mut self, member: MemberId) {
        self.present.retain(|(id, _)| *id != member);
    }

    /// Shares `partitions` evenly among the `active` oldest members, moving as few as it can.
    fn balance(&mut self, active: usize, partitions: &[PartitionId]) {
        let mut shares: Vec<_> = self.present[..active].iter().map(|(id, _)| (*id, Vec::new())).collect();
        let mut free = Vec::new();
        for partition in partitions {
            let owner = self.owners.get(partition);
            match shares.iter_mut().find(|(id, _)| Some(id) == owner) {
                Some((_, share)) => share.push(*partition),
                None => free.push(*partition),
            }
        }
        // The members that have the most partitions keep the remainder of the division.
        shares.sort_by_key(|(_, share)| std::cmp::Reverse(share.len()));
        let quota = |rank| partitions.len() / active + usize::from(rank < partitions.len() % active);
        for (rank, (_, share)) in shares.iter_mut().enumerate() {
            free.extend(share.drain(quota(rank).min(share.len())..));
        }
        self.owners.clear();
        for (rank, (id, mut share)) in shares.into_iter().enumerate() {
            share.extend(free.drain(..quota(rank) - share.len()));
            self.owners.extend(share.into_iter().map(|partition| (partition, id)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIFETIME: Duration = Duration::from_secs(30);

    #[test]
    fn a_standby_takes_over_when_the_active_member_falls_silent() {
        let (mut members, start) = (Members::default(), Instant::now());
        let partitions = [PartitionId(0), PartitionId(1)];
        let mut join = |id, after| {
            members.join(MemberId(id), Delivery::Exclusive, &partitions, LIFETIME, start + after).unwrap()
        };
        assert_eq!(join(1, Duration::ZERO), partitions);
        assert_eq!(join(2, LIFETIME / 2), []);
        assert_eq!(join(2, LIFETIME), partitions);
        assert_eq!(join(1, LIFETIME), []);
    }

    proptest! {
        #[test]
        fn shares_are_even_and_only_a_newcomer_gains(count in 1..20u32, steps in prop::collection::vec((1..8u64, any::<bool>()), 1..40)) {
            let partitions: Vec<_> = (0..count).map(PartitionId).collect();
            let (mut members, now) = (Members::default(), Instant::now());
            for (id, leaves) in steps {
                let (id, before) = (MemberId(id), members.owners.clone());
                if leaves {
                    members.leave(id);
                    continue;
                }
                members.join(id, Delivery::Partitioned, &partitions, LIFETIME, now).unwrap();
                let shares = || members.present.iter().map(|(id, _)| members.owners.values().filter(|o| *o == id).count());
                prop_assert_eq!(members.owners.len(), partitions.len());
                prop_assert!(shares().max() <= shares().min().map(|least| least + 1));
                let nobody_left = before.values().all(|old| members.present.iter().any(|(id, _)| id == old));
                if nobody_left && !before.is_empty() {
                    prop_assert!(members.owners.iter().all(|(p, owner)| *owner == id || before[p] == *owner));
                }
            }
        }
    }
}
