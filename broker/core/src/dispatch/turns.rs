//! The messages that could go out now, and the order in which tenants get theirs.
//!
//! Each class has a clock. A tenant's turns fall on the multiples of its *stride*, which is shorter the
//! more it weighs. Tenants whose turns fall together go by the offsets of their messages, so a round
//! among many of them reads the log once, from front to back.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use millrace_api::Offset;

use super::hash::HashMap;
use super::{
    backlog::{Item, LaneId},
    classes::{Class, Share},
    tenants::TenantId,
};

/// The stride of weight 1. Every weight up to 16 divides it.
const ROUND: u64 = 720_720;
/// A tenant that has had nothing ready waits no longer than this. If it did not wait at all, a flood of
/// such tenants would stop the clock.
const ENTRANCE: u64 = ROUND / 16;

#[derive(Debug, Default)]
pub struct Turns {
    ready: BTreeMap<(LaneId, Offset), Item>,
    /// A tenant that has nothing ready loses its seat when its turn comes.
    seats: HashMap<TenantId, Seat>,
    rounds: BTreeMap<Class, Round>,
    parked: BTreeSet<(Instant, TenantId)>,
}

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
    /// Of the tenants in `order`.
    weight: u64,
}

impl Turns {
    pub fn len(&self) -> usize {
        self.ready.len()
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.ready.values()
    }

    /// The weight of the tenants that take turns now.
    pub fn weight(&self, class: Class) -> u64 {
        self.rounds.get(&class).map_or(0, |round| round.weight)
    }

    pub fn has(&self, lane: LaneId) -> bool {
        self.ready.range((lane, Offset(0))..).next().is_some_and(|((first, _), _)| *first == lane)
    }

    pub fn insert(&mut self, item: Item, share: Share) {
        self.ready.insert((item.lane, item.offset), item);
        // The seat may be that of an earlier tenant with the same id.
        if self.seats.get(&item.lane.0).is_none_or(|seat| seat.share != share) {
            self.enter(item.lane.0, share);
        }
    }

    pub fn remove(&mut self, item: &Item) {
        self.ready.remove(&(item.lane, item.offset));
    }

    pub fn remove_before(&mut self, floor: Offset) -> Vec<Item> {
        self.ready.extract_if(.., |(_, offset), _| *offset < floor).map(|(_, item)| item).collect()
    }

    /// Moves the tenants whose share has changed.
    pub fn reseat(&mut self, share_of: impl Fn(TenantId) -> Share) {
        let changed = self.seats.iter().filter(|(tenant, seat)| seat.share != share_of(**tenant));
        for tenant in changed.map(|(tenant, _)| *tenant).collect::<Vec<_>>() {
            self.enter(tenant, share_of(tenant));
        }
    }

    /// The message whose turn it is. A tenant is parked for as long as `held_until` says of its next.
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
                    self.seat(tenant, Seat { place: Place::ParkedUntil(until), ..self.seats[&tenant] })
                }
                None => self.unseat(tenant),
            }
        }
    }

    /// Passes the turn on, once the tenant's message has been removed and its next has come up.
    pub fn pass(&mut self, tenant: TenantId) {
        if let Some(&Seat { share, place: Place::Turn(turn, _) }) = self.seats.get(&tenant) {
            let Some(round) = self.rounds.get_mut(&share.class) else { return };
            // Alone, and a whole stride ahead of the clock, it would only move both along.
            if round.order.len() == 1 && turn == round.clock + stride(share) {
                return;
            }
            round.clock = round.clock.max(turn);
            self.give_turn(tenant, share, (turn / stride(share) + 1) * stride(share));
        }
    }

    pub fn unpark(&mut self, tenant: TenantId) {
        if let Some(&Seat { share, place: Place::ParkedUntil(_) }) = self.seats.get(&tenant) {
            self.enter(tenant, share);
        }
    }

    pub fn next_unparking(&self) -> Option<Instant> {
        self.parked.first().map(|(until, _)| *until)
    }

    fn next_of(&self, tenant: TenantId) -> Option<Item> {
        let first = self.ready.range((LaneId(tenant, Reverse(u8::MAX)), Offset(0))..).next();
        first.map(|(_, item)| *item).filter(|item| item.lane.0 == tenant)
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
        self.seats.insert(tenant, seat).inspect(|earlier| self.vacate(tenant, *earlier));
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
        self.seats.remove(&tenant).inspect(|seat| self.vacate(tenant, *seat));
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

fn stride(share: Share) -> u64 {
    ROUND / u64::from(share.weight)
}
