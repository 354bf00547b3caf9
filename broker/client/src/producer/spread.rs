//! Spreading the messages that have no key over a topic's partitions.
//!
//! They are dealt out one by one, so that even a few reach every partition. But each partition's batch costs a call and
//! a commit, so a producer that is busy deals them out in runs.

use std::time::{Duration, Instant};

/// A producer is busy once it has sent `BUSY_FROM` messages within this time.
const PERIOD: Duration = Duration::from_millis(100);
const BUSY_FROM: u64 = 4096;
const RUN: u64 = 256;

pub struct Spread {
    turn: u64,
    period_began: Option<Instant>,
    /// The messages of the last period, and of this one.
    counts: [u64; 2],
}

impl Spread {
    pub fn new() -> Self {
        Self { turn: fastrand::u32(..).into(), period_began: None, counts: [0; 2] }
    }

    /// To be called before the messages of each call are dealt out.
    pub fn handle_time(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(*self.period_began.get_or_insert(now));
        if elapsed >= PERIOD {
            self.counts = [if elapsed < 2 * PERIOD { self.counts[1] } else { 0 }, 0];
            self.period_began = Some(now);
        }
    }

    /// A number for the next message. Messages with equal numbers go to the same partition.
    pub fn next(&mut self) -> u64 {
        self.counts[1] += 1;
        self.turn += u64::from(self.counts[0] < BUSY_FROM || self.counts[1].is_multiple_of(RUN));
        self.turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_go_in_runs_only_while_the_producer_is_busy() {
        let (mut spread, start) = (Spread::new(), Instant::now());
        let mut turns = |period: u32, count: u64| {
            spread.handle_time(start + PERIOD * period);
            let first = spread.turn;
            (0..count).map(|_| spread.next()).last().unwrap() - first
        };
        assert_eq!(turns(0, BUSY_FROM), BUSY_FROM);
        assert_eq!(turns(1, 20 * RUN), 20);
        assert_eq!(turns(3, 10), 10);
    }
}
