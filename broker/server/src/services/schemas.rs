//! Schemas as resources: what is checked before one is applied, what a dry run says of it, and listing a topic's.

use std::{cmp::Reverse, collections::BTreeMap};

use futures::{StreamExt, stream};
use millrace_api::{
    Name, Result, Time,
    proto::{
        admin::{SchemaConfig, SchemaVersion},
        v1,
    },
};
use millrace_core::catalog::{Catalog, Declared, DeclaredSchema};
use millrace_schema::Schema;
use tokio::time::{Instant, timeout_at};

use crate::{
    catalog::CatalogReplica,
    partition::SAMPLES,
    protocol::{Request, Sample, SchemaTrial},
};

const PARTITIONS_AT_ONCE: usize = 8;

/// Fails unless each changed schema among `resources` compiles, and may follow the one that is in force. This can take long.
pub fn check_changes(catalog: &Catalog, resources: &[Declared]) -> Result<()> {
    let mut declared = BTreeMap::new();
    for resource in resources {
        let Declared::Schema(DeclaredSchema(name, config)) = resource else { continue };
        let earlier =
            declared.insert(name, config).or(catalog.schemas.get(name).map(|stored| &stored.config));
        if earlier != Some(config) {
            let checked =
                Schema::compile(config).and_then(|_| millrace_schema::check_change(earlier, config));
            checked.map_err(|error| error.about(format!("schema {name}")))?;
        }
    }
    Ok(())
}

/// Tries each version that `catalog` does not have on the topic's newest events. Gives a warning for each that some break.
pub async fn try_on_stored(
    replica: &CatalogReplica,
    catalog: &Catalog,
    name: &Name,
    config: &SchemaConfig,
    deadline: Instant,
) -> Vec<String> {
    let Ok(topic) = catalog.topic(&Name { name: config.topic.clone(), ..name.clone() }) else {
        return Vec::new();
    };
    let known = catalog.schemas.get(name).map_or(0, |stored| stored.config.versions.len());
    let mut warnings = Vec::new();
    for version in config.versions.iter().skip(known) {
        let versions = vec![SchemaVersion { retired: false, ..version.clone() }];
        let alone = SchemaConfig { versions, ..config.clone() };
        let ask = |group| {
            timeout_at(
                deadline,
                replica
                    .peers
                    .ask_leader(group, Request::TrySchema(SchemaTrial { group, config: alone.clone() })),
            )
        };
        let mut answers = stream::iter(replica.groups_of(topic.id)).map(ask).buffered(PARTITIONS_AT_ONCE);
        let (mut newest, mut is_whole) = (Vec::<(Time, Sample)>::new(), true);
        while let Some(answer) = answers.next().await {
            let samples: Option<Vec<_>> = answer.ok().and_then(Result::ok);
            is_whole &= samples.is_some();
            newest.extend(samples.into_iter().flatten());
            newest.sort_by_key(|(stored_at, _)| Reverse(*stored_at));
            newest.truncate(SAMPLES);
        }
        warnings.extend(summary(&version.name, newest.into_iter().map(|(_, sample)| sample)));
        warnings.extend((!is_whole).then(|| {
            format!("version {} could not be tried on the events of every partition", version.name)
        }));
    }
    warnings
}

fn summary(version: &str, samples: impl Iterator<Item = Sample>) -> Option<String> {
    let (mut tried, mut broken, mut first_cause) = (0, 0, None);
    for sample in samples.filter(|sample| !matches!(sample, Sample::Other)) {
        tried += 1;
        if let Sample::Breaks(cause) = sample {
            broken += 1;
            first_cause = first_cause.or(cause);
        }
    }
    Some(format!(
        "version {version} does not allow {broken} of the {tried} newest stored events of its type. In the newest, {}",
        first_cause?
    ))
}

pub fn list(catalog: &Catalog, topic: &Name) -> Result<Vec<v1::Schema>> {
    let version = |stored: &SchemaVersion| {
        let mut version = v1::SchemaVersion::default();
        (version.name, version.json_schema, version.retired) =
            (stored.name.clone(), stored.json_schema.clone(), stored.retired);
        version
    };
    let schemas = catalog.schemas_of(catalog.topic(topic)?.id).map(|stored| {
        let (mut schema, config) = (v1::Schema::default(), &stored.config);
        (schema.name, schema.r#type) = (stored.name.name.clone(), config.r#type.clone());
        schema.versions = config.versions.iter().map(version).collect();
        schema.compatibility = format!("{:?}", config.compatibility());
        schema.enforcement = format!("{:?}", config.enforcement());
        schema
    });
    Ok(schemas.collect())
}
