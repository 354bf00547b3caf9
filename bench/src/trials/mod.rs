//! A trial starts one system, gives it one kind of work, and checks its counts afterwards.

mod fan_out;
mod kafka;
mod latency;
mod memory;
mod sidecars;
mod steady;
mod throughput;

use std::{fs::File, time::Duration};

use crate::{
    figure::{Figures, TopicOption},
    options::Options,
    process,
    systems::{Site, System},
    wait,
};

/// Beyond the time for which a run is meant to publish.
const OVERTIME: Duration = Duration::from_secs(600);

/// The version of the system, and what was measured.
type Outcome = anyhow::Result<(String, Figures)>;

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trial {
    Keyed,
    Small,
    Large,
    Replicated,
    Partitioned,
    Indexed(TopicOption),
    Latency,
    LatencyOfThree,
    FanOut,
    Sidecars,
    Kafka,
    Memory,
    Steady,
}

impl Trial {
    pub fn systems(self) -> &'static [System] {
        use System::*;
        match self {
            // Syncing once for each message, NATS is no rival in throughput.
            Self::Small | Self::Large | Self::Memory => &[Millrace, Previous, Valkey, Nats, RabbitMq],
            Self::Replicated => &[Millrace, Previous, Nats, RabbitMq],
            Self::Latency => &[Millrace, Previous, Valkey, Nats, NatsSyncing, RabbitMq],
            Self::LatencyOfThree => &[Millrace, Previous, Nats, NatsSyncing, RabbitMq],
            Self::Keyed | Self::Partitioned | Self::Indexed(_) | Self::Sidecars => &[Millrace, Previous],
            Self::FanOut | Self::Kafka | Self::Steady => &[Millrace],
        }
    }

    pub fn is_repeated(self) -> bool {
        self != Self::Steady
    }

    pub async fn run(self, system: System, options: &Options) -> Outcome {
        let folder = tempfile::Builder::new().prefix("millrace-bench-").tempdir_in(&options.scratch)?;
        // What the last run left unwritten must not be paid for by this one.
        rustix::fs::syncfs(File::open(&folder)?)?;
        let site = Site { millrace: options.binary(system), folder: &folder.path().canonicalize()? };

        let duration = if self == Self::Steady { options.steady_duration } else { options.duration };
        let work = async {
            match self {
                Self::Keyed => throughput::keyed(site, duration).await,
                Self::Small => throughput::small(system, site, duration).await,
                Self::Large => throughput::large(system, site, duration).await,
                Self::Replicated => throughput::replicated(system, site, duration).await,
                Self::Partitioned => throughput::partitioned(site, duration).await,
                Self::Indexed(option) => throughput::indexed(option, site, duration).await,
                Self::Latency => latency::of_one(system, site, duration).await,
                Self::LatencyOfThree => latency::of_three(system, site, duration).await,
                Self::FanOut => fan_out::run(site, options.backlog / 5).await,
                Self::Sidecars => sidecars::run(site, duration).await,
                Self::Kafka => kafka::run(site, duration).await,
                Self::Memory => memory::run(system, site, options.backlog).await,
                Self::Steady => steady::run(site, duration, options.backlog / 2).await,
            }
        };
        let outcome = wait::within(duration + OVERTIME, "the run", work).await;
        outcome.inspect_err(|_| eprint!("{}", process::log_ends(site.folder)))
    }
}
