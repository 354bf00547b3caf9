//! The partition and its leader's schedule, driven at random and held against a simple model.

mod leader;
mod model;

use leader::{Action, Leader, SubscriptionSettings};
use millrace_api::proto::admin::Delivery;
use proptest::{prelude::*, test_runner::RngSeed};

fn action() -> impl Strategy<Value = Action> {
    let message = (0..3u8, proptest::option::weighted(0.8, 0..2u8), 0..3u8, proptest::bool::weighted(0.85));
    let message =
        message.prop_map(|(tenant, key, priority, matches)| model::Sent { tenant, key, priority, matches });
    let burst = (message.clone(), proptest::collection::vec(proptest::option::of(0..4u8), 1..12), 1..4usize);
    let burst = burst.prop_map(|(like, keys, batches)| {
        Action::Burst(keys.into_iter().map(|key| model::Sent { key, ..like }).collect(), batches)
    });
    prop_oneof![
        2 => proptest::collection::vec(message.clone(), 1..25).prop_map(Action::Publish),
        1 => burst,
        3 => proptest::collection::vec(message, 1..3).prop_map(Action::PublishToWaiting),
        3 => Just(Action::Scan),
        4 => (1..3u64, 1..5usize).prop_map(|(member, max)| Action::Take { member, max }),
        6 => (any::<usize>(), 0..6u8).prop_map(|(lease, verdict)| Action::Settle { lease, verdict }),
        6 => Just(Action::Commit),
        2 => (0..1500u64).prop_map(Action::Wait),
        2 => Just(Action::Quiesce),
        1 => prop_oneof![
            any::<usize>().prop_map(Action::Seek),
            any::<usize>().prop_map(Action::Remove),
            any::<usize>().prop_map(Action::GiveUp),
            Just(Action::Redrive),
        ],
        1 => prop_oneof![
            (0..3u8).prop_map(Action::Skip),
            (0..3u8, any::<bool>()).prop_map(|(tenant, paused)| Action::Pause { tenant, paused }),
        ],
        1 => (0..3usize).prop_map(|surviving| Action::Fail { surviving }),
    ]
}

fn settings() -> impl Strategy<Value = SubscriptionSettings> {
    let deliveries = vec![Delivery::Keyed, Delivery::Competing, Delivery::Partitioned, Delivery::Exclusive];
    // With no memory at all, every line spills after a few messages, and the third tenant has no lane.
    let memory = proptest::sample::select(vec![0, 5000, 1 << 30]);
    (proptest::sample::select(deliveries), any::<bool>(), any::<bool>(), memory).prop_map(
        |(delivery, queue, keep_retrying, memory)| SubscriptionSettings {
            delivery,
            queue,
            keep_retrying,
            memory,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_delivery_keeps_its_promises_and_then_drains(
        settings in settings(),
        actions in proptest::collection::vec(action(), 1..120),
    ) {
        let mut leader = Leader::new(settings);
        actions.into_iter().for_each(|action| leader.act(action));
        leader.drain();
    }
}

fn keyed(memory: usize) -> Leader {
    Leader::new(SubscriptionSettings {
        delivery: Delivery::Keyed,
        queue: false,
        keep_retrying: false,
        memory,
    })
}

fn of_key(key: u8) -> Vec<model::Sent> {
    vec![model::Sent { tenant: 0, key: Some(key), priority: 0, matches: true }]
}

#[test]
fn a_batch_is_leased_with_its_append_unless_its_key_is_busy_or_another_batch_overtakes_it() {
    let mut leader = keyed(1 << 30);
    let mut granted_after = |actions: &[Action]| {
        actions.iter().cloned().chain([Action::Quiesce]).for_each(|action| leader.act(action));
        leader.granted()
    };
    assert_eq!(granted_after(&[Action::PublishToWaiting(of_key(1))]), 1);
    assert_eq!(granted_after(&[Action::PublishToWaiting(of_key(1))]), 1);
    assert_eq!(granted_after(&[Action::PublishToWaiting(of_key(2))]), 2);
    assert_eq!(granted_after(&[Action::PublishToWaiting(of_key(3)), Action::Publish(of_key(3))]), 2);
    leader.drain();
}

#[test]
fn a_burst_far_ahead_of_the_scan_is_spilled_unseen_and_still_delivered() {
    let memory_after = |scans_keep_up: bool| {
        let mut leader = keyed(8192);
        for _ in 0..30 {
            leader.act(Action::Publish(vec![model::Sent { key: None, ..of_key(0)[0] }; 20]));
            leader.act(if scans_keep_up { Action::Scan } else { Action::Commit });
        }
        leader.act(Action::Quiesce);
        let memory = leader.memory();
        leader.drain();
        memory
    };
    assert!(4 * memory_after(false) < memory_after(true));
}
