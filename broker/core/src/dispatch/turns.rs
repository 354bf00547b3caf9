//! The messages that could go out now, and the order in which tenants get theirs.
//!
//! Each class has a clock. A tenant's turns fall on the multiples of its *stride*, which is shorter the
//! more it weighs. Tenants whose turns fall together go by the offsets of their messages, so a round
//! among many of them reads the log once, from front to back.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Instant,
};

use millrace_api::Offset;

use super::{
    backlog::{Item, LaneId},
    classes::{Class, Share},
    tenants::TenantId,
};

/// The stride of weight 1. Every weight up to 16 divides it.
const ROUND: u64 = 720_720;
/// The longest that a newly ready tenant waits for its first turn, on the class's clock. Without any wait, a
/// flood of such tenants would stop the clock.
const ENTRANCE: u64 = ROUND / 16;
const CROWDED_FROM: usize = 4096;

#[derive(Debug, Default)]
pub struct Turns {
    /// Indexed by `TenantId`.
    takers: Vec<Taker>,
    ready: usize,
    rounds: BTreeMap<Class, Round>,
    parked: BTreeSet<(Instant, TenantId)>,
}

/// One tenant's ready messages. Most have only one, which then costs no allocation.
#[derive(Debug, Default)]
struct Taker {
    next: Option<Item>,
    later: BTreeMap<Rank, Item>,
    /// The tenant's place in the order. A tenant with nothing ready loses it when its turn comes.
    seat: Option<Seat>,
}

/// Orders a tenant's messages: by priority, highest first, and then by offset.
type Rank = (Reverse<u8>, Offset);

#[derive(Clone, Copy, Debug)]
struct Seat {
    share: Share,
    place: Place,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Turn(u64, Offset),
    ParkedUntil(Instant),
}

#[derive(Debug, Default)]
struct Round {
    clock: u64,
    order: BTreeSet<(u64, Offset, TenantId)>,
    /// The total weight of the tenants in `order`.
    weight: u64,
}

impl Turns {
    pub fn len(&self) -> usize {
        self.ready
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.takers.iter().flat_map(|taker| taker.next.iter().chain(taker.later.values()))
    }

    /// The weight of the tenants that take turns now.
    pub fn weight(&self, class: Class) -> u64 {
        self.rounds.get(&class).map_or(0, |round| round.weight)
    }

    pub fn has(&self, lane: LaneId) -> bool {
        self.takers.get(lane.0.0 as usize).is_some_and(|Taker { next, later, .. }| {
            next.is_some_and(|item| item.lane == lane)
                || later.range((lane.1, Offset(0))..).next().is_some_and(|(_, item)| item.lane == lane)
        })
    }

    pub fn insert(&mut self, mut item: Item, share: Share) {
        let tenant = item.lane.0;
        self.ready += 1;
        let taker = self.taker(tenant);
        match &mut taker.next {
            None => taker.next = Some(item),
            Some(next) => {
                if rank(&item) < rank(next) {
                    std::mem::swap(next, &mut item);
                }
                taker.later.insert(rank(&item), item);
            }
        }
        // The seat may be that of an earlier tenant with the same id.
        if taker.seat.is_none_or(|seat| seat.share != share) {
            self.enter(tenant, share);
        }
    }

    pub fn remove(&mut self, item: &Item) {
        let Taker { next, later, .. } = self.taker(item.lane.0);
        let removed = match next.is_some_and(|next| next.offset == item.offset) {
            true => std::mem::replace(next, later.pop_first().map(|(_, item)| item)),
            false => later.remove(&rank(item)),
        };
        if later.is_empty() {
            // An emptied map would keep its last node.
            later.clear();
        }
        self.ready -= usize::from(removed.is_some());
    }

    pub fn remove_before(&mut self, floor: Offset) -> Vec<Item> {
        let removed: Vec<_> = self.items().filter(|item| item.offset < floor).copied().collect();
        removed.iter().for_each(|item| self.remove(item));
        removed
    }

    /// Gives a new turn to each tenant whose class or weight has changed.
    pub fn reseat(&mut self, share_of: impl Fn(TenantId) -> Share) {
        for tenant in (0..self.takers.len() as u32).map(TenantId) {
            if self.seat_of(tenant).is_some_and(|seat| seat.share != share_of(tenant)) {
                self.enter(tenant, share_of(tenant));
            }
        }
    }

    /// The message whose turn it is. A tenant whose next message is `held_until` some time is parked until then.
    pub fn front(
        &mut self,
        class: Class,
        now: Instant,
        held_until: impl Fn(&Item) -> Option<Instant>,
    ) -> Option<Item> {
        while let Some(&(_, tenant)) = self.parked.first().filter(|(until, _)| *until <= now) {
            self.unpark(tenant);
        }
        loop {
            let &(.., tenant) = self.rounds.get(&class)?.order.first()?;
            match self.next_of(tenant).map(|item| (item, held_until(&item))) {
                Some((item, None)) => return Some(item),
                Some((_, Some(until))) => {
                    self.seat(tenant, Seat { place: Place::ParkedUntil(until), ..self.seat_of(tenant)? })
                }
                None => self.unseat(tenant),
            }
        }
    }

    /// Passes the turn on, once the tenant's message has been removed and its next has come up.
    pub fn pass(&mut self, tenant: TenantId) {
        if let Some(Seat { share, place: Place::Turn(turn, _) }) = self.seat_of(tenant) {
            let Some(round) = self.rounds.get_mut(&share.class) else { return };
            // For a tenant that is alone, and a whole stride ahead of the clock, passing would only move both along.
            if round.order.len() == 1 && turn == round.clock + stride(share) {
                return;
            }
            round.clock = round.clock.max(turn);
            self.give_turn(tenant, share, (turn / stride(share) + 1) * stride(share));
        }
    }

    /// The messages within `offsets` that tenants of weight 1 will get in the next round. Empty unless the
    /// round is so crowded that its chunks leave the cache before the next round.
    pub fn next_round(&self, class: Class, offsets: Range<Offset>) -> impl Iterator<Item = Offset> {
        let crowded = self.rounds.get(&class).filter(|round| round.order.len() >= CROWDED_FROM);
        crowded.into_iter().flat_map(move |round| {
            let place = |offset| ((round.clock / ROUND + 1) * ROUND, offset, TenantId::SHARED);
            round.order.range(place(offsets.start)..place(offsets.end)).map(|(_, offset, _)| *offset)
        })
    }

    pub fn unpark(&mut self, tenant: TenantId) {
        if let Some(Seat { share, place: Place::ParkedUntil(_) }) = self.seat_of(tenant) {
            self.enter(tenant, share);
        }
    }

    pub fn next_unparking(&self) -> Option<Instant> {
        self.parked.first().map(|(until, _)| *until)
    }

    fn next_of(&self, tenant: TenantId) -> Option<Item> {
        self.takers.get(tenant.0 as usize)?.next
    }

    fn seat_of(&self, tenant: TenantId) -> Option<Seat> {
        self.takers.get(tenant.0 as usize)?.seat
    }

    fn taker(&mut self, tenant: TenantId) -> &mut Taker {
        let index = tenant.0 as usize;
        if index >= self.takers.len() {
            self.takers.resize_with(index + 1, Taker::default);
        }
        &mut self.takers[index]
    }

    fn enter(&mut self, tenant: TenantId, share: Share) {
        let clock = self.rounds.get(&share.class).map_or(0, |round| round.clock);
        self.give_turn(tenant, share, clock + stride(share).min(ENTRANCE));
    }

    fn give_turn(&mut self, tenant: TenantId, share: Share, turn: u64) {
        let offset = self.next_of(tenant).map(|item| item.offset).unwrap_or_default();
        self.seat(tenant, Seat { share, place: Place::Turn(turn, offset) });
    }

    fn seat(&mut self, tenant: TenantId, seat: Seat) {
        self.taker(tenant).seat.replace(seat).inspect(|earlier| self.vacate(tenant, *earlier));
        match seat.place {
            Place::Turn(turn, offset) => {
                let round = self.rounds.entry(seat.share.class).or_default();
                round.order.insert((turn, offset, tenant));
                round.weight += u64::from(seat.share.weight);
            }
            Place::ParkedUntil(until) => _ = self.parked.insert((until, tenant)),
        }
    }

    fn unseat(&mut self, tenant: TenantId) {
        self.taker(tenant).seat.take().inspect(|seat| self.vacate(tenant, *seat));
    }

    fn vacate(&mut self, tenant: TenantId, Seat { share, place }: Seat) {
        match place {
            Place::Turn(turn, offset) => {
                let round = self.rounds.entry(share.class).or_default();
                round.order.remove(&(turn, offset, tenant));
                round.weight -= u64::from(share.weight);
            }
            Place::ParkedUntil(until) => _ = self.parked.remove(&(until, tenant)),
        }
    }
}

fn rank(item: &Item) -> Rank {
    (item.lane.1, item.offset)
}

fn stride(share: Share) -> u64 {
    ROUND / u64::from(share.weight)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_round_knows_the_next_rounds_messages_of_the_tenants_that_it_has_passed() {
        let (mut turns, share) = (Turns::default(), Share { class: Class::UNCLAIMED, weight: 1 });
        for (number, round) in (0..CROWDED_FROM as u32).flat_map(|number| [(number, 0), (number, 1)]) {
            let (tenant, offset) = (TenantId(number), Offset(10_000 * round + u64::from(number)));
            turns.insert(
                Item { offset, lane: LaneId(tenant, Reverse(0)), tenant, key: None, size: 0, fault: 0 },
                share,
            );
        }
        for _ in 0..3 {
            let item = turns.front(share.class, Instant::now(), |_| None).unwrap();
            turns.remove(&item);
            turns.pass(item.tenant);
        }
        let ahead = turns.next_round(share.class, Offset(10_001)..Offset(20_000));
        assert_eq!(Vec::from_iter(ahead), [Offset(10_001), Offset(10_002)]);
    }
}
