//! A model of a classic Kafka group, scaled second by second.

use std::time::{Duration, Instant};

use millrace_api::proto::admin::{Delivery, GroupDemand, Load, SubscriptionConfig};
use serde_json::json;

use crate::autoscaler::need::Memory;

/// With `drainWithin: 30s` and `scaleDownAfter: 2m`, on 12 partitions. Its consumers commit every 5 seconds.
struct Group {
    memory: Memory,
    start: Instant,
    second: u64,
    pods: u32,
    /// The messages that one pod handles in a second.
    pod_rate: u64,
    unread: u64,
    uncommitted: u64,
    /// These two are as the brokers report them.
    committed: u64,
    leases_ended: f64,
}

impl Group {
    fn new(pods: u32, unread: u64) -> Self {
        let (memory, start, uncommitted, committed) = (Memory::default(), Instant::now(), 0, 0);
        Self {
            memory,
            start,
            second: 0,
            pods,
            pod_rate: 100,
            unread,
            uncommitted,
            committed,
            leases_ended: 0.0,
        }
    }

    /// Gives the pods of each second, while `flow` messages arrive in each.
    fn run(&mut self, seconds: u64, flow: u64) -> Vec<u32> {
        (0..seconds).map(|_| self.tick(flow)).collect()
    }

    fn tick(&mut self, flow: u64) -> u32 {
        self.second += 1;
        let read = (self.unread + flow).min(u64::from(self.pods) * self.pod_rate);
        self.unread = self.unread + flow - read;
        self.uncommitted += read;
        if self.second.is_multiple_of(5) {
            self.committed += std::mem::take(&mut self.uncommitted);
        }
        let backlog = self.unread + self.uncommitted;
        let load = Load {
            backlog,
            runnable: backlog.min(12),
            arrivals_per_second: flow as f64,
            committed: self.committed,
            handled: self.leases_ended,
            ..Load::default()
        };
        let subscription =
            SubscriptionConfig { delivery: Delivery::Partitioned.into(), ..Default::default() };
        let demand = GroupDemand { load: Some(load), subscription: Some(subscription), ..Default::default() };
        let scaling = serde_json::from_value(json!({"minReplicas": 0, "maxReplicas": 50})).unwrap();
        self.memory.pods = self.pods;
        let now = self.start + Duration::from_secs(self.second);
        self.pods = self.memory.observe(Some(&demand), &scaling, None, now).unwrap().pods;
        self.pods
    }
}

#[test]
fn a_backlog_wakes_a_group_which_doubles_up_to_its_partitions_and_goes_back_to_zero() {
    let mut steps = Group::new(0, 200_000).run(600, 0);
    assert_eq!(steps[0], 1);
    steps.dedup();
    assert_eq!(steps[..5], [1, 2, 4, 8, 12]);
    assert_eq!((steps.iter().max(), steps.last()), (Some(&12), Some(&0)));
}

#[test]
fn a_backlog_that_is_only_uncommitted_neither_adds_pods_nor_takes_needed_ones() {
    for (pods, flow) in [(1, 1), (1, 95), (5, 450)] {
        assert_eq!(Group { committed: 1, ..Group::new(pods, 0) }.run(600, flow), [pods; 600]);
    }
}

#[test]
fn pods_settle_at_what_a_flow_needs_and_follow_it_down() {
    let mut group = Group::new(0, 0);
    assert_eq!(group.run(900, 450)[600..], [6; 300]);
    assert_eq!(group.unread, 0);
    assert_eq!(group.run(600, 150)[300..], [2; 300]);
    let idle = group.run(130, 0);
    assert_eq!([idle[110], idle[129]], [2, 0]);
}

#[test]
fn a_flow_so_fast_that_the_backlog_never_falls_gets_more_pods() {
    assert_eq!(Group::new(1, 0).run(120, 10_000).last(), Some(&12));
}

#[test]
fn consumers_that_stop_committing_get_no_more_pods() {
    for flow in [0, 50] {
        assert_eq!(Group { pod_rate: 0, committed: 1, ..Group::new(0, 200_000) }.run(300, flow), [1; 300]);
    }
}

#[test]
fn a_failover_that_restarts_the_count_changes_no_replicas() {
    let mut group = Group::new(0, 0);
    group.run(600, 450);
    group.committed = 0;
    assert_eq!(group.run(300, 450), [6; 300]);
}

#[test]
fn workers_that_lease_after_kafkas_consumers_are_not_scaled_by_commits() {
    let mut group = Group { pod_rate: 0, committed: 1, ..Group::new(4, 200_000) };
    assert_eq!(group.run(300, 0), [4; 300]);
    group.leases_ended = 1.0;
    assert_eq!(group.run(300, 0).last(), Some(&1));
}
