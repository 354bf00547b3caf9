//! The steps that every kind's reconcile has: finalizer, spec, work, status.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{DynamicObject, Patch},
    core::object::HasSpec,
    runtime::{controller::Action, events::EventType},
};
use millrace_crds::Observed;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    context::{Context, patch_params},
    desired::Owner,
    names, pacing,
    state::{Phase, State},
};

/// A namespace must be able to go, whether or not the brokers are up.
const WAIT_FOR_BROKERS: Duration = Duration::from_secs(10);

pub trait Kind: Resource<DynamicType = ()> + HasSpec<Spec: DeserializeOwned + Send + Sync> + 'static {
    type Status: Default + PartialEq + Serialize + DeserializeOwned + Send + Sync;

    /// Fails while the brokers' format lacks this kind. Until it succeeds the resource gets no finalizer,
    /// since the upgrade may be rolled back to an operator that would never remove it.
    fn check_supported(
        _: &Context,
        _: &Owner,
        _: &Self::Spec,
    ) -> impl Future<Output = Result<(), State>> + Send {
        std::future::ready(Ok(()))
    }

    /// The status that a reconcile begins with. Most kinds find all of theirs anew each time.
    fn carry_over(_earlier: Self::Status) -> Self::Status {
        Self::Status::default()
    }

    /// Brings the world in line with `spec`, and notes the figures that it finds in `status`.
    fn converge(
        context: &Context,
        owner: &Owner,
        spec: &Self::Spec,
        status: &mut Self::Status,
    ) -> impl Future<Output = Result<State, State>> + Send;

    /// Whether the brokers must hear of its deletion.
    fn has_finalizer(_: &Context, _: &Owner) -> bool {
        true
    }

    /// The resource goes once this succeeds. `spec` is `None` if it does not decode. Once it is `overdue`,
    /// brokers that do not answer are no reason to fail.
    fn withdraw(
        context: &Context,
        owner: &Owner,
        spec: Option<&Self::Spec>,
        overdue: bool,
    ) -> impl Future<Output = Result<(), State>> + Send;

    /// Whether `status` differs from `earlier` in more than figures that change with every message.
    fn is_news(_status: &Self::Status, _earlier: &Self::Status) -> bool {
        true
    }

    /// The reason and the note of a warning, if the change from the `earlier` status calls for one.
    fn alarm(_: &Owner, _status: &Self::Status, _earlier: &Self::Status) -> Option<(&'static str, String)> {
        None
    }

    fn observed(status: &mut Self::Status) -> &mut Observed;
}

pub async fn reconcile<K: Kind>(object: Arc<DynamicObject>, context: Arc<Context>) -> kube::Result<Action> {
    let start = Instant::now();
    let outcome = take_steps::<K>(object, context.clone()).await;
    let failed = outcome.as_ref().is_err_and(|error| !is_stale(error));
    context.metrics.count_reconcile(&K::kind(&()), !failed, start.elapsed());
    outcome
}

async fn take_steps<K: Kind>(object: Arc<DynamicObject>, context: Arc<Context>) -> kube::Result<Action> {
    let Some(owner) = Owner::of::<K>(&object) else { return Ok(Action::await_change()) };
    let api = super::watch::api::<K>(&context.kube, Some(&owner.namespace));
    let spec = serde_path_to_error::deserialize::<_, K::Spec>(&object.data["spec"]);
    let mut status = K::carry_over(K::Status::deserialize(&object.data["status"]).unwrap_or_default());
    let state = match (&object.metadata.deletion_timestamp, &spec) {
        (Some(_), _) if !is_finalized(&object) => return Ok(Action::await_change()),
        (Some(deleted), _) => {
            match K::withdraw(&context, &owner, spec.as_ref().ok(), since(deleted.0) > WAIT_FOR_BROKERS).await
            {
                Ok(()) => {
                    context.metrics.note_phase(&owner.reference.uid, &owner.reference.kind, None);
                    return set_finalizer(&api, &object, false).await.map(|()| Action::await_change());
                }
                Err(state) => state,
            }
        }
        (None, Ok(spec)) => {
            let supported =
                if is_finalized(&object) { Ok(()) } else { K::check_supported(&context, &owner, spec).await };
            match supported {
                Ok(()) => {
                    set_finalizer(&api, &object, K::has_finalizer(&context, &owner)).await?;
                    K::converge(&context, &owner, spec, &mut status).await.unwrap_or_else(|state| state)
                }
                Err(state) => state,
            }
        }
        (None, Err(error)) => State::stalled("InvalidSpec", format!("spec.{error}")),
    };

    if state.reason == crate::state::OVERTAKEN {
        return Ok(Action::requeue(
            context.pacing.lock().after_failure(&owner.reference.uid, Instant::now()),
        ));
    }
    context.metrics.note_phase(&owner.reference.uid, &owner.reference.kind, Some(state.phase));
    let mut earlier = K::Status::deserialize(&object.data["status"]).unwrap_or_default();
    let observed = state.observed(owner.generation, K::observed(&mut earlier), Timestamp::now());
    let news = observed != *K::observed(&mut earlier);
    let waited = observed
        .conditions
        .iter()
        .map(|condition| since(condition.last_transition_time.0))
        .min()
        .unwrap_or_default();
    *K::observed(&mut status) = observed;
    let due = |status: &K::Status| {
        K::is_news(status, &earlier)
            || context.pacing.lock().allows_figures(&owner.reference.uid, Instant::now())
    };
    let alarm = K::alarm(&owner, &status, &earlier);
    if news || alarm.is_some() || (status != earlier && due(&status)) {
        api.patch_status(owner.name(), &patch_params(), &Patch::Merge(json!({"status": status}))).await?;
    }
    if let Some((reason, note)) = alarm {
        context.record(&owner, EventType::Warning, reason, note).await;
    }
    if news && state.phase == Phase::Stalled {
        context.record(&owner, EventType::Warning, state.reason, state.message).await;
    } else if news {
        tracing::info!(kind = owner.reference.kind, namespace = owner.namespace, name = owner.name(), phase = ?state.phase, message = ?state.message);
    }
    context.pacing.lock().after_success(&owner.reference.uid);
    // Jittered, so that the limit on status writes does not always hold back the same resources.
    let resync = pacing::RESYNC_AFTER.mul_f64(1.0 - fastrand::f64() / 5.0);
    Ok(Action::requeue(if state.phase == Phase::Reconciling {
        pacing::after_waiting(waited)
    } else {
        resync
    }))
}

pub fn after_error(object: Arc<DynamicObject>, error: &kube::Error, context: Arc<Context>) -> Action {
    if !is_stale(error) {
        tracing::warn!(namespace = object.namespace(), name = object.name_any(), %error, "cannot reconcile");
    }
    Action::requeue(context.pacing.lock().after_failure(&object.uid().unwrap_or_default(), Instant::now()))
}

pub async fn set_finalizer(
    api: &Api<DynamicObject>,
    object: &DynamicObject,
    wanted: bool,
) -> kube::Result<()> {
    if is_finalized(object) == wanted {
        return Ok(());
    }
    let others =
        object.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != names::FINALIZER);
    let finalizers: Vec<_> = others.chain(wanted.then_some(names::FINALIZER)).collect();
    // The version keeps the list from undoing another controller's change to it.
    let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": object.resource_version()}});
    api.patch(&object.name_any(), &patch_params(), &Patch::Merge(patch)).await.map(drop)
}

/// Whether `error` only means that the watched copy of the resource was out of date.
fn is_stale(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409))
}

fn is_finalized(object: &DynamicObject) -> bool {
    object.finalizers().iter().any(|finalizer| finalizer == names::FINALIZER)
}

fn since(time: Timestamp) -> Duration {
    Timestamp::now().duration_since(time).try_into().unwrap_or_default()
}
