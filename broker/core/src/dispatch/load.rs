//! A subscription's work in this partition for one class of workers. Autoscaling goes by it.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use millrace_api::{MemberId, Offset, proto::admin::Load};

use super::{
    Dispatcher, Now, backlog::Item, classes::Class, dispatcher::Whereabouts, rate::Rate, tenants::TenantId,
};
use crate::partition::Progress;

/// The factor by which earlier leases' weight in the mean handling time decays each time that a lease ends.
const MEMORY: f64 = 0.99;

#[derive(Debug, Default)]
pub struct Meter {
    pub arrivals: Rate,
    /// When a worker last asked for messages.
    pub asked_at: Option<Instant>,
    /// Whether a worker has asked for messages since a classic Kafka group last committed.
    pub has_workers: bool,
    /// How many messages a classic Kafka group has committed. Such a group takes no leases.
    pub committed: u64,
    busy_seconds: f64,
    handled: f64,
}

impl Meter {
    pub fn finish(&mut self, lasted: Duration) {
        self.busy_seconds = self.busy_seconds * MEMORY + lasted.as_secs_f64();
        self.handled = self.handled * MEMORY + 1.0;
    }
}

impl Dispatcher {
    /// The load for the groups of `tier`, which is empty for groups without one. `None` until a new schedule
    /// has scanned the backlog that it inherited.
    pub fn load(&self, tier: &str, now: Now) -> Option<Load> {
        let Some(class) = self.classes.served_by(tier) else { return Some(Load::default()) };
        let served = |tenant: TenantId| self.class_of(tenant) == class;
        let (mut load, mut tenants, mut no_work) = (Load::default(), HashSet::new(), 0);
        for (item, whereabouts) in self.followed.values().filter(|(item, _)| served(item.tenant)) {
            match whereabouts {
                Whereabouts::Out(holding) => {
                    load.in_flight += 1;
                    tenants.insert(item.tenant);
                    if let Some((holder, since)) = holding {
                        load.out_seconds += now.steady.saturating_duration_since(*since).as_secs_f64();
                        *load.holders.entry(holder.0).or_default() += 1;
                    }
                }
                Whereabouts::BackingOff(_) | Whereabouts::Judged | Whereabouts::Acked => no_work += 1,
                Whereabouts::Ready | Whereabouts::AtGate(_) => {}
            }
        }
        load.holders.remove(&MemberId::NONE.0);
        (load.backlog, load.runnable) = (load.in_flight, load.in_flight);
        if self.delivers {
            let backlogs = self.backlog.tenants.backlogs().filter(|(tenant, _)| served(*tenant));
            load.backlog = backlogs.map(|(_, backlog)| backlog).sum::<u64>().saturating_sub(no_work);
            let open = self.head.as_ref().map(|head| head.first_backing_off());
            for item in self
                .turns
                .items()
                .filter(|item| served(item.tenant) && open.is_none_or(|end| item.offset < end))
            {
                load.runnable += 1;
                tenants.insert(item.tenant);
            }
            // Messages that are still in a lane count as runnable, since their keys show only as they come up.
            let unseen = self
                .backlog
                .lanes_before(self.scanned)
                .map(|lane| lane.0)
                .filter(|tenant| tenants.contains(tenant));
            load.runnable += unseen.map(|tenant| self.backlog.tenants.total_of_one(tenant)).sum::<u64>();
            load.runnable = load.runnable.min(if self.follows_log() { 1 } else { load.backlog });
        }
        load.tenants = tenants.len() as u64;
        if let Some(meter) = self.meters.get(&class) {
            (load.busy_seconds, load.handled) = (meter.busy_seconds, meter.handled);
            load.committed = meter.committed;
            // A single burst counts as backlog, and not as a rate.
            load.arrivals_per_second = meter.arrivals.steady_per_second(now.wall);
        }
        (self.scanned >= self.inherited).then_some(load)
    }

    /// Each tier's backlog, and the oldest of its messages that have come up. Tenants in no tier are listed under "".
    pub fn by_tier(&self) -> BTreeMap<&str, (u64, Option<Offset>)> {
        let tier_of = |tenant| self.classes.tier_of(self.backlog.tenants.hash(tenant));
        let mut tiers = BTreeMap::<_, (_, Option<_>)>::new();
        self.backlog
            .tenants
            .backlogs()
            .for_each(|(tenant, backlog)| tiers.entry(tier_of(tenant)).or_insert((0, None)).0 += backlog);
        for item in self.unpaused_items() {
            let (_, oldest) = tiers.entry(tier_of(item.tenant)).or_default();
            *oldest = Some(oldest.map_or(item.offset, |oldest| item.offset.min(oldest)));
        }
        tiers
    }

    /// The oldest unsettled message that is not a paused tenant's. What the scan has not reached counts as such.
    pub fn oldest_unpaused(&self, progress: &Progress, end: Offset) -> Option<Offset> {
        let first_from = |from| progress.unsettled(from..end).next().map(|run| run.start);
        if !self.classes.has_paused() {
            return first_from(Offset(0));
        }
        self.unpaused_items().map(|item| item.offset).chain(first_from(self.scanned)).min()
    }

    /// Whether a worker has asked this leader for messages since a classic Kafka group last committed.
    pub fn has_workers(&self) -> bool {
        self.meters.values().any(|meter| meter.has_workers)
    }

    fn unpaused_items(&self) -> impl Iterator<Item = &Item> {
        self.items_up().filter(|item| self.class_of(item.tenant) != Class::PAUSED)
    }

    pub(super) fn meter(&mut self, tenant: TenantId) -> &mut Meter {
        self.meters.entry(self.class_of(tenant)).or_default()
    }

    pub(super) fn class_of(&self, tenant: TenantId) -> Class {
        self.classes.share(self.backlog.tenants.hash(tenant)).class
    }
}
