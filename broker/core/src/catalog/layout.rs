//! The sets of partitions that a topic's configuration asks for, and who uses which.

use std::collections::BTreeMap;

use millrace_api::proto::{
    admin::TopicConfig,
    broker::{PartitionSet, Routes},
};

use super::Home;

/// Routes without the ids of the partitions.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    /// How many partitions each set has.
    pub sizes: BTreeMap<Home, usize>,
    /// The tenants that do not use the shared partitions.
    tenants: BTreeMap<String, Home>,
}

impl Layout {
    pub fn wanted(config: &TopicConfig) -> Self {
        let mut layout = Self::shared_only(config);
        for tier in config.tiers.iter().filter(|tier| tier.partitions > 0) {
            layout
                .sizes
                .insert(Home { tier: Some(tier.name.clone()), tenant: None }, tier.partitions as usize);
        }
        for (tenant, tier) in
            config.tiered().into_iter().map(|(tenant, index)| (tenant, &config.tiers[index]))
        {
            let own = (tier.partitions_per_tenant > 0).then(|| tenant.to_owned());
            let home = Home { tier: Some(tier.name.clone()), tenant: own };
            if tier.partitions_per_tenant > 0 {
                layout.sizes.insert(home.clone(), tier.partitions_per_tenant as usize);
            }
            if layout.sizes.contains_key(&home) {
                layout.tenants.insert(tenant.to_owned(), home);
            }
        }
        layout
    }

    pub fn shared_only(config: &TopicConfig) -> Self {
        Self { sizes: [(Home::default(), config.partitions as usize)].into(), tenants: BTreeMap::new() }
    }

    pub fn of(routes: &Routes) -> Self {
        Self {
            sizes: sets(routes).into_iter().map(|(home, partitions)| (home, partitions.len())).collect(),
            tenants: routes.tenants.keys().map(|tenant| (tenant.clone(), home_of(routes, tenant))).collect(),
        }
    }

    /// The routes, given the partitions of each of the layout's homes.
    pub fn into_routes(self, sets: BTreeMap<Home, Vec<u32>>) -> Routes {
        let (mut routes, mut indexes) = (Routes::default(), BTreeMap::new());
        for (home, partitions) in sets {
            match home.tier.clone() {
                None => routes.shared = partitions,
                Some(tier) => {
                    routes.sets.push(PartitionSet { tier, tenant: home.tenant.clone(), partitions });
                    indexes.insert(home, routes.sets.len() as u32 - 1);
                }
            }
        }
        routes.tenants = self.tenants.into_iter().map(|(tenant, home)| (tenant, indexes[&home])).collect();
        routes
    }
}

pub fn sets(routes: &Routes) -> BTreeMap<Home, &[u32]> {
    let tiered = routes.sets.iter().map(|set| (home(set), &set.partitions[..]));
    tiered.chain([(Home::default(), &routes.shared[..])]).collect()
}

pub fn home_of(routes: &Routes, tenant: &str) -> Home {
    routes
        .tenants
        .get(tenant)
        .and_then(|index| routes.sets.get(*index as usize))
        .map(home)
        .unwrap_or_default()
}

fn home(set: &PartitionSet) -> Home {
    Home { tier: Some(set.tier.clone()), tenant: set.tenant.clone() }
}
