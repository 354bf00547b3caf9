//! How many bytes each namespace holds in each pool.

use std::collections::BTreeMap;

use millrace_api::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, NodeId};

/// The bytes of one namespace in the partitions of one pool that a node leads. Nodes send these to each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub pool: String,
    pub namespace: String,
    pub bytes: u64,
}

/// Each node's last report.
#[derive(Default)]
pub struct Usage(BTreeMap<NodeId, Vec<Holding>>);

impl Catalog {
    pub fn max_bytes_of(&self, pool: &str, namespace: &str) -> Option<u64> {
        self.quota(pool, namespace)?.max_bytes
    }
}

impl Usage {
    pub fn handle_report(&mut self, node: NodeId, holdings: Vec<Holding>) {
        self.0.insert(node, holdings);
    }

    /// Forgets the reports of absent nodes, whose partitions have new leaders.
    pub fn keep_nodes(&mut self, is_present: impl Fn(NodeId) -> bool) {
        self.0.retain(|node, _| is_present(*node));
    }

    /// Counts `more` towards the next report of `node`, unless the namespace has reached its `limit`.
    pub fn admit(&mut self, node: NodeId, more: Holding, limit: u64) -> Result<()> {
        let Holding { pool, namespace, .. } = &more;
        let is_same = |holding: &Holding| (&holding.pool, &holding.namespace) == (pool, namespace);
        let held: u64 =
            self.0.values().flatten().filter(|holding| is_same(holding)).map(|holding| holding.bytes).sum();
        if held >= limit {
            return Err(ErrorKind::Full.because(format!(
                "the namespace {namespace} has reached its namespaceQuotas.maxBytes of {limit} in the pool {pool}: let its Queues \
                 drain, shorten a retention, purge dead letters or a retained topic, or have the quota raised"
            )));
        }
        let own = self.0.entry(node).or_default();
        match own.iter_mut().find(|holding| is_same(holding)) {
            Some(holding) => holding.bytes += more.bytes,
            None => own.push(more),
        }
        Ok(())
    }
}
