//! Counting events by the second.

use millrace_api::Time;

/// How many seconds are counted: the present one, and the full ones before it.
const SECONDS: usize = 6;

/// A ring of seconds since the Unix epoch, each with its count.
#[derive(Debug, Default)]
pub struct Rate([(u64, u64); SECONDS]);

impl Rate {
    pub fn add(&mut self, count: u64, now: Time) {
        let second = now.0 / 1000;
        let slot = &mut self.0[second as usize % SECONDS];
        *slot = (second, if slot.0 == second { slot.1 + count } else { count });
    }

    /// The mean of the last full seconds.
    pub fn per_second(&self, now: Time) -> f64 {
        mean(&self.full_seconds(now))
    }

    /// The mean without the two busiest seconds, so that a single burst does not count even if it straddles two.
    pub fn steady_per_second(&self, now: Time) -> f64 {
        let mut counts = self.full_seconds(now);
        counts.sort_unstable();
        mean(&counts[..counts.len() - 2])
    }

    fn full_seconds(&self, now: Time) -> [u64; SECONDS - 1] {
        std::array::from_fn(|index| {
            let second = (now.0 / 1000).saturating_sub(index as u64 + 1);
            let (counted, count) = self.0[second as usize % SECONDS];
            if counted == second { count } else { 0 }
        })
    }
}

fn mean(counts: &[u64]) -> f64 {
    counts.iter().sum::<u64>() as f64 / counts.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_counts_in_the_mean_but_is_not_steady() {
        let mut rate = Rate::default();
        (0..10_000).step_by(100).for_each(|millis| rate.add(1, Time(millis)));
        (0..5000).for_each(|step| rate.add(1, Time(8900 + step / 25)));
        assert_eq!([rate.per_second(Time(10_000)), rate.steady_per_second(Time(10_000))], [1010.0, 10.0]);
        assert_eq!(rate.per_second(Time(60_000)), 0.0);
    }
}
