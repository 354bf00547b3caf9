//! Quotas as they are configured, and the bounds on them.

use crate::{
    Fault, Name,
    proto::admin::{NamespaceQuota, PoolConfig, TenantQuota, TopicConfig},
};

/// In a pool's quotas, this stands for each namespace that no other entry names.
const OTHER_NAMESPACES: &str = "*";
const NAMESPACE_QUOTAS: usize = 1024;
const ZERO_RATE: &str = "a rate must be at least 1; leave it out for no limit";

impl TopicConfig {
    /// Whether the topic or one of its tiers has a `tenantQuota`.
    pub fn has_tenant_quota(&self) -> bool {
        self.tenant_quota.is_some() || self.tiers.iter().any(|tier| tier.tenant_quota.is_some())
    }

    pub(crate) fn check_tenant_quotas(&self) -> Result<(), Fault> {
        let of_tiers = self.tiers.iter().map(|tier| ("tiers.tenantQuota", tier.tenant_quota));
        for (field, quota) in [("tenantQuota", self.tenant_quota)].into_iter().chain(of_tiers) {
            let TenantQuota { per_second, bytes_per_second } = quota.unwrap_or_default();
            if [per_second, bytes_per_second].contains(&Some(0)) {
                return Err(Fault::new(field, ZERO_RATE));
            }
        }
        Ok(())
    }
}

impl PoolConfig {
    pub fn quota_of(&self, namespace: &str) -> Option<&NamespaceQuota> {
        let entry = |name| self.namespace_quotas.iter().find(|quota| quota.namespace == name);
        entry(namespace).or_else(|| entry(OTHER_NAMESPACES))
    }

    pub fn check(&self) -> Result<(), Fault> {
        let fault = |cause: String| Fault::new("namespaceQuotas", cause);
        if self.namespace_quotas.len() > NAMESPACE_QUOTAS {
            return Err(fault(format!("it may have at most {NAMESPACE_QUOTAS} entries")));
        }
        for (index, NamespaceQuota { namespace, bytes_per_second, .. }) in
            self.namespace_quotas.iter().enumerate()
        {
            if namespace != OTHER_NAMESPACES {
                Name::check_namespace(namespace).map_err(|error| fault(error.message))?;
            }
            if self.namespace_quotas[..index].iter().any(|earlier| earlier.namespace == *namespace) {
                return Err(fault(format!("{namespace} is given twice")));
            }
            if *bytes_per_second == Some(0) {
                return Err(fault(format!("{namespace}: {ZERO_RATE}")));
            }
        }
        Ok(())
    }
}
