//! What PCI says about a device: its name and kind, its address, its BARs and its slot, and
//! whether a port has room for it.
//!
//! Pure: callers read sysfs and pass the bytes in.

mod catalogue;
mod pci;
mod read;
mod room;

pub use catalogue::{Identity, Product, identify, products};
pub use laneyard_api::Address;
pub use pci::{SlotCapabilities, bridge_windows, placed_bars, slot_capabilities, unplaced_bars};
pub use read::{Format, Reading, Unreadable, read_capture, read_captures};
pub use room::{Misfit, Needs};
