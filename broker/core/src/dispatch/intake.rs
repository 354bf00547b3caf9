//! Taking what has been read from the log into the schedule.

use millrace_api::Offset;

use super::{
    Dispatcher, Now,
    backlog::Item,
    rules::Unfit,
    scan::{Purpose, Scan, Scanned, Sighting},
    tenants::TenantId,
};
use crate::partition::{DeliveryState, Miss, Progress};

impl Dispatcher {
    /// Whether the scan has seen the log up to `end`.
    pub fn is_caught_up(&self, end: Offset) -> bool {
        self.scanned >= end
    }

    /// The next chunk for the scan, and the next for the refill.
    pub(super) fn poll_scans(&mut self, progress: &Progress, end: Offset, scans: &mut Vec<Scan>) {
        // What is settled may be gone from the log, and is of no interest.
        let unsettled = |from, end| progress.unsettled(from..end).next().map(|run| run.start);
        if self.scanned < end {
            self.scanned = unsettled(self.scanned, end).unwrap_or(end);
        }
        let mut scan = |from, purpose| scans.push(Scan { rules: self.rules.clone(), from, purpose });
        if self.scanned < end {
            scan(self.scanned, Purpose::New);
        }
        if let Some(at) = self.backlog.refill.poll()
            && let Some(from) = unsettled(at, self.scanned)
        {
            scan(from, Purpose::Refill(at));
        }
    }

    pub(super) fn handle_scanned(&mut self, scanned: Scanned, progress: &Progress, now: Now) {
        let end = scanned.from.plus(scanned.messages.len() as u64);
        let current = scanned.revision == self.rules.revision
            && match scanned.purpose {
                Purpose::New => scanned.from == self.scanned,
                Purpose::Refill(at) => self.backlog.advance_refill(at, end),
            };
        if !current {
            return;
        }
        // A run of one lane's new messages is primed once.
        let mut unprimed = None;
        for (offset, sighting) in (scanned.from.0..).map(Offset).zip(&scanned.messages) {
            let (name, hash) = &scanned.tenants[sighting.tenant];
            match (progress.delivery_state(offset), scanned.purpose, &sighting.unfit) {
                (DeliveryState::Settled, ..) | (_, Purpose::Refill(_), Some(Unfit::Missed(_))) => {}
                (DeliveryState::Due(_), Purpose::New, Some(Unfit::Missed(miss)))
                    if !progress.was_tried(offset) =>
                {
                    self.misses.push(offset, *miss);
                }
                (_, Purpose::New, unfit) => {
                    self.misses.held_back_until.take_if(|_| !matches!(unfit, Some(Unfit::Missed(_))));
                    let tenant = self.backlog.tenants.add(name, *hash, self.classes.is_tiered(*hash), offset);
                    if offset >= self.inherited {
                        self.meter(tenant).arrive(now.wall);
                    }
                    let item = self.item(offset, tenant, sighting);
                    if let Some(lane) = unprimed.replace(item.lane).filter(|lane| *lane != item.lane) {
                        self.prime(lane, progress, now);
                    }
                    // Commands may touch it at any time, which they could not in a line.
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
        unprimed.inspect(|lane| self.prime(*lane, progress, now));
        if scanned.purpose == Purpose::New {
            self.scanned = end;
        }
    }

    fn item(&mut self, offset: Offset, tenant: TenantId, sighting: &Sighting) -> Item {
        let lane = self.backlog.lane_of(tenant, sighting.priority);
        let fault = sighting.unfit.as_ref().map_or(0, |unfit| self.faults.number(unfit));
        Item { offset, lane, tenant, key: sighting.key, size: sighting.size, fault }
    }
}

/// The ways in which messages were found unfit, so that each such message needs only a number.
#[derive(Debug, Default)]
pub struct Faults(Vec<Box<str>>);

impl Faults {
    /// These have the first numbers, from 1 on.
    const MISSES: [Miss; 4] = [Miss::Unmatched, Miss::Former, Miss::TakenOut, Miss::Early];
    const FIRST_REASON: usize = Self::MISSES.len() + 1;
    const ANY_OTHER: u8 = u8::MAX;

    fn number(&mut self, unfit: &Unfit) -> u8 {
        let reason = match unfit {
            Unfit::Missed(miss) => return *miss as u8 + 1,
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
            None => Unfit::FilterFailed(
                self.0.get(number - Self::FIRST_REASON).cloned().unwrap_or("the filter failed".into()),
            ),
        })
    }
}
