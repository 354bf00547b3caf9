//! `millrace delete`.

use millrace_api::proto::admin::{self, Change, DeletionPolicy};

use super::apply::Report;
use crate::{
    global::{Format, Global},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    kind: Kind,
    name: String,
    /// Delete the data too, whatever the deletionPolicy says
    #[arg(long)]
    purge: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Topic,
    Subscription,
    Group,
    Schema,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let kind = match args.kind {
        Kind::Topic => admin::Kind::Topic,
        Kind::Subscription => admin::Kind::Subscription,
        Kind::Group => admin::Kind::Group,
        Kind::Schema => admin::Kind::Schema,
    };
    let change =
        global.client()?.delete(kind, &args.name, args.purge.then_some(DeletionPolicy::Delete)).await?;
    let kept = if change == Change::Retained { "; its data is retained until you add --purge" } else { "" };
    Ok(match global.output {
        Format::Json => output::json(&Report::new(kind, args.name, change)),
        Format::Text => output::line(format!("{}/{} deleted{kept}", kind.noun(), args.name)),
    }?)
}
