//! What a read asks for, and the answer that it fills.

use millrace_api::{
    Attributes, Epoch, Offset, Owner, PartitionId, Stamps, Time,
    proto::{
        admin::TopicConfig,
        broker::{Order, Record},
    },
};

use super::walk::Effort;
use crate::partition::Stored;

#[derive(Clone, Debug)]
pub struct Query {
    pub limit: usize,
    /// The page takes no further message once it holds this many bytes.
    pub bytes: usize,
    pub order: Order,
    pub tenant: Option<String>,
    pub key: Option<String>,
    pub id: Option<String>,
    pub r#type: Option<String>,
    /// Selects the messages stored at or after `since`, and before `until`.
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// The first version to read. Applies only with `key`, in entity streams.
    pub from_version: u64,
    /// The epoch of the caller's routes.
    pub epoch: Epoch,
    /// When reading oldest first, messages that were stored in a later epoch are held back.
    pub up_to: Epoch,
}

impl Query {
    /// Whether a person is looking for something, as opposed to a program that follows the log. Such a call does little
    /// at a time, and waits for other searches.
    pub fn is_search(&self) -> bool {
        self.id.is_some() || self.r#type.is_some() || self.order == Order::Newest
    }

    /// The entity that the query reads, in an entity stream. Without a tenant, it is the unnamed tenant's.
    pub(super) fn entity(&self, topic: &TopicConfig) -> Option<Owner<'_>> {
        let key = self.key.as_deref().filter(|_| topic.entity_streams)?;
        Some(Owner { tenant: self.tenant.as_deref().unwrap_or_default(), key: Some(key) })
    }

    pub(super) fn selects(&self, topic: &TopicConfig, attributes: Attributes<'_>) -> bool {
        let has = |name: &str, wanted: &Option<String>| {
            wanted.as_deref().is_none_or(|wanted| attributes.get(name).unwrap_or_default() == wanted)
        };
        let is_of_entity = |entity| {
            topic.owner(attributes) == entity
                && Stamps::split(attributes).0.version >= Some(self.from_version)
        };
        has("id", &self.id)
            && has("type", &self.r#type)
            && has(&topic.tenant_attribute, &self.tenant)
            && self.key.as_deref().is_none_or(|key| topic.owner(attributes).key == Some(key))
            && self.entity(topic).is_none_or(is_of_entity)
    }
}

pub(super) struct Page<'a> {
    pub query: &'a Query,
    pub topic: &'a TopicConfig,
    pub records: Vec<Record>,
    pub effort: Effort,
    bytes: usize,
}

impl<'a> Page<'a> {
    pub fn new(query: &'a Query, topic: &'a TopicConfig) -> Self {
        Self { query, topic, records: Vec::new(), effort: Effort::default(), bytes: 0 }
    }

    pub fn push(&mut self, partition: PartitionId, offset: Offset, Stored { message, at }: Stored) {
        self.bytes += message.size();
        let ((attributes, data), (partition, offset)) = (message.into_parts(), (partition.0, offset.0));
        self.records.push(Record {
            partition,
            offset,
            attributes,
            data,
            stored_at_ms: at.0,
            ..Default::default()
        });
    }

    pub fn is_full(&self) -> bool {
        self.records.len() >= self.query.limit || self.bytes >= self.query.bytes
    }

    /// Whether to open no further chunk.
    pub fn is_done(&self) -> bool {
        self.is_full() || (self.query.is_search() && self.effort.is_spent())
    }
}
