//! Listing a subscription's dead letters, and its failing messages.

use std::sync::Arc;

use millrace_api::{
    Message, Offset, Result, SubscriptionId, limits,
    proto::broker::{Failure, InspectRequest, InspectResponse},
};
use millrace_core::partition::{Log, Refusal};

use super::PartitionReplica;

/// A page ends after this many failures have been examined, even if none of them matched.
const LOOKED_AT_PER_PAGE: usize = 10_000;
/// A `numbers_only` page covers messages of this many times an answer's bytes, so that one call can
/// act on them in time.
const COPIED_PER_ANSWERED: usize = 16;

impl PartitionReplica {
    pub async fn inspect(self: Arc<Self>, request: InspectRequest) -> Result<InspectResponse> {
        self.raft.confirm_leadership().await?;
        self.tables.store.clone().read(move || Ok(self.page(&request))).await?
    }

    fn page(&self, request: &InspectRequest) -> Result<InspectResponse> {
        let (id, log, config) = (SubscriptionId(request.subscription), Log(&self.tables), self.config()?);
        let known = self.as_leader(|partition, _, end| {
            let progress = partition.progress(id)?;
            let failing = progress.failing(Offset(request.from)).map(|offset| offset.0);
            Some(match request.failing {
                true => (end.0, failing.take(LOOKED_AT_PER_PAGE).collect()),
                false => (progress.next_dead_letter(), Vec::new()),
            })
        })?;
        let (end, mut numbers) = known.ok_or(Refusal::NoSubscription)?;
        if !request.numbers.is_empty() {
            numbers = request.numbers.iter().copied().filter(|number| *number >= request.from).collect();
        } else if !request.failing {
            numbers = log.dead_letter_numbers(id, request.from, LOOKED_AT_PER_PAGE)?;
        }

        let cut_short = numbers.last().filter(|_| numbers.len() >= LOOKED_AT_PER_PAGE).map(|last| last + 1);
        let (mut page, mut bytes) = (InspectResponse { failures: Vec::new(), next: cut_short, end }, 0);
        for number in numbers {
            if page.failures.len() >= request.limit as usize || bytes >= limits::ANSWER_BYTES {
                page.next = Some(number);
                break;
            }
            if request.numbers_only {
                if let Some(size) = self.size_of_failure(id, request.failing, number)? {
                    bytes += size / COPIED_PER_ANSWERED;
                    page.failures.push(Failure { number, ..Failure::default() });
                }
            } else if let Some((attempts, reason, message)) = self.failure(id, request.failing, number)? {
                let owner = config.topic.owner(message.attributes());
                if request.tenant.as_deref().is_none_or(|tenant| tenant == owner.tenant)
                    && request.key.as_deref().is_none_or(|key| Some(key) == owner.key)
                {
                    bytes += message.size();
                    let (attributes, data) = message.into_parts();
                    page.failures.push(Failure { number, attempts, reason, attributes, data });
                }
            }
        }
        Ok(page)
    }

    /// The bytes that disposing of a failure would copy, which is 0 for a dead letter. `None` if the failure is gone.
    fn size_of_failure(&self, id: SubscriptionId, failing: bool, number: u64) -> Result<Option<usize>> {
        if !failing {
            return Ok(Log(&self.tables).has_dead_letter(id, number)?.then_some(0));
        }
        self.as_leader(|partition, leader, _| {
            partition.progress(id)?.failure(Offset(number))?;
            Some(leader.schedule.dispatcher(id)?.size_of(Offset(number)).unwrap_or(limits::DATA_BYTES))
        })
    }

    /// The attempt count, reason and message of a failing message or a dead letter. `None` if the failure is gone.
    fn failure(
        &self,
        id: SubscriptionId,
        failing: bool,
        number: u64,
    ) -> Result<Option<(u32, String, Message)>> {
        let log = Log(&self.tables);
        if !failing {
            return Ok(log
                .dead_letter(id, number)?
                .map(|(letter, message)| (letter.attempts, letter.reason, message)));
        }
        let tries = self.as_leader(|partition, _, _| partition.progress(id)?.failure(Offset(number)))?;
        let message = log.messages(&[Offset(number)])?.pop().flatten();
        Ok(tries.zip(message).map(|((attempts, reason), message)| (attempts, reason, message)))
    }
}
