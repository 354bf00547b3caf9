//! How often resources are reconciled, retried and given a new status.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// Refreshes the figures in a status, and repairs drift.
pub const RESYNC_AFTER: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Between statuses that are written for their figures alone: of one resource, and of any two on average.
const FIGURES_EVERY: Duration = Duration::from_secs(5);
const ANY_FIGURES_EVERY: Duration = Duration::from_millis(200);
/// How far writes may run ahead of `ANY_FIGURES_EVERY`.
const BURST: Duration = Duration::from_secs(10);

/// The maps are keyed by a resource's uid.
#[derive(Debug, Default)]
pub struct Pacing {
    /// When the writes so far will have been paid for, at one every `ANY_FIGURES_EVERY`.
    figures_paid_at: Option<Instant>,
    figures_written: HashMap<String, Instant>,
    /// The times of the first and the last of a resource's consecutive failures.
    failing: HashMap<String, (Instant, Instant)>,
}

impl Pacing {
    /// Whether a status may be written although its conditions are the same.
    pub fn allows_figures(&mut self, uid: &str, now: Instant) -> bool {
        self.figures_written.retain(|_, written| now < *written + FIGURES_EVERY);
        let paid_at = self.figures_paid_at.map_or(now, |at| at.max(now));
        let allowed = paid_at < now + BURST && !self.figures_written.contains_key(uid);
        if allowed {
            self.figures_paid_at = Some(paid_at + ANY_FIGURES_EVERY);
            self.figures_written.insert(uid.to_owned(), now);
        }
        allowed
    }

    /// The pause doubles for as long as the failures go on.
    pub fn after_failure(&mut self, uid: &str, now: Instant) -> Duration {
        self.failing.retain(|_, (_, last)| now < *last + 2 * LONGEST_RETRY);
        let (since, last) = self.failing.entry(uid.to_owned()).or_insert((now, now));
        *last = now;
        (now - *since).clamp(FIRST_RETRY, LONGEST_RETRY)
    }

    pub fn after_success(&mut self, uid: &str) {
        self.failing.remove(uid);
    }
}

/// How soon to look again at a resource that has been waiting for this long.
pub fn after_waiting(time: Duration) -> Duration {
    (time / 8).clamp(FIRST_RETRY, RESYNC_AFTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_hundred_changing_backlogs_cost_five_writes_a_second() {
        let (mut pacing, start) = (Pacing::default(), Instant::now());
        let tries =
            (0..30_000u64).map(|step| ((step % 500).to_string(), start + Duration::from_millis(20 * step)));
        let writes = tries.filter(|(uid, now)| pacing.allows_figures(uid, *now)).count();
        assert!((3000..3100).contains(&writes), "{writes} in ten minutes");
    }

    #[test]
    fn failures_back_off_until_a_success() {
        let (mut pacing, mut now) = (Pacing::default(), Instant::now());
        let pauses = [(); 9].map(|()| {
            let pause = pacing.after_failure("a", now);
            now += pause;
            pause.as_secs()
        });
        assert_eq!(pauses, [1, 1, 2, 4, 8, 16, 32, 60, 60]);
        pacing.after_success("a");
        assert_eq!(pacing.after_failure("a", now), FIRST_RETRY);
    }
}
