//! The driver against its fake: the suite that every driver passes, and this protocol's traps.

mod memory;
mod transports;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use laneyard_api::agent::Binding;
use laneyard_api::{Partitioning, Port, document};
use tempfile::TempDir;

use super::bindings::{Bindings, Seat};
use super::codec::message::Response;
use super::fake::{self, Variant};
use super::fuzz::{fuzz_frames, fuzz_messages};
use crate::conformance::{self, Wired};
use crate::fake::{Board, Grant, Order, Trick};
use crate::protocol::{Change, Holder, Protocol};
use crate::{AnyDriver, Command, CommandError, Driver, Fabric};

const PATIENCE: Duration = Duration::from_secs(20);
const SLD: u8 = 7;
const MLD: u8 = 8;
const DCD: u8 = 9;

/// The usual board, with a memory device that is bound whole.
fn board() -> Board {
    let board = Board::default();
    let mut card = board.state().cards[&MLD].clone();
    (card.memory, card.serial) = (Some(Partitioning::Whole), "0x5e07".to_owned());
    board.state().cards.insert(SLD, card);
    board
}

fn wired(variant: Variant) -> (Wired, TempDir) {
    let (board, folder) = (board(), tempfile::tempdir().unwrap());
    let config = fake::start(&board, folder.path(), variant).unwrap();
    (Wired { board, config, state_dir: folder.path().to_owned() }, folder)
}

fn driver(wired: &Wired) -> AnyDriver {
    wired.driver(Arc::default(), PATIENCE)
}

fn port(number: u8) -> Port {
    format!("cxl/{number}").parse().unwrap()
}

async fn conforms(variant: Variant, subjects: usize) {
    let (wired, _folder) = wired(variant);
    wired.check_replay().await;
    assert_eq!(conformance::check(&wired).await, subjects);
}

#[tokio::test]
async fn a_mailbox_conforms() {
    conforms(Variant::Mailbox, 4).await;
}

#[tokio::test]
async fn cse_conforms() {
    conforms(Variant::Cse, 3).await;
}

#[tokio::test]
async fn opencis_conforms() {
    conforms(Variant::Opencis, 3).await;
}

#[tokio::test]
async fn a_reading_gives_what_the_hardware_says_and_no_more() {
    let (wired, _folder) = wired(Variant::Mailbox);
    let seen = driver(&wired).observe().await.unwrap();
    let told = |name: &str| {
        let it = &seen.telemetry[name];
        (it.lanes, it.generation, it.firmware.as_deref(), it.celsius)
    };
    assert_eq!(told("cxl"), (None, None, Some("switch 2.1"), None));
    assert_eq!(told("cxl/4"), (Some(16), Some(5), None, None));
    assert_eq!(told("cxl/8"), (Some(16), Some(5), Some("memory 7"), Some(41)));
    assert_eq!(told("cxl/10"), (None, None, None, None));
    let endpoints = seen.inventory.slots().flat_map(|(_, it)| &it.endpoints);
    let serials: Vec<_> = endpoints.map(|it| it.serial.as_deref()).collect();
    assert_eq!(serials, [None, None, None, Some("0x5e07"), Some("0x5e08"), Some("0x5e09")]);
    let declared = seen.inventory.capabilities;
    assert!(declared.memory && !declared.sharing && !declared.serials);
    assert_eq!(wired.board.state().writes, [""; 0]);
}

#[tokio::test]
async fn a_bind_that_fails_in_the_background_is_refused() {
    let (wired, _folder) = wired(Variant::Opencis);
    let address = wired.config.split('"').nth(1).unwrap().parse().unwrap();
    let link = transports::link(super::transport::opencis::Opencis::new(address));
    let stale = Bindings::read(&link).await.unwrap();
    wired.board.submit(Order::Give(Grant::of(4, 1, 1)));
    let result = stale.bind(&link, Seat { port: 4, ld: None, upstream: 0, vppb: 1 }).await;
    let why = "the switch answered Bind vPPB with: invalid input (code 0x2)";
    assert_eq!(result, Err(CommandError::Refused(why.to_owned())));
}

#[tokio::test]
async fn a_change_that_names_no_port_puts_in_doubt_all_that_it_may_be_for() {
    let (wired, _folder) = wired(Variant::Mailbox);
    let (board, driver) = (&wired.board, driver(&wired));
    let unknown = async || {
        let bindings = driver.observe().await.unwrap().bindings.into_iter();
        bindings.filter(|it| it.1 == Binding::Unknown).map(|it| it.0.number).collect::<Vec<_>>()
    };
    board.submit(Order::Give(Grant::of(4, 0, 1)));
    board.play(Some(Trick::Slow));
    board.submit(Order::Give(Grant::of(5, 0, 2)));
    assert_eq!(unknown().await, [5]);

    board.play(Some(Trick::Slow));
    board.submit(Order::Give(Grant { span: Some(memory::chunk(1)), ..Grant::of(MLD, 0, 4) }));
    let doubted = unknown().await;
    assert!(doubted.contains(&8) && !doubted.contains(&4) && !doubted.contains(&5), "{doubted:?}");
}

#[tokio::test]
async fn the_seat_of_dynamic_capacity_is_never_chosen_for_a_device() {
    let (mut wired, _folder) = wired(Variant::Mailbox);
    wired.config = wired.config.replace("slots: {1: 1, 2: 2, 3: 3}, ", "");
    let bind = Command::Bind { upstream: port(0), slot: None };
    assert_eq!(driver(&wired).issue(&port(4), &bind).await, Ok(()));
    assert_eq!(wired.board.state().grants, [Grant::of(4, 0, 1)]);
}

#[tokio::test]
async fn a_binding_on_a_later_page_of_virtual_ports_is_found() {
    let cxl = memory::altered(&board(), |call, reply| {
        if let (0x5200, &[first, limit, 1, 1]) = (call.opcode, call.payload.as_slice()) {
            let places = (first..60).take(limit.into());
            let list = places.flat_map(|it| if it == 58 { [2, 4, 0xff, 0] } else { [0; 4] });
            reply.payload.splice(7.., [60].into_iter().chain(list));
        }
    });
    let holder = Holder::Host { upstream: port(1), place: Some(58) };
    assert_eq!(cxl.read().await.unwrap().holder(&port(4)), Some(&holder));
}

#[tokio::test]
async fn with_no_background_status_a_bind_ends_when_its_virtual_port_says_so() {
    let (board, looks) = (board(), AtomicUsize::new(0));
    let watched = board.clone();
    let cxl = memory::altered(&board, move |call, reply| match call.opcode {
        0x0002 => *reply = Response::UNSUPPORTED,
        0x5100 if watched.is_busy() && looks.fetch_add(1, Ordering::Relaxed) == 2 => {
            watched.play(None);
        }
        _ => {}
    });
    board.play(Some(Trick::Slow));
    let bind = Change::Bind { port: port(4), upstream: port(0), place: Some(1) };
    assert_eq!(cxl.apply(&bind).await, Ok(()));
    assert_eq!(board.state().grants, [Grant::of(4, 0, 1)]);
}

#[test]
fn a_wrong_configuration_is_refused_with_its_cause() {
    let read = |section| document::read::<Fabric>(format!("cxl: {{{section}}}").as_bytes());
    for (section, cause) in [
        ("switch: tor", "exactly one of `mctp`"),
        ("mctp: {eid: 8}, ioctl: mailbox", "exactly one of `mctp`"),
        ("mctp: {eid: 255}", "from 8 to 254"),
        ("registers: {file: bar, offset: 4}", "no multiple of 8"),
        ("ioctl: mailbox, memory_sizes: {3: 300MiB}", "port 3 has 314572800 bytes"),
        ("ioctl: mailbox, force_after: 2h", "1h at most"),
        ("ioctl: mailbox, removal: gentle", "gentle"),
    ] {
        let error = read(section).unwrap_err().to_string();
        assert!(error.contains(cause), "{section}: {error}");
    }
    read("switch: tor, mctp: {network: 1, eid: 8}, removal: managed, force_after: 5m").unwrap();
}

#[test]
fn decoders_survive_noise() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        // Small numbers get past the checks of counts and ids, which pure noise seldom does.
        let rarity = random.u8(1..40);
        let byte = |random: &mut fastrand::Rng| match random.u8(..rarity) {
            0 => random.u8(..),
            1..4 => random.u8(..4),
            _ => 0,
        };
        let data: Vec<_> = (0..random.usize(..400)).map(|_| byte(&mut random)).collect();
        fuzz_messages(&data);
        fuzz_frames(&data);
    }
}
