//! A broker's time, under wall clocks that jump.

use std::time::{Duration, Instant};

use millrace_api::Time;
use millrace_core::{
    clock::{Clock, SLACK, TOLERANCE},
    dispatch::Now,
};
use proptest::{prelude::*, test_runner::RngSeed};

const START: Time = Time(1_800_000_000_000);
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);
const YEAR_SECONDS: i64 = 365 * 86_400;

struct Brokers {
    origin: Instant,
    elapsed: Duration,
    /// Each with how many seconds its wall clock is ahead.
    clocks: Vec<(Clock, i64)>,
}

impl Brokers {
    fn new(count: usize) -> Self {
        let origin = Instant::now();
        let clock = Clock::start(None, Now { wall: START, steady: origin });
        Self { origin, elapsed: Duration::ZERO, clocks: vec![(clock, 0); count] }
    }

    fn truth(&self) -> Time {
        START + self.elapsed
    }

    fn now(&self, broker: usize) -> Now {
        let wall = Time(self.truth().0.saturating_add_signed(self.clocks[broker].1 * 1000));
        Now { wall, steady: self.origin + self.elapsed }
    }

    fn time(&self, broker: usize) -> Time {
        self.clocks[broker].0.time(self.now(broker))
    }

    fn cutoff(&self, broker: usize, age: Duration) -> Time {
        self.clocks[broker].0.cutoff(age, self.now(broker))
    }

    fn run(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.elapsed += SECOND;
            for broker in 0..self.clocks.len() {
                let others = (0..self.clocks.len()).filter(|other| *other != broker);
                let readings: Vec<_> =
                    others.map(|other| self.clocks[other].0.reading(self.now(other))).collect();
                let now = self.now(broker);
                self.clocks[broker].0.observe(now, &readings, readings.len());
            }
        }
    }

    fn restart(&mut self, broker: usize) {
        self.clocks[broker].0 = Clock::start(Some(self.clocks[broker].0.record().clone()), self.now(broker));
    }
}

#[test]
fn a_wall_clock_that_is_wrong_for_a_while_changes_nothing() {
    for seconds in [YEAR_SECONDS, -YEAR_SECONDS] {
        let mut brokers = Brokers::new(1);
        brokers.clocks[0].1 = seconds;
        brokers.run(60);
        assert_eq!((brokers.time(0), brokers.cutoff(0, DAY)), (brokers.truth(), brokers.truth() - DAY));
    }
}

#[test]
fn a_jump_that_lasts_is_followed_and_makes_nothing_older() {
    let mut brokers = Brokers::new(3);
    brokers.clocks.iter_mut().for_each(|(_, ahead)| *ahead = YEAR_SECONDS);
    brokers.run(200);
    for broker in 0..3 {
        assert_eq!(brokers.time(broker), brokers.now(broker).wall);
        assert!(brokers.cutoff(broker, DAY) <= brokers.truth() - DAY + TOLERANCE);
        assert_eq!(brokers.cutoff(broker, SECOND), brokers.time(broker) - SECOND);
    }
}

#[test]
fn one_broker_of_three_never_follows_its_wrong_clock_even_if_it_starts_with_it() {
    let mut brokers = Brokers::new(3);
    brokers.clocks[1].1 = YEAR_SECONDS;
    brokers.restart(1);
    for seconds in [1, 600] {
        brokers.run(seconds);
        assert_eq!(brokers.time(1), brokers.truth());
        assert!(brokers.clocks[1].0.is_agreed());
    }
}

#[test]
fn a_clock_that_was_wrong_at_the_start_is_left_as_soon_as_it_is_set_right() {
    let mut brokers = Brokers::new(1);
    brokers.clocks[0].1 = YEAR_SECONDS;
    brokers.restart(0);
    brokers.run(4);
    brokers.clocks[0].1 = 0;
    brokers.run(1);
    assert_eq!((brokers.time(0), brokers.cutoff(0, DAY)), (brokers.truth(), brokers.truth() - DAY));
}

#[test]
fn the_time_that_one_broker_was_down_counts_once_another_vouches_for_it() {
    let mut brokers = Brokers::new(2);
    let stopped = brokers.clocks[0].0.clone();
    brokers.run(600);
    brokers.clocks[0].0 = stopped;
    brokers.restart(0);
    assert_eq!(brokers.cutoff(0, DAY), START - DAY);
    brokers.run(1);
    assert_eq!(brokers.cutoff(0, DAY), brokers.truth() - DAY);
}

#[test]
fn a_new_broker_learns_of_a_stretch_that_nobody_has_measured() {
    let mut brokers = Brokers::new(2);
    brokers.clocks.iter_mut().for_each(|(_, ahead)| *ahead = YEAR_SECONDS);
    brokers.restart(0);
    brokers.clocks[1].0 = Clock::start(None, brokers.now(1));
    brokers.run(1);
    assert!(brokers.cutoff(1, DAY) <= brokers.truth() - DAY);
}

#[test]
fn a_broker_that_missed_a_jump_and_its_return_learns_of_the_gap() {
    let mut brokers = Brokers::new(3);
    let absent = brokers.clocks.remove(2);
    brokers.clocks.iter_mut().for_each(|(_, ahead)| *ahead = -YEAR_SECONDS);
    brokers.run(180);
    let stamp = brokers.time(0);
    brokers.clocks.iter_mut().for_each(|(_, ahead)| *ahead = 0);
    brokers.run(180);
    brokers.clocks.push(absent);
    brokers.run(2);
    assert!(stamp < START - DAY);
    (0..3).for_each(|broker| assert!(brokers.cutoff(broker, DAY) < stamp));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// Stamps never fall, as in a partition.
    #[test]
    fn no_message_is_taken_for_older_than_it_is(
        steps in prop::collection::vec((prop::sample::select(vec![0, 0, 3600, -3600, YEAR_SECONDS, -YEAR_SECONDS]), any::<bool>(), 1..200u32), 1..12),
        age in (1..2000u64).prop_map(Duration::from_secs),
    ) {
        let (mut brokers, mut stamps) = (Brokers::new(1), vec![(START, START)]);
        for (ahead, restarts, seconds) in steps {
            brokers.clocks[0].1 = ahead;
            if restarts {
                brokers.restart(0);
            }
            for _ in 0..seconds {
                brokers.run(1);
                stamps.push((brokers.time(0).max(stamps[stamps.len() - 1].0), brokers.truth()));
                let cutoff = brokers.cutoff(0, age);
                let youngest = stamps[..stamps.partition_point(|(stamp, _)| *stamp < cutoff)].last();
                prop_assert!(youngest.is_none_or(|(_, stored)| brokers.truth().since(*stored) + SLACK >= age));
            }
        }
    }
}
