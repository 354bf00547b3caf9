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
        let message = match &figures.paused_tenants[..] {
            _ if spec.paused => "the subscription keeps its position, and is paused".into(),
            [] => "the subscription delivers".into(),
            paused @ [first, ..] => format!(
                "the subscription delivers, but not to paused tenants ({}, such as {:?}): see `kubectl millrace tenants list {} -n {}`",
                paused.len(),
                millrace_api::excerpt(first),
                owner.name(),
                owner.namespace
            ),
        };
        Ok(State::ready(message).with_warnings(warnings))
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

    fn alarm(
        owner: &Owner,
        status: &SubscriptionStatus,
        earlier: &SubscriptionStatus,
    ) -> Option<(&'static str, String)> {
        let before = earlier.dead_letters?;
        let count = status.dead_letters.filter(|count| *count > before)?;
        let list = format!("kubectl millrace dead-letters list {} -n {}", owner.name(), owner.namespace);
        Some(("DeadLetters", format!("messages were given up, {count} in all: see `{list}`")))
    }

    fn observed(status: &mut SubscriptionStatus) -> &mut Observed {
        &mut status.observed
    }
}
