//! The answers to one call of `send`, which may come from several partitions.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::Instant,
};

use millrace_api::{Error, ErrorKind, Offset, PartitionId, Result, Time};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

/// Where a message is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    pub partition: PartitionId,
    /// The message's place in its partition. 0 for a delayed message, which has none yet.
    pub offset: Offset,
    /// Whether the message was stored before, within the topic's `deduplicationWindow`. The other fields then describe
    /// the original.
    pub duplicate: bool,
    /// The message's version within its key, if the topic has `entityStreams`.
    pub version: Option<u64>,
    /// When a delayed message is due. It gets its offset and its version then.
    pub deliver_at: Option<Time>,
}

type Results = Vec<Option<Result<Published>>>;

/// When the caller took a call's results, or dropped its [`Confirmations`].
pub type Seen = Arc<OnceLock<Instant>>;

/// A future with one result for each message of a call to [`Topic::send`](crate::Topic::send), in their order.
///
/// After [`ErrorKind::UnknownOutcome`] a message may be stored. After any other error it is not. A key whose message
/// has failed takes no more messages until this future has been awaited or dropped.
#[must_use = "a message is safe only once it is confirmed"]
pub struct Confirmations {
    count: usize,
    results: oneshot::Receiver<Results>,
    /// Marks the call as seen when it is dropped.
    unseen: Option<Unseen>,
}

struct Unseen(Seen);

impl Drop for Unseen {
    fn drop(&mut self) {
        self.0.get_or_init(Instant::now);
    }
}

impl std::fmt::Debug for Confirmations {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Confirmations").finish_non_exhaustive()
    }
}

impl Future for Confirmations {
    type Output = Vec<Result<Published>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let results = std::task::ready!(Pin::new(&mut self.results).poll(context));
        drop(self.unseen.take());
        let stopped =
            || Err(ErrorKind::UnknownOutcome.because("the client stopped before the broker answered"));
        let results = results.unwrap_or_else(|_| vec![None; self.count]);
        Poll::Ready(results.into_iter().map(|result| result.unwrap_or_else(stopped)).collect())
    }
}

/// What a call says besides its messages.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// The version that the call's one key must be at.
    pub expected: Option<u64>,
    /// A broker has found that no quota of the call's messages is in debt.
    pub is_checked: bool,
}

/// Collects the results of one call. Each of the call's messages holds a reference, and dropping the last one sends the
/// results to the caller.
pub struct Ticket {
    pub queued: Instant,
    pub terms: Terms,
    pub seen: Seen,
    results: Mutex<Results>,
    answer: Option<oneshot::Sender<Results>>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Ticket {
    #[cfg(test)]
    pub fn new(count: usize, room: Option<OwnedSemaphorePermit>) -> (Arc<Self>, Confirmations) {
        Self::with_terms(Terms::default(), count, room)
    }

    pub fn with_terms(
        terms: Terms,
        count: usize,
        room: Option<OwnedSemaphorePermit>,
    ) -> (Arc<Self>, Confirmations) {
        let (answer, results) = oneshot::channel();
        let ticket = Self {
            queued: Instant::now(),
            terms,
            seen: Seen::default(),
            results: Mutex::new(vec![None; count]),
            answer: Some(answer),
            _room: room,
        };
        let unseen = Some(Unseen(ticket.seen.clone()));
        (Arc::new(ticket), Confirmations { count, results, unseen })
    }

    /// Names the message at `index` in the error, if the call has several.
    pub fn blame(&self, index: usize, error: Error) -> Error {
        if self.results.lock().len() > 1 { error.about(format!("event {index}")) } else { error }
    }

    pub fn record(&self, index: usize, result: Result<Published>) {
        self.results.lock()[index] = Some(result);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(answer) = self.answer.take() {
            // The caller need not be listening.
            let _ = answer.send(std::mem::take(self.results.get_mut()));
        }
    }
}
