//! Bounds on the memory that requests and answers take.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// An answer of up to this size needs no room. So when consumers that do not read their answers hold all of it, the
/// others still get small answers.
pub const SMALL_ANSWER_BYTES: usize = 128 << 10;

/// A budget of memory in bytes, granted in the order of asking. A request for more than the whole budget gets all of it.
pub struct Room {
    free: Arc<Semaphore>,
    bytes: usize,
}

/// Bytes of a [`Room`], which are given back when this is dropped.
pub type Taken = Option<OwnedSemaphorePermit>;

impl Room {
    pub fn new(bytes: usize) -> Self {
        let bytes = bytes.min(u32::MAX as usize);
        Self { free: Arc::new(Semaphore::new(bytes)), bytes }
    }

    pub async fn take(&self, bytes: usize) -> Taken {
        self.free.clone().acquire_many_owned(bytes.min(self.bytes) as u32).await.ok()
    }

    pub fn try_take(&self, bytes: usize) -> Taken {
        self.free.clone().try_acquire_many_owned(bytes.min(self.bytes) as u32).ok()
    }
}

/// Gives back what exceeds `bytes`.
pub fn shrink(taken: Taken, bytes: usize) -> Taken {
    taken.and_then(|mut taken| taken.split(bytes.min(taken.num_permits())))
}
