//! A Switchtec switch over a [`Board`], served in its Ethernet protocol.

mod firmware;
mod pax;

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;

pub(super) use self::firmware::Firmware;
use crate::fake::{Board, HOSTS};

/// The ports for devices. The board's default leaves the last one empty.
const BAYS: [u8; 4] = [4, 5, 6, 7];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// Gen3, with partitions.
    Pfx,
    /// Gen5, with partitions.
    Psx,
    /// One Gen4 chip.
    Pax,
    /// Two Gen5 chips. The first has `h1` and the agent, and the second all the rest.
    PaxPair,
}

impl Variant {
    pub const ALL: [Self; 4] = [Self::Pfx, Self::Psx, Self::Pax, Self::PaxPair];

    fn is_pax(self) -> bool {
        matches!(self, Self::Pax | Self::PaxPair)
    }

    fn generation(self) -> u8 {
        match self {
            Self::Pfx => 3,
            Self::Pax => 4,
            Self::Psx | Self::PaxPair => 5,
        }
    }

    fn chip_of(self, port: u8) -> u8 {
        (self == Self::PaxPair && port != HOSTS[0]).into()
    }

    /// The entries of the `hosts` list.
    pub(super) fn hosts(self) -> String {
        let entry = |port: u8| {
            let (name, chip) = (port + 1, self.chip_of(port));
            format!("  - {{host: h{name}, port: sw{chip}/{port}, slots: {{1: 1, 2: 2, 3: 3}}}}\n")
        };
        HOSTS.map(entry).concat()
    }
}

/// Returns the configuration of a fabric agent for it, less the name and the director.
pub fn start(board: &Board, _folder: &Path, variant: Variant) -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let firmware = Arc::new(Firmware::new(board, variant));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let firmware = Arc::clone(&firmware);
            thread::spawn(move || serve(&firmware, stream));
        }
    });

    let hosts = variant.hosts();
    let mut config = format!("hosts:\n{hosts}switchtec:\n  address: \"{address}\"\n");
    if !variant.is_pax() {
        let cards = &board.state().cards;
        let empty: Vec<_> = BAYS.iter().filter(|port| !cards.contains_key(port)).collect();
        config += &format!("  empty_ports: {empty:?}\ndevices:\n");
        for (port, card) in cards.iter().filter(|(port, _)| BAYS.contains(port)) {
            let kind = match card.class >> 16 {
                0x01 => "nvme",
                0x02 => "nic",
                0x03 => "gpu",
                _ => "other",
            };
            let pci_id = card.pci_id;
            config += &format!("  - {{port: sw0/{port}, pci_id: \"{pci_id}\", kind: {kind}}}\n");
        }
    }
    Ok(config)
}

fn serve(firmware: &Firmware, mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let mut header = [0; 16];
        stream.read_exact(&mut header)?;
        let field = |at: usize| usize::from(u16::from_be_bytes([header[at], header[at + 1]]));
        let (function, packet) = (header[6], header[7]);
        // The vendor's client leaves the length of an opening request unset.
        let mut body = vec![0; if packet == 0xb1 { 0 } else { field(10) }];
        stream.read_exact(&mut body)?;
        let (function, reply) = match (&header[..5], packet, function, &body[..]) {
            (b"mlss\x01", 0xb1, 1, _) => (2, Some(Vec::new())),
            (b"mlss\x01", 0xb2, 1, _) => (3, firmware.answer(&body, field(12))),
            (b"mlss\x01", 0xb2, 2, _) => (5, Some(firmware.register(&body))),
            _ => return Ok(()),
        };
        if let Some(reply) = reply {
            let [.., high, low] = reply.len().to_be_bytes();
            let rest = [0, function, packet, 0, 0, high, low, 0, 0, 0, 0];
            stream.write_all(&[&header[..5], &rest, &reply].concat())?;
        }
    }
}
