//! Making a kernel region of an entry's pieces, and taking it apart.

use std::path::PathBuf;

use laneyard_api::agent::{MemoryItem, Sharing};
use laneyard_core::agent::host::Setback;

use super::blocks;
use super::bus::{Bus, Object, has_driver, targets};
use super::look::Layers;
use super::placement::{Need, Placement, place};
use crate::linux::child::{DEADLINE, Runner, UNSTOPPABLE, unable};
use crate::linux::{Host, lock};

/// Left to itself, `kmem` takes each new dax device, and a udev rule may then put it online. That
/// would overwrite a shared region, so no driver is offered the device. One script does it all,
/// which puts the setting back even if the agent dies.
const BIND_UNCLAIMED: &str = r#"
    region=$1 bind=$2 autoprobe=$3
    read -r was <"$autoprobe" || exit
    trap 'echo "$was" >"$autoprobe"' EXIT
    echo 0 >"$autoprobe" && env echo "${region##*/}" >"$bind" || exit
    for _ in $(seq 100); do
        for device in "$region"/dax_region*/dax[0-9]*; do [ -e "$device" ] && exit; done
        sleep 0.1
    done
    echo "the kernel made no dax device of ${region##*/}" >&2
    exit 1"#;

impl Host {
    /// Before a dax device exists, since a driver takes whatever is unclaimed as it loads.
    pub(super) fn load_dax_drivers(&self, runner: &Runner) {
        let modules = ["dax_cxl", "device_dax", "kmem"];
        for module in modules.iter().filter(|it| !self.root.join("sys/module").join(it).exists()) {
            if let Err(why) = runner.run(runner.command("modprobe").args(["-b", module]), DEADLINE)
            {
                tracing::debug!("{module} would not load: {why}");
            }
        }
    }

    /// If it fails, nothing is left of the attempt.
    pub(super) fn map(
        &self,
        runner: &Runner,
        item: &MemoryItem,
        layers: &Layers,
    ) -> Result<(), Setback> {
        if let Some(why) = layers.obstacle.clone().or(blocks::objection(&self.root)) {
            return Err(Setback::Failed(why));
        }
        if layers.missing.is_some() || layers.is_mapped {
            // The next look will say what is to be done.
            return Ok(());
        }
        self.load_dax_drivers(runner);
        if !has_driver(&self.root, "cxl", "cxl_dax_region") {
            return Err(unable("the kernel lacks its `dax_cxl` module, which came with Linux 6.3"));
        }
        let _turn = lock(&self.memory.regions);
        self.delete_vacant_regions(runner)?;
        let need = Need {
            pieces: &layers.pieces,
            bytes: item.each.0.saturating_mul(item.pieces.len() as u64),
            alignment: blocks::size(&self.root).unwrap_or(1),
            is_shared: item.access != Sharing::Private,
        };
        let placement = place(&self.root, &self.cxl_bus()?, &need).map_err(Setback::Failed)?;
        let made = self.assemble(runner, item, &need, &placement);
        let undone = match made {
            Ok(()) => Ok(()),
            Err(_) => self.layers(item).map_err(unable).and_then(|it| dismantle(runner, &it)),
        };
        made.and(undone).and(self.delete_vacant_regions(runner))
    }

    fn assemble(
        &self,
        runner: &Runner,
        item: &MemoryItem,
        need: &Need,
        placement: &Placement,
    ) -> Result<(), Setback> {
        for bytes in &placement.padding {
            create(runner, placement, placement.window.bridges.len(), *bytes)?;
        }
        let region = create(runner, placement, need.pieces.len(), need.bytes)?;
        let mut writes = Vec::new();
        for (at, decoder) in need.pieces.iter().map(|piece| &piece.decoders[0]).enumerate() {
            writes.extend([
                ("ram".to_owned(), decoder.file("mode")),
                (item.each.0.to_string(), decoder.file("dpa_size")),
                (decoder.name(), region.file(&format!("target{at}"))),
            ]);
        }
        writes.push(("1".to_owned(), region.file("commit")));
        runner.write(writes)?;
        let files = ["sys/bus/cxl/drivers/cxl_region/bind", "sys/bus/dax/drivers_autoprobe"];
        let mut script = runner.shell(BIND_UNCLAIMED, [&region.0]);
        runner.run(script.args(files.map(|it| self.root.join(it))), UNSTOPPABLE).map(drop)
    }

    pub(super) fn unmap(
        &self,
        runner: &Runner,
        item: &MemoryItem,
        layers: &Layers,
    ) -> Result<(), Setback> {
        layers.check_idle(self)?;
        for dax in &layers.daxes {
            // It waits for pinned pages, so it must not hold up other regions.
            self.unbind_dax(runner, dax)?;
            // Or the kernel would not find the file to remove it.
            self.unhide(dax)?;
        }
        // `kmem` lets go even of a block that has come online meanwhile, which then stays in use.
        let layers = self.layers(item).map_err(unable)?;
        layers.check_idle(self)?;
        let _turn = lock(&self.memory.regions);
        dismantle(runner, &layers)
    }

    /// Those with no piece only take up addresses: padding, and what vanished pieces have left.
    fn delete_vacant_regions(&self, runner: &Runner) -> Result<(), Setback> {
        let bus = self.cxl_bus()?;
        let vacant = bus.all("region").filter(|it| targets(it).is_ok_and(|it| it.is_empty()));
        runner.write(vacant.map(deletion))
    }

    fn cxl_bus(&self) -> Result<Bus, Setback> {
        Bus::read(&self.root, "cxl").map_err(unable)
    }
}

/// A region that has its addresses, and no piece yet.
fn create(runner: &Runner, at: &Placement, ways: usize, bytes: u64) -> Result<Object, Setback> {
    let window = &at.window.decoder;
    let name = window.text("create_ram_region").map_err(unable)?.unwrap_or_default();
    let region = Object(window.file(&name));
    runner.write([
        (name, window.file("create_ram_region")),
        (at.stripe_bytes.to_string(), region.file("interleave_granularity")),
        (ways.to_string(), region.file("interleave_ways")),
        (bytes.to_string(), region.file("size")),
    ])?;
    Ok(region)
}

fn deletion(region: &Object) -> (String, PathBuf) {
    (region.name(), region.parent().file("delete_region"))
}

/// Resetting a region's decoders also writes back whatever the processors have cached of it.
fn dismantle(runner: &Runner, layers: &Layers) -> Result<(), Setback> {
    let zero = |file| ("0".to_owned(), file);
    let regions = layers.regions.iter().flat_map(|it| [zero(it.file("commit")), deletion(it)]);
    let decoders = layers.pieces.iter().flat_map(|piece| piece.decoders.iter().rev());
    runner.write(regions.chain(decoders.map(|it| zero(it.file("dpa_size")))))
}
