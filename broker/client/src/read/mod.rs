//! Reading a topic without a subscription.
//!
//! A reader goes epoch by epoch: it reads nothing that was stored after a change of routes until it has read
//! all from before, in every partition. So each key's messages come in order, wherever the key has been.

mod newest;

use std::{str::FromStr, sync::Arc, time::Duration};

use futures::{FutureExt, future::select_all};
use millrace_api::{
    Cursor, Epoch, Error, ErrorKind, Message, Offset, Owner, PartitionId, Result, Start, Time, TopicId,
    duration, excerpt, limits,
    proto::{
        admin::TopicType,
        broker::{Order, Position, ReadRequest, ReadResponse, Record, position::At},
    },
    routes,
};
use tokio::time::Instant;

use crate::{Topic, old_brokers::too_old, view::TopicView};

/// Where a read begins. Parses from `earliest`, `latest`, an RFC 3339 time, a relative time such as `-15m`, or a
/// cursor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadFrom {
    /// At one end of the log, or at a time.
    Start(Start),
    /// Where an earlier [`Page`] ended.
    Cursor(Cursor),
}

impl FromStr for ReadFrom {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Start::normalize(text).parse().map(Self::Start).or_else(|_| text.parse().map(Self::Cursor)).map_err(
            |_| {
                Error::invalid(format!(
                    "{:?} is not earliest, latest, an RFC 3339 time, a relative one such as -15m, or a cursor",
                    excerpt(text)
                ))
            },
        )
    }
}

impl ReadFrom {
    /// Fails for a cursor of any topic but this one and those that it was restored from.
    fn in_topic(&self, view: &TopicView) -> Result<Self> {
        match self {
            Self::Start(_) => Ok(self.clone()),
            Self::Cursor(cursor) => cursor.in_topic(TopicId(view.id), &view.origins).map(Self::Cursor),
        }
    }
}

/// Which messages [`Topic::read`] returns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReadOptions {
    /// Default: the earliest message.
    pub from: ReadFrom,
    /// The most messages in the page, from 1 to 10,000. Default: 100.
    pub limit: u32,
    /// How long to wait for a first message, up to 5 minutes. Default: not at all.
    pub wait: Duration,
    /// Reads only this tenant's messages.
    pub tenant: Option<String>,
    /// Reads only the messages with this key. If the topic has `entityStreams` and no `tenant` is given, the key is
    /// that of the unnamed tenant.
    pub key: Option<String>,
    /// The first version of `key` to read. Needs a topic with `entityStreams`.
    pub from_version: Option<u64>,
    /// Reads only the messages with this `id` attribute. A search by `id` or `type` looks at a bounded number of
    /// messages in each call, so a page may be empty without being the last.
    pub id: Option<String>,
    /// Reads only the messages with this `type` attribute.
    pub r#type: Option<String>,
    /// Reads only the messages that were stored before this time.
    pub until: Option<Time>,
    /// Goes from the newest message back to `from`, and never waits.
    pub newest_first: bool,
    /// Reads only the message at this partition and offset.
    pub only: Option<(PartitionId, Offset)>,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            from: ReadFrom::Start(Start::Earliest),
            limit: 100,
            wait: Duration::ZERO,
            tenant: None,
            key: None,
            from_version: None,
            id: None,
            r#type: None,
            until: None,
            newest_first: false,
            only: None,
        }
    }
}

/// The messages of one [`Topic::read`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    pub messages: Vec<Stored>,
    /// Where the next page begins.
    pub cursor: Cursor,
    /// Whether the read has reached the end of every partition.
    pub caught_up: bool,
    /// About how many messages have yet to be looked at.
    pub remaining: u64,
}

/// A message that was read from a topic, with its place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    pub partition: PartitionId,
    pub offset: Offset,
    /// The message's version within its key, if the topic has `entityStreams`.
    pub version: Option<u64>,
    pub message: Message,
    /// When the message was stored. `None` from a broker of release 0.1.
    pub stored_at: Option<Time>,
}

impl From<Record> for Stored {
    fn from(Record { partition, offset, attributes, data, stored_at_ms, .. }: Record) -> Self {
        let ((message, version), stored_at) =
            (Message::received(attributes, data), (stored_at_ms > 0).then_some(Time(stored_at_ms)));
        Self { partition: PartitionId(partition), offset: Offset(offset), version, message, stored_at }
    }
}

impl Topic {
    /// Reads one page of messages without a subscription, so nothing is leased or settled.
    ///
    /// Each key's messages come in order. To go on, pass the page's cursor as [`ReadFrom::Cursor`].
    pub async fn read(&self, options: &ReadOptions) -> Result<Page> {
        check_limit(options.limit)?;
        let deadline = Instant::now() + options.wait.min(limits::WAIT);
        let view = self.view.current().await?;
        if options.from_version.is_some() {
            crate::topic::needs_entity_streams(&view.config, "fromVersion")?;
            options.key.as_ref().ok_or_else(|| Error::invalid("fromVersion needs a key"))?;
        }
        let (retry, mut options) = (|| self.view.cluster.retry(), options.clone());
        if let Some(place) = options.only {
            return self.view.run(retry(), |view| self.read_one(view, &options, place)).await;
        } else if matches!(&options.from, ReadFrom::Cursor(cursor) if cursor.back_to.is_some() != options.newest_first)
        {
            return Err(Error::invalid("the cursor belongs to a read in the other order"));
        } else if options.newest_first {
            return self.view.run(retry(), |view| self.read_newest(view, &options)).await;
        }
        loop {
            let mut page = self.view.run(retry(), |view| self.read_now(view, &options)).await?;
            if page.messages.is_empty() && page.caught_up && Instant::now() < deadline {
                let next =
                    self.view.run(retry(), |view| self.read_next(view, &options, page.clone(), deadline));
                let Some(next) = self.view.cluster.waits_ended.run_until_cancelled(next).await else {
                    return Ok(page);
                };
                page = next?;
            }
            if !page.messages.is_empty() || Instant::now() >= deadline {
                return Ok(page);
            }
            // From offsets, so that `latest` does not move.
            options.from = ReadFrom::Cursor(page.cursor);
        }
    }

    async fn read_one(
        &self,
        view: Arc<TopicView>,
        options: &ReadOptions,
        (partition, offset): (PartitionId, Offset),
    ) -> Result<Page> {
        let from = ReadFrom::Start(Start::Earliest);
        let mut page = Page::begin(&view, &from)?;
        if view.partitions.contains_key(&partition.0) {
            let mut request = request(&view, &[], &from, Epoch(0), options);
            request.set_order(Order::Exact);
            request.from.push(Position { partition: partition.0, at: Some(At::Offset(offset.0)) });
            page.add(self.read_at(view.leader(partition.0), request).await?);
        } else if !view.has_outlived(partition.0) {
            return Err(Error::invalid(format!("the topic has no partition {partition}")));
        }
        Ok(page)
    }

    /// Reads on through the epochs, for as long as the page has room.
    async fn read_now(&self, view: Arc<TopicView>, options: &ReadOptions) -> Result<Page> {
        let mut from = options.from.in_topic(&view)?;
        let mut page = Page::begin(&view, &from)?;
        loop {
            let held_back = match self.read_epoch(&view, &from, options, &mut page).await {
                // Without a cursor there is nothing to miss, so the page begins again.
                Err(error) if error.kind == ErrorKind::Gone && matches!(options.from, ReadFrom::Start(_)) => {
                    return Err(
                        ErrorKind::Moved.because("retention removes messages faster than they are read")
                    );
                }
                held_back => held_back?,
            };
            if !page.caught_up {
                return Ok(page);
            }
            page.cursor.epoch = Epoch(held_back.unwrap_or(view.routes.epoch));
            if held_back.is_none() {
                return Ok(page);
            }
            from = ReadFrom::Cursor(page.cursor.clone());
        }
    }

    /// Asks the leaders one by one, each for what the page still has room for.
    /// Gives the earliest epoch of which a message was held back.
    async fn read_epoch(
        &self,
        view: &TopicView,
        from: &ReadFrom,
        options: &ReadOptions,
        page: &mut Page,
    ) -> Result<Option<u64>> {
        let mut held_back = Vec::new();
        page.remaining = 0;
        let mut leaders = view.by_leader(partitions(view, options));
        fastrand::shuffle(&mut leaders);
        for (leader, partitions) in leaders {
            let bytes: usize = page.messages.iter().map(|stored| stored.message.size()).sum();
            let limit =
                if bytes < limits::ANSWER_BYTES / 2 { options.limit - page.messages.len() as u32 } else { 0 };
            let request =
                ReadRequest { limit, ..request(view, &partitions, from, page.cursor.epoch, options) };
            let response = self.read_at(leader, request).await?;
            held_back.extend(response.held_back);
            page.add(response);
        }
        Ok(held_back.into_iter().min())
    }

    /// Waits at every leader, and takes the first answer.
    async fn read_next(
        &self,
        view: Arc<TopicView>,
        options: &ReadOptions,
        mut page: Page,
        deadline: Instant,
    ) -> Result<Page> {
        if (view.id, view.routes.epoch) != (page.cursor.topic.0, page.cursor.epoch.0) {
            page.caught_up = false;
            return Ok(page);
        }
        let from = ReadFrom::Cursor(page.cursor.clone());
        let wait_ms = duration::millis(deadline.saturating_duration_since(Instant::now()));
        let mut calls = Vec::new();
        for (leader, partitions) in view.by_leader(self::partitions(&view, options)) {
            calls.push(
                self.read_at(
                    leader,
                    ReadRequest { wait_ms, ..request(&view, &partitions, &from, page.cursor.epoch, options) },
                )
                .boxed(),
            );
        }

        if !calls.is_empty() {
            page.add(select_all(calls).await.0?);
        }
        Ok(page)
    }

    async fn read_at(&self, leader: &str, request: ReadRequest) -> Result<ReadResponse> {
        let wait = Duration::from_millis(request.wait_ms);
        let ReadRequest { id, r#type, until_ms, .. } = &request;
        let is_new =
            id.is_some() || r#type.is_some() || until_ms.is_some() || request.order() != Order::Oldest;
        let response =
            self.view.cluster.call(leader, wait, |to| async { to.broker().read(request).await }).await?;
        if is_new && response.remaining.is_none() { Err(too_old("searching a topic")) } else { Ok(response) }
    }
}

impl Page {
    fn begin(view: &TopicView, from: &ReadFrom) -> Result<Self> {
        let epoch = match from {
            ReadFrom::Start(_) => Epoch(0),
            ReadFrom::Cursor(Cursor { back_to: Some(_), .. }) => Epoch(0),
            ReadFrom::Cursor(cursor) if cursor.epoch.0 > view.routes.epoch => {
                return Err(ErrorKind::Moved.because("the broker's catalog is behind"));
            }
            ReadFrom::Cursor(cursor) => {
                let missed = |(id, end): (&u32, &u64)| {
                    cursor.next.get(&PartitionId(*id)).is_none_or(|next| next.0 < *end)
                };
                if view.config.r#type() == TopicType::Stream && view.ended.iter().any(missed) {
                    return Err(ErrorKind::Gone.because(
                        "retention has removed messages that the cursor had not reached: read from earliest or latest",
                    ));
                }
                cursor.epoch
            }
        };
        let next = view.ended.iter().map(|(id, end)| (PartitionId(*id), Offset(*end))).collect();
        Ok(Self {
            messages: Vec::new(),
            cursor: Cursor { topic: TopicId(view.id), epoch, next, back_to: None },
            caught_up: true,
            remaining: 0,
        })
    }

    fn add(&mut self, response: ReadResponse) {
        self.caught_up &= response.caught_up;
        self.remaining += response.remaining.unwrap_or(0);
        for position in response.next {
            if let Some(At::Offset(offset)) = position.at {
                self.cursor.next.insert(PartitionId(position.partition), Offset(offset));
            }
        }
        self.messages.extend(response.records.into_iter().map(Stored::from));
    }
}

/// Fails unless a page may have `limit` entries.
pub(crate) fn check_limit(limit: u32) -> Result<()> {
    match limit as usize {
        1..=limits::REQUEST_MESSAGES => Ok(()),
        _ => Err(Error::invalid(format!("limit must be from 1 to {}", limits::REQUEST_MESSAGES))),
    }
}

/// The partitions to read. An entity's messages are all in one partition, so reading it needs no other leader.
fn partitions(view: &TopicView, options: &ReadOptions) -> Vec<u32> {
    let owner = Owner { tenant: options.tenant.as_deref().unwrap_or_default(), key: options.key.as_deref() };
    match view.routes.route(owner, 0).filter(|_| view.config.entity_streams && owner.key.is_some()) {
        Some(own) => vec![own.0],
        None => view.partitions().collect(),
    }
}

/// Whether the routes lead any message that `options` select to `partition`. While routes change, that goes
/// by the old ones.
fn may_take(view: &TopicView, options: &ReadOptions, partition: u32) -> bool {
    let Some(tenant) = options.tenant.as_deref().filter(|_| !view.routes.by_client) else { return true };
    let set = view.routes.set_of(tenant);
    let owner = Owner { tenant, key: options.key.as_deref() };
    match owner.key_hash() {
        Some(hash) => routes::pick(set, hash) == Some(PartitionId(partition)),
        None => set.contains(&partition),
    }
}

fn request(
    view: &TopicView,
    partitions: &[u32],
    from: &ReadFrom,
    up_to: Epoch,
    options: &ReadOptions,
) -> ReadRequest {
    let at = |partition: u32| match from {
        ReadFrom::Start(Start::Earliest) => At::Earliest(true),
        ReadFrom::Start(Start::Latest) => At::Latest(true),
        ReadFrom::Start(Start::At(time)) => At::TimeMs(time.0),
        // All that is unread was stored under these routes, so nothing here is for this reader, whatever
        // retention has removed.
        ReadFrom::Cursor(cursor)
            if cursor.epoch.0 == view.routes.epoch && !may_take(view, options, partition) =>
        {
            At::Latest(true)
        }
        ReadFrom::Cursor(cursor) => {
            At::Offset(cursor.next.get(&PartitionId(partition)).map_or(0, |offset| offset.0))
        }
    };
    ReadRequest {
        topic: view.id,
        from: partitions.iter().map(|&partition| Position { partition, at: Some(at(partition)) }).collect(),
        limit: options.limit,
        wait_ms: 0,
        tenant: options.tenant.clone(),
        key: options.key.clone(),
        from_version: options.from_version.unwrap_or(0),
        epoch: view.routes.epoch,
        up_to_epoch: up_to.0,
        id: options.id.clone(),
        r#type: options.r#type.clone(),
        until_ms: options.until.map(|time| time.0),
        order: Order::Oldest.into(),
        since_ms: 0,
    }
}
