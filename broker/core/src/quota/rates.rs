//! What a batch costs the quotas of its tenants and of its topic's namespace.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_api::{
    Batch, Error, ErrorKind, TenantHash, excerpt,
    proto::admin::{TenantQuota, Tier},
};

use super::{Ledger, Meter};
use crate::{
    catalog::{Catalog, Topic},
    hash::HashMap,
};

/// A topic, with an index of its tenants' tiers.
pub struct Rates {
    pub topic: Arc<Topic>,
    tiers: HashMap<TenantHash, usize>,
}

/// The costs of one batch.
pub struct Bill<'a>(Vec<Part<'a>>);

/// The messages of one tenant.
struct Part<'a> {
    tenant: &'a str,
    tier: Option<&'a Tier>,
    indexes: Vec<u32>,
    costs: Vec<(Meter, u64)>,
}

impl Catalog {
    /// Whether a quota on a rate may refuse a message of `topic`.
    pub fn limits_rate_of(&self, topic: &Topic) -> bool {
        let limits = |pool: &String| self.rate(pool, &topic.name.namespace).is_some();
        topic.config.has_tenant_quota()
            || topic.config.tiers.iter().map(|tier| &tier.pool).chain([&topic.config.pool]).any(limits)
    }

    fn rate(&self, pool: &str, namespace: &str) -> Option<u64> {
        self.quota(pool, namespace)?.bytes_per_second
    }
}

impl Rates {
    pub fn new(topic: Arc<Topic>) -> Self {
        let tiers =
            topic.config.tiered().into_iter().map(|(tenant, tier)| (TenantHash::of(tenant), tier)).collect();
        Self { topic, tiers }
    }

    /// The costs of the batch whose encoded attributes are `attributes`.
    pub fn bill<'a>(&'a self, catalog: &Catalog, attributes: &'a [u8]) -> Bill<'a> {
        let mut tenants = BTreeMap::<&str, (Vec<u32>, u64)>::new();
        for (index, row) in (0..).zip(Batch::rows(attributes)) {
            let (indexes, bytes) = tenants.entry(self.topic.config.owner(row.attributes).tenant).or_default();
            indexes.push(index);
            *bytes += (row.place.len() + row.data.len()) as u64;
        }
        Bill(
            tenants
                .into_iter()
                .map(|(tenant, (indexes, bytes))| self.part(catalog, tenant, indexes, bytes))
                .collect(),
        )
    }

    fn part<'a>(&'a self, catalog: &Catalog, name: &'a str, indexes: Vec<u32>, bytes: u64) -> Part<'a> {
        let (Topic { id: topic, config, .. }, tenant) = (&*self.topic, TenantHash::of(name));
        let (topic, namespace) = (*topic, &self.topic.name.namespace);
        let tier = self.tiers.get(&tenant).map(|index| &config.tiers[*index]);
        let pool = tier.map(|tier| &tier.pool).filter(|pool| !pool.is_empty()).unwrap_or(&config.pool);
        let TenantQuota { per_second, bytes_per_second } =
            tier.and_then(|tier| tier.tenant_quota).or(config.tenant_quota).unwrap_or_default();
        let of_namespace = |per_second| Meter::NamespaceBytes {
            pool: pool.clone(),
            namespace: namespace.clone(),
            per_second,
        };
        let costs = [
            per_second.map(|per_second| {
                (Meter::TenantMessages { topic, tenant, per_second }, indexes.len() as u64)
            }),
            bytes_per_second.map(|per_second| (Meter::TenantBytes { topic, tenant, per_second }, bytes)),
            catalog.rate(pool, namespace).map(|per_second| (of_namespace(per_second), bytes)),
        ];
        Part { tenant: name, tier, indexes, costs: costs.into_iter().flatten().collect() }
    }
}

impl Bill<'_> {
    /// The messages whose quota is in debt, by index. `let_in` has the sorted indexes of the messages whose
    /// call has already passed a check.
    pub fn refusals(&self, ledger: &Ledger, let_in: &[u32], now: Instant) -> Vec<(u32, Error)> {
        let mut refusals = Vec::new();
        for part in &self.0 {
            let errors = [false, true].map(|was_let_in| {
                let debts = part
                    .costs
                    .iter()
                    .filter_map(|(meter, _)| Some((ledger.debt(meter, was_let_in, now)?, meter)));
                debts.max_by_key(|(debt, _)| *debt).map(|(debt, meter)| part.refusal(meter, debt))
            });
            let refusal = |index: &u32| {
                Some((*index, errors[usize::from(let_in.binary_search(index).is_ok())].clone()?))
            };
            refusals.extend(part.indexes.iter().filter_map(refusal));
        }
        refusals.sort_unstable_by_key(|(index, _)| *index);
        refusals
    }

    pub fn pay(&self, ledger: &mut Ledger, now: Instant) {
        for (meter, amount) in self.0.iter().flat_map(|part| &part.costs) {
            ledger.spend(meter, *amount, now);
        }
    }
}

impl Part<'_> {
    fn refusal(&self, meter: &Meter, debt: Duration) -> Error {
        let of_tenant = |field| {
            let tier = self.tier.filter(|tier| tier.tenant_quota.is_some());
            let source = tier.map_or("the topic".into(), |tier| format!("the tier {}", tier.name));
            format!("the tenant {:?} is over the tenantQuota.{field} of {source}", excerpt(self.tenant))
        };
        let quota = match meter {
            Meter::TenantMessages { .. } => of_tenant("perSecond"),
            Meter::TenantBytes { .. } => of_tenant("bytesPerSecond"),
            Meter::NamespaceBytes { pool, namespace, .. } => {
                format!(
                    "the namespace {namespace} is over the namespaceQuotas.bytesPerSecond of the pool {pool}"
                )
            }
        };
        let mut error = ErrorKind::OverQuota.because(format!("{quota}, which is {}", meter.per_second()));
        error.retry_after = Some(debt);
        error
    }
}
