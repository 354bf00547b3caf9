//! The catalog on disk: one row for each node and resource.

use std::{collections::BTreeMap, sync::Arc};

use millrace_api::{Format, Name};
use serde::{Serialize, de::DeserializeOwned};

use super::{Catalog, Group, Node, Pool, Schema, Subscription, Topic};
use crate::tables::{Changes, Key, StorageError, Tables};

const LAST_ID: u8 = b'i';
/// The row of the cluster's format. Absent in format 1.
const FORMAT: u8 = b'f';
const TOKEN_KEYS: u8 = b'k';
const NODES: u8 = b'n';
const POOLS: u8 = b'p';
const TOPICS: u8 = b't';
const SUBSCRIPTIONS: u8 = b's';
const GROUPS: u8 = b'g';
const SCHEMAS: u8 = b'c';
const RESTORES: u8 = b'r';

impl Catalog {
    pub fn load(tables: &dyn Tables) -> Result<Self, StorageError> {
        Ok(Self {
            last_id: tables.load(&Key::new(LAST_ID))?.unwrap_or(0),
            format: tables.load(&Key::new(FORMAT))?.unwrap_or_default(),
            token_keys: tables.load(&Key::new(TOKEN_KEYS))?.unwrap_or_default(),
            restores: tables.load(&Key::new(RESTORES))?.unwrap_or_default(),
            nodes: load(tables, NODES, |node: &Node| node.id)?,
            pools: load(tables, POOLS, |pool: &Pool| pool.name.clone())?,
            topics: load(tables, TOPICS, |topic: &Topic| topic.name.clone())?,
            subscriptions: load(tables, SUBSCRIPTIONS, |subscription: &Subscription| {
                subscription.name.clone()
            })?,
            groups: load(tables, GROUPS, |group: &Group| group.name.clone())?,
            schemas: load(tables, SCHEMAS, |schema: &Schema| schema.name.clone())?,
        })
    }

    /// The changes that turn the rows of `earlier` into the rows of this catalog.
    pub fn changes_since(&self, earlier: &Self) -> Changes {
        let mut changes = Changes::default();
        if self.last_id != earlier.last_id {
            changes.save(Key::new(LAST_ID), &self.last_id);
        }
        if self.format != earlier.format {
            changes.save_at_least(self.format, Key::new(FORMAT), &self.format);
        }
        if self.token_keys != earlier.token_keys {
            changes.save(Key::new(TOKEN_KEYS), &self.token_keys);
        }
        if self.restores != earlier.restores {
            changes.save_at_least(Format::V2, Key::new(RESTORES), &self.restores);
        }
        let named = |letter| move |name: &Name| Key::new(letter).bytes(name.to_string().as_bytes());
        diff(&earlier.nodes, &self.nodes, |id| Key::new(NODES).number(id.0), &mut changes);
        diff(&earlier.pools, &self.pools, |name| Key::new(POOLS).bytes(name.as_bytes()), &mut changes);
        diff(&earlier.topics, &self.topics, named(TOPICS), &mut changes);
        diff(&earlier.subscriptions, &self.subscriptions, named(SUBSCRIPTIONS), &mut changes);
        diff(&earlier.groups, &self.groups, named(GROUPS), &mut changes);
        diff(&earlier.schemas, &self.schemas, named(SCHEMAS), &mut changes);
        changes
    }
}

fn load<K: Ord, V: DeserializeOwned>(
    tables: &dyn Tables,
    letter: u8,
    key: impl Fn(&V) -> K,
) -> Result<BTreeMap<K, Arc<V>>, StorageError> {
    Ok(tables
        .load_all(&Key::new(letter))?
        .into_iter()
        .map(|(_, value)| (key(&value), Arc::new(value)))
        .collect())
}

fn diff<K: Ord, V: Serialize>(
    old: &BTreeMap<K, Arc<V>>,
    new: &BTreeMap<K, Arc<V>>,
    row: impl Fn(&K) -> Key,
    changes: &mut Changes,
) {
    for key in old.keys().filter(|key| !new.contains_key(key)) {
        changes.forget(row(key));
    }
    for (key, value) in
        new.iter().filter(|(key, value)| old.get(key).is_none_or(|old| !Arc::ptr_eq(old, value)))
    {
        changes.save(row(key), value.as_ref());
    }
}
