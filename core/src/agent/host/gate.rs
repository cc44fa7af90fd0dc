//! What a host does early in each boot, before any agent runs, to keep drivers off pooled devices.
//!
//! The installer writes these steps into the boot script, and the simulated kernel takes the same
//! list. Only the agent opens the gate, one device at a time, on the director's word.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootStep {
    /// Rule 10: a host that has called a device released may restart before it is unbound.
    HoldPresent,
    /// Rule 11: a cancelled bind may land after the host has found nothing to release.
    HoldArrivals,
}

pub const AT_BOOT: &[BootStep] = &[BootStep::HoldPresent, BootStep::HoldArrivals];
