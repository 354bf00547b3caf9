//! Choosing what goes out.

use std::time::Instant;

use millrace_api::{MemberId, Offset, SubscriptionId, limits, proto::admin::Delivery};

use super::{
    Dispatcher, Now, TenantUsage, backlog::Item, classes::Class, dispatcher::Whereabouts, head::Obstacle,
    tenants::TenantId,
};
use crate::partition::{Command, Progress, Revision};

/// The weight 1 in an offer. It is large so that a tenant's weight can be divided among its partitions.
const WEIGHT_UNIT: u64 = 1 << 16;
/// About how many small messages a chunk has.
const CHUNK_MESSAGES: u64 = 512;

/// Who asks for messages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Worker<'a> {
    pub member: MemberId,
    /// The tier of the worker's group, or empty if the group has none.
    pub tier: &'a str,
    /// Identifies the worker's pod, if it has one.
    pub holder: MemberId,
}

/// What a partition could give a worker now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// About how many messages are ready. It is 0 only if none is.
    pub ready: usize,
    /// The offer's share of the worker's slots, relative to other partitions' offers.
    pub weight: u64,
    /// When a limit next lets a message go, if a limit holds all of them back.
    pub again_at: Option<Instant>,
}

/// Messages that the schedule counts as out. Their command must be proposed, or the schedule dropped.
#[derive(Debug)]
pub struct Picks {
    revision: Revision,
    items: Vec<Item>,
    /// One entry for each picked tenant. Empty unless the subscription has limits.
    pub usages: Vec<TenantUsage>,
    /// Messages near the picked ones that go out in the next round, sorted. Reading them now saves reading
    /// their chunks again.
    pub ahead: Vec<Offset>,
    /// Whether a picked message may have an expiry, which must then be checked before it goes to the worker.
    pub may_expire: bool,
}

impl Picks {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn offsets(&self) -> impl Iterator<Item = Offset> {
        self.items.iter().map(|item| item.offset)
    }

    pub fn into_command(self, subscription: SubscriptionId) -> Command {
        Command::Lease { subscription, revision: self.revision, offsets: self.offsets().collect() }
    }
}

impl Dispatcher {
    pub fn offer(&mut self, Worker { member, tier, .. }: Worker<'_>, now: Instant) -> Offer {
        let Some(class) = self.classes.served_by(tier) else { return Offer::default() };
        let meter = self.meters.entry(class).or_default();
        (meter.asked_at, meter.has_workers) = (Some(now), true);
        if self.front(class, self.bound(member), now).is_none() {
            let again_at = self.throttle.all_held_until(now).or(self.turns.next_unparking());
            return Offer {
                again_at: again_at.filter(|_| self.delivers && self.turns.len() > 0),
                ..Offer::default()
            };
        }
        let plenty = self.head.is_some() || self.has_plenty();
        let ready = if plenty { limits::REQUEST_MESSAGES } else { self.turns.len() };
        Offer {
            ready,
            weight: self.turns.weight(class) * WEIGHT_UNIT / u64::from(self.siblings),
            again_at: None,
        }
    }

    /// Takes up to `max` messages, and stops once `budget` bytes are spent.
    pub fn pick(
        &mut self,
        Worker { member, tier, holder }: Worker<'_>,
        max: usize,
        budget: &mut usize,
        progress: &Progress,
        now: Now,
    ) -> Picks {
        let (class, bound, mut items) = (self.classes.served_by(tier), self.bound(member), Vec::new());
        while items.len() < max
            && *budget > 0
            && let Some(item) = class.and_then(|class| self.front(class, bound, now.steady))
        {
            *budget = budget.saturating_sub(1 << item.size);
            self.turns.remove(&item);
            self.set_out(item, Some((holder, now.steady)));
            self.throttle.spend(self.backlog.tenants[item.tenant].hash, 1, now.steady);
            if let Some(head) = &mut self.head {
                head.set(item.offset, Some(Obstacle::Out));
                head.hand_to(member);
            }
            self.prime(item.lane, progress, now);
            self.turns.pass(item.lane.0);
            items.push(item);
        }
        let ahead = class.map(|class| self.next_round_among(class, &items)).unwrap_or_default();
        Picks {
            revision: self.rules.revision,
            usages: self.usages(&items),
            items,
            ahead,
            may_expire: self.expiries.are_possible(),
        }
    }

    fn next_round_among(&self, class: Class, items: &[Item]) -> Vec<Offset> {
        let offsets = || items.iter().map(|item| item.offset);
        let Some((first, last)) = offsets().min().zip(offsets().max()) else { return Vec::new() };
        let around = Offset(first.0.saturating_sub(CHUNK_MESSAGES))..last.plus(CHUNK_MESSAGES);
        self.turns.next_round(class, around).take(4 * items.len() + CHUNK_MESSAGES as usize).collect()
    }

    /// Whether the picks must wait until the earlier messages that the filter refused are settled. An edit of
    /// the filter could otherwise bring an older message of a key up while a newer one is out.
    pub fn awaits_misses(&self, picks: &Picks, progress: &Progress) -> bool {
        let last = picks.offsets().max();
        self.rules.delivery != Delivery::Competing
            && picks.revision == self.rules.revision
            && last.is_some_and(|last| self.misses.reach_before(last, progress))
    }

    /// Puts back the picks that are over `inFlightPerTenant`. `elsewhere` is how many messages the other
    /// partitions have out, for each of `picks.usages`. `chance` is a random number from 0 to 1.
    pub fn cut(&mut self, picks: &mut Picks, elsewhere: &[u32], chance: f64, progress: &Progress, now: Now) {
        // A pick that is no longer out has been removed, or belongs to an earlier schedule.
        let current = picks.revision == self.rules.revision;
        picks.items.retain(|item| {
            current && matches!(self.followed.get(&item.offset), Some((_, Whereabouts::Out(_))))
        });
        let usage_of = |tenant| picks.usages.iter().position(|usage| usage.tenant == tenant);
        let (mut kept, mut halted) = (vec![0; picks.usages.len()], false);
        picks.items.retain(|item| {
            let tenant = self.backlog.tenants[item.tenant].hash;
            let Some((index, held)) =
                usage_of(tenant).and_then(|index| Some((index, *elsewhere.get(index)?)))
            else {
                return true;
            };
            let fits = !halted
                && picks.usages[index].held + kept[index] < self.throttle.room(tenant, held, now.steady);
            kept[index] += u32::from(fits);
            if !fits {
                halted = self.head.is_some();
                self.throttle.refuse(tenant, held, chance, now.steady);
                self.follow(item.offset, progress, now);
            }
            fits
        });
        picks.usages.iter_mut().zip(kept).for_each(|(usage, kept)| usage.picked = kept);
    }

    /// Answers another partition: adds to `held` how many messages this one has out, for each tenant of `usages`.
    pub fn answer(&mut self, usages: &[TenantUsage], held: &mut [u32], now: Instant) {
        // A new leader does not know the tenants of its inherited leases until the scan has reached them.
        let unknown = self.deadlines.count_from(self.scanned) as u32;
        for (usage, held) in usages.iter().zip(held) {
            let own = self.backlog.tenants.find(usage.tenant).map_or(0, |id| self.backlog.tenants[id].out);
            self.throttle.hear(usage, own, now);
            *held += own + unknown;
        }
    }

    /// Charges the rates with the messages that another partition has handed out.
    pub fn spend(&mut self, usages: &[TenantUsage], now: Instant) {
        usages.iter().for_each(|usage| self.throttle.spend(usage.tenant, usage.picked, now));
    }

    fn usages(&mut self, items: &[Item]) -> Vec<TenantUsage> {
        if !self.throttle.limits_rate() && !self.throttle.limits_flight() {
            return Vec::new();
        }
        let mut tenants: Vec<_> = items.iter().map(|item| item.tenant).collect();
        tenants.sort_unstable();
        let usage = |same: &[TenantId]| {
            let (tenant, picked) = (&self.backlog.tenants[same[0]], same.len() as u32);
            let waiting = self.throttle.take_waiting(tenant.hash);
            TenantUsage { tenant: tenant.hash, picked, held: tenant.out - picked, waiting }
        };
        tenants.chunk_by(PartialEq::eq).map(usage).collect()
    }

    /// The offset below which messages may go to `member`.
    fn bound(&self, member: MemberId) -> Offset {
        self.head.as_ref().map_or(Offset(u64::MAX), |head| head.bound(member))
    }

    fn front(&mut self, class: Class, bound: Offset, now: Instant) -> Option<Item> {
        if !self.delivers || self.throttle.all_held_until(now).is_some() {
            return None;
        }
        let held_until = |item: &Item| self.throttle.held_until(&self.backlog.tenants[item.tenant], now);
        self.turns.front(class, now, held_until).filter(|item| item.offset < bound)
    }
}
