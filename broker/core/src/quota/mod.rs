//! Quotas on what tenants and namespaces publish and hold.
//!
//! | Quota | Kept by |
//! |---|---|
//! | A rate | A [`Ledger`] on every node. [`Rates`] works out what a batch costs, and each node tells the others what it has spent |
//! | A namespace's `maxBytes` | [`Usage`], which adds up what the nodes report |
//! | A namespace's `partitions` | [`check_partitions`], before a change is proposed |

mod ledger;
mod partitions;
mod rates;
mod usage;

pub use ledger::{Ledger, Meter};
pub use partitions::check_partitions;
pub use rates::{Bill, Rates};
pub use usage::{Holding, Usage};

use crate::catalog::Catalog;

impl Catalog {
    pub fn has_namespace_quotas(&self) -> bool {
        self.pools.values().any(|pool| !pool.config.namespace_quotas.is_empty())
    }

    fn quota(&self, pool: &str, namespace: &str) -> Option<&millrace_api::proto::admin::NamespaceQuota> {
        self.pools.get(pool)?.config.quota_of(namespace)
    }
}
