//! `millrace seek`.

use millrace_client::{Offset, PartitionId, SeekTo};

use crate::{
    global::{Format, Global},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    subscription: String,
    /// earliest, latest, an RFC 3339 time, a cursor, or PARTITION:OFFSET
    #[arg(value_parser = position)]
    to: SeekTo,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let subscription = global.client()?.subscription(&args.subscription);
    subscription.seek(&args.to).await?;
    let status = subscription.status().await?;
    if let Some(time) = &status.starts_at {
        output::note(format!(
            "warning: that lies in the future: all that is published until {time} is passed over"
        ));
    }
    Ok(match global.output {
        Format::Json => output::json(&status),
        Format::Text => output::line(format!(
            "subscription/{} moved; its backlog is {}",
            args.subscription, status.backlog
        )),
    }?)
}

fn position(text: &str) -> Result<SeekTo, String> {
    match text.split_once(':').and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok()))
    {
        Some((partition, offset)) => Ok(SeekTo::One(PartitionId(partition), Offset(offset))),
        None => text.parse().map(SeekTo::All).map_err(|error| format!("{error}, nor PARTITION:OFFSET")),
    }
}
