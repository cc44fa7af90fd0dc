//! Serves one driver's fake on loopback until it is stopped, and prints a configuration for it.

use std::process::ExitCode;

use laneyard_fabric_agent::fake::Board;
use laneyard_fabric_agent::{cxl, liqid, redfish, switchtec};

fn main() -> std::io::Result<ExitCode> {
    let (board, folder) = (Board::default(), tempfile::tempdir()?);
    let at = folder.path();
    let config = match std::env::args().nth(1).as_deref() {
        Some("cxl") => cxl::fake::start(&board, at, cxl::fake::Variant::Mailbox),
        Some("pfx") => switchtec::fake::start(&board, at, switchtec::fake::Variant::Pfx),
        Some("pax") => switchtec::fake::start(&board, at, switchtec::fake::Variant::PaxPair),
        Some("redfish") => redfish::fake::start(&board, at, redfish::fake::Variant::Standard),
        Some("liqid") => liqid::fake::start(&board, at, liqid::fake::Variant::Established),
        _ => {
            eprintln!("usage: fake cxl|pfx|pax|redfish|liqid");
            return Ok(ExitCode::from(2));
        }
    };
    println!("{}", config?);
    loop {
        std::thread::park();
    }
}
