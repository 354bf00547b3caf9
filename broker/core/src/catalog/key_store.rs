//! The partition that holds the keys of erasure. It belongs to a topic that no caller can name, so it is
//! placed, moved and recovered like any other. It comes with the first topic that has `erasure`. In format 1 it goes with
//! the last. In format 2 it stays, since the next backup asks it which keys have been forgotten.

use millrace_api::{Format, Name, TopicId, proto::admin::TopicConfig};

use super::{Catalog, DEFAULT_POOL, Placer, Topic};

pub const KEY_STORE: TopicId = millrace_format::GroupId::KEY_STORE.topic;
/// For the topics that no caller can name: no other namespace has a dot.
pub(super) const RESERVED_NAMESPACE: &str = "millrace.dev";

impl Catalog {
    /// The topics that users have declared: all but the key store and those hidden for a restore.
    pub fn declared_topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values().map(AsRef::as_ref).filter(|topic| topic.name.namespace != RESERVED_NAMESPACE)
    }

    pub(super) fn reconcile_key_store(&mut self, placer: &mut Placer<'_>) {
        let name = Name { namespace: RESERVED_NAMESPACE.into(), name: "erasure-keys".into() };
        if !self.topics.values().any(|topic| topic.config.has_erasure()) {
            if self.format < Format::V2 {
                self.topics.remove(&name);
            }
        } else if !self.topics.contains_key(&name) {
            let config = TopicConfig { partitions: 1, pool: DEFAULT_POOL.into(), ..TopicConfig::default() };
            self.topics
                .insert(name.clone(), Topic { id: KEY_STORE, name, config, ..Topic::default() }.into());
            self.found(KEY_STORE, placer);
        }
    }
}
