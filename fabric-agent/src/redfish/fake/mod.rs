//! Fake Redfish services: a fabric over a [`Board`], and a BMC.

mod bmc;
mod changes;
pub(super) mod front;
mod layout;
pub(super) mod pages;
pub(super) mod rack;

use std::io;
use std::path::Path;

pub use self::bmc::FakeBmc;
use self::front::{Backend, Manners, Served, Tasks};
use self::rack::Rack;
use crate::fake::Board;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// Sessions, expanded collections, zone actions, and a task for what is slow.
    Standard,
    /// Basic authentication, pages of three, zones edited by PATCH, a task for every change, no
    /// metrics, and no serials for GPUs.
    Plain,
    /// Seagate's memory appliance, with no devices, tasks or ETags.
    Seagate,
}

impl Variant {
    pub const ALL: [Self; 3] = [Self::Standard, Self::Plain, Self::Seagate];
}

/// Gives the YAML for a fabric agent, less `name` and `director`. Ports are `sw/N`, as on the
/// board, except that the appliance's memory is at `sw/999`.
pub fn start(board: &Board, folder: &Path, variant: Variant) -> io::Result<String> {
    serve(board, folder, variant, |rack| rack).map(|(_, config)| config)
}

pub(super) fn serve<B: Backend>(
    board: &Board,
    folder: &Path,
    variant: Variant,
    wrap: impl FnOnce(Rack) -> B,
) -> io::Result<(Served<B>, String)> {
    let strict = Manners { demands_etags: true, ..Manners::default() };
    let (manners, settings, devices) = match variant {
        Variant::Standard => {
            (Manners { expands: true, tasks: Tasks::WhenSlow, ..strict }, "max_sharers: 2", "")
        }
        Variant::Plain => {
            (Manners { page_size: Some(3), tasks: Tasks::Always, ..strict }, "auth: basic", "")
        }
        Variant::Seagate => (
            Manners::default(),
            "profile: seagate",
            "{port: sw/999, pci_id: \"8086:0d93\", kind: memory}",
        ),
    };
    let served = Served::start(wrap(Rack::new(board, variant)), manners, board, folder)?;
    let config = format!(
        "redfish: {{{}, {settings}}}\n\
         devices: [{devices}]\n\
         hosts:\n  \
           - {{host: h1, port: sw/0, memory_slots: {{0: 4}}}}\n  \
           - {{host: h2, port: sw/1, memory_slots: {{0: 4}}}}\n",
        served.access
    );
    Ok((served, config))
}
