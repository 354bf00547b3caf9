//! The Topic's controller.

use k8s_openapi::api::core::v1::ConfigMap;
use millrace_api::proto::v1;
use millrace_crds::{BrokerPool, Observed, TenantsFrom, TierStatus, Topic, TopicSpec, TopicStatus};

use super::{catalog, pool, reconcile::Kind};
use crate::{context::Context, desired::Owner, names, state::State};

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
        let declared =
            catalog::declare(context, owner, &with_listed_tenants(context, owner, spec).await?, &needs).await;
        let pending = declared.as_ref().is_err_and(|state| state.reason == catalog::CHANGING_ROUTES);
        if !pending {
            declared.clone()?;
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
        declared?;
        Ok(State::ready("the topic takes messages"))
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

/// Also brings the default pool up, which every topic needs.
async fn check_pools(context: &Context, owner: &Owner, spec: &TopicSpec) -> Result<(), State> {
    if spec.pool != names::DEFAULT_POOL {
        pool::ensure_default(context).await?;
    }
    for name in spec.tiers.iter().filter_map(|tier| tier.pool.as_ref()).chain([&spec.pool]) {
        let pools = super::watch::api::<BrokerPool>(&context.kube, Some(&context.settings.namespace));
        let allowed = match pools.get_opt(name).await? {
            Some(pool) => {
                serde_json::from_value(pool.data["spec"]["allowedNamespaces"].clone()).unwrap_or_default()
            }
            None if name == names::DEFAULT_POOL => {
                pool::ensure_default(context).await?;
                context.settings.default_pool.allowed_namespaces.clone()
            }
            None => None,
        };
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

/// A list that is missing is never taken for an empty one, which would demote all who are on it.
async fn with_listed_tenants(context: &Context, owner: &Owner, spec: &TopicSpec) -> Result<TopicSpec, State> {
    let mut spec = spec.clone();
    for tier in &mut spec.tiers {
        let Some(TenantsFrom { config_map, key }) = tier.tenants_from.take() else { continue };
        let found = context.api::<ConfigMap>(&owner.namespace).get_opt(&config_map).await?;
        let missing = || {
            let what = format!("the key {key:?} in the ConfigMap {}/{config_map}", owner.namespace);
            State::waiting(
                "WaitingForTenants",
                format!("waiting for {what}, which lists the tenants of {}", tier.name),
            )
        };
        let list = found.and_then(|map| map.data?.remove(&key)).ok_or_else(missing)?;
        tier.add_tenants(&list);
    }
    Ok(spec)
}
