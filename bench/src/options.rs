//! The command line.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::{ValueEnum, value_parser};

use crate::{rows::Row, systems::System};

const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// Measures Millrace beside Valkey, NATS and RabbitMQ, whose servers must be on PATH
#[derive(clap::Parser)]
pub struct Options {
    /// The rows to measure [default: all]
    #[arg(value_delimiter = ',')]
    rows: Vec<Row>,
    /// The millrace binary, as `scripts/build-standalone` builds it
    #[arg(long, value_name = "FILE", default_value_os_t = target_dir().join("shipped/millrace"))]
    millrace: PathBuf,
    /// The last release's binary, for the targets that are held against it
    #[arg(long, value_name = "FILE")]
    previous: Option<PathBuf>,
    /// Where the table, the runs and the plot go
    #[arg(long, value_name = "DIR", default_value_os_t = target_dir().join("bench"))]
    pub out: PathBuf,
    /// A folder on the disk to measure, for the servers' data
    #[arg(long, value_name = "DIR", default_value_os_t = target_dir().join("tmp"))]
    pub scratch: PathBuf,
    /// Run only these. A target that needs another gets no verdict [default: all]
    #[arg(long, value_delimiter = ',')]
    systems: Vec<System>,
    /// How many runs each median is taken of
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub runs: u32,
    /// How long each run publishes
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    pub duration: Duration,
    /// How long the steady load lasts
    #[arg(long = "steady-seconds", value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    pub steady_duration: Duration,
    /// How many messages wait while memory is measured. The fan-out has a fifth as many, and each
    /// wave of the steady load half
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u64).range(5..))]
    pub backlog: u64,
}

impl Options {
    pub fn rows(&self) -> &[Row] {
        if self.rows.is_empty() { Row::value_variants() } else { &self.rows }
    }

    pub fn includes(&self, system: System) -> bool {
        (self.systems.is_empty() || self.systems.contains(&system))
            && (system != System::Previous || self.previous.is_some())
    }

    /// The millrace binary that a trial of `system` runs.
    pub fn binary(&self, system: System) -> &Path {
        self.previous.as_ref().filter(|_| system == System::Previous).unwrap_or(&self.millrace)
    }

    pub fn prepare_folders(&self) -> anyhow::Result<()> {
        for folder in [&self.out, &self.scratch] {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        ensure!(
            rustix::fs::statfs(&self.scratch)?.f_type != TMPFS_MAGIC,
            "{} is in memory, where a sync costs nothing: give --scratch a folder on a disk",
            self.scratch.display()
        );
        Ok(())
    }
}

fn target_dir() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| "target".into(), Into::into)
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(duration >= Duration::from_millis(10), "it must be at least 0.01");
    Ok(duration)
}
