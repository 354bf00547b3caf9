//! Says where and why data breaks a schema. It may name the data's properties, but never sees its values.

use jsonschema::{
    ValidationError, Validator,
    error::{TypeKind, ValidationErrorKind as Kind},
};
use millrace_api::{excerpt, limits::VIOLATIONS, proto::v1::Violation};

use crate::{
    cost::Cost,
    data::{Data, Meter, Metered, is_genuine},
    limits,
    pointer::{join, shorten},
};

/// What one of the library's errors takes, apart from its pointer.
const BYTES_PER_ERROR: usize = 512;

/// A violation by the data as a whole.
pub fn of_whole(detail: &str) -> Vec<Violation> {
    vec![violation("", detail)]
}

/// The first violations, and at least one, in data that the validator has refused.
pub fn find(validator: &Validator<Metered>, cost: Cost, data: &Data<'_>) -> Vec<Violation> {
    let mut found = Vec::new();
    // After the meter stops, the subschemas still pending at each level can add an error each.
    let most_errors = limits::ERRORS + cost.weight * (data.depth + 1);
    if most_errors.saturating_mul(data.longest_pointer + BYTES_PER_ERROR) <= limits::ERROR_BYTES {
        let meter = Meter::new(data.bytes);
        for error in validator.iter_errors(data.root(&meter)).filter(is_genuine) {
            describe(&error, &mut found);
        }
        // The branches of one `anyOf` can use up the errors before its own is built. It is then the first.
        if found.is_empty() {
            let meter = Meter::new(data.bytes);
            if let Err(error) = validator.validate(data.root(&meter))
                && !meter.ran_out_of_steps()
            {
                describe(&error, &mut found);
            }
        }
    }
    if found.is_empty() { of_whole("the data is invalid, and too intricate to say where") } else { found }
}

fn describe(error: &ValidationError<'_>, found: &mut Vec<Violation>) {
    let pointer = error.instance_path().as_str();
    if let Kind::AnyOf { context } | Kind::OneOfNotValid { context } = error.kind()
        && let Some(branch) = intended_branch(pointer, context)
    {
        for error in branch {
            describe(error, found);
        }
        return;
    }
    let mut add = |pointer: &str, detail: &str| {
        let violation = violation(pointer, detail);
        if found.len() < VIOLATIONS && !found.contains(&violation) {
            found.push(violation);
        }
    };
    match error.kind() {
        Kind::Required { property } => {
            let name = property.as_str().unwrap_or_default();
            add(&join(pointer, name), &format!("the required property {:?} is missing", excerpt(name)));
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            for name in unexpected.iter().take(VIOLATIONS) {
                add(&join(pointer, name), &format!("the property {:?} is not allowed", excerpt(name)));
            }
        }
        kind => add(pointer, &detail(kind)),
    }
}

/// The errors of the only branch that the value's type and its tag, a `const` property, leave possible.
fn intended_branch<'e>(
    pointer: &str,
    branches: &'e [Vec<ValidationError<'static>>],
) -> Option<&'e [ValidationError<'static>]> {
    let rules_out = |error: &ValidationError<'_>| {
        let place = error.instance_path().as_str();
        match error.kind() {
            Kind::Type { .. } => place == pointer,
            Kind::Constant { .. } => place.rsplit_once('/').is_some_and(|(parent, _)| parent == pointer),
            _ => false,
        }
    };
    let is_complete = branches.iter().all(|errors| !errors.is_empty() && errors.iter().all(is_genuine));
    let mut possible = branches.iter().filter(|errors| !errors.iter().any(rules_out));
    let first = possible.next()?;
    (is_complete && possible.next().is_none()).then_some(first.as_slice())
}

fn detail(kind: &Kind) -> String {
    match kind {
        Kind::Type { kind: TypeKind::Single(one) } => format!("must be of type {one}"),
        Kind::Type { kind: TypeKind::Multiple(set) } => {
            let names: Vec<String> = set.iter().map(|one| one.to_string()).collect();
            format!("must be of type {}", names.join(" or "))
        }
        Kind::Constant { expected_value } => format!("must be {expected_value}"),
        Kind::Enum { options } => format!("must be one of {options}"),
        Kind::Minimum { limit } => format!("must be at least {limit}"),
        Kind::Maximum { limit } => format!("must be at most {limit}"),
        Kind::ExclusiveMinimum { limit } => format!("must be greater than {limit}"),
        Kind::ExclusiveMaximum { limit } => format!("must be less than {limit}"),
        Kind::MultipleOf { multiple_of } => format!("must be a multiple of {multiple_of}"),
        Kind::MinLength { limit } => format!("must have a length of at least {limit}"),
        Kind::MaxLength { limit } => format!("must have a length of at most {limit}"),
        Kind::Pattern { pattern } => format!("must match the pattern {pattern:?}"),
        Kind::MinItems { limit } => format!("has too few items: the minimum is {limit}"),
        Kind::MaxItems { limit } => format!("has too many items: the maximum is {limit}"),
        Kind::AdditionalItems { limit } => format!("has too many items: the maximum is {limit}"),
        Kind::UnevaluatedItems { .. } => "has items that the schema does not allow".to_owned(),
        Kind::UniqueItems => "must not have two equal items".to_owned(),
        Kind::Contains => "must have an item that matches `contains`".to_owned(),
        Kind::MinProperties { limit } => format!("has too few properties: the minimum is {limit}"),
        Kind::MaxProperties { limit } => format!("has too many properties: the maximum is {limit}"),
        Kind::PropertyNames { error } => format!("has a property whose name {}", detail(error.kind())),
        Kind::AnyOf { .. } => "matches no branch of `anyOf`".to_owned(),
        Kind::OneOfNotValid { .. } => "matches no branch of `oneOf`".to_owned(),
        Kind::OneOfMultipleValid { .. } => "matches more than one branch of `oneOf`".to_owned(),
        Kind::Not { .. } => "matches the schema under `not`".to_owned(),
        Kind::FalseSchema => "is not allowed".to_owned(),
        other => format!("does not satisfy `{}`", other.keyword()),
    }
}

fn violation(pointer: &str, detail: &str) -> Violation {
    let mut violation = Violation::default();
    (violation.pointer, violation.detail) =
        (shorten(pointer, limits::POINTER_BYTES), shorten(detail, limits::DETAIL_BYTES));
    violation
}
