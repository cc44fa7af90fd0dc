//! The codec against a recording of the vendor's `switchtec` tool: the bytes that it sent, and what
//! it printed of the replies that a mock gave it.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::Deserialize;

use super::{PATIENCE, Scripted, context};
use crate::switchtec::codec::chip::{self, Berth, Family, Generation, Link, Model};
use crate::switchtec::codec::database::{self, Bay, Domain, Subject};
use crate::switchtec::codec::fabric::{self, Purpose};
use crate::switchtec::codec::partition::{self, Progress};
use crate::switchtec::codec::{Call, LOCAL, Request, Spot, frame};
use crate::switchtec::identify;
use crate::switchtec::session::Session;

/// Of the header. The tool leaves them uninitialised.
const RESERVED: [usize; 5] = [5, 8, 9, 14, 15];

#[derive(Deserialize)]
struct Vectors {
    runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    cli: String,
    stdout: String,
    exchanges: VecDeque<Recorded>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Recorded {
    /// Its bytes were not recorded, nor its reply.
    Register { gas_read: String, bytes: u16 },
    Command {
        eth_header_hex: String,
        command_word: String,
        input_hex: String,
        input_bytes_on_wire: Option<usize>,
        expected_output_bytes: usize,
        mock_output_hex_trailing_zeros_cut: String,
    },
}

fn number(text: &str) -> u32 {
    u32::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

impl Recorded {
    /// Checks that a request is this one, and gives the reply.
    fn answer(self, request: &Request, chip: u8) -> Vec<u8> {
        let sent = frame::request(request, chip);
        match self {
            Self::Register { gas_read, bytes } => {
                let asked = [0x1001, number(&gas_read), bytes.into()].map(u32::to_le_bytes);
                assert_eq!(sent[16..], asked.concat());
                // The recording's preamble says which chip the mock posed as.
                [0, 0x4200].map(u32::to_le_bytes).concat()
            }
            Self::Command {
                eth_header_hex,
                command_word,
                input_hex,
                input_bytes_on_wire,
                expected_output_bytes,
                mock_output_hex_trailing_zeros_cut: output,
            } => {
                let [mut header, mut input, mut output] =
                    [eth_header_hex, input_hex, output].map(|it| hex::decode(it).unwrap());
                RESERVED.into_iter().for_each(|at| header[at] = 0);
                input.resize(input_bytes_on_wire.unwrap_or(input.len()), 0);
                let word = number(&command_word).to_le_bytes().to_vec();
                assert_eq!(hex::encode(sent), hex::encode([header, word, input].concat()));
                output.resize(expected_output_bytes, 0);
                [vec![0; 4], output].concat()
            }
        }
    }
}

/// Every value that the tool printed after a label, in order.
fn printed<'a>(stdout: &'a str, label: &str) -> Vec<&'a str> {
    stdout.lines().filter_map(|line| Some(line.trim().strip_prefix(label)?.trim())).collect()
}

fn assert_printed(stdout: &str, label: &str, ours: impl IntoIterator<Item = String>) {
    let (theirs, ours) = (printed(stdout, label), Vec::from_iter(ours));
    assert!(!ours.is_empty() && ours.len() == theirs.len(), "{label} {ours:?} {theirs:?}");
    for (theirs, ours) in theirs.iter().zip(ours) {
        let is_whole = |rest: &str| !rest.starts_with(|c: char| c.is_ascii_alphanumeric());
        assert!(theirs.strip_prefix(&ours).is_some_and(is_whole), "{label} {theirs} is not {ours}");
    }
}

fn check_widths(stdout: &str, links: &[Link], label: &str) {
    assert_printed(stdout, label, links.iter().map(|it| format!("x{}", it.max_lanes)));
    let trained = links.iter().map(|it| format!("x{}", it.trained.unwrap().0));
    assert_printed(stdout, "Neg Width:", trained);
}

fn check_bays(stdout: &str, bays: &[Bay]) {
    let ports = bays.iter().map(|it| format!("{} (EP attached)", it.port));
    assert_printed(stdout, "Physical Port ID", ports);
    let all = || bays.iter().flat_map(|it| it.devices.iter().flatten());
    assert_printed(stdout, "PDFID:", all().map(|it| format!("{:#06x}", it.pdfid)));
    let ids = all().map(|it| format!("{:#06x}-{:#06x}", it.pci_id.vendor, it.pci_id.device));
    assert_printed(stdout, "VID-DID:", ids);
    let owners = all().map(|it| it.owner.unwrap()).map(|(Spot { chip, port }, logical)| {
        format!("PAX ID: {chip}, HVD Physical PID: {port}, HVD Logical PID: {logical}")
    });
    assert_printed(stdout, "Binding:", owners);
    assert_eq!(all().filter(|it| it.is_virtual).count(), stdout.matches("(SRIOV-VF)").count());
}

fn check_domains(stdout: &str, domains: &[Domain]) {
    let names = domains.iter().map(|it| format!("{} (Physical Port ID: {}", it.id, it.port));
    let stdout = &stdout[stdout.find("(Physical Port ID:").unwrap() - "HVD 0 ".len()..];
    assert_printed(stdout, "HVD", names);
    let places = || domains.iter().flat_map(|it| it.places.iter().enumerate());
    let state = |(at, held): (usize, &Vec<u16>)| {
        format!("{at}:{}", if held.is_empty() { "\t\tUnbound" } else { "" })
    };
    assert_printed(stdout, "Logical PID", places().map(state));
    let held = places().flat_map(|(_, held)| held).map(|pdfid| format!("PDFID {pdfid:#06x}"));
    assert_printed(stdout, "Function 0:", held);
}

/// Does with our own calls what a command of the tool did.
async fn imitate(session: &mut Session, chip: u8, cli: &str, stdout: &str) {
    let words: Vec<_> = cli.split(' ').filter(|it| *it != "fabric").collect();
    let option = |flag| words[words.iter().position(|it| *it == flag).unwrap() + 1];
    let byte = |flag| option(flag).parse::<u8>().unwrap();
    let berth = || Berth { partition: byte("-p"), logical: byte("-l") };
    let host = || Spot { chip: byte("-s"), port: byte("-p") };
    match words[1] {
        "status" => {
            let all = session.ask(chip, chip::links(Generation::Four)).await.unwrap();
            let links: Vec<_> = all.iter().map(|it| it.link).collect();
            check_widths(stdout, &links, "Max-Width:");
            let seat =
                |it: &Link| format!("{} (Stack {}, Port {})", it.port, it.seat.stack, it.seat.port);
            assert_printed(stdout, "Phys Port ID:", links.iter().map(seat));
            let rates = links.iter().map(|it| format!("Gen{}", it.trained.unwrap().1));
            assert_printed(stdout, "Rate:", rates);
            let logical = all.iter().map(|it| {
                let role = if it.is_upstream { "USP" } else { "DSP" };
                format!("{} ({role})", it.berth.unwrap().logical)
            });
            assert_printed(stdout, "Logical Port ID", logical);
            for status in &all {
                assert_printed(stdout, "Partition", [status.berth.unwrap().partition.to_string()]);
            }
            // The driver never asks for bandwidth, so this checks only the framing.
            let mut input = vec![1, u8::try_from(links.len()).unwrap()];
            input.extend(links.iter().flat_map(|it| [it.port, 0]));
            let request = Request::Command { id: 0x07, input, output_bytes: 56 * 2 };
            let call = Call { purpose: "read bandwidth", request, decode: |_| Ok(()) };
            session.ask(chip, call).await.unwrap();
        }
        "port-bind" => session.ask(chip, partition::bind(berth(), byte("-f"))).await.unwrap(),
        "port-unbind" => session.ask(chip, partition::unbind(berth())).await.unwrap(),
        "port-bind-info" => {
            let all = session.ask(chip, partition::bindings(Some(byte("-f")))).await.unwrap();
            let lines = all.iter().filter(|it| it.progress == Progress::Done).map(|it| {
                let Berth { partition, logical } = it.berth.unwrap();
                format!("{} bound to {logical}, partition {partition}", it.port)
            });
            assert_printed(stdout, "physical port", lines);
        }
        "gfms-bind" => {
            let all: Vec<u16> =
                option("-f").split(',').map(|it| number(it).try_into().unwrap()).collect();
            assert_eq!(session.ask(chip, fabric::bind(host(), byte("-l"), &all)).await.unwrap(), 0);
        }
        "gfms-unbind" => {
            assert_eq!(session.ask(chip, fabric::unbind(host(), byte("-l"))).await.unwrap(), 0);
        }
        "topo-info" => {
            let ports = session.topology(chip, Generation::Four).await.unwrap().ports;
            let links: Vec<_> = ports.iter().map(|(link, _)| *link).collect();
            check_widths(stdout, &links, "Cfg Width (Bifurcation):");
            let names = ports.iter().map(|(link, purpose)| match purpose {
                Purpose::Host => format!("{} (fabric host)", link.port),
                Purpose::Device => format!("{} (fabric EP)", link.port),
                other => panic!("{other:?}"),
            });
            assert_printed(stdout, "Physical Port ID", names);
            let seats =
                links.iter().map(|it| format!("Stack {}, Port {}", it.seat.stack, it.seat.port));
            assert_printed(stdout, "Stack-Port:", seats);
            let rates = links.iter().map(|it| format!("{} GT/s", 1 << it.trained.unwrap().1));
            assert_printed(stdout, "Neg Rate:", rates);
        }
        "gfms-dump" if option("-t") == "EP_PORT" => {
            let bays = session.database(chip, Subject::Bay(byte("-e")), database::bays).await;
            check_bays(stdout, &bays.unwrap());
        }
        "gfms-dump" if option("-t") == "HVD" => {
            let all = session.database(chip, Subject::Domain(byte("-d")), database::domains).await;
            check_domains(stdout, &all.unwrap());
        }
        "gfms-dump" if option("-t") == "PAX_ALL" => {
            let found = session.database(chip, Subject::Chip, database::chip).await.unwrap();
            assert_printed(stdout, "PAX ID:", [found.id.to_string()]);
            let range = format!("{:#06x} - {:#06x}", found.pdfids.start(), found.pdfids.end());
            assert_printed(stdout, "PDFID range:", [range]);
            check_bays(stdout, &found.bays);
            check_domains(stdout, &found.domains);
        }
        "gfms-events" => {
            let events = session.ask(chip, fabric::events(128)).await.unwrap();
            assert_printed(stdout, "GFMS Events (Remaining:", [events.left.to_string()]);
            let labels =
                ["PDFID:", "Logical Port ID:", "Host Switch Index:", "Host Physical Port ID:"];
            let [function, logical, chip, port] = labels.map(|it| printed(stdout, it)[0]);
            let function = function.trim_end_matches(',');
            let theirs = format!("function {function} bound to port {logical} of sw{chip}/{port}");
            assert_eq!(Vec::from_iter(events.taken.iter().map(ToString::to_string)), [theirs]);
        }
        _ => panic!("nothing imitates `{cli}`"),
    }
}

#[tokio::test]
#[ignore = "run by scripts/lab drivers"]
async fn the_codec_matches_every_exchange_of_the_vendors_tool() {
    let data = std::env::var("LANEYARD_TEST_DATA").expect("LANEYARD_TEST_DATA is not set");
    let path = Path::new(&data).join("vectors/switchtec.json");
    let text = std::fs::read(&path).unwrap_or_else(|why| panic!("{}: {why}", path.display()));
    let Vectors { runs } = serde_json::from_slice(&text).unwrap();
    let all = || runs.iter().flat_map(|run| &run.exchanges);
    let commands = all().filter(|it| matches!(it, Recorded::Command { .. })).count();
    assert_eq!((runs.len(), commands, all().count() - commands), (12, 46, 36));

    for Run { cli, stdout, mut exchanges } in runs {
        // The tool begins by reading its own partition and their number. The driver needs neither.
        for offset in ["0x1008", "0x1007"] {
            let first = exchanges.pop_front().unwrap();
            assert!(matches!(first, Recorded::Register { gas_read, .. } if gas_read == offset));
        }
        let left = Arc::new(Mutex::new(exchanges));
        let script = Arc::clone(&left);
        let backend = Scripted(move |request: &Request, chip| {
            let next = script.lock().unwrap().pop_front().expect("the tool sent no more");
            Some(next.answer(request, chip))
        });
        let mut session = Session::new(Box::new(backend), &context(PATIENCE));
        let model = identify(&mut session).await.unwrap();
        assert_eq!(model, Model { generation: Generation::Four, family: Family::Fabric });
        let chip = session.ask(LOCAL, fabric::local_chip()).await.unwrap();
        imitate(&mut session, chip, &cli, &stdout).await;
        assert!(left.lock().unwrap().is_empty(), "`{cli}` sent more: {left:?}");
    }
}
