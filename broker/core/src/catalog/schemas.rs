//! Schemas in the catalog. Their versions are checked before they are proposed, so that an entry's effect
//! never depends on a replica's version of the validator.

use std::sync::Arc;

use millrace_api::{
    ErrorKind, Name, Result, TopicId, excerpt,
    proto::admin::{Change, SchemaConfig},
};
use prost::Message;

use super::{Catalog, Schema};

const SCHEMAS_PER_TOPIC: usize = 256;
const BYTES_PER_TOPIC: usize = 4 << 20;

impl Catalog {
    pub fn schemas_of(&self, topic: TopicId) -> impl Iterator<Item = &Arc<Schema>> {
        self.schemas.values().filter(move |schema| schema.topic == topic)
    }

    pub(super) fn declare_schema(&mut self, name: &Name, config: &SchemaConfig) -> Result<Change> {
        let conflict = |cause: String| Err(ErrorKind::Conflict.because(cause));
        let old = self.schemas.get(name).map(|schema| &schema.config);
        if let Some(old) = old.filter(|old| (&old.topic, &old.r#type) != (&config.topic, &config.r#type)) {
            let field = if old.topic == config.topic { "type" } else { "topicRef" };
            return conflict(format!("{field} is fixed once created; set it back, or choose another name"));
        }
        let topic = self.topic(&Name { namespace: name.namespace.clone(), name: config.topic.clone() })?.id;
        let change = match old {
            Some(old) if old == config => return Ok(Change::Unchanged),
            Some(_) => Change::Configured,
            None => Change::Created,
        };
        let others: Vec<_> = self.schemas_of(topic).filter(|other| other.name != *name).collect();
        if let Some(other) = others.iter().find(|other| other.config.r#type == config.r#type) {
            return conflict(format!(
                "the type {:?} has the schema {} already: add a version to that",
                excerpt(&config.r#type),
                other.name
            ));
        }
        let bytes =
            others.iter().map(|other| other.config.encoded_len()).sum::<usize>() + config.encoded_len();
        if others.len() >= SCHEMAS_PER_TOPIC || bytes > BYTES_PER_TOPIC {
            return conflict(format!(
                "a topic may have up to {SCHEMAS_PER_TOPIC} schemas, of 4 MiB together"
            ));
        }
        self.schemas
            .insert(name.clone(), Schema { name: name.clone(), topic, config: config.clone() }.into());
        self.note_schemas(topic);
        Ok(change)
    }

    pub(super) fn delete_schema(&mut self, name: &Name) -> Option<Change> {
        let schema = self.schemas.remove(name)?;
        self.note_schemas(schema.topic);
        Some(Change::Deleted)
    }

    /// Takes a step that tells the partitions' leaders to wait for a catalog with the topic's current schemas.
    fn note_schemas(&mut self, id: TopicId) {
        self.take_step(id);
        if let Some(topic) = self.topic_mut(id) {
            topic.schemas_step = topic.step;
        }
    }
}
