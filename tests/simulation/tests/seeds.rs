//! The simulation, as `make test` runs it.

mod run;

use run::simulate;

#[test]
fn a_few_seeds_are_clean() {
    let run = simulate("--seeds 4 --seconds 15", None);
    assert!(run.is_clean, "{}", run.printed);
    assert!(run.value("faults struck: ").parse::<u64>().unwrap() > 20);
    assert!(run.value("messages checked: ").parse::<u64>().unwrap() > 50);
}

#[test]
fn a_seed_gives_the_same_digest_with_or_without_a_log_and_another_seed_does_not() {
    let digest = |seed, log| {
        let run = simulate(&format!("--seed {seed} --seconds 10"), log);
        assert!(run.is_clean, "{}", run.printed);
        run.value("digest: ").to_owned()
    };
    let first = digest(7, None);
    assert_eq!(first, digest(7, Some("debug")));
    assert_ne!(first, digest(8, None));
}
