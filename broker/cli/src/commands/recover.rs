//! `millrace recover`.

use std::io::{self, IsTerminal, Write};

use millrace_api::proto::admin::{Rebuilt, RecoverResponse};

use crate::{
    global::{Format, Global},
    output,
};

const KEY_STORE: &str = "millrace.dev/erasure-keys";

#[derive(clap::Args)]
pub struct Args {
    /// Say what would be rebuilt and given up, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first. Without a terminal it never does
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let client = global.client()?;
    if !args.dry_run && !args.yes && io::stdin().is_terminal() {
        let plan = client.recover(true).await?;
        if !plan.groups.is_empty() {
            write!(io::stderr(), "{}\n\nThis cannot be undone. Go on? [y/N] ", describe(plan, true))
                .map_err(|error| anyhow::anyhow!("cannot ask, so nothing was changed: {error}"))?;
            let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?.transpose()?;
            anyhow::ensure!(
                matches!(answer.as_deref().map(str::trim), Some("y" | "yes")),
                "nothing was changed"
            );
        }
    }
    let report = client.recover(args.dry_run).await?;
    Ok(match global.output {
        Format::Json => output::json(&report),
        Format::Text => output::line(describe(report, args.dry_run)),
    }?)
}

fn describe(report: RecoverResponse, planned: bool) -> String {
    if report.groups.is_empty() {
        return "Every partition and the catalog have a majority: there is nothing to recover.".into();
    }
    let cells = |group: Rebuilt| {
        let name = match &*group.topic {
            "" => "the catalog".into(),
            topic => format!("{topic}, partition {}", group.partition),
        };
        match (&*group.survivor, &*group.intact_until) {
            ("", _) if group.topic == KEY_STORE => {
                [name, "nothing".into(), "the data of every topic with erasure".into()]
            }
            (survivor, _) if group.topic == KEY_STORE => {
                [name, survivor.into(), "the newest subjects' data; repeat the latest forgets".into()]
            }
            ("", _) => [name, "nothing".into(), "everything".into()],
            (survivor, "") => [name, survivor.into(), "whatever that broker had not received".into()],
            (survivor, time) => [name, survivor.into(), format!("whatever was confirmed after {time}")],
        }
    };
    let heading = [if planned { "TO REBUILD" } else { "REBUILT" }, "FROM", "MAY BE LOST"];
    let table = output::table(heading, report.groups.into_iter().map(cells).collect());
    if report.lost_nodes.is_empty() {
        return table;
    }
    let verb = if planned { "would be" } else { "are" };
    format!(
        "{table}\n\nThese brokers {verb} given up, and can return only with empty volumes: {}",
        report.lost_nodes.join(", ")
    )
}
