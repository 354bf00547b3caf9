//! Taking what has been read from the log into the schedule.

use std::ops::Range;

use millrace_api::{Offset, TenantHash};

use super::{
    Dispatcher, Now,
    backlog::{Backlog, Item},
    rules::Unfit,
    scan::{Found, Purpose, Scan, Scanned, Sighting, Sightings},
    tenants::TenantId,
};
use crate::partition::{DeliveryState, Miss, Progress};

impl Dispatcher {
    /// Whether the scan has seen the log up to `end`.
    pub fn is_caught_up(&self, end: Offset) -> bool {
        self.scanned >= end
    }

    /// Adds the next chunk of the scan, and the next of the refill, to `scans`. `subscriptions` is how many
    /// the partition has.
    pub(super) fn poll_scans(
        &mut self,
        progress: &Progress,
        end: Offset,
        subscriptions: usize,
        scans: &mut Vec<Scan>,
    ) {
        // Settled messages are skipped, since they may be gone from the log.
        let unsettled = |from, end| progress.unsettled(from..end).next().map(|run| run.start);
        if self.scanned < end {
            self.scanned = unsettled(self.scanned, end).unwrap_or(end);
        }
        let scan = |from: Offset, purpose, untouched_until, flooded| Scan {
            rules: self.rules.clone(),
            from,
            purpose,
            behind: if purpose == Purpose::New { end.0 - from.0 } else { u64::MAX },
            untouched_until,
            flooded,
        };
        if self.scanned < end {
            // Spilled messages must be read a second time, so spilling unseen pays only when there is much to scan.
            let to_scan = (end.0 - self.scanned.0).saturating_mul(subscriptions as u64);
            let flooded = self.flooded.filter(|_| to_scan >= self.backlog.account.long_scan());
            scans.push(scan(self.scanned, Purpose::New, progress.first_touched(self.scanned..end), flooded));
        }
        if let Some(at) = self.backlog.refill.poll()
            && let Some(from) = unsettled(at, self.scanned)
        {
            scans.push(scan(from, Purpose::Refill(at), from, None));
        }
    }

    pub(super) fn handle_scanned(&mut self, scanned: Scanned, progress: &Progress, now: Now) {
        let Scanned { from, end, purpose, .. } = scanned;
        let current = scanned.revision == self.rules.revision
            && match purpose {
                Purpose::New => from == self.scanned,
                Purpose::Refill(at) => self.backlog.advance_refill(at, end),
            };
        match scanned.found {
            _ if !current => return,
            Found::Each(mut sightings) => {
                for (offset, message) in (from.0..).map(Offset).zip(&mut sightings.messages) {
                    if message.expires_at.is_some_and(|time| self.rules.horizon.has_passed(offset, time))
                        && !matches!(message.unfit, Some(Unfit::Missed(_)))
                    {
                        (message.unfit, message.expires_at) = (Some(Unfit::Expired), None);
                    }
                }
                self.take_in(from, &sightings, purpose, progress, now)
            }
            // Retention has removed some of the chunk since it was read, so it is scanned again.
            _ if progress.first_touched(from..end) < end => return,
            Found::Misses(miss) => self.misses.push(from..end, miss),
            Found::Flood { tenant, priority } => match self.backlog.tenants.find(tenant) {
                Some(tenant) => self.spill(from..end, tenant, priority, progress, now),
                // The tenant's record has gone with its backlog. The chunk is scanned again, for the tenant's name.
                None => {
                    self.flooded = None;
                    return;
                }
            },
        }
        if purpose == Purpose::New {
            self.scanned = end;
        }
    }

    fn spill(&mut self, run: Range<Offset>, tenant: TenantId, priority: u8, progress: &Progress, now: Now) {
        self.misses.held_back_until = None;
        self.backlog.tenants.extend(tenant, run.clone());
        self.meter_arrivals(tenant, run.clone(), now);
        let lane = self.backlog.lane_of(tenant, priority);
        self.backlog.spill(lane, run);
        self.prime(lane, progress, now);
    }

    /// Adds a new message to its tenant's backlog.
    fn count_in(&mut self, offset: Offset, name: &str, hash: TenantHash, now: Now) -> TenantId {
        let (run, Backlog { tenants, account, .. }) = (offset..offset.plus(1), &mut self.backlog);
        let tenant = tenants.add(name, hash, self.classes.is_named(hash), run.clone(), account);
        self.meter_arrivals(tenant, run, now);
        tenant
    }

    fn meter_arrivals(&mut self, tenant: TenantId, run: Range<Offset>, now: Now) {
        let arrived = run.end.0.saturating_sub(run.start.max(self.inherited).0);
        if arrived > 0 {
            self.meter(tenant).arrivals.add(arrived, now.wall);
        }
    }

    pub(super) fn take_in(
        &mut self,
        from: Offset,
        Sightings { messages, tenants }: &Sightings,
        purpose: Purpose,
        progress: &Progress,
        now: Now,
    ) {
        // A run of one lane's new messages is primed once.
        let mut unprimed = None;
        for (offset, sighting) in (from.0..).map(Offset).zip(messages) {
            let (name, hash) = &tenants[sighting.tenant];
            match (progress.delivery_state(offset), purpose, &sighting.unfit) {
                (DeliveryState::Settled, ..)
                | (_, Purpose::Refill(_), Some(Unfit::Missed(_) | Unfit::Expired)) => {}
                (DeliveryState::Due(_), Purpose::New, Some(Unfit::Missed(miss)))
                    if !progress.was_tried(offset) =>
                {
                    self.misses.push(offset..offset.plus(1), *miss);
                }
                (DeliveryState::Due(_), Purpose::New, Some(Unfit::Expired))
                    if !progress.was_tried(offset) =>
                {
                    self.expiries.push(offset, sighting.size);
                }
                (_, Purpose::New, unfit) => {
                    sighting.expires_at.inspect(|time| self.expiries.note(offset, *time));
                    self.misses.held_back_until.take_if(|_| !matches!(unfit, Some(Unfit::Missed(_))));
                    let tenant = self.count_in(offset, name, *hash, now);
                    let item = self.item(offset, tenant, sighting);
                    if let Some(lane) = unprimed.replace(item.lane).filter(|lane| *lane != item.lane) {
                        self.prime(lane, progress, now);
                    }
                    // A command may touch a tried message at any time, so it cannot wait in a line.
                    if progress.was_tried(offset) {
                        self.backlog.raise(item);
                        self.place(item, progress, now);
                    } else {
                        self.backlog.push(item);
                    }
                }
                (_, Purpose::Refill(_), _) if self.followed.contains_key(&offset) => {}
                (_, Purpose::Refill(_), _) => {
                    let tenant = self.backlog.tenants.find(*hash).unwrap_or(TenantId::SHARED);
                    let item = self.item(offset, tenant, sighting);
                    self.backlog.restore(item);
                    self.prime_key(item.lane, item.key, progress, now);
                    self.prime(item.lane, progress, now);
                }
            }
        }
        if let Some((lane, last)) = unprimed.zip(messages.last()) {
            self.prime(lane, progress, now);
            let (_, tenant) = tenants[last.tenant];
            let is_flood = self.backlog.is_long(lane) && self.backlog.tenants.find(tenant).is_some();
            self.flooded = is_flood.then_some((tenant, last.priority));
        }
    }

    fn item(&mut self, offset: Offset, tenant: TenantId, sighting: &Sighting) -> Item {
        let lane = self.backlog.lane_of(tenant, sighting.priority);
        let fault = sighting.unfit.as_ref().map_or(0, |unfit| self.faults.number(unfit));
        Item { offset, lane, tenant, key: sighting.key, size: sighting.size, fault }
    }
}

/// Numbers the reasons for which messages are unfit, so that a line stores one byte for each such message.
#[derive(Debug, Default)]
pub struct Faults(Vec<Box<str>>);

impl Faults {
    /// Misses have the first numbers, from 1 on.
    const MISSES: [Miss; 4] = [Miss::Unmatched, Miss::Former, Miss::TakenOut, Miss::Early];
    const EXPIRED: usize = Self::MISSES.len() + 1;
    const FIRST_REASON: usize = Self::EXPIRED + 1;
    const ANY_OTHER: u8 = u8::MAX;

    fn number(&mut self, unfit: &Unfit) -> u8 {
        let reason = match unfit {
            Unfit::Missed(miss) => return *miss as u8 + 1,
            Unfit::Expired => return Self::EXPIRED as u8,
            Unfit::FilterFailed(reason) => reason,
        };
        let index = self.0.iter().position(|known| known == reason).unwrap_or(self.0.len());
        let number = u8::try_from(index + Self::FIRST_REASON).unwrap_or(Self::ANY_OTHER);
        if index == self.0.len() && number != Self::ANY_OTHER {
            self.0.push(reason.clone());
        }
        number
    }

    pub fn get(&self, number: u8) -> Option<Unfit> {
        let number = usize::from(number);
        Some(match Self::MISSES.get(number.checked_sub(1)?) {
            Some(miss) => Unfit::Missed(*miss),
            None if number == Self::EXPIRED => Unfit::Expired,
            None => Unfit::FilterFailed(
                self.0.get(number - Self::FIRST_REASON).cloned().unwrap_or("the filter failed".into()),
            ),
        })
    }
}
