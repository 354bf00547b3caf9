//! Keeping the leases of the messages that are being handled, and noticing when one is lost.
//!
//! Only a renewal tells that a lease has run out. A late ack may be answered like any other, even if the
//! message has become a dead letter meanwhile.

use std::{
    collections::HashSet,
    convert::Infallible,
    time::{Duration, Instant},
};

use millrace_client::{Receipt, Result, Subscription};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

const RENEWALS_PER_DEADLINE: u32 = 5;
/// A shortened `ackDeadline` is noticed within this time.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Leases<'a> {
    subscription: &'a Subscription,
    receipts: &'a [Receipt],
    known: Mutex<Known>,
}

struct Known {
    ack_deadline: Duration,
    /// The leases were granted, or last renewed, no earlier than this.
    renewed: Instant,
    lost: HashSet<Receipt>,
}

impl<'a> Leases<'a> {
    /// `asked` is when the call that got the `receipts` began.
    pub fn new(
        subscription: &'a Subscription,
        receipts: &'a [Receipt],
        ack_deadline: Duration,
        asked: Instant,
    ) -> Self {
        let known = Mutex::new(Known { ack_deadline, renewed: asked, lost: HashSet::new() });
        Self { subscription, receipts, known }
    }

    /// Renews them until it is dropped. Cancels `halt` once one is lost, or renewing is refused for good.
    pub async fn keep(&self, halt: &CancellationToken) -> Infallible {
        loop {
            let pause = self.known.lock().ack_deadline / RENEWALS_PER_DEADLINE;
            tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
            let refused = self.renew().await.is_err_and(|error| !error.kind.is_transient());
            if refused || self.lost() > 0 {
                halt.cancel();
            }
        }
    }

    /// Renews them unless they are sure to outlast a verdict that is sent now.
    pub async fn confirm(&self) -> Result<()> {
        if self.are_fresh() { Ok(()) } else { self.renew().await }
    }

    pub fn note_lost(&self, receipts: Vec<Receipt>) {
        self.known.lock().lost.extend(receipts);
    }

    pub fn lost(&self) -> usize {
        self.known.lock().lost.len()
    }

    fn are_fresh(&self) -> bool {
        let known = self.known.lock();
        known.renewed.elapsed() < known.ack_deadline / 2
    }

    async fn renew(&self) -> Result<()> {
        let asked = Instant::now();
        self.note_lost(self.subscription.extend(self.receipts).await?);
        let ack_deadline = self.subscription.ack_deadline().await?;
        let mut known = self.known.lock();
        (known.renewed, known.ack_deadline) = (asked, ack_deadline);
        Ok(())
    }
}
