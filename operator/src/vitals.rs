//! Whether each group's work gets on, as the brokers see it.

use std::time::Instant;

use millrace_api::proto::admin::{Delivery, GroupDemand, Load, SidecarTrouble};

/// A backlog that grows by less than this part of the arrivals is being committed. The rest allows for the error
/// in their rate.
const LEAST_GROWTH: f64 = 0.8;

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    /// Since when messages have been ready for the group, while none was out and none was settled.
    pub unserved_since: Option<Instant>,
    /// The same for Kafka's consumers, which may also settle messages by committing, without a lease.
    pub uncommitted_since: Option<Instant>,
    pub troubles: Vec<SidecarTrouble>,
    last_report: Option<Report>,
}

#[derive(Clone, Copy, Debug)]
struct Report {
    at: Instant,
    /// It changes with every lease that ends.
    busy_seconds: f64,
    backlog: u64,
    arrivals_per_second: f64,
}

impl Vitals {
    pub fn after(&self, GroupDemand { load, troubles, subscription, .. }: GroupDemand, now: Instant) -> Self {
        let load = load.unwrap_or_default();
        let is_unserved = load.runnable > 0
            && load.in_flight == 0
            && self.last_report.is_none_or(|earlier| earlier.busy_seconds == load.busy_seconds);
        let has_committed = subscription.is_some_and(|config| config.delivery() == Delivery::Partitioned)
            && self.last_report.is_some_and(|earlier| earlier.is_followed_by_commit(&load, now));
        let Load { busy_seconds, backlog, arrivals_per_second, .. } = load;
        Self {
            unserved_since: is_unserved.then(|| self.unserved_since.unwrap_or(now)),
            uncommitted_since: (is_unserved && !has_committed).then(|| self.uncommitted_since.unwrap_or(now)),
            troubles,
            last_report: Some(Report { at: now, busy_seconds, backlog, arrivals_per_second }),
        }
    }

    pub fn is_observed(&self) -> bool {
        self.last_report.is_some()
    }
}

impl Report {
    /// Whether the backlog has since fallen, or grown by clearly less than what arrived.
    fn is_followed_by_commit(&self, load: &Load, now: Instant) -> bool {
        let rate = self.arrivals_per_second.min(load.arrivals_per_second);
        let arrived = rate * now.duration_since(self.at).as_secs_f64();
        load.backlog < self.backlog.saturating_add((arrived * LEAST_GROWTH) as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use millrace_api::proto::admin::SubscriptionConfig;

    use super::*;

    #[test]
    fn work_is_unserved_only_while_none_is_out_and_none_ends() {
        let (mut vitals, start) = (Vitals::default(), Instant::now());
        let mut observe = |second, runnable, in_flight, busy_seconds| {
            let load = Some(Load { runnable, in_flight, busy_seconds, ..Load::default() });
            vitals =
                vitals.after(GroupDemand { load, ..Default::default() }, start + Duration::from_secs(second));
            vitals.unserved_since.map(|since| (since - start).as_secs())
        };
        let seen = [
            observe(1, 0, 0, 0.0),
            observe(2, 5, 0, 0.0),
            observe(3, 9, 0, 0.0),
            observe(4, 9, 1, 0.0),
            observe(5, 9, 0, 0.1),
        ];
        assert_eq!(seen, [None, Some(2), Some(2), None, None]);
    }

    /// Whether nothing seems to have been committed since the first of these reports, which are 4 seconds apart.
    fn seems_uncommitted(delivery: Delivery, arrivals_per_second: f64, backlogs: [u64; 3]) -> bool {
        let (mut vitals, start) = (Vitals::default(), Instant::now());
        for (second, backlog) in [0, 4, 8].into_iter().zip(backlogs) {
            let demand = GroupDemand {
                load: Some(Load { backlog, runnable: 1, arrivals_per_second, ..Load::default() }),
                subscription: Some(SubscriptionConfig { delivery: delivery.into(), ..Default::default() }),
                ..Default::default()
            };
            vitals = vitals.after(demand, start + Duration::from_secs(second));
        }
        assert_eq!(vitals.unserved_since, Some(start), "no lease was taken");
        vitals.uncommitted_since == Some(start)
    }

    #[test]
    fn commits_show_as_a_backlog_that_falls_or_grows_more_slowly_than_messages_arrive() {
        assert!(!seems_uncommitted(Delivery::Partitioned, 0.0, [900, 900, 400]));
        assert!(!seems_uncommitted(Delivery::Partitioned, 100.0, [300, 300, 300]));
        assert!(!seems_uncommitted(Delivery::Partitioned, 100.0, [300, 500, 700]));
        assert!(seems_uncommitted(Delivery::Partitioned, 100.0, [300, 700, 1100]));
        assert!(seems_uncommitted(Delivery::Partitioned, 0.0, [900, 900, 900]));
        assert!(seems_uncommitted(Delivery::Keyed, 0.0, [900, 900, 400]), "a share group leases");
    }
}
