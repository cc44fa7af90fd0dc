//! The real binary, as users and their programs meet it.

mod access;
mod backup;
mod console;
mod crashes;
mod demo;
mod disk;
mod doctor;
mod drivers;
mod files;
mod hosts;
mod http;
mod memory;
mod postgres;
mod rehearsal;
mod rest;
mod rig;
mod roles;
mod seaweed;
mod sources;
mod storage;
mod tidy;
mod upgrades;
mod watching;

use laneyard_lab::{Process, Site};

fn site() -> Site {
    Site::new(env!("CARGO_BIN_EXE_laneyard"))
}

fn start_demo(site: &Site, flags: &str) -> (Process, http::Http) {
    let (process, greeting) = site.serve("demo", &format!("demo --listen 127.0.0.1:0 {flags}"));
    let text = |key: &str| greeting[key].as_str().unwrap().to_owned();
    (
        process,
        http::Http::new(
            &text("url"),
            &text("token"),
            &laneyard_client::tls::Trust::Authorities(Vec::new()),
        ),
    )
}

#[test]
#[ignore = "a benchmark; see docs/performance.md"]
fn failover_benchmark() {
    let mut outages = postgres::time_failovers(11);
    outages.sort();
    println!(
        "From the leader's death to a write: median {:.2?}, longest {:.2?}",
        outages[5], outages[10]
    );
    assert!(outages[10].as_secs() < 5);
}
