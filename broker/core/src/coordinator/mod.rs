//! The coordinator of Kafka's classic groups.
//!
//! This is soft state in the catalog's leader. A successor knows no member, so all join again, and the committed offsets
//! are in the partitions. What members say of their topics and assignments is opaque, so any protocol works.

mod group;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

pub use group::Group;
use millrace_api::{Name, proto::kafka::Verdict};

use crate::partition::GROUPS_STAY_FOR;

/// A new coordinator assigns nothing for this long. By then the former members have sent a heartbeat, and have heard that
/// their partitions are no longer theirs.
const SETTLES_IN: Duration = Duration::from_secs(4);
/// The most bytes of memory for all groups. `BYTES_PER_NAMESPACE` is the same for one namespace's groups.
const BYTES: usize = 32 << 20;
const BYTES_PER_NAMESPACE: usize = 16 << 20;

/// The classic groups, by namespace and id.
#[derive(Debug)]
pub struct Coordinator {
    groups: BTreeMap<Name, Group>,
    assigns_from: Instant,
}

impl Coordinator {
    /// `is_successor` says whether an earlier coordinator may have had members.
    pub fn new(now: Instant, is_successor: bool) -> Self {
        Self { groups: BTreeMap::new(), assigns_from: if is_successor { now + SETTLES_IN } else { now } }
    }

    /// The group as it is `now`, if it is known.
    pub fn get(&mut self, name: &Name, now: Instant) -> Option<&mut Group> {
        let group = self.groups.get_mut(name)?;
        group.handle_time(now);
        Some(group)
    }

    /// The group, created if needed, for a call that adds up to `bytes` to it. Fails if there is no room even
    /// without the empty groups.
    pub fn get_with_room(&mut self, name: &Name, bytes: usize, now: Instant) -> Result<&mut Group, Verdict> {
        let has_room = |groups: &BTreeMap<Name, Group>| {
            let (mut all, mut own) = (bytes, bytes);
            for (other, group) in groups {
                let size = other.name.len() + group.bytes();
                (all, own) = (all + size, own + if other.namespace == name.namespace { size } else { 0 });
            }
            all <= BYTES && own <= BYTES_PER_NAMESPACE
        };
        if !has_room(&self.groups) {
            self.forget_empty(Duration::ZERO, now);
            if !has_room(&self.groups) {
                return Err(Verdict::GroupMaxSizeReached);
            }
        }
        let group = self.groups.entry(name.clone()).or_insert_with(|| Group::new(self.assigns_from, now));
        group.handle_time(now);
        Ok(group)
    }

    pub fn remove(&mut self, name: &Name) -> bool {
        self.groups.remove(name).is_some()
    }

    pub fn names<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Name> {
        self.groups.keys().filter(move |name| name.namespace == namespace)
    }

    /// To be called now and then, so that a group which nobody calls about is forgotten too.
    pub fn handle_time(&mut self, now: Instant) {
        self.forget_empty(GROUPS_STAY_FOR, now);
    }

    fn forget_empty(&mut self, after: Duration, now: Instant) {
        self.groups.retain(|_, group| {
            group.handle_time(now);
            group.empty_for(now).is_none_or(|empty_for| empty_for < after)
        });
    }
}
