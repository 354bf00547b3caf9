//! A subscription's `limits`, as one partition keeps them.
//!
//! No partition is given a share. Each keeps the whole subscription's rates, and is told what the others
//! spend, so a limit is reached however the work is spread. The messages in flight must never exceed their
//! limit, so a partition counts its picks first and then [asks](TenantUsage) how many the others hold. Of two
//! partitions that ask at once, at least one sees the other's picks.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use millrace_api::{TenantHash, proto::admin::SubscriptionConfig};
use serde::{Deserialize, Serialize};

use super::tenants::Tenant;

/// How far ahead of a rate messages may go out.
const BURST: Duration = Duration::from_millis(50);
/// How long a tenant that is at its limit in other partitions waits before they are asked again.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(40);
/// How long one of a tenant's `inFlightPerTenant` slots is left to another partition that is waiting for one.
const YIELD_FOR: Duration = Duration::from_millis(150);

/// How many messages of one tenant a partition has just picked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantUsage {
    pub tenant: TenantHash,
    pub picked: u32,
    /// How many of the tenant's messages the partition had out before these picks.
    pub held: u32,
    /// Whether the partition had to put back some of its previous picks of this tenant.
    pub waiting: bool,
}

#[derive(Debug, Default)]
pub struct Throttle {
    interval: Option<Duration>,
    tenant_interval: Option<Duration>,
    in_flight: Option<u32>,
    /// When the messages that have gone out would all have done so at exactly the rate.
    paid_at: Option<Instant>,
    tenants: HashMap<TenantHash, Tab>,
    prune_at: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tab {
    paid_at: Option<Instant>,
    /// How many messages the other partitions had out when picks were last put back, and until when that count is used.
    elsewhere: Option<(u32, Instant)>,
    yield_until: Option<Instant>,
}

impl Throttle {
    pub fn configure(&mut self, config: &SubscriptionConfig) {
        let interval = |rate| Duration::from_secs(1).checked_div(rate);
        let rates = (interval(config.per_second), interval(config.per_tenant_per_second));
        if rates != (self.interval, self.tenant_interval) {
            *self = Self { interval: rates.0, tenant_interval: rates.1, ..Self::default() };
        }
        self.in_flight = Some(config.in_flight_per_tenant).filter(|limit| *limit > 0);
    }

    pub fn limits_rate(&self) -> bool {
        self.interval.is_some() || self.tenant_interval.is_some()
    }

    pub fn limits_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn all_held_until(&self, now: Instant) -> Option<Instant> {
        held_until(self.paid_at, now)
    }

    /// The manifest's name for the rate limit that holds the tenant's messages back, if one does.
    pub fn rate_reached(&self, tenant: TenantHash, now: Instant) -> Option<&'static str> {
        let own = self.tenants.get(&tenant).and_then(|tab| tab.paid_at);
        let rates = [(own, "limits.perTenantPerSecond"), (self.paid_at, "limits.perSecond")];
        rates.into_iter().find(|(paid_at, _)| *paid_at > Some(now)).map(|(_, name)| name)
    }

    pub fn held_until(&self, tenant: &Tenant, now: Instant) -> Option<Instant> {
        let tab = self.tenants.get(&tenant.hash).copied().unwrap_or_default();
        let elsewhere = tab.elsewhere.filter(|(_, until)| *until > now);
        let full = self.room(tenant.hash, elsewhere.map_or(0, |(held, _)| held), now) <= tenant.out;
        held_until(tab.paid_at, now)
            .max(full.then(|| elsewhere.map_or(now + ASK_AGAIN_AFTER, |(_, until)| until)))
    }

    /// How many of the tenant's messages this partition may have out.
    pub fn room(&self, tenant: TenantHash, elsewhere: u32, now: Instant) -> u32 {
        let yields = self.tenants.get(&tenant).is_some_and(|tab| tab.yield_until > Some(now));
        self.in_flight.map_or(u32::MAX, |limit| limit.saturating_sub(elsewhere + u32::from(yields)))
    }

    pub fn spend(&mut self, tenant: TenantHash, count: u32, now: Instant) {
        let pay = |paid_at: Option<Instant>, interval| {
            Some(paid_at.map_or(now, |at| at.max(now)) + interval * count)
        };
        self.paid_at = self.interval.and_then(|interval| pay(self.paid_at, interval));
        if let Some(interval) = self.tenant_interval {
            let tab = self.tab(tenant, now);
            tab.paid_at = pay(tab.paid_at, interval);
        }
    }

    /// Takes back a pick that the other partitions left no room for. `pause`, from 0 to 1, differs between
    /// partitions, so that two which refused each other's picks do not collide again.
    pub fn refuse(&mut self, tenant: TenantHash, elsewhere: u32, pause: f64, now: Instant) {
        let refund = |paid_at: Option<Instant>, interval: Option<Duration>| paid_at?.checked_sub(interval?);
        self.paid_at = refund(self.paid_at, self.interval);
        let (interval, tab) = (self.tenant_interval, self.tab(tenant, now));
        tab.paid_at = refund(tab.paid_at, interval);
        tab.elsewhere = Some((elsewhere, now + ASK_AGAIN_AFTER.mul_f64(0.5 + pause)));
    }

    /// Whether the tenant's last picks were put back. Clears that state.
    pub fn take_waiting(&mut self, tenant: TenantHash) -> bool {
        self.tenants.get_mut(&tenant).and_then(|tab| tab.elsewhere.take()).is_some()
    }

    /// Leaves a slot to a waiting partition that has fewer of the tenant's messages out than our `own`. A
    /// partition that refilled each slot as it freed it would starve the others.
    pub fn hear(&mut self, usage: &TenantUsage, own: u32, now: Instant) {
        let yields = usage.waiting && usage.held < own;
        if yields || self.tenants.contains_key(&usage.tenant) {
            self.tab(usage.tenant, now).yield_until = yields.then(|| now + YIELD_FOR);
        }
    }

    fn tab(&mut self, tenant: TenantHash, now: Instant) -> &mut Tab {
        if self.tenants.len() >= self.prune_at {
            let latest =
                |tab: &Tab| tab.paid_at.max(tab.yield_until).max(tab.elsewhere.map(|(_, until)| until));
            self.tenants.retain(|_, tab| latest(tab) > Some(now));
            self.prune_at = 2 * self.tenants.len() + 1024;
        }
        self.tenants.entry(tenant).or_default()
    }
}

fn held_until(paid_at: Option<Instant>, now: Instant) -> Option<Instant> {
    paid_at.filter(|at| *at > now + BURST).map(|at| at - BURST)
}
