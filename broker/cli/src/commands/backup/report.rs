//! Telling the operator how a BackupPlan's Job has ended.

use std::path::Path;

use anyhow::Context;
use millrace_backup::Manifest;
use serde_json::{Value, json};

/// Kubernetes keeps 4 KiB of a container's last message, and JSON may double the size of a text.
const ERROR_BYTES: usize = 1800;

pub fn of(Manifest { id, time, topics, bytes, new_bytes, .. }: &Manifest) -> Value {
    json!({"backup": id, "time": time, "topics": topics.len(), "bytes": bytes, "newBytes": new_bytes})
}

/// Writes the outcome to `file`, if there is one, and passes its error on.
pub fn to(file: Option<&Path>, outcome: anyhow::Result<Value>) -> anyhow::Result<()> {
    let Some(file) = file else { return outcome.map(drop) };
    let report = match &outcome {
        Ok(report) => report.clone(),
        Err(error) => {
            let text = crate::output::printable(&crate::output::with_causes(error));
            json!({"error": text[..text.floor_char_boundary(ERROR_BYTES)]})
        }
    };
    let written = std::fs::write(file, report.to_string()).with_context(|| file.display().to_string());
    outcome.and(written)
}
