//! Bringing a resource to the brokers' catalog, and taking it out again.

use kube::runtime::events::EventType;
use millrace_api::{
    Error, ErrorKind, Result,
    proto::admin::{self, ApplyResponse, Change, Resource},
};
use millrace_crds::{Declaration, DeletionPolicy};

use super::leftovers::Leftover;
use crate::{
    context::Context,
    desired::Owner,
    state::{OVERTAKEN, State, WAITING_FOR_BROKERS},
};

pub const CHANGING_ROUTES: &str = "ChangingRoutes";
pub const NOT_FINALIZED: &str = "NotFinalized";
pub const NOT_GRANTED: &str = "NotGranted";

/// What a resource refers to: the reason for which it waits while that is missing, and its name.
pub type Prerequisite = (&'static str, String);

/// Applies `spec` to the brokers' catalog, and gives their warnings.
pub async fn declare(
    context: &Context,
    owner: &Owner,
    spec: &impl Declaration,
    needs: &Prerequisite,
) -> Result<Vec<String>, State> {
    let config = spec.config()?;
    let answer = apply(context, owner, config, false).await.map_err(|error| explain(error, needs))?;
    if owner.was_ready && matches!(answer.changes().next(), Some(Change::Created | Change::Resumed)) {
        let note = "it had been removed from the brokers while this resource stood, and is declared again";
        context.record(owner, EventType::Warning, "Recreated", note.into()).await;
    }
    Ok(answer.remarks.into_iter().flat_map(|remark| remark.warnings).collect())
}

/// Like [`explain`], for reading the figures of a resource that has just been declared. `NotFound` then means that
/// someone has removed it since. Its status stays Ready, so that the next reconcile records the Event `Recreated`.
pub fn explain_figures(error: Error, needs: &Prerequisite) -> State {
    match error.kind {
        ErrorKind::NotFound => State::waiting(OVERTAKEN, error.message),
        _ => explain(error, needs),
    }
}

/// The state of a resource about which the brokers gave `error`.
pub fn explain(error: Error, (reason, what): &Prerequisite) -> State {
    match error.kind {
        ErrorKind::NotFound => {
            State::waiting(reason, format!("waiting for {what}: apply it, or see why it is not Ready"))
        }
        ErrorKind::Pending => State::waiting(CHANGING_ROUTES, error.message),
        ErrorKind::NotFinalized => State::waiting(NOT_FINALIZED, error.message),
        ErrorKind::Forbidden => State::stalled(NOT_GRANTED, error.message),
        ErrorKind::Conflict => State::stalled("Conflict", error.message),
        ErrorKind::Invalid | ErrorKind::TooLarge => State::stalled("InvalidSpec", error.message),
        _ => State::waiting(
            WAITING_FOR_BROKERS,
            format!("waiting for {what}; the brokers are not up ({error})"),
        ),
    }
}

/// Data goes only if both the spec and the last configuration that the brokers took say so. A
/// resource that they never took cannot then delete what an earlier one of its name has left.
pub async fn withdraw(
    context: &Context,
    owner: &Owner,
    spec: Option<(&impl Declaration, DeletionPolicy)>,
    overdue: bool,
) -> Result<(), State> {
    let purging = spec.filter(|(_, policy)| *policy == DeletionPolicy::Delete).map(|(spec, _)| spec);
    let (kind, namespace, name) =
        (owner.reference.kind.clone(), owner.namespace.clone(), owner.name().to_owned());
    let leftover = Leftover { kind, namespace, name, retain: purging.is_none() };
    let delete = async {
        if let Some(config) = purging.and_then(|spec| spec.config().ok()) {
            apply(context, owner, config, false)
                .await
                .err()
                .filter(|error| error.kind.is_transient())
                .map_or(Ok(()), Err)?;
        }
        leftover.delete(context).await
    };
    match delete.await {
        Ok(()) => Ok(()),
        Err(error) if overdue => {
            leftover.postpone(context).await?;
            context
                .record(
                    owner,
                    EventType::Warning,
                    "StillOnBrokers",
                    format!("the brokers will hear of it once they answer ({error})"),
                )
                .await;
            Ok(())
        }
        Err(error) => Err(State::brokers_down(error)),
    }
}

pub async fn apply(
    context: &Context,
    owner: &Owner,
    config: admin::resource::Config,
    dry_run: bool,
) -> Result<ApplyResponse> {
    let resource =
        Resource { namespace: owner.namespace.clone(), name: owner.name().to_owned(), config: Some(config) };
    context
        .ask(&owner.namespace, async |brokers| brokers.apply_with_remarks(vec![resource], dry_run).await)
        .await
}
