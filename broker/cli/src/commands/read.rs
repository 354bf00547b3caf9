//! `millrace read`.

use std::time::Duration;

use millrace_client::{ReadFrom, ReadOptions, Stored};

use crate::{
    global::Global,
    output::{self, Entry},
};

const MESSAGES_PER_CALL: u32 = 1000;
const WAIT_PER_CALL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// earliest, latest, an RFC 3339 time, or a cursor
    #[arg(long, default_value = "earliest")]
    from: ReadFrom,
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
    (options.from, options.limit, options.tenant, options.key) =
        (args.from, MESSAGES_PER_CALL, args.tenant, args.key);
    options.from_version = args.from_version;
    if args.follow {
        options.wait = WAIT_PER_CALL;
    }
    loop {
        let page = topic.read(&options).await?;
        output::messages(page.messages.iter().map(entry), global.output)?;
        if page.caught_up && !args.follow {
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
        event: &stored.message,
    }
}
