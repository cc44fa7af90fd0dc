//! What a function's configuration space says of it. Offsets are those of Linux's `pci_regs.h`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use laneyard_api::PciId;
use laneyard_api::machine::{Acs, Function, LinkState, PortRole};

/// Intel's 100 and 200 series chipset ports, whose ACS registers are twice as wide as they should be.
const WIDE_ACS_PORTS: [RangeInclusive<u16>; 5] =
    [0xa110..=0xa11f, 0xa167..=0xa16a, 0xa290..=0xa29f, 0xa2e7..=0xa2ee, 0x9d10..=0x9d1b];

/// The standard header, which anyone may read.
const HEADER_BYTES: usize = 64;

/// Gives the byte at an offset, if the space reaches that far.
struct Space<'a>(&'a dyn Fn(usize) -> Option<u8>);

impl Space<'_> {
    fn byte(&self, at: usize) -> Option<u8> {
        self.0(at)
    }

    fn word(&self, at: usize) -> Option<u16> {
        Some(u16::from_le_bytes([self.byte(at)?, self.byte(at + 1)?]))
    }

    /// Where the PCI Express capability is, if it has one. `None` if the bytes end too soon to say.
    fn express(&self) -> Option<Option<usize>> {
        const HAS_CAPABILITIES: u16 = 0x10;
        const PCI_EXPRESS: u8 = 0x10;
        if self.word(0x06)? & HAS_CAPABILITIES == 0 {
            return Some(None);
        }
        let mut pointer = 0x34;
        // As many as fit, so that a list which loops still ends.
        for _ in 0..48 {
            let at = usize::from(self.byte(pointer)? & !3);
            if at == 0 {
                return Some(None);
            }
            if self.byte(at)? == PCI_EXPRESS {
                return Some(Some(at));
            }
            pointer = at + 1;
        }
        None
    }

    fn acs(&self, id: PciId) -> Option<Acs> {
        const ACS: u16 = 0x000d;
        const FIRST: usize = 0x100;
        let is_wide =
            id.vendor == 0x8086 && WIDE_ACS_PORTS.iter().any(|it| it.contains(&id.device));
        let mut at = FIRST;
        for _ in 0..480 {
            match (self.word(at)?, usize::from(self.word(at + 2)? >> 4 & !3)) {
                (ACS, _) => return self.word(at + if is_wide { 8 } else { 6 }).map(Acs::Control),
                // Extended space that the host cannot reach reads as ones.
                (0xffff, _) => return None,
                (_, 0) => return Some(Acs::Absent),
                (_, ..FIRST) => return None,
                (_, next) => at = next,
            }
        }
        None
    }

    /// Link Capabilities and Link Status keep speed and width in the same bits.
    fn link(&self, at: usize) -> LinkState {
        let Some(word) = self.word(at) else { return LinkState::default() };
        let lanes = u8::try_from(word >> 4 & 0x3f).ok().filter(|lanes| (1..=32).contains(lanes));
        let generation = u8::try_from(word & 0xf).ok().filter(|it| (1..=6).contains(it));
        LinkState { generation, lanes }
    }
}

/// As much as the bytes show: an ordinary user gets 64 of them, and ACS lies past 256.
pub fn decode_config(config: &[u8]) -> Function {
    decode(&Space(&|at| config.get(at).copied()))
}

/// The header, and the registers that [`decode_config`] will look at, with zeroes between. Each
/// register is a trip to the device, and a whole space has 1,024 of them.
///
/// `read` fills a buffer from an offset, and says whether it could.
pub fn skim_config(read: impl Fn(&mut [u8], usize) -> bool) -> Vec<u8> {
    let (mut config, registers) = (vec![0; HEADER_BYTES], RefCell::new(BTreeMap::new()));
    if !read(&mut config, 0) {
        return Vec::new();
    }
    let fetch = |start: &usize| {
        let mut register = [0; 4];
        read(&mut register, *start).then_some(register)
    };
    let beyond = |at: usize| {
        Some((*registers.borrow_mut().entry(at & !3).or_insert_with_key(fetch))?[at % 4])
    };
    decode(&Space(&|at| config.get(at).copied().or_else(|| beyond(at))));
    for (start, register) in registers.into_inner() {
        let Some(register) = register else { break };
        config.resize(start, 0);
        config.extend(register);
    }
    config
}

fn decode(space: &Space) -> Function {
    let mut function = Function::default();
    let id = space.word(0).zip(space.word(2)).map(|(vendor, device)| PciId { vendor, device });
    // A function that has fallen off the bus reads as ones, and a virtual one has no id here.
    let Some(id) = id.filter(|_| space.byte(0x0e) != Some(0xff)) else { return function };
    function.id = Some(id).filter(|id| id.vendor != 0xffff);
    function.class =
        space.word(0x0a).zip(space.byte(0x09)).map(|(a, b)| u32::from(a) << 8 | u32::from(b));
    match space.express() {
        None => {}
        Some(None) => function.acs = Some(Acs::Absent),
        Some(Some(at)) => {
            function.role = space.byte(at + 2).map(|flags| match flags >> 4 {
                0 | 1 | 9 => PortRole::Endpoint,
                4 => PortRole::RootPort,
                5 => PortRole::UpstreamPort,
                6 => PortRole::DownstreamPort,
                _ => PortRole::Other,
            });
            function.max_payload_bytes = space.word(at + 0x08).map(|it| 128 << (it >> 5 & 7));
            function.link_limit = space.link(at + 0x0c);
            function.link = space.link(at + 0x12);
            function.acs = space.acs(id);
        }
    }
    function
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Gen5 x16 downstream port at Gen4 x8, with error reporting and then ACS.
    fn port() -> Vec<u8> {
        let mut config = vec![0; 4096];
        let mut put = |at: usize, bytes: &[u8]| config[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, &[0x00, 0x10, 0x30, 0xc0, 0, 0, 0x10, 0, 0, 0, 0x04, 0x06]);
        put(0x34, &[0x40]);
        put(0x40, &[0x01, 0x68]);
        put(0x68, &[0x10, 0, 0x62, 0, 0, 0, 0, 0, 0x20, 0, 0, 0, 0x05, 0x01, 0, 0, 0, 0, 0x84]);
        put(0x100, &[0x01, 0, 0x81, 0x14]);
        put(0x148, &[0x0d, 0, 0x01, 0, 0x5f, 0, 0x1d, 0]);
        config
    }

    #[test]
    fn a_whole_space_gives_role_links_and_acs() {
        let port = decode_config(&port());
        assert_eq!((port.id, port.class), ("1000:c030".parse().ok(), Some(0x06_04_00)));
        assert_eq!(
            (port.role, port.max_payload_bytes),
            (Some(PortRole::DownstreamPort), Some(256))
        );
        assert_eq!(port.link_limit, LinkState { generation: Some(5), lanes: Some(16) });
        assert_eq!(port.link, LinkState { generation: Some(4), lanes: Some(8) });
        assert_eq!(port.acs, Some(Acs::Control(0x1d)));
    }

    #[test]
    fn a_skim_reads_a_few_registers_and_says_what_the_whole_would() {
        let bytes_read = std::cell::Cell::new(0);
        let skim = |config: &[u8]| {
            skim_config(|buffer, at| {
                bytes_read.set(bytes_read.get() + buffer.len());
                config.get(at..at + buffer.len()).map(|it| buffer.copy_from_slice(it)).is_some()
            })
        };
        assert_eq!(decode_config(&skim(&port())), decode_config(&port()));
        assert_eq!(bytes_read.get(), HEADER_BYTES + 8 * 4);

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut config = port();
            for _ in 0..random.usize(..100) {
                config[random.usize(..0x160)] = random.u8(..);
            }
            config.truncate([64, 256, 4096][random.usize(..3)]);
            let skimmed = skim(&config);
            assert_eq!(skimmed[..HEADER_BYTES], config[..HEADER_BYTES]);
            assert_eq!(decode_config(&skimmed), decode_config(&config), "{config:x?}");
        }
    }

    #[test]
    fn acs_is_absent_only_once_the_list_has_ended() {
        let mut config = port();
        for length in 0..0x150 {
            assert_eq!(decode_config(&config[..length]).acs, None, "{length} bytes");
        }
        config[0x102..0x104].copy_from_slice(&[0x01, 0x10]);
        assert_eq!(decode_config(&config).acs, None, "a list that loops");
        config[0x103] = 0;
        assert_eq!(decode_config(&config).acs, Some(Acs::Absent));
        assert_eq!(decode_config(&[0xff; 4096]), Function::default());
    }
}
