//! Reading without a subscription: the partitions' logs, merged by the time at which their messages were stored.
//!
//! A key that has moved has messages in several partitions, whose clocks may differ. So a read goes epoch by epoch:
//! it holds back what was stored after [`Query::up_to`], and the client raises that once no partition has older
//! messages left.

use std::ops::Range;

use millrace_api::{
    Batch, Epoch, ErrorKind, Message, Offset, Owner, PartitionId, Result, Time, limits,
    proto::{
        admin::{TopicConfig, TopicType},
        broker::{Position, ReadResponse, Record, position::At},
    },
};
use millrace_probes::RarePath;

use crate::{
    partition::{Chunk, Log, Partition, Refusal, detach},
    tables::StorageError,
};

/// A page ends after this many chunks, even if none of their messages was wanted.
const CHUNKS_PER_PAGE: usize = 16_384;

/// A partition that goes on changing while it is read.
pub trait Source {
    fn id(&self) -> PartitionId;

    fn log(&self) -> Log<'_>;

    /// Calls `look` with the current state, which cannot change during the call. Fails if this node no longer leads.
    fn look<T>(&self, look: impl FnOnce(State<'_>) -> T) -> Result<T>;
}

pub struct State<'a> {
    pub partition: &'a Partition,
    /// The offset after the last readable message.
    pub end: Offset,
    /// See [`Partition::unmissed_after_removing`].
    pub unmissed: &'a Range<Offset>,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub limit: usize,
    pub tenant: Option<String>,
    pub key: Option<String>,
    /// The first version to read. Applies only with `key`, in entity streams.
    pub from_version: u64,
    /// The epoch of the caller's routes.
    pub epoch: Epoch,
    /// Messages that were stored in a later epoch are held back.
    pub up_to: Epoch,
}

/// A read's place in one partition.
pub struct Reader<S> {
    source: S,
    at: At,
    /// The chunk that holds the next message.
    chunk: Option<Chunk>,
    /// The epoch of the next message, if it is later than [`Query::up_to`].
    held_back: Option<Epoch>,
}

/// Merges the next messages of all `readers`, oldest first, and moves each reader past those that it gave.
pub fn read_page<S: Source>(
    readers: &mut [Reader<S>],
    query: &Query,
    topic: &TopicConfig,
) -> Result<ReadResponse> {
    readers.iter_mut().try_for_each(|reader| reader.find_chunk(query, topic))?;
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
        reader.find_chunk(query, topic)?;
    }
    let position = |reader: &Reader<S>| Position { partition: reader.source.id().0, at: Some(reader.at) };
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

impl Partition {
    /// Fails if a caller whose routes are of `epoch` may not know all of the topic's partitions.
    pub fn check_epoch(&self, epoch: Epoch) -> Result<()> {
        match self.config().ok_or(Refusal::NotConfigured)?.routes.epoch > epoch.0 {
            true => Err(ErrorKind::Moved.because("the topic's routes have changed")),
            false => Ok(()),
        }
    }

    /// The last range of removed offsets that held nothing for readers, such as a redrive's copies, once retention has
    /// removed everything below `before`. A cursor within the range has missed nothing. Call this before the removal,
    /// which destroys the evidence, and pass the previous result as `earlier`.
    pub fn unmissed_after_removing(&self, before: Offset, earlier: &Range<Offset>) -> Range<Offset> {
        let (floor, before) = (self.floor(), before.min(self.end()));
        if before <= floor {
            return earlier.clone();
        }
        let start = if floor <= earlier.end { earlier.start.min(floor) } else { floor };
        self.end_of_readable(floor..before).unwrap_or(start)..before
    }
}

impl<S: Source> Reader<S> {
    pub fn new(source: S, at: At) -> Self {
        Self { source, at, chunk: None, held_back: None }
    }

    /// Moves on to the next message that the log holds.
    fn find_chunk(&mut self, query: &Query, topic: &TopicConfig) -> Result<()> {
        let log = self.source.log();
        let (floor, unmissed, end) =
            self.source.look(|now| (now.partition.floor(), now.unmissed.clone(), now.end))?;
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
        if from < floor && topic.r#type() == TopicType::Stream {
            return Err(ErrorKind::Gone.because("retention has removed messages that the cursor had not reached: read from earliest or latest"));
        }
        let (held, epoch) = self.source.look(|State { partition, .. }| {
            let held = partition.held(from..end).next();
            (held.clone(), held.map(|run| partition.markers().epoch_at(run.start)))
        })?;
        self.source.look(|now| now.partition.check_epoch(query.epoch))??;
        self.held_back = epoch.filter(|epoch| *epoch > query.up_to);
        self.held_back.inspect(|_| RarePath::ReaderHeldBack.reached());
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

    /// Reads one entity's messages through its key's index. Leaves `chunk` set only if more messages follow.
    fn read_entity(&mut self, owner: Owner<'_>, page: &mut Page<'_>) -> Result<()> {
        let (log, At::Offset(from)) = (self.source.log(), self.at) else { return Ok(()) };
        let end = self.source.look(|now| now.end)?;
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
                self.source.id().0,
                offset,
                log.messages(&[offset])?.pop().flatten().ok_or_else(missing)?,
            );
        }
        (self.at, self.chunk, self.held_back) = (At::Offset(from.max(end.0)), None, None);
        Ok(())
    }

    fn read_chunk(&mut self, chunk: Chunk, page: &mut Page<'_>) -> Result<()> {
        let log = self.source.log();
        let At::Offset(from) = self.at else { return Ok(()) };
        let end = chunk.offsets().end;
        let (copy, held): (_, Vec<_>) = self.source.look(|State { partition, .. }| {
            (partition.is_copy(chunk.first), partition.held(Offset(from)..end).collect())
        })?;
        self.at = At::Offset(end.0);
        if copy {
            return Ok(());
        }
        // The chunk has been deleted or thinned since it was found, so `find_chunk` must look it up again.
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
            page.push(self.source.id().0, offset, if is_sparse { detach(message) } else { message });
        }
        Ok(())
    }
}
