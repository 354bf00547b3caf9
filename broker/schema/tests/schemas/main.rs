//! The crate as its callers use it.

mod checking;
mod compatibility;
mod compiling;
mod generated;

use millrace_api::{
    Attributes, Result,
    proto::admin::{SchemaConfig, SchemaVersion},
};
use millrace_schema::Schema;
use serde_json::Value;

/// The versions are named v1, v2 and so on.
fn config(schemas: &[Value]) -> SchemaConfig {
    let version = |(index, schema): (usize, &Value)| SchemaVersion {
        name: format!("v{}", index + 1),
        json_schema: schema.to_string(),
        retired: false,
    };
    let versions = schemas.iter().enumerate().map(version).collect();
    SchemaConfig { topic: "orders".into(), r#type: "order.placed".into(), versions, ..Default::default() }
}

fn compile(schema: Value) -> Result<Schema> {
    Schema::compile(&config(&[schema]))
}

fn check(schema: &Schema, data: impl AsRef<[u8]>) -> Result<()> {
    schema.check(Attributes::new(&[]), data.as_ref())
}
