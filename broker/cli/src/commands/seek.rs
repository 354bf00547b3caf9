//! `millrace seek`.

use millrace_client::{Offset, PartitionId, SeekTo};

use crate::{
    global::{Format, Global},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    subscription: String,
    /// earliest, latest, a cursor, PARTITION:OFFSET, or a time: RFC 3339, or relative like -15m
    #[arg(value_parser = position, allow_hyphen_values = true)]
    to: SeekTo,
    /// Say how many messages it would skip and repeat, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let subscription = global.client()?.subscription(&args.subscription);
    if args.dry_run {
        let preview = subscription.preview_seek(&args.to).await?;
        let bound = if preview.exact { "" } else { "up to " };
        let [skips, repeats] = [preview.skips, preview.repeats].map(|count| output::count(count, "message"));
        return Ok(match global.output {
            Format::Json => output::json(&preview),
            Format::Text => {
                output::line(format!("that would skip {bound}{skips}, and repeat {bound}{repeats}"))
            }
        }?);
    }
    subscription.seek(&args.to).await?;
    let status = subscription.status().await?;
    if let Some(warning) = status.seek_warning() {
        output::note(format!("warning: {warning}"));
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
