//! Leasing a batch to a waiting worker in the entry that appends it, which saves the delivery a second commit.
//!
//! The leader reserves a batch only if the schedule would hand out all of it at once anyway. It decides that for the
//! offsets at the log's end, and the entry leases nothing if the batch lands anywhere else. Nothing but an append can
//! give a key an earlier unsettled message in between, and a new filter or position changes the revision.

use std::time::Instant;

use millrace_api::{Batch, MemberId, Offset, Time};

use super::{
    Dispatcher, Now, Worker,
    dispatcher::Whereabouts,
    scan::{Purpose, Sighting, Sightings},
};
use crate::partition::{Lease, Progress, Revision};

/// The last batch that was reserved. The reservation is void if another batch is stored at `first`.
#[derive(Debug)]
pub struct Reserved {
    first: Offset,
    sightings: Sightings,
    holder: MemberId,
}

impl Dispatcher {
    /// Reserves `batch` for the worker, if it could have every message once the batch is stored at `first`. Returns the
    /// revision under which that holds. No other reserved batch may be under way.
    pub fn reserve(
        &mut self,
        worker: Worker<'_>,
        (first, batch): (Offset, &Batch),
        progress: &Progress,
        now: Instant,
    ) -> Option<Revision> {
        let is_plain = self.delivers
            && self.scanned == first
            && !self.follows_log()
            && !self.rules.goes_by_time()
            && !self.throttle.limits_rate()
            && !self.throttle.limits_flight()
            && self.gates.are_absent()
            && !self.backlog.tenants.overflows()
            && !self.misses.reach_before(first, progress);
        if !is_plain || self.offer(worker, now).ready > 0 {
            return None;
        }
        let class = self.classes.served_by(worker.tier)?;
        let rows = (first.0..).map(Offset).zip(Batch::rows(&batch.attributes));
        let sightings = Sightings::of(rows, Time(0), &self.rules);
        let Sightings { messages, tenants } = &sightings;
        let could_go = |(index, message): (usize, &Sighting)| {
            let (_, tenant) = tenants[message.tenant];
            let lane = self.backlog.tenants.find(tenant).map(|id| self.backlog.lane_of(id, message.priority));
            message.unfit.is_none()
                && message.expires_at.is_none()
                && message.priority == messages[0].priority
                && self.classes.share(Some(tenant)).class == class
                && lane.is_none_or(|lane| self.backlog.is_clear_for(lane, message.key))
                && (message.key.is_none() || messages[..index].iter().all(|other| other.key != message.key))
        };
        if !messages.iter().enumerate().all(could_go) {
            return None;
        }
        self.reserved = Some(Reserved { first, sightings, holder: worker.holder });
        Some(self.rules.revision)
    }

    /// Returns whether the ack of `leases` may be committed a moment later, since no message before `end`
    /// waits for it. If so, the leases' handling time ends now, or autoscaling would count the wait as work.
    pub fn defer_ack(&mut self, leases: &[Lease], end: Offset, now: Instant) -> bool {
        let may_wait = self.scanned == end
            && self.backlog.tenants.total() == self.deadlines.len() as u64
            && !self.follows_log()
            && !self.throttle.limits_flight()
            && leases.iter().all(|lease| self.extend(*lease, now));
        for lease in leases.iter().filter(|_| may_wait) {
            if let Some((item, whereabouts)) = self.followed.get_mut(&lease.offset)
                && let Whereabouts::Out(Some((_, since))) = *whereabouts
            {
                *whereabouts = Whereabouts::Acked;
                let tenant = item.tenant;
                self.meter(tenant).finish(now.saturating_duration_since(since));
            }
        }
        may_wait
    }

    /// If the command that `touched` these offsets appended and leased the reserved batch, adds the batch to
    /// the schedule without a scan.
    pub(super) fn take_in_reserved(&mut self, touched: &[Offset], progress: &Progress, now: Now) {
        let is_leased = |reserved: &mut Reserved| {
            reserved.first == self.scanned && touched.first() == Some(&reserved.first)
        };
        let Some(Reserved { first, sightings, holder }) = self.reserved.take_if(is_leased) else { return };
        self.take_in(first, &sightings, Purpose::New, progress, now);
        self.scanned = first.plus(sightings.messages.len() as u64);
        for offset in touched {
            if let Some((_, Whereabouts::Out(holding))) = self.followed.get_mut(offset) {
                *holding = Some((holder, now.steady));
            }
        }
    }
}
