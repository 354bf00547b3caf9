//! The tenants that a quota has just refused. A refused batch costs its partition a commit, so for a moment their
//! messages are refused here.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use millrace_api::{Error, ErrorKind, TenantHash};

/// The shortest time for which a tenant is refused here. A quota saves up for longer, so the tenant loses none of its
/// rate.
const SHORTEST: Duration = Duration::from_millis(100);
/// The longest such time. It is short because a quota may be raised at any moment.
const LONGEST: Duration = Duration::from_secs(1);
const TENANTS: usize = 1024;

/// Each refusal, with the time at which it came.
#[derive(Default)]
pub struct Debts(HashMap<TenantHash, (Instant, Error)>);

impl Debts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn handle_refusal(&mut self, tenant: &str, error: &Error, now: Instant) {
        if error.kind == ErrorKind::OverQuota && self.0.len() < TENANTS {
            self.0.insert(TenantHash::of(tenant), (now, error.clone()));
        }
    }

    pub fn prune(&mut self, now: Instant) {
        self.0.retain(|_, (at, error)| {
            now < *at + error.retry_after.unwrap_or_default().clamp(SHORTEST, LONGEST)
        });
    }

    pub fn refusal(&self, tenant: &str, now: Instant) -> Option<Error> {
        let (at, mut error) = self.0.get(&TenantHash::of(tenant))?.clone();
        error.retry_after =
            error.retry_after.map(|debt| debt.saturating_sub(now.saturating_duration_since(at)));
        Some(error)
    }
}
