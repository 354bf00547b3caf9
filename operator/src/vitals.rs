//! Whether each group's work gets on, as the brokers see it.

use std::time::Instant;

use millrace_api::proto::admin::{GroupDemand, SidecarTrouble};

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    /// Since when messages have been ready for the group, while none was out and none was settled.
    pub unserved_since: Option<Instant>,
    pub troubles: Vec<SidecarTrouble>,
    last_report: Option<WorkDone>,
}

/// The figures that change with every lease that ends, and with every commit of a classic Kafka group.
#[derive(Clone, Copy, Debug, PartialEq)]
struct WorkDone {
    busy_seconds: f64,
    committed: u64,
}

impl Vitals {
    pub fn after(&self, GroupDemand { load, troubles, .. }: GroupDemand, now: Instant) -> Self {
        let load = load.unwrap_or_default();
        let done = WorkDone { busy_seconds: load.busy_seconds, committed: load.committed };
        let is_unserved = load.runnable > 0
            && load.in_flight == 0
            && self.last_report.is_none_or(|earlier| earlier == done);
        let unserved_since = is_unserved.then(|| self.unserved_since.unwrap_or(now));
        Self { unserved_since, troubles, last_report: Some(done) }
    }

    pub fn is_observed(&self) -> bool {
        self.last_report.is_some()
    }

    /// Whether a classic Kafka group has committed.
    pub fn has_commits(&self) -> bool {
        self.last_report.is_some_and(|done| done.committed > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use millrace_api::proto::admin::Load;

    use super::*;

    #[test]
    fn work_is_unserved_only_while_none_is_out_and_none_is_settled() {
        let (mut vitals, start) = (Vitals::default(), Instant::now());
        let mut observe = |second, runnable, in_flight, busy_seconds, committed| {
            let load = Some(Load { runnable, in_flight, busy_seconds, committed, ..Load::default() });
            vitals =
                vitals.after(GroupDemand { load, ..Default::default() }, start + Duration::from_secs(second));
            vitals.unserved_since.map(|since| (since - start).as_secs())
        };
        let seen = [
            observe(1, 0, 0, 0.0, 0),
            observe(2, 5, 0, 0.0, 0),
            observe(3, 9, 0, 0.0, 0),
            observe(4, 9, 1, 0.0, 0),
            observe(5, 9, 0, 0.1, 0),
            observe(6, 9, 0, 0.1, 0),
            observe(7, 9, 0, 0.1, 40),
        ];
        assert_eq!(seen, [None, Some(2), Some(2), None, None, Some(6), None]);
    }
}
