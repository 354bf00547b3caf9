//! When each lease runs out.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Instant,
};

use millrace_api::Offset;

use crate::hash::HashMap;
use crate::partition::Lease;

#[derive(Debug, Default)]
pub struct Deadlines {
    /// The handout and the deadline of every lease that is out. The deadline is `None` once the lease's
    /// expiry has been proposed.
    leases: HashMap<Offset, (u32, Option<Instant>)>,
    by_time: BTreeMap<Instant, Cohort>,
}

/// The leases that share a deadline. The cohort is dropped when the last of them ends or is extended.
#[derive(Debug, Default)]
struct Cohort {
    /// The offsets that joined the cohort, including some that have since left. `running` counts the others.
    offsets: Vec<Offset>,
    running: usize,
}

impl Deadlines {
    pub fn len(&self) -> usize {
        self.leases.len()
    }

    pub fn count_from(&self, from: Offset) -> usize {
        self.leases.keys().filter(|offset| **offset >= from).count()
    }

    /// Starts a lease's deadline, unless the lease is known already.
    pub fn begin(&mut self, lease: Lease, deadline: Instant) {
        if self.leases.get(&lease.offset).is_none_or(|(handout, _)| *handout != lease.handout) {
            self.set(lease, deadline);
        }
    }

    /// Moves a lease's deadline. Returns whether the lease was still running.
    pub fn extend(&mut self, lease: Lease, deadline: Instant) -> bool {
        let running =
            matches!(self.leases.get(&lease.offset), Some(&(handout, Some(_))) if handout == lease.handout);
        if running {
            self.set(lease, deadline);
        }
        running
    }

    pub fn end(&mut self, offset: Offset) {
        if let Some((_, Some(deadline))) = self.leases.remove(&offset) {
            self.leave(deadline);
        }
    }

    pub fn next(&self) -> Option<Instant> {
        self.by_time.keys().next().copied()
    }

    pub fn pop_expired(&mut self, now: Instant) -> Option<Lease> {
        let (&due, cohort) = self.by_time.iter_mut().next().filter(|(due, _)| **due <= now)?;
        let lease = std::iter::from_fn(|| cohort.offsets.pop()).find_map(|offset| {
            let (handout, deadline) = self.leases.get_mut(&offset)?;
            deadline.take_if(|deadline| *deadline == due).map(|_| Lease { offset, handout: *handout })
        });
        self.leave(due);
        lease
    }

    fn set(&mut self, lease: Lease, deadline: Instant) {
        if let Some((_, Some(earlier))) = self.leases.insert(lease.offset, (lease.handout, Some(deadline))) {
            self.leave(earlier);
        }
        let cohort = self.by_time.entry(deadline).or_default();
        cohort.offsets.push(lease.offset);
        cohort.running += 1;
    }

    fn leave(&mut self, deadline: Instant) {
        if let Entry::Occupied(mut entry) = self.by_time.entry(deadline) {
            let cohort = entry.get_mut();
            cohort.running -= 1;
            if cohort.running == 0 {
                entry.remove();
            } else if cohort.running < cohort.offsets.len() / 64 {
                // A few slow messages must not keep the memory of a whole batch.
                cohort
                    .offsets
                    .retain(|offset| self.leases.get(offset).is_some_and(|(_, due)| *due == Some(deadline)));
                cohort.offsets.shrink_to_fit();
            }
        }
    }
}
