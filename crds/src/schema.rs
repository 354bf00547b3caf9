//! The Schema.

use kube::CustomResource;
use millrace_api::{
    Fault,
    proto::admin::{self, resource::Config},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Declaration, NAME, SchemaDocument, SchemaStatus};

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "millrace.dev", version = "v1", kind = "Schema", namespaced, status = "SchemaStatus")]
#[kube(
    shortname = "mschema",
    category = "millrace",
    doc = "The shape that the data of one type of event must have in a topic."
)]
#[kube(printcolumn(name = "Topic", type_ = "string", json_path = ".spec.topicRef.name"))]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".spec.type"))]
#[kube(printcolumn(name = "Compatibility", type_ = "string", json_path = ".spec.compatibility"))]
#[kube(printcolumn(name = "Enforcement", type_ = "string", json_path = ".spec.enforcement"))]
#[serde(rename_all = "camelCase")]
pub struct SchemaSpec {
    /// The Topic whose publishes are checked.
    pub topic_ref: LocalTopicRef,
    /// The events that it is for, by their attribute `type`. A topic has at most one Schema for each.
    #[schemars(length(min = 1, max = 512))]
    pub r#type: String,
    /// Oldest first. A version that is in force can be retired, but neither edited nor removed.
    #[schemars(length(min = 1, max = 32))]
    pub versions: Vec<SchemaVersion>,
    /// Backward: a new version must accept all that the earlier ones allowed. Full: the reverse must hold too.
    /// None: versions are not compared. Backward if omitted.
    pub compatibility: Option<Compatibility>,
    /// Refuse: an event that does not fit is not stored. Report: it is stored, counted and logged. Refuse if omitted.
    pub enforcement: Option<Enforcement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LocalTopicRef {
    /// The Topic's name, in the Schema's namespace.
    #[schemars(length(min = 1, max = 253), regex(pattern = NAME))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchemaVersion {
    /// An event picks this version with a `dataschema` that ends in `/NAME` or `:NAME`.
    #[schemars(length(min = 1, max = 63), regex(pattern = "^[A-Za-z0-9._-]+$"))]
    pub name: String,
    /// Written inline, or as a string of JSON. Up to 64 KiB. `$ref` reaches only within it.
    pub json_schema: SchemaDocument,
    /// Refuses this version from publishers, and keeps it for readers. False if omitted.
    pub retired: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Compatibility {
    #[default]
    Backward,
    Full,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Enforcement {
    #[default]
    Refuse,
    Report,
}

impl Declaration for SchemaSpec {
    fn config(&self) -> Result<Config, Fault> {
        let compatibility = match self.compatibility.unwrap_or_default() {
            Compatibility::Backward => admin::Compatibility::Backward,
            Compatibility::Full => admin::Compatibility::Full,
            Compatibility::None => admin::Compatibility::None,
        };
        let enforcement = match self.enforcement.unwrap_or_default() {
            Enforcement::Refuse => admin::Enforcement::Refuse,
            Enforcement::Report => admin::Enforcement::Report,
        };
        let version = |version: &SchemaVersion| admin::SchemaVersion {
            name: version.name.clone(),
            json_schema: version.json_schema.text(),
            retired: version.retired.unwrap_or_default(),
        };
        let config = Config::Schema(admin::SchemaConfig {
            topic: self.topic_ref.name.clone(),
            r#type: self.r#type.clone(),
            versions: self.versions.iter().map(version).collect(),
            compatibility: compatibility.into(),
            enforcement: enforcement.into(),
        });
        config.check().map(|()| config)
    }
}
