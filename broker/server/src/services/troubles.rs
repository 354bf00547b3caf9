//! What sidecars say keeps them from taking messages. The catalog's leader holds it in memory, for the operator.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use millrace_api::{
    Name,
    proto::admin::{Demand, SidecarTrouble},
};
use parking_lot::Mutex;

/// A sidecar repeats its report more often than this.
const VALID_FOR: Duration = Duration::from_secs(8);
const PODS_PER_GROUP: usize = 8;
const CAUSE_BYTES: usize = 512;

/// The recent reports, by consumer group. Only groups in the catalog are accepted, which bounds the map.
#[derive(Default)]
pub struct Troubles(Mutex<BTreeMap<Name, Vec<(Instant, SidecarTrouble)>>>);

impl Troubles {
    pub fn note(&self, group: Name, mut trouble: SidecarTrouble) {
        trouble.cause = trouble.cause[..trouble.cause.floor_char_boundary(CAUSE_BYTES)].to_owned();
        let mut groups = self.0.lock();
        groups.retain(|_, reports| {
            reports.retain(|(at, _)| at.elapsed() < VALID_FOR);
            !reports.is_empty()
        });
        let reports = groups.entry(group).or_default();
        reports.retain(|(_, known)| known.pod != trouble.pod);
        if reports.len() < PODS_PER_GROUP {
            reports.push((Instant::now(), trouble));
        }
    }

    pub fn add_to(&self, demand: &mut Demand) {
        let groups = self.0.lock();
        for group in &mut demand.groups {
            let reports = groups.get(&Name { namespace: group.namespace.clone(), name: group.name.clone() });
            let valid = reports.into_iter().flatten().filter(|(at, _)| at.elapsed() < VALID_FOR);
            group.troubles = valid.map(|(_, trouble)| trouble.clone()).collect();
        }
    }
}
