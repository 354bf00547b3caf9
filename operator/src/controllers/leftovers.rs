//! Deletions that the brokers were not there to hear of. Each waits in a ConfigMap until they are.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PostParams};
use millrace_api::{
    ErrorKind,
    proto::admin::{DeletionPolicy, Kind},
};
use millrace_crds::{ConsumerGroup, Schema, Subscription, Topic};
use serde::{Deserialize, Serialize};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::watch;
use crate::{
    context::{Context, patch_params},
    names, pacing,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Leftover {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The data stays, whatever policy the brokers have.
    pub retain: bool,
}

impl Leftover {
    pub async fn delete(&self, context: &Context) -> millrace_api::Result<()> {
        let kind = match &*self.kind {
            "Topic" => Kind::Topic,
            "Subscription" => Kind::Subscription,
            "ConsumerGroup" => Kind::Group,
            "Schema" => Kind::Schema,
            // A later release left it, and these brokers have no such kind.
            _ => return Ok(()),
        };
        let policy = self.retain.then_some(DeletionPolicy::Retain);
        match context
            .ask(&self.namespace, async |brokers| brokers.delete(kind, &self.name, policy).await)
            .await
        {
            Err(error) if error.kind != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn postpone(&self, context: &Context) -> kube::Result<()> {
        let (maps, mut empty) = (context.api::<ConfigMap>(&context.settings.namespace), ConfigMap::default());
        empty.metadata.name = Some(names::LEFTOVERS.into());
        match maps.create(&PostParams::default(), &empty).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            created => drop(created?),
        }
        let key =
            format!("{:016x}", xxh3_64(format!("{}/{}/{}", self.kind, self.namespace, self.name).as_bytes()));
        set(context, &key, Some(json!(self).to_string())).await
    }

    async fn is_back(&self, context: &Context) -> kube::Result<bool> {
        let api = match &*self.kind {
            "Topic" => watch::api::<Topic>,
            "Subscription" => watch::api::<Subscription>,
            "Schema" => watch::api::<Schema>,
            _ => watch::api::<ConsumerGroup>,
        };
        let found = match api(&context.kube, Some(&self.namespace)).get_metadata_opt(&self.name).await {
            // The Role that allowed this has gone with its namespace.
            Err(kube::Error::Api(status)) if status.code == 403 => None,
            found => found?,
        };
        Ok(found.is_some_and(|object| object.metadata.deletion_timestamp.is_none()))
    }
}

/// Runs until it is dropped.
pub async fn finish(context: &Context) {
    loop {
        if let Err(error) = round(context).await {
            tracing::warn!(%error, "cannot finish the deletions that are left over");
        }
        tokio::time::sleep(pacing::RESYNC_AFTER).await;
    }
}

async fn round(context: &Context) -> kube::Result<()> {
    let map = context.api::<ConfigMap>(&context.settings.namespace).get_opt(names::LEFTOVERS).await?;
    for (key, text) in map.and_then(|map| map.data).unwrap_or_default() {
        if let Ok(leftover) = serde_json::from_str::<Leftover>(&text) {
            // Asked after the brokers have answered, or the resource could return while they are waited for.
            let up = context.ask("", async |brokers| brokers.check_replicas().await).await.is_ok();
            if !up || (!leftover.is_back(context).await? && leftover.delete(context).await.is_err()) {
                return Ok(());
            }
        }
        set(context, &key, None).await?;
    }
    Ok(())
}

async fn set(context: &Context, key: &str, value: Option<String>) -> kube::Result<()> {
    let maps = context.api::<ConfigMap>(&context.settings.namespace);
    maps.patch(names::LEFTOVERS, &patch_params(), &Patch::Merge(json!({"data": {key: value}})))
        .await
        .map(drop)
}
