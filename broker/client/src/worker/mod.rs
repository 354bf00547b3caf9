//! Running a handler on a subscription's messages.
//!
//! A worker takes only what it can start at once, renews each lease until its verdict is stored,
//! and sends verdicts in batches.

mod calls;
mod leases;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use calls::{Calls, Target};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use leases::Leases;
use millrace_api::{Result, limits};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{Leased, ReceiveOptions, Subscription, Verdict};

/// A call that is cut off may leave leases to expire, so one that is out when the worker is told
/// to stop runs to its end. This keeps that short.
const WAIT_PER_CALL: Duration = Duration::from_millis(500);
const LAST_CALL_WITHIN: Duration = Duration::from_secs(3);

/// What a worker does with a message. Any `Fn(Leased) -> impl Future<Output = Verdict>` is one.
pub trait Handler: Send + Sync + 'static {
    fn handle(&self, leased: Leased) -> impl Future<Output = Verdict> + Send;

    /// No message is taken until this resolves.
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
    /// How many messages are handled at once: 1 by default, and at most 10,000.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: concurrency.clamp(1, limits::REQUEST_MESSAGES), ..self }
    }

    /// The name under `Exclusive` and `Partitioned` delivery: a random one by default.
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
    /// Handles messages until it is told to stop. It fails if it cannot look the subscription up at the start,
    /// or later cannot use it at all. It outlasts any outage from then on. A handler that panics has failed its attempt.
    pub async fn work(&self, options: WorkOptions, handler: impl Handler) -> Result<()> {
        let WorkOptions { concurrency, member, group, stop } = options;
        let receive =
            ReceiveOptions { max: 1, wait: WAIT_PER_CALL, member: member.clone(), group, concurrent: true };
        let (handler, stop) = (Arc::new(handler), stop.child_token());
        let mut leases = Leases::new(self.clone(), self.view.current().await?.ack_deadline());
        let mut running = JoinSet::new();
        // The handler is asked one call at a time.
        let asking = tokio::sync::Mutex::new(());
        let ready = || async {
            let _turn = asking.lock().await;
            handler.ready().await;
        };
        let (mut calls, mut taking) = (Calls::new(concurrency), FuturesUnordered::new());
        let mut outcome = Ok(());
        loop {
            if !stop.is_cancelled() {
                for (target, max) in calls.poll(running.len(), || self.leaders_to_wait_at()) {
                    let options = ReceiveOptions { max: max as u32, ..receive.clone() };
                    taking.push(self.take(ready(), target, options, &stop));
                }
            }
            if taking.is_empty() && leases.is_empty() && running.is_empty() {
                break;
            }
            tokio::select! {
                Some((target, taken)) = taking.next() => {
                    calls.handle_answer(&target, taken.as_ref().ok().map(Vec::len));
                    match taken {
                        Ok(taken) => for leased in taken {
                            leases.hold(leased.receipt);
                            if stop.is_cancelled() {
                                leases.settle(leased.receipt, Verdict::Release { delay: Duration::ZERO });
                            } else {
                                running.spawn(handle(handler.clone(), leased));
                            }
                        },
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
                    finished.flatten().for_each(|(receipt, verdict)| leases.settle(receipt, verdict));
                }
                () = leases.advance(&stop) => {}
            }
        }
        if let Err(error) = self.leave(&member).await {
            tracing::debug!(%error, "could not leave; the member's partitions pass on after ackDeadline");
        }
        outcome
    }

    async fn take(
        &self,
        ready: impl Future<Output = ()>,
        target: Target,
        options: ReceiveOptions,
        stop: &CancellationToken,
    ) -> (Target, Result<Vec<Leased>>) {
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
        (target, received)
    }

    /// The topic's leaders, if all are known and any worker may take from any of them.
    fn leaders_to_wait_at(&self) -> Vec<String> {
        let view = self.view.peek().filter(|view| !view.config.delivery().follows_log());
        let partitions = view.iter().flat_map(|view| view.topic.partitions.values());
        let leaders: BTreeSet<_> = partitions.map(|partition| partition.leader.as_str()).collect();
        if leaders.contains("") { Vec::new() } else { leaders.into_iter().map(Into::into).collect() }
    }
}

async fn handle(handler: Arc<impl Handler>, leased: Leased) -> (millrace_api::Receipt, Verdict) {
    let receipt = leased.receipt;
    let verdict = std::panic::AssertUnwindSafe(async { handler.handle(leased).await }).catch_unwind().await;
    (
        receipt,
        verdict.unwrap_or_else(|_| Verdict::Nack { delay: None, reason: "the handler panicked".into() }),
    )
}
