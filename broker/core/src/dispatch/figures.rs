//! What people are told of a subscription's workers and tenants in one partition.

use std::{collections::HashSet, sync::Arc};

use millrace_api::{
    MemberId, Offset, TenantHash,
    proto::v1::{TenantStatus, WorkerStatus},
};

use super::{Dispatcher, Now, Rules, backlog::Item, dispatcher::Whereabouts, tenants::TenantId};
use crate::{hash::HashMap, partition::Progress};

impl Dispatcher {
    pub fn rules(&self) -> Arc<Rules> {
        self.rules.clone()
    }

    pub fn settled_per_second(&self, now: Now) -> f64 {
        self.settled.per_second(now.wall)
    }

    /// The backlog of the tenants that share one record.
    pub fn unlisted_backlog(&self) -> u64 {
        self.backlog.tenants.total_of_one(TenantId::SHARED)
    }

    pub fn workers(&self, now: Now) -> Vec<WorkerStatus> {
        let mut all = Vec::from_iter(self.classes.served().map(|(class, tier)| {
            let mut workers = WorkerStatus::default();
            let asked_at = self.meters.get(&class).and_then(|meter| meter.asked_at);
            workers.tier = tier.to_owned();
            workers.last_asked_seconds =
                asked_at.map(|at| now.steady.saturating_duration_since(at).as_secs_f64());
            (class, workers, HashSet::new())
        }));
        for (tenant, backlog) in self.backlog.tenants.backlogs() {
            if let Some((_, workers, _)) = all.iter_mut().find(|(class, ..)| *class == self.class_of(tenant))
            {
                workers.backlog += backlog;
                workers.in_flight += u64::from(self.backlog.tenants[tenant].out);
            }
        }
        for (item, whereabouts) in self.followed.values() {
            if let Whereabouts::Out(Some((pod, _))) = *whereabouts
                && pod != MemberId::NONE
                && let Some((_, workers, pods)) =
                    all.iter_mut().find(|(class, ..)| *class == self.class_of(item.tenant))
            {
                workers.pods += u32::from(pods.insert(pod));
            }
        }
        all.into_iter().map(|(_, workers, _)| workers).collect()
    }

    /// For each of `tenants`: its status without the age and the dead letters, and the oldest of its messages
    /// that have come up.
    pub fn describe_tenants(
        &self,
        tenants: &[TenantHash],
        progress: &Progress,
    ) -> Vec<(TenantStatus, Option<Offset>)> {
        let mut places = HashMap::default();
        let describe = |(place, &hash)| {
            let mut status = TenantStatus::default();
            status.tier =
                Some(self.classes.tier_of(Some(hash))).filter(|tier| !tier.is_empty()).map(Into::into);
            status.paused = self.classes.is_paused(hash);
            if let Some(id) = self.backlog.tenants.find(hash) {
                let tenant = &self.backlog.tenants[id];
                (status.tenant, status.in_flight) = (tenant.name.to_string(), tenant.out.into());
                status.backlog = self.backlog.tenants.total_of_one(id);
                places.insert(id, place);
            }
            (status, None)
        };
        let mut all: Vec<(_, Option<Offset>)> = tenants.iter().enumerate().map(describe).collect();
        for item in self.items_up() {
            if let Some((status, oldest)) = places.get(&item.tenant).map(|place| &mut all[*place]) {
                *oldest = Some(oldest.map_or(item.offset, |oldest| item.offset.min(oldest)));
                status.failing += u64::from(progress.next_grant(item.offset).attempt > 1);
            }
        }
        all
    }

    /// The messages that have come up, each once.
    pub(super) fn items_up(&self) -> impl Iterator<Item = &Item> {
        let not_ready =
            self.followed.values().filter(|(_, whereabouts)| !matches!(whereabouts, Whereabouts::Ready));
        not_ready.map(|(item, _)| item).chain(self.turns.items())
    }
}
