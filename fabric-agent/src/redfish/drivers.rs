//! Checks against DMTF's mockups and its service validator.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use laneyard_api::agent::Sharing;
use laneyard_api::{Power, document};

use super::Config;
use super::bmc::Bmc;
use super::fake::front::{Manners, PASSWORD, Served};
use super::fake::pages::Pages;
use super::fake::{FakeBmc, Variant};
use super::tests::{Rig, context};
use crate::fake::Board;
use crate::protocol::{Holder, Role};

fn need(variable: &str, within: &str) -> PathBuf {
    let folder = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
    let path = Path::new(&folder).join(within);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

fn load(pages: &mut Pages, folder: &Path, path: &str) {
    for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        match entry.file_name().to_str().unwrap() {
            "index.json" => {
                let page = serde_json::from_slice(&std::fs::read(entry.path()).unwrap());
                pages.0.insert(path.to_owned(), page.unwrap());
            }
            name if entry.path().is_dir() => load(pages, &entry.path(), &format!("{path}/{name}")),
            _ => {}
        }
    }
}

/// Serves one, and gives the keys that reach it.
fn mockup(name: &str, board: &Board, folder: &Path) -> String {
    let mut pages = Pages::default();
    load(&mut pages, &need("LANEYARD_TEST_DATA", &format!("redfish/mockups/{name}")), "");
    Served::start(Arc::new(pages), Manners::default(), board, folder).unwrap().access
}

/// A line for each port, and then for each chunk.
async fn listing(name: &str) -> Vec<String> {
    let (board, folder) = (Board::default(), tempfile::tempdir().unwrap());
    let config = format!("{{{}}}", mockup(name, &board, folder.path()));
    let config: Config = document::read(config.as_bytes()).unwrap();
    let reading = config.open(&context()).unwrap().read().await.unwrap();
    assert_eq!(board.state().writes, [""; 0]);
    let ports = reading.ports.iter().map(|(port, found)| {
        let what = match &found.role {
            Role::Host { .. } => "host".to_owned(),
            Role::Fabric { peer } => format!("cabled to {}", peer.as_ref().unwrap()),
            Role::Device { endpoints, holder } => {
                let [it] = &endpoints[..] else { panic!("{port} has {endpoints:?}") };
                let state = match (holder, it.size_bytes) {
                    (Holder::Host { upstream, .. }, None) => format!("bound to {upstream}"),
                    (Holder::Nobody, Some(size)) => {
                        format!("{size} {}", it.serial.as_ref().unwrap())
                    }
                    other => format!("{other:?}"),
                };
                format!("{} {:06x} {state}", it.pci_id, it.class)
            }
        };
        format!("{port} {}: {what}", found.label.as_ref().unwrap())
    });
    ports.chain(reading.loans.iter().map(|(loan, _)| loan.to_string())).collect()
}

#[tokio::test]
#[ignore = "run by scripts/lab drivers"]
async fn it_lists_the_cxl_mockup() {
    let expected = [
        // U3 has a file, but is in no collection.
        "cxl/1 U1: host",
        "cxl/2 U2: host",
        "cxl/10 D1: abcd:abcd 0b4000 bound to cxl/1",
        "cxl/11 D2: abcd:abcd 120000 bound to cxl/1",
        // Domains of 16 and 256 GiB.
        "cxl/12 D3: abcd:abcd 050210 272 GiB 0x4c1d96fffeddd835",
        "cxl/13 D4: abcd:abcd 050210 16 GiB 0x4c1d96fffeddd835",
        "16 GiB at 0 of port cxl/12 to cxl/1",
        // Its connection is in no collection, and its host on no port.
        "4 GiB at 17 GiB of port cxl/12 to cxl/12",
        // It has no connection.
        "16 GiB at 0 of port cxl/13 to cxl/13",
    ];
    assert_eq!(listing("public-cxl").await, expected);
}

#[tokio::test]
#[ignore = "run by scripts/lab drivers"]
async fn it_lists_the_mockup_with_two_switches() {
    let expected = [
        "cxl1/0 U1: host",
        "cxl1/1 U2: host",
        "cxl1/2 U3: host",
        "cxl1/8 D1: abcd:abcd 0b4000 bound to cxl1/0",
        "cxl1/9 D2: abcd:abcd 120000 bound to cxl1/1",
        "cxl1/10 D3: abcd:abcd 050210 256 GiB 0x4c1d96fffeddd835",
        "cxl1/16 F1: cabled to cxl2/16",
        "cxl2/0 U1: host",
        "cxl2/8 D1: abcd:abcd 050210 512 GiB 0x4c1d96fffeddd835",
        "cxl2/16 F1: cabled to cxl1/16",
        "4 GiB at 1 GiB of port cxl1/10 to cxl1/0",
        "4 GiB at 1 GiB of port cxl2/8 to cxl2/0",
        "4 GiB at 257 GiB of port cxl2/8 to cxl2/0",
    ];
    assert_eq!(listing("public-cxl-multiswitch").await, expected);
}

#[tokio::test]
#[ignore = "run by scripts/lab drivers"]
async fn the_bmc_client_reads_and_resets_a_mockups_system() {
    let (board, folder) = (Board::default(), tempfile::tempdir().unwrap());
    let open = |name, settings| {
        let config = format!("{{{settings}{}}}", mockup(name, &board, folder.path()));
        Bmc::open(&document::read(config.as_bytes()).unwrap(), &context()).unwrap()
    };
    assert_eq!(open("public-cxl", "").read().await, Ok(Power::On));
    assert!(open("public-composability", "").read().await.unwrap_err().contains("set `system`"));
    open("public-composability", "system: ComposedSystem, ").switch(false).await.unwrap();
    assert_eq!(board.state().writes, ["POST /Systems/ComposedSystem/Actions/ComputerSystem.Reset"]);
}

/// It must pass, having visited all these.
fn validate(access: &str, visited: &[&str]) {
    let logs = tempfile::tempdir().unwrap();
    let output =
        std::process::Command::new(need("LANEYARD_LAB", "redfish/bin/rf_service_validator"))
            .args(["-r", access.split('"').nth(1).unwrap(), "-u", "operator", "-p", PASSWORD])
            .args(["--authtype", "Session", "--skipschema", "--schema_directory"])
            .arg(need("LANEYARD_TEST_DATA", "redfish/csdl"))
            .arg("--logdir")
            .arg(logs.path())
            .current_dir(logs.path())
            .env("no_proxy", "*")
            .output()
            .unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    println!("{said}");
    assert!(output.status.success(), "the validator found faults");
    for path in visited {
        assert!(said.contains(path), "the validator did not visit {path}");
    }
}

#[tokio::test]
#[ignore = "run by scripts/lab drivers"]
async fn the_fakes_pass_the_service_validator() {
    for variant in Variant::ALL {
        let rig = Rig::new(variant);
        let (mut loan, mut visited) =
            (rig.loan(1..2, 0, 1), vec!["/MemoryChunks/1", "/Connections/2"]);
        if variant == Variant::Standard {
            loan.access = Sharing::ReadOnly;
        }
        rig.lend(&loan).await.unwrap();
        if variant != Variant::Seagate {
            rig.bind(4, 0).await.unwrap();
            visited.push("/Zones/3");
        }
        validate(&rig.served.access, &visited);
    }
    let folder = tempfile::tempdir().unwrap();
    validate(&FakeBmc::start(folder.path()).unwrap().config(), &["/Systems/1"]);
}
