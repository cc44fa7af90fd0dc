//! A few hundred of the seeded runs. `scripts/simulate` runs any number.

use std::collections::BTreeSet;

use laneyard_simulator::seeded::{fault_names, run};

fn pass(seeds: std::ops::Range<u64>) {
    let mut fired = BTreeSet::new();
    for seed in seeds {
        let outcome = run(seed, true, None);
        assert_eq!(outcome.failure, None, "replay it with scripts/simulate --first {seed} --trace");
        fired.extend(outcome.counts.into_keys());
    }
    assert_eq!(
        fault_names().filter(|name| !fired.contains(*name)).collect::<Vec<_>>(),
        [""; 0],
        "these never fired"
    );
}

#[test]
fn no_run_of_faults_breaks_a_promise_or_leaks_a_device() {
    pass(0..100);
}

#[test]
fn nor_does_any_of_the_next_hundred() {
    pass(100..200);
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [7, 7, 8].map(|seed| run(seed, true, None));
    assert_eq!((first.digest, &first.counts), (again.digest, &again.counts));
    assert_ne!(first.digest, other.digest);
}
