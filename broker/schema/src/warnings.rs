//! Finds keywords that are valid but do nothing, which is how a misspelling shows.

use millrace_api::{excerpt, proto::admin::SchemaConfig};
use serde_json::Value;

use crate::{
    document::{self, Document},
    keywords, limits, pointer, validator,
};

/// Names each keyword that has no effect, with its version and place, the newest version first.
/// A version that does not compile is left out.
pub fn warnings(config: &SchemaConfig) -> Vec<String> {
    let found = validator::on_large_stack(|| {
        let mut warnings = Vec::new();
        for version in config.versions.iter().rev() {
            let Ok(root) = document::parse(version) else { continue };
            let Ok(document) = Document::new(&root) else { continue };
            for &schema in &document.subschemas {
                for (keyword, _) in schema.as_object().into_iter().flatten() {
                    let Some(cause) = why_ignored(&document, schema, keyword) else { continue };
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

fn why_ignored(document: &Document<'_>, schema: &Value, keyword: &str) -> Option<&'static str> {
    // `id` names a schema in draft 4 only. Elsewhere it is most likely a property outside `properties`.
    let is_passive = !keywords::asserts(keyword) && keyword != "id";
    if is_passive || keyword.starts_with("x-") || document.heeds(schema, keyword) {
        None
    } else if document.draft.is_known_keyword(keyword) {
        Some("does nothing beside $ref in this draft: put both in an allOf")
    } else {
        Some("is not a keyword of this draft, and does nothing: correct it, or start it with x-")
    }
}
