//! `millrace schemas`.

use millrace_client::{Schema, SchemaVersion};
use serde_json::{Value, json};

use crate::{
    global::{Format, Global},
    output::{self, cell},
};

#[derive(clap::Args)]
pub struct Args {
    topic: String,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let schemas = global.client()?.topic(&args.topic).schemas().await?;
    if global.output == Format::Json {
        output::json(&json!({"schemas": schemas.iter().map(as_json).collect::<Result<Vec<_>, _>>()?}))?;
    } else if schemas.is_empty() {
        output::note("The topic has no schemas.");
    } else {
        let heading = ["SCHEMA", "TYPE", "VERSIONS", "COMPATIBILITY", "ENFORCEMENT"];
        output::line(output::table(heading, schemas.into_iter().map(cells).collect()))?;
    }
    Ok(())
}

fn cells(Schema { name, r#type, versions, compatibility, enforcement, .. }: Schema) -> [String; 5] {
    let version = |SchemaVersion { name, retired, .. }| if retired { name + " (retired)" } else { name };
    [
        name,
        cell(&r#type),
        versions.into_iter().map(version).collect::<Vec<_>>().join(", "),
        compatibility,
        enforcement,
    ]
}

fn as_json(
    Schema { name, r#type, versions, compatibility, enforcement, .. }: &Schema,
) -> serde_json::Result<Value> {
    let version = |SchemaVersion { name, json_schema, retired, .. }: &SchemaVersion| {
        Ok(
            json!({"name": name, "jsonSchema": serde_json::from_str::<Value>(json_schema)?, "retired": retired}),
        )
    };
    let versions = versions.iter().map(version).collect::<serde_json::Result<Vec<_>>>()?;
    Ok(
        json!({"name": name, "type": r#type, "versions": versions, "compatibility": compatibility, "enforcement": enforcement}),
    )
}
