//! Whether a hot-plug port has the bus numbers and address windows for what is to be put under it.
//!
//! What is unknown, of the port or of the devices, refuses nothing: the host judges it afterwards.

use laneyard_api::{Bar, ByteSize, HotplugPort};

/// A bridge's windows come in whole multiples of this.
const GRANULE: u64 = 1 << 20;

/// A stretch of addresses that must start at a multiple of `alignment`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Block {
    alignment: u64,
    size: u64,
}

/// What the devices behind one switch port ask of the host's port above them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs {
    prefetchable: Vec<Block>,
    ordinary: Vec<Block>,
    bus_numbers: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    BusNumbers {
        has: u16,
        needed: u16,
    },
    /// `needed` counts what alignment wastes in this very window.
    Window {
        has: ByteSize,
        needed: ByteSize,
        prefetchable: bool,
    },
}

/// How far past `start` the blocks reach, placed the most aligned first as Linux places them.
fn extent(start: u64, blocks: &[Block]) -> u64 {
    let (start, mut placed) = (u128::from(start), Vec::<(u128, u128)>::new());
    for Block { alignment, size } in blocks {
        let (alignment, size) = (u128::from(*alignment).max(1), u128::from(*size));
        let mut at = start.next_multiple_of(alignment);
        for &(from, to) in &placed {
            if at < to && from < at + size {
                at = to.next_multiple_of(alignment);
            }
        }
        placed.insert(placed.partition_point(|(from, _)| *from < at), (at, at + size));
    }
    placed.last().map_or(0, |(_, end)| u64::try_from(end - start).unwrap_or(u64::MAX))
}

fn in_placing_order(blocks: impl IntoIterator<Item = Block>) -> Vec<Block> {
    let mut blocks: Vec<_> = blocks.into_iter().collect();
    blocks.sort_by(|a, b| b.cmp(a));
    blocks
}

impl Needs {
    /// Takes each device's BARs. Several devices share a port only behind a switch of their own,
    /// which has a bus on each side, and a bus and a window for each device.
    pub fn of(devices: &[&[Bar]]) -> Self {
        let blocks = |prefetchable| {
            let each = devices.iter().map(|bars| {
                let bars = bars.iter().filter(|bar| bar.prefetchable == prefetchable);
                in_placing_order(bars.map(|bar| Block { alignment: bar.size.0, size: bar.size.0 }))
            });
            let window = |bars: Vec<Block>| {
                let size = extent(0, &bars).checked_next_multiple_of(GRANULE).unwrap_or(u64::MAX);
                Some(Block { alignment: bars.first()?.alignment.max(GRANULE), size })
            };
            match devices {
                [_] => in_placing_order(each.flatten()),
                _ => in_placing_order(each.filter_map(window)),
            }
        };
        let bus_numbers = match devices.len() {
            1 => 1,
            several => u16::try_from(several + 2).unwrap_or(u16::MAX),
        };
        Self { prefetchable: blocks(true), ordinary: blocks(false), bus_numbers }
    }

    pub fn misfit(&self, port: &HotplugPort) -> Option<Misfit> {
        if let Some(has) = port.bus_numbers.filter(|has| *has < self.bus_numbers) {
            return Some(Misfit::BusNumbers { has, needed: self.bus_numbers });
        }
        let judge = |blocks: &[Block], prefetchable| {
            let (start, has) = match prefetchable {
                true => (port.prefetchable_window_start, port.prefetchable_window_bytes?),
                false => (port.window_start, port.window_bytes?),
            };
            let needed = ByteSize(extent(start.unwrap_or(0), blocks));
            (needed > has).then_some(Misfit::Window { has, needed, prefetchable })
        };
        judge(&self.ordinary, false).or_else(|| {
            let misfit = judge(&self.prefetchable, true)?;
            // The kernel puts what a prefetchable window cannot hold in the ordinary one.
            let spills = |kept: usize| {
                let (kept, spilt) = self.prefetchable.split_at(kept);
                let ordinary = in_placing_order([spilt, &self.ordinary].concat());
                judge(kept, true).is_none() && judge(&ordinary, false).is_none()
            };
            let can_spill = port.window_bytes.is_some() && (0..self.prefetchable.len()).any(spills);
            (!can_spill).then_some(misfit)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const GIB: u64 = 1 << 30;

    fn bars(ordinary: u64, prefetchable: &[u64]) -> Vec<Bar> {
        let bar = |size, prefetchable| Bar { size: ByteSize(size), prefetchable };
        prefetchable.iter().map(|size| bar(*size, true)).chain([bar(ordinary, false)]).collect()
    }

    fn port(ordinary: u64, start: u64, prefetchable: u64) -> HotplugPort {
        HotplugPort {
            bus_numbers: Some(4),
            window_bytes: Some(ByteSize(ordinary)),
            prefetchable_window_bytes: Some(ByteSize(prefetchable)),
            prefetchable_window_start: Some(start),
            ..HotplugPort::default()
        }
    }

    fn needed(devices: &[&[Bar]], port: &HotplugPort) -> Option<u64> {
        Needs::of(devices).misfit(port).map(|misfit| match misfit {
            Misfit::Window { needed, .. } => needed.0,
            Misfit::BusNumbers { needed, .. } => needed.into(),
        })
    }

    #[test]
    fn alignment_counts_as_well_as_size() {
        let gpu = bars(16 * MIB, &[32 * MIB, 32 * GIB]);
        assert_eq!(needed(&[&gpu], &port(16 * MIB, 0, 33 * GIB)), None);
        assert_eq!(needed(&[&gpu], &port(16 * MIB, 0, 32 * GIB)), Some(32 * GIB + 32 * MIB));
        assert_eq!(needed(&[&gpu], &port(2 * MIB, 0, 33 * GIB)), Some(16 * MIB));
        // The small BAR goes in the gap before the large one.
        assert_eq!(needed(&[&gpu], &port(16 * MIB, 16 * GIB, 40 * GIB)), Some(48 * GIB));
        assert_eq!(needed(&[&gpu], &port(16 * MIB, 16 * GIB, 48 * GIB)), None);
    }

    #[test]
    fn each_device_behind_a_switch_has_a_bus_and_an_aligned_window() {
        let gpu = bars(MIB, &[32 * MIB, 32 * GIB]);
        assert_eq!(needed(&[&gpu, &gpu], &port(2 * MIB, 0, 65 * GIB)), Some(96 * GIB + 32 * MIB));
        assert_eq!(needed(&[&gpu[..]; 3], &port(GIB, 0, 1024 * GIB)), Some(5));
    }

    #[test]
    fn a_small_bar_may_spill_and_what_is_unknown_refuses_nothing() {
        let gpu = bars(16 * MIB, &[32 * MIB, 32 * GIB]);
        assert_eq!(needed(&[&gpu], &port(64 * MIB, 0, 32 * GIB)), None);
        assert_eq!(needed(&[&gpu], &HotplugPort::default()), None);
        assert_eq!(needed(&[&[]], &port(0, 0, 0)), None);
        let absurd = bars(0, &[u64::MAX, u64::MAX]);
        assert!(needed(&[&absurd, &absurd], &port(0, u64::MAX, GIB)).is_some());
    }
}
