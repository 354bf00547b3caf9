//! A topic's delayed messages: listing and cancelling them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use millrace_api::{
    DelayedCursor, Error, ErrorKind, Message, PartitionId, Result, TIMES, Time, limits,
    proto::broker::{CancelDelayedRequest, DelayedSelection, ListDelayedRequest, Record},
};
use parking_lot::Mutex;

use crate::{Topic, connection::Connection, read::check_limit, retry::unknown_outcome, view::TopicView};

const PARTITIONS_AT_ONCE: usize = 32;

/// A message that is stored, and is not due yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delayed {
    /// When the message is due.
    pub deliver_at: Time,
    pub message: Message,
}

/// Which page [`Topic::delayed`] returns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DelayedOptions {
    /// The most messages in the page, from 1 to 10,000. Default: 100.
    pub limit: u32,
    /// The cursor of the previous page, which must have had the same `tenant` and `key`.
    pub cursor: Option<DelayedCursor>,
    /// Lists only this tenant's messages.
    pub tenant: Option<String>,
    /// Lists only the messages with this key.
    pub key: Option<String>,
}

impl Default for DelayedOptions {
    fn default() -> Self {
        Self { limit: 100, cursor: None, tenant: None, key: None }
    }
}

/// One page of a topic's delayed messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DelayedPage {
    pub messages: Vec<Delayed>,
    /// Where the next page begins. `None` on the last page.
    pub cursor: Option<DelayedCursor>,
}

/// Which delayed messages to cancel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Cancel {
    /// The messages whose `id` attribute is one of these, of which there may be up to 10,000.
    Ids(Vec<String>),
    /// The messages with this key.
    Key(String),
    /// Every delayed message.
    All,
}

impl Topic {
    /// Lists delayed messages, ordered by partition, then by tenant, then by the time at which they are due.
    pub async fn delayed(&self, options: &DelayedOptions) -> Result<DelayedPage> {
        check_limit(options.limit)?;
        self.view.invalidate();
        self.view.run(self.view.cluster.retry(), |view| self.list_delayed(view, options)).await
    }

    /// Cancels delayed messages of `tenant`, or of every tenant if that is `None`, and returns how many.
    ///
    /// A message that is counted is never delivered. One that is not counted was no longer waiting. After
    /// [`ErrorKind::UnknownOutcome`], repeat the call.
    pub async fn cancel(&self, which: &Cancel, tenant: Option<&str>) -> Result<u64> {
        let mut selection = DelayedSelection { tenant: tenant.map(Into::into), ..Default::default() };
        match which {
            // An empty list would select all.
            Cancel::Ids(ids) if ids.is_empty() => return self.view.current().await.map(|_| 0),
            Cancel::Ids(ids)
                if ids.len() > limits::REQUEST_MESSAGES
                    || ids.iter().map(String::len).sum::<usize>() > limits::ANSWER_BYTES =>
            {
                return Err(ErrorKind::TooLarge.because(format!(
                    "the request is over the limit of {} ids or 2 MiB",
                    limits::REQUEST_MESSAGES
                )));
            }
            Cancel::Ids(ids) => selection.ids.clone_from(ids),
            Cancel::Key(key) if key.is_empty() => return Err(Error::invalid("the key is empty")),
            Cancel::Key(key) => selection.key = Some(key.clone()),
            Cancel::All => {}
        }
        let id = uuid::Uuid::new_v4().as_u64_pair().1;
        let request = &CancelDelayedRequest { id, selection: Some(selection), ..Default::default() };
        // By partition: the count so far, and where its next page begins, which is `None` once it is done.
        let progress = &Mutex::new(BTreeMap::new());
        let cancel = |view: Arc<TopicView>| async move {
            let partitions = Vec::from_iter(view.partitions().filter(|_| view.format >= TIMES.format));
            let each =
                stream::iter(partitions).map(|partition| self.cancel_in(&view, partition, request, progress));
            // Every partition is tried, so that one which is down keeps no other's message from being cancelled.
            let outcomes: Vec<_> = each.buffer_unordered(PARTITIONS_AT_ONCE).collect().await;
            outcomes
                .into_iter()
                .filter_map(Result::err)
                .max_by_key(|error| error.kind == ErrorKind::UnknownOutcome)
                .map_or(Ok(()), Err)
        };
        self.view.invalidate();
        let outcome = self.view.run(self.view.cluster.retry().of_write(), cancel).await;
        let count = progress.lock().values().map(|(count, _)| count).sum();
        let is_unfinished = progress.lock().values().any(|(_, next)| next.is_some());
        if outcome.is_ok() && is_unfinished {
            let cause = "a partition was removed during the call, and what it had cancelled is not counted";
            return Err(ErrorKind::UnknownOutcome.because(format!("{count} or more were cancelled: {cause}")));
        }
        outcome.map(|()| count).map_err(|error| match count {
            0 => error,
            _ => {
                unknown_outcome(error, &format!("{count} were cancelled, and more may wait: repeat the call"))
            }
        })
    }

    async fn cancel_in(
        &self,
        view: &TopicView,
        partition: u32,
        request: &CancelDelayedRequest,
        progress: &Mutex<BTreeMap<u32, (u64, Option<Bytes>)>>,
    ) -> Result<()> {
        let mut next = progress.lock().entry(partition).or_insert((0, Some(Bytes::new()))).1.clone();
        while let Some(from) = next {
            let request = CancelDelayedRequest {
                topic: view.id,
                partition,
                epoch: view.routes.epoch,
                from,
                ..request.clone()
            };
            let call = |to: Connection| async { to.broker().cancel_delayed(request).await };
            let answer = self.view.cluster.call(view.leader(partition), Duration::ZERO, call).await?;
            progress.lock().insert(partition, (answer.count, answer.next.clone()));
            next = answer.next;
        }
        Ok(())
    }

    async fn list_delayed(&self, view: Arc<TopicView>, options: &DelayedOptions) -> Result<DelayedPage> {
        let start = options.cursor.clone().unwrap_or_default();
        let selection =
            DelayedSelection { tenant: options.tenant.clone(), key: options.key.clone(), ids: Vec::new() };
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for partition in view
            .partitions()
            .filter(|partition| view.format >= TIMES.format && *partition >= start.partition.0)
        {
            let mut next =
                Some(if partition == start.partition.0 { start.from.clone().into() } else { Bytes::new() });
            while let Some(from) = next {
                // Once the page is full, this only finds out whether there is another.
                let limit =
                    if bytes < limits::ANSWER_BYTES { options.limit - messages.len() as u32 } else { 0 };
                let (topic, epoch, selection) = (view.id, view.routes.epoch, Some(selection.clone()));
                let request = ListDelayedRequest { topic, partition, epoch, selection, from, limit };
                let call = |to: Connection| async { to.broker().list_delayed(request).await };
                let page = self.view.cluster.call(view.leader(partition), Duration::ZERO, call).await?;
                if let Some(from) = page.next.as_ref().filter(|_| limit == 0) {
                    return Ok(DelayedPage {
                        messages,
                        cursor: Some(DelayedCursor {
                            partition: PartitionId(partition),
                            from: from.to_vec(),
                        }),
                    });
                }
                for Record { attributes, data, .. } in page.records {
                    let (message, _) = Message::received(attributes, data);
                    bytes += message.size();
                    messages.push(Delayed {
                        deliver_at: message.attributes().times().deliver_at.unwrap_or_default(),
                        message,
                    });
                }
                next = page.next;
            }
        }
        Ok(DelayedPage { messages, cursor: None })
    }
}
