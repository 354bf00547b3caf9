//! Who gets a connection when there is not room for all.
//!
//! A connection is anonymous until a request has named its caller, who then takes a [share](crate::shares) for it. The
//! shares leave some room, and when that is taken too, the oldest anonymous connection is closed for the next.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use millrace_api::{Caller, ErrorKind, Result};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, sleep_until},
};

use crate::shares::{Share, Shares};

/// So many connections are left to probes, and to callers that have yet to say who they are.
const ANONYMOUS: usize = 256;
/// The time for a handshake and a first request, before a connection may be closed for another.
const INTRODUCTION: Duration = Duration::from_millis(500);
/// The time for a caller that was refused to read the answer.
const REFUSED_STAYS_FOR: Duration = Duration::from_secs(2);

pub struct Seats {
    all: usize,
    free: Arc<Semaphore>,
    shares: Arc<Shares>,
    /// The anonymous connections, oldest first. It also holds some that have since ended or been claimed.
    anonymous: VecDeque<Weak<Seat>>,
}

/// The right of one connection to stay open.
pub struct Seat {
    opened: Instant,
    shares: Arc<Shares>,
    /// Set once it is claimed. A broker's connection takes no share.
    claim: OnceLock<Option<Share>>,
    evicted: Notify,
    refused: Notify,
    _permit: OwnedSemaphorePermit,
}

impl Seats {
    /// For `served` connections, or fewer if all may take no more than so many `files`.
    pub fn new(served: usize, files: usize) -> Self {
        let all = (served + ANONYMOUS).min(files);
        let shares = Shares::new(all - ANONYMOUS.min(all / 4));
        Self { all, free: Arc::new(Semaphore::new(all)), shares, anonymous: VecDeque::new() }
    }

    /// Waits until there is room for a connection, and makes it if need be.
    pub async fn vacancy(&mut self) -> OwnedSemaphorePermit {
        loop {
            let free = self.free.clone().acquire_owned();
            tokio::select! {
                biased;
                Ok(permit) = free => return permit,
                () = self.evict_oldest() => {}
            }
        }
    }

    pub fn seat(&mut self, permit: OwnedSemaphorePermit) -> Arc<Seat> {
        if self.anonymous.len() >= 2 * self.all {
            self.anonymous.retain(|seat| anonymous(seat).is_some());
        }
        let (claim, evicted, refused) = Default::default();
        let seat = Arc::new(Seat {
            opened: Instant::now(),
            shares: self.shares.clone(),
            claim,
            evicted,
            refused,
            _permit: permit,
        });
        self.anonymous.push_back(Arc::downgrade(&seat));
        seat
    }

    /// Closes the oldest anonymous connection once `INTRODUCTION` has passed for it, and gives it time to free its seat.
    async fn evict_oldest(&mut self) {
        while let Some(oldest) = self.anonymous.front() {
            if let Some(opened) = anonymous(oldest).map(|seat| seat.opened) {
                sleep_until(opened + INTRODUCTION).await;
            }
            if let Some(seat) = self.anonymous.pop_front().as_ref().and_then(anonymous) {
                seat.evicted.notify_one();
                break;
            }
        }
        sleep(INTRODUCTION).await;
    }
}

impl Seat {
    /// Fails if the caller has too many connections. This one is then closed in a moment.
    pub fn claim(&self, caller: &Caller) -> Result<()> {
        if self.claim.get().is_none() {
            let Some(share) = self.shares.take(caller) else {
                self.refused.notify_one();
                return Err(ErrorKind::Busy.because("there are too many connections"));
            };
            self.claim.get_or_init(|| Some(share));
        }
        Ok(())
    }

    pub fn claim_for_broker(&self) {
        self.claim.get_or_init(|| None);
    }

    /// Resolves when the connection is to be closed.
    pub async fn lost(&self) {
        let turned_away = async {
            self.refused.notified().await;
            sleep(REFUSED_STAYS_FOR).await;
            if self.claim.get().is_some() {
                std::future::pending().await
            }
        };
        tokio::select! {
            () = self.evicted.notified() => {}
            () = turned_away => {}
        }
    }
}

fn anonymous(seat: &Weak<Seat>) -> Option<Arc<Seat>> {
    seat.upgrade().filter(|seat| seat.claim.get().is_none())
}
