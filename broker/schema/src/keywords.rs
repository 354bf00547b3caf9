//! What kind of thing each keyword of JSON Schema is.

use serde_json::Value;

/// Keywords that describe data and refuse none. `format` and `content*` are switched off in every draft.
const ANNOTATIONS: [&str; 12] = [
    "$comment",
    "contentEncoding",
    "contentMediaType",
    "contentSchema",
    "default",
    "deprecated",
    "description",
    "examples",
    "format",
    "readOnly",
    "title",
    "writeOnly",
];

/// Keywords that name or hold subschemas for references to find.
const STRUCTURE: [&str; 9] = [
    "$anchor",
    "$defs",
    "$dynamicAnchor",
    "$id",
    "$recursiveAnchor",
    "$schema",
    "$vocabulary",
    "definitions",
    "id",
];

pub fn is_annotation(keyword: &str) -> bool {
    ANNOTATIONS.contains(&keyword)
}

/// Whether a keyword of the draft can refuse a value.
pub fn asserts(keyword: &str) -> bool {
    !is_annotation(keyword) && !STRUCTURE.contains(&keyword)
}

/// Whether the keyword's target depends on the way by which evaluation reached it.
pub fn is_dynamic_reference(keyword: &str) -> bool {
    matches!(keyword, "$dynamicRef" | "$recursiveRef")
}

/// Whether the keyword applies its subschemas to the value itself, and not to an item or a property.
pub fn applies_in_place(keyword: &str) -> bool {
    matches!(
        keyword,
        "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else" | "dependentSchemas" | "dependencies"
    )
}

/// Whether the keyword's value is an object with a subschema under each name.
pub fn names_subschemas(keyword: &str) -> bool {
    matches!(
        keyword,
        "properties" | "patternProperties" | "dependentSchemas" | "dependencies" | "$defs" | "definitions"
    )
}

/// The subschemas in a keyword's value, or `None` if it is not a keyword that has any.
/// Those of `dependencies` may also be lists of names.
pub fn subschemas<'a>(keyword: &str, value: &'a Value) -> Option<Vec<&'a Value>> {
    if names_subschemas(keyword) {
        return value.as_object().map(|members| members.values().collect());
    }
    let goes_inside = matches!(
        keyword,
        "additionalItems"
            | "additionalProperties"
            | "contains"
            | "items"
            | "prefixItems"
            | "propertyNames"
            | "unevaluatedItems"
            | "unevaluatedProperties"
    );
    (goes_inside || applies_in_place(keyword)).then(|| match value {
        Value::Array(list) => list.iter().collect(),
        one => vec![one],
    })
}
