//! Running a handler on several messages at a time. The decisions are the [`Planner`]'s.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use millrace_api::{Result, limits};
use tokio::{task::JoinSet, time::Instant};

use super::{
    RELEASE, Runner, WorkOptions,
    leases::Leases,
    panicked,
    planner::{Planned, Planner},
};
use crate::{Leased, Subscription, Verdict};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What a worker does with a batch. Any `Fn(LeasedBatch) -> impl Future<Output = BatchVerdict>` is one.
pub trait BatchHandler: Send + Sync + 'static {
    /// Handles one batch. The worker renews its leases meanwhile.
    fn handle(&self, batch: LeasedBatch) -> impl Future<Output = BatchVerdict> + Send;

    /// The worker awaits this before each request for messages, so a handler can hold them off.
    fn ready(&self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// The bytes that a message counts for, against [`BatchOptions::max_bytes`].
    fn size(&self, leased: &Leased) -> usize {
        leased.message.size()
    }
}

impl<F, V> BatchHandler for F
where
    F: Fn(LeasedBatch) -> V + Send + Sync + 'static,
    V: Future<Output = BatchVerdict> + Send,
{
    fn handle(&self, batch: LeasedBatch) -> impl Future<Output = BatchVerdict> + Send {
        self(batch)
    }
}

/// The messages of one call to a [`BatchHandler`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeasedBatch {
    /// At least one message. Under `Keyed` delivery, no two have the same key.
    pub messages: Vec<Leased>,
    /// Whether the messages are of one partition and in its order, as under `Exclusive` and `Partitioned` delivery.
    /// Those after the first that is not acked are then released, whatever their own verdicts.
    pub in_order: bool,
}

/// What became of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchVerdict {
    /// The same verdict for every message.
    All(Verdict),
    /// One verdict for each message, in the batch's order. A list of another length fails the batch as `Split` does.
    Each(Vec<Verdict>),
    /// The batch failed, and no message is known to be the cause. Its halves are tried next, at no cost in
    /// attempts. A batch of one message gets the verdict `alone`.
    Split { alone: Verdict },
}

impl BatchVerdict {
    /// The verdict that each of a batch's `count` messages gets, or `None` if the batch is to be split.
    pub fn per_message(&self, count: usize, in_order: bool) -> Option<Vec<Verdict>> {
        let mut verdicts = match self {
            Self::All(verdict) => vec![verdict.clone(); count],
            Self::Each(verdicts) if verdicts.len() == count => verdicts.clone(),
            _ if count > 1 => return None,
            Self::Each(verdicts) => {
                let reason = format!("the handler gave {} verdicts for one message", verdicts.len());
                vec![Verdict::Nack { delay: None, reason }]
            }
            Self::Split { alone } => vec![alone.clone()],
        };
        if in_order && let Some(first) = verdicts.iter().position(|verdict| *verdict != Verdict::Ack) {
            verdicts[first + 1..].fill(RELEASE);
        }
        Some(verdicts)
    }
}

/// When [`Subscription::work_in_batches`] closes a batch.
#[derive(Clone, Copy, Debug)]
pub struct BatchOptions {
    pub(super) max_messages: usize,
    pub(super) max_bytes: usize,
    pub(super) max_wait: Duration,
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self { max_messages: 100, max_bytes: 4 << 20, max_wait: Duration::from_millis(50) }
    }
}

impl BatchOptions {
    /// The most messages in a batch: 100 by default, and at most 10,000.
    pub fn max_messages(self, max_messages: usize) -> Self {
        Self { max_messages: max_messages.clamp(1, limits::REQUEST_MESSAGES), ..self }
    }

    /// The most bytes in a batch: 4 MiB by default. A larger message goes alone.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// How long a message waits for its batch to fill: 50 ms by default, and at most a minute. Under `Exclusive`
    /// and `Partitioned` delivery nothing waits, since a partition gives no more until its batch is settled.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait: max_wait.min(LONGEST_WAIT), ..self }
    }
}

impl Subscription {
    /// Like [`Self::work`], with several messages in each call to the handler. The concurrency counts calls.
    ///
    /// A message that has failed before comes in a batch of its own. A batch whose handler panics is split.
    /// On stopping, the messages that no call has started are released.
    pub async fn work_in_batches(
        &self,
        options: WorkOptions,
        batches: BatchOptions,
        handler: impl BatchHandler,
    ) -> Result<()> {
        let runner = Batching {
            handler: Arc::new(handler),
            planner: Planner::new(options.concurrency, batches),
            subscription: self.clone(),
            ordered_partitions: None,
        };
        self.run_worker(options, runner).await
    }
}

struct Batching<H> {
    handler: Arc<H>,
    planner: Planner,
    subscription: Subscription,
    /// How many partitions the topic has, if they are delivered in the log's order.
    ordered_partitions: Option<usize>,
}

impl<H: BatchHandler> Runner for Batching<H> {
    type Finished = (Planned, BatchVerdict);

    fn ready(&self) -> BoxFuture<'static, ()> {
        let handler = self.handler.clone();
        Box::pin(async move { handler.ready().await })
    }

    fn capacity(&self) -> usize {
        self.planner.capacity()
    }

    fn occupied(&self, _running: usize) -> usize {
        self.planner.capacity() - self.planner.room(self.ordered_partitions.is_some())
    }

    fn request(&self, free: usize) -> (usize, bool) {
        match self.ordered_partitions {
            Some(partitions) => (self.planner.wanted_in_order(partitions), false),
            None => (free, true),
        }
    }

    fn accept(&mut self, taken: Vec<Leased>, concurrent: bool, _: &mut JoinSet<Self::Finished>) {
        let expiry = taken.iter().filter_map(|leased| leased.message.attributes().times().expires_at).min();
        let sized = taken.into_iter().map(|leased| (self.handler.size(&leased), leased)).collect();
        if concurrent {
            self.planner.handle_leased(sized, Instant::now());
            // A message waits for at most half of the time that it has left. A wrong clock here changes only that.
            if let Some(expiry) = expiry {
                self.planner.hurry(
                    Instant::now() + expiry.since(millrace_api::Time::now()).min(2 * LONGEST_WAIT) / 2,
                );
            }
        } else {
            self.planner.handle_leased_in_order(sized);
        }
    }

    fn finish(&mut self, (planned, verdict): Self::Finished, _: &mut Leases) {
        self.planner.handle_verdict(planned, &verdict);
    }

    fn advance(
        &mut self,
        stopping: bool,
        running: &mut JoinSet<Self::Finished>,
        leases: &mut Leases,
    ) -> Option<Instant> {
        // The subscription may be made anew, with another delivery, while the worker runs.
        if let Some(view) = self.subscription.view.peek() {
            self.ordered_partitions =
                view.config.delivery().follows_log().then_some(view.topic.partitions.len());
        }
        if stopping {
            self.planner.handle_stop();
        }
        let now = Instant::now();
        while let Some(planned) = self.planner.poll_batch(now, |receipt| leases.is_running(receipt, now)) {
            running.spawn(handle(self.handler.clone(), planned));
        }
        for (receipt, verdict) in self.planner.poll_verdicts() {
            leases.settle(receipt, verdict);
        }
        self.planner.poll_timeout()
    }
}

async fn handle(handler: Arc<impl BatchHandler>, planned: Planned) -> (Planned, BatchVerdict) {
    let batch = LeasedBatch { messages: planned.messages.clone(), in_order: planned.partition.is_some() };
    let verdict = AssertUnwindSafe(async { handler.handle(batch).await }).catch_unwind().await;
    (planned, verdict.unwrap_or_else(|_| BatchVerdict::Split { alone: panicked() }))
}
