//! Runs the fault harness for as long as asked.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use clap::Parser;
use millrace_tests::{
    Cluster,
    trial::{Fault, Trial},
};

#[derive(Parser)]
struct Args {
    #[arg(long, default_value = "20m", value_parser = millrace_api::duration::parse)]
    duration: Duration,
    /// [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The messages a second that a further Queue is offered
    #[arg(long, default_value_t = 80_000, value_parser = clap::value_parser!(u32).range(1000..))]
    rate: u32,
}

#[tokio::main]
async fn main() {
    let args = Args::parse();
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");
    // So little memory makes for many flushes, and so for trimmed logs and snapshots.
    let mut trial = Trial::begin(Cluster::prepare(&["--memory 64Mi"; 3]).await.launch("").await, seed).await;
    let torrent = trial.add_torrent(args.rate).await;
    let (start, mut faults) = (Instant::now(), BTreeMap::<_, usize>::new());
    while start.elapsed() < args.duration {
        let fault = Fault::ALL[trial.random.usize(..Fault::ALL.len())];
        println!("{:>6.1} s  {fault:?}", start.elapsed().as_secs_f64());
        trial.strike(fault).await;
        *faults.entry(fault).or_default() += 1;
    }
    let (carried, took) = (torrent.confirmed(), start.elapsed());
    trial.cluster.await_ready().await;
    let verdict = trial.end().await;
    println!("{} faults: {faults:?}", faults.values().sum::<usize>());
    println!("{} snapshots taken", trial.cluster.logs().matches("took a snapshot").count());
    println!(
        "{} messages confirmed, {} not, {} deliveries",
        verdict.confirmed, verdict.unconfirmed, verdict.deliveries
    );
    println!("{carried} more in the busy Queue: {:.0} a second", carried as f64 / took.as_secs_f64());
    println!("{} changes of the Stream's routes", verdict.epochs / 2);
    verdict.assert_clean();
    println!("nothing found");
}
