//! A broker's time, which no single wall clock is trusted with.
//!
//! It follows the wall clock for as long as that moves like the monotonic clock. When the wall clock jumps,
//! the time goes on by the monotonic clock, until most brokers' wall clocks have shown the new time for
//! [`PROBATION`]. A broker that disagrees with most of the others takes their time at once.
//!
//! A stretch that no monotonic clock has measured is a *gap*: a jump forward, or the time for which every
//! broker was down. Gaps do not count toward the age at which anything is removed. Any broker may come to
//! lead a partition that was stamped before a gap, so brokers pass gaps on.

use std::time::{Duration, Instant};

use millrace_api::Time;
use millrace_probes::{Bug, RarePath};
use serde::{Deserialize, Serialize};

/// Clocks that differ by no more than this agree.
pub const TOLERANCE: Duration = Duration::from_secs(2);
/// A shorter jump or restart is no gap, and a stored time that is less far ahead is not corrected.
pub const SLACK: Duration = Duration::from_secs(60);
const PROBATION: Duration = Duration::from_secs(120);
const GAPS: usize = 16;

/// One moment on both clocks. Retries are due by `wall`, since their times are replicated. Leases run out by
/// `steady`, so that setting the time ends none of them.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Time,
    pub steady: Instant,
}

#[derive(Clone, Debug)]
pub struct Clock {
    /// `record.last` is the time at the instant `anchor`.
    record: Record,
    anchor: Instant,
    /// The first reading of a wall clock that is on probation: it differs from the time, but most brokers'
    /// agree with it.
    challenger: Option<Now>,
    agreed: bool,
}

/// What a broker stores of its clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    last: Time,
    /// The latest time that the broker has ever used.
    highest: Time,
    /// When the broker began to measure time.
    first: Time,
    /// Sorted, oldest first.
    gaps: Vec<Gap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Gap {
    start: Time,
    end: Time,
    /// Whether most brokers' time jumped. Unlike a stop, a jump stays a gap even if another broker measured
    /// the stretch.
    is_jump: bool,
}

/// What one broker tells another of its clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    time: Time,
    wall: Time,
    /// The broker's monotonic clock has measured all the time since this one.
    measured_since: Time,
    gaps: Vec<Gap>,
}

impl Clock {
    /// A wall clock that is behind the `record` is on probation like any that has jumped.
    pub fn start(record: Option<Record>, now: Now) -> Self {
        let fresh = Record { last: now.wall, highest: now.wall, first: now.wall, gaps: Vec::new() };
        let mut clock =
            Self { record: record.unwrap_or(fresh), anchor: now.steady, challenger: None, agreed: false };
        if now.wall > clock.record.last || clock.undoes_last_gap(now.wall) {
            clock.step(now.wall, false);
        }
        clock
    }

    /// The broker's time. `now.wall` is what the wall clock shows.
    pub fn time(&self, now: Now) -> Time {
        let measured = self.record.last + now.steady.saturating_duration_since(self.anchor);
        if agree(measured, now.wall) || Bug::TrustedWallClock.is_planted() { now.wall } else { measured }
    }

    /// The latest time that is sure to be `age` ago, since gaps do not count.
    pub fn cutoff(&self, mut age: Duration, now: Now) -> Time {
        let mut time = self.time(now);
        for gap in self.record.gaps.iter().rev() {
            let Some(rest) = age.checked_sub(time.since(gap.end)).filter(|rest| !rest.is_zero()) else {
                break;
            };
            (time, age) = (gap.start, rest);
        }
        time - age
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn highest(&self) -> Time {
        self.record.highest
    }

    /// Whether most brokers had this time when they were last asked.
    pub fn is_agreed(&self) -> bool {
        self.agreed
    }

    pub fn reading(&self, now: Now) -> Reading {
        let (measured_since, gaps) = (self.record.measured_since(), self.record.gaps.clone());
        Reading { time: self.time(now), wall: now.wall, measured_since, gaps }
    }

    /// To be called about once a second. `others` are the readings of the brokers that answered, out of
    /// `asked`. Returns whether the time has stepped: the record must then be stored before the time is used.
    pub fn observe(&mut self, now: Now, others: &[Reading], asked: usize) -> bool {
        (self.record.last, self.anchor) = (self.time(now), now.steady);
        self.record.highest = self.record.highest.max(self.record.last);
        let all = [&[self.reading(now)], others].concat();
        let count = |time, of: fn(&Reading) -> Time| all.iter().filter(|one| agree(of(one), time)).count();
        let walls_agree = 2 * count(now.wall, |one| one.wall) > all.len();
        let common = all.iter().map(|one| one.time).find(|time| 2 * count(*time, |one| one.time) > all.len());

        let target = if agree(self.record.last, now.wall) && walls_agree {
            // Other brokers may still be on probation, and must not draw this one back.
            self.challenger = None;
            None
        } else if walls_agree && (self.has_served_probation(now) || self.undoes_last_gap(now.wall)) {
            Some((now.wall, true))
        } else {
            self.challenger.take_if(|_| !walls_agree);
            common.filter(|time| !agree(*time, self.record.last)).map(|time| (time, false))
        };
        if let Some((time, is_jump)) = target {
            RarePath::ClockStepped.reached();
            self.step(time, is_jump);
        }

        let time = self.record.last;
        let agreeing = || others.iter().filter(|other| agree(other.time, time));
        self.agreed = 2 * (1 + agreeing().count()) > 1 + asked;
        let own_since = self.record.measured_since();
        let theirs = agreeing().flat_map(|other| &other.gaps);
        self.record.add_gaps(theirs.filter(|gap| gap.is_jump || gap.start < own_since).copied());
        if let Some(since) = agreeing().map(|other| other.measured_since).min() {
            self.record.gaps.retain(|gap| gap.is_jump || gap.start < since);
        }
        target.is_some()
    }

    fn has_served_probation(&mut self, now: Now) -> bool {
        let steady =
            |first: &Now| agree(first.wall + now.steady.saturating_duration_since(first.steady), now.wall);
        let first = self.challenger.filter(steady).unwrap_or(now);
        self.challenger = Some(first);
        now.steady.saturating_duration_since(first.steady) >= PROBATION
    }

    /// Whether the wall clock has come back from the jump that made the last gap.
    fn undoes_last_gap(&self, wall: Time) -> bool {
        self.record.gaps.last().is_some_and(|gap| gap.start <= wall + TOLERANCE && wall + SLACK < gap.end)
    }

    fn step(&mut self, to: Time, is_jump: bool) {
        let record = &mut self.record;
        record.gaps.iter_mut().for_each(|gap| gap.end = gap.end.min(to));
        record.add_gaps([Gap { start: record.last, end: to, is_jump }]);
        (record.last, record.highest, record.first) = (to, to.max(record.highest), to.min(record.first));
        self.challenger = None;
    }
}

impl Record {
    fn measured_since(&self) -> Time {
        self.gaps.last().map_or(self.first, |gap| gap.end.max(self.first))
    }

    /// Adds gaps. Overlapping gaps are joined, and so are the oldest if there are too many.
    fn add_gaps(&mut self, more: impl IntoIterator<Item = Gap>) {
        self.gaps.extend(more);
        self.gaps.retain(|gap| gap.end.since(gap.start) > SLACK);
        self.gaps.sort_by_key(|gap| gap.start);
        self.gaps.dedup_by(|next, kept| {
            let overlaps = next.start <= kept.end;
            if overlaps {
                kept.absorb(*next);
            }
            overlaps
        });
        while self.gaps.len() > GAPS {
            let next = self.gaps.remove(1);
            self.gaps[0].absorb(next);
        }
    }
}

impl Gap {
    fn absorb(&mut self, later: Self) {
        (self.end, self.is_jump) = (self.end.max(later.end), self.is_jump || later.is_jump);
    }
}

fn agree(one: Time, other: Time) -> bool {
    one.since(other).max(other.since(one)) <= TOLERANCE
}
