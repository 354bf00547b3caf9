//! Noticing that messages of a backlog have expired, and settling the ones that the scan finds expired.
//!
//! Nothing can be taken out of the middle of a line. So the scan notes only the earliest expiry in each stretch of the
//! log. Once that has passed while the stretch is unsettled, the subscription's horizon is advanced and its backlog is
//! scanned again. Until then an expired message may still be picked, and the leader passes it over as it hands it out.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::{Duration, Instant},
};

use millrace_api::{Offset, Time};

use super::{Now, rules::Rules};
use crate::partition::{Expiry, Progress};

/// The most stretches that are tracked. Beyond that, each is made twice as long.
const STRETCHES: usize = 256;
/// The pause between two scans of a backlog, for each of its messages. It keeps them to a small share of the time.
const PAUSE_PER_MESSAGE: Duration = Duration::from_micros(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The most runs of expired messages that wait to be settled. Further ones are left to the next scan.
const WAITING_RUNS: usize = 16_384;
const RUNS_PER_COMMAND: usize = 2048;
/// The bytes that one command may copy to the dead letters. Each message costs `BYTES_PER_COPY` on top of its
/// size, since copying it reads its chunk.
const BYTES_PER_COMMAND: u64 = 4 << 20;
const BYTES_PER_COPY: u64 = 32 << 10;

#[derive(Debug, Default)]
pub struct Expiries {
    pub dead_letters: bool,
    /// The earliest expiry in each stretch of the log, keyed by `offset >> shift`.
    stretches: BTreeMap<u64, Time>,
    shift: u32,
    earliest: Option<Time>,
    /// No new scan is asked for before this instant. `None` until the first poll.
    paused_until: Option<Instant>,
    /// Runs of expired messages to settle, each with a `size` such that no message has more than `1 << size` bytes.
    waiting: VecDeque<(Range<Offset>, u8)>,
    /// The last offset of the one command that is under way.
    proposed: Option<Offset>,
}

impl Expiries {
    /// Whether any message that the scan has taken in may expire.
    pub fn are_possible(&self) -> bool {
        self.earliest.is_some()
    }

    pub fn note(&mut self, offset: Offset, expires_at: Time) {
        self.earliest = Some(self.earliest.map_or(expires_at, |earliest| earliest.min(expires_at)));
        lower(&mut self.stretches, offset.0 >> self.shift, expires_at);
        while self.stretches.len() > STRETCHES {
            self.shift += 1;
            for (stretch, time) in std::mem::take(&mut self.stretches) {
                lower(&mut self.stretches, stretch >> 1, time);
            }
        }
    }

    /// Queues an expired message to be settled. It has at most `1 << size` bytes.
    pub fn push(&mut self, offset: Offset, size: u8) {
        let is_full = self.waiting.len() == WAITING_RUNS;
        match self.waiting.back_mut() {
            Some((run, largest)) if run.end == offset => {
                (run.end, *largest) = (offset.plus(1), size.max(*largest))
            }
            _ if is_full => self.note(offset, Time(0)),
            _ => self.waiting.push_back((offset..offset.plus(1), size)),
        }
    }

    /// The next command about expiry, if one is due. `scanned` is the scan's position, or `None` until the
    /// scan has seen the inherited backlog.
    pub fn poll(
        &mut self,
        rules: &Rules,
        scanned: Option<Offset>,
        progress: &Progress,
        now: Now,
    ) -> Option<Expiry> {
        self.proposed.take_if(|last| progress.is_settled(*last));
        if self.proposed.is_some() {
            return None;
        }
        if !self.waiting.is_empty() {
            let (&Rules { subscription, revision, .. }, ranges) = (rules, self.take_part());
            self.proposed = ranges.last().map(|run| Offset(run.end.0 - 1));
            return Some(Expiry::Settle { subscription, revision, ranges, dead_letter: self.dead_letters });
        }
        let (earliest, scanned) = self.earliest.zip(scanned)?;
        let pause = || {
            let backlog = progress.unsettled_count(scanned) as f64;
            now.steady + PAUSE_PER_MESSAGE.mul_f64(backlog).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        };
        if *self.paused_until.get_or_insert_with(pause) > now.steady || earliest >= now.wall {
            return None;
        }
        let offsets =
            |stretch: u64| Offset(stretch << self.shift)..Offset((stretch + 1) << self.shift).min(scanned);
        self.stretches.retain(|stretch, _| progress.unsettled(offsets(*stretch)).next().is_some());
        self.earliest = self.stretches.values().copied().min();
        let is_due = self.earliest.is_some_and(|earliest| earliest < now.wall);
        // A leader that is not sure of the time drops the command, so it is asked for again.
        self.paused_until = Some(if is_due { pause() } else { now.steady + SHORTEST_PAUSE });
        is_due.then_some(Expiry::Advance(rules.subscription))
    }

    /// How long until the next command. `None` while one is under way, since its commit leads to a poll anyway.
    pub fn poll_timeout(&self, now: Now) -> Option<Duration> {
        if self.proposed.is_some() || !self.waiting.is_empty() {
            return self.proposed.is_none().then_some(Duration::ZERO);
        }
        let paused_for = self.paused_until?.saturating_duration_since(now.steady);
        Some(paused_for.max((self.earliest? + Duration::from_millis(1)).since(now.wall)))
    }

    fn take_part(&mut self) -> Vec<Range<Offset>> {
        let (mut ranges, mut room) = (Vec::new(), BYTES_PER_COMMAND);
        while room > 0
            && ranges.len() < RUNS_PER_COMMAND
            && let Some((run, size)) = self.waiting.front_mut()
        {
            let mut part = run.clone();
            if self.dead_letters {
                let cost = (1 << *size) + BYTES_PER_COPY;
                part.end = part.end.min(part.start.plus(room.div_ceil(cost)));
                room = room.saturating_sub(cost * (part.end.0 - part.start.0));
            }
            run.start = part.end;
            self.waiting.pop_front_if(|(run, _)| run.is_empty());
            ranges.push(part);
        }
        ranges
    }
}

fn lower(stretches: &mut BTreeMap<u64, Time>, stretch: u64, time: Time) {
    stretches.entry(stretch).and_modify(|earliest| *earliest = time.min(*earliest)).or_insert(time);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_expiries_takes_bounded_memory_and_keeps_the_earliest() {
        let mut expiries = Expiries::default();
        (0..100_000).for_each(|offset| expiries.note(Offset(offset), Time(200_000 - offset)));
        assert!(expiries.stretches.len() <= STRETCHES);
        assert_eq!(expiries.stretches.values().min(), Some(&Time(100_001)));
    }

    #[test]
    fn large_messages_become_dead_letters_a_few_at_a_time() {
        let mut expiries = Expiries { dead_letters: true, ..Expiries::default() };
        (0..6).for_each(|offset| expiries.push(Offset(offset), 20));
        assert_eq!(
            [expiries.take_part(), expiries.take_part()],
            [[Offset(0)..Offset(4)], [Offset(4)..Offset(6)]]
        );
    }
}
