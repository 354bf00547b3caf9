//! The reserved ServiceAccounts, for which the chart's roles may get tokens. Each namespace with resources has those of
//! a viewer and of someone on call. They have no owner, so that its retained topics can still be purged.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Patch, PatchParams};
use millrace_api::{Format, Role};
use serde_json::json;

use crate::{context::Context, names};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const REPAIR_EVERY: Duration = Duration::from_secs(300);

/// `namespaces` gives those that have resources. Never returns.
pub async fn provide(context: &Context, namespaces: impl Fn() -> BTreeSet<String>) {
    let mut provided = BTreeMap::<String, Instant>::new();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let mut wanting = namespaces();
        provided.retain(|namespace, at| at.elapsed() < REPAIR_EVERY && wanting.remove(namespace));
        if wanting.is_empty() || !brokers_know_roles(context).await {
            continue;
        }
        for namespace in wanting {
            match apply(context, &namespace).await {
                Ok(()) => _ = provided.insert(namespace, Instant::now()),
                Err(error) => tracing::debug!(namespace, %error, "cannot create the roles' ServiceAccounts"),
            }
        }
    }
}

/// A broker of 0.1 would give a role's account every right of its namespace.
async fn brokers_know_roles(context: &Context) -> bool {
    let cluster = context.ask("", async |brokers| brokers.cluster_status().await).await;
    cluster.is_ok_and(|cluster| {
        Format::reported(cluster.format) >= Format::V2
            || (!cluster.nodes.is_empty()
                && cluster.nodes.iter().all(|node| Format::reported(node.newest_format) >= Format::V2))
    })
}

async fn apply(context: &Context, namespace: &str) -> kube::Result<()> {
    for name in [Role::Viewer, Role::OnCall].map(Role::account) {
        let metadata = json!({"name": name, "labels": {names::MANAGED_BY_LABEL: names::OPERATOR}});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata, "automountServiceAccountToken": false});
        let params = PatchParams::apply(names::OPERATOR).force();
        context.api::<ServiceAccount>(namespace).patch(name, &params, &Patch::Apply(account)).await?;
    }
    Ok(())
}
