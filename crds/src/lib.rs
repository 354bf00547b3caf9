//! Millrace's resources as people write them, and what they mean to the brokers.
//!
//! The same types yield the CustomResourceDefinitions, serve the operator, and read the manifests
//! that `millrace serve` and `millrace apply` take without Kubernetes. A field's doc comment is what
//! `kubectl explain` shows.

#![expect(
    clippy::duplicated_attributes,
    reason = "it takes two printer columns of one type for a repetition"
)]

mod backup_plan;
mod definitions;
mod duration;
pub mod export;
mod group;
pub mod manifest;
mod opaque;
mod pool;
mod quantity;
mod reference;
mod schema;
mod schema_document;
mod status;
mod subscription;
mod topic;

pub use backup_plan::*;
pub use definitions::generated;
pub use duration::Duration;
pub use group::*;
use millrace_api::{Fault, proto::admin};
pub use opaque::Opaque;
pub use pool::*;
pub use quantity::Quantity;
pub use schema::*;
pub use schema_document::SchemaDocument;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use status::*;
pub use subscription::*;
pub use topic::*;

pub const GROUP: &str = "millrace.dev";
pub const API_VERSION: &str = "millrace.dev/v1";

/// For schemas: the name of a resource or a tier, and a place in a log.
const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const START: &str = r"^([Ee]arliest|[Ll]atest|[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9:.]+([Zz]|[+-][0-9:]+))$";

/// A `spec` that the brokers' catalog has a counterpart of.
pub trait Declaration {
    /// The configuration, with every default filled in. An empty namespace in it is the resource's own.
    fn config(&self) -> Result<admin::resource::Config, Fault>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

impl From<DeletionPolicy> for admin::DeletionPolicy {
    fn from(policy: DeletionPolicy) -> Self {
        match policy {
            DeletionPolicy::Retain => Self::Retain,
            DeletionPolicy::Delete => Self::Delete,
        }
    }
}

fn set_among<const N: usize>(fields: [(&'static str, bool); N]) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(name, set)| set.then_some(name)).collect()
}
