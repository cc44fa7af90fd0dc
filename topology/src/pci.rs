//! Sysfs `resource` files and configuration space.

use laneyard_api::{Address, Bar, ByteSize};

const BARS: usize = 6;
// From the kernel's include/linux/ioport.h.
const IORESOURCE_MEM: u64 = 0x200;
const IORESOURCE_PREFETCH: u64 = 0x2000;
const IORESOURCE_DISABLED: u64 = 0x1000_0000;
const IORESOURCE_UNSET: u64 = 0x2000_0000;

/// The memory range on one line of a `resource` file, if it has an address.
fn placed_memory(line: &str) -> Option<(u64, Bar)> {
    let mut fields = line.split_whitespace();
    let mut next = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
    let (start, end, flags) = (next()?, next()?, next()?);
    let placed = start != 0 && flags & (IORESOURCE_UNSET | IORESOURCE_DISABLED) == 0;
    let size = ByteSize(end.checked_sub(start)?.checked_add(1)?);
    let bar = Bar { size, prefetchable: flags & IORESOURCE_PREFETCH != 0 };
    (placed && flags & IORESOURCE_MEM != 0).then_some((start, bar))
}

/// The memory BARs that the kernel found room for. It lists the others as if they did not exist.
pub fn placed_bars(resource: &str) -> Vec<Bar> {
    resource.lines().take(BARS).filter_map(placed_memory).map(|(_, bar)| bar).collect()
}

/// The memory BARs that the kernel found no room for, each with its size if the kernel's log still
/// has it. A 64-bit or prefetchable one also shows in its register; any other only in the log.
pub fn unplaced_bars(
    address: Address,
    resource: &str,
    config: &[u8],
    log: &str,
) -> Vec<Option<Bar>> {
    const FIRST_REGISTER: usize = 0x10;
    const IO: u8 = 1;
    const WIDE: u8 = 4;
    const PREFETCHABLE: u8 = 8;

    // An address is used again by the next device, so only what follows its arrival counts.
    let (prefix, mut failures) = (format!("pci {address}: "), Vec::new());
    for message in log.lines().filter_map(|line| Some(line.split_once(&prefix)?.1)) {
        if message.contains("] type 0") {
            failures.clear();
        }
        failures.extend(failed_bar(message));
    }
    let (mut unplaced, mut is_upper_half) = (Vec::new(), false);
    for (number, line) in resource.lines().take(BARS).enumerate() {
        let flags = config.get(FIRST_REGISTER + 4 * number).copied().unwrap_or(0);
        if std::mem::take(&mut is_upper_half) || flags & IO != 0 {
            continue;
        }
        is_upper_half = flags & WIDE != 0;
        let logged = failures.iter().rfind(|(failed, _)| *failed == number).map(|(_, bar)| *bar);
        let exists = logged.is_some() || flags & (WIDE | PREFETCHABLE) != 0;
        if exists && placed_memory(line).is_none() {
            unplaced.push(logged);
        }
    }
    unplaced
}

/// Reads `BAR 2 [mem size 0x800 64bit pref]: failed to assign`, or the same in the older order,
/// `BAR 2: failed to assign [mem size 0x800 64bit pref]`.
fn failed_bar(message: &str) -> Option<(usize, Bar)> {
    let rest = message.strip_prefix("BAR ").filter(|it| it.contains("failed to assign"))?;
    let number = rest.split([' ', ':']).next()?.parse().ok()?;
    let range = rest.split_once("[mem size 0x")?.1.split_once(']')?.0;
    let size = ByteSize(u64::from_str_radix(range.split(' ').next()?, 16).ok()?);
    Some((number, Bar { size, prefetchable: range.contains("pref") }))
}

/// The start and size of a bridge's ordinary and prefetchable memory windows.
pub fn bridge_windows(resource: &str) -> [Option<(u64, ByteSize)>; 2] {
    // A bridge's four windows come last; what precedes them depends on the kernel's options.
    let window = |from_end| resource.lines().nth_back(from_end).and_then(placed_memory);
    [window(2), window(1)].map(|found| found.map(|(start, range)| (start, range.size)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotCapabilities {
    pub number: u16,
    pub hot_plug: bool,
}

/// The slot below a PCI Express port, from as few registers of its configuration space as will do.
/// Only root can read far enough to find it.
pub fn slot_capabilities(read: impl Fn(usize) -> Option<[u8; 4]>) -> Option<SlotCapabilities> {
    const CAPABILITY_POINTER: usize = 0x34;
    const PCI_EXPRESS: u8 = 0x10;
    const SLOT_REGISTER: usize = 0x14;
    // As many as fit in 256 bytes, so that a list which loops still ends.
    const MAX_CAPABILITIES: usize = 48;

    let follow = |pointer: u8| {
        let at = Some(usize::from(pointer & !3)).filter(|at| *at > 0)?;
        Some((at, read(at)?))
    };
    let first = follow(read(CAPABILITY_POINTER)?[0]);
    let (express, [.., flags]) = std::iter::successors(first, |(_, [_, next, ..])| follow(*next))
        .take(MAX_CAPABILITIES)
        .find(|(_, [id, ..])| *id == PCI_EXPRESS)?;
    let has_slot = flags & 1 == 1;
    let register = u32::from_le_bytes(read(express + SLOT_REGISTER)?);
    let number = u16::try_from(register >> 19).ok()?;
    has_slot.then_some(SlotCapabilities { number, hot_plug: register & 1 << 6 != 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_memory_bars_with_an_address_count() {
        let resource = "0x00000000fe000000 0x00000000fe000fff 0x0000000000040200\n\
                        0x0000000000001000 0x00000000000010ff 0x0000000000040101\n\
                        0x0000380800000000 0x0000380fffffffff 0x000000000014220c\n\
                        0x0000000000000000 0x0000000000000000 0x0000000000000000\n\
                        0x0000000000000000 0x0000000001ffffff 0x000000002014220c\n";
        assert_eq!(placed_bars(resource), [bar(4096, false), bar(32 << 30, true)]);
    }

    fn bar(size: u64, prefetchable: bool) -> Bar {
        Bar { size: ByteSize(size), prefetchable }
    }

    #[test]
    fn an_unplaced_bar_shows_in_its_register_or_in_the_log_of_this_arrival() {
        let (address, resource) = ("0000:03:00.0".parse().unwrap(), "0x0 0x0 0x0\n".repeat(6));
        let mut config = [0; 64];
        let unplaced = |config: &[u8], log: &str| unplaced_bars(address, &resource, config, log);
        let old = "pci 0000:03:00.0: BAR 0: failed to assign [mem size 0x01000000]\n";
        assert_eq!(unplaced(&config, old), [Some(bar(16 << 20, false))]);
        let arrival = format!("{old}pci 0000:03:00.0: [1b36:0005] type 00 class 0x00ff00\n");
        assert_eq!(unplaced(&config, &arrival), []);

        // The upper half of a 64-bit BAR is an address, whatever its low bits look like.
        (config[0x18], config[0x1c]) = (0x0c, 0x08);
        assert_eq!(unplaced(&config, ""), [None]);
        let new = "pci 0000:03:00.0: BAR 2 [mem size 0x800000000 64bit pref]: failed to assign";
        assert_eq!(unplaced(&config, &(arrival + new)), [Some(bar(32 << 30, true))]);
    }

    #[test]
    fn the_slot_number_comes_from_the_express_capability() {
        let mut config = [0; 256];
        config[0x34] = 0x40;
        config[0x40..0x42].copy_from_slice(&[0x05, 0x90]);
        config[0x90..0x94].copy_from_slice(&[0x10, 0, 0x62, 0x01]);
        config[0xa4..0xa8].copy_from_slice(&(11_u32 << 19 | 0x7b).to_le_bytes());
        let slot = |it: &[u8]| slot_capabilities(|at| it.get(at..)?.first_chunk().copied());
        assert_eq!(slot(&config), Some(SlotCapabilities { number: 11, hot_plug: true }));
        assert_eq!(slot(&config[..64]), None);
        config[0x41] = 0x40;
        assert_eq!(slot(&config), None, "a list that loops");
    }
}
