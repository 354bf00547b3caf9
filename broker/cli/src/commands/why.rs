//! `millrace why`.

use clap::ArgGroup;
use millrace_client::{Explanation, Offset, PartitionId, Question, Sought};

use crate::{
    global::{Format, Global},
    output::{self, printable},
    progress::Progress,
};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Args {
    subscription: String,
    /// The event's own id
    #[arg(value_name = "ID", group = "which")]
    event: Option<String>,
    /// The same, as `read` takes it
    #[arg(long, group = "which", hide = true)]
    id: Option<String>,
    /// The oldest unsettled message of this key
    #[arg(long, group = "which")]
    key: Option<String>,
    /// The message at --offset in this partition
    #[arg(long, value_name = "N", group = "which", requires = "offset")]
    partition: Option<u32>,
    #[arg(long, value_name = "N", requires = "partition")]
    offset: Option<u64>,
    /// Only among this tenant's messages
    #[arg(long)]
    tenant: Option<String>,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let place = || Sought::At(PartitionId(args.partition.unwrap_or(0)), Offset(args.offset.unwrap_or(0)));
    let sought = args.event.or(args.id).map(Sought::Id).or(args.key.map(Sought::Key)).unwrap_or_else(place);
    let (subscription, mut question) =
        (global.client()?.subscription(&args.subscription), Question::from(sought));
    question.tenant = args.tenant;
    let mut answer = subscription.why(&question).await?;
    while let Some(cursor) = answer.cursor {
        let _progress = Progress::show(answer.detail);
        question.cursor = Some(cursor.parse()?);
        answer = subscription.why(&question).await?;
    }
    Ok(match global.output {
        Format::Json => output::json(&answer),
        Format::Text => output::line(printable(&text(answer))),
    }?)
}

fn text(answer: Explanation) -> String {
    let mut lines = vec![format!("{:?}: {}", answer.state(), answer.detail)];
    if let Some(partition) = answer.partition {
        let id = answer.id.map(|id| format!("{id:?}, ")).unwrap_or_default();
        let offset = answer.offset.map(|offset| format!(", offset {offset}")).unwrap_or_default();
        lines.push(format!("  message: {id}partition {partition}{offset}"));
    }
    let behind = answer
        .behind
        .map(|other| format!("{:?}, partition {}, offset {}", other.id, other.partition, other.offset));
    lines.extend(behind.map(|other| format!("  behind:  {other}")));
    lines.extend(answer.failure_id.map(|id| format!("  failure: {id}")));
    lines.join("\n")
}
