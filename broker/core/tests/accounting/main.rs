//! Every message that enters a subscription's backlog is acked, becomes a dead letter, or is counted as removed:
//! through edits of filters, new and purged subscriptions, seeks, retention and failovers.

mod world;

use millrace_api::{Offset, SubscriptionId};
use millrace_core::partition::Position;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use world::{Action, Setup, World};

/// Those after which a Queue must still have every message.
fn harmless() -> impl Strategy<Value = Action> {
    prop_oneof![
        4 => prop::collection::vec((0..3u8, 0..2u8), 1..8).prop_map(Action::Publish),
        6 => Just(Action::Step),
        4 => (0..3u64, 1..5usize).prop_map(|(subscription, max)| Action::Take { subscription, max }),
        4 => (any::<usize>(), 0..4u8).prop_map(|(lease, verdict)| Action::Settle { lease, verdict }),
        3 => (0..3u64, 0..8u8).prop_map(|(subscription, types)| Action::Declare { subscription, types, start: "" }),
        1 => Just(Action::Failover),
    ]
}

fn any_action() -> impl Strategy<Value = Action> {
    let declare = |(subscription, types, start)| Action::Declare { subscription, types, start };
    prop_oneof![
        16 => harmless(),
        1 => (0..3u64, 0..8u8, select(vec!["latest", "earliest"])).prop_map(declare),
        1 => (0..3u64).prop_map(Action::Purge),
        1 => (0..3u64, any::<u64>()).prop_map(|(subscription, to)| Action::Seek { subscription, to }),
        1 => any::<u64>().prop_map(Action::Remove),
        1 => any::<u64>().prop_map(Action::Shed),
        2 => (0..20u64).prop_map(Action::WaitHours),
        1 => Just(Action::Rewind(24 * 365)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_leaves_a_backlog_is_counted_exactly_once(
        queue in prop::bool::weighted(0.8),
        unmatched_for_ms in select(vec![None, None, Some(0)]),
        actions in prop::collection::vec(any_action(), 1..80),
    ) {
        let mut world = World::new(Setup { queue, unmatched_for_ms, scans_first: true });
        actions.into_iter().for_each(|action| world.act(action));
        world.drain();
        world.act(Action::WaitHours(25));
        world.drain();
        world.assert_balanced();
    }

    #[test]
    fn a_queue_loses_nothing_to_edits_however_they_meet_the_scan(actions in prop::collection::vec(harmless(), 1..80)) {
        let mut world = World::new(Setup { queue: true, unmatched_for_ms: None, scans_first: false });
        actions.into_iter().for_each(|action| world.act(action));
        (0..3).for_each(|subscription| world.act(Action::Declare { subscription, types: 7, start: "" }));
        world.drain();
        world.assert_nothing_is_lost();
    }
}

#[test]
fn a_backlog_too_large_for_one_command_is_swept_by_several() {
    let mut world = World::new(Setup { queue: true, unmatched_for_ms: None, scans_first: true });
    world.act(Action::Declare { subscription: 0, types: 7, start: "" });
    (0..4).for_each(|_| world.act(Action::Publish(vec![(0, 0); 10_000])));
    world.act(Action::Seek { subscription: 0, to: 40_000 });
    assert!(world.partition.needs_sweep() && world.partition.messages() > 20_000);
    world.drain();
    world.assert_balanced();
}

#[test]
fn a_start_that_has_passed_stays_so_when_the_time_steps_back() {
    let mut world = World::new(Setup { queue: true, unmatched_for_ms: None, scans_first: true });
    world.act(Action::Declare { subscription: 0, types: 7, start: "2004-11-01T00:00:00Z" });
    for action in [Action::Publish(vec![(0, 0)]), Action::Rewind(24 * 365), Action::Publish(vec![(0, 0)])] {
        world.act(action);
    }
    world.drain();
    world.assert_nothing_is_lost();
}

#[test]
fn a_seek_to_the_end_passes_over_what_a_rewind_stamped_while_it_waited() {
    for meanwhile in [Action::Step, Action::Failover] {
        let mut world = World::new(Setup { queue: false, unmatched_for_ms: None, scans_first: true });
        world.act(Action::Declare { subscription: 0, types: 7, start: "" });
        let requested = world.now();
        let stamp_ahead = [Action::WaitHours(3), Action::Publish(vec![(0, 0); 2]), Action::Rewind(2)];
        let publish_later = [Action::WaitHours(1), Action::Publish(vec![(0, 0)]), meanwhile];
        stamp_ahead.into_iter().chain(publish_later).for_each(|action| world.act(action));

        world.seek(SubscriptionId(0), Position::LatestAsOf(requested));
        let progress = world.partition.progress(SubscriptionId(0)).unwrap();
        let left: Vec<_> = progress.unsettled(Offset(0)..world.partition.end()).collect();
        assert_eq!(left, [Offset(2)..Offset(3)]);
    }
}

#[test]
fn a_full_queue_gives_up_nothing_that_another_backlog_holds() {
    let mut world = World::new(Setup { queue: true, unmatched_for_ms: None, scans_first: true });
    let declare = |subscription, types| Action::Declare { subscription, types, start: "" };
    let typo = [Action::Publish(vec![(0, 0); 5]), declare(0, 0), Action::Shed(5), declare(0, 7)];
    [declare(0, 7), declare(1, 7)].into_iter().chain(typo).for_each(|action| world.act(action));
    world.drain();
    world.assert_nothing_is_lost();
}
