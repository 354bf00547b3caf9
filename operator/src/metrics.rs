//! The operator's metrics.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use kube::{api::DynamicObject, runtime::reflector::Store};
use millrace_api::Name;
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{backups, outlook::Outlook, pacing, state::Phase};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Every resource is reconciled more often than this, for as long as it is there.
const FORGET_AFTER: Duration = pacing::RESYNC_AFTER.saturating_mul(9);

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    pub leading: AtomicBool,
    reconciles: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    /// By uid: its kind, and its phase as of when.
    phases: Mutex<HashMap<String, (String, Phase, Instant)>>,
    /// The installation's namespace, and BackupPlans that include those in it. Only the leader has them.
    plans: Mutex<Option<(String, Store<DynamicObject>)>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (leading, reconciles, phases, plans) = Default::default();
        let durations = Family::new_with_constructor(
            (|| Histogram::new(exponential_buckets(0.002, 2.0, 15))) as fn() -> _,
        );
        Self { leading, reconciles, durations, phases, plans }
    }
}

impl Metrics {
    pub fn count_reconcile(&self, kind: &str, succeeded: bool, took: Duration) {
        let (kind, outcome) = (("kind", kind.to_owned()), if succeeded { "ok" } else { "error" });
        self.reconciles.get_or_create(&vec![kind.clone(), ("outcome", outcome.into())]).inc();
        self.durations.get_or_create(&vec![kind]).observe(took.as_secs_f64());
    }

    pub fn follow_plans(&self, namespace: &str, plans: Store<DynamicObject>) {
        *self.plans.lock() = Some((namespace.to_owned(), plans));
    }

    /// Without a `phase`, the resource is gone.
    pub fn note_phase(&self, uid: &str, kind: &str, phase: Option<Phase>) {
        let mut phases = self.phases.lock();
        phases.retain(|known, (.., seen)| known != uid && seen.elapsed() < FORGET_AFTER);
        phases.extend(phase.map(|phase| (uid.to_owned(), (kind.to_owned(), phase, Instant::now()))));
    }
}

pub fn render(metrics: &Metrics, outlooks: &HashMap<Name, Outlook>) -> String {
    let [resources, replicas] = [(); 2].map(|()| Family::<Labels, Gauge>::default());
    for (kind, own, _) in metrics.phases.lock().values().filter(|(.., seen)| seen.elapsed() < FORGET_AFTER) {
        for phase in [Phase::Ready, Phase::Reconciling, Phase::Stalled] {
            let labels = vec![("kind", kind.clone()), ("phase", format!("{phase:?}"))];
            resources.get_or_create(&labels).inc_by((phase == *own).into());
        }
    }
    for (group, outlook) in outlooks {
        let labels = vec![("namespace", group.namespace.clone()), ("group", group.name.clone())];
        outlook.scale.as_ref().map(|scale| replicas.get_or_create(&labels).set(scale.wanted.into()));
    }
    let mut registry = Registry::with_prefix("millrace_operator");
    registry.register(
        "leader",
        "1 while this replica holds the Lease",
        ConstGauge::new(i64::from(metrics.leading.load(Relaxed))),
    );
    registry.register("reconciles", "Reconciles that have ended", metrics.reconciles.clone());
    registry.register("reconcile_duration_seconds", "The time that they took", metrics.durations.clone());
    registry.register("resources", "Resources, by their condition that is true", resources);
    registry.register("group_replicas", "The replicas that a group's workload is set to", replicas);
    if let Some((namespace, store)) = &*metrics.plans.lock() {
        let mut plans = store.state();
        plans.retain(|plan| plan.metadata.namespace.as_ref() == Some(namespace));
        backups::metrics::register(&mut registry, &plans);
    }
    let mut page = String::new();
    // Writing to a string cannot fail.
    let _ = text::encode(&mut page, &registry);
    page
}
