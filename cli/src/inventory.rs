//! Commands for devices, hosts and fabrics.

use anyhow::{Result, ensure};
use laneyard_api::rest::{Adoption, AgentStatus, CheckReport, Device, DeviceState, Fabric, Host};
use laneyard_api::{FabricName, HostName, count_of, list};
use laneyard_client::Method;

use crate::Context;
use crate::args::{DeviceFilter, Devices};
use crate::output::{decode, details, maybe, sections, table, tally};

const DEVICE_COLUMNS: [&str; 8] =
    ["ID", "MODEL", "STATE", "CHASSIS", "SLOT", "HOST", "COMPOSITION", "REASON"];

fn device_row(it: Device) -> [String; 8] {
    let owner = owner(&it);
    let (id, state, slot) = (it.id.to_string(), it.state.to_string(), it.slot.to_string());
    [id, it.model, state, it.chassis.to_string(), slot, list(it.hosts), owner, maybe(it.reason)]
}

fn owner(device: &Device) -> String {
    let tenant = device.tenant.as_ref().filter(|tenant| **tenant != Default::default());
    maybe(tenant.map(|tenant| format!("{tenant}/"))) + &maybe(device.composition.as_ref())
}

pub(crate) async fn devices(
    cx: &Context,
    action: Option<Devices>,
    filter: DeviceFilter,
) -> Result<()> {
    let request = match action.unwrap_or(Devices::List) {
        Devices::Show { id } => cx.client.get(&["devices", &id]),
        Devices::Admit { id } => cx.client.request(Method::POST, &["devices", &id, "admit"]),
        Devices::List => {
            let request = (cx
                .client
                .get(&["devices"])
                .query("kind", filter.kind)
                .query("state", filter.state))
            .query("model", filter.model)
            .query("host", filter.host)
            .query("fabric", filter.fabric);
            return cx.out.list(request.all().await?, "No devices.", DEVICE_COLUMNS, device_row);
        }
    };
    cx.out.show(&request.send().await?.json, |it: Device| {
        details([
            ("Id", it.id.to_string()),
            ("State", it.state.to_string()),
            ("Composition", owner(&it)),
            ("Reason", maybe(it.reason)),
            ("Host", list(it.hosts)),
            ("Model", it.model),
            ("Vendor", maybe(it.vendor)),
            ("PCI id", it.pci_id.to_string()),
            ("Serial", maybe(it.serial)),
            ("UUID", maybe(it.uuid)),
            ("Size", maybe(it.size_bytes)),
            ("BARs", list(it.bars_bytes)),
            ("Place", format!("slot {} of {}, on fabric {}", it.slot, it.chassis, it.fabric)),
            ("Port", it.port.to_string()),
            ("Shares it with", list(it.shares_port_with)),
        ])
    })
}

fn agent(status: &AgentStatus) -> String {
    status.state.to_string() + &maybe(status.problem.as_ref().map(|why| format!(": {why}")))
}

pub(crate) async fn hosts(cx: &Context, labels: &[String]) -> Result<()> {
    let hosts = cx.client.get(&["hosts"]).query("label", labels).all().await?;
    let header = ["NAME", "AGENT", "FABRICS", "DEVICES", "COMPOSITIONS", "LABELS"];
    cx.out.list(
        hosts,
        "No host agent has connected yet. See `laneyard hosts enrol`.",
        header,
        |it: Host| {
            let fabrics = list(it.adapters.iter().map(|adapter| &adapter.fabric));
            let devices = tally(it.devices.iter().map(|id| id.kind));
            [
                it.name.to_string(),
                agent(&it.agent),
                fabrics,
                devices,
                list(it.compositions),
                it.labels.to_string(),
            ]
        },
    )
}

pub(crate) async fn host(cx: &Context, name: &HostName) -> Result<()> {
    cx.out.show(&cx.client.get(&["hosts", name.as_str()]).send().await?.json, |it: Host| {
        let facts = details([
            ("Name", it.name.to_string()),
            ("Agent", agent(&it.agent)),
            ("Version", maybe(it.agent.version)),
            ("Kernel", maybe(it.kernel)),
            ("Labels", it.labels.to_string()),
            ("Hot-plug", maybe(it.hot_plug.map(|can| if can { "yes" } else { "no" }))),
            ("Device limit", maybe(it.max_devices)),
            ("Devices", list(it.devices)),
            ("Compositions", list(it.compositions)),
        ]);
        let adapters = it
            .adapters
            .into_iter()
            .map(|it| [it.fabric.to_string(), it.port.to_string(), maybe(it.hotplug_ports)]);
        let ports = it.ports.into_iter().map(|it| {
            [
                it.slot.to_string(),
                it.address,
                maybe(it.bus_numbers),
                maybe(it.window_bytes),
                maybe(it.prefetchable_window_bytes),
            ]
        });
        sections([
            facts,
            table(["FABRIC", "CABLED TO", "HOT-PLUG PORTS"], adapters),
            table(["SLOT", "ADDRESS", "BUSES", "WINDOW", "PREFETCHABLE"], ports),
        ])
    })
}

fn adoption(fabric: &Fabric) -> String {
    if fabric.adopted { "yes" } else { "no" }.to_owned()
}

pub(crate) async fn fabrics(cx: &Context) -> Result<()> {
    let fabrics = cx.client.get(&["fabrics"]).all().await?;
    let header = ["NAME", "AGENT", "DRIVER", "ADOPTED", "HOSTS", "DEVICES"];
    cx.out.list(
        fabrics,
        "No fabric agent has connected yet. See `laneyard fabrics enrol`.",
        header,
        |it: Fabric| {
            let slots = it.chassis.iter().flat_map(|chassis| &chassis.slots);
            let devices = tally(slots.flat_map(|slot| &slot.devices).map(|id| id.kind));
            let driver = maybe(it.driver.as_ref());
            [
                it.name.to_string(),
                agent(&it.agent),
                driver,
                adoption(&it),
                it.adapters.len().to_string(),
                devices,
            ]
        },
    )
}

pub(crate) async fn fabric(cx: &Context, name: &FabricName) -> Result<()> {
    cx.out.show(&cx.client.get(&["fabrics", name.as_str()]).send().await?.json, |it: Fabric| {
        let facts = details([
            ("Name", it.name.to_string()),
            ("Agent", agent(&it.agent)),
            ("Adopted", adoption(&it)),
            ("Driver", maybe(it.driver)),
            ("Switches", list(it.switches.iter().map(|switch| &switch.name))),
        ]);
        let hosts = it
            .adapters
            .iter()
            .map(|it| [it.port.to_string(), format!("host {}", it.host), String::new()]);
        let links =
            it.links.iter().map(|it| [it.from.to_string(), it.to.to_string(), maybe(it.lanes)]);
        let slots = it.chassis.iter().flat_map(|chassis| {
            let name = &chassis.name;
            chassis.slots.iter().map(move |it| {
                [name.to_string(), it.number.to_string(), it.port.to_string(), list(&it.devices)]
            })
        });
        let cables = table(["PORT", "CABLED TO", "LANES"], hosts.chain(links));
        sections([facts, cables, table(["CHASSIS", "SLOT", "PORT", "DEVICES"], slots)])
    })
}

pub(crate) async fn adopt(cx: &Context, name: &FabricName, dry_run: bool) -> Result<()> {
    let request = cx.client.request(Method::POST, &["fabrics", name.as_str(), "adopt"]);
    cx.out.show(
        &request.flag("dry_run", dry_run).send().await?.json,
        |Adoption { devices, .. }| {
            let free = count_of(
                devices.iter().filter(|it| it.state.is(DeviceState::Free)).count(),
                "free device",
            );
            let verdict = if dry_run {
                format!("This was a dry run. Adopting {name} would give the pool {free}.")
            } else {
                format!("{name} is adopted, with {free}.")
            };
            let warning = "Drives are lent as they are: this version erases nothing.";
            sections([
                table(DEVICE_COLUMNS, devices.into_iter().map(device_row)),
                format!("{verdict} {warning}"),
            ])
        },
    )
}

pub(crate) async fn check(cx: &Context) -> Result<()> {
    let json = cx.client.get(&["check"]).send().await?.json;
    cx.out.show(&json, |CheckReport { violations }| match violations.join("\n") {
        none if none.is_empty() => "The records are consistent.".to_owned(),
        some => some,
    })?;
    ensure!(decode::<CheckReport>(&json)?.violations.is_empty(), "the records are inconsistent");
    Ok(())
}
