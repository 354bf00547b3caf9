//! Listing and counting a subscription's dead letters, and its failing messages.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use millrace_api::{
    Attributes, Offset, Result, SubscriptionId, limits,
    proto::{
        admin::TopicConfig,
        broker::{Failure, InspectRequest, InspectResponse, SummarizeResponse, Tally},
    },
};
use millrace_core::partition::{Chunk, Failed, Log, Refusal};

use super::PartitionReplica;

/// The most failures that one page examines, even if none of them matches. The bound on failing messages is lower,
/// since each may cost the read of a chunk.
const DEAD_LETTERS_PER_PAGE: usize = 10_000;
const FAILING_PER_PAGE: usize = 2000;
/// A `numbers_only` page covers messages of this many times an answer's bytes, so that one call can
/// act on them in time.
const COPIED_PER_ANSWERED: usize = 16;

/// The failures of one page, whether or not they match.
struct Examined {
    failures: Vec<Failed>,
    next: Option<u64>,
    end: u64,
}

impl PartitionReplica {
    pub async fn inspect(&self, request: InspectRequest) -> Result<InspectResponse> {
        self.raft.confirm_leadership().await?;
        match request.narrows() {
            true => self.search(|| self.page(&request, usize::MAX)).await,
            false => self.tables.store.read(|| Ok(self.page(&request, request.limit as usize))).await?,
        }
    }

    pub async fn summarize(&self, request: InspectRequest) -> Result<SummarizeResponse> {
        self.raft.confirm_leadership().await?;
        let topic = &self.config()?.topic;
        self.search(|| {
            let Examined { failures, next, .. } = self.examine(&request, usize::MAX)?;
            let (mut reasons, mut tenants) = (BTreeMap::<_, Tally>::new(), BTreeMap::<_, Tally>::new());
            for failed in failures.iter().filter(|failed| matches(&request, failed, topic)) {
                let time = failed.time.map(|time| time.0);
                let one = Tally { count: 1, first_ms: time, last_ms: time, ..Tally::default() };
                reasons.entry(&*failed.reason).or_default().absorb(&one);
                tenants
                    .entry(topic.owner(Attributes::new(&failed.attributes)).tenant)
                    .or_default()
                    .absorb(&one);
            }
            let [reasons, tenants] = [reasons, tenants].map(|tallies| {
                tallies.into_iter().map(|(value, tally)| Tally { value: value.into(), ..tally }).collect()
            });
            Ok(SummarizeResponse { reasons, tenants, next })
        })
        .await
    }

    /// Counts one page of dead letters by tenant. Unlike [`Self::summarize`], it reads only their attributes.
    pub async fn count_dead_letters(&self, id: SubscriptionId, from: u64) -> Result<SummarizeResponse> {
        self.raft.confirm_leadership().await?;
        let topic = &self.config()?.topic;
        self.search(|| {
            let mut counts = HashMap::<String, u64>::new();
            let count = |_, attributes: &[u8]| {
                let tenant = topic.owner(Attributes::new(attributes)).tenant;
                *counts.entry(tenant.into()).or_default() += 1;
            };
            let next = Log(&self.tables).scan_dead_letters(id, from, DEAD_LETTERS_PER_PAGE, count)?;
            let tenants = counts.into_iter().map(|(value, count)| Tally { value, count, ..Tally::default() });
            Ok(SummarizeResponse { reasons: Vec::new(), tenants: tenants.collect(), next })
        })
        .await
    }

    /// Examines no more than `most` failures.
    fn page(&self, request: &InspectRequest, most: usize) -> Result<InspectResponse> {
        let (id, config) = (SubscriptionId(request.subscription), self.config()?);
        let Examined { failures, next, end } = self.examine(request, most)?;
        let (mut page, mut bytes) =
            (InspectResponse { failures: Vec::new(), next, end, understood: true }, 0);
        for failed in failures.into_iter().filter(|failed| matches(request, failed, &config.topic)) {
            let Failed { number, attempts, reason, time, attributes, .. } = failed;
            if page.failures.len() >= request.limit as usize || bytes >= limits::ANSWER_BYTES {
                page.next = Some(number);
                break;
            }
            if request.numbers_only {
                bytes +=
                    if request.failing { self.size_of(id, Offset(number))? / COPIED_PER_ANSWERED } else { 0 };
                page.failures.push(Failure { number, ..Failure::default() });
            } else if let Some(data) = self.data_of(id, request.failing, number)? {
                bytes += attributes.len() + data.len();
                let failed_at_ms = time.map(|time| time.0);
                page.failures.push(Failure { number, attempts, reason, attributes, data, failed_at_ms });
            }
        }
        Ok(page)
    }

    fn examine(&self, request: &InspectRequest, most: usize) -> Result<Examined> {
        let (id, log) = (SubscriptionId(request.subscription), Log(&self.tables));
        let most = most.min(if request.failing { FAILING_PER_PAGE } else { DEAD_LETTERS_PER_PAGE });
        let known = self.as_leader(|partition, _, end| {
            let progress = partition.progress(id)?;
            let failing = progress.failing(Offset(request.from)).map(|offset| offset.0);
            Some(match request.failing {
                true => (end.0, failing.take(most + 1).collect()),
                false => (progress.next_dead_letter(), Vec::new()),
            })
        })?;
        let (end, mut numbers): (_, Vec<u64>) = known.ok_or(Refusal::NoSubscription)?;
        if !request.numbers.is_empty() {
            numbers = request.numbers.iter().copied().filter(|number| *number >= request.from).collect();
        } else if !request.failing {
            let (failures, next) = log.dead_letters(id, request.from, most)?;
            return Ok(Examined { failures, next, end });
        }
        let (mut failures, mut bytes, mut chunk) = (Vec::new(), 0, None);
        for (index, number) in numbers.into_iter().enumerate() {
            if index == most || bytes >= limits::ANSWER_BYTES {
                return Ok(Examined { failures, next: Some(number), end });
            }
            let failed = match request.failing {
                true => self.failing(id, Offset(number), &mut chunk)?,
                false => log.dead_letter(id, number)?,
            };
            bytes += failed.as_ref().map_or(0, |failed| failed.attributes.len());
            failures.extend(failed);
        }
        Ok(Examined { failures, next: None, end })
    }

    /// `None` if the message does not fail any more. `chunk` keeps the attributes that were read last.
    fn failing(
        &self,
        id: SubscriptionId,
        offset: Offset,
        chunk: &mut Option<(Chunk, Bytes)>,
    ) -> Result<Option<Failed>> {
        let tries = self.as_leader(|partition, _, _| {
            let progress = partition.progress(id)?;
            Some((progress.failure(offset)?, progress.failed_at(offset)))
        })?;
        let Some(((attempts, reason), time)) = tries else { return Ok(None) };
        if chunk.as_ref().is_none_or(|(chunk, _)| !chunk.offsets().contains(&offset)) {
            *chunk = Log(&self.tables).attributes_around(offset)?;
        }
        let row = chunk.as_ref().and_then(|(chunk, rows)| chunk.rows(rows).find(|(own, _)| *own == offset));
        Ok(row.map(|(_, row)| {
            let attributes = Bytes::copy_from_slice(row.attributes.encoded());
            Failed { number: offset.0, attempts, reason, time, offset: Some(offset), attributes }
        }))
    }

    /// At least the bytes that giving a failing message up would copy.
    fn size_of(&self, id: SubscriptionId, offset: Offset) -> Result<usize> {
        let size = self.as_leader(|_, leader, _| leader.schedule.dispatcher(id)?.size_of(offset))?;
        Ok(size.unwrap_or(limits::DATA_BYTES))
    }

    /// `None` if the failure is gone.
    fn data_of(&self, id: SubscriptionId, failing: bool, number: u64) -> Result<Option<Bytes>> {
        let log = Log(&self.tables);
        Ok(match failing {
            true => log.messages(&[Offset(number)])?.pop().flatten().map(|message| message.into_parts().1),
            false => log.dead_letter_data(id, number)?,
        })
    }
}

fn matches(request: &InspectRequest, failed: &Failed, topic: &TopicConfig) -> bool {
    let attributes = Attributes::new(&failed.attributes);
    let owner = topic.owner(attributes);
    request.tenant.as_deref().is_none_or(|tenant| tenant == owner.tenant)
        && request.key.as_deref().is_none_or(|key| Some(key) == owner.key)
        && request.id.as_deref().is_none_or(|id| Some(id) == attributes.get("id"))
        && request.reason.as_ref().is_none_or(|reason| *reason == failed.reason)
        && request.reason_contains.as_ref().is_none_or(|part| failed.reason.contains(part))
}
