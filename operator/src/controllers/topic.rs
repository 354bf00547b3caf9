//! The Topic's controller.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::events::EventType;
use millrace_api::proto::{admin::TierChange, v1};
use millrace_crds::{
    BrokerPool, BrokerPoolSpec, Declaration, Observed, TenantsFrom, TierStatus, Topic, TopicSpec, TopicStatus,
};

use super::{catalog, default_pool, pool, reconcile::Kind};
use crate::{
    context::Context,
    desired::Owner,
    names,
    state::{State, WAITING_FOR_BROKERS},
};

impl Kind for Topic {
    type Status = TopicStatus;

    async fn converge(
        context: &Context,
        owner: &Owner,
        spec: &TopicSpec,
        status: &mut TopicStatus,
    ) -> Result<State, State> {
        let needs =
            ("WaitingForPool", format!("the BrokerPool {}/{}", context.settings.namespace, spec.pool));
        check_pools(context, owner, spec).await?;
        let (spec, doubts) = with_listed_tenants(context, owner, spec).await?;
        let tiers = serde_json::to_vec(&spec.tiers).unwrap_or_default();
        let is_new = context.is_new(&owner.reference.uid, &tiers);
        let changes = if is_new { foresee_tier_changes(context, owner, &spec).await } else { Vec::new() };
        let declared = catalog::declare(context, owner, &spec, &needs).await;
        let pending = declared.as_ref().is_err_and(|state| state.reason == catalog::CHANGING_ROUTES);
        if !pending {
            declared.clone()?;
        }
        context.note_applied(&owner.reference.uid, &tiers);
        for change in changes {
            let reason = if change.to.is_empty() { "Demoted" } else { "Promoted" };
            context.record(owner, EventType::Normal, reason, change.to_string()).await;
        }
        let figures =
            context.ask(&owner.namespace, async |brokers| brokers.topic(owner.name()).status().await).await;
        let figures = figures.map_err(|error| catalog::explain_figures(error, &needs))?;
        (status.messages, status.bytes) = (Some(figures.messages), Some(figures.bytes));
        let tier = |tier: v1::TierStatus| {
            let v1::TierStatus { name, tenants, weight, partitions, pool, .. } = tier;
            TierStatus { name, tenants, weight, partitions, pool }
        };
        status.tiers =
            Some(figures.tiers.into_iter().map(tier).collect()).filter(|tiers: &Vec<_>| !tiers.is_empty());
        status.change = figures.change;
        let if_any = |count| Some(count).filter(|count| *count > 0);
        (status.unmatched, status.unmatched_dropped) =
            (if_any(figures.unmatched), if_any(figures.unmatched_dropped));
        status.delayed = if_any(figures.delayed);
        let warnings = declared?;
        figures
            .full
            .map_or(Ok(()), |cause| Err(State::waiting("Full", format!("publishes are refused: {cause}"))))?;
        Ok(State::ready("the topic takes messages").with_warnings(doubts.into_iter().chain(warnings)))
    }

    async fn withdraw(
        context: &Context,
        owner: &Owner,
        spec: Option<&TopicSpec>,
        overdue: bool,
    ) -> Result<(), State> {
        catalog::withdraw(context, owner, spec.map(|spec| (spec, spec.deletion_policy)), overdue).await
    }

    fn is_news(status: &TopicStatus, earlier: &TopicStatus) -> bool {
        (&status.tiers, &status.change) != (&earlier.tiers, &earlier.change)
    }

    fn observed(status: &mut TopicStatus) -> &mut Observed {
        &mut status.observed
    }
}

/// The tenants that `spec` moves between tiers. It takes a dry run, since an apply that has to wait for its routes
/// does not say what it has changed.
async fn foresee_tier_changes(context: &Context, owner: &Owner, spec: &TopicSpec) -> Vec<TierChange> {
    let Ok(config) = spec.config() else { return Vec::new() };
    let answer = catalog::apply(context, owner, config, true).await.unwrap_or_default();
    answer.remarks.into_iter().flat_map(|remark| remark.tier_changes).collect()
}

/// Fails if a pool of the topic does not allow its namespace. Also creates the default pool, which every topic needs.
async fn check_pools(context: &Context, owner: &Owner, spec: &TopicSpec) -> Result<(), State> {
    if spec.pool != names::DEFAULT_POOL {
        default_pool::ensure(context).await?;
    }
    for name in spec.tiers.iter().filter_map(|tier| tier.pool.as_ref()).chain([&spec.pool]) {
        let pools = super::watch::api::<BrokerPool>(&context.kube, Some(&context.settings.namespace));
        let pool: Option<BrokerPoolSpec> = match pools.get_opt(name).await? {
            Some(mut pool) => serde_json::from_value(pool.data["spec"].take()).ok(),
            None if name == names::DEFAULT_POOL => {
                default_pool::ensure(context).await?;
                Some(context.settings.default_pool.clone())
            }
            None => None,
        };
        let Some(pool) = pool else { continue };
        // A topic that was applied together with its pool could otherwise come before the quotas.
        if pool.namespace_quotas.is_some() && !owner.was_ready {
            let declared = pool::declare(context, name, Some(&pool)).await;
            declared
                .or_else(|state| if state.reason == WAITING_FOR_BROKERS { Err(state) } else { Ok(()) })?;
        }
        let allowed = pool.allowed_namespaces;
        if allowed.is_some_and(|allowed| !allowed.contains(&owner.namespace)) {
            let cause = format!(
                "the allowedNamespaces of the pool {name} do not include {}: add it, or use another pool",
                owner.namespace
            );
            return Err(State::stalled("NotAllowed", cause));
        }
    }
    Ok(())
}

/// `spec` with the tenants of each `tenantsFrom` added, and the warnings about those lists. A list that is missing is
/// never taken for an empty one, which would demote all who are on it.
async fn with_listed_tenants(
    context: &Context,
    owner: &Owner,
    spec: &TopicSpec,
) -> Result<(TopicSpec, Vec<String>), State> {
    let (mut spec, mut warnings) = (spec.clone(), Vec::new());
    for tier in &mut spec.tiers {
        let Some(TenantsFrom { config_map, key }) = tier.tenants_from.take() else { continue };
        let found = context.api::<ConfigMap>(&owner.namespace).get_opt(&config_map).await.map_err(|error| match error {
            kube::Error::Api(status) if status.code == 403 => State::stalled(
                "Forbidden",
                format!("the operator may not read the ConfigMap {config_map}: use a name of the chart's rbac.tenantLists, or add this one"),
            ),
            other => other.into(),
        })?;
        let missing = || {
            let what = format!("the key {key:?} in the ConfigMap {}/{config_map}", owner.namespace);
            State::waiting(
                "WaitingForTenants",
                format!("waiting for {what}, which lists the tenants of {}", tier.name),
            )
        };
        let list = found.and_then(|map| map.data?.remove(&key)).ok_or_else(missing)?;
        warnings.extend(tier.add_tenants(&list));
    }
    Ok((spec, warnings))
}
