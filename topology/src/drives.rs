//! How fast drives read, for choosing how many a `throughput` needs.

use laneyard_api::{PciId, Throughput};

/// What any NVMe drive on four lanes of PCIe 3.0 can be expected to give.
const UNLISTED: u64 = 3000;

/// Vendor, device, and sequential reads in MB/s: the makers' ratings for each family, rounded down.
const RATINGS: [(u16, u16, u64); 6] = [
    (0x144d, 0xa826, 13_000), // Samsung PM174X
    (0x144d, 0xa824, 7000),   // Samsung PM173X
    (0x144d, 0xa80a, 6500),   // Samsung PM9A1, PM9A3
    (0x1344, 0x51c3, 6500),   // Micron 7450
    (0x1e0f, 0x0013, 13_000), // Kioxia CM7
    (0x8086, 0x0b60, 6500),   // Intel and Solidigm D7-P55xx, P56xx
];

/// An estimate.
pub fn rated_read(id: PciId) -> Throughput {
    let listed =
        RATINGS.iter().find(|(vendor, device, _)| (*vendor, *device) == (id.vendor, id.device));
    Throughput(listed.map_or(UNLISTED, |(.., rate)| *rate) * 1_000_000)
}
