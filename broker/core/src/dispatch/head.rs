//! Under `Exclusive` and `Partitioned` delivery, a partition waits at its head.
//!
//! One batch is out at a time: a worker whose batch was lost on the way must not get the next. The
//! exception follows a failure, when the same member may have the failed message again while it
//! still holds the recalled leases behind it.

use std::collections::BTreeSet;

use millrace_api::{MemberId, Offset};

/// How a message blocks the messages behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Out,
    Recalled,
    /// The message is backing off or at a gate, or the verdict that it is unfit is being committed.
    BackingOff,
}

#[derive(Debug, Default)]
pub struct Head {
    obstacles: [BTreeSet<Offset>; 3],
    /// The member that got the last batch. `None` in a new leader.
    holder: Option<MemberId>,
}

impl Head {
    pub fn set(&mut self, offset: Offset, obstacle: Option<Obstacle>) {
        for offsets in &mut self.obstacles {
            offsets.remove(&offset);
        }
        if let Some(obstacle) = obstacle {
            self.obstacles[obstacle as usize].insert(offset);
        }
    }

    pub fn hand_to(&mut self, member: MemberId) {
        self.holder = Some(member);
    }

    /// The offset from which nothing can go out, however many workers there are.
    pub fn first_backing_off(&self) -> Offset {
        self.obstacles[Obstacle::BackingOff as usize].first().copied().unwrap_or(Offset(u64::MAX))
    }

    /// The offset below which messages may go to `member` now.
    pub fn bound(&self, member: MemberId) -> Offset {
        let [out, recalled, backing_off] = &self.obstacles;
        if !out.is_empty() || (!recalled.is_empty() && self.holder != Some(member)) {
            return Offset(0);
        }
        recalled.first().into_iter().chain(backing_off.first()).copied().min().unwrap_or(Offset(u64::MAX))
    }
}
