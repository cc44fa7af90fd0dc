//! Hosts' power.

use laneyard_api::{Power, document};
use serde_json::json;

use super::*;
use crate::redfish::bmc::Bmc;
use crate::redfish::fake::FakeBmc;
use crate::redfish::fake::front::Manners;

fn open(config: &str) -> Bmc {
    Bmc::open(&document::read(config.as_bytes()).unwrap(), &context()).unwrap()
}

/// A BMC whose pages have been edited, with the board that notes its writes.
fn edited(folder: &TempDir, settings: &str, edit: impl FnOnce(&mut Pages)) -> (Bmc, Board) {
    let mut pages = Pages::clone(&FakeBmc::start(folder.path()).unwrap().0.front().backend.pages());
    edit(&mut pages);
    let board = Board::default();
    let served = Served::start(Arc::new(pages), Manners::default(), &board, folder.path()).unwrap();
    (open(&format!("{{{settings}{}}}", served.access)), board)
}

#[tokio::test]
async fn it_switches_gracefully_and_only_when_needed() {
    let folder = tempfile::tempdir().unwrap();
    let fake = FakeBmc::start(folder.path()).unwrap();
    let bmc = open(&fake.config());
    for on in [true, false, false, true] {
        bmc.switch(on).await.unwrap();
        assert_eq!(
            (bmc.read().await, fake.is_on()),
            (Ok(if on { Power::On } else { Power::Off }), on)
        );
    }
    assert_eq!(fake.resets(), ["GracefulShutdown", "On"]);
    fake.set_power(false);
    assert_eq!(bmc.read().await, Ok(Power::Off));
    bmc.close().await;
    let front = fake.0.front();
    assert_eq!((front.logins, front.sessions.len()), (1, 0));
}

#[tokio::test]
async fn only_off_is_off() {
    let folder = tempfile::tempdir().unwrap();
    for state in [json!("PoweringOff"), json!("Paused"), json!(false), Value::Null] {
        let (bmc, _) = edited(&folder, "", |pages| page(pages, "/Systems/1")["PowerState"] = state);
        assert_eq!(bmc.read().await, Ok(Power::Unknown));
    }
}

#[tokio::test]
async fn it_does_not_fall_back_on_cutting_the_power() {
    let folder = tempfile::tempdir().unwrap();
    let (bmc, board) = edited(&folder, "", |pages| {
        let action = &mut page(pages, "/Systems/1")["Actions"]["#ComputerSystem.Reset"];
        action["ResetType@Redfish.AllowableValues"] = json!(["On", "ForceOff"]);
    });
    assert_refused(bmc.switch(false).await, "GracefulShutdown");
    assert_eq!(board.state().writes, [""; 0]);
}

#[tokio::test]
async fn one_of_several_systems_must_be_named() {
    let folder = tempfile::tempdir().unwrap();
    let second = |pages: &mut Pages| {
        pages.add("/Systems/2", "ComputerSystem.v1_20_0", json!({"PowerState": "Off"}))
    };
    let (bmc, _) = edited(&folder, "", second);
    assert_refused(bmc.switch(false).await, "set `system` to one of 1, 2");
    assert_eq!(edited(&folder, "system: 2, ", second).0.read().await, Ok(Power::Off));
    let why = edited(&folder, "system: 3, ", second).0.read().await.unwrap_err();
    assert!(why.contains("no system 3"), "{why}");
}
