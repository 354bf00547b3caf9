//! This node's [`Clock`], shared by all its parts. Nothing that is stored or removed goes by any other time.

use std::time::{Duration, Instant};

use millrace_api::Time;
use millrace_core::{
    clock::{Clock, Reading},
    codec,
    dispatch::Now,
    tables::StorageError,
};
use parking_lot::RwLock;

use crate::store::{Column, Store, Write};

const RECORD: &[u8] = b"clock";
/// For how long after its start a node hopes to hear the time from most others.
const STARTING_FOR: Duration = Duration::from_secs(10);

pub struct NodeClock {
    clock: RwLock<Clock>,
    started: Instant,
}

impl NodeClock {
    pub async fn load(store: &Store) -> Result<Self, StorageError> {
        let record = store.get(Column::Node, RECORD)?.map(|record| codec::decode(&record)).transpose()?;
        let clock = Clock::start(record, machine_time());
        store.commit(save(&clock)).await?;
        Ok(Self { clock: RwLock::new(clock), started: Instant::now() })
    }

    pub fn now(&self) -> Now {
        let now = machine_time();
        Now { wall: self.clock.read().time(now), ..now }
    }

    pub fn time(&self) -> Time {
        self.now().wall
    }

    /// The latest stamp that is sure to be `age` old.
    pub fn cutoff(&self, age: Duration) -> Time {
        if self.is_starting() { Time(0) } else { self.clock.read().cutoff(age, machine_time()) }
    }

    /// Whether it has yet to hear from the others, who may know of gaps or of a better time.
    pub fn is_starting(&self) -> bool {
        !self.is_agreed() && self.started.elapsed() < STARTING_FOR
    }

    /// By how many seconds the machine's wall clock is ahead of this. Zero while the two agree.
    pub fn offset(&self) -> f64 {
        let now = machine_time();
        (now.wall.0 as f64 - self.clock.read().time(now).0 as f64) / 1000.0
    }

    pub fn highest(&self) -> Time {
        self.clock.read().highest()
    }

    pub fn is_agreed(&self) -> bool {
        self.clock.read().is_agreed()
    }

    pub fn reading(&self) -> Reading {
        self.clock.read().reading(machine_time())
    }

    /// See [`Clock::observe`]. There must be one caller.
    pub async fn observe(
        &self,
        others: &[Reading],
        asked: usize,
        store: &Store,
    ) -> Result<bool, StorageError> {
        let mut next = self.clock.read().clone();
        let stepped = next.observe(machine_time(), others, asked);
        if stepped {
            store.commit(save(&next)).await?;
        }
        *self.clock.write() = next;
        Ok(stepped)
    }

    /// Notes the time, so that a restart can tell how long it has not been measured.
    pub fn note(&self, store: &Store) {
        // The store records a failure.
        store.commit_then(save(&self.clock.read()), drop);
    }
}

fn save(clock: &Clock) -> Vec<Write> {
    vec![Write::Put(Column::Node, RECORD.into(), codec::encode(clock.record()))]
}

#[expect(clippy::disallowed_methods, reason = "this is where the wall clock is read")]
fn machine_time() -> Now {
    Now { wall: Time::now(), steady: Instant::now() }
}
