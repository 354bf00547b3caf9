//! The memory that the topology takes on each node, whether or not it holds messages.
//!
//! The figures are upper estimates from `make measure NAME=partitions`. They decide only what the catalog's leader
//! proposes and how a node sizes its caches, so a release may change them.

use std::collections::BTreeMap;

use millrace_api::{ErrorKind, Result, TopicId};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Catalog, NodeId, Stage, Topic, layout::Layout};

const MIB: u64 = 1 << 20;
/// A replica's Raft and state machine, with its share of the leaders' duties.
const REPLICA_BYTES: u64 = 72 << 10;
/// One subscription's progress and schedule in one partition.
const SUBSCRIPTION_BYTES: u64 = 4 << 10;
/// A tenant that a tier names, in one partition's configuration, routes and schedule, apart from its name.
const NAMED_TENANT_BYTES: u64 = 160;
/// A compiled schema, for each byte of its text. Any node may be asked to check a batch against it.
const PER_SCHEMA_BYTE: u64 = 24;
/// The bytes that a node needs for the largest requests and its smallest caches.
const WORKING_BYTES: u64 = 208 * MIB;

/// A node's `--memory`, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub replicas: u64,
    /// Each subscription counts once for every replica of its topic on the node.
    pub subscriptions: u64,
    pub bytes: u64,
}

impl Footprint {
    /// An everyday edit, such as pausing a subscription, does not count as growing.
    fn has_grown_from(self, earlier: Self) -> bool {
        self.bytes > earlier.bytes
            && (self.replicas > earlier.replicas
                || self.subscriptions > earlier.subscriptions
                || self.bytes > earlier.bytes + MIB)
    }
}

impl Memory {
    /// The bytes that the topology may take. Below 256 MiB nothing is promised, and a small topology still fits.
    pub fn for_topology(self) -> u64 {
        (self.0 / 4 * 3).min(self.0.saturating_sub(WORKING_BYTES)).max(32 * MIB)
    }

    /// The bytes that are left for caches and schedules. At least a quarter, since a node must open even a
    /// topology that does not fit.
    pub fn beside(self, topology: Footprint) -> u64 {
        self.0.saturating_sub(topology.bytes).max(self.0 / 4)
    }

    fn needed_for(topology: Footprint) -> Self {
        Self((topology.bytes.div_ceil(3) * 4).max(topology.bytes + WORKING_BYTES))
    }
}

impl Catalog {
    pub fn footprints(&self) -> BTreeMap<NodeId, Footprint> {
        let mut subscriptions = BTreeMap::<TopicId, (u64, u64)>::new();
        for subscription in self.subscriptions.values() {
            let (count, bytes) = subscriptions.entry(subscription.topic).or_default();
            *count += 1;
            *bytes += SUBSCRIPTION_BYTES + 4 * subscription.config.encoded_len() as u64;
            *bytes += subscription
                .paused_tenants
                .iter()
                .map(|name| NAMED_TENANT_BYTES + name.len() as u64)
                .sum::<u64>();
        }
        let mut footprints = BTreeMap::<_, Footprint>::new();
        for topic in self.topics.values() {
            let (count, bytes) = subscriptions.remove(&topic.id).unwrap_or_default();
            let bytes = bytes + replica_bytes(topic);
            let placed = topic.partitions.iter().flat_map(|placement| placement.nodes());
            for node in placed.chain(self.likely_nodes(topic)) {
                let footprint = footprints.entry(node).or_default();
                footprint.replicas += 1;
                footprint.subscriptions += count;
                footprint.bytes += bytes;
            }
        }
        let schemas: u64 = self.schemas.values().map(|schema| schema.config.encoded_len() as u64).sum();
        footprints.values_mut().for_each(|footprint| footprint.bytes += PER_SCHEMA_BYTE * schemas);
        footprints
    }

    /// Fails if this catalog gives a node more than fits its memory, and more than `before` did. A node that is not in
    /// `memories` is taken to have enough.
    pub fn check_fit(&self, before: &Self, memories: &BTreeMap<NodeId, Memory>) -> Result<()> {
        let earlier = before.footprints();
        for (id, footprint) in self.footprints() {
            let Some((memory, node)) = memories.get(&id).zip(self.nodes.get(&id)) else { continue };
            if footprint.bytes > memory.for_topology()
                && footprint.has_grown_from(earlier.get(&id).copied().unwrap_or_default())
            {
                return Err(ErrorKind::Conflict.because(format!(
                    "this does not fit the memory of the broker {}: its {} replicas with their subscriptions would take \
                     {}Mi, and its --memory of {}Mi has room for {}Mi. Give the brokers of the pool {} at least {}Mi, add \
                     brokers, or use fewer partitions or subscriptions",
                    node.address,
                    footprint.replicas,
                    footprint.bytes.div_ceil(MIB),
                    memory.0 / MIB,
                    memory.for_topology() / MIB,
                    node.pool,
                    Memory::needed_for(footprint).0.div_ceil(MIB),
                )));
            }
        }
        Ok(())
    }

    /// The likely nodes of the replicas that the topic's configuration asks for but that do not exist yet,
    /// one entry for each.
    fn likely_nodes(&self, topic: &Topic) -> Vec<NodeId> {
        if !topic.unmet {
            return Vec::new();
        }
        let mut nodes = Vec::new();
        for (home, size) in Layout::wanted(&topic.config).sizes {
            let unsealed =
                topic.partitions.iter().filter(|p| p.home == home && !matches!(p.stage, Stage::Sealed(_)));
            let pool = topic.pool_of(&home);
            let replicas =
                size.saturating_sub(unsealed.count()) * self.factor(&topic.config, pool, 0) as usize;
            let ids = Vec::from_iter(self.pool(pool).map(|node| node.id));
            nodes.extend(ids.iter().cycle().skip(nodes.len()).take(replicas));
        }
        nodes
    }
}

fn replica_bytes(topic: &Topic) -> u64 {
    let named: usize = topic.config.tiers.iter().map(|tier| tier.tenants.len()).sum();
    let encoded = topic.config.encoded_len() + topic.routes.encoded_len();
    REPLICA_BYTES + named as u64 * NAMED_TENANT_BYTES + 2 * encoded as u64
}
