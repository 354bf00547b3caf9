//! `millrace dead-letters` and `millrace failing`.

use anyhow::ensure;
use millrace_api::{FailureId, Message, proto::admin::TopicConfig};
use millrace_client::{Failure, ListOptions, Selection};
use serde::Serialize;

use crate::{
    global::{Format, Global},
    output,
    output::cell,
};

const PER_CALL: u32 = 1000;

#[derive(clap::Subcommand)]
pub enum DeadLetters {
    /// Show them, oldest first in each partition
    List(List),
    /// Deliver them again, behind the other messages of their keys
    Redrive(Choice),
    /// Delete them
    Purge(Choice),
}

#[derive(clap::Subcommand)]
pub enum Failing {
    /// Show them, oldest first in each partition
    List(List),
    /// Give them up, so that their keys go on
    DeadLetter(Choice),
}

#[derive(clap::Args)]
pub struct List {
    subscription: String,
    /// Only these
    #[arg(value_name = "ID")]
    ids: Vec<FailureId>,
    /// Show every one, which is also the default
    #[arg(long, conflicts_with = "ids", hide = true)]
    all: bool,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Only this key's
    #[arg(long)]
    key: Option<String>,
}

#[derive(clap::Args)]
pub struct Choice {
    subscription: String,
    /// As `list` shows them
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<FailureId>,
    /// All that there are now
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

#[derive(Serialize)]
struct Entry<'a> {
    id: String,
    attempts: u32,
    reason: &'a str,
    #[serde(serialize_with = "millrace_api::cloudevents::json::on_one_line")]
    event: &'a Message,
}

pub async fn dead_letters(command: DeadLetters, global: &Global) -> anyhow::Result<()> {
    let subscription =
        |choice: &Choice| global.client().map(|client| client.subscription(&choice.subscription));
    match command {
        DeadLetters::List(args) => list(args, false, global).await,
        DeadLetters::Redrive(choice) => {
            choice.report(subscription(&choice)?.redrive(&choice.selection()).await?, "redriven", global)
        }
        DeadLetters::Purge(choice) => {
            choice.report(subscription(&choice)?.purge(&choice.selection()).await?, "purged", global)
        }
    }
}

pub async fn failing(command: Failing, global: &Global) -> anyhow::Result<()> {
    match command {
        Failing::List(args) => list(args, true, global).await,
        Failing::DeadLetter(choice) => {
            let count =
                global.client()?.subscription(&choice.subscription).dead_letter(&choice.selection()).await?;
            choice.report(count, "dead-lettered", global)
        }
    }
}

/// Prints each page as it comes: as a table, or as a line of JSON for each message.
async fn list(args: List, failing: bool, global: &Global) -> anyhow::Result<()> {
    let subscription = global.client()?.subscription(&args.subscription);
    let (topic, mut options, mut any) = (subscription.topic_config().await?, ListOptions::default(), false);
    (options.limit, options.tenant, options.key) = (PER_CALL, args.tenant, args.key);
    loop {
        let mut page = if failing {
            subscription.failing(&options).await?
        } else {
            subscription.dead_letters(&options).await?
        };
        page.messages.retain(|failure| args.ids.is_empty() || args.ids.contains(&failure.id));
        any |= !page.messages.is_empty();
        if global.output == Format::Json {
            for Failure { id, attempts, reason, message, .. } in &page.messages {
                output::line(serde_json::to_string(&Entry {
                    id: id.to_string(),
                    attempts: *attempts,
                    reason,
                    event: message,
                })?)?;
            }
        } else if !page.messages.is_empty() {
            let rows = page.messages.iter().map(|failure| cells(failure, &topic)).collect();
            output::line(output::table(["ID", "TYPE", "TENANT", "KEY", "ATTEMPTS", "REASON"], rows))?;
        }
        options.cursor = page.cursor;
        if page.cursor.is_none() {
            if !any {
                output::note(if failing {
                    "There are no failing messages."
                } else {
                    "There are no dead letters."
                });
            }
            return Ok(());
        }
    }
}

fn cells(failure: &Failure, topic: &TopicConfig) -> [String; 6] {
    let attributes = failure.message.attributes();
    let (owner, kind) = (topic.owner(attributes), attributes.get("type").unwrap_or_default());

    let (id, attempts) = (failure.id.to_string(), failure.attempts.to_string());
    [id, cell(kind), cell(owner.tenant), cell(owner.key.unwrap_or_default()), attempts, cell(&failure.reason)]
}

impl Choice {
    fn selection(&self) -> Selection {
        if self.all { Selection::All } else { Selection::Ids(self.ids.clone()) }
    }

    fn report(&self, count: u64, done: &str, global: &Global) -> anyhow::Result<()> {
        let written = match global.output {
            Format::Json => output::json(&serde_json::json!({"count": count})),
            Format::Text => output::line(format!("{} {done}", output::count(count, "message"))),
        };
        let asked = std::collections::BTreeSet::from_iter(&self.ids).len() as u64;
        ensure!(count >= asked, "{} not found: see `list`", output::count(asked.saturating_sub(count), "id"));
        // Last, since a closed pipe counts as success.
        Ok(written?)
    }
}
