//! How many partitions a namespace may have in a pool.

use std::collections::BTreeMap;

use millrace_api::{ErrorKind, Name, Result};

use crate::catalog::Catalog;

/// Fails if the change from `before` to `after`, which declares `topics`, takes a namespace past a quota or further
/// past it. Retained topics count.
pub fn check_partitions<'a>(
    before: &Catalog,
    after: &Catalog,
    topics: impl Iterator<Item = &'a Name>,
) -> Result<()> {
    let mut counted = BTreeMap::new();
    for name in topics.filter(|_| after.has_namespace_quotas()) {
        let namespace = &name.namespace;
        let [had, has] = counted
            .entry(namespace)
            .or_insert_with(|| [before, after].map(|catalog| count(catalog, namespace)));
        let own = after.topics.get(name).into_iter().flat_map(|topic| topic.config.partitions_by_pool());
        for (pool, _) in own {
            let limit = after.quota(pool, namespace).and_then(|quota| quota.partitions).unwrap_or(u32::MAX);
            if has[pool] > limit.max(had.get(pool).copied().unwrap_or(0)) {
                return Err(ErrorKind::Conflict.because(format!(
                    "topic {name}: partitions: the namespace would have {} in the pool {pool}, over its namespaceQuotas.partitions of \
                     {limit}: ask for fewer, purge a retained topic, or have the quota raised",
                    has[pool]
                )));
            }
        }
    }
    Ok(())
}

fn count<'a>(catalog: &'a Catalog, namespace: &str) -> BTreeMap<&'a str, u32> {
    let mut counts = BTreeMap::new();
    let topics = catalog.declared_topics().filter(|topic| topic.name.namespace == namespace);
    for (pool, partitions) in topics.flat_map(|topic| topic.config.partitions_by_pool()) {
        *counts.entry(pool).or_default() += partitions;
    }
    counts
}
