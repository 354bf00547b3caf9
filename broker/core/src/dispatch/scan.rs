//! Reading one chunk's attributes for one subscription. It borrows nothing from the schedule, so
//! the reading and the filter run while others use that.

use std::sync::Arc;

use millrace_api::{Attributes, Offset, SubscriptionId, TenantHash, proto::admin::Delivery};

use super::{
    backlog::KeyHash,
    rules::{Rules, Unfit},
};
use crate::{
    partition::{Log, Revision},
    tables::StorageError,
};

#[derive(Debug)]
pub struct Scan {
    pub(super) rules: Arc<Rules>,
    /// An unsettled offset, which the log therefore still holds.
    pub(super) from: Offset,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    New,
    /// With where the refill is. Up to `from`, all is settled.
    Refill(Offset),
}

#[derive(Debug)]
pub struct Scanned {
    pub(super) subscription: SubscriptionId,
    pub(super) revision: Revision,
    pub(super) from: Offset,
    pub(super) purpose: Purpose,
    /// One for each offset, starting at `from`.
    pub(super) messages: Vec<Sighting>,
    pub(super) tenants: Vec<(String, TenantHash)>,
}

#[derive(Debug)]
pub(super) struct Sighting {
    /// An index into [`Scanned::tenants`].
    pub tenant: usize,
    pub key: Option<KeyHash>,
    pub priority: u8,
    /// It has at most two to this power of bytes.
    pub size: u8,
    pub unfit: Option<Unfit>,
}

impl Scan {
    /// `None` if the chunk is gone, as it is once `from` has been settled or removed.
    pub fn run(self, log: Log<'_>) -> Result<Option<Scanned>, StorageError> {
        let Self { rules, from, purpose } = self;
        let Some(chunk) = log.chunk_from(from)?.filter(|chunk| chunk.first <= from) else { return Ok(None) };
        let Some(attributes) = log.attributes(&chunk)? else { return Ok(None) };
        let (mut messages, mut tenants) = (Vec::new(), Vec::<(String, _)>::new());
        let stored_at = if rules.goes_by_time() { log.ceilings()?.correct(chunk) } else { chunk }.stored_at;
        for (offset, row) in chunk.rows(&attributes).skip((from.0 - chunk.first.0) as usize) {
            let owner = rules.topic.owner(row.attributes);
            if tenants.last().is_none_or(|(last, _)| last != owner.tenant) {
                tenants.push((owner.tenant.to_owned(), TenantHash::of(owner.tenant)));
            }
            messages.push(Sighting {
                tenant: tenants.len() - 1,
                key: (rules.delivery == Delivery::Keyed).then(|| owner.key_hash()).flatten(),
                priority: if rules.delivery == Delivery::Competing { priority(row.attributes) } else { 0 },
                size: (row.attributes.encoded().len() + row.data.len()).next_power_of_two().ilog2() as u8,
                unfit: rules.judge(offset, stored_at, row.attributes),
            });
        }
        if from.plus(messages.len() as u64) != chunk.offsets().end {
            return Err(StorageError::Damaged(format!("the chunk at {} has the wrong length", chunk.first)));
        }
        Ok(Some(Scanned {
            subscription: rules.subscription,
            revision: rules.revision,
            from,
            purpose,
            messages,
            tenants,
        }))
    }
}

fn priority(attributes: Attributes<'_>) -> u8 {
    attributes.get("priority").and_then(|text| text.parse().ok()).unwrap_or(0)
}
