//! `millrace dead-letters` and `millrace failing`.

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser;
use millrace_api::{FailureId, Message, Time, proto::admin::TopicConfig};
use millrace_client::{Failure, FailureFilter, FailureGroup, ListOptions, Selection};
use serde::Serialize;

use crate::{
    global::{Format, Global},
    output,
    output::cell,
    progress::Progress,
};

const PER_CALL: u32 = 1000;

#[derive(clap::Subcommand)]
pub enum DeadLetters {
    /// Show them, oldest first in each partition
    List(List),
    /// Count them by reason and by tenant
    Summary(Summary),
    /// Deliver them again, behind the other messages of their keys
    Redrive(Choice),
    /// Delete them
    Purge(Choice),
}

#[derive(clap::Subcommand)]
pub enum Failing {
    /// Show them, oldest first in each partition
    List(List),
    /// Count them by reason and by tenant
    Summary(Summary),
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
    #[command(flatten)]
    narrowing: Narrowing,
}

#[derive(clap::Args)]
pub struct Summary {
    subscription: String,
    #[command(flatten)]
    narrowing: Narrowing,
}

#[derive(Clone, clap::Args)]
#[group(id = "narrowing")]
struct Narrowing {
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Only this key's
    #[arg(long)]
    key: Option<String>,
    /// Only the events with this id of their own
    #[arg(long, value_name = "ID")]
    event_id: Option<String>,
    /// Only those with exactly this reason
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only those whose reason has this text in it
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason_contains: Option<String>,
}

#[derive(clap::Args)]
pub struct Choice {
    subscription: String,
    /// As `list` shows them
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "narrowing")]
    ids: Vec<FailureId>,
    /// All that there are now, or all that the options below leave
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    narrowing: Narrowing,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    id: String,
    attempts: u32,
    reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed_at: Option<String>,
    #[serde(serialize_with = "millrace_api::cloudevents::json::on_one_line")]
    event: &'a Message,
}

pub async fn dead_letters(command: DeadLetters, global: &Global) -> anyhow::Result<()> {
    let subscription =
        |choice: &Choice| global.client().map(|client| client.subscription(&choice.subscription));
    match command {
        DeadLetters::List(args) => list(args, false, global).await,
        DeadLetters::Summary(args) => summarize(args, false, global).await,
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
        Failing::Summary(args) => summarize(args, true, global).await,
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
    let (topic, mut any) = (subscription.topic_config().await?, false);
    let mut options = ListOptions::default().matching(args.narrowing.filter());
    options.limit = PER_CALL;
    loop {
        let progress =
            options.cursor.map(|cursor| Progress::show(format!("the search has reached {cursor}")));
        let mut page = if failing {
            subscription.failing(&options).await?
        } else {
            subscription.dead_letters(&options).await?
        };
        drop(progress);
        page.messages.retain(|failure| args.ids.is_empty() || args.ids.contains(&failure.id));
        any |= !page.messages.is_empty();
        if global.output == Format::Json {
            for Failure { id, attempts, reason, message, failed_at, .. } in &page.messages {
                output::line(serde_json::to_string(&Entry {
                    id: id.to_string(),
                    attempts: *attempts,
                    reason,
                    failed_at: failed_at.map(Time::rfc3339),
                    event: message,
                })?)?;
            }
        } else if !page.messages.is_empty() {
            let rows = page.messages.iter().map(|failure| cells(failure, &topic)).collect();
            output::line(output::table(
                ["ID", "TYPE", "TENANT", "KEY", "ATTEMPTS", "FAILED AT", "REASON"],
                rows,
            ))?;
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

async fn summarize(
    Summary { subscription, narrowing }: Summary,
    failing: bool,
    global: &Global,
) -> anyhow::Result<()> {
    let (subscription, progress) =
        (global.client()?.subscription(&subscription), Progress::show("counting".into()));
    let summary = match failing {
        true => subscription.summarize_failing(&narrowing.filter()).await?,
        false => subscription.summarize_dead_letters(&narrowing.filter()).await?,
    };
    drop(progress);
    if global.output == Format::Json {
        return Ok(output::json(&summary)?);
    }
    output::line(output::count(summary.count, if failing { "failing message" } else { "dead letter" }))?;
    let cells = |FailureGroup { value, count, first_failed_at, last_failed_at, .. }| {
        let [first, last] =
            [first_failed_at, last_failed_at].map(|time: Option<String>| cell(&time.unwrap_or_default()));
        [count.to_string(), first, last, cell(&value)]
    };
    for (name, groups) in [("REASON", summary.reasons), ("TENANT", summary.tenants)] {
        if !groups.is_empty() {
            let table =
                output::table(["COUNT", "FIRST", "LAST", name], groups.into_iter().map(cells).collect());
            output::line(format!("\n{table}"))?;
        }
    }
    Ok(())
}

fn cells(failure: &Failure, topic: &TopicConfig) -> [String; 7] {
    let attributes = failure.message.attributes();
    let (owner, kind) = (topic.owner(attributes), attributes.get("type").unwrap_or_default());

    let (id, attempts) = (failure.id.to_string(), failure.attempts.to_string());
    let (key, time) =
        (owner.key.unwrap_or_default(), failure.failed_at.map(Time::rfc3339).unwrap_or_default());
    [id, cell(kind), cell(owner.tenant), cell(key), attempts, cell(&time), cell(&failure.reason)]
}

impl Narrowing {
    fn filter(self) -> FailureFilter {
        let mut filter = FailureFilter::default();
        (filter.tenant, filter.key, filter.id) = (self.tenant, self.key, self.event_id);
        (filter.reason, filter.reason_contains) = (self.reason, self.reason_contains);
        filter
    }
}

impl Choice {
    fn selection(&self) -> Selection {
        if self.all {
            Selection::Matching(self.narrowing.clone().filter())
        } else {
            Selection::Ids(self.ids.clone())
        }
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
