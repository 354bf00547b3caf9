//! How many pods a group needs, from the work that can run and the time that it takes.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use millrace_api::proto::admin::{Delivery, GroupDemand, Load};
use millrace_crds::{Handler, Scaling};

use super::commits::Commits;

/// A count of pods, and the reason for it in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    pub pods: u32,
    pub why: String,
}

/// What one pod's handler takes at once.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    requests: u32,
    /// The most messages in a request, if they are sent in batches.
    batch: Option<u32>,
}

impl Capacity {
    pub fn of(handler: &Handler) -> Self {
        let batch = handler.batch.as_ref().map(|batch| batch.config().max_messages);
        Self { requests: handler.concurrency, batch }
    }
}

/// What is remembered of one group.
#[derive(Debug, Default)]
pub struct Memory {
    /// How many pods it has.
    pub pods: u32,
    /// Whether its workers were last seen to commit as a classic Kafka group, rather than to lease.
    is_committing: bool,
    /// `committed` and `handled` of the last report.
    counts: (u64, f64),
    commits: Commits,
    /// A new leader has not measured it yet.
    handling_seconds: Option<f64>,
    /// `handled` and `busy_seconds` of the last report.
    finished: Option<(f64, f64)>,
    /// The most that one pod of pulling workers has been seen to hold.
    widest_pod: u32,
    /// The needs that no later one has reached, with when each was seen.
    peaks: VecDeque<(Instant, u32)>,
}

impl Memory {
    /// `None` if the demand is not known. `capacity` is that of the handler, if there is one.
    pub fn observe(
        &mut self,
        demand: Option<&GroupDemand>,
        scaling: &Scaling,
        capacity: Option<Capacity>,
        now: Instant,
    ) -> Option<Need> {
        let Some((demand, load)) = demand.and_then(|demand| Some((demand, demand.load.as_ref()?))) else {
            // Time in which nothing is heard is no time without work.
            self.peaks.back_mut().into_iter().for_each(|(seen, _)| *seen = now);
            self.commits.measure_anew();
            return None;
        };
        let (committed, handled) = std::mem::replace(&mut self.counts, (load.committed, load.handled));
        let is_leasing = load.in_flight > 0 || load.handled > handled;
        self.is_committing = !is_leasing && (self.is_committing || load.committed > committed);
        let drain_within = scaling.drain_within.value();
        let Need { pods, why } = match &demand.subscription {
            Some(subscription) if self.is_committing => {
                self.commits.need(load, subscription.paused, self.pods, drain_within, now)
            }
            _ => self.need(demand, load, drain_within, capacity),
        };
        let peak = self.peak(pods, scaling.scale_down_after.value(), now);
        Some(match peak.min(scaling.max_replicas).max(scaling.min_replicas) {
            bounded if bounded < peak => {
                Need { pods: bounded, why: format!("{why}; maxReplicas is {bounded}") }
            }
            bounded if bounded > peak => {
                Need { pods: bounded, why: format!("{why}; minReplicas is {bounded}") }
            }
            _ if peak > pods => {
                Need { pods: peak, why: format!("{why}; the highest need within scaleDownAfter was {peak}") }
            }
            _ => Need { pods, why },
        })
    }

    fn need(
        &mut self,
        demand: &GroupDemand,
        load: &Load,
        drain_within: Duration,
        capacity: Option<Capacity>,
    ) -> Need {
        if load.handled > 0.0 {
            self.handling_seconds = Some(load.busy_seconds / load.handled);
        }
        self.widest_pod = load.holders.values().copied().fold(self.widest_pod, u32::max);
        let worked = self.has_worked(load);
        if load.runnable == 0 && load.in_flight == 0 {
            let why = if worked { "a message has just been handled" } else { "nothing is deliverable" };
            return Need { pods: worked.into(), why: why.into() };
        }
        // Until a first lease has ended, they take at least as long as they have so far.
        let handling = self.handling_seconds.unwrap_or(load.out_seconds / load.in_flight.max(1) as f64);
        let limits = demand.subscription.clone().unwrap_or_default();
        let Capacity { requests, batch } =
            capacity.unwrap_or(Capacity { requests: self.widest_pod, batch: None });
        let (requests, batch_size) = (u64::from(requests.max(1)), u64::from(batch.unwrap_or(1).max(1)));
        // A lease lasts as long as its whole batch, so a slot is room for one message of a batch. In the log's
        // order, though, `runnable` counts partitions, and each takes a request to itself. A slot is then a request.
        let (per_slot, pod_slots, occupied) = if batch.is_some() && limits.delivery().follows_log() {
            (batch_size as f64, requests, load.in_flight.div_ceil(batch_size).min(load.runnable))
        } else {
            (1.0, requests * batch_size, load.in_flight)
        };
        let rate = load.arrivals_per_second + load.backlog as f64 / drain_within.as_secs_f64();
        let wanted = handling * rate / per_slot;
        let limit = |limit: u32, times: f64| {
            if limit > 0 { f64::from(limit) * times / per_slot } else { f64::INFINITY }
        };
        let bounds = [
            ("the keys or partitions with work", load.runnable as f64),
            ("perSecond", limit(limits.per_second, handling)),
            ("perTenantPerSecond", limit(limits.per_tenant_per_second, handling * load.tenants as f64)),
            ("inFlightPerTenant", limit(limits.in_flight_per_tenant, load.tenants as f64)),
        ];
        let bound = bounds.into_iter().filter(|(_, most)| *most < wanted).min_by(|a, b| a.1.total_cmp(&b.1));
        let slots = (bound.map_or(wanted, |(_, most)| most).ceil() as u64).max(occupied).max(1);
        let per_pod = pod_slots * u64::from(demand.sharers.max(1));
        let unit = if per_slot > 1.0 { " batches" } else { "" };
        let pods = if limits.delivery() == Delivery::Exclusive { 1 } else { slots.div_ceil(per_pod) };
        let why = format!(
            "{slots}{unit} at once for a backlog of {}, {} in flight and {:.1} arriving a second, at {handling:.2} s each{}",
            load.backlog,
            load.in_flight,
            load.arrivals_per_second,
            bound.map(|(name, _)| format!(", bounded by {name}")).unwrap_or_default(),
        );
        Need { pods: pods.try_into().unwrap_or(u32::MAX), why }
    }

    /// Whether a lease has ended since the last report, which a quick one does without being seen in flight.
    /// A count that falls is a new leader's.
    fn has_worked(&mut self, load: &Load) -> bool {
        let now = (load.handled, load.busy_seconds);
        self.finished.replace(now).is_some_and(|before| now != before && now.0 >= before.0)
    }

    /// The highest need of the last `period`.
    fn peak(&mut self, pods: u32, period: Duration, now: Instant) -> u32 {
        self.peaks.retain(|(seen, peak)| *peak > pods && now < *seen + period);
        self.peaks.push_back((now, pods));
        self.peaks[0].1
    }
}

#[cfg(test)]
mod tests {
    use millrace_api::proto::admin::SubscriptionConfig;
    use serde_json::json;

    use super::*;

    struct Group(Memory, Instant, SubscriptionConfig);

    impl Group {
        fn new() -> Self {
            Self(Memory::default(), Instant::now(), SubscriptionConfig::default())
        }

        /// With 10 slots to a pod, `drainWithin: 30s` and `scaleDownAfter: 2m`.
        fn pods_at(&mut self, second: u64, load: Option<Load>) -> Option<u32> {
            let scaling = serde_json::from_value(json!({"minReplicas": 0, "maxReplicas": 50})).unwrap();
            let demand = GroupDemand { load, subscription: Some(self.2.clone()), ..GroupDemand::default() };
            let capacity = Capacity { requests: 10, batch: None };
            self.0
                .observe(Some(&demand), &scaling, Some(capacity), self.1 + Duration::from_secs(second))
                .map(|need| need.pods)
        }
    }

    /// Each message takes a second.
    fn load(backlog: u64, runnable: u64, in_flight: u64) -> Option<Load> {
        Some(Load {
            backlog,
            runnable,
            in_flight,
            tenants: 2,
            busy_seconds: 5.0,
            handled: 5.0,
            ..Load::default()
        })
    }

    #[test]
    fn pods_follow_the_backlog_the_arrivals_and_the_handling_time() {
        assert_eq!(Group::new().pods_at(0, load(3000, 3000, 0)), Some(10));
        assert_eq!(
            Group::new()
                .pods_at(0, load(3000, 3000, 0).map(|load| Load { arrivals_per_second: 50.0, ..load })),
            Some(15)
        );
        assert_eq!(
            Group::new().pods_at(0, load(3000, 3000, 0).map(|load| Load { busy_seconds: 0.5, ..load })),
            Some(1)
        );
        assert_eq!(Group::new().pods_at(0, load(1_000_000, 1_000_000, 0)), Some(50));
    }

    #[test]
    fn work_of_unknown_length_gets_one_pod_and_more_as_it_proves_long() {
        let unmeasured = |in_flight, out_seconds| {
            Some(Load { backlog: 600, runnable: 600, in_flight, out_seconds, ..Load::default() })
        };
        assert_eq!(Group::new().pods_at(0, unmeasured(0, 0.0)), Some(1));
        assert_eq!(Group::new().pods_at(0, unmeasured(10, 20.0)), Some(4));
    }

    #[test]
    fn a_long_message_keeps_its_pod_and_a_retry_wakes_one() {
        let mut group = Group::new();
        assert_eq!([0, 300].map(|second| group.pods_at(second, load(1, 1, 1))), [Some(1); 2]);
        assert_eq!(
            [301, 419, 420].map(|second| group.pods_at(second, load(0, 0, 0))),
            [Some(1), Some(1), Some(0)]
        );
        assert_eq!(group.pods_at(500, load(1, 1, 0)), Some(1));
    }

    #[test]
    fn messages_that_are_over_between_two_reports_keep_the_last_pod() {
        let idle = |handled, busy_seconds| Some(Load { handled, busy_seconds, ..Load::default() });
        let mut group = Group::new();
        assert_eq!(group.pods_at(0, idle(99.0, 0.5)), Some(0), "what came before the first report is old");
        assert_eq!([10, 129].map(|second| group.pods_at(second, idle(100.0, 0.6))), [Some(1); 2]);
        // The count levels off, as older leases count less.
        assert_eq!(
            [130, 249, 250].map(|second| group.pods_at(second, idle(100.0, 0.4))),
            [Some(1), Some(1), Some(0)]
        );
        assert_eq!(group.pods_at(300, idle(60.0, 0.2)), Some(0), "a new leader starts no pod");
    }

    #[test]
    fn time_without_word_does_not_count_towards_scaling_down() {
        let mut group = Group::new();
        assert_eq!(group.pods_at(0, load(3000, 3000, 0)), Some(10));
        assert_eq!(group.pods_at(600, None), None);
        assert_eq!([601, 720].map(|second| group.pods_at(second, load(0, 0, 0))), [Some(10), Some(0)]);
    }

    #[test]
    fn no_more_pods_than_can_run() {
        assert_eq!(Group::new().pods_at(0, load(100_000, 1, 1)), Some(1));
        for (limits, pods) in [
            (SubscriptionConfig { per_second: 20, ..Default::default() }, 2),
            (SubscriptionConfig { per_tenant_per_second: 15, ..Default::default() }, 3),
            (SubscriptionConfig { in_flight_per_tenant: 20, ..Default::default() }, 4),
            (SubscriptionConfig { delivery: Delivery::Exclusive.into(), ..Default::default() }, 1),
        ] {
            assert_eq!(
                Group(Memory::default(), Instant::now(), limits).pods_at(0, load(100_000, 100_000, 0)),
                Some(pods)
            );
        }
    }

    /// With 10 requests to a pod, each of up to 100 messages, and `drainWithin: 30s`.
    fn pods_with_batches(subscription: SubscriptionConfig, load: Option<Load>) -> u32 {
        let handler: Handler =
            serde_json::from_value(json!({"port": 80, "concurrency": 10, "batch": {}})).unwrap();
        let demand = GroupDemand { subscription: Some(subscription), ..GroupDemand::default() };
        Memory::default()
            .need(&demand, &load.unwrap(), Duration::from_secs(30), Some(Capacity::of(&handler)))
            .pods
    }

    #[test]
    fn a_pod_has_a_slot_for_each_message_of_each_batch() {
        let pods = |load| pods_with_batches(SubscriptionConfig::default(), load);
        assert_eq!(pods(load(300_000, 300_000, 0)), 10);
        assert_eq!(pods(load(300_000, 1500, 0)), 2, "a key fills one slot");
        assert_eq!(pods(load(1000, 1000, 1000)), 1, "one pod holds all of these");
        let limited = SubscriptionConfig { per_second: 2500, ..Default::default() };
        assert_eq!(pods_with_batches(limited, load(300_000, 300_000, 0)), 3);
    }

    #[test]
    fn in_the_logs_order_a_partition_fills_one_request() {
        let partitioned = SubscriptionConfig { delivery: Delivery::Partitioned.into(), ..Default::default() };
        let pods = |load| pods_with_batches(partitioned.clone(), load);
        assert_eq!(pods(load(3_000_000, 32, 3200)), 4);
        assert_eq!(pods(load(3_000_000, 1, 3200)), 1);
        assert_eq!(pods(load(60_000, 64, 0)), 2);
        let limited = SubscriptionConfig { per_second: 1500, ..partitioned };
        assert_eq!(pods_with_batches(limited, load(3_000_000, 64, 0)), 2);
        let exclusive = SubscriptionConfig { delivery: Delivery::Exclusive.into(), ..Default::default() };
        assert_eq!(pods_with_batches(exclusive, load(3_000_000, 64, 6400)), 1);
    }

    #[test]
    fn a_need_that_comes_and_goes_moves_nothing() {
        let mut group = Group::new();
        for second in (0..600).step_by(10) {
            let backlog = if second % 100 == 0 { 1500 } else { 0 };
            assert_eq!(group.pods_at(second, load(backlog, backlog, 0)), Some(5));
        }
    }
}
