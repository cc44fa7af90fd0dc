//! Runs many seeds on every core. `scripts/simulate` builds and starts this.

use std::ops::Range;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;

use clap::Parser;
use laneyard_simulator::seeded::{self, Counts, Outcome};
use laneyard_simulator::site::BROKEN;

/// Runs the director's and the agents' state machines under seeded faults, and judges the promises
/// by the fake hardware.
#[derive(Parser)]
#[command(name = "scripts/simulate")]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Print every event of the first seed, and run no other
    #[arg(long)]
    trace: bool,
    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,
    /// Judge only the promises, and not whether the site recovers once the faults stop
    #[arg(long)]
    promises_only: bool,
}

#[derive(Default)]
struct Tally {
    left: Range<u64>,
    runs: u64,
    counts: Counts,
    digest: u64,
    failures: Vec<(u64, String)>,
}

impl Tally {
    fn add(&mut self, seed: u64, Outcome { counts, digest, failure }: Outcome) {
        self.runs += 1;
        self.digest ^= digest;
        self.failures.extend(failure.map(|why| (seed, why)));
        for (what, count) in counts {
            *self.counts.entry(what).or_default() += count;
        }
    }
}

fn main() -> ExitCode {
    let Args { seeds, first, trace, keep_going, promises_only } = Args::parse();
    let left = first..first.saturating_add(if trace { 1 } else { seeds });
    let (tally, started) = (Mutex::new(Tally { left, ..Tally::default() }), Instant::now());
    let trace = trace.then_some((|line| println!("{line}")) as fn(&str));
    // A broken promise is a panic, and is reported below with its seed.
    std::panic::set_hook(Box::new(|_| {}));
    let lock = || tally.lock().expect("no thread panics with the lock");
    std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            threads.spawn(|| {
                let next =
                    || Some(lock()).filter(|it| keep_going || it.failures.is_empty())?.left.next();
                while let Some(seed) = next() {
                    let mut outcome = seeded::run(seed, !promises_only, trace);
                    outcome.failure.take_if(|why| promises_only && !why.starts_with(BROKEN));
                    lock().add(seed, outcome);
                }
            });
        }
    });

    let mut tally = lock();
    println!("Faults:");
    for name in seeded::fault_names() {
        println!("{:>12}  {name}", tally.counts.remove(name).unwrap_or(0));
    }
    println!("What else happened:");
    tally.counts.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
    tally.failures.sort();
    for (seed, why) in &tally.failures {
        println!(
            "seed {seed} FAILED: {why}\n  replay it with: scripts/simulate --first {seed} --trace"
        );
    }
    let (failed, took) = (tally.failures.len(), started.elapsed().as_secs_f64());
    println!(
        "{} seeds from {first}, {failed} failed, in {took:.0} s; digest {:016x}",
        tally.runs, tally.digest
    );
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
