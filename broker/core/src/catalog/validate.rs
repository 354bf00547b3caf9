//! The checks that need only the resource itself. They run before the resource is proposed, so that an
//! entry's effect never depends on a replica's version of a library.

use millrace_api::{
    Error, Name, Result,
    proto::admin::{GroupConfig, Resource, SchemaConfig, SubscriptionConfig, TopicConfig, resource::Config},
};
use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::{
    codec::{format2, protobuf},
    filter::{Filter, check_expression},
};

/// A resource that is valid in itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Declared {
    Topic(Name, #[serde(with = "protobuf")] TopicConfig),
    Subscription(Name, #[serde(with = "protobuf")] SubscriptionConfig),
    Group(Name, #[serde(with = "protobuf")] GroupConfig),
    #[serde(with = "format2::variant")]
    Schema(DeclaredSchema),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeclaredSchema(pub Name, #[serde(with = "protobuf")] pub SchemaConfig);

pub fn validate(resource: Resource) -> Result<Declared> {
    let name = Name::new(&resource.namespace, &resource.name)?;
    let config = resource
        .config
        .ok_or_else(|| Error::invalid(format!("{name} is of a kind that this broker does not know")))?;
    let about = format!("{} {name}", config.kind().noun());
    config.check().map_err(|fault| Error::invalid(fault.to_string()).about(&about))?;
    Ok(match config {
        Config::Topic(mut config) => {
            // Each tenant is then named once, and a list in another order is no change.
            let mut lists = vec![Vec::new(); config.tiers.len()];
            config.tiered().into_iter().for_each(|(tenant, tier)| lists[tier].push(tenant.to_owned()));
            config.tiers.iter_mut().zip(lists).for_each(|(tier, tenants)| tier.tenants = tenants);
            Declared::Topic(name, config)
        }
        Config::Subscription(config) => {
            Filter::new(&config).map_err(|error| error.about(&about))?;
            Declared::Subscription(name, config)
        }
        Config::Group(config) => Declared::Group(name, config),
        Config::Schema(config) => Declared::Schema(DeclaredSchema(name, config)),
    })
}

/// Fails if a resource brings a new filter expression that cannot work. A faulty expression that is already
/// in force stays, and its fault is returned as a warning, with the resource's index.
pub fn check_changed_expressions(catalog: &Catalog, resources: &[Declared]) -> Result<Vec<(usize, Error)>> {
    let mut warnings = Vec::new();
    for (index, resource) in resources.iter().enumerate() {
        let Declared::Subscription(name, config) = resource else { continue };
        let Err(error) = check_expression(config) else { continue };
        let error = error.about(format!("subscription {name}"));
        // The same expression may have worked with the former types.
        let was_faulty = catalog.subscriptions.get(name).is_some_and(|stored| {
            stored.config.filter_expression.trim() == config.filter_expression.trim()
                && check_expression(&stored.config).is_err()
        });
        if !was_faulty {
            return Err(error);
        }
        warnings.push((index, error));
    }
    Ok(warnings)
}
