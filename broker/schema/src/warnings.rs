//! Finds what is valid but hardly meant, such as a keyword that does nothing.

use millrace_api::{excerpt, proto::admin::SchemaConfig};
use serde_json::Value;

use crate::{
    document::{self, Document},
    keywords, limits, pointer, validator,
};

/// Names each keyword that is in doubt, with its version and place, the newest version first.
/// A version that does not compile is left out.
pub fn warnings(config: &SchemaConfig) -> Vec<String> {
    let found = validator::on_large_stack(|| {
        let is_pattern = config.r#type.contains('*');
        let mut warnings = Vec::from_iter(
            is_pattern
                .then(|| "type: `*` is no wildcard here, so each type needs a Schema of its own".into()),
        );
        for version in config.versions.iter().rev() {
            let Ok(root) = document::parse(version) else { continue };
            let Ok(document) = Document::new(&root) else { continue };
            for &schema in &document.subschemas {
                for (keyword, _) in schema.as_object().into_iter().flatten() {
                    let Some(cause) = doubt(&document, schema, keyword) else { continue };
                    if warnings.len() == limits::WARNINGS {
                        return Ok(warnings);
                    }
                    let place = pointer::locate(&root, schema, keyword);
                    warnings.push(format!("version {:?}: {place} {cause}", excerpt(&version.name)));
                }
            }
        }
        Ok(warnings)
    });
    found.unwrap_or_default()
}

fn doubt(document: &Document<'_>, schema: &Value, keyword: &str) -> Option<&'static str> {
    // `id` names a schema in draft 4 only. Elsewhere it is most likely a property outside `properties`.
    let is_passive = !keywords::asserts(keyword) && keyword != "id";
    let choices = if keyword == "enum" { document.list(schema, keyword) } else { &[] };
    if choices.iter().any(Value::is_boolean) && choices.iter().any(Value::is_string) {
        Some(
            "has a boolean among its strings: YAML reads y, n, yes, no, on and off so, unless they are quoted",
        )
    } else if is_passive || keyword.starts_with("x-") || document.heeds(schema, keyword) {
        None
    } else if document.draft.is_known_keyword(keyword) {
        Some("does nothing beside $ref in this draft: put both in an allOf")
    } else {
        Some("is not a keyword of this draft, and does nothing: correct it, or start it with x-")
    }
}
