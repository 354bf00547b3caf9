//! The check of a new or changed expression, before it is proposed.
//!
//! It may grow stricter with each release. [`Filter::new`](super::Filter::new) may not, since it also loads the
//! subscriptions that an earlier release has stored.

use millrace_api::{Error, Result, proto::admin::SubscriptionConfig};

use super::{compile, contradictions, faults};
use crate::catalog::{Catalog, Declared};

/// Refuses the resources if they bring an expression that cannot work. One that is already in force stays, and
/// its fault is returned as a warning, with its resource's index.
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

/// Fails, with the line and column, if a part of the expression always fails or the whole is never true.
pub fn check_expression(config: &SubscriptionConfig) -> Result<()> {
    let source = config.filter_expression.trim();
    if source.is_empty() {
        return Ok(());
    }
    let invalid = |cause: String| Error::invalid(cause).about("filter.expression");
    let program = compile(source).map_err(invalid)?;
    let whole = program.expression();
    match faults::find(whole).or_else(|| contradictions::find(whole, &config.filter_types)) {
        Some(fault) => Err(invalid(fault.describe(&program))),
        None => Ok(()),
    }
}
