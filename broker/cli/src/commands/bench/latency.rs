//! `millrace bench latency`.
//!
//! A message is timed from when it was due, not from when it was sent. A publisher that is held up
//! would otherwise hide the very wait that is being measured.

use std::{
    num::NonZeroU64,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use millrace_client::{Leased, Topic, Verdict, WorkOptions};
use tokio::{runtime::Handle, sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Extent,
    load::{Load, Shape},
    tally::{Report, Tally},
};
use crate::global::Global;

const CONCURRENCY: usize = 1000;
/// Lets the worker ask for its first message before that is due.
const HEAD_START: Duration = Duration::from_millis(200);
/// How long no message may come.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// One of the topic's, with no backlog and no other worker
    subscription: String,
    #[command(flatten)]
    shape: Shape,
    /// Messages per second
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rate: u32,
    #[command(flatten)]
    extent: Extent,
}

#[derive(Clone, Copy)]
struct Timetable {
    start: Instant,
    rate: u32,
    count: NonZeroU64,
}

impl Timetable {
    fn due(self, serial: u64) -> Instant {
        self.start + Duration::from_secs(serial) / self.rate
    }
}

pub async fn run(args: Args, global: &Global, stop: CancellationToken) -> anyhow::Result<Report> {
    let (topic, subscription) =
        (global.client()?.topic(&args.topic), global.client()?.subscription(&args.subscription));
    let load = Load::new(args.shape, topic.config().await?)?;
    let backlog = subscription.status().await?.backlog;
    ensure!(backlog == 0, "the subscription has a backlog of {backlog}, which would be measured too");
    let in_time = (args.extent.duration.as_secs_f64() * f64::from(args.rate)) as u64;
    let count = args.extent.count.or(NonZeroU64::new(in_time)).unwrap_or(NonZeroU64::MIN);

    let (source, size) = (load.source.clone(), load.size);
    let (arrivals, mut arrived) = mpsc::channel(CONCURRENCY);
    let handler = move |Leased { message, .. }| {
        let is_ours = message.attributes().get("source") == Some(&source);
        let (serial, now) = (message.id().parse::<u64>().ok().filter(|_| is_ours), Instant::now());
        let verdict = if is_ours { Verdict::Ack } else { Verdict::Release { delay: Duration::ZERO } };
        let arrivals = arrivals.clone();
        async move { arrivals.send((serial, now)).map(|_| verdict).await }
    };
    let options = WorkOptions::default().concurrency(CONCURRENCY).until(stop.clone());
    let worker = tokio::spawn(async move { subscription.work(options, handler).await });
    tokio::time::sleep(HEAD_START).await;

    let mut tally = Tally::start(Extent { count: Some(count), ..args.extent })?;
    let timetable = Timetable { start: Instant::now(), rate: args.rate, count };
    let stopped = stop.clone();
    let publisher = tokio::task::spawn_blocking(move || publish(&topic, load, timetable, &stopped));
    let receive = async move {
        while tally.messages() < count.get() {
            let arrival = timeout(PATIENCE, arrived.recv()).await.ok().flatten();
            let (serial, at) = arrival.with_context(|| {
                format!("only {} messages came: is this one of the topic's subscriptions?", tally.messages())
            })?;
            let serial = serial.context("the subscription has other messages too, which were left to it")?;
            tally.count(1, size, timetable.due(serial), at)?;
        }
        Ok(tally.report())
    };
    let outcome = tokio::try_join!(async { publisher.await? }, receive);
    stop.cancel();
    worker.await??;
    Ok(outcome?.1)
}

/// Runs on a thread of its own, since the runtime's timers round up to a millisecond.
fn publish(topic: &Topic, load: Load, timetable: Timetable, stop: &CancellationToken) -> anyhow::Result<()> {
    let (runtime, mut waiting) = (Handle::current(), FuturesUnordered::new());
    for serial in (0..timetable.count.get()).take_while(|_| !stop.is_cancelled()) {
        let message = load.message(serial)?;
        std::thread::sleep(timetable.due(serial).saturating_duration_since(Instant::now()));
        waiting.push(runtime.block_on(topic.send(vec![message]))?);
        while let Some(Some(results)) = waiting.next().now_or_never() {
            results.into_iter().try_for_each(|result| result.map(drop))?;
        }
    }
    Ok(runtime.block_on(waiting.concat()).into_iter().try_for_each(|result| result.map(drop))?)
}
