//! This node's [`Clock`], shared by all its parts. Nothing that is stored or removed goes by any other time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use millrace_api::Time;
use millrace_core::clock::{Clock, Now, Reading};
use millrace_format::StorageError;
use millrace_storage::{Store, Write};
use parking_lot::RwLock;

const RECORD: &[u8] = b"clock";
/// The longest that a node waits after its start for most nodes to agree on the time.
const STARTING_FOR: Duration = Duration::from_secs(10);

/// What the machine's clock shows, which may be wrong and may jump.
pub type WallClock = Arc<dyn Fn() -> Time + Send + Sync>;

pub struct NodeClock {
    wall: WallClock,
    clock: RwLock<Clock>,
    started: Instant,
    /// Most nodes have had this time since it last stepped.
    confirmed: AtomicBool,
}

impl NodeClock {
    pub async fn load(store: &Store, wall: WallClock) -> Result<Self, StorageError> {
        let clock = Clock::start(store.load(RECORD)?, Now { wall: wall(), steady: Instant::now() });
        store.save(RECORD, clock.record()).await?;
        Ok(Self { wall, clock: RwLock::new(clock), started: Instant::now(), confirmed: false.into() })
    }

    pub fn now(&self) -> Now {
        let now = self.machine_time();
        Now { wall: self.clock.read().time(now), ..now }
    }

    pub fn time(&self) -> Time {
        self.now().wall
    }

    /// The time, unless it rests on this machine's wall clock alone, as it does after a start or a step until most nodes
    /// have agreed with it. No message is released or expired by such a time.
    pub fn sure_time(&self) -> Option<Time> {
        let (now, clock) = (self.machine_time(), self.clock.read());
        self.confirmed.load(Relaxed).then(|| clock.time(now))
    }

    /// The latest timestamp that is sure to be `age` old. Zero while the node is starting, so that nothing expires.
    pub fn cutoff(&self, age: Duration) -> Time {
        if self.is_starting() { Time(0) } else { self.clock.read().cutoff(age, self.machine_time()) }
    }

    /// Whether this node still waits to agree on the time with other nodes, which may know of gaps or a better time.
    pub fn is_starting(&self) -> bool {
        !self.is_agreed() && self.started.elapsed() < STARTING_FOR
    }

    /// By how many seconds the machine's wall clock is ahead of the node's time. Zero while the two agree.
    pub fn offset(&self) -> f64 {
        let now = self.machine_time();
        (now.wall.0 as f64 - self.clock.read().time(now).0 as f64) / 1000.0
    }

    pub fn highest(&self) -> Time {
        self.clock.read().highest()
    }

    pub fn is_agreed(&self) -> bool {
        self.clock.read().is_agreed()
    }

    pub fn reading(&self) -> Reading {
        self.clock.read().reading(self.machine_time())
    }

    /// See [`Clock::observe`]. Calls must not overlap, since each replaces the clock with an updated copy.
    pub async fn observe(
        &self,
        others: &[Reading],
        asked: usize,
        store: &Store,
    ) -> Result<bool, StorageError> {
        let mut next = self.clock.read().clone();
        let stepped = next.observe(self.machine_time(), others, asked);
        if stepped {
            store.save(RECORD, next.record()).await?;
        }
        let mut clock = self.clock.write();
        self.confirmed.store(next.is_agreed() || (self.confirmed.load(Relaxed) && !stepped), Relaxed);
        *clock = next;
        Ok(stepped)
    }

    /// Stores the current time, so that a restart can tell how long the gap in its measurement was.
    pub fn note(&self, store: &Store) {
        // The result can be dropped, since the store itself records a failure.
        store.commit_then(vec![Write::node_row(RECORD, self.clock.read().record())], drop);
    }

    fn machine_time(&self) -> Now {
        Now { wall: (self.wall)(), steady: Instant::now() }
    }
}
