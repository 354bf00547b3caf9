//! Taking a producer's batches, and keeping them in order.
//!
//! The batches that a connection sends to one partition form a stream, and each is stored after the one before. Once an
//! idempotent producer's batch has failed, the later ones are refused until that one comes again.

mod store;

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use futures::{FutureExt, future::ready};
use kafka_protocol::{
    ResponseError,
    messages::{
        InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse,
        produce_request::PartitionProduceData,
        produce_response::{PartitionProduceResponse, TopicProduceResponse},
    },
};
use millrace_api::{Digest, Error, ErrorKind, Result, kafka};
use store::Shipment;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    errors::{self, Failure, NO_TRANSACTIONS, Outcome},
    records::{self, RawBatch, Sender},
    room::{Room, Taken},
    session::Session,
    wire::Frame,
};

/// The most that one connection has unpacked and not yet stored, so that one which is held up leaves room for others.
const UNPACKED_BYTES: usize = 8 << 20;
const STREAMS: usize = 16_384;
/// How long storing a batch is retried at most. Shorter than clients wait for an answer.
const PATIENCE: Duration = Duration::from_secs(20);

/// The streams of one connection.
pub struct Producers {
    streams: HashMap<(String, i32), Stream>,
    room: Room,
}

struct Stream {
    /// An idempotent producer's id and epoch.
    sender: Option<(i64, i16)>,
    /// The producer id under which partitions remember the stream's batches.
    id: Digest,
    /// The next sequence number, for a producer that is not idempotent and so sends none.
    sent: u32,
    /// Gives the [`Turn`] once the last batch is done.
    last: Option<oneshot::Receiver<Turn>>,
}

/// Which batch of an idempotent producer may be stored next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Turn {
    /// `None` at first: a producer begins each connection with the oldest batch that it has no answer for.
    sequence: Option<u32>,
    /// So many of the next batches may have been sent before, on this connection or another.
    doubtful: u8,
}

impl Default for Producers {
    fn default() -> Self {
        Self { streams: HashMap::new(), room: Room::new(UNPACKED_BYTES) }
    }
}

impl Producers {
    /// Starts storing the request's batches, which goes on though the connection ends. Gives a future of the answer.
    pub async fn begin(
        &mut self,
        session: &Arc<Session>,
        frame: Frame,
    ) -> Result<impl Future<Output = Result<Bytes>> + use<>> {
        let request: ProduceRequest = frame.body()?;
        let patience = Duration::from_millis(request.timeout_ms.max(0) as u64).mul_f32(0.75).min(PATIENCE);
        let refusal = match request.acks {
            _ if request.transactional_id.is_some() => {
                Some(Failure::new(ResponseError::TransactionalIdAuthorizationFailed, NO_TRANSACTIONS))
            }
            -1..=1 => None,
            _ => Some(Failure::new(ResponseError::InvalidRequiredAcks, "acks must be -1, 0 or 1")),
        };
        let (mut topics, deadline) = (Vec::new(), Instant::now() + patience);
        for topic in request.topic_data {
            let mut partitions = Vec::new();
            for PartitionProduceData { index, records, .. } in topic.partition_data {
                let raw = RawBatch::parse(records.unwrap_or_default()).map_err(Failure::of_produce);
                let stored = match refusal.clone().map_or(raw, Err) {
                    Ok(raw) => self
                        .start(session, (topic.name.to_string(), index), raw, deadline)
                        .await?
                        .left_future(),
                    Err(failure) => ready(Err(failure)).right_future(),
                };
                partitions.push((index, stored));
            }
            topics.push((topic.name, partitions));
        }
        Ok(async move {
            let mut answer = ProduceResponse::default();
            for (name, partitions) in topics {
                let mut topic = TopicProduceResponse::default().with_name(name);
                for (index, stored) in partitions {
                    let outcome = stored.await;
                    let partition =
                        PartitionProduceResponse::default().with_index(index).with_log_append_time_ms(-1);
                    let partition = partition
                        .with_error_code(errors::code(&outcome))
                        .with_error_message(errors::message(&outcome));
                    topic.partition_responses.push(
                        partition.with_base_offset(outcome.ok().flatten().map_or(-1, |offset| offset as i64)),
                    );
                }
                answer.responses.push(topic);
            }
            if request.acks == 0 { Ok(Bytes::new()) } else { frame.answer(&answer) }
        })
    }

    /// Queues one batch behind its stream's last. The future gives the first record's offset, if the batch is stored in
    /// one piece in the partition that it was sent to.
    async fn start(
        &mut self,
        session: &Arc<Session>,
        place: (String, i32),
        raw: RawBatch,
        deadline: Instant,
    ) -> Result<impl Future<Output = Outcome<Option<u64>>> + use<>> {
        if self.streams.len() >= STREAMS && !self.streams.contains_key(&place) {
            return Err(ErrorKind::Busy.because(format!("a connection may produce to {STREAMS} partitions")));
        }
        let stream = self.streams.entry(place.clone()).or_insert_with(|| Stream::new(&place, raw.sender));
        let (sender, count, (done, last)) = (raw.sender, raw.count as u32, oneshot::channel());
        let is_new = stream.sender != sender.map(|sender| (sender.id, sender.epoch));
        let before = stream.last.take();
        if is_new {
            *stream = Stream::new(&place, sender);
        }
        let sequence = sender.map_or(stream.sent, |sender| sender.sequence);
        (stream.sent, stream.last) = (after(sequence, count), Some(last));
        let prepared = prepare(session, &self.room, &place, raw, stream.id, sequence).await;
        let session = session.clone();
        let storing = tokio::spawn(async move {
            let turn = if let Some(before) = before { before.await.ok() } else { None };
            let turn = turn.filter(|_| !is_new).unwrap_or(Turn::FIRST);
            if sender.is_some() && !turn.admits(sequence) {
                let _ = done.send(turn);
                return Err(Failure::new(
                    ResponseError::OutOfOrderSequenceNumber,
                    "an earlier batch is not stored",
                ));
            }
            let outcome = match prepared {
                Ok((shipment, _room)) => {
                    let stored =
                        shipment.store(sender.is_some() && turn.is_doubtful(sequence), deadline).await;
                    stored.map_err(|error| Failure::of_produce(session.logged(error)))
                }
                Err(failure) => Err(failure),
            };
            let _ = done.send(turn.after(sequence, outcome.is_ok().then_some(count)));
            outcome
        });
        Ok(storing.map(|outcome| {
            outcome.unwrap_or_else(|_| {
                Err(Failure::new(ResponseError::RequestTimedOut, "the listener is stopping"))
            })
        }))
    }
}

async fn prepare(
    session: &Session,
    own_room: &Room,
    (name, index): &(String, i32),
    raw: RawBatch,
    stream: Digest,
    sequence: u32,
) -> Outcome<(Shipment, [Taken; 2])> {
    if !raw.is_intact() {
        return Err(Failure::new(ResponseError::CorruptMessage, "the batch's length or checksum is wrong"));
    }
    let (topic, view) = session.topic(name, [*index]).await.map_err(Failure::of_topic)?;
    let chosen = topic.partition(*index).map_err(Failure::of_topic)?;
    // Waits for this connection's own room first, so that it does not wait while it holds the shared `unpacking` permit.
    drop(own_room.take(UNPACKED_BYTES / 2).await);
    let _unpacking = session.shared.unpacking.acquire().await;
    let ids = BASE64_URL_SAFE_NO_PAD.encode(&stream.0[..12]) + "-";
    let messages = records::to_messages(&raw, &view.config, &ids, sequence);
    // A request may hold many small batches that each take long to unpack.
    if raw.is_compressed() {
        tokio::task::yield_now().await;
    }
    let messages = messages.map_err(|error| Failure::of_produce(session.logged(error)))?;
    let size = messages.batch.size();
    let room = [own_room.take(size.min(UNPACKED_BYTES / 2)).await, session.shared.batches.take(size).await];
    Ok((
        Shipment {
            topic,
            chosen,
            messages,
            stream: Bytes::copy_from_slice(&stream.0),
            sequence,
            epoch: view.routes.epoch,
        },
        room,
    ))
}

impl Stream {
    fn new((topic, partition): &(String, i32), sender: Option<Sender>) -> Self {
        let id = match sender {
            Some(Sender { id, epoch, .. }) => Digest::of_text(&format!("{id} {epoch} {topic} {partition}")),
            None => Digest(uuid::Uuid::new_v4().into_bytes()),
        };
        Self { sender: sender.map(|sender| (sender.id, sender.epoch)), id, sent: 0, last: None }
    }
}

impl Turn {
    /// An idempotent producer has up to five batches out.
    const FIRST: Self = Self { sequence: None, doubtful: 5 };

    fn admits(self, sequence: u32) -> bool {
        self.sequence.is_none_or(|next| sequence == next || kafka::precedes(sequence, next))
    }

    fn is_doubtful(self, sequence: u32) -> bool {
        self.doubtful > 0 || self.sequence != Some(sequence)
    }

    /// `stored` is the batch's number of records, unless it has failed.
    fn after(self, sequence: u32, stored: Option<u32>) -> Self {
        match stored {
            _ if self.sequence.is_some_and(|next| next != sequence) => self,
            Some(count) => {
                Self { sequence: Some(after(sequence, count)), doubtful: self.doubtful.saturating_sub(1) }
            }
            None => Self { sequence: Some(sequence), ..Self::FIRST },
        }
    }
}

fn after(sequence: u32, count: u32) -> u32 {
    sequence.wrapping_add(count) & i32::MAX as u32
}

/// Ids are random, so that no listener needs to know of another's.
pub fn init(session: &Session, request: &InitProducerIdRequest) -> InitProducerIdResponse {
    if request.transactional_id.is_some() {
        session.logged(Error::invalid(NO_TRANSACTIONS));
        let refusal = InitProducerIdResponse::default().with_producer_epoch(-1);
        return refusal.with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code());
    }
    let random = uuid::Uuid::new_v4().as_u64_pair().1 & (u64::MAX >> 2);
    InitProducerIdResponse::default().with_producer_id((random as i64).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_failure_only_that_batch_or_a_repeat_is_admitted() {
        let turn = Turn::FIRST.after(10, Some(5)).after(15, None);
        assert_eq!([10, 15, 20].map(|sequence| turn.admits(sequence)), [true, true, false]);
        assert_eq!(turn.after(10, Some(5)), turn);
        assert!(turn.after(15, Some(5)).admits(20));
    }

    #[test]
    fn sequence_numbers_begin_again_at_zero() {
        assert_eq!(Turn::FIRST.after(i32::MAX as u32, Some(2)).sequence, Some(1));
    }
}
