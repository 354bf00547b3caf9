//! The messages that a subscription does not get, from the scan until a command has settled them.
//!
//! Format 1 cannot keep such messages, so there an edit of a Queue's filter destroys the backlog that it takes
//! out. The leader therefore *holds them back* unsettled, for as long as the edited filter matches nothing, as a
//! typo does. Nothing newer of their keys has then been out, so a revert delivers them in order. When the
//! cluster is finalized meanwhile, they are passed as taken out, and so are kept.

use std::{ops::Range, time::Instant};

use millrace_api::{Format, Offset, SubscriptionId};

use crate::partition::{Command, Miss, Pass, Progress, Revision};

#[derive(Debug, Default)]
pub struct Misses {
    pub format: Format,
    pub held_back_until: Option<Instant>,
    waiting: Vec<(Range<Offset>, Miss)>,
    /// The first offset of each command that has been proposed, and may not be committed.
    proposed: Vec<Offset>,
}

impl Misses {
    pub fn push(&mut self, offsets: Range<Offset>, miss: Miss) {
        match self.waiting.last_mut() {
            Some((run, same)) if (run.end, *same) == (offsets.start, miss) => run.end = offsets.end,
            _ => self.waiting.push((offsets, miss)),
        }
    }

    /// Whether any missed message before `marker` is still unsettled.
    pub fn reach_before(&self, marker: Offset, progress: &Progress) -> bool {
        let mut firsts = self.waiting.iter().map(|(run, _)| &run.start).chain(&self.proposed);
        firsts.any(|first| *first < marker && !progress.is_settled(*first))
    }

    /// When the next command is to be proposed. `None` if no miss is waiting.
    pub fn due_at(&self, now: Instant) -> Option<Instant> {
        let held_back = self.held_back_until.filter(|_| self.format < Format::V2);
        (!self.waiting.is_empty()).then(|| held_back.unwrap_or(now))
    }

    pub fn poll_command(
        &mut self,
        subscription: SubscriptionId,
        revision: Revision,
        progress: &Progress,
        now: Instant,
    ) -> Option<Command> {
        self.proposed.retain(|first| !progress.is_settled(*first));
        self.due_at(now).filter(|due| *due <= now)?;
        let mut ranges = std::mem::take(&mut self.waiting);
        self.proposed.extend(ranges.iter().map(|(run, _)| run.start).min());
        Some(if self.format >= Format::V2 {
            if self.held_back_until.is_some_and(|until| now < until) {
                let unmatched = ranges.iter_mut().filter(|(_, miss)| *miss == Miss::Unmatched);
                unmatched.for_each(|(_, miss)| *miss = Miss::TakenOut);
            }
            Command::Pass(Pass { subscription, revision, ranges })
        } else {
            Command::Skip { subscription, revision, ranges: ranges.into_iter().map(|(run, _)| run).collect() }
        })
    }
}
