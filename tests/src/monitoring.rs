//! Reading a page of metrics.

use std::{collections::BTreeSet, fs};

use crate::repository;

/// The value of the one series that starts like `series`.
#[track_caller]
pub fn sample(page: &str, series: &str) -> f64 {
    let is_it = |line: &&str| line.strip_prefix(series).is_some_and(|rest| rest.starts_with([' ', '{']));
    let [line] = page.lines().filter(is_it).collect::<Vec<_>>()[..] else {
        panic!("no single {series} in:\n{page}")
    };
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

/// Of the metrics that the chart and the manual name, each that is `wanted` must be on the page.
pub fn assert_monitoring_names_only_these(page: &str, wanted: impl Fn(&str) -> bool) {
    let words = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("millrace_") && !word.ends_with('_')).map(Into::into).collect()
    };
    let chart = ["charts/millrace/monitoring/alerts.yaml", "charts/millrace/monitoring/dashboard.json"];
    let files = chart.into_iter().chain(["docs/operations/monitoring.md", "docs/operations/runbook.md"]);
    let named: BTreeSet<_> =
        files.flat_map(|file| words(&fs::read_to_string(repository().join(file)).unwrap())).collect();
    let (named, served) = (Vec::from_iter(named.iter().filter(|name| wanted(name))), words(page));
    assert!(named.len() >= 4, "{named:?}");
    assert_eq!(
        Vec::from_iter(named.into_iter().filter(|name| !served.contains(*name))),
        Vec::<&String>::new()
    );
}
