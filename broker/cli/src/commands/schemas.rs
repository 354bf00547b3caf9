//! `millrace schemas`.

use millrace_client::{Schema, SchemaVersion};
use serde_json::json;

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
        output::json(&json!({"schemas": serde_json::to_value(schemas)?}))?;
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
