//! Visiting the attributes of a partition's messages, with a bounded amount of work in each call.

use std::ops::{ControlFlow, Range};

use millrace_api::{Offset, Result, SubscriptionId};

use super::{Source, State};
use crate::{
    dispatch::Sighted,
    partition::{Chunk, Refusal},
};

/// What a search has done in one call, counted in messages looked at.
#[derive(Default)]
pub(super) struct Effort(u64);

impl Effort {
    /// The effort that one call may spend, which takes about 20 ms.
    const PER_CALL: u64 = 1 << 18;
    const PER_CHUNK: u64 = 64;
    const BYTES_PER_UNIT: usize = 256;

    pub fn spend_on(&mut self, chunk: &Chunk) {
        self.0 += Self::PER_CHUNK + u64::from(chunk.count);
    }

    pub fn spend_on_bytes(&mut self, bytes: usize) {
        self.0 += (bytes / Self::BYTES_PER_UNIT) as u64;
    }

    pub fn is_spent(&self) -> bool {
        self.0 >= Self::PER_CALL
    }
}

/// Which of the log's messages to look at.
#[derive(Clone, Copy, Debug)]
pub enum Among {
    Held,
    Unsettled(SubscriptionId),
}

/// Shows `visit` the messages of `range` in order, until it breaks off or the call's effort is spent. Returns
/// the offset at which to go on, or `None` at the end.
pub fn walk(
    source: &impl Source,
    among: Among,
    mut range: Range<Offset>,
    mut visit: impl FnMut(Sighted<'_>) -> ControlFlow<()>,
) -> Result<Option<Offset>> {
    let (log, mut effort) = (source.log(), Effort::default());
    let ceilings = log.ceilings()?;
    range.end = range.end.min(source.look(|now| now.end)?);
    while let Some(first) = among.runs(source, range.clone(), 1)?.pop().map(|run| run.start) {
        if effort.is_spent() {
            return Ok(Some(first));
        }
        let Some((chunk, attributes)) = log.attributes_around(first)? else {
            // The chunk has been deleted or thinned meanwhile.
            effort.0 += Effort::PER_CHUNK;
            continue;
        };
        effort.spend_on(&chunk);
        effort.spend_on_bytes(attributes.len());
        range.start = chunk.offsets().end.min(range.end);
        let mut offsets = among
            .runs(source, first..range.start, usize::MAX)?
            .into_iter()
            .flat_map(|run| run.start.0..run.end.0)
            .peekable();
        let (stored_at, is_copy) =
            (ceilings.correct(chunk).stored_at, source.look(|now| now.partition.is_copy(first))?);
        for (offset, row) in
            chunk.rows(&attributes).filter(|(offset, _)| offsets.next_if_eq(&offset.0).is_some())
        {
            if visit(Sighted { offset, stored_at, attributes: row.attributes, is_copy }).is_break() {
                return Ok(Some(offset.plus(1)));
            }
        }
    }
    Ok(None)
}

impl Among {
    fn runs(self, source: &impl Source, range: Range<Offset>, most: usize) -> Result<Vec<Range<Offset>>> {
        let runs = source.look(|State { partition, .. }| match self {
            _ if range.is_empty() => Some(Vec::new()),
            Self::Held => Some(partition.held(range).take(most).collect()),
            Self::Unsettled(id) => Some(partition.progress(id)?.unsettled(range).take(most).collect()),
        })?;
        runs.ok_or_else(|| Refusal::NoSubscription.into())
    }
}
