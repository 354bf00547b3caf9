//! `millrace tenants`.

use millrace_client::{TenantOptions, TenantStatus};

use crate::{
    global::{Format, Global},
    output::{self, cell},
    progress::Progress,
};

const PER_CALL: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show those with a backlog or dead letters, and those that are paused: largest backlog first
    List(List),
    /// Hand out none of a tenant's messages until it is resumed
    Pause(Named),
    /// Let a paused tenant go on
    Resume(Named),
    /// Settle a tenant's present backlog without delivering it
    Skip(Named),
}

#[derive(clap::Args)]
pub struct List {
    subscription: String,
    /// Only this one
    tenant: Option<String>,
    /// How many to show
    #[arg(long, value_name = "N", default_value = "100")]
    limit: usize,
}

#[derive(clap::Args)]
pub struct Named {
    subscription: String,
    /// "" for the messages that name none
    tenant: String,
}

pub async fn run(command: Command, global: &Global) -> anyhow::Result<()> {
    let client = global.client()?;
    let (tenant, count, done) = match command {
        Command::List(args) => return list(args, global).await,
        Command::Pause(Named { subscription, tenant }) => {
            let count = client.subscription(&subscription).pause_tenant(&tenant).await?;
            (tenant, count, "paused, with")
        }
        Command::Resume(Named { subscription, tenant }) => {
            let count = client.subscription(&subscription).resume_tenant(&tenant).await?;
            (tenant, count, "resumed, with")
        }
        Command::Skip(Named { subscription, tenant }) => {
            let _progress = Progress::show("going through the backlog".into());
            let count = client.subscription(&subscription).skip_tenant(&tenant).await?;
            (tenant, count, "has skipped")
        }
    };
    Ok(match global.output {
        Format::Json => output::json(&serde_json::json!({"count": count})),
        Format::Text => output::line(format!("tenant {tenant:?} {done} {}", output::count(count, "message"))),
    }?)
}

async fn list(args: List, global: &Global) -> anyhow::Result<()> {
    let (subscription, mut options, mut all) =
        (global.client()?.subscription(&args.subscription), TenantOptions::default(), Vec::new());
    options.tenant = args.tenant;
    let mut page = loop {
        options.limit = PER_CALL.min(args.limit - all.len()) as u32;
        let mut page = subscription.tenants(&options).await?;
        all.append(&mut page.tenants);
        options.cursor = page.cursor.as_deref().map(str::parse).transpose()?;
        if options.cursor.is_none() || all.len() >= args.limit {
            break page;
        }
    };
    if global.output == Format::Json {
        page.tenants = all;
        return Ok(output::json(&page)?);
    } else if all.is_empty() {
        output::note("No tenant has a backlog or dead letters, and none is paused.");
    } else {
        let heading =
            ["TENANT", "TIER", "STATE", "BACKLOG", "IN FLIGHT", "FAILING", "DEAD LETTERS", "OLDEST"];
        output::line(output::table(heading, all.into_iter().map(cells).collect()))?;
    }
    page.cursor.inspect(|_| output::note("There are more: raise --limit."));
    if let Some(count) = page.unlisted {
        output::note(format!(
            "{count} messages are of tenants beyond those that the brokers' memory tells apart."
        ));
    }
    Ok(())
}

fn cells(row: TenantStatus) -> [String; 8] {
    let [backlog, in_flight, failing, dead_letters] =
        [row.backlog, row.in_flight, row.failing, row.dead_letters].map(|count| count.to_string());
    let (state, oldest) =
        (if row.paused { "paused" } else { "active" }, output::age(row.oldest_age_seconds, row.backlog));
    [
        cell(&row.tenant),
        cell(&row.tier.unwrap_or_default()),
        state.into(),
        backlog,
        in_flight,
        failing,
        dead_letters,
        oldest,
    ]
}
