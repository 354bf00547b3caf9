//! Where a topic's keys have been. It holds what each change of routes did, and not the routes, so that
//! a promotion costs a few bytes however many tenants there are.

use std::collections::{BTreeSet, HashMap};

use millrace_api::{Epoch, PartitionId, TenantHash, routes};
use serde::{Deserialize, Serialize};

/// The size at which a history is full, counted in the tenants and partitions that its handovers name.
const ENTRIES: usize = 200_000;

/// Which tenants a partition serves. Partitions with the same home make up a set, and share its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Home {
    /// For the shared partitions, neither `tier` nor `tenant` is set.
    pub tier: Option<String>,
    pub tenant: Option<String>,
}

/// The handovers of a topic's keys, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(Vec<Handover>);

/// Keys that left one set of partitions, or moved within it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    /// The epoch that the Close began.
    pub epoch: Epoch,
    /// When other partitions began to take the keys.
    pub opened: millrace_api::Time,
    /// The tenants that left the set. If there are none, the set was resized to `size` partitions.
    pub tenants: BTreeSet<TenantHash>,
    pub size: usize,
    pub home: Home,
    /// The set's partitions before the change.
    pub from: Vec<u32>,
    /// The partitions of `from` that lost keys, and still exist.
    pub closed: BTreeSet<PartitionId>,
}

/// A partition's loss of keys. Every message of those keys that it had by then was stored before `epoch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Close {
    pub partition: PartitionId,
    pub epoch: Epoch,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The epoch of the first handover that is less than `window` ago.
    pub fn first_within(&self, window: std::time::Duration, now: millrace_api::Time) -> Option<Epoch> {
        self.0.iter().find(|handover| now.since(handover.opened) < window).map(|handover| handover.epoch)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.iter().map(|handover| handover.tenants.len() + handover.from.len()).sum::<usize>() > ENTRIES
    }

    pub(crate) fn extend(&mut self, handovers: Vec<Handover>) {
        self.0.extend(handovers);
    }

    /// Whether [`Self::forget_before`] would drop anything.
    pub(crate) fn reaches_before(&self, oldest: Epoch) -> bool {
        self.0.first().is_some_and(|handover| handover.epoch <= oldest)
    }

    /// Drops the handovers that matter only to messages from before the epoch `oldest`.
    pub(crate) fn forget_before(&mut self, oldest: Epoch) {
        self.0.retain(|handover| handover.epoch > oldest);
    }

    pub(crate) fn forget_partition(&mut self, partition: PartitionId) {
        self.0.iter_mut().for_each(|handover| _ = handover.closed.remove(&partition));
    }
}

/// A history, arranged for one partition to look its messages up in.
#[derive(Debug, Default, PartialEq)]
pub struct Lineage {
    partition: PartitionId,
    home: Home,
    handovers: Vec<Handover>,
    /// For each tenant, the handovers in which it left a set. Like `resizes`, sorted indexes into `handovers`.
    departures: HashMap<TenantHash, Vec<usize>>,
    resizes: HashMap<Home, Vec<usize>>,
}

impl Lineage {
    pub fn new(history: &History, partition: PartitionId, home: &Home) -> Self {
        let mut lineage =
            Self { partition, home: home.clone(), handovers: history.0.clone(), ..Self::default() };
        for (index, handover) in history.0.iter().enumerate() {
            handover
                .tenants
                .iter()
                .for_each(|tenant| lineage.departures.entry(*tenant).or_default().push(index));
            if handover.tenants.is_empty() {
                lineage.resizes.entry(handover.home.clone()).or_default().push(index);
            }
        }
        lineage
    }

    pub fn is_empty(&self) -> bool {
        self.handovers.is_empty()
    }

    /// Searches the Closes of other partitions that took away the key of a message which was stored here in
    /// `epoch`, and returns the first that is `wanted`. If the tenant or the key is not known, every Close
    /// that may have taken the key counts.
    pub fn find(
        &self,
        tenant: Option<TenantHash>,
        key: Option<u64>,
        epoch: Epoch,
        mut wanted: impl FnMut(Close) -> bool,
    ) -> Option<Close> {
        let mut search = |handover: &Handover| {
            let owner = key.and_then(|key| routes::pick(&handover.from, key));
            let range = owner.map_or(PartitionId(0)..=PartitionId(u32::MAX), |owner| owner..=owner);
            let others = handover.closed.range(range).filter(|closed| **closed != self.partition);
            others.map(|&partition| Close { partition, epoch: handover.epoch }).find(|close| wanted(*close))
        };
        let Some(tenant) = tenant else {
            return self.handovers.iter().filter(|handover| handover.epoch < epoch).find_map(search);
        };
        // Back through time, following the tenant from set to set.
        let (mut home, mut before, mut here) = (&self.home, epoch, true);
        loop {
            let last = |indexes: Option<&Vec<usize>>| {
                let earlier = indexes?.partition_point(|index| self.handovers[*index].epoch < before);
                Some(&self.handovers[indexes?[earlier.checked_sub(1)?]])
            };
            // A tenant that came to a set as it was resized was never in the old one.
            let candidates = [last(self.resizes.get(home)), last(self.departures.get(&tenant))];
            let handover = candidates.into_iter().flatten().max_by_key(|handover| handover.epoch)?;
            (home, before) = (&handover.home, handover.epoch);
            let stayed = match key {
                _ if !handover.tenants.is_empty() => false,
                Some(key) => routes::index(key, handover.size) == routes::index(key, handover.from.len()),
                None => {
                    here && handover.size > handover.from.len() && handover.from.contains(&self.partition.0)
                }
            };
            here &= stayed;
            if !stayed && let Some(close) = search(handover) {
                return Some(close);
            }
        }
    }
}
