//! Reading partitions from the offsets that a consumer gives.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::select_all, stream};
use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest, FetchResponse,
        fetch_response::{FetchableTopicResponse, PartitionData},
    },
};
use millrace_api::{
    Attributes, Result, Time, duration, limits,
    proto::{
        broker::{Position, position::At},
        kafka::{self as proto, Fetched},
    },
};
use millrace_client::kafka::TopicView;
use tokio::time::{Instant, sleep_until};

use crate::{
    errors::{Failure, Outcome},
    records::{self, Writer},
    room,
    session::{
        Session,
        topics::{self, Topic},
    },
};

/// An answer takes no further record once it has this much, whatever the consumer allows.
const ANSWER_BYTES: usize = 2 * limits::ANSWER_BYTES;
const READS_AT_ONCE: usize = 4;
/// Keeps a consumer that gets only errors, or waits for a minimum of bytes, from calling in a tight loop.
const PAUSE: Duration = Duration::from_millis(50);

/// One partition of the request.
struct Slot {
    from: u64,
    limit: usize,
    view: Option<Arc<TopicView>>,
    outcome: Outcome<Fetched>,
}

/// The partitions of one topic that one broker leads, each with its place among the slots.
struct Source {
    topic: Arc<Topic>,
    leader: String,
    partitions: Vec<(usize, u32)>,
}

pub async fn fetch(session: &Session, request: FetchRequest) -> FetchResponse {
    // No answer begins a fetch session, so every request names all its partitions.
    if request.session_id != 0 {
        return FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code());
    }
    let deadline =
        Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(limits::WAIT);
    let (limit, least) =
        ((request.max_bytes.max(1) as usize).min(ANSWER_BYTES), request.min_bytes.max(0) as usize);
    let (mut slots, sources) = plan(session, &request).await;
    loop {
        let mut room = session.shared.answers.try_take(limit);
        let mut size = read(
            session,
            &sources,
            &mut slots,
            if room.is_some() { limit } else { limit.min(room::SMALL_ANSWER_BYTES / 2) },
        )
        .await;
        // A record is too large for a small answer, so this waits for memory and reads again.
        if room.is_none() && size > room::SMALL_ANSWER_BYTES {
            slots.iter_mut().flat_map(|slot| &mut slot.outcome).for_each(|fetched| fetched.records.clear());
            room = session.shared.answers.take(limit).await;
            size = read(session, &sources, &mut slots, limit).await;
        }
        let has_failed = slots.iter().any(|slot| !matches!(slot.outcome, Ok(Fetched { next: Some(_), .. })));
        let has_more = slots
            .iter()
            .flat_map(|slot| &slot.outcome)
            .any(|fetched| fetched.next.is_some_and(|next| next < fetched.end));
        let has_moved = slots
            .iter()
            .any(|slot| slot.outcome.as_ref().is_ok_and(|fetched| fetched.next > Some(slot.from)));
        let room = room::shrink(room, size);
        if has_failed && !has_moved {
            sleep_until(deadline.min(Instant::now() + PAUSE)).await;
        }
        let is_enough = size >= least || has_more || (has_moved && size == 0);
        if is_enough || has_failed || Instant::now() >= deadline || session.closed.is_cancelled() {
            *session.answer_room.lock() = room;
            return answer(request, slots, limit);
        }
        drop(room);
        if has_moved {
            slots.iter_mut().flat_map(|slot| &mut slot.outcome).for_each(|fetched| fetched.records.clear());
            sleep_until(deadline.min(Instant::now() + PAUSE)).await;
        }
        session.closed.run_until_cancelled(await_more(&sources, &slots, deadline)).await;
    }
}

/// A slot for each partition of the request, in its order, and the brokers to read them from.
async fn plan(session: &Session, request: &FetchRequest) -> (Vec<Slot>, Vec<Source>) {
    let (mut slots, mut sources) = (Vec::new(), Vec::new());
    for asked in &request.topics {
        let found = session
            .topic(&asked.topic, Vec::from_iter(asked.partitions.iter().map(|one| one.partition)))
            .await;
        let mut leaders = BTreeMap::<_, Vec<_>>::new();
        for one in &asked.partitions {
            let from = one.fetch_offset as u64;
            let outcome = found.as_ref().map_err(Clone::clone).and_then(|(topic, view)| {
                let partition = topic.partition(one.partition)?;
                let Some(end) = topics::end_if_gone(view, partition) else {
                    leaders.entry(view.leader(partition)).or_default().push((slots.len(), partition));
                    return Ok(Fetched::default());
                };
                // A Queue's partition goes only when all of it has been acked.
                let is_at_end = from == end || (from < end && view.config.is_queue());
                Ok(Fetched { start: end, end, next: is_at_end.then_some(end), records: Vec::new() })
            });
            let (limit, view) =
                (one.partition_max_bytes.max(1) as usize, found.as_ref().ok().map(|(_, view)| view.clone()));
            slots.push(Slot { from, limit, view, outcome: outcome.map_err(Failure::of_topic) });
        }
        if let Ok((topic, _)) = &found {
            sources.extend(leaders.into_iter().map(|(leader, partitions)| Source {
                topic: topic.clone(),
                leader: leader.to_owned(),
                partitions,
            }));
        }
    }
    // A consumer rotates the order of its partitions so that none starves, and the reads follow that order.
    sources.sort_by_key(|source| source.partitions[0].0);
    (slots, sources)
}

/// Fills the slots with about `limit` bytes of records, and gives how many bytes it has read.
async fn read(session: &Session, sources: &[Source], slots: &mut [Slot], limit: usize) -> usize {
    let (size, mut reads) = (&AtomicUsize::new(0), Vec::new());
    for source in sources {
        let from = source.positions(|slot| slots[slot].from);
        let per_partition = source.partitions.iter().map(|(slot, _)| slots[*slot].limit).max().unwrap_or(0);
        reads.push(async move {
            // Once the answer is full, the remaining sources are asked for no bytes, to learn where their logs end.
            let bytes =
                limit.saturating_sub(size.load(Relaxed)).min(limit / sources.len().min(READS_AT_ONCE) + 1);
            let fetched = source.call(from, [bytes, per_partition], Duration::ZERO).await;
            let records = fetched.iter().flatten().flat_map(|fetched| &fetched.records);
            size.fetch_add(records.map(|record| record.attributes.len() + record.data.len()).sum(), Relaxed);
            (source, fetched)
        });
    }
    let mut reads = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
    while let Some((source, fetched)) = reads.next().await {
        let places = source.partitions.iter().map(|(slot, _)| *slot);
        match fetched.map_err(|error| Failure::of_topic(session.logged(error))) {
            Ok(fetched) => places.zip(fetched).for_each(|(slot, fetched)| slots[slot].outcome = Ok(fetched)),
            Err(failure) => places.for_each(|slot| slots[slot].outcome = Err(failure.clone())),
        }
    }
    size.load(Relaxed)
}

/// Waits until some partition has grown beyond its slot's end, or until `deadline`.
async fn await_more(sources: &[Source], slots: &[Slot], deadline: Instant) {
    let mut waits = vec![sleep_until(deadline).boxed()];
    for source in sources {
        let ends = source.positions(|slot| slots[slot].outcome.as_ref().map_or(0, |fetched| fetched.end));
        let wait = source.call(ends, [0, 0], deadline.saturating_duration_since(Instant::now()));
        waits.push(
            wait.then(move |ended| {
                sleep_until(deadline.min(Instant::now() + ended.map_or(PAUSE, |_| Duration::ZERO)))
            })
            .boxed(),
        );
    }
    select_all(waits).await;
}

impl Source {
    fn positions(&self, offset_in: impl Fn(usize) -> u64) -> Vec<Position> {
        self.partitions
            .iter()
            .map(|(slot, partition)| Position {
                partition: *partition,
                at: Some(At::Offset(offset_in(*slot))),
            })
            .collect()
    }

    async fn call(
        &self,
        from: Vec<Position>,
        [bytes, per_partition]: [usize; 2],
        wait: Duration,
    ) -> Result<Vec<Fetched>> {
        let (cached, wait_ms) = (self.topic.cached(), duration::millis_rounded_up(wait));
        let request = proto::FetchRequest {
            topic: self.topic.id,
            from,
            bytes: bytes as u32,
            bytes_per_partition: per_partition as u32,
            wait_ms,
        };
        let answer =
            cached.cluster.call(&self.leader, wait, |to| async { to.kafka().fetch(request).await }).await;
        answer.map(|answer| answer.partitions).inspect_err(|_| cached.invalidate())
    }
}

fn answer(request: FetchRequest, slots: Vec<Slot>, limit: usize) -> FetchResponse {
    let (mut slots, mut size, mut topics) = (slots.into_iter(), 0, Vec::new());
    for asked in request.topics {
        let partitions = asked.partitions.iter().zip(&mut slots).map(|(one, slot)| {
            let partition =
                slot.answer(limit.saturating_sub(size), size == 0).with_partition_index(one.partition);
            size += partition.records.as_ref().map_or(0, bytes::Bytes::len);
            partition
        });
        topics.push(
            FetchableTopicResponse::default().with_partitions(partitions.collect()).with_topic(asked.topic),
        );
    }
    FetchResponse::default().with_responses(topics)
}

impl Slot {
    /// The first record of an answer goes out whatever its size, or the consumer would never get past it.
    fn answer(self, left: usize, is_first: bool) -> PartitionData {
        let refusal = |code: ResponseError| {
            PartitionData::default().with_error_code(code.code()).with_high_watermark(-1)
        };
        let (Fetched { start, end, next, records }, view) = match self.outcome {
            Ok(fetched) => (fetched, self.view.unwrap_or_default()),
            Err(failure) => return refusal(failure.code),
        };
        let Some(next) = next else { return refusal(ResponseError::OffsetOutOfRange) };
        let mut writer = Writer::default();
        let is_whole = records.iter().enumerate().all(|(index, record)| {
            let limit = match index {
                0 if is_first => usize::MAX,
                0 => left,
                _ => left.min(self.limit),
            };
            let message = (Attributes::new(&record.attributes), &record.data[..], Time(record.stored_at_ms));
            records::write_message(&mut writer, record.offset, message, &view.config, limit)
        });
        if is_whole {
            writer.skip_to(self.from, next);
        }
        let partition =
            PartitionData::default().with_high_watermark(end as i64).with_last_stable_offset(end as i64);
        partition.with_log_start_offset(start as i64).with_records(Some(writer.finish()))
    }
}
