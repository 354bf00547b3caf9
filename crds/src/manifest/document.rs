//! What one document declares.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use millrace_api::{Name, excerpt, proto::admin::Resource};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Finding,
    tree::{JSON_SCHEMA, Node},
};
use crate::{
    API_VERSION, BackupPlanSpec, BrokerPoolSpec, ConsumerGroupSpec, Declaration, GROUP, SchemaSpec,
    SubscriptionSpec, TopicSpec,
};

const CAUSE_BYTES: usize = 300;

#[derive(Default)]
pub struct Reading<'a> {
    pub resource: Option<Resource>,
    /// The documents in a List.
    pub items: &'a [Node],
    pub notes: Vec<Finding>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document<S> {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    metadata: ObjectMeta,
    spec: S,
    /// What `kubectl get -o yaml` adds.
    #[serde(rename = "status")]
    _status: Option<serde_json::Value>,
}

pub fn read(node: &Node) -> Result<Reading<'_>, Finding> {
    let text = |field| {
        let missing = || {
            (
                node.line_of([field]),
                format!("{field} is missing: a manifest has apiVersion, kind, metadata and spec"),
            )
        };
        node.get(field).and_then(Node::text).ok_or_else(missing)
    };
    let (api_version, kind) = (text("apiVersion")?, text("kind")?);
    if kind == "List" || (kind.trim().to_ascii_lowercase().ends_with("list") && node.get("items").is_some()) {
        let items = node.get("items").map_or(Some(&[][..]), Node::items);
        return Ok(Reading {
            items: items.ok_or((node.line_of(["items"]), "items must be a list".into()))?,
            ..Reading::default()
        });
    }
    let passed_over = |why: &str| {
        let name = node.get("metadata").and_then(|metadata| metadata.get("name")?.text()).unwrap_or_default();
        let note = format!("passing over {} {:?}: {why}", excerpt(kind).escape_debug(), excerpt(name));
        Ok(Reading { notes: vec![(node.line, note)], ..Reading::default() })
    };
    let ours =
        matches!(kind, "Topic" | "Subscription" | "ConsumerGroup" | "Schema" | "BrokerPool" | "BackupPlan");
    let group = api_version.split('/').next().unwrap_or_default().trim().to_ascii_lowercase();
    match kind {
        // Other projects have Topics too, but each under a domain of its own.
        _ if group != GROUP && !(ours && (group.contains("millrace") || !group.contains('.'))) => {
            passed_over(&format!(
                "it is not a Millrace resource, with the apiVersion {:?}",
                excerpt(api_version)
            ))
        }
        _ if api_version != API_VERSION => Err((
            node.line_of(["apiVersion"]),
            format!("apiVersion must be {API_VERSION}, not {:?}", excerpt(api_version)),
        )),
        "Topic" => declare(node, TopicSpec::needing_kubernetes),
        "Subscription" => declare::<SubscriptionSpec>(node, |_| Vec::new()),
        "ConsumerGroup" => declare(node, ConsumerGroupSpec::needing_kubernetes),
        "Schema" => declare::<SchemaSpec>(node, |_| Vec::new())
            .map(|reading| Reading { notes: notes_on_keys(node), ..reading }),
        "BrokerPool" => {
            typed::<BrokerPoolSpec>(node).and_then(|_| passed_over("only Kubernetes can start brokers"))
        }
        "BackupPlan" => typed::<BackupPlanSpec>(node)
            .and_then(|_| passed_over("only Kubernetes runs plans; use `millrace backup create`")),
        _ => {
            let cause = format!(
                "kind must be Topic, Subscription, ConsumerGroup, Schema, BrokerPool or BackupPlan, not {:?}",
                excerpt(kind)
            );
            Err((node.line_of(["kind"]), cause))
        }
    }
}

/// The line of a field of the `spec`. For a Schema's `versions`, that of the first version which `cause` names.
pub fn line_of_fault(node: &Node, field: &str, cause: &str) -> u64 {
    let mut words = cause.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    let named = |word: &str| {
        versions(node).iter().rfind(|version| version.get("name").and_then(Node::text) == Some(word))
    };
    match words.find_map(named) {
        Some(version) if field.starts_with("versions") => version.line,
        _ => node.line_of(["spec"].into_iter().chain(field.split('.'))),
    }
}

fn versions(node: &Node) -> &[Node] {
    node.get("spec").and_then(|spec| spec.get("versions")?.items()).unwrap_or_default()
}

/// Warns of the keys by which a Schema would mean something else on Kubernetes.
fn notes_on_keys(node: &Node) -> Vec<Finding> {
    let documents = versions(node).iter().filter_map(|version| version.get(JSON_SCHEMA));
    documents
        .flat_map(Node::keys_needing_quotes)
        .map(|(line, key)| {
            (line, format!("kubectl would take the key {} for a boolean or a number: quote it", excerpt(key)))
        })
        .collect()
}

fn declare<S: Declaration + DeserializeOwned>(
    node: &Node,
    needing_kubernetes: fn(&S) -> Vec<&'static str>,
) -> Result<Reading<'_>, Finding> {
    let Document { metadata, spec, .. } = typed::<S>(node)?;
    let at = |path: &str, cause: &dyn std::fmt::Display| {
        (node.line_of(path.split('.')), format!("{path}: {cause}"))
    };
    let name = metadata.name.ok_or_else(|| at("metadata.name", &"it is missing"))?;
    let namespace = metadata.namespace.unwrap_or_default();
    Name::check(&name).map_err(|error| at("metadata.name", &error))?;
    if !namespace.is_empty() {
        Name::check_namespace(&namespace).map_err(|error| at("metadata.namespace", &error))?;
    }
    if node.get("spec").is_some_and(|spec| spec.has_null("erasure")) {
        return Err(at("spec.erasure", &"with no value it is off: write `erasure: {}`, or leave it out"));
    }
    let config = spec.config().map_err(|fault| {
        (line_of_fault(node, fault.field, &fault.cause), format!("spec.{}: {}", fault.field, fault.cause))
    })?;

    let note = |field| at(&format!("spec.{field}"), &"passed over, since it needs Kubernetes");
    let mut notes: Vec<_> = needing_kubernetes(&spec).into_iter().map(note).collect();
    notes.sort();
    Ok(Reading { resource: Some(Resource { namespace, name, config: Some(config) }), notes, items: &[] })
}

fn typed<S: DeserializeOwned>(node: &Node) -> Result<Document<S>, Finding> {
    let mut json = node.to_json();
    if let Some(members) = json.as_object_mut() {
        members.entry("spec").or_insert_with(|| serde_json::json!({}));
    }
    let mut unknown = None;
    let mut note_unknown = |path: serde_ignored::Path<'_>| {
        unknown.get_or_insert_with(|| steps(&path));
    };
    let document =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&json, &mut note_unknown));
    let at = |path: Vec<String>, cause: &str| {
        let text = format!("{}: {cause}", excerpt(&path.join(".")).escape_debug());
        let text = text.strip_prefix(": ").unwrap_or(&text);
        (
            node.line_of(path.iter().map(String::as_str)),
            text[..text.floor_char_boundary(CAUSE_BYTES)].to_owned(),
        )
    };
    // A misspelt field is the likelier cause of one that is missing.
    if let Some(path) = unknown {
        return Err(at(path, "there is no such field"));
    }
    document.map_err(|error| {
        let path = error.path().iter().map(|step| step.to_string().trim_matches(['[', ']']).to_owned());
        at(path.collect(), &plain(&error.inner().to_string()))
    })
}

fn steps(path: &serde_ignored::Path<'_>) -> Vec<String> {
    use serde_ignored::Path;
    let (parent, step) = match path {
        Path::Root => return Vec::new(),
        Path::Seq { parent, index } => (parent, Some(index.to_string())),
        Path::Map { parent, key } => (parent, Some(key.clone())),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
            (parent, None)
        }
    };
    steps(parent).into_iter().chain(step).collect()
}

/// Serde's complaint, without the names of Rust's types.
fn plain(cause: &str) -> String {
    let cause = cause
        .replace("expected u32", "expected a whole number from 0 up")
        .replace("unknown variant", "unknown value");
    match cause.split_once("expected struct ") {
        Some((start, _)) => format!("{start}expected a mapping of fields"),
        None => cause,
    }
}
