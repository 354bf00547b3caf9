//! Both ends of a question at a gate: answering another partition's, and acting on the answer to ours.

use std::collections::HashSet;

use millrace_api::Offset;

use super::{Clearance, Dispatcher, Now, backlog::Item, dispatcher::Whereabouts, gates::Hold};
use crate::{history::Close, partition::Progress};

impl Dispatcher {
    /// Which messages before `marker` are settled. The schedule only ever errs toward unsettled, so the
    /// answer is safe even if this leader has been deposed.
    pub(super) fn clearance(&self, marker: Offset, progress: &Progress) -> Clearance {
        if progress.unsettled(Offset(0)..marker).next().is_none() {
            return Clearance::Everything;
        }
        // Messages that the filter refuses are in no line, but a new filter would bring them back.
        if self.follows_log() || self.scanned < marker || self.misses.reach_before(marker, progress) {
            return Clearance::Nothing;
        }
        let behind: HashSet<_> = self.backlog.lanes_before(marker).collect();
        let Some(mut tenants) =
            behind.iter().map(|lane| self.backlog.tenants.hash(lane.0)).collect::<Option<Vec<_>>>()
        else {
            return Clearance::Nothing;
        };
        let up = self.followed.values().map(|(item, _)| item).chain(self.turns.items());
        let up = up.filter(|item| item.offset < marker).filter_map(|item| Some((item.lane, item.key?)));
        let keys = up.chain(self.backlog.keys_before(marker)).filter(|(lane, _)| !behind.contains(lane));
        let mut keys: Vec<_> = keys.map(|(_, key)| key).collect();
        tenants.sort_unstable();
        keys.sort_unstable();
        keys.dedup();
        Clearance::AllBut { tenants, keys }
    }

    pub(super) fn handle_clearance(
        &mut self,
        close: Close,
        clearance: Clearance,
        progress: &Progress,
        now: Now,
    ) {
        let waiting = self.gates.handle_answer(close, clearance, now.steady);
        self.reconsider(waiting, progress, now);
    }

    /// Places again each message of `offsets` that waits at a gate, if its reason to wait has changed.
    pub(super) fn reconsider(&mut self, offsets: Vec<Offset>, progress: &Progress, now: Now) {
        for offset in offsets {
            if let Some((item, Whereabouts::AtGate(hold))) = self.followed.get(&offset)
                && self.hold_on(item, progress) != Some(*hold)
            {
                self.follow(offset, progress, now);
            }
        }
    }

    pub(super) fn hold_on(&self, item: &Item, progress: &Progress) -> Option<Hold> {
        let ordered = item.key.is_some() || self.follows_log();
        ordered.then(|| {
            let (tenant, tried) = (self.backlog.tenants.hash(item.tenant), progress.was_tried(item.offset));
            self.gates.check((item.offset, item.key), tenant, tried, &self.classes)
        })?
    }
}
