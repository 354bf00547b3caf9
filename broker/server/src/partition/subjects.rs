//! Finding the subjects of a tenant's stored messages, for keys that do not name their tenant.

use std::{collections::BTreeSet, ops::ControlFlow};

use bytes::Bytes;
use millrace_api::{
    Attributes, Digest, Error, Offset, Result, SubscriptionId,
    proto::{admin::TopicConfig, broker::Area},
};
use millrace_core::{
    partition::{Log, Selection},
    reader::{Among, walk},
};
use millrace_format::tables::Key;

use super::{PartitionReplica, key_store::KEYS_PER_PAGE, read::Led};

/// The subjects that one page has shown.
struct Page<'a> {
    topic: &'a TopicConfig,
    tenant: &'a str,
    subjects: BTreeSet<Digest>,
}

impl PartitionReplica {
    /// The subjects in one page of `area`, and where the next page begins. `from` is empty at first.
    pub async fn subjects(
        &self,
        tenant: &str,
        area: Area,
        from: &[u8],
    ) -> Result<(BTreeSet<Digest>, Option<Bytes>)> {
        self.raft.confirm_leadership().await?;
        let (config, log) = (self.config()?, || Log(&self.tables));
        let mut page = Page { topic: &config.topic, tenant, subjects: BTreeSet::new() };
        let number = |index: usize| from.as_chunks().0.get(index).copied().map_or(0, u64::from_be_bytes);
        let place = |numbers: &[u64]| Vec::from_iter(numbers.iter().flat_map(|number| number.to_be_bytes()));
        let read = || match area {
            Area::Delayed => {
                let selection = Selection { tenant: Some(tenant.into()), ..Selection::default() };
                let size = |held: &millrace_core::partition::Held| held.attributes.len() as u64;
                let found = selection.find((Key(from.into()), KEYS_PER_PAGE), size, &config.topic, log())?;
                found.messages.iter().for_each(|(_, held)| page.note(Attributes::new(&held.attributes)));
                Ok(found.next.map(|key| key.0))
            }
            Area::Log => {
                let next = walk(&Led(self), Among::Held, Offset(number(0))..Offset(u64::MAX), |message| {
                    page.note(message.attributes);
                    if page.subjects.len() < KEYS_PER_PAGE {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                })?;
                Ok(next.map(|offset| place(&[offset.0])))
            }
            Area::DeadLetters => {
                let mut ids = config.subscriptions.range(SubscriptionId(number(0))..).map(|(id, _)| id.0);
                let Some(id) = ids.next() else { return Ok(None) };
                let from = if id == number(0) { number(1) } else { 0 };
                let (letters, next) = log().dead_letters(SubscriptionId(id), from, KEYS_PER_PAGE)?;
                letters.iter().for_each(|letter| page.note(Attributes::new(&letter.attributes)));
                Ok(next.map(|next| place(&[id, next])).or(ids.next().map(|id| place(&[id]))))
            }
            Area::Backlog => Err(Error::invalid("a backlog is part of the log")),
        };
        let next = self.search(read).await?;
        Ok((page.subjects, next.map(Into::into)))
    }
}

impl Page<'_> {
    fn note(&mut self, attributes: Attributes<'_>) {
        if self.topic.owner(attributes).tenant == self.tenant {
            self.subjects.insert(self.topic.subject(attributes));
        }
    }
}
