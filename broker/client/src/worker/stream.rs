//! A worker as a `Stream`.

use std::{
    ops::Deref,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, Stream};
use millrace_api::{ErrorKind, Result};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_util::sync::DropGuard;

use super::WorkOptions;
use crate::{Leased, Subscription, Verdict};

/// The messages of [`Subscription::messages`]. Dropping it stops the worker, which then finishes in the background.
#[derive(Debug)]
pub struct Messages {
    queue: mpsc::Receiver<(Leased, oneshot::Sender<Verdict>)>,
    /// `None` once its outcome has been given.
    worker: Option<JoinHandle<Result<()>>>,
    stop: DropGuard,
}

/// A message whose lease is renewed until it is settled. Dropping it is a failed attempt.
#[derive(Debug)]
#[must_use = "a message that is not acked comes again"]
pub struct Received {
    leased: Leased,
    verdict: Option<oneshot::Sender<Verdict>>,
}

impl Subscription {
    /// Like [`Self::work`], as a stream. Up to the `concurrency` of `options` are leased and not yet settled. An error
    /// is the last item.
    ///
    /// ```no_run
    /// use futures::TryStreamExt;
    ///
    /// # async fn example(shipping: millrace_client::Subscription) -> millrace_client::Result<()> {
    /// let mut messages = shipping.messages(Default::default());
    /// while let Some(received) = messages.try_next().await? {
    ///     println!("shipping {}", received.message.id());
    ///     received.ack();
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn messages(&self, options: WorkOptions) -> Messages {
        let ((sender, queue), stop) = (mpsc::channel(options.concurrency), options.stop.child_token());
        let pass_on = move |leased| {
            let (verdict, settled) = oneshot::channel();
            // There is room for all that the worker leases. One that the stream never gives out costs no attempt.
            let _ = sender.try_send((leased, verdict));
            settled.map(|verdict| verdict.unwrap_or(Verdict::Release { delay: Duration::ZERO }))
        };
        let (subscription, options) = (self.clone(), options.until(stop.clone()));
        let worker = tokio::spawn(async move { subscription.work(options, pass_on).await });
        Messages { queue, worker: Some(worker), stop: stop.drop_guard() }
    }
}

impl Messages {
    /// Stops taking messages, and returns once the verdict of every message that the stream gave out is stored.
    pub async fn close(self) -> Result<()> {
        drop((self.stop, self.queue));
        let Some(worker) = self.worker else { return Ok(()) };
        outcome(worker.await)
    }
}

impl Stream for Messages {
    type Item = Result<Received>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some((leased, verdict)) = ready!(self.queue.poll_recv(context)) {
            return Poll::Ready(Some(Ok(Received { leased, verdict: Some(verdict) })));
        }
        let Some(worker) = &mut self.worker else { return Poll::Ready(None) };
        let ended = outcome(ready!(worker.poll_unpin(context)));
        self.worker = None;
        Poll::Ready(ended.err().map(Err))
    }
}

impl Received {
    /// Settles the message with [`Verdict::Ack`].
    pub fn ack(self) {
        self.settle(Verdict::Ack);
    }

    /// Ends the lease with `verdict`, which is sent in the background. [`Messages::close`] waits until it is stored.
    pub fn settle(mut self, verdict: Verdict) {
        self.send(verdict);
    }

    fn send(&mut self, verdict: Verdict) {
        // Without a worker there is no runtime either, and the lease expires.
        let _ = self.verdict.take().map(|sender| sender.send(verdict));
    }
}

impl Deref for Received {
    type Target = Leased;

    fn deref(&self) -> &Leased {
        &self.leased
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        if self.verdict.is_some() {
            self.send(Verdict::Nack {
                delay: None,
                reason: "the message was dropped without a verdict".into(),
            });
        }
    }
}

fn outcome(joined: Result<Result<()>, tokio::task::JoinError>) -> Result<()> {
    joined.unwrap_or_else(|cause| {
        Err(ErrorKind::Internal.because("the worker's task has ended").caused_by(cause))
    })
}
