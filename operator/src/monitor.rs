//! Asking the brokers how each group's work gets on.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use millrace_api::{Name, proto::admin::GroupDemand};

use crate::{context::Context, vitals::Vitals};

const ASK_EVERY: Duration = Duration::from_secs(4);

/// Keeps the context's vitals current.
pub async fn follow<T>(context: &Context) -> T {
    loop {
        if let Ok(demand) = context.ask("", async |brokers| brokers.describe_groups().await).await {
            let mut vitals = context.vitals.lock();
            let next = |group: GroupDemand| {
                let name = Name { namespace: group.namespace.clone(), name: group.name.clone() };
                let after = vitals.get(&name).unwrap_or(&Vitals::default()).after(group, Instant::now());
                (name, after)
            };
            *vitals = demand.groups.into_iter().map(next).collect::<HashMap<_, _>>();
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
}
