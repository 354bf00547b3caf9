//! `millrace read`.

use std::{num::NonZeroU64, time::Duration};

use indicatif::HumanCount;
use millrace_client::{Offset, PartitionId, ReadFrom, ReadOptions, Stored, Time};

use crate::{
    global::Global,
    output::{self, Entry},
    progress::Progress,
};

const MESSAGES_PER_CALL: u64 = 1000;
const WAIT_PER_CALL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// earliest, latest, a cursor, or a time: RFC 3339, or relative like -15m
    #[arg(long, default_value = "earliest", allow_hyphen_values = true)]
    from: ReadFrom,
    /// Only what was stored before this time
    #[arg(long, value_name = "TIME", value_parser = Time::parse, allow_hyphen_values = true, conflicts_with = "follow")]
    until: Option<Time>,
    #[arg(long, default_value = "oldest", conflicts_with = "follow")]
    order: Order,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroU64>,
    /// Only the events with this id
    #[arg(long)]
    id: Option<String>,
    /// Only the events of this type
    #[arg(long)]
    r#type: Option<String>,
    /// Only the message at --offset in this partition
    #[arg(long, value_name = "N", requires = "offset", conflicts_with_all = ["from", "follow"])]
    partition: Option<u32>,
    #[arg(long, value_name = "N", requires = "partition")]
    offset: Option<u64>,
    /// Only this tenant's messages
    #[arg(long)]
    tenant: Option<String>,
    /// Only this key's messages
    #[arg(long)]
    key: Option<String>,
    /// In entity streams, begin the key's messages with this version
    #[arg(long, value_name = "N", requires = "key")]
    from_version: Option<u64>,
    /// Go on with new messages as they are published
    #[arg(long)]
    follow: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Order {
    Oldest,
    Newest,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let follow = args.follow;
    tokio::select! {
        outcome = print(args, global) => outcome,
        () = output::closed(), if follow => Ok(()),
    }
}

async fn print(args: Args, global: &Global) -> anyhow::Result<()> {
    let topic = global.client()?.topic(&args.topic);
    let mut options = ReadOptions::default();
    (options.from, options.until, options.newest_first) =
        (args.from, args.until, args.order == Order::Newest);
    (options.tenant, options.key, options.from_version) = (args.tenant, args.key, args.from_version);
    (options.id, options.r#type) = (args.id, args.r#type);
    options.only = args.partition.map(PartitionId).zip(args.offset.map(Offset));
    if args.follow {
        options.wait = WAIT_PER_CALL;
    }
    let (mut wanted, mut remaining) = (args.limit.map_or(u64::MAX, NonZeroU64::get), 0);
    loop {
        options.limit = wanted.min(MESSAGES_PER_CALL) as u32;
        let progress =
            (remaining > 0).then(|| Progress::show(format!("{} messages to look at", HumanCount(remaining))));
        let page = topic.read(&options).await?;
        drop(progress);
        (wanted, remaining) = (wanted - page.messages.len() as u64, page.remaining);
        output::messages(page.messages.iter().map(entry), global.output)?;
        if wanted == 0 || (page.caught_up && !args.follow) {
            return Ok(());
        }
        options.from = ReadFrom::Cursor(page.cursor);
    }
}

fn entry(stored: &Stored) -> Entry<'_> {
    Entry {
        attempt: None,
        partition: stored.partition,
        offset: stored.offset,
        version: stored.version,
        stored_at: stored.stored_at.map(Time::rfc3339),
        event: &stored.message,
    }
}
