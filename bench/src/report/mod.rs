//! From runs to medians and verdicts, and from those to files.

mod plot;
mod table;
pub mod target;

use std::{collections::BTreeMap, fmt, fs, num::NonZero, path::Path, thread};

use anyhow::Context;
use serde::Serialize;

use self::target::{Base, Target, Verdict};
use crate::{
    figure::{Figure, Figures, rounded},
    options::Options,
    systems::System,
};

#[derive(Serialize)]
pub struct Run {
    pub round: u32,
    pub system: System,
    pub version: String,
    pub figures: Figures,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let figures: Vec<_> =
            self.figures.iter().map(|(figure, value)| format!("{figure}: {}", rounded(*value))).collect();
        write!(f, "Round {}  {:18} {}", self.round, self.system.to_string(), figures.join("; "))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// False if a run failed or was interrupted.
    complete: bool,
    machine: String,
    rounds: u32,
    seconds: f64,
    steady_seconds: f64,
    backlog: u64,
    lines: Vec<Line>,
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct Line {
    figure: Figure,
    medians: BTreeMap<System, f64>,
    target: Option<Target>,
    verdict: Option<Verdict>,
}

impl Report {
    pub fn new(options: &Options, runs: Vec<Run>, complete: bool) -> Self {
        let lines = options.rows().iter().flat_map(|row| row.lines());
        let lines = lines.map(|(figure, target)| Line::new(figure, target, &runs));
        Self {
            complete,
            machine: machine(),
            rounds: options.runs,
            seconds: options.duration.as_secs_f64(),
            steady_seconds: options.steady_duration.as_secs_f64(),
            backlog: options.backlog,
            lines: lines.filter(|line| !line.medians.is_empty()).collect(),
            runs,
        }
    }

    /// Gives the table.
    pub fn write(&self, folder: &Path) -> anyhow::Result<String> {
        let table = table::render(self);
        let (json, plot) = (serde_json::to_string_pretty(self)?, plot::render(&self.lines)?);
        for (name, text) in [("bench.md", &table), ("bench.json", &json), ("bench.svg", &plot)] {
            let file = folder.join(name);
            fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(table)
    }
}

impl Line {
    fn new(figure: Figure, target: Option<Target>, runs: &[Run]) -> Self {
        let median_of = |system, figure| {
            let own = runs.iter().filter(|run| run.system == system);
            median(own.filter_map(|run| run.figures.get(&figure).copied()).collect())
        };
        let figure_of = |system| match target {
            Some(Target { base: Base::Best(_, theirs), .. })
                if !matches!(system, System::Millrace | System::Previous) =>
            {
                theirs
            }
            _ => figure,
        };
        let systems = runs.iter().map(|run| run.system);
        let medians = systems.filter_map(|system| Some((system, median_of(system, figure_of(system))?)));
        let verdict = target.and_then(|target| target.judge(figure, median_of));
        Self { figure, medians: medians.collect(), target, verdict }
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

fn machine() -> String {
    let field = |file, name| {
        let text = fs::read_to_string(file).ok()?;
        Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let processor = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let kibibytes =
        field("/proc/meminfo", "MemTotal").and_then(|total| total.split(' ').next()?.parse().ok());
    format!("{cores} cores of {processor}, {:.0} GiB", kibibytes.unwrap_or(f64::NAN) / f64::from(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::Row;

    #[test]
    fn the_median_is_the_middle_run_or_between_the_middle_two() {
        assert_eq!(median(vec![]), None);
        assert_eq!(median(vec![9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median(vec![9.0, 1.0, 4.0, 2.0]), Some(3.0));
    }

    #[test]
    fn the_keyed_drain_stands_beside_the_unordered_drains_of_the_peers() {
        let run = |system, figure, value| Run {
            round: 1,
            system,
            version: String::new(),
            figures: [(figure, value)].into(),
        };
        let runs = [
            run(System::Millrace, Figure::DrainKeyed, 5.0),
            run(System::Millrace, Figure::Drain, 9.0),
            run(System::Valkey, Figure::Drain, 4.0),
        ];
        let (figure, target) = Row::Keyed.lines()[0];
        let medians = Line::new(figure, target, &runs).medians;
        assert_eq!(medians, [(System::Millrace, 5.0), (System::Valkey, 4.0)].into());
    }
}
