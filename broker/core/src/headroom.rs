//! Keeping a node's resident set within its `--memory`, by shrinking its caches.
//!
//! What the topology and the schedules take is only estimated, and the allocator wastes more at some times than at
//! others. So a node watches what it really has, and its caches give way.

/// Caches are sized as if the node had no less memory than this.
const LEAST_BYTES: u64 = 48 << 20;
/// The caches fill about one byte for this many bytes of the memory that they are sized for.
const LEVERAGE: u64 = 4;

#[derive(Debug)]
pub struct Headroom {
    memory: u64,
    /// The most bytes of memory that the caches may be sized for.
    allowed: u64,
}

impl Headroom {
    pub fn new(memory: u64) -> Self {
        Self { memory, allowed: memory }
    }

    /// The memory to size the caches for, given the `resident` bytes and the memory that the topology
    /// `leaves`. To be called about ten times a second: the result falls at once, and recovers over half a
    /// minute.
    pub fn observe(&mut self, resident: u64, leaves: u64) -> u64 {
        let (low, high) = (self.memory / 100 * 75, self.memory / 100 * 80);
        let next = match resident {
            _ if resident > high => self.allowed.saturating_sub(LEVERAGE * (resident - high)),
            _ if resident < low => self.allowed + self.memory / 256,
            _ => self.allowed,
        };
        self.allowed = next.max(LEAST_BYTES).min(leaves);
        self.allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The resident set after a while, where the caches take a quarter of what they are sized for.
    fn settle(headroom: &mut Headroom, uncached: u64) -> u64 {
        (0..500).fold(uncached, |resident, _| uncached + headroom.observe(resident, 1000 * MIB) / 4) / MIB
    }

    #[test]
    fn the_caches_give_way_to_other_needs_and_come_back_afterwards() {
        let mut headroom = Headroom::new(1000 * MIB);
        assert_eq!(settle(&mut headroom, 100 * MIB), 350);
        assert!((750..=800).contains(&settle(&mut headroom, 700 * MIB)));
        assert_eq!(settle(&mut headroom, 900 * MIB), 912);
        assert_eq!(settle(&mut headroom, 100 * MIB), 350);
    }
}
