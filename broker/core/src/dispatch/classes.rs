//! What a tenant's tier means to one subscription: its weight, and whose workers serve it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use millrace_api::{TenantHash, proto::admin::TopicConfig};

use crate::partition::SubscriptionSettings;

/// The tenants that the same workers serve: those of one claimed tier, or all the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class(pub u8);

impl Class {
    pub const UNCLAIMED: Self = Self(0);
    /// The paused tenants, whom no worker serves.
    pub const PAUSED: Self = Self(u8::MAX);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub class: Class,
    pub weight: u32,
}

/// A topic's tiers. All of a partition's subscriptions share one roster.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Roster {
    /// Each tier's name and weight.
    tiers: Vec<(String, u32)>,
    tenants: HashMap<TenantHash, u8>,
}

impl Roster {
    pub fn new(topic: &TopicConfig) -> Self {
        Self {
            tiers: topic.tiers.iter().map(|tier| (tier.name.clone(), tier.weight)).collect(),
            tenants: topic
                .tiered()
                .into_iter()
                .map(|(name, tier)| (TenantHash::of(name), tier as u8))
                .collect(),
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Classes {
    roster: Arc<Roster>,
    /// For each tier of the roster, whether it has a group of its own.
    claimed: Vec<bool>,
    paused: BTreeSet<TenantHash>,
}

impl Classes {
    pub fn new(roster: &Arc<Roster>, settings: &SubscriptionSettings) -> Self {
        Self {
            roster: roster.clone(),
            claimed: roster.tiers.iter().map(|(name, _)| settings.claimed.contains(name)).collect(),
            paused: settings.paused_tenants.iter().map(|name| TenantHash::of(name)).collect(),
        }
    }

    /// The name of the tenant's tier. Empty for a tenant in no tier.
    pub fn tier_of(&self, tenant: Option<TenantHash>) -> &str {
        let tier = tenant.and_then(|tenant| self.roster.tenants.get(&tenant));
        tier.map_or("", |tier| &self.roster.tiers[usize::from(*tier)].0)
    }

    /// Whether the tenant is in a tier or paused, and so cannot share a record with others.
    pub fn is_named(&self, tenant: TenantHash) -> bool {
        self.roster.tenants.contains_key(&tenant) || self.is_paused(tenant)
    }

    pub fn has_paused(&self) -> bool {
        !self.paused.is_empty()
    }

    pub fn is_paused(&self, tenant: TenantHash) -> bool {
        self.paused.contains(&tenant)
    }

    /// Each class that has workers, with the tier of their groups.
    pub fn served(&self) -> impl Iterator<Item = (Class, &str)> {
        let claimed = self.roster.tiers.iter().enumerate().filter(|(index, _)| self.claimed[*index]);
        [(Class::UNCLAIMED, "")]
            .into_iter()
            .chain(claimed.map(|(index, (name, _))| (self.class(index), &**name)))
    }

    pub fn share(&self, tenant: Option<TenantHash>) -> Share {
        if tenant.is_some_and(|tenant| self.is_paused(tenant)) {
            return Share { class: Class::PAUSED, weight: 1 };
        }
        match tenant.and_then(|tenant| self.roster.tenants.get(&tenant)) {
            Some(&tier) => Share {
                class: self.class(tier.into()),
                weight: self.roster.tiers[usize::from(tier)].1.max(1),
            },
            None => Share { class: Class::UNCLAIMED, weight: 1 },
        }
    }

    /// The class that a group of `tier` serves, or `None` if it serves no tenant. `tier` is empty for a group
    /// without one.
    pub fn served_by(&self, tier: &str) -> Option<Class> {
        match self.roster.tiers.iter().position(|(name, _)| name == tier) {
            Some(index) => self.claimed[index].then(|| self.class(index)),
            None => tier.is_empty().then_some(Class::UNCLAIMED),
        }
    }

    fn class(&self, tier: usize) -> Class {
        if self.claimed[tier] { Class(tier as u8 + 1) } else { Class::UNCLAIMED }
    }
}
