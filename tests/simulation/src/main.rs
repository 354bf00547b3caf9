//! `simulate`: whole clusters in one process each, on a simulated network, disk and clock.
//!
//! ```text
//!  main ─▶ a process for each seed ─▶ run ─┬─ machine × 5: the real broker, on a MemoryVolume
//!                                          └─ the clients' host ─┬─ scenarios: real clients, and their checks
//!                                                                └─ faults
//! ```
//!
//! turmoil gives each host a single-threaded runtime, and steps them in turn. mad-turmoil replaces the C library's
//! clock and randomness, which it can do only once in a process. So each seed gets a process of its own.

mod cluster;
mod conditions;
mod faults;
mod machine;
mod network;
mod outcome;
mod plan;
mod replicas;
mod run;
mod scenarios;

use std::{
    ops::Range,
    process::{Command, ExitCode, Stdio},
    sync::{Mutex, mpsc},
    thread,
};

use clap::Parser;
use millrace_probes::{BUG_VARIABLE, Bug};
use outcome::{Outcome, Summary};
use plan::Plan;

/// With this many seeds, every rare path must be reached.
const SEEDS_FOR_RARE_PATHS: u64 = 100;

/// Simulates Millrace clusters under faults. The same seed gives the same run, and the same digest.
#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// For how many simulated seconds faults strike in each
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    /// Give the brokers a deliberate bug, and stop at the first seed that finds it
    #[arg(long, value_name = "BUG", value_parser = bug)]
    plant: Option<Bug>,
    /// Run the seed in this process, and print its outcome as JSON
    #[arg(long, hide = true)]
    child: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    if args.child {
        run::run(Plan::new(args.seed, args.seconds, args.plant)).print_and_exit();
    }
    let mut summary = Summary::default();
    let seeds = Mutex::new(args.seed..args.seed.saturating_add(args.seeds));
    thread::scope(|scope| {
        let (finished, outcomes) = mpsc::channel();
        let cores = thread::available_parallelism().map_or(1, usize::from);
        for _ in 0..if args.plant.is_some() { 1 } else { cores } {
            let (finished, seeds, args) = (finished.clone(), &seeds, &args);
            scope.spawn(move || {
                while let Some(seed) = next(seeds) {
                    let outcome = run_in_child(seed, args);
                    let is_last = args.plant.is_some() && !outcome.findings.is_empty();
                    if finished.send((seed, outcome)).is_err() || is_last {
                        break;
                    }
                }
            });
        }
        drop(finished);
        outcomes.into_iter().for_each(|(seed, outcome)| summary.add(seed, outcome));
    });
    let is_clean = summary.print(args.seeds >= SEEDS_FOR_RARE_PATHS && args.plant.is_none());
    if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn next(seeds: &Mutex<Range<u64>>) -> Option<u64> {
    seeds.lock().unwrap().next()
}

fn run_in_child(seed: u64, args: &Args) -> Outcome {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--child", "--seed", &seed.to_string(), "--seconds", &args.seconds.to_string()]);
    match args.plant {
        Some(bug) => command.args(["--plant", bug.name()]).env(BUG_VARIABLE, bug.name()),
        None => command.env_remove(BUG_VARIABLE),
    };
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| Outcome::crashed(format!("it ended with {}", output.status)))
}

fn bug(name: &str) -> Result<Bug, String> {
    let names = || Vec::from_iter(Bug::ALL.iter().map(|bug| bug.name())).join(", ");
    Bug::ALL
        .iter()
        .copied()
        .find(|bug| bug.name() == name)
        .ok_or_else(|| format!("choose one of {}", names()))
}
