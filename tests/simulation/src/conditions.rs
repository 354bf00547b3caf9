//! The sizes and speeds of one run.

use std::time::Duration;

use fastrand::Rng;
use millrace_api::Format;

/// The replication factor of every topic.
pub const REPLICAS: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// For how long faults strike.
    pub duration: Duration,
    /// How many brokers the cluster starts with.
    pub brokers: usize,
    /// The format at which the cluster is founded.
    pub format: Format,
    /// A store is flushed after this many bytes. The sooner, the shorter its Raft logs, and the more snapshots.
    pub flush_bytes: u64,
    /// The longest that a sync takes without a fault.
    pub sync_time: Duration,
    /// The mean time between two attempts to strike a fault.
    pub fault_every: Duration,
    pub longest_fault: Duration,
    /// See [`Recorder::slowness`](millrace_workload::Recorder::slowness).
    pub slowness: u32,
}

impl Conditions {
    pub fn draw(random: &mut Rng, duration: Duration) -> Self {
        let mut millis = |choices: &[u64]| Duration::from_millis(*random.choice(choices).unwrap());
        let brief = Self {
            duration,
            sync_time: millis(&[1, 5, 40]),
            fault_every: millis(&[150, 250, 400, 800]),
            longest_fault: millis(&[500, 3000, 6000]),
            brokers: random.usize(3..=5),
            format: if random.u8(..5) == 0 { Format::V1 } else { Format::NEWEST },
            flush_bytes: 1 << random.choice([13, 15, 17, 20, 24]).unwrap(),
            slowness: random.choice([2, 4, 8]).unwrap(),
        };
        if random.u8(..16) > 0 {
            return brief;
        }
        // One run in 16 is long enough for clients to give up, for a broker to count as dead, and
        // for brokers to adopt a wrong time.
        let (fault_every, longest_fault) =
            (Duration::from_secs(5), random.choice([duration, 8 * duration]).unwrap());
        Self { duration: 10 * duration, fault_every, longest_fault, slowness: 32, ..brief }
    }
}
