//! Running a handler on a subscription's messages.
//!
//! A worker takes only what it can start at once, renews each lease until its verdict is stored,
//! and sends verdicts in batches. A [`Runner`] is the part that differs between a handler of single
//! messages and one of batches.

mod batches;
mod calls;
mod leases;
mod planner;
mod stream;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use batches::{BatchHandler, BatchOptions, BatchVerdict, LeasedBatch};
use calls::{Calls, Target};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use leases::Leases;
use millrace_api::{Receipt, Result, limits};
pub use stream::{Messages, Received};
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{Leased, ReceiveOptions, Subscription, Verdict};

/// A call that is cut off may leave leases to expire, so one that is out when the worker is told
/// to stop runs to its end. This keeps that short.
const WAIT_PER_CALL: Duration = Duration::from_millis(500);
const LAST_CALL_WITHIN: Duration = Duration::from_secs(3);
const RELEASE: Verdict = Verdict::Release { delay: Duration::ZERO };

/// What a worker does with a message. Any `Fn(Leased) -> impl Future<Output = Verdict>` is one.
pub trait Handler: Send + Sync + 'static {
    /// Handles one message. The worker renews its lease meanwhile.
    fn handle(&self, leased: Leased) -> impl Future<Output = Verdict> + Send;

    /// The worker awaits this before each request for messages, so a handler can hold them off.
    fn ready(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

impl<F, V> Handler for F
where
    F: Fn(Leased) -> V + Send + Sync + 'static,
    V: Future<Output = Verdict> + Send,
{
    fn handle(&self, leased: Leased) -> impl Future<Output = Verdict> + Send {
        self(leased)
    }
}

/// How a worker runs. The default handles one message at a time, and is never told to stop.
#[derive(Clone, Debug)]
pub struct WorkOptions {
    concurrency: usize,
    member: String,
    group: String,
    stop: CancellationToken,
}

impl Default for WorkOptions {
    fn default() -> Self {
        Self {
            concurrency: 1,
            member: uuid::Uuid::new_v4().to_string(),
            group: String::new(),
            stop: CancellationToken::new(),
        }
    }
}

impl WorkOptions {
    /// How many messages, or batches, are handled at once: 1 by default, and at most 10,000.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: concurrency.clamp(1, limits::REQUEST_MESSAGES), ..self }
    }

    /// The worker's name under `Exclusive` and `Partitioned` delivery: a random one by default.
    pub fn member(self, member: impl Into<String>) -> Self {
        Self { member: member.into(), ..self }
    }

    /// The ConsumerGroup to work for, which decides the tenants that are served: none by default.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: group.into(), ..self }
    }

    /// Once `stop` is cancelled the worker takes nothing more, and returns when its verdicts are stored.
    pub fn until(self, stop: CancellationToken) -> Self {
        Self { stop, ..self }
    }
}

impl Subscription {
    /// Runs `handler` on the subscription's messages until the token of [`WorkOptions::until`] is cancelled. A handler
    /// that panics has failed its attempt.
    ///
    /// The call fails if the subscription cannot be looked up at the start. After that it waits out any outage, and
    /// fails only for an error that is not transient, such as a deleted subscription.
    pub async fn work(&self, options: WorkOptions, handler: impl Handler) -> Result<()> {
        let runner = Singly { handler: Arc::new(handler), concurrency: options.concurrency };
        self.run_worker(options, runner).await
    }

    async fn run_worker(&self, options: WorkOptions, mut runner: impl Runner) -> Result<()> {
        let WorkOptions { member, group, stop, .. } = options;
        let receive = ReceiveOptions {
            max: 1,
            wait: WAIT_PER_CALL,
            member: member.clone(),
            group,
            concurrent: true,
            partitions: None,
        };
        let stop = stop.child_token();
        let mut leases = Leases::new(self.clone(), self.view.current().await?.ack_deadline());
        let mut running = JoinSet::new();
        // The handler is asked one call at a time.
        let asking = Arc::new(tokio::sync::Mutex::new(()));
        let (mut calls, mut taking) = (Calls::new(runner.capacity()), FuturesUnordered::new());
        let mut outcome = Ok(());
        loop {
            let stopping = stop.is_cancelled();
            let wake = runner.advance(stopping, &mut running, &mut leases);
            if !stopping {
                for (target, free) in calls.poll(runner.occupied(running.len()), || self.leaders_to_wait_at())
                {
                    let (max, concurrent) = runner.request(free);
                    let max = max.min(limits::REQUEST_MESSAGES) as u32;
                    let options = ReceiveOptions { max, concurrent, ..receive.clone() };
                    taking.push(self.take(in_turn(asking.clone(), runner.ready()), target, options, &stop));
                }
            }
            if taking.is_empty() && leases.is_empty() && running.is_empty() && wake.is_none() {
                break;
            }
            tokio::select! {
                Some((target, concurrent, taken)) = taking.next() => {
                    calls.handle_answer(&target, taken.as_ref().ok().map(Vec::len));
                    match taken {
                        Ok(mut taken) => {
                            taken.iter_mut().for_each(|leased| leases.hold(leased));
                            if stop.is_cancelled() {
                                taken.iter().for_each(|leased| leases.settle(leased.receipt, RELEASE));
                            } else {
                                runner.accept(taken, concurrent, &mut running);
                            }
                        }
                        // The call that chooses comes next, and meets the same error if that lasts.
                        Err(_) if target.is_some() => self.view.invalidate(),
                        Err(error) if error.kind.is_transient() => tracing::warn!(%error, "cannot receive; trying again"),
                        Err(error) => {
                            outcome = Err(error);
                            stop.cancel();
                        }
                    }
                }
                Some(first) = running.join_next() => {
                    let finished = std::iter::once(first).chain(std::iter::from_fn(|| running.try_join_next()));
                    for finished in finished.flatten() {
                        runner.finish(finished, &mut leases);
                    }
                }
                () = tokio::time::sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
                () = leases.advance(&stop) => {}
            }
        }
        if let Err(error) = self.leave(&member).await {
            tracing::debug!(%error, "could not leave; the member's partitions pass on after ackDeadline");
        }
        outcome
    }

    /// Gives the target and whether the call was `concurrent`, with its outcome.
    async fn take(
        &self,
        ready: impl Future<Output = ()>,
        target: Target,
        options: ReceiveOptions,
        stop: &CancellationToken,
    ) -> (Target, bool, Result<Vec<Leased>>) {
        let receive = async {
            match (stop.run_until_cancelled(ready).await, &target) {
                (None, _) => Ok(Vec::new()),
                (_, None) => self.receive(&options).await,
                (_, Some(leader)) => self.receive_at(leader, &options).await,
            }
        };
        let received = tokio::select! {
            received = receive => received,
            () = stop.cancelled().then(|()| tokio::time::sleep(LAST_CALL_WITHIN)) => Ok(Vec::new()),
        };
        (target, options.concurrent, received)
    }

    /// The topic's leaders, if all are known and any worker may take from any of them.
    fn leaders_to_wait_at(&self) -> Vec<String> {
        let view = self.view.peek().filter(|view| !view.config.delivery().follows_log());
        let partitions = view.iter().flat_map(|view| view.topic.partitions.values());
        let leaders: BTreeSet<_> = partitions.map(|partition| partition.leader.as_str()).collect();
        if leaders.contains("") { Vec::new() } else { leaders.into_iter().map(Into::into).collect() }
    }
}

/// Turns leased messages into calls of a handler, and the calls' results into verdicts.
trait Runner {
    /// What a call of the handler ends with.
    type Finished: Send + 'static;

    /// Resolves when the handler can take messages.
    fn ready(&self) -> BoxFuture<'static, ()>;

    /// The most messages that the handler can have at once.
    fn capacity(&self) -> usize;

    /// How much of the capacity is in use, with so many calls of the handler running.
    fn occupied(&self, running: usize) -> usize;

    /// The `max` and `concurrent` of a call that is to fill `free` of the capacity.
    fn request(&self, free: usize) -> (usize, bool) {
        (free, true)
    }

    fn accept(&mut self, taken: Vec<Leased>, concurrent: bool, running: &mut JoinSet<Self::Finished>);

    fn finish(&mut self, finished: Self::Finished, leases: &mut Leases);

    /// Starts or settles the messages that it has kept back, and says when it next must. Called after every event.
    fn advance(
        &mut self,
        _stopping: bool,
        _running: &mut JoinSet<Self::Finished>,
        _leases: &mut Leases,
    ) -> Option<Instant> {
        None
    }
}

/// Starts each message as it comes.
struct Singly<H> {
    handler: Arc<H>,
    concurrency: usize,
}

impl<H: Handler> Runner for Singly<H> {
    type Finished = (Receipt, Verdict);

    fn ready(&self) -> BoxFuture<'static, ()> {
        let handler = self.handler.clone();
        Box::pin(async move { handler.ready().await })
    }

    fn capacity(&self) -> usize {
        self.concurrency
    }

    fn occupied(&self, running: usize) -> usize {
        running
    }

    fn accept(&mut self, taken: Vec<Leased>, _concurrent: bool, running: &mut JoinSet<Self::Finished>) {
        for leased in taken {
            running.spawn(handle(self.handler.clone(), leased));
        }
    }

    fn finish(&mut self, (receipt, verdict): Self::Finished, leases: &mut Leases) {
        leases.settle(receipt, verdict);
    }
}

fn in_turn(
    asking: Arc<tokio::sync::Mutex<()>>,
    ready: BoxFuture<'static, ()>,
) -> impl Future<Output = ()> + Send {
    asking.lock_owned().then(|turn| ready.map(move |()| drop(turn)))
}

async fn handle(handler: Arc<impl Handler>, leased: Leased) -> (Receipt, Verdict) {
    let receipt = leased.receipt;
    let verdict = std::panic::AssertUnwindSafe(async { handler.handle(leased).await }).catch_unwind().await;
    (receipt, verdict.unwrap_or_else(|_| panicked()))
}

fn panicked() -> Verdict {
    Verdict::Nack { delay: None, reason: "the handler panicked".into() }
}
