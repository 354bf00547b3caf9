//! Publishing to one topic: a task that turns queued messages into batches and sees each through.
//!
//! A batch is whatever was queued for its partition while the last one was out, so a lone message
//! waits for no timer. It is retried under the same sequence until its fate is known.

mod debts;
mod gaps;
mod outbox;
mod spread;
mod ticket;

use std::{
    cmp::Ordering,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
    stream::FuturesUnordered,
};
use millrace_api::{
    ErrorKind, Message, Offset, Result, limits,
    proto::broker::{AppendRequest, AppendResponse},
};
use outbox::{Fate, Outbox, Shipment};
use ticket::Ticket;
pub use ticket::{Confirmations, Published, Terms};
use tokio::sync::{Semaphore, mpsc};

use crate::{
    retry::{PATIENCE, Retry},
    view::{Cached, TopicView},
};

const QUEUE_BYTES: usize = 2 * limits::REQUEST_BYTES;
/// What a queued message costs besides its own bytes.
const MESSAGE_BYTES: usize = 256;
/// Keeps a partition that turns everything away from being asked in a tight loop.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(20);

const LOOK_FOR_ROUTES_EVERY: Duration = Duration::from_millis(10);

type Submission = (Arc<TopicView>, Arc<Ticket>, Vec<Message>);

pub struct Producer {
    /// Bounded by `room`.
    queue: mpsc::UnboundedSender<Submission>,
    room: Arc<Semaphore>,
}

impl Producer {
    /// The task ends once the producer is dropped and its queue is empty.
    pub fn start(cached: Arc<Cached<TopicView>>, view: Arc<TopicView>) -> Self {
        let (queue, submissions) = mpsc::unbounded_channel();
        tokio::spawn(run(cached, Outbox::new(view), submissions));
        Self { queue, room: Arc::new(Semaphore::new(QUEUE_BYTES)) }
    }

    pub async fn send(
        &self,
        view: Arc<TopicView>,
        messages: Vec<Message>,
        bytes: usize,
        terms: Terms,
    ) -> Result<Confirmations> {
        let cost = (bytes + (messages.len() + 1) * MESSAGE_BYTES) as u32;
        let room = match self.room.clone().try_acquire_many_owned(cost) {
            Ok(room) => Some(room),
            Err(_) => tokio::time::timeout(PATIENCE, self.room.clone().acquire_many_owned(cost))
                .await
                .ok()
                .and_then(Result::ok),
        };
        let room = room
            .ok_or_else(|| ErrorKind::Busy.because("more is being published than the brokers can store"))?;
        let (ticket, confirmations) = Ticket::with_terms(terms, messages.len(), Some(room));
        // If the task is gone, so is the runtime, and the ticket says so as it is dropped.
        let _ = self.queue.send((view, ticket, messages));
        Ok(confirmations)
    }
}

async fn run(
    cached: Arc<Cached<TopicView>>,
    mut outbox: Outbox,
    mut queue: mpsc::UnboundedReceiver<Submission>,
) {
    let producer = Bytes::copy_from_slice(uuid::Uuid::new_v4().as_bytes());
    let mut shipments = FuturesUnordered::new();
    let mut submissions = Vec::new();
    let mut open = true;
    let mut looking = std::pin::pin!(Fuse::terminated());
    loop {
        while let Some(shipment) = outbox.poll_shipment(std::time::Instant::now()) {
            shipments.push(ship(&cached, producer.clone(), shipment));
        }
        if looking.is_terminated() && outbox.awaits_routes() {
            looking.set(tokio::time::sleep(LOOK_FOR_ROUTES_EVERY).then(|()| cached.refresh()).fuse());
        }
        tokio::select! {
            count = queue.recv_many(&mut submissions, limits::REQUEST_MESSAGES), if open => {
                open = count > 0;
                for (view, ticket, messages) in submissions.drain(..) {
                    outbox.handle_view(view);
                    outbox.push(ticket, messages);
                }
            }
            view = &mut looking, if !looking.is_terminated() => view.into_iter().for_each(|view| outbox.handle_view(view)),
            Some((shipment, fate)) = shipments.next() => outbox.handle_fate(shipment, fate, std::time::Instant::now()),
            else => return,
        }
    }
}

async fn ship(cached: &Arc<Cached<TopicView>>, producer: Bytes, mut shipment: Shipment) -> (Shipment, Fate) {
    let batch = shipment.batch();
    let request = &AppendRequest {
        topic: shipment.view.id,
        partition: shipment.partition.0,
        epoch: shipment.view.routes.epoch,
        producer,
        sequence: shipment.sequence,
        attributes: batch.attributes,
        data: batch.data,
        expectations: shipment.expectations(),
        takes_refusals: true,
        checked: shipment.checked(),
        records: Bytes::new(),
    };
    let sent = &AtomicBool::new(false);
    let append = |view: Arc<TopicView>| async move {
        match view.id.cmp(&request.topic) {
            // The topic was deleted with all that it held, and made again.
            Ordering::Greater => return Ok(None),
            Ordering::Less => return Err(ErrorKind::Moved.because("the broker's catalog is behind")),
            Ordering::Equal => {}
        }
        // The partition may be sealed and down, or gone. Only a batch that has never reached it is sure not to be in it.
        if view.routes.epoch > request.epoch && !sent.load(Relaxed) {
            return Ok(None);
        }
        let before = sent.swap(true, Relaxed);
        let call = |to: crate::connection::Connection| async { to.broker().append(request.clone()).await };
        let answer = cached.cluster.call(view.leader(request.partition), Duration::ZERO, call).await;
        sent.store(
            before || !answer.as_ref().is_err_and(|error| error.kind == ErrorKind::Unavailable),
            Relaxed,
        );
        let AppendResponse { first_offset, notes, refusals } = answer?;
        Ok(match first_offset {
            Some(first) if notes.is_empty() => Some(Fate::Stored(Offset(first))),
            Some(_) => Some(Fate::Noted(notes)),
            None => (!refusals.is_empty()).then_some(Fate::Refused(refusals)),
        })
    };
    let refusal = match cached.run(Retry::patient().of_write(), append).await {
        Ok(Some(fate)) => return (shipment, fate),
        Ok(None) => None,
        // The topic may have come to ask for more, and then only some of the batch is at fault. After a try
        // of unknown outcome neither kind comes back, so a batch that may be stored is never sent anew.
        Err(error) if matches!(error.kind, ErrorKind::TooLarge | ErrorKind::Invalid) => Some(error),
        Err(error) => return (shipment, Fate::Failed(error)),
    };
    cached.invalidate();
    let view = cached.current().await;
    if view.as_ref().is_ok_and(|view| !view.is_newer_than(&shipment.view)) {
        tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
    }
    let fate = match (view, refusal) {
        (Ok(view), Some(error)) if view.config == shipment.view.config && shipment.is_admitted() => {
            Fate::Failed(error)
        }
        (Ok(view), _) => Fate::TurnedAway(view),
        (Err(error), _) => Fate::Failed(error),
    };
    (shipment, fate)
}
