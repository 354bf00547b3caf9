//! The Subscription's controller.

use millrace_crds::{Observed, Subscription, SubscriptionSpec, SubscriptionStatus};

use super::{catalog, reconcile::Kind};
use crate::{context::Context, desired::Owner, state::State};

impl Kind for Subscription {
    type Status = SubscriptionStatus;

    async fn converge(
        context: &Context,
        owner: &Owner,
        spec: &SubscriptionSpec,
        status: &mut SubscriptionStatus,
    ) -> Result<State, State> {
        let namespace = spec.topic_ref.namespace.as_ref().unwrap_or(&owner.namespace);
        let needs = ("WaitingForTopic", format!("the Topic {namespace}/{}", spec.topic_ref.name));
        let warnings = catalog::declare(context, owner, spec, &needs).await?;
        let figures = context
            .ask(&owner.namespace, async |brokers| brokers.subscription(owner.name()).status().await)
            .await;
        let figures = figures.map_err(|error| catalog::explain_figures(error, &needs))?;
        (status.backlog, status.in_flight, status.dead_letters) =
            (Some(figures.backlog), Some(figures.in_flight), Some(figures.dead_letters));
        let message = if spec.paused {
            "the subscription keeps its position, and is paused"
        } else {
            "the subscription delivers"
        };
        Ok(catalog::ready_with_warnings(message, &warnings))
    }

    async fn withdraw(
        context: &Context,
        owner: &Owner,
        spec: Option<&SubscriptionSpec>,
        overdue: bool,
    ) -> Result<(), State> {
        catalog::withdraw(context, owner, spec.map(|spec| (spec, spec.deletion_policy)), overdue).await
    }

    fn is_news(_: &SubscriptionStatus, _: &SubscriptionStatus) -> bool {
        false
    }

    fn observed(status: &mut SubscriptionStatus) -> &mut Observed {
        &mut status.observed
    }
}
