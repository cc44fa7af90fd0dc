mod device;
mod drivers;
mod traps;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use laneyard_api::agent::Binding;
use laneyard_api::{Port, Telemetry, document};
use tempfile::TempDir;

use super::Switchtec;
use super::codec::Request;
use super::fake::{self, Firmware, Variant};
use super::session::Backend;
use crate::conformance::{self, Bench, Wired};
use crate::fake::{Board, Grant};
use crate::protocol::Change;
use crate::{Command, Context, Driver, Fabric};

const PATIENCE: Duration = Duration::from_secs(20);

fn port(text: &str) -> Port {
    text.parse().unwrap()
}

fn context(patience: Duration) -> Context {
    Context { tape: Arc::default(), state_dir: None, patience }
}

fn bind(device: &str, host: &str, place: u16) -> Change {
    Change::Bind { port: port(device), upstream: port(host), place: Some(place) }
}

fn wired(variant: Variant) -> (Wired, TempDir) {
    let (board, folder) = (Board::default(), tempfile::tempdir().unwrap());
    let config = fake::start(&board, folder.path(), variant).unwrap();
    (Wired { board, config, state_dir: folder.path().to_owned() }, folder)
}

/// A back end that answers from a function of the request and its bytes. `None` never answers.
struct Scripted<F>(F);

impl<F: FnMut(&Request, u8) -> Option<Vec<u8>> + Send> Backend for Scripted<F> {
    fn prepare(&mut self) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn exchange<'a>(
        &'a mut self,
        request: &'a Request,
        chip: u8,
    ) -> BoxFuture<'a, io::Result<Vec<u8>>> {
        Box::pin(async move {
            match self.0(request, chip) {
                Some(reply) => Ok(reply),
                None => std::future::pending().await,
            }
        })
    }
}

/// A driver whose replies pass through `meddle`, which is given the request's bytes too.
fn meddled(
    firmware: &Arc<Firmware>,
    patience: Duration,
    mut meddle: impl FnMut(&[u8], Vec<u8>) -> Option<Vec<u8>> + Send + 'static,
) -> Switchtec {
    let firmware = Arc::clone(firmware);
    let script = move |request: &Request, chip| {
        let bytes = request.bytes(chip);
        let reply = match request {
            Request::Register(_) => firmware.register(&bytes),
            _ => firmware.answer(&bytes, request.output_bytes().into())?,
        };
        meddle(&bytes, reply)
    };
    Switchtec::new(Box::new(Scripted(script)), vec![7], &context(patience))
}

async fn conforms(variant: Variant) {
    let (wired, _folder) = wired(variant);
    assert_eq!(conformance::check(&wired).await, 1);
    wired.check_replay().await;
}

#[tokio::test]
async fn a_pfx_conforms() {
    conforms(Variant::Pfx).await;
}

#[tokio::test]
async fn a_psx_conforms() {
    conforms(Variant::Psx).await;
}

#[tokio::test]
async fn a_pax_conforms() {
    conforms(Variant::Pax).await;
}

#[tokio::test]
async fn a_pair_of_pax_chips_conforms() {
    conforms(Variant::PaxPair).await;
}

#[tokio::test]
async fn every_card_is_listed_and_can_be_bound_to_the_second_host() {
    for variant in Variant::ALL {
        let (wired, _folder) = wired(variant);
        let driver = wired.start(PATIENCE);
        let inventory = driver.observe().await.unwrap().inventory;
        let ids: Vec<Vec<_>> = (inventory.slots())
            .map(|(_, slot)| slot.endpoints.iter().map(|it| it.pci_id.to_string()).collect())
            .collect();
        assert_eq!(ids, [vec!["10de:2331"], vec!["10de:2331"], vec!["144d:a826"], vec![]]);

        let upstream = &inventory.adapters[1].port;
        for (slot, (_, found)) in (1..=3).zip(inventory.slots()) {
            let command = Command::Bind { upstream: upstream.clone(), slot: Some(slot) };
            driver.issue(&found.port, &command).await.unwrap();
        }
        let expected = [Grant::of(4, 1, 1), Grant::of(5, 1, 2), Grant::of(6, 1, 3)];
        assert_eq!(wired.board.state().grants, expected, "{variant:?}");
        let bindings = driver.observe().await.unwrap().bindings;
        assert!(bindings.values().all(|it| matches!(it, Binding::Bound { .. })));
        assert_eq!((bindings.len(), wired.writes()), (3, 3));
    }
}

#[tokio::test]
async fn links_firmware_heat_and_errors_are_reported() {
    let expected = [
        (Variant::Pfx, "sw0", 3, None),
        (Variant::Psx, "sw0", 5, Some(61)),
        (Variant::Pax, "sw0", 4, Some(61)),
        (Variant::PaxPair, "sw1", 5, Some(61)),
    ];
    for (variant, chip, generation, celsius) in expected {
        let (wired, _folder) = wired(variant);
        wired.board.state().grants.push(Grant::of(4, 0, 1));
        let seen = wired.start(PATIENCE).observe().await.unwrap();
        let (firmware, blank) = (Some("3.90 B05B".to_owned()), Telemetry::default());
        assert_eq!(seen.telemetry[chip], Telemetry { firmware, celsius, ..blank.clone() });
        let down = Telemetry { max_lanes: Some(16), ..blank };
        assert_eq!(seen.telemetry[&format!("{chip}/7")], down);
        // Neither the counter of traffic nor the one for two ports counts.
        let (lanes, generation, errors) = (Some(16), Some(generation), Some(7));
        let up = Telemetry { lanes, generation, errors, ..down };
        assert_eq!(seen.telemetry[&format!("{chip}/4")], up);
        assert_eq!(seen.telemetry[&format!("{chip}/5")].errors, None);

        let links = seen.inventory.links.iter().map(|it| format!("{} {}", it.from, it.to));
        let cable = (variant == Variant::PaxPair).then_some("sw0/16 sw1/16");
        assert_eq!(links.collect::<Vec<_>>(), Vec::from_iter(cable));
        assert_eq!(wired.writes(), 0);
    }
}

#[test]
fn a_wrong_configuration_is_refused() {
    let read = |section| document::read::<Fabric>(format!("switchtec: {section}").as_bytes());
    for section in ["{device: /dev/switchtec0}", "{address: '[::1]:9', instance: 1}"] {
        read(section).unwrap();
    }
    let plain = format!("{:?}", read("{address: pax.example}").unwrap());
    assert!(plain.contains("pax.example:54545"), "{plain}");
    for (section, complaint) in [
        ("{}", "either `device` or `address`"),
        ("{device: /dev/switchtec0, address: pax.example}", "either `device` or `address`"),
        ("{device: switchtec0}", "a whole path"),
        ("{device: /dev/switchtec0, instance: 0}", "goes with `address`"),
        ("{address: 'http://pax.example'}", "HOST:PORT"),
        ("{address: 'pax.example:99999'}", "HOST:PORT"),
        ("{address: ''}", "HOST:PORT"),
        ("{address: pax.example, instance: 2}", "from 0 to 1"),
        ("{address: pax.example, empty_ports: [60]}", "from 0 to 59"),
    ] {
        let error = read(section).unwrap_err().to_string();
        assert!(error.contains(complaint), "{section}: {error}");
    }
}

#[test]
fn no_decoder_panics_on_noise() {
    let mut rng = fastrand::Rng::with_seed(6);
    for _ in 0..3000 {
        // Mostly small numbers, which get past the checks on sizes.
        let most = [1, 3, 16, 255][rng.usize(..4)];
        let byte = |rng: &mut fastrand::Rng| if rng.bool() { 0 } else { rng.u8(..=most) };
        super::fuzz(&(0..rng.usize(..400)).map(|_| byte(&mut rng)).collect::<Vec<_>>());
    }
}
