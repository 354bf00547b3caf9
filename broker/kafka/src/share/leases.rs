//! A share session: leasing records, and settling them by their offsets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use kafka_protocol::{
    ResponseError,
    messages::{
        ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest, ShareFetchResponse,
        share_acknowledge_response::{self, ShareAcknowledgeTopicResponse},
        share_fetch_response::{
            AcquiredRecords, LeaderIdAndEpoch, PartitionData, ShareFetchableTopicResponse,
        },
    },
};
use millrace_api::{Receipt, limits};
use millrace_client::{Leased, ReceiveOptions, Subscription, Verdict};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::{State, declared, subscriptions};
use crate::{
    errors::{self, Failure, Outcome},
    records::{self, Writer},
    room,
    session::{PATIENCE, Session, topics::Topic},
};

// A session's first and last epochs.
const OPEN: i32 = 0;
const CLOSE: i32 = -1;
// The types of acknowledgements.
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;
const RENEW: i8 = 4;
/// Past this many leases on one topic, a session gets no more until some are settled or have expired.
const HELD: usize = 2 * limits::REQUEST_MESSAGES;
const TOPICS: usize = 256;
/// Of all its topics together. A member may name any number as a partition, so this bounds its session's memory.
const PARTITIONS: usize = 50_000;
/// How often a member of several topics looks at each. To wait for all at once could lease more than it asked for.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// The leases of one share session. When the connection ends they are left to expire, since the member may still be at
/// work on their messages.
pub struct Leases {
    /// The group and the member.
    owner: (String, String),
    next_epoch: i32,
    /// In the order in which they are asked for messages. The one that was served last is at the back.
    sources: Vec<Source>,
}

/// One topic of a session.
struct Source {
    topic: Arc<Topic>,
    subscription: String,
    ack_deadline: Duration,
    partitions: BTreeSet<u32>,
    /// By partition and offset, with the time when each was given or renewed.
    held: BTreeMap<(u32, u64), (Receipt, Instant)>,
}

/// The first and the last offset of a run, and one acknowledgement type for all its records or one for each.
type Run<'a> = (i64, i64, &'a [i8]);

pub async fn fetch(session: &Session, state: &mut State, request: ShareFetchRequest) -> ShareFetchResponse {
    let (state, epoch) = (&mut state.leases, request.share_session_epoch);
    let owner =
        (request.group_id.unwrap_or_default().to_string(), request.member_id.unwrap_or_default().to_string());
    if epoch == OPEN {
        let sources =
            state.take().filter(|leases| leases.owner == owner).map_or(Vec::new(), |leases| leases.sources);
        let leases = state.insert(Leases { owner: owner.clone(), next_epoch: OPEN, sources });
        leases.sources.iter_mut().for_each(|source| source.partitions.clear());
    }
    let leases = match Leases::resume(state, &owner, epoch) {
        Ok(leases) => leases,
        Err(code) => return ShareFetchResponse::default().with_error_code(code.code()),
    };
    let mut answers = BTreeMap::<Uuid, BTreeMap<i32, PartitionData>>::new();
    for asked in &request.topics {
        let mut source = leases.source(session, asked.topic_id).await;
        let runs = asked.partitions.iter().map(|one| {
            let runs = one
                .acknowledgement_batches
                .iter()
                .map(|run| (run.first_offset, run.last_offset, &run.acknowledge_types[..]));
            (one.partition_index, runs.collect())
        });
        let settled =
            settle(session, source.as_deref_mut().map_err(|failure| failure.clone()), runs.collect()).await;
        for (index, settled) in settled {
            let added = source
                .as_mut()
                .map(|source| source.partitions.insert(index as u32))
                .map_err(|failure| failure.clone());
            let answer = partition(index)
                .with_error_code(errors::code(&added))
                .with_error_message(errors::message(&added));
            let answer = answer
                .with_acknowledge_error_code(errors::code(&settled))
                .with_acknowledge_error_message(errors::message(&settled));
            answers.entry(asked.topic_id).or_default().insert(index, answer);
        }
    }
    for forgotten in &request.forgotten_topics_data {
        for source in leases.sources.iter_mut().filter(|source| source.topic.uuid == forgotten.topic_id) {
            source.partitions.retain(|partition| !forgotten.partitions.contains(&(*partition as i32)));
        }
    }
    if leases.sources.iter().map(|source| source.partitions.len()).sum::<usize>() > PARTITIONS {
        Leases::close(state, session).await;
        let failure: Outcome<()> = Err(Failure::new(
            ResponseError::InvalidRequest,
            format!("a member may have up to {PARTITIONS} partitions"),
        ));
        return ShareFetchResponse::default()
            .with_error_code(errors::code(&failure))
            .with_error_message(errors::message(&failure));
    }
    let lock_ms = leases.lock_ms();
    if epoch == CLOSE {
        Leases::close(state, session).await;
    } else if request.max_records > 0 && request.max_bytes > 0 {
        let deadline =
            Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(limits::WAIT);
        let max = request.max_records.min(limits::REQUEST_MESSAGES as i32) as u32;
        if let Some((source, leased)) = leases.receive(session, max, deadline).await {
            source.hand_out(session, leased, answers.entry(source.topic.uuid).or_default()).await;
        }
    }
    let topic = |(id, partitions): (_, BTreeMap<_, _>)| {
        ShareFetchableTopicResponse::default()
            .with_topic_id(id)
            .with_partitions(partitions.into_values().collect())
    };
    ShareFetchResponse::default()
        .with_acquisition_lock_timeout_ms(lock_ms)
        .with_responses(answers.into_iter().map(topic).collect())
}

/// Also gives the milliseconds for which a lease lasts.
pub async fn acknowledge(
    session: &Session,
    state: &mut State,
    request: ShareAcknowledgeRequest,
) -> (ShareAcknowledgeResponse, i32) {
    let (state, epoch) = (&mut state.leases, request.share_session_epoch);
    let owner =
        (request.group_id.unwrap_or_default().to_string(), request.member_id.unwrap_or_default().to_string());
    let leases = match Leases::resume(state, &owner, epoch) {
        Ok(leases) => leases,
        Err(code) => return (ShareAcknowledgeResponse::default().with_error_code(code.code()), 0),
    };
    let mut answer = ShareAcknowledgeResponse::default();
    for asked in &request.topics {
        let runs = asked.partitions.iter().map(|one| {
            let runs = one
                .acknowledgement_batches
                .iter()
                .map(|run| (run.first_offset, run.last_offset, &run.acknowledge_types[..]));
            (one.partition_index, runs.collect())
        });
        let runs = runs.collect();
        let settled = settle(session, leases.source(session, asked.topic_id).await, runs).await;
        let partitions = settled.into_iter().map(|(index, settled)| {
            let no_change = share_acknowledge_response::LeaderIdAndEpoch::default()
                .with_leader_id(-1)
                .with_leader_epoch(-1);
            let partition = share_acknowledge_response::PartitionData::default()
                .with_partition_index(index)
                .with_current_leader(no_change);
            partition.with_error_code(errors::code(&settled)).with_error_message(errors::message(&settled))
        });
        answer.responses.push(
            ShareAcknowledgeTopicResponse::default()
                .with_topic_id(asked.topic_id)
                .with_partitions(partitions.collect()),
        );
    }
    let lock_ms = leases.lock_ms();
    if epoch == CLOSE {
        Leases::close(state, session).await;
    }
    (answer, lock_ms)
}

impl Leases {
    fn resume<'a>(
        state: &'a mut Option<Self>,
        owner: &(String, String),
        epoch: i32,
    ) -> Result<&'a mut Self, ResponseError> {
        let leases = state
            .as_mut()
            .filter(|leases| leases.owner == *owner)
            .ok_or(ResponseError::ShareSessionNotFound)?;
        if epoch != leases.next_epoch && epoch != CLOSE {
            return Err(ResponseError::InvalidShareSessionEpoch);
        }
        leases.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(leases)
    }

    /// Gives back what is not settled, at the cost of no attempt. What cannot be given back expires.
    async fn close(state: &mut Option<Self>, session: &Session) {
        for source in state.take().map_or(Vec::new(), |leases| leases.sources) {
            let receipts = Vec::from_iter(source.held.values().map(|(receipt, _)| *receipt));
            let _ = settle_or_renew(
                &source.subscription(session),
                &receipts,
                Some(&Verdict::Release { delay: Duration::ZERO }),
            )
            .await;
        }
    }

    fn lock_ms(&self) -> i32 {
        let shortest = self.sources.iter().map(|source| source.ack_deadline).min().unwrap_or_default();
        shortest.as_millis().min(i32::MAX as u128) as i32
    }

    async fn source(&mut self, session: &Session, id: Uuid) -> Outcome<&mut Source> {
        if let Some(known) = self.sources.iter().position(|source| source.topic.uuid == id) {
            return Ok(&mut self.sources[known]);
        }
        self.sources.retain(|source| !source.partitions.is_empty() || !source.held.is_empty());
        if self.sources.len() >= TOPICS {
            return Err(Failure::new(
                ResponseError::InvalidRequest,
                format!("a member may have up to {TOPICS} topics"),
            ));
        }
        let found = tokio::try_join!(subscriptions(session, &self.owner.0), session.all_topics());
        let (subscriptions, topics) = found.map_err(Failure::of_topic)?;
        let topic = topics.into_iter().find(|topic| topic.uuid == id);
        let topic =
            topic.ok_or_else(|| Failure::new(ResponseError::UnknownTopicId, "there is no such topic"))?;
        let subscription = declared(session, &subscriptions, &self.owner.0, &topic)?;
        let (partitions, held) = Default::default();
        let (subscription, ack_deadline) =
            (subscription.name.clone(), Duration::from_millis(subscription.ack_deadline_ms));
        self.sources.insert(0, Source { topic, subscription, ack_deadline, partitions, held });
        Ok(&mut self.sources[0])
    }

    /// Leases up to `max` messages from the first topic that has any or fails. `None` if there are none by `deadline`.
    async fn receive(
        &mut self,
        session: &Session,
        max: u32,
        deadline: Instant,
    ) -> Option<(&mut Source, Outcome<Vec<Leased>>)> {
        loop {
            let wait = if self.sources.len() == 1 {
                deadline.saturating_duration_since(Instant::now())
            } else {
                Duration::ZERO
            };
            for index in 0..self.sources.len() {
                let leased = session
                    .closed
                    .run_until_cancelled(self.sources[index].receive(session, max, wait))
                    .await?;
                if !leased.as_ref().is_ok_and(Vec::is_empty) {
                    if leased.is_err() {
                        sleep_until(deadline.min(Instant::now() + 10 * LOOK_EVERY)).await;
                    }
                    self.sources[index..].rotate_left(1);
                    return self.sources.last_mut().map(|source| (source, leased));
                }
            }
            if Instant::now() >= deadline || session.closed.is_cancelled() {
                return None;
            }
            sleep_until(deadline.min(Instant::now() + LOOK_EVERY)).await;
        }
    }
}

impl Source {
    fn subscription(&self, session: &Session) -> Subscription {
        session.client().subscription(&self.subscription)
    }

    async fn receive(&mut self, session: &Session, max: u32, wait: Duration) -> Outcome<Vec<Leased>> {
        if self.held.len() >= HELD {
            self.held.retain(|_, (_, since)| since.elapsed() < self.ack_deadline);
        }
        if self.held.len() >= HELD || self.partitions.is_empty() {
            return Ok(Vec::new());
        }
        let mut options = ReceiveOptions::default();
        (options.max, options.wait, options.partitions) = (max, wait, Some(self.partitions.clone()));
        options.group.clone_from(&session.shared.settings.tier_of);
        // The client would outwait an outage for longer than a member waits for its answer.
        match tokio::time::timeout(wait + PATIENCE, self.subscription(session).receive(&options)).await {
            Ok(Err(error)) if !error.kind.is_transient() => Err(failure(session.logged(error))),
            leased => Ok(leased.ok().and_then(Result::ok).unwrap_or_default()),
        }
    }

    async fn hand_out(
        &mut self,
        session: &Session,
        leased: Outcome<Vec<Leased>>,
        answers: &mut BTreeMap<i32, PartitionData>,
    ) {
        for index in self.partitions.iter().map(|partition| *partition as i32).filter(|_| leased.is_err()) {
            let answer = answers.entry(index).or_insert_with(|| partition(index));
            (answer.error_code, answer.error_message) = (errors::code(&leased), errors::message(&leased));
        }
        let (mut leased, now) = (leased.unwrap_or_default(), Instant::now());
        let size = leased.iter().map(|one| one.message.size()).sum();
        if size > room::SMALL_ANSWER_BYTES {
            let room = session.shared.answers.take(size).await;
            *session.answer_room.lock() = room;
        }
        leased.sort_by_key(|one| (one.receipt.partition, one.receipt.offset));
        for same in leased.chunk_by(|one, next| one.receipt.partition == next.receipt.partition) {
            let (id, mut writer) = (same[0].receipt.partition.0, Writer::default());
            let answer = answers.entry(id as i32).or_insert_with(|| partition(id as i32));
            for Leased { receipt, attempt, message, stored_at, .. } in same {
                let (offset, count) = (receipt.offset.0, (*attempt).min(i16::MAX as u32) as i16);
                let stored = (message.attributes(), &message.data()[..], stored_at.unwrap_or_default());
                records::write_message(&mut writer, offset, stored, &self.topic.config, usize::MAX);
                self.held.insert((id, offset), (*receipt, now));
                match answer.acquired_records.last_mut() {
                    Some(run) if run.last_offset + 1 == offset as i64 && run.delivery_count == count => {
                        run.last_offset += 1
                    }
                    _ => answer.acquired_records.push(
                        AcquiredRecords::default()
                            .with_first_offset(offset as i64)
                            .with_last_offset(offset as i64)
                            .with_delivery_count(count),
                    ),
                }
            }
            answer.records = Some(writer.finish());
        }
    }

    /// Adds the leases that `runs` name to `by_type`, by acknowledgement type. Fails if one of the offsets has no lease.
    fn take(
        &mut self,
        partition: u32,
        runs: &[Run<'_>],
        by_type: &mut BTreeMap<i8, Vec<Receipt>>,
    ) -> Outcome<()> {
        let is_sound = |(first, last, types): &Run<'_>| {
            (0..=*last).contains(first)
                && (types.len() == 1 || types.len() as u64 == last.abs_diff(*first) + 1)
                && types.iter().all(|kind| (0..=RENEW).contains(kind))
        };
        if !runs.iter().all(is_sound) || !runs.is_sorted_by(|one, next| one.1 < next.0) {
            return Err(Failure::new(
                ResponseError::InvalidRequest,
                "the acknowledgements overlap, or do not match their offsets",
            ));
        }
        let mut outcome = Ok(());
        for (first, last, types) in
            runs.iter().map(|(first, last, types)| (*first as u64, *last as u64, types))
        {
            let held = Vec::from_iter(
                self.held.range((partition, first)..=(partition, last)).map(|(_, (receipt, _))| *receipt),
            );
            if held.len() as u64 <= last - first {
                outcome = Err(ended());
            }
            for receipt in held {
                let kind = *types.get((receipt.offset.0 - first) as usize).unwrap_or(&types[0]);
                match kind {
                    RENEW => self.held.insert((partition, receipt.offset.0), (receipt, Instant::now())),
                    _ => self.held.remove(&(partition, receipt.offset.0)),
                };
                by_type.entry(kind).or_default().push(receipt);
            }
        }
        outcome
    }
}

/// Carries out a member's acknowledgements on one topic, and gives the outcome for each partition.
async fn settle(
    session: &Session,
    source: Outcome<&mut Source>,
    asked: Vec<(i32, Vec<Run<'_>>)>,
) -> BTreeMap<i32, Outcome<()>> {
    let source = match source {
        Ok(source) => source,
        Err(failure) => {
            return asked
                .iter()
                .map(|(index, runs)| (*index, if runs.is_empty() { Ok(()) } else { Err(failure.clone()) }))
                .collect();
        }
    };
    let mut by_type = BTreeMap::new();
    let mut outcomes = BTreeMap::from_iter(
        asked.iter().map(|(index, runs)| (*index, source.take(*index as u32, runs, &mut by_type))),
    );
    for (kind, receipts) in by_type {
        let verdict = match kind {
            ACCEPT => Some(Verdict::Ack),
            REJECT => Some(Verdict::Reject { reason: "a member of the share group has rejected it".into() }),
            RENEW => None,
            RELEASE => Some(Verdict::Nack {
                delay: None,
                reason: "a member of the share group has released it".into(),
            }),
            // The member says that there is no record at the offset, though it was sent one.
            _ => Some(Verdict::Nack {
                delay: None,
                reason: "a member of the share group could not read it".into(),
            }),
        };
        let (failed, failure) =
            match settle_or_renew(&source.subscription(session), &receipts, verdict.as_ref()).await {
                Ok(stale) => (stale, ended()),
                Err(error) => (receipts, failure(session.logged(error))),
            };
        outcomes.extend(failed.iter().map(|receipt| (receipt.partition.0 as i32, Err(failure.clone()))));
    }
    outcomes
}

/// Renews the leases if there is no `verdict`. Gives those that have ended.
async fn settle_or_renew(
    subscription: &Subscription,
    receipts: &[Receipt],
    verdict: Option<&Verdict>,
) -> millrace_api::Result<Vec<Receipt>> {
    let mut stale = Vec::new();
    for receipts in receipts.chunks(limits::REQUEST_MESSAGES) {
        stale.extend(match verdict {
            Some(verdict) => subscription.settle(receipts, verdict).await?,
            None => subscription.extend(receipts).await?,
        });
    }
    Ok(stale)
}

fn failure(error: millrace_api::Error) -> Failure {
    match error.kind {
        millrace_api::ErrorKind::Invalid => Failure::new(ResponseError::InvalidRequest, error.message),
        _ => Failure::of_topic(error),
    }
}

fn ended() -> Failure {
    Failure::new(ResponseError::InvalidRecordState, "the lease has ended, and the record may go out again")
}

fn partition(index: i32) -> PartitionData {
    let no_change = LeaderIdAndEpoch::default().with_leader_id(-1).with_leader_epoch(-1);
    PartitionData::default().with_partition_index(index).with_current_leader(no_change)
}
