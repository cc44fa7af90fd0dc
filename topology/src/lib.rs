//! What PCI says about a device: its name and kind, its address, its BARs and its slot, and
//! whether a port has room for it.
//!
//! Pure: callers read sysfs and pass the bytes in.

mod catalogue;
mod config;
mod cufile;
mod files;
mod pci;
mod read;
mod room;
mod system;
mod tree;

pub use catalogue::{Identity, Product, identify, products};
pub use config::decode_config;
pub use cufile::read_cufile_json;
pub use files::{Files, Missing, Snapshot, lines_with};
pub use laneyard_api::Address;
pub use pci::{SlotCapabilities, bridge_windows, placed_bars, slot_capabilities, unplaced_bars};
pub use read::{Format, Reading, Unreadable, read_capture, read_captures};
pub use room::{Misfit, Needs};
pub use system::read_machine;
pub use system::software::CUFILE_JSON;
pub use tree::{gpus, nics, nvme_controllers, path_class};
