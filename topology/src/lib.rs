//! What PCI says about a device: its name and kind, its address, its BARs and its slot, and
//! whether a port has room for it. And what it says about a machine: its tree, read from sysfs or
//! from a capture, and whether data can go straight to its GPUs.
//!
//! Pure: callers do the reading, and pass in bytes or [`Files`].

mod capture;
mod catalogue;
mod config;
mod cufile;
mod drives;
mod files;
mod host;
mod pci;
mod read;
mod report;
mod room;
mod rules;
mod sizing;
mod system;
mod tree;

pub use capture::write_capture;
pub use catalogue::{Identity, Product, identify, products, speaks_rdma};
pub use config::{decode_config, skim_config};
pub use cufile::{read_cufile_json, without_fallback};
pub use drives::rated_read;
pub use files::{Files, Missing, Snapshot, lines_with};
pub use host::{healthy_host, pruned};
pub use laneyard_api::Address;
pub use pci::{SlotCapabilities, bridge_windows, placed_bars, slot_capabilities, unplaced_bars};
pub use read::{CAPTURE_BYTES, Format, Reading, Unreadable, read_capture, read_captures};
pub use report::{best_path_to, report};
pub use room::{Misfit, Needs};
pub use rules::links::line_rate;
pub use rules::pair::crosses_host_bridge;
pub use rules::{
    RouteOutlook, cufile_json, gds_routes, judge_drive, judge_mount, judge_nic, judge_peer,
};
pub use sizing::size;
pub use system::read_machine;
pub use system::software::CUFILE_JSON;
pub use tree::{gpus, nics, nvme_controllers, path_class};
