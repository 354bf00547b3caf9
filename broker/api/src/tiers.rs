//! A topic's tiers: who is in which, and the bounds on them.

use std::collections::{BTreeMap, HashSet};

use crate::{
    Name, excerpt, limits,
    proto::admin::{Tier, TierChange, TopicConfig},
};

const TIERS: usize = 32;
/// The most tenants that all of a topic's tiers may name together. Every partition and every client holds the lists.
const TENANTS: usize = 20_000;
const TENANT_BYTES: usize = 1 << 20;
const WEIGHT: u32 = 10_000;
/// How many tenants a [`TierChange`] names. The others are only counted.
const TENANTS_NAMED: u32 = 5;

impl TopicConfig {
    /// Every tenant that is named, with the index of its tier.
    pub fn tiered(&self) -> BTreeMap<&str, usize> {
        let tiers = self.tiers.iter().enumerate().rev();
        tiers
            .flat_map(|(index, tier)| tier.tenants.iter().map(move |tenant| (tenant.as_str(), index)))
            .collect()
    }

    pub fn without_tiers(&self) -> Self {
        Self { tiers: Vec::new(), ..self.clone() }
    }

    /// Where the partitions of the tier `name` live. `None` if there is no such tier.
    pub fn pool_of(&self, name: &str) -> Option<&str> {
        let tier = self.tiers.iter().find(|tier| tier.name == name)?;
        Some(if tier.pool.is_empty() { &self.pool } else { &tier.pool })
    }

    /// The open partitions that this asks for. A pool may be named more than once.
    pub fn partitions_by_pool(&self) -> Vec<(&str, u32)> {
        let mut counts: Vec<_> = self.tiers.iter().map(|tier| tier.partitions).collect();
        self.tiered()
            .into_values()
            .for_each(|index| counts[index] += self.tiers[index].partitions_per_tenant);
        let pools =
            self.tiers.iter().map(|tier| if tier.pool.is_empty() { &*self.pool } else { &*tier.pool });
        pools.zip(counts).chain([(&*self.pool, self.partitions)]).collect()
    }

    /// The tenants that are in another tier than under `earlier`.
    pub fn tier_changes_since(&self, earlier: &Self) -> Vec<TierChange> {
        let mut tiers = BTreeMap::<&str, [&str; 2]>::new();
        for (side, config) in [earlier, self].into_iter().enumerate() {
            for (tenant, index) in config.tiered() {
                tiers.entry(tenant).or_default()[side] = &config.tiers[index].name;
            }
        }
        let mut changes = BTreeMap::new();
        for (tenant, [from, to]) in tiers.into_iter().filter(|(_, [from, to])| from != to) {
            let change = changes.entry([from, to]).or_insert_with(|| TierChange {
                from: from.into(),
                to: to.into(),
                ..TierChange::default()
            });
            change.count += 1;
            change.tenants.extend((change.count <= TENANTS_NAMED).then(|| tenant.to_owned()));
        }
        changes.into_values().collect()
    }

    pub(crate) fn check_tiers(&self) -> Result<(), String> {
        let names = || self.tiers.iter().flat_map(|tier| &tier.tenants);
        if self.tiers.len() > TIERS {
            return Err(format!("a topic may have at most {TIERS}"));
        }
        if names().count() > TENANTS || names().map(String::len).sum::<usize>() > TENANT_BYTES {
            return Err(format!("together they may name at most {TENANTS} tenants, in 1 MiB"));
        }
        let mut seen = HashSet::new();
        for tier in &self.tiers {
            Name::check(&tier.name).map_err(|error| error.message)?;
            if !seen.insert(&tier.name) {
                return Err(format!("two are called {}", tier.name));
            }
            tier.check().map_err(|cause| format!("{}: {cause}", tier.name))?;
        }
        let open: u32 = self.partitions_by_pool().into_iter().map(|(_, count)| count).sum();
        if open as usize > limits::OPEN_PARTITIONS {
            return Err(format!(
                "the topic would have {open} open partitions, over the limit of {}: use `partitions` in place of \
                 partitionsPerTenant",
                limits::OPEN_PARTITIONS
            ));
        }
        Ok(())
    }
}

impl Tier {
    fn check(&self) -> Result<(), String> {
        if !self.pool.is_empty() {
            Name::check(&self.pool).map_err(|error| format!("pool: {error}"))?;
        }
        if let Some(long) = self.tenants.iter().find(|tenant| tenant.len() > limits::KEY_BYTES) {
            return Err(format!(
                "the tenant {:?} is over the limit of {} bytes",
                excerpt(long),
                limits::KEY_BYTES
            ));
        }
        Err(match (self.partitions_per_tenant, self.partitions) {
            _ if !(1..=WEIGHT).contains(&self.weight) => format!("weight must be from 1 to {WEIGHT}"),
            (1.., 1..) => "give either partitionsPerTenant or partitions, not both".into(),
            (257.., _) | (_, 257..) => "partitionsPerTenant and partitions must be from 1 to 256".into(),
            (0, 0) if !self.pool.is_empty() => {
                "a pool needs partitions to hold: add partitionsPerTenant or partitions".into()
            }
            _ => return Ok(()),
        })
    }
}
