//! Reading without a subscription: the partitions' logs, merged by the time at which their messages were stored.
//!
//! A key that has moved has messages in several partitions, whose clocks may differ. So a read goes epoch by epoch:
//! it holds back what was stored after [`Query::up_to`], and the client raises that once no partition has older
//! messages left.

mod newest;
mod page;
mod walk;

use std::ops::Range;

use millrace_api::{
    Batch, Epoch, ErrorKind, Offset, Owner, PartitionId, Result, Time,
    proto::{
        admin::{TopicConfig, TopicType},
        broker::{Order, Position, ReadResponse, position::At},
    },
};
use millrace_probes::RarePath;
use page::Page;
pub use page::Query;
pub use walk::{Among, walk};

use crate::{
    partition::{Ceilings, Chunk, Log, Partition, Refusal, Stored, detach},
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

/// A read's place in one partition.
pub struct Reader<S> {
    source: S,
    at: At,
    /// The offsets whose times the query allows.
    window: Range<Offset>,
    /// The chunk that holds the next message.
    chunk: Option<Chunk>,
    /// The epoch of the next message, if it is later than [`Query::up_to`].
    held_back: Option<Epoch>,
    /// Loaded with the first chunk.
    ceilings: Option<Ceilings>,
}

/// Merges the next messages of all `readers` in the query's order, and moves each reader past those that it gave.
pub fn read_page<S: Source>(
    readers: &mut [Reader<S>],
    query: &Query,
    topic: &TopicConfig,
) -> Result<ReadResponse> {
    readers.iter_mut().try_for_each(|reader| reader.find_window(query))?;
    let mut page = Page::new(query, topic);
    match query.order {
        Order::Oldest => read_oldest(readers, &mut page)?,
        Order::Newest => newest::read(readers, &mut page)?,
        Order::Exact => readers.iter_mut().try_for_each(|reader| reader.read_one(&mut page))?,
    }
    let position = |reader: &Reader<S>| Position { partition: reader.source.id().0, at: Some(reader.at) };
    let times = readers.iter().filter_map(|reader| Some(reader.chunk?.stored_at.0));
    Ok(ReadResponse {
        records: page.records,
        next: readers.iter().map(position).collect(),
        caught_up: readers.iter().all(|reader| reader.chunk.is_none()),
        held_back: readers.iter().filter_map(|reader| reader.held_back).min().map(|epoch| epoch.0),
        remaining: Some(readers.iter().map(|reader| reader.remaining(query.order)).sum()),
        left_until_ms: times.max().unwrap_or_default(),
    })
}

fn read_oldest<S: Source>(readers: &mut [Reader<S>], page: &mut Page<'_>) -> Result<()> {
    let (query, topic) = (page.query, page.topic);
    readers.iter_mut().try_for_each(|reader| reader.find_chunk(query, topic))?;
    if let Some(owner) = query.entity(topic).filter(|_| !query.is_search()) {
        return readers.iter_mut().try_for_each(|reader| reader.read_entity(owner, page));
    }
    for _ in 0..CHUNKS_PER_PAGE {
        let oldest = readers
            .iter_mut()
            .filter_map(|reader| Some((reader.chunk?, reader)))
            .min_by_key(|(chunk, _)| chunk.stored_at);
        let Some((chunk, reader)) = oldest.filter(|_| !page.is_done()) else { break };
        let (from, end) = (reader.offset(), chunk.offsets().end);
        reader.at = At::Offset(reader.take(chunk, from..end, page)?.unwrap_or(end).0);
        reader.find_chunk(query, topic)?;
    }
    Ok(())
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
        Self { source, at, window: Range::default(), chunk: None, held_back: None, ceilings: None }
    }

    /// The reader's offset, or 0 until its position has been resolved to one.
    fn offset(&self) -> Offset {
        if let At::Offset(offset) = self.at { Offset(offset) } else { Offset(0) }
    }

    fn remaining(&self, order: Order) -> u64 {
        match order {
            _ if self.chunk.is_none() && self.held_back.is_none() => 0,
            Order::Newest => self.offset().0.saturating_sub(self.window.start.0),
            Order::Oldest | Order::Exact => self.window.end.0.saturating_sub(self.offset().0),
        }
    }

    fn find_window(&mut self, query: &Query) -> Result<()> {
        let (log, (floor, end)) =
            (self.source.log(), self.source.look(|now| (now.partition.floor(), now.end))?);
        let first = |time: Option<Time>, or| time.map_or(Ok(or), |time| log.first_stored_at(time, end));
        self.window = first(query.since, floor)?.max(floor)..first(query.until, end)?;
        Ok(())
    }

    /// The chunk that holds `offset` or else the next one, with its time corrected.
    fn chunk_from(&mut self, offset: Offset) -> Result<Option<Chunk>> {
        let log = self.source.log();
        let ceilings = match &mut self.ceilings {
            Some(ceilings) => ceilings,
            unloaded => unloaded.insert(log.ceilings()?),
        };
        Ok(log.chunk_from(offset)?.map(|chunk| ceilings.correct(chunk)))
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
        let end = query.until.map_or(end, |_| self.window.end);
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
            .map(|run| self.chunk_from(run.start))
            .transpose()?
            .flatten()
            .filter(|chunk| chunk.first < end);
        self.at = At::Offset(held.map_or(end.max(from), |run| run.start).0);
        Ok(())
    }

    /// Reads one entity's messages through its key's index. Leaves `chunk` set only if more messages follow.
    fn read_entity(&mut self, owner: Owner<'_>, page: &mut Page<'_>) -> Result<()> {
        let (log, from, end) = (self.source.log(), self.offset(), self.window.end);
        let room = page.query.limit - page.records.len();
        for offset in log.offsets_of(owner, from, page.query.from_version, room + 1)? {
            if offset >= end {
                break;
            }
            if page.is_full() {
                (self.at, self.chunk) = (At::Offset(offset.0), log.chunk_from(offset)?);
                return Ok(());
            }
            let missing = || StorageError::Damaged(format!("the message at {offset} is missing"));
            page.push(self.source.id(), offset, log.stored(&[offset])?.pop().flatten().ok_or_else(missing)?);
        }
        (self.at, self.chunk, self.held_back) = (At::Offset(from.max(end).0), None, None);
        Ok(())
    }

    fn read_one(&mut self, page: &mut Page<'_>) -> Result<()> {
        let offset = self.offset();
        if self.window.contains(&offset) {
            // A second try finds a chunk that was thinned during the first.
            for _ in 0..2 {
                let Some(chunk) = self.chunk_from(offset)? else { break };
                if self.take(chunk, offset..offset.plus(1), page)?.is_none() {
                    break;
                }
            }
            self.at = At::Offset(offset.0 + 1);
        }
        Ok(())
    }

    /// Adds the wanted messages that `chunk` has within `range`, in the query's order. Returns the first
    /// offset that was left out: because the page is full, or because the chunk was deleted or thinned
    /// meanwhile and must be looked up again.
    fn take(&self, chunk: Chunk, range: Range<Offset>, page: &mut Page<'_>) -> Result<Option<Offset>> {
        let (log, query) = (self.source.log(), page.query);
        let (is_copy, held): (_, Vec<_>) = self.source.look(|State { partition, .. }| {
            (partition.is_copy(chunk.first), partition.held(range.clone()).collect())
        })?;
        page.effort.spend_on(&chunk);
        if is_copy && query.order != Order::Exact {
            return Ok(None);
        }
        let Some(attributes) = log.attributes(&chunk)? else {
            return Ok(Some(if query.order == Order::Newest {
                Offset(range.end.0 - 1)
            } else {
                range.start
            }));
        };
        page.effort.spend_on_bytes(attributes.len());
        let mut wanted = Vec::from_iter(chunk.rows(&attributes).filter(|(offset, row)| {
            held.iter().any(|run| run.contains(offset)) && query.selects(page.topic, row.attributes)
        }));
        if query.order == Order::Newest {
            wanted.reverse();
        }
        let Some(&(first, _)) = wanted.first() else { return Ok(None) };
        let Some(data) = log.data(&chunk)? else { return Ok(Some(first)) };
        let is_sparse = 2 * wanted.len() < chunk.count as usize;
        let batch = Batch { attributes: attributes.clone(), data };
        for (offset, row) in wanted {
            if page.is_full() {
                return Ok(Some(offset));
            }
            let damaged = || StorageError::Damaged(format!("the chunk at {} is too short", chunk.first));
            let message = batch.message(&row).ok_or_else(damaged)?;
            let message = if is_sparse { detach(message) } else { message };
            page.push(self.source.id(), offset, Stored { message, at: chunk.stored_at });
        }
        Ok(None)
    }
}
