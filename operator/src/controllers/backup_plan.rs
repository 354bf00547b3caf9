//! The BackupPlan's controller. It gathers what [the planner](crate::backups) needs, and does what that decides.

use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Event, Pod},
};
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
    runtime::events::EventType,
};
use millrace_crds::{BackupPlan, BackupPlanSpec, BackupPlanStatus, BrokerPool, Observed};
use serde::Deserialize;

use super::{default_pool, reconcile::Kind, watch};
use crate::{
    backups::{
        planner::{Brokers, Plan},
        progress::PlanJob,
    },
    context::Context,
    desired::{self, Owner},
    names,
    state::{OVERTAKEN, State},
};

impl Kind for BackupPlan {
    type Status = BackupPlanStatus;

    fn carry_over(earlier: BackupPlanStatus) -> BackupPlanStatus {
        earlier
    }

    async fn converge(
        context: &Context,
        owner: &Owner,
        spec: &BackupPlanSpec,
        status: &mut BackupPlanStatus,
    ) -> Result<State, State> {
        let namespace = &context.settings.namespace;
        if owner.namespace != *namespace {
            let cause = format!("a backup holds every namespace's topics: apply the plan in {namespace}");
            return Err(State::stalled("WrongNamespace", cause));
        }
        spec.check()?;

        // The watch may be behind, and an old status or spec could start a Job that must not run.
        let plans = watch::api::<BackupPlan>(&context.kube, Some(namespace.as_str()));
        let plans = plans.list(&ListParams::default()).await?.items;
        let live = plans.iter().find(|plan| {
            plan.metadata.uid.as_ref() == Some(&owner.reference.uid)
                && plan.metadata.generation == Some(owner.generation)
        });
        *status = live.map(status_of).ok_or_else(|| State::waiting(OVERTAKEN, "the plan has changed"))?;
        let is_restored = plans.iter().any(|plan| status_of(plan).restored().is_some());
        if spec.restore.as_ref().is_some_and(|restore| status.restored() != Some(restore.id.as_str())) {
            default_pool::ensure(context).await?;
        }

        let now = Timestamp::now();
        let (jobs, brokers) = (jobs_of(context, owner, now).await?, brokers(context).await?);
        let is_held = context.settings.restore_hold && !is_restored;
        let plan = Plan { spec, generation: owner.generation, jobs: &jobs, brokers, is_held, now };
        let decision = plan.decide(status.clone());
        *status = decision.status;

        for (reason, note) in decision.successes {
            context.record(owner, EventType::Normal, reason, note).await;
        }
        for name in &decision.remove {
            context.delete::<Job>(name).await?;
        }
        if let Some(run) = &decision.start {
            let account = spec.service_account_name.as_deref();
            let inherited = context.inherited_pull_secrets(namespace, account).await?;
            let job = desired::backups::job(owner, spec, run, &inherited, &context.settings);
            context.apply::<Job>(&job).await?;
        }
        Ok(decision.state)
    }

    /// Kubernetes deletes a plan's Jobs with it, and the backups stay in the store.
    fn has_finalizer(_: &Context, _: &Owner) -> bool {
        false
    }

    async fn withdraw(_: &Context, _: &Owner, _: Option<&BackupPlanSpec>, _: bool) -> Result<(), State> {
        Ok(())
    }

    fn observed(status: &mut BackupPlanStatus) -> &mut Observed {
        &mut status.observed
    }
}

fn status_of(plan: &DynamicObject) -> BackupPlanStatus {
    BackupPlanStatus::deserialize(&plan.data["status"]).unwrap_or_default()
}

/// In the order of their numbers.
async fn jobs_of(context: &Context, owner: &Owner, now: Timestamp) -> kube::Result<Vec<PlanJob>> {
    let selector = format!("{}={}", names::BACKUP_PLAN_LABEL, names::short(owner.name()));
    let labelled = ListParams::default().labels(&selector);
    // Jobs before pods, so that a Job that has ended is never seen with a pod that has no report yet.
    let mut listed = context.api::<Job>(&owner.namespace).list(&labelled).await?.items;
    listed.retain(|job| job.owner_references().iter().any(|plan| plan.uid == owner.reference.uid));
    let pods = context.api::<Pod>(&owner.namespace).list(&labelled).await?.items;
    let read = |warnings: &[Event]| -> Vec<PlanJob> {
        listed.iter().filter_map(|job| PlanJob::read(job, &pods, warnings, now)).collect()
    };
    let mut jobs = read(&[]);
    if jobs.iter().any(|job| job.needs_warnings(now)) {
        let only_warnings = ListParams::default().fields("type=Warning");
        let warnings = context.api::<Event>(&owner.namespace).list(&only_warnings).await?.items;
        jobs = read(&warnings);
    }
    jobs.sort_by_key(|job| job.run.number);
    Ok(jobs)
}

async fn brokers(context: &Context) -> kube::Result<Brokers> {
    let pools = watch::api::<BrokerPool>(&context.kube, Some(context.settings.namespace.as_str()));
    Ok(match pools.get_opt(names::DEFAULT_POOL).await? {
        Some(pool) if Owner::of::<BrokerPool>(&pool).is_some_and(|pool| pool.was_ready) => Brokers::Ready,
        Some(pool) if pool.data["status"]["readyReplicas"].as_u64() > Some(0) => Brokers::Degraded,
        _ => Brokers::Down,
    })
}
