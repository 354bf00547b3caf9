//! The tenants with the largest backlogs, and the keys that a failing message holds up.

use std::cmp::Reverse;

use millrace_client::{Failure, ListOptions, Result, Subscription};
use serde::Serialize;

use crate::output;

/// Of the failing messages, those that are looked at, oldest first in each partition.
const LOOKED_AT: u32 = 200;
const ROWS: usize = 10;

/// A key whose oldest message has failed, and will be tried again.
#[derive(Serialize)]
pub struct StuckKey {
    id: String,
    tenant: String,
    key: String,
    attempts: u32,
    reason: String,
}

/// The stuck keys with the most attempts.
pub async fn stuck_keys(subscription: &Subscription) -> Result<Vec<StuckKey>> {
    let (topic, mut options) = (subscription.topic_config().await?, ListOptions::default());
    options.limit = LOOKED_AT;
    let stuck = |Failure { id, attempts, reason, message, .. }| {
        let owner = topic.owner(message.attributes());
        Some(StuckKey {
            id: id.to_string(),
            tenant: owner.tenant.into(),
            key: owner.key?.into(),
            attempts,
            reason,
        })
    };
    let mut keys: Vec<_> =
        subscription.failing(&options).await?.messages.into_iter().filter_map(stuck).collect();
    keys.sort_by_key(|key| Reverse(key.attempts));
    keys.truncate(ROWS);
    Ok(keys)
}

/// Over all of the subscriptions. A table without rows is left out.
pub fn tables(subscriptions: &[super::Subscription], in_detail: bool) -> Vec<String> {
    let (mut tenants, mut keys) = (Vec::new(), Vec::new());
    for super::Subscription { name, status, stuck_keys, .. } in subscriptions {
        let Some(status) = status.as_ref().filter(|_| in_detail) else { continue };
        for tenant in status.tenants.iter().filter(|tenant| !tenant.tenant.is_empty()) {
            let share = format!("{}%", 100 * tenant.backlog / status.backlog.max(1));
            let cells = [output::cell(&tenant.tenant), name.clone(), tenant.backlog.to_string(), share];
            tenants.push((tenant.backlog, cells));
        }
        for StuckKey { id, tenant, key, attempts, reason } in stuck_keys.iter().flatten() {
            let cells = [key, tenant, name, id, &attempts.to_string(), reason].map(|text| output::cell(text));
            keys.push((u64::from(*attempts), cells));
        }
    }
    let tenants = top(["BUSIEST TENANT", "SUBSCRIPTION", "BACKLOG", "SHARE"], tenants);
    tenants
        .into_iter()
        .chain(top(["STUCK KEY", "TENANT", "SUBSCRIPTION", "ID", "ATTEMPTS", "REASON"], keys))
        .collect()
}

fn top<const N: usize>(heading: [&str; N], mut rows: Vec<(u64, [String; N])>) -> Option<String> {
    rows.sort_by_key(|(rank, _)| Reverse(*rank));
    (!rows.is_empty())
        .then(|| output::table(heading, rows.into_iter().take(ROWS).map(|(_, cells)| cells).collect()))
}
