//! Finding a message in one area of a partition, and saying where it stands with a subscription.

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use millrace_api::{
    Attributes, Epoch, Error, FailureId, Offset, Result, SubscriptionId, TenantHash, Time,
    proto::{
        admin::Delivery,
        broker::{Area, ExplainRequest, ExplainResponse, explain_request::Sought},
        v1::{Explanation, MessagePlace, MessageState},
    },
};
use millrace_core::{
    dispatch::{Finding, Rules, Sighted},
    partition::{Failed, Log, Refusal, Selection},
    reader::{Among, walk},
};
use millrace_format::tables::Key;

use super::{PartitionReplica, read::Led};

const DEAD_LETTERS_PER_CALL: usize = 10_000;

struct Search<'a> {
    replica: &'a PartitionReplica,
    rules: Arc<Rules>,
    sought: Sought,
    tenant: Option<String>,
}

/// An owned copy of a [`Sighted`], which borrows from its chunk.
struct Found {
    offset: Offset,
    stored_at: Time,
    attributes: Bytes,
    is_copy: bool,
}

impl PartitionReplica {
    pub async fn explain(&self, request: ExplainRequest) -> Result<ExplainResponse> {
        self.raft.confirm_leadership().await?;
        self.check_epoch(Epoch(request.epoch))?;
        let (area, ExplainRequest { subscription, sought, tenant, from, .. }) = (request.area(), request);
        let sought = sought.ok_or_else(|| Error::invalid("name a message"))?;
        let search =
            Search { replica: self, rules: self.rules(SubscriptionId(subscription))?, sought, tenant };
        self.search(|| match area {
            Area::Delayed => search.among_delayed(),
            Area::Backlog => search.in_log(Among::Unsettled(SubscriptionId(subscription)), Offset(from)),
            Area::DeadLetters => search.among_dead_letters(from),
            Area::Log => search.in_log(Among::Held, Offset(from)),
        })
        .await
    }

    pub(super) fn rules(&self, subscription: SubscriptionId) -> Result<Arc<Rules>> {
        let rules = self.as_leader(|_, leader, _| Some(leader.schedule.dispatcher(subscription)?.rules()))?;
        rules.ok_or_else(|| Refusal::NoSubscription.into())
    }
}

impl Search<'_> {
    fn among_delayed(&self) -> Result<ExplainResponse> {
        let mut selection = Selection { tenant: self.tenant.clone(), ..Selection::default() };
        match &self.sought {
            Sought::Id(id) => _ = selection.ids.insert(id.clone()),
            Sought::Key(key) => selection.key = Some(key.clone()),
            Sought::Offset(_) => return Ok(ExplainResponse::default()),
        }
        let found = selection.find((Key(Vec::new()), 1), |_| 0, &self.rules.topic, self.log())?;
        Ok(found.messages.first().map_or_else(ExplainResponse::default, |(slot, held)| {
            let detail = format!("it is due at {}", slot.due.rfc3339());
            self.answer(Explanation::new(MessageState::Delayed, detail), Attributes::new(&held.attributes))
        }))
    }

    fn among_dead_letters(&self, from: u64) -> Result<ExplainResponse> {
        let (letters, next) =
            self.log().dead_letters(self.rules.subscription, from, DEAD_LETTERS_PER_CALL)?;
        // A dead letter of format 1 does not know its offset, and is told by its attributes.
        let original = match self.sought {
            Sought::Offset(offset) if letters.iter().any(|letter| letter.offset.is_none()) => {
                self.at(Offset(offset))?
            }
            _ => None,
        };
        let is_sought = |letter: &Failed| match (&self.sought, letter.offset) {
            (Sought::Offset(_), None) => {
                original.as_ref().is_some_and(|found| found.attributes == letter.attributes)
            }
            (_, offset) => self.is_sought(offset.unwrap_or_default(), Attributes::new(&letter.attributes)),
        };
        let Some(Failed { number, attempts, reason, time, offset, attributes }) =
            letters.into_iter().find(is_sought)
        else {
            return Ok(ExplainResponse { next, ..ExplainResponse::default() });
        };
        let time = time.unwrap_or_default().rfc3339();
        let detail = format!("it was given up at {time}, after attempt {attempts}: {reason}");
        let mut explanation = Explanation::new(MessageState::DeadLetter, detail);
        (explanation.offset, explanation.failure_id) =
            (offset.map(|offset| offset.0), Some(self.failure_id(false, number)));
        Ok(self.answer(explanation, Attributes::new(&attributes)))
    }

    fn in_log(&self, among: Among, from: Offset) -> Result<ExplainResponse> {
        let range = match self.sought {
            Sought::Offset(offset) => Offset(offset)..Offset(offset.saturating_add(1)),
            _ => from..Offset(u64::MAX),
        };
        let is_sought = |message: Sighted<'_>| {
            self.is_sought(message.offset, message.attributes)
                && match (among, &self.sought) {
                    (_, Sought::Offset(_)) | (Among::Unsettled(_), Sought::Id(_)) => true,
                    (Among::Unsettled(_), Sought::Key(_)) => self.rules.takes(message),
                    // A settled copy may be another subscription's.
                    (Among::Held, _) => !message.is_copy,
                }
        };
        match (self.first(among, range.clone(), is_sought)?, among, &self.sought) {
            ((Some(found), _), Among::Held, Sought::Key(_)) => {
                let mut answer = self.explain(&found)?;
                let own = answer.explanation.get_or_insert_default();
                if matches!(own.state(), MessageState::Settled | MessageState::Filtered) {
                    own.detail = format!("the key has no unsettled message; of its oldest: {}", own.detail);
                }
                Ok(answer)
            }
            ((Some(found), _), ..) => self.explain(&found),
            (_, Among::Held, Sought::Offset(offset)) if self.is_gone(range.start)? => {
                let detail = "it is no longer stored: it was settled, or retention or compaction removed it";
                let mut explanation = Explanation::new(MessageState::Settled, detail);
                (explanation.partition, explanation.offset) =
                    (Some(self.replica.group().partition.0), Some(*offset));
                Ok(ExplainResponse { explanation: Some(explanation), ..ExplainResponse::default() })
            }
            ((None, next), ..) => {
                Ok(ExplainResponse { next: next.map(|offset| offset.0), ..ExplainResponse::default() })
            }
        }
    }

    fn explain(&self, found: &Found) -> Result<ExplainResponse> {
        let (id, config, message) = (self.rules.subscription, self.replica.config()?, found.sighted());
        let (before, tenant) =
            (self.before(message)?, TenantHash::of(self.rules.topic.owner(message.attributes).tenant));
        let known = self.replica.as_leader(|partition, leader, _| {
            let (dispatcher, progress) = (leader.schedule.dispatcher(id)?, partition.progress(id)?);
            let state = (config.subscriptions.get(&id)?, progress);
            let finding = dispatcher.explain(message, before.is_some(), state, self.replica.now());
            Some((finding, dispatcher.served_by(tenant).to_owned(), progress.failure(found.offset).is_some()))
        })?;
        let (Finding { state, detail, former }, served_by, has_failed) =
            known.ok_or(Refusal::NoSubscription)?;
        let mut explanation = Explanation::new(state, detail);
        explanation.offset = Some(found.offset.0);
        explanation.failure_id = has_failed.then(|| self.failure_id(true, found.offset.0));
        explanation.behind = before.filter(|_| state == MessageState::BehindKey).map(|before| {
            let id = before.sighted().attributes.get("id").unwrap_or_default();
            MessagePlace::new(self.replica.group().partition.0, before.offset.0, id.into())
        });
        let former = former.map(|partition| partition.0);
        Ok(ExplainResponse { served_by, former, ..self.answer(explanation, message.attributes) })
    }

    /// The oldest unsettled message that must go out before `message`. The search is bounded, so it may miss one that
    /// lies deep in the backlog. `message` is then reported as merely waiting for its turn.
    fn before(&self, message: Sighted<'_>) -> Result<Option<Found>> {
        let (Rules { subscription, delivery, topic, .. }, mut from) = (&*self.rules, Offset(0));
        let owner = topic.owner(message.attributes);
        match (delivery, owner.key_hash()) {
            (Delivery::Competing, _) | (Delivery::Keyed, None) => return Ok(None),
            (Delivery::Keyed, Some(key)) => {
                let head = self
                    .replica
                    .as_leader(|_, leader, _| leader.schedule.dispatcher(*subscription)?.head_of_key(key));
                from = head?.unwrap_or(from);
            }
            (Delivery::Exclusive | Delivery::Partitioned, _) => {}
        }
        let goes_first = |other: Sighted<'_>| {
            (delivery.follows_log() || topic.owner(other.attributes) == owner) && self.rules.takes(other)
        };
        Ok(self.first(Among::Unsettled(*subscription), from..message.offset, goes_first)?.0)
    }

    /// The first message that is `wanted`, or else where to go on.
    fn first(
        &self,
        among: Among,
        range: std::ops::Range<Offset>,
        wanted: impl Fn(Sighted<'_>) -> bool,
    ) -> Result<(Option<Found>, Option<Offset>)> {
        let mut found = None;
        let next = walk(&Led(self.replica), among, range, |message| {
            let Sighted { offset, stored_at, attributes, is_copy } = message;
            if !wanted(message) {
                return ControlFlow::Continue(());
            }
            found = Some(Found {
                offset,
                stored_at,
                attributes: Bytes::copy_from_slice(attributes.encoded()),
                is_copy,
            });
            ControlFlow::Break(())
        })?;
        Ok((found, next))
    }

    fn at(&self, offset: Offset) -> Result<Option<Found>> {
        Ok(self.first(Among::Held, offset..Offset(offset.0.saturating_add(1)), |_| true)?.0)
    }

    /// Whether the partition once had a message at `offset`, and has it no longer.
    fn is_gone(&self, offset: Offset) -> Result<bool> {
        let first = self.replica.config()?.first_offset;
        self.replica.as_leader(|partition, _, end| {
            (first..end).contains(&offset) && partition.held(offset..offset.plus(1)).next().is_none()
        })
    }

    fn is_sought(&self, offset: Offset, attributes: Attributes<'_>) -> bool {
        let owner = || self.rules.topic.owner(attributes);
        let is_named = match &self.sought {
            Sought::Id(id) => attributes.get("id") == Some(id),
            Sought::Key(key) => owner().key == Some(key),
            Sought::Offset(sought) => offset.0 == *sought,
        };
        is_named && self.tenant.as_deref().is_none_or(|tenant| tenant == owner().tenant)
    }

    fn answer(&self, mut explanation: Explanation, attributes: Attributes<'_>) -> ExplainResponse {
        let owner = self.rules.topic.owner(attributes);
        explanation.partition = Some(self.replica.group().partition.0);
        explanation.id = attributes.get("id").map(Into::into);
        let (tenant, key) = (owner.tenant.into(), owner.key.map(Into::into));
        ExplainResponse { explanation: Some(explanation), tenant, key, ..ExplainResponse::default() }
    }

    fn failure_id(&self, failing: bool, number: u64) -> String {
        FailureId { failing, partition: self.replica.group().partition, number }.to_string()
    }

    fn log(&self) -> Log<'_> {
        Log(&self.replica.tables)
    }
}

impl Found {
    fn sighted(&self) -> Sighted<'_> {
        let Self { offset, stored_at, is_copy, .. } = *self;
        Sighted { offset, stored_at, attributes: Attributes::new(&self.attributes), is_copy }
    }
}
