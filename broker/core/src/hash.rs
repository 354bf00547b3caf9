//! A fast hash map whose order a simulation can repeat.
//!
//! foldhash seeds itself from addresses in memory, which differ from run to run. This takes its seed where the
//! standard library does: from the operating system, or from the simulation that stands in for that.

use std::hash::{BuildHasher, RandomState};

use foldhash::{
    SharedSeed,
    fast::{FoldHasher, SeedableRandomState},
};

pub type HashMap<K, V> = std::collections::HashMap<K, V, Seeded>;

#[derive(Clone, Debug)]
pub struct Seeded(SeedableRandomState);

impl Default for Seeded {
    fn default() -> Self {
        Self(SeedableRandomState::with_seed(RandomState::new().hash_one(()), SharedSeed::global_fixed()))
    }
}

impl BuildHasher for Seeded {
    type Hasher = FoldHasher<'static>;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        self.0.build_hasher()
    }
}
