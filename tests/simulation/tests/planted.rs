//! The simulation finds bugs that are planted in the brokers, one at a time.

mod run;

use millrace_probes::Bug;
use run::simulate;

/// The seed that finds it must be clean without the bug.
fn assert_caught(bug: Bug) {
    let args = format!("--plant {} --seconds 20", bug.name());
    let run = simulate(&format!("{args} --seeds 100"), None);
    assert!(!run.is_clean && !run.printed.contains("simulated time stands still"), "{}", run.printed);
    let (seed, _) = run.value("failed seeds: [").split_once(']').unwrap();
    // The parent process is what plants the bug. This has only the same scenario and faults.
    let control = simulate(&format!("{args} --child --seed {seed}"), None);
    assert!(control.printed.contains(r#""findings":[]"#), "{}", control.printed);
}

macro_rules! caught {
    ($($test:ident: $bug:ident,)*) => {$(
        #[test]
        fn $test() {
            assert_caught(Bug::$bug);
        }
    )*};
}

caught! {
    a_message_handed_out_before_its_lease_commits_is_caught: EarlyLease,
    an_entry_acknowledged_before_its_sync_is_caught: UnsyncedLog,
    a_log_purged_before_the_flush_is_caught: EarlyPurge,
    a_snapshot_without_messages_is_caught: HollowSnapshot,
    a_retried_batch_that_is_stored_again_is_caught: ForgottenProducers,
    a_moved_key_that_does_not_wait_is_caught: OpenGates,
    a_delayed_message_that_overtakes_its_keys_former_partition_is_caught: UnorderedDelays,
    opening_before_closing_is_caught: OpenBeforeClose,
    a_backup_that_takes_positions_last_is_caught: PositionsLast,
    trust_in_the_wall_clock_is_caught: TrustedWallClock,
    an_uncounted_filter_edit_is_caught: UncountedFilterEdit,
    a_new_format_before_finalizing_is_caught: UnaskedFormat,
}
