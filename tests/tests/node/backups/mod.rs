//! Backups and restores.

mod erasure;
mod faults;
mod restoring;
mod s3;
mod upkeep;

use millrace_tests::{Api, texts};
use serde_json::Value;

async fn read(broker: &Api, topic: &str) -> Vec<String> {
    texts(broker.read(topic, "").await["messages"].as_array().unwrap())
}

fn id(manifest: &Value) -> &str {
    manifest["id"].as_str().unwrap()
}

fn number(manifest: &Value, field: &str) -> u64 {
    manifest[field].as_u64().unwrap()
}
