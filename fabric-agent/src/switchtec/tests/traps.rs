//! What this protocol in particular can get wrong.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use laneyard_api::{Bar, ByteSize};
use tokio::sync::Notify;

use super::{PATIENCE, bind, context, meddled, port};
use crate::CommandError::{Refused, Unknown};
use crate::fake::{Board, Grant, Trick};
use crate::protocol::{Change, Holder, Protocol, Reading};
use crate::switchtec::Switchtec;
use crate::switchtec::codec::chip::Generation;
use crate::switchtec::codec::{database, fabric};
use crate::switchtec::ethernet::Ethernet;
use crate::switchtec::fake::{Firmware, Variant};

/// With the first GPU bound to the first host.
fn rack(variant: Variant) -> (Board, Arc<Firmware>) {
    let board = Board::default();
    board.state().grants.push(Grant::of(4, 0, 1));
    let firmware = Arc::new(Firmware::new(&board, variant));
    (board, firmware)
}

fn plain(firmware: &Arc<Firmware>) -> Switchtec {
    meddled(firmware, PATIENCE, |_, reply| Some(reply))
}

/// A driver in whose replies to a command some bytes are replaced, wherever they are found.
fn edited(firmware: &Arc<Firmware>, id: u8, old: &'static [u8], new: &'static [u8]) -> Switchtec {
    meddled(firmware, PATIENCE, move |request, mut reply| {
        let at = reply.windows(old.len()).position(|it| it == old);
        if let Some(at) = at.filter(|_| request[0] == id) {
            reply[at..at + new.len()].copy_from_slice(new);
        }
        Some(reply)
    })
}

async fn holder(driver: &Switchtec, name: &str) -> Holder {
    driver.read().await.unwrap().holder(&port(name)).unwrap().clone()
}

fn roles(reading: Reading) -> Vec<impl PartialEq + std::fmt::Debug> {
    reading.ports.into_iter().map(|(port, found)| (port, found.role)).collect()
}

#[tokio::test]
async fn a_reading_cut_short_at_any_point_does_not_wedge_the_next() {
    let (board, firmware) = rack(Variant::PaxPair);
    let expected = roles(plain(&firmware).read().await.unwrap());
    for restarts in [false, true] {
        for cut in 1.. {
            let (reached, mut count) = (Arc::new(Notify::new()), 0);
            let signal = Arc::clone(&reached);
            let driver = meddled(&firmware, PATIENCE, move |_, reply| {
                count += 1;
                if count == cut {
                    signal.notify_one();
                }
                (count != cut).then_some(reply)
            });
            tokio::select! {
                whole = driver.read() => {
                    assert!(whole.is_ok() && cut > 25, "{whole:?} after {cut} requests");
                    break;
                }
                () = reached.notified() => {}
            }
            let driver = if restarts { plain(&firmware) } else { driver };
            assert_eq!(roles(driver.read().await.unwrap()), expected, "cut at {cut}");
        }
    }
    assert!(board.state().writes.is_empty());
}

#[tokio::test]
async fn no_damaged_byte_makes_a_bound_port_free() {
    for (variant, name) in [(Variant::Psx, "sw0/4"), (Variant::PaxPair, "sw1/4")] {
        let (mut rng, mut errors) = (fastrand::Rng::with_seed(6), 0);
        for _ in 0..400 {
            let requests = if variant == Variant::Psx { 5 } else { 28 };
            let (target, at, flip) = (rng.usize(..requests), rng.usize(..208), rng.u8(1..));
            let mut count = 0;
            let driver = meddled(&rack(variant).1, PATIENCE, move |_, mut reply| {
                if count == target {
                    let at = at % reply.len();
                    reply[at] ^= flip;
                }
                count += 1;
                Some(reply)
            });
            match driver.read().await {
                Ok(seen) => {
                    let holder = seen.holder(&port(name));
                    assert_ne!(holder, Some(&Holder::Nobody), "reply {target}, byte {at}");
                }
                Err(_) => errors += 1,
            }
        }
        assert!(errors > 20, "only {errors} of the damaged readings failed");
    }
}

#[tokio::test]
async fn a_dump_that_goes_nowhere_or_is_huge_is_an_error() {
    for (input, output, complaint) in [
        (&[1, 0, 0, 0, 1][..], &[0xff; 4][..], "announces a dump"),
        (&[1, 0, 0, 0, 2], &[0, 0, 0, 0, 3, 0, 0, 0], "lacks its piece"),
        (&[1, 0, 0, 0, 2], &[0, 0, 0, 0, 2, 0, 0, 0], "smaller than its own header"),
        (&[3, 0], &[3, 0, 0, 0], "stops early"),
        (&[2], &[4], "has failed"),
    ] {
        let driver = meddled(&rack(Variant::Pax).1, PATIENCE, move |request, mut reply| {
            if matches!(request[0], 0x82 | 0x83) && request[4..].starts_with(input) {
                reply[4..4 + output.len()].copy_from_slice(output);
            }
            Some(reply)
        });
        let error = driver.read().await.unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}

#[tokio::test]
async fn a_partition_is_believed_only_if_both_commands_agree() {
    let (_, firmware) = rack(Variant::Pfx);
    let bound = Holder::Host { upstream: port("sw0/0"), place: Some(1) };
    for (entry, expected) in [
        (&[4, 2, 1, 0x11], bound),
        (&[4, 2, 1, 0x12], Holder::Unknown),
        (&[4, 2, 1, 0x00], Holder::Unknown),
        (&[4, 3, 1, 0x10], Holder::Unknown),
    ] {
        let driver = edited(&firmware, 0x0c, &[4, 2, 1, 0x10], entry);
        assert_eq!(holder(&driver, "sw0/4").await, expected, "{entry:?}");
    }
}

#[tokio::test]
async fn ports_that_do_not_fit_in_the_list_of_bindings_are_asked_for_singly() {
    let (_, firmware) = rack(Variant::Psx);
    let driver = edited(&firmware, 0x0c, &[6, 0, 0, 0], &[2]);
    assert_eq!(driver.read().await, plain(&firmware).read().await);
}

#[tokio::test]
async fn a_refusal_or_a_failure_to_bind_is_explained() {
    let (board, firmware) = rack(Variant::Pfx);
    let refusal = plain(&firmware).apply(&bind("sw0/5", "sw0/0", 9)).await;
    assert!(matches!(&refusal, Err(Refused(why)) if why.contains("no such logical port")));

    board.play(Some(Trick::ChangeNothing));
    let driver = edited(&firmware, 0x0c, &[5, 0xff, 0xff, 0], &[5, 0xff, 0xff, 1]);
    let failure = driver.apply(&bind("sw0/5", "sw0/0", 2)).await;
    assert_eq!(failure, Err(Refused("the switch tried, and failed".to_owned())));
}

#[tokio::test]
async fn a_logical_port_that_another_device_has_taken_is_left_alone() {
    for variant in [Variant::Pfx, Variant::Pax] {
        let (board, firmware) = rack(variant);
        let stale = Change::Unbind { port: port("sw0/5"), upstream: port("sw0/0"), place: Some(1) };
        assert!(matches!(plain(&firmware).apply(&stale).await, Err(Refused(_))));
        assert!(board.state().writes.is_empty());
    }
}

#[tokio::test]
async fn a_device_whose_functions_disagree_with_its_host_is_unknown() {
    let (_, firmware) = rack(Variant::Pax);
    // The second function of the GPU as its own record has it, and as the domain has it.
    let (own, domain) = (&[0x41, 0x18, 1, 0, 0, 0, 1, 0, 0, 1], &[1, 1, 0x41, 0x18]);
    for driver in [
        edited(&firmware, 0x83, own, &[0x41, 0x18, 1, 0, 0, 0, 1, 0, 1, 1]),
        edited(&firmware, 0x83, own, &[0x41, 0x18, 1, 0, 0, 0, 0]),
        edited(&firmware, 0x83, domain, &[1, 0]),
    ] {
        assert_eq!(holder(&driver, "sw0/4").await, Holder::Unknown);
        assert_eq!(holder(&driver, "sw0/5").await, Holder::Nobody);
    }
}

#[tokio::test]
async fn a_bound_device_that_is_pulled_or_out_of_reach_is_not_called_free() {
    let (board, firmware) = rack(Variant::PaxPair);
    let cut_off = edited(&firmware, 0x83, &[1, 0, 0, 0, 2, 2, 0, 0], &[1, 2]);
    let error = cut_off.read().await.unwrap_err();
    assert_eq!(error, "sw0/0 has function 0x1940 of a chip out of reach");

    board.state().cards.remove(&4);
    assert_eq!(holder(&plain(&firmware), "sw1/4").await, Holder::Unknown);
    board.state().grants.clear();
    assert_eq!(holder(&plain(&firmware), "sw1/4").await, Holder::Nobody);
}

#[tokio::test]
async fn a_reading_during_which_an_event_arrives_is_made_again() {
    let (_, firmware) = rack(Variant::Pax);
    let (other, dumps) = (Arc::clone(&firmware), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&dumps);
    let driver = meddled(&firmware, PATIENCE, move |request, reply| {
        if request == [0x83, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0] && count.fetch_add(1, SeqCst) == 0 {
            other.answer(&[0x84, 0, 0, 0, 2, 0, 0, 1, 0, 0, 0, 0], 1);
        }
        Some(reply)
    });
    assert_eq!(holder(&driver, "sw0/4").await, Holder::Nobody);
    assert_eq!(dumps.load(SeqCst), 2);
}

#[tokio::test]
async fn a_change_that_never_shows_is_reported_with_the_latest_events() {
    let (board, firmware) = rack(Variant::Pax);
    plain(&firmware).apply(&bind("sw0/6", "sw0/1", 3)).await.unwrap();
    board.play(Some(Trick::ChangeNothing));
    let driver = meddled(&firmware, Duration::from_millis(20), |_, reply| Some(reply));
    let result = driver.apply(&bind("sw0/5", "sw0/0", 2)).await;
    let told = "its latest events: function 0x1860 bound to port 3 of sw0/1";
    assert!(matches!(&result, Err(Unknown(why)) if why.ends_with(told)), "{result:?}");
}

#[tokio::test]
async fn a_chip_that_cannot_be_driven_is_named() {
    let (_, firmware) = rack(Variant::Psx);
    let gen6 = edited(&firmware, 0x01, &[0x00, 0x51], &[0x48, 0x60]).read().await.unwrap_err();
    assert!(gen6.contains("device 0x6048"), "{gen6}");
    let loader = edited(&firmware, 0x00, &[3, 0x10], &[2]).read().await.unwrap_err();
    assert!(loader.contains("boot loader 2"), "{loader}");
}

#[tokio::test]
async fn gauges_that_fail_cost_only_their_own_figures() {
    let driver = meddled(&rack(Variant::Psx).1, PATIENCE, |request, reply| {
        Some(if request[0] == 0x07 { vec![0; 6] } else { reply })
    });
    let reading = driver.read().await.unwrap();
    assert_eq!(reading.ports[&port("sw0/4")].telemetry.errors, None);
    assert_eq!(reading.switches.values().next().unwrap().celsius, Some(61));
}

#[tokio::test]
async fn a_server_that_is_no_switch_or_is_in_use_is_sent_no_command() {
    for (greeting, complaint) in [
        (b"SSH-2.0-OpenSSH\n", "not in Switchtec's protocol"),
        (b"mlss\x01\0\x03\xb1\0\0\0\0\0\x02\0\0", "rejects this instance"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let backend = Ethernet::new(listener.local_addr().unwrap().to_string(), 1);
        let server = std::thread::spawn(move || {
            let (mut stream, mut heard) = (listener.accept().unwrap().0, Vec::new());
            stream.write_all(greeting).unwrap();
            stream.read_to_end(&mut heard).map(|_| heard).unwrap()
        });
        let driver = Switchtec::new(Box::new(backend), Vec::new(), &context(PATIENCE));
        let result = driver.apply(&bind("sw0/4", "sw0/0", 1)).await;
        assert!(matches!(&result, Err(Refused(why)) if why.contains(complaint)), "{result:?}");
        assert_eq!(server.join().unwrap(), b"mlss\x01\0\x01\xb1\x01\x01\0\0\0\0\0\0");
    }
}

#[test]
fn a_topology_is_read_whatever_the_size_of_its_header() {
    // With this many ports, the routes that precede the map could pass for one.
    let numbers: Vec<u8> = (0..1).chain(8..48).collect();
    for (header_bytes, padding) in [(52, 0), (56, 0), (60, 0), (64, 4)] {
        let mut dump = vec![2];
        dump.resize(header_bytes - 24 - padding, 0);
        dump.extend([vec![0xff; 16], vec![0; padding]].concat());
        dump.extend(numbers.iter().map(|it| 1 << it).sum::<u64>().to_le_bytes());
        for number in &numbers {
            dump.extend([&[*number, 2][..], &[0; 22], &[2, 1, 5, 4, 3, 1, 0, 0]].concat());
        }
        let found = fabric::topology(&dump).unwrap();
        assert_eq!((found.chip, found.ports[40].0.trained), (2, Some((1, 4))));
        assert_eq!(Vec::from_iter(found.ports.iter().map(|(link, _)| link.port)), numbers);
    }
    let request = fabric::topology_piece(Generation::Five, 1000).request;
    assert_eq!(request.bytes(2), [0x82, 0, 8, 0, 5, 0, 0xe8, 3]);
}

#[test]
fn devices_behind_a_switch_are_read_with_their_memory_bars() {
    let device = |pdfid: u8| {
        let identity = [0, 0, pdfid, 0x18, 1, 0, 0, 0, 0, 0, 0, 0, 0xde, 0x10, 0x31, 0x23];
        // 16 MiB, 128 GiB that is prefetchable, and a range of I/O ports.
        let bars = [0, 24, 0xc, 37, 0, 0, 1, 7, 0, 0, 0, 0];
        [&[1, 0, 0, 0, 11, 0, 0, 0][..], &identity, &[0, 0, 0, 0, 0, 2, 3, 3], &bars].concat()
    };
    let heads = [[5, 0, 0, 0], [38, 0, 0, 0], [0; 4], [1, 9, 2, 0], [35, 0, 0, 0], [1, 0, 0, 0]];
    let dump = [heads.as_flattened(), &[0; 4 + 36], &device(1), &device(2)].concat();
    let [bay] = &database::bays(&dump).unwrap()[..] else { panic!("not one port") };
    let pdfids: Vec<_> = bay.devices.iter().map(|it| it[0].pdfid).collect();
    assert_eq!((bay.port, pdfids), (9, vec![0x1801, 0x1802]));
    let bar = |exponent: u8, prefetchable| Bar { size: ByteSize(1 << exponent), prefetchable };
    assert_eq!(bay.devices[0][0].bars, [bar(24, false), bar(37, true)]);
    assert_eq!(bay.devices[0][0].class, 0x03_02_00);
}
