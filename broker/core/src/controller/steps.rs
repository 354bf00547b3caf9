//! Carrying a topic's latest step to its partitions.
//!
//! A partition without a leader delays the step's confirmation only if the partition is in use, and a change of routes
//! only if the change concerns that partition.

use std::collections::BTreeSet;

use millrace_api::{PartitionId, TopicId};

use crate::{
    catalog::{ChangeProgress, Command, Topic},
    partition::Step,
};

/// One attempt to have partitions take a step. It is made from the catalog alone, so a new leader can begin again.
#[derive(Debug)]
pub struct Rollout {
    topic: TopicId,
    step: Step,
    /// The partitions that `Advance` and `Confirm` each still wait for. `None` if that command is not due.
    to_advance: Option<BTreeSet<PartitionId>>,
    to_confirm: Option<BTreeSet<PartitionId>>,
}

#[derive(Debug, PartialEq)]
pub enum Turn {
    Propose(Command),
    /// Some partitions have yet to take the step.
    Wait,
    Done,
}

impl Rollout {
    /// `None` if all of the topic's partitions have its step, and its routes are not changing.
    pub fn of(topic: &Topic) -> Option<Self> {
        let to_advance = topic.change_under_way().and_then(ChangeProgress::awaited);
        let to_confirm = (topic.confirmed < topic.step).then(|| topic.in_use().map(|p| p.id).collect());
        (to_advance.is_some() || to_confirm.is_some()).then_some(Self {
            topic: topic.id,
            step: topic.step,
            to_advance,
            to_confirm,
        })
    }

    /// The partitions that must be sent the step.
    pub fn awaited(&self) -> BTreeSet<PartitionId> {
        self.to_advance.iter().chain(&self.to_confirm).flatten().copied().collect()
    }

    /// Records that `partition` has committed the step.
    pub fn handle_taken(&mut self, partition: PartitionId) {
        self.to_advance.iter_mut().chain(&mut self.to_confirm).for_each(|left| _ = left.remove(&partition));
    }

    pub fn poll(&mut self) -> Turn {
        let Self { topic, step, .. } = *self;
        if self.to_advance.take_if(|left| left.is_empty()).is_some() {
            // Advancing begins another step, so this one needs no confirmation.
            self.to_confirm = None;
            Turn::Propose(Command::Advance { topic, step })
        } else if self.to_confirm.take_if(|left| left.is_empty()).is_some() {
            Turn::Propose(Command::Confirm { topic, step })
        } else if self.to_advance.is_some() || self.to_confirm.is_some() {
            Turn::Wait
        } else {
            Turn::Done
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: TopicId = TopicId(1);
    const STEP: Step = Step(5);

    fn rollout(to_advance: &[u32], to_confirm: &[u32]) -> Rollout {
        let set = |ids: &[u32]| Some(ids.iter().copied().map(PartitionId).collect());
        Rollout { topic: TOPIC, step: STEP, to_advance: set(to_advance), to_confirm: set(to_confirm) }
    }

    #[test]
    fn a_change_goes_on_without_a_partition_that_it_does_not_concern() {
        let mut rollout = rollout(&[0], &[0, 1]);
        assert_eq!(rollout.poll(), Turn::Wait);
        rollout.handle_taken(PartitionId(0));
        assert_eq!(rollout.poll(), Turn::Propose(Command::Advance { topic: TOPIC, step: STEP }));
        assert_eq!(rollout.poll(), Turn::Done);
    }

    #[test]
    fn a_step_is_confirmed_while_a_change_waits_for_a_new_partition() {
        let mut rollout = rollout(&[0, 2], &[0]);
        rollout.handle_taken(PartitionId(0));
        assert_eq!(rollout.poll(), Turn::Propose(Command::Confirm { topic: TOPIC, step: STEP }));
        assert_eq!(rollout.poll(), Turn::Wait);
    }
}
