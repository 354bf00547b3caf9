//! How many pods a classic Kafka group needs.
//!
//! Its consumers take no leases, so there is no handling time. They read the log and commit every few seconds,
//! which leaves a backlog even when they keep up. The group is therefore judged over several commits: it is
//! *behind* if the backlog stayed above what is merely uncommitted. Its pods are then all busy, so what they
//! commit is what they can do.

#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use millrace_api::proto::admin::Load;

use super::need::Need;

/// Four of the 5 seconds after which Kafka's clients commit by default.
const MEASURED_OVER: Duration = Duration::from_secs(20);
/// This bounds the samples that are kept, however often the brokers report.
const SAMPLE_EVERY: Duration = Duration::from_millis(500);
/// Consumers that keep up leave at most the arrivals of so many seconds uncommitted.
const UNCOMMITTED_SECONDS: f64 = 10.0;
/// Scaling down leaves pods this busy at most. Commits come in lumps, so a measured rate may be a quarter too high.
const UTILIZATION: f64 = 0.8;

/// What is remembered of one classic Kafka group.
#[derive(Debug, Default)]
pub struct Commits {
    /// Those of the last `MEASURED_OVER`, all taken with `pods` pods.
    samples: VecDeque<Sample>,
    pods: u32,
    /// The messages a second that one pod is known to manage.
    pod_rate: f64,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    at: Instant,
    backlog: f64,
    arrivals_per_second: f64,
    /// The brokers' running count.
    committed: u64,
    /// Those with a backlog.
    partitions: u64,
}

/// What the samples add up to.
struct Measurement {
    arrivals_per_second: f64,
    committed_per_second: f64,
    least_backlog: f64,
    /// The most that had a backlog at once.
    partitions: u32,
}

impl Commits {
    /// `pods` is the number that the group has now.
    pub fn need(
        &mut self,
        load: &Load,
        paused: bool,
        pods: u32,
        drain_within: Duration,
        now: Instant,
    ) -> Need {
        self.record(load, pods, now);
        // Right after a commit there is no backlog, though the flow goes on.
        if load.runnable == 0 && (load.arrivals_per_second == 0.0 || paused || pods == 0) {
            return Need { pods: 0, why: "nothing is deliverable".into() };
        }
        let Some(seen) = self.measure().filter(|_| pods > 0) else {
            let why = format!("a backlog of {}, while the rate of commits is being measured", load.backlog);
            return Need { pods: pods.max(1), why };
        };
        let (arriving, committed) = (seen.arrivals_per_second, seen.committed_per_second);
        let is_behind = seen.least_backlog > arriving * UNCOMMITTED_SECONDS;
        let pod_rate = committed / f64::from(pods.min(seen.partitions));
        self.pod_rate = if is_behind { pod_rate } else { self.pod_rate.max(pod_rate) };
        let (wanted, most) = if is_behind {
            // Pods that are still starting or rebalancing make the rate look low, so one step only doubles.
            (arriving + load.backlog as f64 / drain_within.as_secs_f64(), pods.saturating_mul(2))
        } else {
            (arriving.max(committed) / UTILIZATION, pods)
        };
        let needed = if self.pod_rate > 0.0 {
            (wanted / self.pod_rate).ceil() as u32
        } else {
            // Nothing is committed, which more pods would not change.
            pods
        };
        let why = format!(
            "a backlog of {} in {} partitions, with {arriving:.1} arriving and {committed:.1} committed a second",
            load.backlog, seen.partitions,
        );
        Need { pods: needed.min(most).clamp(1, seen.partitions), why }
    }

    /// After a gap in the reports, in which anything may have arrived and been committed.
    pub fn measure_anew(&mut self) {
        self.samples.clear();
    }

    fn record(&mut self, load: &Load, pods: u32, now: Instant) {
        // A partition's new leader counts from zero.
        let is_recounted = self.samples.back().is_some_and(|last| load.committed < last.committed);
        if std::mem::replace(&mut self.pods, pods) != pods || is_recounted {
            self.measure_anew();
        }
        if self.samples.back().is_none_or(|last| now >= last.at + SAMPLE_EVERY) {
            self.samples.push_back(Sample {
                at: now,
                backlog: load.backlog as f64,
                arrivals_per_second: load.arrivals_per_second,
                committed: load.committed,
                partitions: load.runnable,
            });
        }
        while self.samples.get(1).is_some_and(|second| now >= second.at + MEASURED_OVER) {
            self.samples.pop_front();
        }
    }

    /// `None` until the samples span `MEASURED_OVER`.
    fn measure(&self) -> Option<Measurement> {
        let (first, last) = (self.samples.front()?, self.samples.back()?);
        let span = last.at.duration_since(first.at);
        if span < MEASURED_OVER {
            return None;
        }
        let pairs = self.samples.iter().zip(self.samples.iter().skip(1));
        let arrived: f64 = pairs
            .map(|(earlier, later)| later.arrivals_per_second * (later.at - earlier.at).as_secs_f64())
            .sum();
        let committed = (last.committed - first.committed) as f64;
        let partitions = self.samples.iter().map(|sample| sample.partitions).fold(1, u64::max);
        Some(Measurement {
            arrivals_per_second: arrived / span.as_secs_f64(),
            committed_per_second: committed / span.as_secs_f64(),
            least_backlog: self.samples.iter().map(|sample| sample.backlog).fold(f64::INFINITY, f64::min),
            partitions: u32::try_from(partitions).unwrap_or(u32::MAX),
        })
    }
}
