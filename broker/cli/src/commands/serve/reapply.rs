//! Applying the manifests of `-f` at each start. They overwrite whatever was applied since the last one,
//! so the log says what they change.

use millrace_api::{
    Result,
    proto::admin::{Change, Resource, resource::Config},
};
use millrace_client::Client;

use crate::{commands::apply::differences, output};

pub async fn apply(client: &Client, resources: Vec<Resource>) -> Result<()> {
    // A dry run, since an apply that is recorded and has to wait does not say what it changed.
    let answer = client.apply_with_remarks(resources.clone(), true).await?;
    for remark in &answer.remarks {
        let Some(resource) = resources.get(remark.resource as usize) else { continue };
        // Only a dry run tries a Schema's new version on the stored events.
        if matches!(resource.config, Some(Config::Schema(_))) {
            for warning in &remark.warnings {
                tracing::warn!("schema/{}: {}", resource.name, output::printable(warning));
            }
        }
    }
    let changes: Vec<_> = answer.changes().collect();
    for (resource, change) in resources.iter().zip(changes) {
        let Some(config) = resource.config.as_ref().filter(|_| change != Change::Unchanged) else { continue };
        let name = format!("{}/{}", config.kind().noun(), resource.name);
        if change == Change::Created {
            tracing::info!("the manifests of -f create {name}");
            continue;
        }
        // The fields only inform the log, so a failure to learn them must not stop the broker.
        let fields = differences(client, config.kind(), resource.clone()).await.unwrap_or_default();
        let mut undone = Vec::from_iter(fields.iter().map(|field| output::printable(&field.to_string())));
        if change == Change::Resumed {
            undone.insert(0, "it was deleted, and is resumed".into());
        }
        let namespace = Some(resource.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        tracing::warn!(namespace, "the manifests of -f overwrite {name}: {}", undone.join("; "));
    }
    client.apply(resources, false).await.map(drop)
}
