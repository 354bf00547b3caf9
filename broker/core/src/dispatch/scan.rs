//! Reading chunks' attributes for the subscriptions. A scan borrows nothing from the schedule, so the reading
//! and the filters run while others use the schedule.
//!
//! A burst usually fills whole chunks with messages that are *alike*: of one tenant, and equal in all that a filter
//! reads. A subscription that refuses them, or has plenty of them waiting, takes such a chunk in one step. Another
//! tenant's message is then found quickly, however many subscriptions there are. Where a chunk's description names its
//! one tenant, a subscription without a filter need not even read the attributes.

use std::sync::Arc;

use bytes::Bytes;
use millrace_api::{
    Attributes, EXPIRES_AT, Offset, Owner, Row, SubscriptionId, TenantHash, Time, proto::admin::Delivery,
};

use super::{
    backlog::KeyHash,
    rules::{Rules, Unfit},
};
use crate::{
    partition::{Chunk, Log, Miss, PRIORITY, Revision},
    tables::StorageError,
};

/// One chunk to read for one subscription.
#[derive(Debug)]
pub struct Scan {
    pub(super) rules: Arc<Rules>,
    /// An unsettled offset, which the log therefore still holds.
    pub(super) from: Offset,
    pub(super) purpose: Purpose,
    /// How many messages the subscription has yet to scan. A refill counts as endless.
    pub(super) behind: u64,
    /// No message from `from` up to this offset has been settled or tried. Only such messages may be taken in one step.
    pub(super) untouched_until: Offset,
    /// The tenant and priority whose further messages may be spilled unseen.
    pub(super) flooded: Option<(TenantHash, u8)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    New,
    /// Holds the refill's position. Every message between that and the scan's `from` is settled.
    Refill(Offset),
}

#[derive(Debug)]
pub struct Scanned {
    pub(super) subscription: SubscriptionId,
    pub(super) revision: Revision,
    pub(super) from: Offset,
    pub(super) end: Offset,
    pub(super) purpose: Purpose,
    pub(super) found: Found,
}

#[derive(Debug)]
pub(super) enum Found {
    Each(Sightings),
    /// The filter refuses every message of the chunk.
    Misses(Miss),
    /// Every message of the chunk matches, and belongs to the flooded lane.
    Flood {
        tenant: TenantHash,
        priority: u8,
    },
}

#[derive(Debug, Default)]
pub(super) struct Sightings {
    /// One for each offset.
    pub messages: Vec<Sighting>,
    pub tenants: Vec<(String, TenantHash)>,
}

#[derive(Debug)]
pub(super) struct Sighting {
    /// An index into [`Sightings::tenants`].
    pub tenant: usize,
    pub key: Option<KeyHash>,
    pub priority: u8,
    /// The message has at most `1 << size` bytes.
    pub size: u8,
    pub unfit: Option<Unfit>,
    pub expires_at: Option<Time>,
}

/// Carries out scans. Consecutive scans of one chunk share one read.
pub struct Scanner<'a> {
    log: Log<'a>,
    last: Option<Survey>,
}

/// A chunk's attributes, and which of them are the same in all its messages.
struct Survey {
    chunk: Chunk,
    /// Empty until `read` is called.
    attributes: Bytes,
    /// Names of attributes, each with whether all messages agree in it.
    agreement: Vec<(String, bool)>,
}

impl Scan {
    /// Whether `scans`, and the scans that follow from them, take about a millisecond at most.
    pub fn are_brief(scans: &[Self]) -> bool {
        const BUDGET: u64 = 4096;
        /// The cost of a message under a filter's expression. A message without one costs 1.
        const PER_EXPRESSION: u64 = 32;
        let cost = |scan: &Self| {
            scan.behind.saturating_mul(if scan.rules.has_expression() { PER_EXPRESSION } else { 1 })
        };
        scans.iter().map(cost).fold(0, u64::saturating_add) <= BUDGET
    }
}

impl<'a> Scanner<'a> {
    pub fn new(log: Log<'a>) -> Self {
        Self { log, last: None }
    }

    /// `None` if the chunk is gone, as it is once the scan's first message has been settled or removed.
    pub fn run(&mut self, scan: Scan) -> Result<Option<Scanned>, StorageError> {
        let (log, from) = (self.log, scan.from);
        if !self.last.as_ref().is_some_and(|survey| survey.chunk.offsets().contains(&from)) {
            let chunk = log.chunk_from(from)?.filter(|chunk| chunk.first <= from);
            self.last = chunk.map(|chunk| Survey { chunk, attributes: Bytes::new(), agreement: Vec::new() });
        }
        let Some(survey) = &mut self.last else { return Ok(None) };
        let found = match survey.by_description(&scan) {
            Some(found) => found,
            None if !survey.read(log)? => return Ok(None),
            None => match survey.as_a_whole(&scan) {
                Some(found) => found,
                None => Found::Each(survey.one_by_one(&scan, log)?),
            },
        };
        let (Rules { subscription, revision, .. }, end) = (&*scan.rules, survey.chunk.offsets().end);
        let (subscription, revision, purpose) = (*subscription, *revision, scan.purpose);
        Ok(Some(Scanned { subscription, revision, from, end, purpose, found }))
    }
}

impl Survey {
    /// Reads the attributes, unless they have been read. Returns false if the chunk is gone.
    fn read(&mut self, log: Log<'_>) -> Result<bool, StorageError> {
        if self.attributes.is_empty() {
            self.attributes = log.attributes(&self.chunk)?.unwrap_or_default();
        }
        Ok(!self.attributes.is_empty())
    }

    fn by_description(&self, Scan { rules, untouched_until, flooded, from, .. }: &Scan) -> Option<Found> {
        let (tenant, priority) =
            flooded.filter(|(tenant, priority)| (self.chunk.tenant, *priority) == (Some(*tenant), 0))?;
        let matches_all = rules.reads().is_some_and(<[_]>::is_empty)
            && rules.judge(*from, self.chunk.stored_at, Attributes::new(&[])).is_none();
        (matches_all && self.chunk.offsets().end <= *untouched_until)
            .then_some(Found::Flood { tenant, priority })
    }

    fn as_a_whole(&mut self, Scan { rules, untouched_until, flooded, .. }: &Scan) -> Option<Found> {
        let reads = rules.reads().filter(|_| self.chunk.offsets().end <= *untouched_until)?;
        if (reads.is_empty() && flooded.is_none()) || !reads.iter().all(|name| self.agrees_in(name)) {
            return None;
        }
        let (offset, first) = self.chunk.rows(&self.attributes).next()?;
        match rules.judge(offset, self.chunk.stored_at, first.attributes) {
            Some(Unfit::Missed(miss)) => Some(Found::Misses(miss)),
            Some(Unfit::FilterFailed(_) | Unfit::Expired) => None,
            None => {
                let tenant = TenantHash::of(rules.topic.owner(first.attributes).tenant);
                let priority = priority(rules, first.attributes);
                let is_flood = *flooded == Some((tenant, priority))
                    && first.attributes.get(EXPIRES_AT).is_none()
                    && self.agrees_in(EXPIRES_AT)
                    && self.agrees_in(&rules.topic.tenant_attribute)
                    && (rules.delivery != Delivery::Competing || self.agrees_in(PRIORITY));
                is_flood.then_some(Found::Flood { tenant, priority })
            }
        }
    }

    fn one_by_one(&self, Scan { rules, from, .. }: &Scan, log: Log<'_>) -> Result<Sightings, StorageError> {
        let chunk = self.chunk;
        let stored_at = if rules.goes_by_time() { log.ceilings()?.correct(chunk) } else { chunk }.stored_at;
        let rows = chunk.rows(&self.attributes).skip((from.0 - chunk.first.0) as usize);
        let sightings = Sightings::of(rows, stored_at, rules);
        if from.plus(sightings.messages.len() as u64) != chunk.offsets().end {
            return Err(StorageError::Damaged(format!("the chunk at {} has the wrong length", chunk.first)));
        }
        Ok(sightings)
    }

    /// Whether all messages have the same text in the attribute `name`, or all lack it.
    fn agrees_in(&mut self, name: &str) -> bool {
        if let Some((_, agrees)) = self.agreement.iter().find(|(known, _)| known == name) {
            return *agrees;
        }
        let agrees = {
            let mut texts = self.chunk.rows(&self.attributes).map(|(_, row)| row.attributes.get(name));
            texts.next().is_some_and(|first| texts.all(|text| text == first))
        };
        self.agreement.push((name.to_owned(), agrees));
        agrees
    }
}

impl Sightings {
    pub fn of<'a>(rows: impl Iterator<Item = (Offset, Row<'a>)>, stored_at: Time, rules: &Rules) -> Self {
        let Self { mut messages, mut tenants } = Self::default();
        for (offset, row) in rows {
            let [tenant, key, expires_at] = row.attributes.get_each([
                &rules.topic.tenant_attribute,
                &rules.topic.key_attribute,
                EXPIRES_AT,
            ]);
            let owner = Owner::new(tenant, key);
            if tenants.last().is_none_or(|(last, _)| last != owner.tenant) {
                tenants.push((owner.tenant.to_owned(), TenantHash::of(owner.tenant)));
            }
            messages.push(Sighting {
                tenant: tenants.len() - 1,
                key: (rules.delivery == Delivery::Keyed).then(|| owner.key_hash()).flatten(),
                priority: priority(rules, row.attributes),
                size: (row.attributes.encoded().len() + row.data.len()).next_power_of_two().ilog2() as u8,
                unfit: rules.judge(offset, stored_at, row.attributes),
                expires_at: expires_at.and_then(Time::from_rfc3339),
            });
        }
        Self { messages, tenants }
    }
}

/// The message's priority under `Competing` delivery, and 0 under any other.
fn priority(rules: &Rules, attributes: Attributes<'_>) -> u8 {
    let text = (rules.delivery == Delivery::Competing).then(|| attributes.get(PRIORITY)).flatten();
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}
