//! The real binary, as users and their programs meet it.

mod access;
mod console;
mod crashes;
mod demo;
mod doctor;
mod drivers;
mod files;
mod hosts;
mod http;
mod memory;
mod rehearsal;
mod rest;
mod storage;
mod tidy;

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
