//! Times reading a capture and judging all of its paths, as `laneyard doctor` does.
//!
//!     cargo run --release -p laneyard-topology --example time_capture -- FILE

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use laneyard_topology::{gpus, read_capture, report};

const RUNS: usize = 21;

#[expect(clippy::disallowed_methods, reason = "the clock is what this is for")]
fn main() -> Result<(), Box<dyn Error>> {
    let file = std::env::args_os().nth(1).ok_or("name a capture")?;
    let (mut times, mut sizes) = (Vec::new(), (0, 0));
    for _ in 0..RUNS {
        let start = Instant::now();
        let machine = read_capture(&std::fs::read(&file)?)?.machine;
        let report = black_box(report(&machine, &gpus(&machine)));
        times.push(start.elapsed());
        sizes = (machine.functions.len(), report.paths.len());
    }
    // The first also fills the tables that later runs find ready, as every real run must.
    let first = times[0];
    times.sort();
    println!("{} functions, {} paths", sizes.0, sizes.1);
    println!("first {first:.1?}, median {:.1?}, slowest {:.1?}", times[RUNS / 2], times[RUNS - 1]);
    Ok(())
}
