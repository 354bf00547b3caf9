//! `millrace bench consume`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use millrace_client::{ReceiveOptions, Subscription, Verdict};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{
    Extent,
    tally::{Report, Tally},
};
use crate::global::Global;

const WAIT_PER_CALL: Duration = Duration::from_millis(200);
/// With `--count`, how long no message may come.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    subscription: String,
    /// How many workers take messages, each over connections of its own
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=1000))]
    workers: u32,
    /// How many unacknowledged messages each worker may have
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    in_flight: u64,
    #[command(flatten)]
    extent: Extent,
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> anyhow::Result<Report> {
    let mut subscriptions = Vec::new();
    for _ in 0..args.workers {
        let subscription = global.client()?.subscription(&args.subscription);
        // Connects before the clock starts.
        subscription.topic_config().await?;
        subscriptions.push(subscription);
    }
    let tally = Arc::new(Mutex::new(Tally::start(args.extent)?));
    let work = |subscription| work(subscription, args.in_flight, args.extent, tally.clone(), stop.clone());
    super::finish(subscriptions.into_iter().map(work).collect::<JoinSet<_>>(), &tally).await
}

async fn work(
    from: Subscription,
    in_flight: u64,
    extent: Extent,
    tally: Arc<Mutex<Tally>>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let mut options = ReceiveOptions::default();
    (options.wait, options.member) = (WAIT_PER_CALL, format!("bench-{:016x}", fastrand::u64(..)));
    loop {
        let asked = Instant::now();
        let max = tally.lock().begin(in_flight, asked).count();
        if max == 0 || stop.is_cancelled() {
            return Ok(from.leave(&options.member).await?);
        }
        options.max = max as u32;
        let leased = from.receive(&options).await?;
        tally.lock().take_back((max - leased.len()) as u64);
        if leased.is_empty() {
            let tally = tally.lock();
            let hopeless = extent.count.is_some() && tally.idle_for() > PATIENCE;
            ensure!(!hopeless, "only {} messages came, and none for {PATIENCE:?}", tally.messages());
            continue;
        }
        let receipts: Vec<_> = leased.iter().map(|leased| leased.receipt).collect();
        let stale = from.settle(&receipts, &Verdict::Ack).await?;
        ensure!(stale.is_empty(), "{} messages went out again before they were acknowledged", stale.len());
        let bytes = leased.iter().map(|leased| leased.message.data().len()).sum();
        tally.lock().count(leased.len(), bytes, asked, Instant::now())?;
    }
}
