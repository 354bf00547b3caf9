//! Why a message has not been handled.
//!
//! The search goes area by area, the smallest first, and through every partition in each. The partition that has the
//! message explains it. What depends on all partitions is added here: limits on leases, and whether there are workers.

use std::sync::Arc;

use millrace_api::{
    Error, Offset, PartitionId, Result, SearchCursor, TenantHash,
    proto::{
        broker::{Area, ExplainRequest, ExplainResponse, explain_request},
        v1::{Explanation, MessagePlace, MessageState},
    },
};
use tokio::time::Instant;

use super::{SCAN_FOR, Subscription};
use crate::{connection::Connection, view::SubscriptionView};

/// Workers that hold nothing and have not asked for this many seconds count as absent.
const ABSENT_AFTER: f64 = 10.0;
/// How many of a key's former partitions are followed.
const MOVES: usize = 16;

/// The message that a [`Question`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sought {
    /// The message with this `id` attribute. If several have it, one that is still to be handled is preferred.
    Id(String),
    /// The key's oldest unsettled message.
    Key(String),
    /// The message at this partition and offset.
    At(PartitionId, Offset),
}

/// What [`Subscription::why`] is asked. Make one from a [`Sought`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Question {
    pub sought: Sought,
    /// Looks only at this tenant's messages.
    pub tenant: Option<String>,
    /// Continues a search, from the cursor in an earlier answer to the same question.
    pub cursor: Option<SearchCursor>,
}

impl From<Sought> for Question {
    fn from(sought: Sought) -> Self {
        Self { sought, tenant: None, cursor: None }
    }
}

impl Subscription {
    /// Explains a message's state in this subscription, and what the message waits for.
    ///
    /// If the answer has a `cursor`, the search has not found the message yet: ask again with that cursor.
    pub async fn why(&self, question: &Question) -> Result<Explanation> {
        let (view, start) = (self.fresh_view().await?, question.cursor.unwrap_or_default());
        let (sought, areas, partitions): (_, &[Area], Vec<u32>) = match question.sought.clone() {
            Sought::Id(id) => {
                let areas = &[Area::Delayed, Area::Backlog, Area::DeadLetters, Area::Log];
                (explain_request::Sought::Id(id), areas, view.topic.partitions().collect())
            }
            Sought::Key(key) => {
                let areas = &[Area::Backlog, Area::Delayed, Area::DeadLetters, Area::Log];
                (explain_request::Sought::Key(key), areas, view.topic.partitions().collect())
            }
            Sought::At(partition, _) if !view.topic.partitions.contains_key(&partition.0) => {
                return Err(Error::invalid(format!("the topic has no partition {partition}")));
            }
            Sought::At(partition, offset) => (
                explain_request::Sought::Offset(offset.0),
                &[Area::Backlog, Area::DeadLetters, Area::Log],
                vec![partition.0],
            ),
        };
        let request =
            ExplainRequest { sought: Some(sought), tenant: question.tenant.clone(), ..Default::default() };
        let deadline = Instant::now() + SCAN_FOR;
        for (index, area) in areas.iter().enumerate().skip(start.area) {
            for &partition in &partitions {
                let mut at = SearchCursor { area: index, partition: PartitionId(partition), from: 0 };
                let mut next = match (index, at.partition).cmp(&(start.area, start.partition)) {
                    std::cmp::Ordering::Less => None,
                    std::cmp::Ordering::Equal => Some(start.from),
                    std::cmp::Ordering::Greater => Some(0),
                };
                while let Some(from) = next {
                    at.from = from;
                    if Instant::now() > deadline {
                        return Ok(unfinished(*area, at));
                    }
                    let answer = self
                        .explain(ExplainRequest { partition, area: (*area).into(), from, ..request.clone() })
                        .await?;
                    if answer.explanation.is_some() {
                        return self.complete(answer, matches!(question.sought, Sought::Key(_)), &view).await;
                    }
                    next = answer.next;
                }
            }
        }
        let cause = match view.topic.config.is_queue() {
            true => "or every subscription has settled it, after which a Queue keeps no trace",
            false => "or retention or compaction has removed it",
        };
        let detail =
            format!("the topic has no such message: it was never published or was cancelled, {cause}");
        Ok(Explanation::new(MessageState::Unknown, detail))
    }

    /// Adds what other partitions know. With `wants_oldest`, the answer is about the key's oldest message anywhere.
    async fn complete(
        &self,
        mut answer: ExplainResponse,
        wants_oldest: bool,
        view: &SubscriptionView,
    ) -> Result<Explanation> {
        if let Some(older) = self.in_former_partitions(&answer).await? {
            if wants_oldest {
                answer = older;
            } else if let Some((own, older)) = answer.explanation.as_mut().zip(older.explanation) {
                let place = older.partition.zip(older.offset);
                own.behind = place.map(|(partition, offset)| {
                    MessagePlace::new(partition, offset, older.id.unwrap_or_default())
                });
            }
        }
        let mut explanation = answer.explanation.unwrap_or_default();
        if explanation.state() == MessageState::Ready
            && let Some((state, detail)) = self.obstacle(&answer.tenant, &answer.served_by, view).await?
        {
            explanation.set_state(state);
            explanation.detail = detail;
        }
        Ok(explanation)
    }

    /// The oldest unsettled message of the key in the partitions that had it before, as far as a short search finds one.
    async fn in_former_partitions(&self, answer: &ExplainResponse) -> Result<Option<ExplainResponse>> {
        let (sought, tenant) =
            (answer.key.clone().map(explain_request::Sought::Key), Some(answer.tenant.clone()));
        let request = ExplainRequest { sought, tenant, area: Area::Backlog.into(), ..Default::default() };
        let (mut oldest, mut place) =
            (None, answer.former.filter(|_| request.sought.is_some()).map(|former| (former, 0)));
        for _ in 0..MOVES {
            let Some((partition, from)) = place else { break };
            let older = self.explain(ExplainRequest { partition, from, ..request.clone() }).await?;
            place = older.former.map(|former| (former, 0)).or(older.next.map(|next| (partition, next)));
            oldest = older.explanation.is_some().then_some(older).or(oldest);
        }
        Ok(oldest)
    }

    /// What keeps a message that is ready from the workers of `tier`.
    async fn obstacle(
        &self,
        tenant: &str,
        tier: &str,
        view: &SubscriptionView,
    ) -> Result<Option<(MessageState, String)>> {
        let most = u64::from(view.config.in_flight_per_tenant);
        if most > 0
            && self.describe(vec![TenantHash::of(tenant)]).await?.iter().any(|own| own.in_flight >= most)
        {
            let detail =
                format!("its tenant has as many messages out as limits.inFlightPerTenant allows: {most}");
            return Ok(Some((MessageState::Limited, detail)));
        }
        let workers =
            self.status().await?.workers.into_iter().find(|workers| workers.tier == tier).unwrap_or_default();
        if workers.in_flight > 0 || workers.last_asked_seconds.is_some_and(|seconds| seconds < ABSENT_AFTER) {
            return Ok(None);
        }
        let whom = if tier.is_empty() { "no worker".into() } else { format!("no worker of the tier {tier}") };
        let since =
            workers.last_asked_seconds.map(|seconds| format!(" for {seconds:.0} s")).unwrap_or_default();
        Ok(Some((MessageState::NoWorker, format!("it is ready, but {whom} has asked for messages{since}"))))
    }

    async fn explain(&self, request: ExplainRequest) -> Result<ExplainResponse> {
        let call = |to: Connection, view: Arc<SubscriptionView>| {
            let (topic, subscription, epoch) = (view.topic.id, view.id, view.topic.routes.epoch);
            let request = ExplainRequest { topic, subscription, epoch, ..request.clone() };
            async { to.broker().explain(request).await }
        };
        self.at_partition(request.partition, self.view.cluster.retry(), call).await
    }
}

fn unfinished(area: Area, at: SearchCursor) -> Explanation {
    let area = match area {
        Area::Delayed => "delayed messages",
        Area::Backlog => "backlog",
        Area::DeadLetters => "dead letters",
        Area::Log => "log",
    };
    let detail = format!("the search has reached {} in the {area} of partition {}", at.from, at.partition);
    let mut explanation = Explanation::new(MessageState::Unknown, detail);
    explanation.cursor = Some(at.to_string());
    explanation
}
