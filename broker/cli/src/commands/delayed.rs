//! `millrace delayed`.

use clap::ArgGroup;
use millrace_api::{Message, proto::admin::TopicConfig};
use millrace_client::{Cancel, Delayed, DelayedOptions};
use serde::Serialize;

use crate::{
    global::{Format, Global},
    output::{self, cell},
};

const PER_CALL: u32 = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show them, partition by partition and tenant by tenant
    List(List),
    /// Keep them from ever being delivered
    Cancel(Choice),
}

#[derive(clap::Args)]
pub struct List {
    topic: String,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Only this key's
    #[arg(long)]
    key: Option<String>,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Choice {
    topic: String,
    /// The events' own ids
    #[arg(value_name = "ID", group = "which")]
    ids: Vec<String>,
    /// All of this key
    #[arg(long, group = "which")]
    key: Option<String>,
    /// Every one
    #[arg(long, group = "which")]
    all: bool,
    /// Only this tenant's [default: any tenant's]
    #[arg(long)]
    tenant: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    deliver_at: String,
    #[serde(serialize_with = "millrace_api::cloudevents::json::on_one_line")]
    event: &'a Message,
}

pub async fn run(command: Command, global: &Global) -> anyhow::Result<()> {
    match command {
        Command::List(args) => list(args, global).await,
        Command::Cancel(choice) => cancel(choice, global).await,
    }
}

/// Prints each page as it comes: as a table, or as a line of JSON for each message.
async fn list(args: List, global: &Global) -> anyhow::Result<()> {
    let topic = global.client()?.topic(&args.topic);
    let (config, mut options, mut any) = (topic.config().await?, DelayedOptions::default(), false);
    (options.limit, options.tenant, options.key) = (PER_CALL, args.tenant, args.key);
    loop {
        let page = topic.delayed(&options).await?;
        any |= !page.messages.is_empty();
        if global.output == Format::Json {
            for Delayed { deliver_at, message, .. } in &page.messages {
                output::line(serde_json::to_string(&Entry {
                    deliver_at: deliver_at.rfc3339(),
                    event: message,
                })?)?;
            }
        } else if !page.messages.is_empty() {
            let rows = page.messages.iter().map(|delayed| cells(delayed, &config)).collect();
            output::line(output::table(["DELIVER AT", "ID", "TYPE", "TENANT", "KEY"], rows))?;
        }
        options.cursor = page.cursor;
        if options.cursor.is_none() {
            if !any {
                output::note("There are no delayed messages.");
            }
            return Ok(());
        }
    }
}

fn cells(Delayed { deliver_at, message, .. }: &Delayed, topic: &TopicConfig) -> [String; 5] {
    let (owner, kind) =
        (topic.owner(message.attributes()), message.attributes().get("type").unwrap_or_default());
    [
        deliver_at.rfc3339(),
        cell(message.id()),
        cell(kind),
        cell(owner.tenant),
        cell(owner.key.unwrap_or_default()),
    ]
}

async fn cancel(Choice { topic, ids, key, all, tenant }: Choice, global: &Global) -> anyhow::Result<()> {
    let which = if all { Cancel::All } else { key.map_or(Cancel::Ids(ids), Cancel::Key) };
    let count = global.client()?.topic(&topic).cancel(&which, tenant.as_deref()).await?;
    Ok(match global.output {
        Format::Json => output::json(&serde_json::json!({"count": count})),
        Format::Text => output::line(format!("{} cancelled", output::count(count, "message"))),
    }?)
}
