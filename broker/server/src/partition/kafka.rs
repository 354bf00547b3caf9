//! What a partition's leader does for Kafka's clients alone.

use std::{ops::ControlFlow, time::Duration};

use millrace_api::{
    Epoch, ErrorKind, Offset, ProducerId, Result, SubscriptionId, Time,
    kafka::{self, RecordSet},
    proto::{
        broker::{Order, position::At},
        kafka::{Fetched, FindTimestampResponse},
    },
};
use millrace_core::{
    partition::{Committed, Committer, GROUPS_STAY_FOR, Generation, Log},
    reader::{Among, Query, Reader, read_page, walk},
};

use super::{PartitionReplica, read::Led};

/// How far a producer's clock may be ahead of the brokers', for a search by timestamp to find its records.
const CLOCKS_DIFFER_BY: Duration = Duration::from_secs(3600);

impl PartitionReplica {
    /// Reads about `bytes` from `at` on. Blocks, unless `bytes` is 0. The caller must have confirmed the leadership.
    pub fn fetch(&self, at: At, bytes: usize) -> Result<Fetched> {
        let config = self.config()?;
        let (start, end) = self.as_leader(|partition, _, end| {
            let floor = partition.floor().min(end);
            // In a Queue nothing is left before the first message that it holds, and retention may never have run.
            let first_held = partition.held(floor..end).next().map_or(end, |run| run.start);
            (if config.topic.is_queue() { first_held } else { floor }, end)
        })?;
        let offset = match at {
            At::Offset(offset) if config.topic.is_queue() => Offset(offset).max(start),
            At::Offset(offset) => Offset(offset),
            At::Latest(_) => end,
            At::Earliest(_) | At::TimeMs(_) => start,
        };
        let mut fetched = Fetched { start: start.0, end: end.0, next: None, records: Vec::new() };
        if bytes == 0 || offset >= end {
            fetched.next = (offset <= end).then_some(offset.0);
            return Ok(fetched);
        }
        let (epoch, (tenant, key, id, r#type, since, until)) = (Epoch(u64::MAX), Default::default());
        let (limit, order) = (RecordSet::CAPACITY, Order::Oldest);
        let query = Query {
            limit,
            bytes,
            order,
            tenant,
            key,
            id,
            r#type,
            since,
            until,
            from_version: 0,
            epoch,
            up_to: epoch,
        };
        match read_page(&mut [Reader::new(Led(self), At::Offset(offset.0))], &query, &config.topic) {
            Err(error) if error.kind == ErrorKind::Gone => {}
            page => {
                let page = page?;
                fetched.next = page
                    .next
                    .first()
                    .and_then(|next| if let Some(At::Offset(next)) = next.at { Some(next) } else { None });
                (fetched.records, fetched.end) = (page.records, fetched.end.max(fetched.next.unwrap_or(0)));
            }
        }
        Ok(fetched)
    }

    /// One step of the search for the first message whose timestamp is at least `time`.
    pub async fn find_timestamp(&self, time: Time, from: Offset) -> Result<FindTimestampResponse> {
        self.raft.confirm_leadership().await?;
        let (floor, end) = self.as_leader(|partition, _, end| (partition.floor(), end))?;
        let step = || {
            // A record is stored after it was made, so the log before that time need not be read.
            let first = Log(&self.tables).first_stored_at(time - CLOCKS_DIFFER_BY, end)?.max(floor).max(from);
            let mut found = FindTimestampResponse::default();
            let next = walk(&Led(self), Among::Held, first..end, |message| {
                let timestamp = kafka::timestamp(message.attributes, message.stored_at);
                if message.is_copy || timestamp < time.0 as i64 {
                    return ControlFlow::Continue(());
                }
                (found.offset, found.timestamp_ms) = (Some(message.offset.0), timestamp);
                ControlFlow::Break(())
            })?;
            Ok(FindTimestampResponse {
                next: next.filter(|_| found.offset.is_none()).map(|next| next.0),
                ..found
            })
        };
        self.search(step).await
    }

    /// Which records of a batch it has. No append of routes before `epoch` can add to them.
    pub async fn find_stored(&self, epoch: Epoch, producer: ProducerId, sequence: u64) -> Result<RecordSet> {
        if self.config()?.routes.epoch < epoch.0 {
            return Err(ErrorKind::Unavailable.because("the partition has not heard of these routes yet"));
        }
        self.raft.confirm_leadership().await?;
        Ok(self.tables.store.read_briefly(|| Log(&self.tables).stored_records(producer, sequence)).await?.0)
    }

    /// Fails while Kafka's consumers have the subscription, since they would pass over a redriven copy.
    pub async fn check_takes_copies(&self, id: SubscriptionId) -> Result<()> {
        let has_workers = self
            .as_leader(|_, leader, _| leader.schedule.dispatcher(id).is_some_and(|own| own.has_workers()))?;
        if !has_workers && self.tables.store.read_briefly(|| Log(&self.tables).has_commit(id)).await? {
            return Err(ErrorKind::Conflict.because(
                "a classic Kafka group consumes this subscription, and is not given redriven messages: publish them \
                 again, or first start a worker that does not speak Kafka's protocol",
            ));
        }
        Ok(())
    }

    pub fn committer(
        &self,
        group: String,
        subscription: Option<(SubscriptionId, Generation)>,
    ) -> Result<Committer> {
        Ok(Committer { group, subscription, idle_before: self.cutoff(&*self.config()?, GROUPS_STAY_FOR) })
    }

    /// Where the group goes on. `None` for an undeclared group that has committed nothing here.
    pub async fn committed(&self, committer: &Committer) -> Result<Option<Committed>> {
        self.raft.confirm_leadership().await?;
        let last = self.tables.store.read_briefly(|| committer.last_commit(Log(&self.tables))).await?;
        self.as_leader(|partition, _, _| partition.committed(committer, last))?
            .ok_or_else(|| ErrorKind::Unavailable.because("the subscription's position is being set"))
    }
}
