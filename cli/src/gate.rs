//! Showing, installing and removing this host's gate. None of it needs a director.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use laneyard_api::{Gate as State, list};
use laneyard_host_agent::gate::{self, PortStatus};
use serde_json::{Value, json};

use crate::args::Gate;
use crate::output::{Output, sections, table};

const REBUILD: &str =
    "Rebuild the initramfs (`update-initramfs -u`, or `dracut -f`) and restart the host";

pub(crate) fn gate(action: Option<Gate>, root: &Path, out: Output) -> Result<()> {
    let (changed, verb) = match action.unwrap_or(Gate::Show) {
        Gate::Show => return show(root, out),
        Gate::Install { slot } => (gate::install(root, &slot), "Wrote"),
        Gate::Uninstall => (gate::uninstall(root), "Removed"),
    };
    let files = changed.map_err(|why| anyhow!(why))?;
    out.show(&json!({"files": files}), |_: Value| {
        let is_for_initramfs = |file: &PathBuf| ["initramfs-tools", "dracut"].iter().any(|tool| file.iter().any(|part| part == *tool));
        let next = match &files[..] {
            [] => "The gate is not installed.".to_owned(),
            files if verb == "Removed" || files.iter().any(is_for_initramfs) => format!("{REBUILD}."),
            _ => "This host has neither initramfs-tools nor dracut. Have its initramfs run \
                  `/usr/lib/laneyard/gate arm` before udev, with these files, pci-stub and od in it."
                .to_owned(),
        };
        sections([files.iter().map(|file| format!("{verb} {}\n", file.display())).collect::<String>().trim_end().to_owned(), next])
    })
}

fn show(root: &Path, out: Output) -> Result<()> {
    let (state, ports) = gate::inspect(root).map_err(|why| anyhow!(why))?;
    let listed = ports
        .iter()
        .map(|it| json!({"port": it.port, "occupants": it.occupants, "installed": it.is_listed}));
    out.show(
        &json!({"armed": state == State::Armed, "ports": listed.collect::<Value>()}),
        |_: Value| {
            let verdict = match &state {
                _ if ports.is_empty() => {
                    "This host shows no hot-plug port. Only root can read them.".to_owned()
                }
                State::Armed => "The gate is armed.".to_owned(),
                State::Leaky(why) => format!("The gate has run, but {why}."),
                State::Missing if ports.iter().any(|it| it.is_listed) => {
                    format!("The gate is installed, but has not run. {REBUILD}.")
                }
                State::Missing => {
                    "There is no gate. `laneyard gate install --slot N,N` installs one.".to_owned()
                }
            };
            let rows = ports.iter().map(|PortStatus { port, occupants, is_listed }| {
                let gate = match (port.gated, is_listed) {
                    (true, _) => "held",
                    (false, true) => "installed",
                    (false, false) => "open",
                };
                [port.slot.to_string(), port.address.clone(), gate.to_owned(), list(occupants)]
            });
            sections([table(["SLOT", "ADDRESS", "GATE", "UNDER IT"], rows), verdict])
        },
    )
}
