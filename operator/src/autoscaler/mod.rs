//! Sets the replicas of the groups' workloads.
//!
//! ```text
//!  brokers ─demand─▶ need (each group) ─▶ plan (each workload) ─▶ /scale
//! ```
//!
//! It alone writes replicas, also where they are a fixed number. The groups' controller reports what it
//! finds, from each one's [`Outlook`].

mod commits;
mod need;
mod plan;
mod tracked;
mod workload;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::{ResourceExt, api::DynamicObject, runtime::reflector::Store};
use millrace_api::{
    Name,
    proto::admin::{Demand, GroupDemand},
};
use millrace_crds::{ConsumerGroup, ConsumerGroupSpec};
use need::{Capacity, Memory, Need};
use plan::ReplicaRequest;
use serde::Deserialize;
use tokio::{sync::watch, time::timeout};
use tracked::Tracked;
pub use workload::Workload;

use crate::{
    context::Context,
    desired::Owner,
    outlook::{Outlook, Scale},
};

/// The brokers report more often than this.
const HEARD_WITHIN: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LISTEN_AGAIN_AFTER: Duration = Duration::from_millis(500);
const WORKLOADS_AT_ONCE: usize = 16;
const STEP_WITHIN: Duration = Duration::from_secs(10);

/// What the autoscaler watches, in all namespaces.
pub struct Sources {
    pub groups: Vec<Store<DynamicObject>>,
    pub other_scalers: Vec<Store<HorizontalPodAutoscaler>>,
}

struct Group {
    owner: Owner,
    spec: ConsumerGroupSpec,
    memory: Memory,
    heard: Instant,
    request: Option<ReplicaRequest>,
    /// How many leases each of its pods holds.
    holders: BTreeMap<u64, u32>,
}

/// Runs until it is dropped. `changed` hears of each group whose outlook has.
pub async fn run(context: &Context, sources: Sources, changed: impl Fn(&Name)) {
    let (demand, mut demands) = watch::channel(None);
    let scale = async {
        // A part of the groups would look like a smaller need.
        let known = async {
            for (groups, scalers) in sources.groups.iter().zip(&sources.other_scalers) {
                let _ = tokio::join!(groups.wait_until_ready(), scalers.wait_until_ready());
            }
        };
        // A store shows all of its namespace or nothing, so one that never loads keeps out no other.
        let _ = timeout(STEP_WITHIN, known).await;
        let (mut groups, mut workloads) = Default::default();
        loop {
            let demand = demands.borrow_and_update().clone();
            follow_groups(&mut groups, &sources, demand.as_deref());
            let outlooks = step(context, &sources, &groups, &mut workloads).await;
            note_workloads(context, &mut groups, &outlooks);
            let earlier = std::mem::replace(&mut *context.outlooks.lock(), outlooks.clone());
            outlooks
                .iter()
                .filter(|(name, outlook)| earlier.get(name) != Some(outlook))
                .for_each(|(name, _)| changed(name));
            let _ = timeout(LOOK_EVERY, demands.changed()).await;
        }
    };
    tokio::join!(listen(context, demand), scale);
}

async fn listen(context: &Context, latest: watch::Sender<Option<Arc<Demand>>>) {
    loop {
        if let Ok(demands) = context.ask("", async |brokers| brokers.watch_demand().await).await {
            let mut demands = std::pin::pin!(demands);
            while let Ok(Some(Ok(demand))) = timeout(HEARD_WITHIN, demands.next()).await {
                latest.send_replace(Some(demand.into()));
            }
        }
        latest.send_if_modified(|demand| demand.take().is_some());
        tokio::time::sleep(LISTEN_AGAIN_AFTER).await;
    }
}

/// A group whose new spec does not decode is scaled by its last.
fn follow_groups(groups: &mut BTreeMap<Name, Group>, sources: &Sources, demand: Option<&Demand>) {
    let (mut earlier, now) = (std::mem::take(groups), Instant::now());
    let demands: HashMap<_, _> =
        demand.iter().flat_map(|all| &all.groups).map(|one| ((&*one.namespace, &*one.name), one)).collect();
    for object in sources
        .groups
        .iter()
        .flat_map(Store::state)
        .filter(|object| object.metadata.deletion_timestamp.is_none())
    {
        let Some(owner) = Owner::of::<ConsumerGroup>(&object) else { continue };
        let name = Name { namespace: owner.namespace.clone(), name: object.name_any() };
        let known = earlier.remove(&name).filter(|group| group.owner.reference.uid == owner.reference.uid);
        let is_new = known.as_ref().is_none_or(|group| group.owner.generation != owner.generation);
        let mut group = match (
            is_new.then(|| ConsumerGroupSpec::deserialize(&object.data["spec"]).ok()).flatten(),
            known,
        ) {
            (Some(spec), Some(known)) => Group { owner, spec, ..known },
            (Some(spec), None) => Group {
                owner,
                spec,
                memory: Memory::default(),
                heard: now,
                request: None,
                holders: BTreeMap::new(),
            },
            (None, Some(known)) => known,
            (None, None) => continue,
        };
        group.observe(demands.get(&(&*name.namespace, &*name.name)).copied(), now);
        groups.insert(name, group);
    }
}

/// Tells each group's memory what the brokers cannot: how many pods it has.
fn note_workloads(context: &Context, groups: &mut BTreeMap<Name, Group>, outlooks: &HashMap<Name, Outlook>) {
    let workload_of = |group: &Group| Workload::scaled_for(&group.owner, &group.spec, &context.settings);
    let mut sharers = BTreeMap::<Workload, u32>::new();
    for workload in groups.values().filter_map(workload_of) {
        *sharers.entry(workload).or_default() += 1;
    }
    for (name, group) in groups.iter_mut() {
        // The replicas of a shared workload are a sum, of which a group's part is what it asked for.
        let is_alone = workload_of(group).is_some_and(|workload| sharers.get(&workload) == Some(&1));
        let scale = outlooks.get(name).and_then(|outlook| outlook.scale.as_ref()).filter(|_| is_alone);
        let asked = group.request.as_ref().and_then(|request| request.need.as_ref()).map(|need| need.pods);
        group.memory.pods = scale.map(|scale| scale.wanted).or(asked).unwrap_or(group.memory.pods);
    }
}

async fn step(
    context: &Context,
    sources: &Sources,
    groups: &BTreeMap<Name, Group>,
    workloads: &mut BTreeMap<Workload, Tracked>,
) -> HashMap<Name, Outlook> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for (name, group) in groups {
        Workload::scaled_for(&group.owner, &group.spec, &context.settings)
            .into_iter()
            .for_each(|w| members.entry(w).or_default().push((name, group)));
    }
    for (workload, _) in workloads
        .extract_if(.., |workload, _| !members.contains_key(workload))
        .filter(|(_, t)| t.foreign)
        .collect::<Vec<_>>()
    {
        if let Ok(Err(error)) = timeout(STEP_WITHIN, workload.leave_a_pod(context)).await {
            tracing::warn!(namespace = workload.namespace, %workload, %error, "cannot leave it a pod");
        }
    }
    for (workload, groups) in &members {
        workloads.entry(workload.clone()).or_insert_with(Tracked::new).foreign =
            groups.iter().all(|(_, group)| group.spec.template.is_none());
    }
    let scalers: Vec<_> = sources.other_scalers.iter().flat_map(Store::state).collect();
    let is_targeted = |name: &&Name| {
        scalers.iter().any(|scaler| workload::targets(scaler, &name.namespace, "ConsumerGroup", &name.name))
    };
    *context.scaled_by_others.lock() = groups.keys().filter(is_targeted).cloned().collect();
    let steps = workloads.iter_mut().zip(members.values()).map(|((workload, tracked), groups)| {
        let rival = scalers.iter().find(|scaler| {
            workload.is_scaled_by(scaler) || groups.iter().any(|(_, g)| g.is_contested_by(scaler))
        });
        tracked.step(context, workload, groups, rival.map(|scaler| scaler.name_any()))
    });
    stream::iter(steps.collect::<Vec<_>>())
        .buffer_unordered(WORKLOADS_AT_ONCE)
        .flat_map(stream::iter)
        .collect()
        .await
}

impl Group {
    fn observe(&mut self, demand: Option<&GroupDemand>, now: Instant) {
        let (replicas, capacity) =
            (self.spec.replicas.unwrap_or(1), self.spec.handler.as_ref().map(Capacity::of));
        let request = match &self.spec.scaling {
            Some(scaling) => ReplicaRequest {
                need: self.memory.observe(demand, scaling, capacity, now),
                least: scaling.min_replicas,
                most: scaling.max_replicas,
                scale_down_after: scaling.scale_down_after.value(),
            },
            None => {
                let need = Some(Need { pods: replicas, why: format!("spec.replicas is {replicas}") });
                ReplicaRequest { need, least: replicas, most: replicas, scale_down_after: Duration::ZERO }
            }
        };
        self.heard = if request.need.is_some() { now } else { self.heard };
        self.holders = demand
            .and_then(|demand| demand.load.as_ref())
            .map(|load| load.holders.clone())
            .unwrap_or_default();
        self.request = Some(request);
    }

    /// Without `scaling`, its `/scale` is there for others to use.
    fn is_contested_by(&self, scaler: &HorizontalPodAutoscaler) -> bool {
        self.spec.scaling.is_some()
            && workload::targets(scaler, &self.owner.namespace, "ConsumerGroup", self.owner.name())
    }
}
