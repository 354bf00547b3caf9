//! How the `jsonschema` library is set up.

use std::{panic, thread};

use jsonschema::{Draft, PatternOptions, ValidationError, Validator, error::ValidationErrorKind, json::Json};
use millrace_api::{Error, ErrorKind, Result};
use serde_json::Value;

use crate::{limits, pointer::shorten};

/// Draft 7 would check these. Later drafts take them as annotations, and so does Millrace in every draft.
const ENCODINGS: [&str; 5] = ["base16", "base32", "base32hex", "base64", "base64url"];

pub fn build<F: Json>(schema: &Value, draft: Draft) -> Result<Validator<F>> {
    let patterns = PatternOptions::regex()
        .size_limit(limits::COMPILED_PATTERN_BYTES)
        .dfa_size_limit(limits::PATTERN_CACHE_BYTES);
    let mut options = jsonschema::options_for::<F>()
        .offline()
        .with_draft(draft)
        .with_pattern_options(patterns)
        .should_validate_formats(false)
        .without_content_media_type_support("application/json");
    for encoding in ENCODINGS {
        options = options.without_content_encoding_support(encoding);
    }
    options.build(schema).map_err(|error| refusal("#", &error))
}

/// Words the library's refusal of the subschema at the pointer `start`.
pub fn refusal(start: &str, error: &ValidationError<'_>) -> Error {
    let place = shorten(error.instance_path().as_str(), limits::POINTER_BYTES);
    let cause = match error.kind() {
        ValidationErrorKind::Format { format } if format == "regex" => {
            "the pattern is malformed, is too large once compiled, or needs backtracking: \
             write it without look-around, back-references and large counts, and escape a literal - in a class"
                .to_owned()
        }
        ValidationErrorKind::AnyOf { .. } if place.ends_with("/type") => {
            r#"give one or a list of object, array, string, number, integer, boolean and "null", which needs its quotes"#.to_owned()
        }
        _ => shorten(&error.to_string(), limits::DETAIL_BYTES),
    };
    Error::invalid(format!("{start}{place} is not valid JSON Schema: {cause}"))
}

/// Runs work that recurses over a schema, and waits for it.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let spawned = thread::Builder::new().stack_size(limits::STACK_BYTES).spawn_scoped(scope, work);
        match spawned {
            Ok(thread) => thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)),
            Err(cause) => {
                Err(ErrorKind::Busy.because(format!("cannot start a thread for a schema: {cause}")))
            }
        }
    })
}
