//! `millrace delete`.

use millrace_api::proto::admin::{Change, DeletionPolicy, Kind};

use super::apply::Report;
use crate::{
    global::{Format, Global},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    kind: KindName,
    name: String,
    /// Delete the data too, whatever the deletionPolicy says
    #[arg(long)]
    purge: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum KindName {
    #[value(alias = "topics")]
    Topic,
    #[value(alias = "subscriptions")]
    Subscription,
    #[value(aliases = ["groups", "consumergroup", "consumergroups"])]
    Group,
    #[value(alias = "schemas")]
    Schema,
}

impl From<KindName> for Kind {
    fn from(name: KindName) -> Self {
        match name {
            KindName::Topic => Self::Topic,
            KindName::Subscription => Self::Subscription,
            KindName::Group => Self::Group,
            KindName::Schema => Self::Schema,
        }
    }
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let kind = args.kind.into();
    let change =
        global.client()?.delete(kind, &args.name, args.purge.then_some(DeletionPolicy::Delete)).await?;
    let kept = if change == Change::Retained { "; its data is retained until you add --purge" } else { "" };
    Ok(match global.output {
        Format::Json => output::json(&Report::new(kind, args.name, change)),
        Format::Text => output::line(format!("{}/{} deleted{kept}", kind.noun(), args.name)),
    }?)
}
