//! The catalog's schemas, compiled, and the checking of a batch against a topic's.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use millrace_api::{
    Batch, Error, ErrorKind, Name, Result, TopicId, excerpt,
    proto::admin::{Enforcement, TopicConfig},
};
use millrace_core::{
    catalog::{self, Catalog, Topic},
    partition::Step,
};
use millrace_schema::Schema;
use parking_lot::Mutex;

/// Checking a batch stops after this many refusals. The publisher then sends the other messages again.
const REFUSALS: usize = 256;
const LOG_EVERY: Duration = Duration::from_secs(10);

/// A cache of each topic's compiled schemas, filled when the topic is published to.
#[derive(Default)]
pub struct Schemas(Mutex<HashMap<TopicId, Arc<TopicSchemas>>>);

pub struct TopicSchemas {
    step: Step,
    by_type: HashMap<String, Arc<Entry>>,
}

struct Entry {
    stored: Arc<catalog::Schema>,
    compiled: OnceLock<Schema>,
    last_logged: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub struct Findings {
    /// By the message's index in its batch.
    pub refused: Vec<(u32, Error)>,
    /// How many messages break a schema that only reports.
    pub reported: usize,
}

impl Schemas {
    pub fn of(&self, catalog: &Catalog, topic: &Topic) -> Arc<TopicSchemas> {
        let mut all = self.0.lock();
        let earlier = all.get(&topic.id);
        if let Some(current) = earlier.filter(|earlier| earlier.step >= topic.schemas_step) {
            return current.clone();
        }
        let entry = |stored: &Arc<catalog::Schema>| {
            let same = earlier
                .and_then(|earlier| earlier.by_type.get(&stored.config.r#type))
                .filter(|entry| entry.stored == *stored);
            let new = || {
                Entry { stored: stored.clone(), compiled: OnceLock::new(), last_logged: Mutex::new(None) }
                    .into()
            };
            (stored.config.r#type.clone(), same.cloned().unwrap_or_else(new))
        };
        let current = Arc::new(TopicSchemas {
            step: topic.schemas_step,
            by_type: catalog.schemas_of(topic.id).map(entry).collect(),
        });
        all.insert(topic.id, current.clone());
        current
    }

    /// Drops the schemas of topics that are no longer in `catalog`.
    pub fn follow(&self, catalog: &Catalog) {
        self.0.lock().retain(|id, _| catalog.topic_by_id(*id).is_some());
    }
}

impl TopicSchemas {
    /// Checks each message of a well-formed batch for the topic `name`.
    pub fn check(&self, name: &Name, topic: &TopicConfig, batch: &Batch) -> Result<Findings> {
        let mut findings = Findings::default();
        for (index, row) in (0..).zip(Batch::rows(&batch.attributes)) {
            if findings.refused.len() == REFUSALS {
                break;
            }
            let (kind, data) = (row.attributes.get("type").unwrap_or_default(), &batch.data[row.data]);
            if topic.compaction && data.is_empty() {
                continue;
            }
            let Some(entry) = self.by_type.get(kind) else {
                findings
                    .refused
                    .extend(topic.refuse_unknown_types.then(|| (index, unknown_type(name, kind))));
                continue;
            };
            match entry.compiled()?.check(row.attributes, data) {
                Ok(()) => {}
                Err(error) if entry.stored.config.enforcement() == Enforcement::Report => {
                    findings.reported += 1;
                    entry.log(row.attributes.get("id").unwrap_or_default(), &error);
                }
                Err(error) => findings.refused.push((index, error)),
            }
        }
        Ok(findings)
    }
}

impl Entry {
    fn compiled(&self) -> Result<&Schema> {
        if let Some(compiled) = self.compiled.get() {
            return Ok(compiled);
        }
        let compiled = Schema::compile(&self.stored.config)
            .map_err(|error| error.about(format!("schema {}", self.stored.name)))?;
        Ok(self.compiled.get_or_init(|| compiled))
    }

    fn log(&self, id: &str, error: &Error) {
        let mut last = self.last_logged.lock();
        if last.is_none_or(|last| last.elapsed() >= LOG_EVERY) {
            *last = Some(Instant::now());
            tracing::warn!(schema = %self.stored.name, id = ?excerpt(id), cause = ?error.message, "an event breaks its schema, which only reports that");
        }
    }
}

fn unknown_type(topic: &Name, kind: &str) -> Error {
    ErrorKind::SchemaViolation.because(format!(
        "the type {:?} has no Schema, and topic {topic} has `unknownTypes: Refuse`: correct the event's type, or declare a Schema for it",
        excerpt(kind)
    ))
}
