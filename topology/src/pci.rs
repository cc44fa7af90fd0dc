//! Addresses, sysfs `resource` files and configuration space.

use std::fmt;
use std::str::FromStr;

use laneyard_api::{ByteSize, Invalid};

/// Where a function is on one host just now, such as `0000:19:00.0`. Never its identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// Wider than 16 bits behind Intel VMD.
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl Address {
    fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        let byte = |digits| u8::from_str_radix(digits, 16).ok();
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: byte(bus)?,
            device: byte(device).filter(|device| *device < 32)?,
            function: byte(function).filter(|function| *function < 8)?,
        })
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text)
            .ok_or_else(|| Invalid(format!("{text:?} is not a PCI address, such as 0000:19:00.0")))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

// From the kernel's include/linux/ioport.h.
const IORESOURCE_MEM: u64 = 0x200;
const IORESOURCE_DISABLED: u64 = 0x1000_0000;
const IORESOURCE_UNSET: u64 = 0x2000_0000;

/// The size of the memory range on one line of a `resource` file, if it has an address.
fn placed_memory(line: &str) -> Option<ByteSize> {
    let mut fields = line.split_whitespace();
    let mut next = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
    let (start, end, flags) = (next()?, next()?, next()?);
    let placed = start != 0 && flags & (IORESOURCE_UNSET | IORESOURCE_DISABLED) == 0;
    let size = end.checked_sub(start)?.checked_add(1)?;
    (placed && flags & IORESOURCE_MEM != 0).then_some(ByteSize(size))
}

/// The memory BARs that the kernel found room for. It lists the others as if they did not exist.
pub fn placed_bars(resource: &str) -> Vec<ByteSize> {
    resource.lines().take(6).filter_map(placed_memory).collect()
}

/// A bridge's ordinary and prefetchable memory windows.
pub fn bridge_windows(resource: &str) -> [Option<ByteSize>; 2] {
    // A bridge's four windows come last; what precedes them depends on the kernel's options.
    let window = |from_end| resource.lines().nth_back(from_end).and_then(placed_memory);
    [window(2), window(1)]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotCapabilities {
    pub number: u16,
    pub hot_plug: bool,
}

/// The slot below a PCI Express port. Only root can read enough of `config` to find it.
pub fn slot_capabilities(config: &[u8]) -> Option<SlotCapabilities> {
    const CAPABILITY_POINTER: usize = 0x34;
    const PCI_EXPRESS: u8 = 0x10;
    const SLOT_REGISTER: usize = 0x14;
    // As many as fit in 256 bytes, so that a list which loops still ends.
    const MAX_CAPABILITIES: usize = 48;

    let follow = |at: usize| config.get(at).map(|next| usize::from(next & !3)).filter(|at| *at > 0);
    let express = std::iter::successors(follow(CAPABILITY_POINTER), |at| follow(at + 1))
        .take(MAX_CAPABILITIES)
        .find(|at| config.get(*at) == Some(&PCI_EXPRESS))?;
    let has_slot = config.get(express + 3)? & 1 == 1;
    let register = u32::from_le_bytes(*config.get(express + SLOT_REGISTER..)?.first_chunk()?);
    let number = u16::try_from(register >> 19).ok()?;
    has_slot.then_some(SlotCapabilities { number, hot_plug: register & 1 << 6 != 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_back_as_printed() {
        for text in ["0000:19:00.0", "10000:e1:1f.7"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["pci0000:00", "0000:19:20.0", "0000:19:00.8", "0000:00:02.0:pcie001"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_memory_bars_with_an_address_count() {
        let resource = "0x00000000fe000000 0x00000000fe000fff 0x0000000000040200\n\
                        0x0000000000001000 0x00000000000010ff 0x0000000000040101\n\
                        0x0000380800000000 0x0000380fffffffff 0x000000000014220c\n\
                        0x0000000000000000 0x0000000000000000 0x0000000000000000\n\
                        0x0000000000000000 0x0000000001ffffff 0x000000002014220c\n";
        assert_eq!(placed_bars(resource), [ByteSize(4096), ByteSize(32 << 30)]);
    }

    #[test]
    fn the_slot_number_comes_from_the_express_capability() {
        let mut config = [0; 256];
        config[0x34] = 0x40;
        config[0x40..0x42].copy_from_slice(&[0x05, 0x90]);
        config[0x90..0x94].copy_from_slice(&[0x10, 0, 0x62, 0x01]);
        config[0xa4..0xa8].copy_from_slice(&(11_u32 << 19 | 0x7b).to_le_bytes());
        assert_eq!(
            slot_capabilities(&config),
            Some(SlotCapabilities { number: 11, hot_plug: true })
        );
        assert_eq!(slot_capabilities(&config[..64]), None);
        config[0x41] = 0x40;
        assert_eq!(slot_capabilities(&config), None, "a list that loops");
    }
}
