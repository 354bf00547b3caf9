//! Deliberate faults, which the tests must catch. No released binary has them.

use std::sync::LazyLock;

static FAULT: LazyLock<String> = LazyLock::new(|| std::env::var("MILLRACE_FAULT").unwrap_or_default());

/// Whether this process was started with the fault.
pub fn is(fault: &str) -> bool {
    *FAULT == fault
}
