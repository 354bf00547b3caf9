//! Which partition a message belongs to. Stored data depends on these hashes: they never change.

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Owner, PartitionId, kafka, proto::broker::Routes};

impl Owner<'_> {
    /// xxh3-64 of the tenant and the key, each behind its length as four little-endian bytes.
    pub fn key_hash(&self) -> Option<u64> {
        let key = self.key?;
        let mut input = SmallVec::<[u8; 128]>::new();
        for part in [self.tenant, key] {
            input.extend_from_slice(&(part.len() as u32).to_le_bytes());
            input.extend_from_slice(part.as_bytes());
        }
        Some(xxh3_64(&input))
    }
}

impl Routes {
    /// The partition for a message, or `None` while it is between two. Of messages without a key, equal
    /// `spread` goes to the same one.
    pub fn route(&self, owner: Owner<'_>, spread: u64) -> Option<PartitionId> {
        if let Some(key) = owner.key.filter(|_| self.by_client) {
            return Some(PartitionId(self.shared[kafka::partition_of(key.as_bytes(), self.shared.len())?]));
        }
        let set = self.set_of(owner.tenant);
        let partition = match (owner.key_hash(), &self.next) {
            (Some(hash), None) => return pick(set, hash),
            (Some(hash), Some(next)) => {
                return pick(set, hash).filter(|now| pick(next.set_of(owner.tenant), hash) == Some(*now));
            }
            (None, None) => set[spread.checked_rem(set.len() as u64)? as usize],
            (None, Some(next)) => {
                let staying = || set.iter().filter(|id| next.set_of(owner.tenant).contains(id));
                *staying().nth(spread.checked_rem(staying().count() as u64)? as usize)?
            }
        };
        Some(PartitionId(partition))
    }

    /// Whether a message may be stored in `partition`.
    pub fn allows(&self, owner: Owner<'_>, partition: PartitionId) -> bool {
        let has = |routes: &Self| routes.set_of(owner.tenant).contains(&partition.0);
        match owner.key.filter(|_| !self.by_client) {
            Some(_) => self.route(owner, 0) == Some(partition),
            None => has(self) && self.next.as_deref().is_none_or(has),
        }
    }

    /// Like [`Self::route`], for a copy of a message from `partition`. The copy stays there if the routes allow that.
    pub fn route_again(&self, owner: Owner<'_>, partition: PartitionId, spread: u64) -> Option<PartitionId> {
        if self.allows(owner, partition) { Some(partition) } else { self.route(owner, spread) }
    }

    /// The partition that every message goes to, if there is only one. Routing then needs no look at the message.
    pub fn sole_partition(&self) -> Option<PartitionId> {
        match self.shared[..] {
            [sole] if self.sets.is_empty() && self.next.is_none() => Some(PartitionId(sole)),
            _ => None,
        }
    }

    /// The partitions that share a tenant's keys.
    pub fn set_of(&self, tenant: &str) -> &[u32] {
        let own = self.tenants.get(tenant).and_then(|index| self.sets.get(*index as usize));
        own.map_or(&self.shared, |set| &set.partitions)
    }

    /// Every partition that the routes lead to.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.sets.iter().flat_map(|set| &set.partitions).chain(&self.shared).copied().map(PartitionId)
    }
}

/// Of a set of partitions, the one for the key with this hash.
pub fn pick(set: &[u32], key_hash: u64) -> Option<PartitionId> {
    set.get(index(key_hash, set.len())).copied().map(PartitionId)
}

/// The key's place in a set of `size` partitions.
pub fn index(key_hash: u64, size: usize) -> usize {
    jump_hash(key_hash, size as u64) as usize
}

/// Lamping and Veach's consistent hash: growing by one bucket moves keys only into the new one.
fn jump_hash(mut state: u64, buckets: u64) -> u64 {
    let (mut bucket, mut next) = (0, 0);
    while next < buckets {
        bucket = next;
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        next = ((bucket + 1) as f64 * ((1u64 << 31) as f64 / ((state >> 33) + 1) as f64)) as u64;
    }
    bucket
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jump_hash_agrees_with_its_published_values() {
        assert_eq!(jump_hash(1, 1), 0);
        assert_eq!(jump_hash(42, 57), 43);
        assert_eq!(jump_hash(0xDEAD_10CC, 666), 361);
        assert_eq!(jump_hash(256, 1024), 520);
    }

    #[test]
    fn a_key_belongs_to_its_tenant() {
        let hash = |tenant, key| Owner { tenant, key: Some(key) }.key_hash();
        assert_ne!(hash("ab", "c"), hash("a", "bc"));
        assert_eq!(hash("a", "b"), Some(xxh3_64(b"\x01\0\0\0a\x01\0\0\0b")));
    }
}
