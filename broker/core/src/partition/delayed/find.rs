//! Finding delayed messages by id, key or tenant, a page at a time.

use std::collections::BTreeSet;

use millrace_api::{TenantHash, limits, proto::admin::TopicConfig};

use super::{Held, Slot, rows};
use crate::{
    partition::Log,
    tables::{Key, StorageError, Table},
};

/// Selects the delayed messages that match every field which is set.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub tenant: Option<String>,
    pub key: Option<String>,
    /// The events' own ids. Empty selects any id.
    pub ids: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Found {
    pub messages: Vec<(Slot, Held)>,
    /// The row at which the next page begins, if there may be more.
    pub next: Option<Key>,
}

impl Selection {
    /// Up to `limit` messages from the row `from` on, which is empty for the first page. Each tenant's
    /// messages come in the order in which they fall due. The page also ends once their `size` adds up to
    /// `limits::ANSWER_BYTES`.
    pub fn find(
        &self,
        (from, limit): (Key, usize),
        size: fn(&Held) -> u64,
        topic: &TopicConfig,
        log: Log<'_>,
    ) -> Result<Found, StorageError> {
        let mut keys = Vec::new();
        for prefix in self.prefixes() {
            if keys.len() <= limit && (prefix >= from || from.0.starts_with(&prefix.0)) {
                log.0.scan(Table::State, &prefix, (&prefix).max(&from), &mut |key, _| {
                    keys.push(Key(key.to_vec()));
                    Ok(rows::go_on_if(keys.len() <= limit))
                })?;
            }
        }
        let (mut found, mut bytes) = (Found::default(), 0);
        for (index, key) in keys.into_iter().enumerate() {
            if index == limit || bytes >= limits::ANSWER_BYTES as u64 {
                found.next = Some(key);
                break;
            }
            let message = log.held(&[Slot::at_end_of(&key.0)?])?.pop_first();
            if let Some((slot, held)) = message.filter(|(_, held)| self.has(held, topic)) {
                bytes += size(&held);
                found.messages.push((slot, held));
            }
        }
        Ok(found)
    }

    /// The prefixes of the rows to scan: an index by id or by key if one applies, or else the messages themselves.
    fn prefixes(&self) -> BTreeSet<Key> {
        let indexes = match &self.key {
            _ if !self.ids.is_empty() => self.ids.iter().map(|id| rows::by_id(id)).collect(),
            Some(key) => vec![rows::by_key(key)],
            None => vec![rows::messages()],
        };
        let tenant = self.tenant.as_deref().map(TenantHash::of);
        indexes
            .into_iter()
            .map(|index| tenant.iter().fold(index, |index, tenant| index.number(tenant.0)))
            .collect()
    }

    fn has(&self, held: &Held, topic: &TopicConfig) -> bool {
        let owner = held.owner(topic);
        self.tenant.as_deref().is_none_or(|tenant| tenant == owner.tenant)
            && self.key.as_deref().is_none_or(|key| Some(key) == owner.key)
    }
}
