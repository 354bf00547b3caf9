//! The check of a new or changed expression, before it is proposed.
//!
//! It may grow stricter with each release. [`Filter::new`](super::Filter::new) may not, since it also loads the
//! subscriptions that an earlier release has stored.

use millrace_api::{Error, Result, proto::admin::SubscriptionConfig};

use super::{compile, contradictions, faults};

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
