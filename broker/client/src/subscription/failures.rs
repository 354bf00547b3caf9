//! Dead letters and failing messages: listing them, and what a person can do with them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use millrace_api::{
    Attributes, Batch, ErrorKind, FailureId, Message, PartitionId, Result, Time, limits,
    proto::{
        broker::{DisposeRequest, Failure as Record, InspectRequest, InspectResponse, RedriveRequest},
        v1::FailureFilter,
    },
};
use tokio::time::Instant;

use super::{SCAN_FOR, Subscription};
use crate::{
    connection::Connection, old_brokers::too_old, read::check_limit, retry::unknown_outcome,
    view::SubscriptionView,
};

/// A dead letter, or a message that has failed and will be tried again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// Names the failure in a [`Selection`]. It is not the message's `id` attribute.
    pub id: FailureId,
    pub attempts: u32,
    /// Why the last attempt failed.
    pub reason: String,
    pub message: Message,
    /// When the message last failed, or became a dead letter. A failing message has no such time if it failed before
    /// the upgrade from release 0.1 was finalized.
    pub failed_at: Option<Time>,
}

/// Which page of dead letters or failing messages to list.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListOptions {
    /// The most messages in the page, from 1 to 10,000. Default: 100.
    pub limit: u32,
    /// The cursor of the previous page.
    pub cursor: Option<FailureId>,
    /// Lists only this tenant's messages.
    pub tenant: Option<String>,
    /// Lists only the messages with this key.
    pub key: Option<String>,
    /// Lists only the messages whose last failure had exactly this reason.
    pub reason: Option<String>,
    /// Lists only the messages whose last failure's reason contains this text.
    pub reason_contains: Option<String>,
    /// Lists only the messages with this `id` attribute.
    pub id: Option<String>,
}

impl ListOptions {
    /// Replaces `tenant`, `key`, `reason`, `reason_contains` and `id` with those of `filter`.
    pub fn matching(self, filter: FailureFilter) -> Self {
        let FailureFilter { tenant, key, reason, reason_contains, id, .. } = filter;
        Self { tenant, key, reason, reason_contains, id, ..self }
    }

    pub(super) fn request(&self, failing: bool) -> InspectRequest {
        let Self { tenant, key, reason, reason_contains, id, .. } = self.clone();
        InspectRequest { failing, tenant, key, reason, reason_contains, id, ..Default::default() }
    }
}

impl Default for ListOptions {
    fn default() -> Self {
        Self {
            limit: 100,
            cursor: None,
            tenant: None,
            key: None,
            reason: None,
            reason_contains: None,
            id: None,
        }
    }
}

/// One page of dead letters or failing messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failures {
    pub messages: Vec<Failure>,
    /// Where the next page begins. `None` on the last page. When the list is filtered, an earlier page may be short or
    /// empty.
    pub cursor: Option<FailureId>,
}

/// Which dead letters or failing messages to act on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Selection {
    /// All that exist when the call begins.
    All,
    /// The failures with these ids, up to 10,000. An id whose failure is gone is passed over and not counted.
    Ids(Vec<FailureId>),
    /// Like `All`, but only the failures that match every field which the filter sets.
    Matching(FailureFilter),
}

#[derive(Clone, Copy, PartialEq)]
enum Act {
    Redrive,
    Purge,
    GiveUp,
}

impl Subscription {
    /// Lists dead letters, partition by partition, oldest first.
    pub async fn dead_letters(&self, options: &ListOptions) -> Result<Failures> {
        self.list(false, options).await
    }

    /// Lists the messages that have failed and will be tried again.
    pub async fn failing(&self, options: &ListOptions) -> Result<Failures> {
        self.list(true, options).await
    }

    /// Delivers dead letters again, from attempt 1, each behind the other messages of its key. Returns how many.
    pub async fn redrive(&self, selection: &Selection) -> Result<u64> {
        self.act_on(selection, Act::Redrive).await
    }

    /// Deletes dead letters, and returns how many.
    pub async fn purge(&self, selection: &Selection) -> Result<u64> {
        self.act_on(selection, Act::Purge).await
    }

    /// Turns failing messages into dead letters, and returns how many. A message that a worker holds becomes a dead
    /// letter only if that attempt fails too.
    pub async fn dead_letter(&self, selection: &Selection) -> Result<u64> {
        self.act_on(selection, Act::GiveUp).await
    }

    async fn list(&self, failing: bool, options: &ListOptions) -> Result<Failures> {
        check_limit(options.limit)?;
        let start = options
            .cursor
            .unwrap_or(FailureId { failing, partition: PartitionId(0), number: 0 })
            .of_kind(failing)?;
        let (view, mut messages, mut bytes) = (self.fresh_view().await?, Vec::new(), 0);
        let mut deadline = None;
        for partition in view.topic.partitions().filter(|partition| *partition >= start.partition.0) {
            let id = |number| FailureId { failing, partition: PartitionId(partition), number };
            let mut next = Some(if partition == start.partition.0 { start.number } else { 0 });
            while let Some(from) = next {
                if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + SCAN_FOR)
                    && options.request(failing).narrows()
                {
                    return Ok(Failures { messages, cursor: Some(id(from)) });
                }
                // Once the page is full, this only finds out whether there is another.
                let limit =
                    if bytes < limits::ANSWER_BYTES { options.limit - messages.len() as u32 } else { 0 };
                let page = self
                    .inspect(InspectRequest { partition, from, limit, ..options.request(failing) })
                    .await?;
                if limit == 0 && page.next.is_some() {
                    return Ok(Failures { messages, cursor: page.next.map(id) });
                }
                for Record { number, attempts, reason, attributes, data, failed_at_ms } in page.failures {
                    let (message, _) = Message::received(attributes, data);
                    bytes += message.size();
                    messages.push(Failure {
                        id: id(number),
                        attempts,
                        reason,
                        message,
                        failed_at: failed_at_ms.map(Time),
                    });
                }
                next = page.next;
            }
        }
        Ok(Failures { messages, cursor: None })
    }

    async fn act_on(&self, selection: &Selection, act: Act) -> Result<u64> {
        let mut begun = false;
        let count = self.act_on_pages(selection, act, &mut begun).await;
        count.map_err(|error| {
            if begun {
                unknown_outcome(error, "some of the messages were dealt with: repeat the call")
            } else {
                error
            }
        })
    }

    /// Sets `begun` once something has been changed.
    async fn act_on_pages(&self, selection: &Selection, act: Act, begun: &mut bool) -> Result<u64> {
        let (view, failing) = (self.fresh_view().await?, act == Act::GiveUp);
        let filter =
            if let Selection::Matching(filter) = selection { filter.clone() } else { Default::default() };
        let narrowed = ListOptions::default().matching(filter).request(failing);
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        match selection {
            Selection::All | Selection::Matching(_) => {
                partitions.extend(view.topic.partitions().map(|partition| (partition, Vec::new())))
            }
            Selection::Ids(ids) if ids.len() > limits::REQUEST_MESSAGES => {
                return Err(ErrorKind::TooLarge
                    .because(format!("the request is over the limit of {} ids", limits::REQUEST_MESSAGES)));
            }
            Selection::Ids(ids) => {
                for id in ids {
                    partitions.entry(id.of_kind(failing)?.partition.0).or_default().push(id.number);
                }
            }
        }
        partitions.retain(|partition, _| view.topic.partitions.contains_key(partition));
        let mut count = 0;
        for (partition, mut numbers) in partitions {
            numbers.sort_unstable();
            numbers.dedup();
            let (limit, numbers_only) = (1000, act != Act::Redrive);
            let request = InspectRequest { partition, numbers, limit, numbers_only, ..narrowed.clone() };
            // A redriven message may be back before the last has gone, and is not taken again.
            let (mut next, mut end) = (Some(0), u64::MAX);
            while let Some(from) = next.filter(|from| *from < end) {
                let mut page = self.inspect(InspectRequest { from, ..request.clone() }).await?;
                (next, end) = (page.next, end.min(page.end));
                page.failures.retain(|failure| failure.number < end);
                if act == Act::Redrive {
                    self.copy_back(partition, &page.failures, begun).await?;
                }
                count += self
                    .dispose(partition, failing, page.failures.iter().map(|failure| failure.number).collect())
                    .await?;
                *begun |= count > 0;
            }
        }
        Ok(count)
    }

    async fn inspect(&self, request: InspectRequest) -> Result<InspectResponse> {
        let call = |to: Connection, view: Arc<SubscriptionView>| {
            let request = InspectRequest { topic: view.topic.id, subscription: view.id, ..request.clone() };
            async { to.broker().inspect(request).await }
        };
        let page = self.at_partition(request.partition, self.view.cluster.retry(), call).await?;
        let InspectRequest { reason, reason_contains, id, numbers_only, .. } = &request;
        let is_new = [reason, reason_contains, id].into_iter().any(Option::is_some)
            || (*numbers_only && request.narrows());
        match is_new && !page.understood && !page.failures.is_empty() {
            true => Err(too_old("choosing failures in that way")),
            false => Ok(page),
        }
    }

    async fn dispose(&self, partition: u32, failing: bool, numbers: Vec<u64>) -> Result<u64> {
        if numbers.is_empty() {
            return Ok(0);
        }
        let (cluster, numbers, maybe_done) = (&self.view.cluster, &numbers, &AtomicBool::new(false));
        let dispose = |view: Arc<SubscriptionView>| async move {
            let request = DisposeRequest {
                topic: view.topic.id,
                partition,
                subscription: view.id,
                failing,
                numbers: numbers.clone(),
            };
            let call = |to: Connection| async { to.broker().dispose(request).await };
            view.topic.call_leader(cluster, partition, call).await.inspect_err(|error| {
                _ = maybe_done.fetch_or(error.kind == ErrorKind::UnknownOutcome, Relaxed)
            })
        };
        let answer = self.view.run(cluster.retry().of_write(), dispose).await?;
        let (count, listed) = (answer.map_or(0, |answer| answer.count), numbers.len() as u64);
        // The last try does not count what an earlier one has done.
        match (maybe_done.load(Relaxed) && count < listed, failing) {
            (false, _) => Ok(count),
            // They were all there when they were listed, and are all gone now.
            (true, false) => Ok(listed),
            (true, true) => Err(ErrorKind::UnknownOutcome.because(
                "a leader changed, so it is not known how many messages were given up: list the dead letters",
            )),
        }
    }

    /// Appends each dead letter to the partition that its key has now. A copy goes to another partition only after the
    /// first has turned it away.
    async fn copy_back(&self, source: u32, letters: &[Record], begun: &mut bool) -> Result<()> {
        let (mut left, mut retry) = (Vec::from_iter(letters), self.view.cluster.retry());
        loop {
            let view = self.view.current().await?;
            let mut targets = BTreeMap::<_, Vec<_>>::new();
            for letter in left.drain(..) {
                let owner = view.topic.config.routed_as(Attributes::new(&letter.attributes));
                let target = match view.topic.routes.by_client {
                    true => view.topic.routes.route_again(owner, PartitionId(source), letter.number),
                    false => view.topic.routes.route(owner, letter.number),
                };
                targets.entry(target).or_default().push(letter);
            }
            for (target, letters) in targets {
                match target {
                    Some(target)
                        if self.copy(source, target.0, view.topic.routes.epoch, &letters).await? =>
                    {
                        *begun = true
                    }
                    _ => left.extend(letters),
                }
            }
            if left.is_empty() {
                return Ok(());
            }
            left.sort_by_key(|letter| letter.number);
            self.view.invalidate();
            retry.after(ErrorKind::Moved.because("the topic's routes are changing")).await?;
        }
    }

    /// Returns whether `partition` took the copies.
    async fn copy(&self, source: u32, partition: u32, epoch: u64, letters: &[&Record]) -> Result<bool> {
        let cluster = &self.view.cluster;
        let message = |letter: &&Record| Message::from_stored(letter.attributes.clone(), letter.data.clone());
        let batch: &Batch = &letters.iter().map(message).collect::<Vec<_>>().iter().collect();
        let copy = |view: Arc<SubscriptionView>| async move {
            let Batch { attributes, data } = batch.clone();
            let numbers = letters.iter().map(|letter| letter.number).collect();
            let (topic, subscription) = (view.topic.id, view.id);
            let request =
                RedriveRequest { topic, partition, subscription, epoch, source, numbers, attributes, data };
            let call = |to: Connection| async { to.broker().redrive(request).await };
            view.topic.call_leader(cluster, partition, call).await
        };
        Ok(self.view.run(cluster.retry().of_write(), copy).await?.is_some_and(|answer| !answer.turned_away))
    }
}
