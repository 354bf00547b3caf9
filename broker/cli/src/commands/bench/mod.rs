//! `millrace bench`.

mod consume;
mod latency;
mod load;
mod publish;
mod tally;

use std::{num::NonZeroU64, time::Duration};

use anyhow::{Context, ensure};
use millrace_api::duration;
use parking_lot::Mutex;
use tally::{Report, Tally};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{
    global::{Format, Global},
    output, process,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish random bytes as fast as they are confirmed. The messages stay in the topic
    Publish(publish::Args),
    /// Take a subscription's messages and acknowledge each, unread. They do not come again
    Consume(consume::Args),
    /// Publish at a steady rate, and time each message from when it was due until a worker has it
    Latency(latency::Args),
}

/// When a run ends.
#[derive(Clone, Copy, clap::Args)]
struct Extent {
    /// Stop after this long
    #[arg(long, default_value = "5s", value_parser = run_time)]
    duration: Duration,
    /// Stop after this many messages instead
    #[arg(long, value_name = "N", conflicts_with = "duration")]
    count: Option<NonZeroU64>,
}

pub async fn run(command: Command, global: &Global) -> anyhow::Result<()> {
    let (report, timed) = match command {
        Command::Publish(args) => (publish::run(args, global).await?, "until confirmed"),
        Command::Consume(args) => {
            (leasing(|stop| consume::run(args, global, stop)).await?, "from asking until acknowledged")
        }
        Command::Latency(args) => {
            (leasing(|stop| latency::run(args, global, stop)).await?, "from due until delivered")
        }
    };
    Ok(match global.output {
        Format::Json => output::json(&report),
        Format::Text => output::line(report.describe(timed)),
    }?)
}

/// Makes a run that takes messages. On a signal it settles those that it has, and gives no report.
async fn leasing<F: Future<Output = anyhow::Result<Report>>>(
    run: impl FnOnce(CancellationToken) -> F,
) -> anyhow::Result<Report> {
    let stop = process::stop_signal()?;
    let outcome = process::wind_down(&stop, run(stop.child_token())).await;
    outcome.filter(|_| !stop.is_cancelled()).context("the run was interrupted")?
}

/// Waits for all `tasks`, or for the first that fails.
async fn finish(mut tasks: JoinSet<anyhow::Result<()>>, tally: &Mutex<Tally>) -> anyhow::Result<Report> {
    while let Some(outcome) = tasks.join_next().await {
        outcome??;
    }
    Ok(tally.lock().report())
}

fn run_time(text: &str) -> anyhow::Result<Duration> {
    let time = duration::parse(text)?;
    ensure!(!time.is_zero(), "it must be more than 0");
    Ok(time)
}
