//! Reading without a subscription: the partitions' logs, merged by the time at which they were stored.

use std::{sync::Arc, time::Duration};

use millrace_api::{
    Batch, Epoch, ErrorKind, Message, Offset, Owner, Result, Time, limits,
    proto::{
        admin::{TopicConfig, TopicType},
        broker::{Position, ReadResponse, Record, position::At},
    },
};
use millrace_core::{
    partition::{Chunk, Log, detach},
    tables::StorageError,
};

use super::PartitionReplica;

/// A page ends after this many chunks, even if none of their messages was wanted.
const CHUNKS_PER_PAGE: usize = 16_384;

#[derive(Clone, Debug)]
pub struct Query {
    pub limit: usize,
    pub wait: Duration,
    pub tenant: Option<String>,
    pub key: Option<String>,
    /// With `key`, in entity streams.
    pub from_version: u64,
    /// That of the caller's routes.
    pub epoch: Epoch,
    /// Messages that were stored in a later epoch are held back.
    pub up_to: Epoch,
}

struct Reader {
    replica: Arc<PartitionReplica>,
    at: At,
    /// The chunk that holds the next message.
    chunk: Option<Chunk>,
    /// The epoch of the next message, if that is too late.
    held_back: Option<Epoch>,
}

pub async fn read(from: Vec<(Arc<PartitionReplica>, At)>, query: Query) -> Result<ReadResponse> {
    let Some((first, _)) = from.first() else {
        return Ok(ReadResponse { caught_up: true, ..Default::default() });
    };
    let (news, config) = (first.news().clone(), first.config()?);
    let store = first.tables.store.clone();
    for (replica, _) in &from {
        replica.raft.confirm_recent_leadership().await?;
    }
    let limit = query.limit;
    let deadline = tokio::time::Instant::now() + query.wait;
    let mut readers: Vec<_> =
        from.into_iter().map(|(replica, at)| Reader { replica, at, chunk: None, held_back: None }).collect();
    loop {
        let changed = news.notified();
        let (query, config) = (query.clone(), config.clone());
        let page;
        (page, readers) =
            store.read(move || Ok((read_page(&mut readers, &query, &config.topic), readers))).await?;
        let page = page?;
        if !page.records.is_empty()
            || limit == 0
            || page.held_back.is_some()
            || tokio::time::Instant::now() >= deadline
            || (page.caught_up && tokio::time::timeout_at(deadline, changed).await.is_err())
        {
            return Ok(page);
        }
    }
}

fn read_page(readers: &mut [Reader], query: &Query, topic: &TopicConfig) -> Result<ReadResponse> {
    readers.iter_mut().try_for_each(|reader| reader.find_chunk(query))?;
    let mut page = Page { query, topic, records: Vec::new(), bytes: 0 };
    if let Some(key) = query.key.as_deref().filter(|_| topic.entity_streams) {
        let owner = Owner { tenant: query.tenant.as_deref().unwrap_or_default(), key: Some(key) };
        readers.iter_mut().try_for_each(|reader| reader.read_entity(owner, &mut page))?;
    }
    for _ in (0..CHUNKS_PER_PAGE).filter(|_| !topic.entity_streams || query.key.is_none()) {
        let oldest = readers
            .iter_mut()
            .filter_map(|reader| Some((reader.chunk?, reader)))
            .min_by_key(|(chunk, _)| chunk.stored_at);
        let Some((chunk, reader)) = oldest.filter(|_| !page.is_full()) else { break };
        reader.read_chunk(chunk, &mut page)?;
        reader.find_chunk(query)?;
    }
    let position =
        |reader: &Reader| Position { partition: reader.replica.group().partition.0, at: Some(reader.at) };
    Ok(ReadResponse {
        records: page.records,
        next: readers.iter().map(position).collect(),
        caught_up: readers.iter().all(|reader| reader.chunk.is_none()),
        held_back: readers.iter().filter_map(|reader| reader.held_back).min().map(|epoch| epoch.0),
    })
}

struct Page<'a> {
    query: &'a Query,
    topic: &'a TopicConfig,
    records: Vec<Record>,
    bytes: usize,
}

impl Page<'_> {
    fn push(&mut self, partition: u32, offset: Offset, message: Message) {
        self.bytes += message.size();
        let (attributes, data) = message.into_parts();
        self.records.push(Record { partition, offset: offset.0, attributes, data, ..Default::default() });
    }

    fn is_full(&self) -> bool {
        self.records.len() >= self.query.limit || self.bytes >= limits::ANSWER_BYTES
    }
}

impl PartitionReplica {
    /// Looks at what retention is about to remove, since afterwards nothing tells a message from a redrive's
    /// copy or a gap. A reader that is behind only those has missed nothing.
    pub(super) fn note_removal(&self, before: Offset) -> Result<()> {
        self.as_leader(|partition, leader, _| {
            let (floor, before) = (partition.floor(), before.min(partition.end()));
            if floor < before {
                let earlier = &leader.unmissed;
                let start = if floor <= earlier.end { earlier.start.min(floor) } else { floor };
                leader.unmissed = partition.end_of_readable(floor..before).unwrap_or(start)..before;
            }
        })
    }
}

impl Reader {
    /// Moves on to the next message that the log holds.
    fn find_chunk(&mut self, query: &Query) -> Result<()> {
        let log = Log(&self.replica.tables);
        let (floor, unmissed, end) = self
            .replica
            .as_leader(|partition, leader, end| (partition.floor(), leader.unmissed.clone(), end))?;
        let from = match self.at {
            At::Offset(offset) if unmissed.start.0 <= offset && floor <= unmissed.end => {
                floor.max(Offset(offset))
            }
            At::Offset(offset) => Offset(offset),
            At::TimeMs(time) => log.first_stored_at(Time(time), end)?.max(floor),
            At::Latest(_) => end,
            At::Earliest(_) => floor,
        };
        // A Queue's readers expect gaps.
        if from < floor && self.replica.config()?.topic.r#type() == TopicType::Stream {
            return Err(ErrorKind::Gone.because("retention has removed messages that the cursor had not reached: read from earliest or latest"));
        }
        let (held, epoch) = self.replica.as_leader(|partition, _, _| {
            let held = partition.held(from..end).next();
            (held.clone(), held.map(|run| partition.markers().epoch_at(run.start)))
        })?;
        self.replica.check_epoch(query.epoch)?;
        self.held_back = epoch.filter(|epoch| *epoch > query.up_to);
        self.chunk = held
            .as_ref()
            .filter(|_| self.held_back.is_none())
            .map(|run| log.chunk_from(run.start))
            .transpose()?
            .flatten()
            .filter(|chunk| chunk.first < end);
        self.at = At::Offset(held.map_or(end.max(from), |run| run.start).0);
        Ok(())
    }

    /// Goes by the key's index. It leaves `chunk` set only if there is more.
    fn read_entity(&mut self, owner: Owner<'_>, page: &mut Page<'_>) -> Result<()> {
        let (log, At::Offset(from)) = (Log(&self.replica.tables), self.at) else { return Ok(()) };
        let end = self.replica.as_leader(|_, _, end| end)?;
        let room = page.query.limit - page.records.len();
        for offset in log.offsets_of(owner, Offset(from), page.query.from_version, room + 1)? {
            if offset >= end {
                break;
            }
            if page.is_full() {
                (self.at, self.chunk) = (At::Offset(offset.0), log.chunk_from(offset)?);
                return Ok(());
            }
            let missing = || StorageError::Damaged(format!("the message at {offset} is missing"));
            page.push(
                self.replica.group().partition.0,
                offset,
                log.messages(&[offset])?.pop().flatten().ok_or_else(missing)?,
            );
        }
        (self.at, self.chunk, self.held_back) = (At::Offset(from.max(end.0)), None, None);
        Ok(())
    }

    fn read_chunk(&mut self, chunk: Chunk, page: &mut Page<'_>) -> Result<()> {
        let log = Log(&self.replica.tables);
        let At::Offset(from) = self.at else { return Ok(()) };
        let end = chunk.offsets().end;
        let (copy, held): (_, Vec<_>) = self.replica.as_leader(|partition, _, _| {
            (partition.is_copy(chunk.first), partition.held(Offset(from)..end).collect())
        })?;
        self.at = At::Offset(end.0);
        if copy {
            return Ok(());
        }
        // It has been deleted or thinned since it was found, and is looked for again.
        let Some(attributes) = log.attributes(&chunk)? else {
            self.at = At::Offset(from);
            return Ok(());
        };
        let mut batch = None;
        for (offset, row) in chunk.rows(&attributes) {
            let owner = page.topic.owner(row.attributes);
            let wanted = held.iter().any(|run| run.contains(&offset))
                && page.query.tenant.as_deref().is_none_or(|tenant| tenant == owner.tenant)
                && page.query.key.as_deref().is_none_or(|key| Some(key) == owner.key);
            if !wanted {
                continue;
            }
            if page.is_full() {
                self.at = At::Offset(offset.0);
                break;
            }
            let batch = match &batch {
                Some(batch) => batch,
                None => match log.data(&chunk)? {
                    Some(data) => batch.insert(Batch { attributes: attributes.clone(), data }),
                    None => {
                        self.at = At::Offset(offset.0);
                        break;
                    }
                },
            };
            let damaged = || StorageError::Damaged(format!("the chunk at {} is too short", chunk.first));
            let message = batch.message(&row).ok_or_else(damaged)?;
            let is_sparse = page.query.tenant.is_some() || page.query.key.is_some() || held.len() > 1;
            page.push(
                self.replica.group().partition.0,
                offset,
                if is_sparse { detach(message) } else { message },
            );
        }
        Ok(())
    }
}
