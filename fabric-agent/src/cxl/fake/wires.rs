//! The framings in front of the fake switch. Each returns its line of the configuration.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use tokio::net::TcpSocket;

use super::{Answer, Switch, UNSUPPORTED, code, number, record};

const REGISTERS_ADDRESS: usize = 0x1000;
const MAILBOX: usize = 0x40;
const REDIAL: Duration = Duration::from_millis(20);

/// Answers a message that has the standard header.
pub(crate) fn serve_message(
    message: &[u8],
    answer: impl FnOnce(u16, &[u8]) -> Answer,
) -> Option<Vec<u8>> {
    let &[0, tag, _, low, high, ..] = message else { return None };
    let opcode = u16::from_le_bytes([low, high]);
    let request = message.get(12..)?.get(..number(message, 5, 3).try_into().ok()?)?;
    let (code, payload) = answer(opcode, request)?;
    let about = [(0, 1, 1), (1, 1, tag.into()), (3, 2, opcode.into())];
    let result = [(5, 3, payload.len() as u64), (8, 2, code.into())];
    Some([record(12, &[&about[..], &result].concat()), payload].concat())
}

impl Switch {
    fn mangled(&self, answer: Answer) -> Answer {
        answer.map(|(code, payload)| (code, self.board.mangle(payload)))
    }
}

/// Like QEMU, it serves one client at a time.
pub(super) fn mailbox(switch: Switch, folder: &Path) -> io::Result<String> {
    let path = folder.join("cxl.qtest");
    let listener = UnixListener::bind(&path)?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            serve_registers(&switch, &client);
        }
    });
    Ok(format!("qtest: {{socket: {path:?}, address: {REGISTERS_ADDRESS:#x}}}"))
}

/// A reply is lost by hanging up.
fn serve_registers(switch: &Switch, mut client: &UnixStream) -> Option<()> {
    let capabilities = [(4, 2, 2), (16, 2, 1), (32, 2, 2), (36, 4, MAILBOX as u64)];
    let mut registers = record(MAILBOX + 32 + 2048, &capabilities);
    registers[MAILBOX] = 11;
    for line in BufReader::new(client).lines() {
        let line = line.ok()?;
        let words: Vec<_> = line.split(' ').map(|it| it.trim_start_matches("0x")).collect();
        let at = usize::from_str_radix(words.get(1)?, 16).ok()?.checked_sub(REGISTERS_ADDRESS)?;
        let place = registers.get_mut(at..)?.get_mut(..words.get(2)?.parse().ok()?)?;
        let reply = match words[..] {
            ["read", _, _] => format!("OK 0x{}\n", hex::encode(place)),
            ["write", _, _, data] => {
                hex::decode_to_slice(data, place).ok().map(|()| "OK\n".into())?
            }
            _ => return None,
        };
        let (head, payload) = registers[MAILBOX..].split_at_mut(32);
        if head[4] & 1 != 0 {
            let opcode = u16::from_le_bytes([head[8], head[9]]);
            let request = payload.get(..number(head, 10, 3).try_into().ok()?)?;
            let (code, output) = switch.mangled(switch.answer(opcode, request))?;
            payload.get_mut(..output.len())?.copy_from_slice(&output);
            let result =
                [(8, 2, opcode.into()), (10, 3, output.len() as u64), (20, 2, code.into())];
            head[4..].copy_from_slice(&record(32, &result)[4..]);
        }
        client.write_all(reply.as_bytes()).ok()?;
    }
    None
}

pub(super) fn cse(switch: Switch) -> io::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let switch = switch.clone();
            thread::spawn(move || serve_cse(&switch, client));
        }
    });
    Ok(format!("cse: \"{address}\""))
}

fn serve_cse(switch: &Switch, mut client: TcpStream) -> io::Result<()> {
    let (mut packet, mut request) = ([0; 68], Vec::new());
    loop {
        client.read_exact(&mut packet)?;
        request.extend(&packet[4..]);
        if packet[3] & 0x40 == 0 {
            continue;
        }
        let answer = |opcode, request: &[u8]| switch.mangled(switch.answer(opcode, request));
        let Some(mut reply) = serve_message(&std::mem::take(&mut request)[1..], answer) else {
            continue;
        };
        reply[0] <<= 4;
        // CSE counts its packets without the type byte.
        let count = reply.len().div_ceil(64);
        reply.insert(0, 7);
        reply.resize(count * 64, 0);
        let packets = reply.chunks(64).enumerate().flat_map(|(index, data)| {
            let ends = u8::from(index == 0) << 7 | u8::from(index + 1 == count) << 6;
            [&[1, 0, 0, ends | packet[3] & 7], data].concat()
        });
        client.write_all(&packets.collect::<Vec<_>>())?;
    }
}

/// Dials whenever a manager listens, so that any number of them can come and go.
pub(super) fn opencis(switch: Switch) -> io::Result<String> {
    // Bound but never listening, this keeps the port for the managers, who can still bind it.
    let keeper = TcpSocket::new_v4()?;
    keeper.set_reuseaddr(true)?;
    keeper.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
    let address = keeper.local_addr()?;
    thread::spawn(move || {
        let _keeper = keeper;
        loop {
            if let Ok(manager) = TcpStream::connect(address) {
                let switch = switch.clone();
                thread::spawn(move || serve_opencis(&switch, manager));
            }
            thread::sleep(REDIAL);
        }
    });
    Ok(format!("opencis: \"{address}\""))
}

fn serve_opencis(switch: &Switch, mut manager: TcpStream) -> io::Result<()> {
    let frame = |message: Vec<u8>| {
        [record(4, &[(0, 2, (4 + message.len() as u64) << 4 | 4)]), message].concat()
    };
    loop {
        let mut head = [0; 4];
        manager.read_exact(&mut head)?;
        let length = usize::from(u16::from_le_bytes([head[0], head[1]]) >> 4);
        let mut request = vec![0; length.saturating_sub(4)];
        manager.read_exact(&mut request)?;
        let mut is_for_device = false;
        let reply = serve_message(&request, |opcode, request| {
            is_for_device = (0x5400..=0x5402).contains(&opcode);
            switch.mangled(match opcode {
                _ if is_for_device => switch.device(head[2])?.answer(opcode, request),
                0x5300 => code(UNSUPPORTED),
                _ => switch.answer(opcode, request),
            })
        });
        let Some(mut reply) = reply else { continue };
        if !is_for_device {
            reply[3..5].fill(0);
        }
        // With the tag of the request, which only its category tells from the reply.
        let notification = record(12, &[(1, 1, reply[1].into()), (3, 2, 0xc002)]);
        manager.write_all(&[frame(notification), frame(reply)].concat())?;
    }
}
