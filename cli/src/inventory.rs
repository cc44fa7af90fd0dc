//! Commands that show devices, hosts and fabrics.

use anyhow::{Result, ensure};
use laneyard_api::rest::{
    AgentStatus, CheckReport, Device, DeviceState, DeviceViews, Fabric, Host, OwnedClaim,
};
use laneyard_api::{
    FabricName, Finding, FindingCode, HostCheck, HostName, HotplugPort, Kind, Severity, Span,
    count_of, list,
};
use laneyard_client::Request;

use crate::args::DeviceFilter;
use crate::output::{decode, details, maybe, sections, table, tally};
use crate::{Context, memory, telemetry};

const DEVICE_COLUMNS: [&str; 9] =
    ["ID", "MODEL", "STATE", "FREE", "CHASSIS", "SLOT", "HOST", "COMPOSITION", "REASON"];

fn device_row(it: Device) -> [String; 9] {
    let owner = owner(&it);
    let withheld = || {
        Some(format!("will be withheld: {}", it.quarantine.as_ref().or(it.maintenance.as_ref())?))
    };
    let reason = it.reason.clone().or_else(withheld);
    let found = it.findings.first().map(|finding| finding.detail.clone());
    let reason =
        if it.state.is(DeviceState::Reserved) { found.or(reason) } else { reason.or(found) };
    let (id, state, slot) = (it.id.to_string(), it.state.to_string(), it.slot.to_string());
    let free =
        maybe(it.free_bytes.zip(it.size_bytes).map(|(free, size)| format!("{free} of {size}")));
    [id, it.model, state, free, it.chassis.to_string(), slot, list(it.hosts), owner, maybe(reason)]
}

pub(crate) fn device_table(devices: Vec<Device>) -> String {
    table(DEVICE_COLUMNS, devices.into_iter().map(device_row))
}

fn findings(findings: &[Finding]) -> String {
    let one = |Finding { severity, detail, fix, .. }: &Finding| {
        format!("{severity}: {detail}.\n  {fix}.")
    };
    findings.iter().map(one).collect::<Vec<_>>().join("\n")
}

fn yes_or_no(is_so: bool) -> String {
    if is_so { "yes" } else { "no" }.to_owned()
}

pub(crate) fn owner(device: &Device) -> String {
    if device.memory.is_some() {
        return list(memory::owners(device));
    }
    let tenant = device.tenant.as_ref().filter(|tenant| **tenant != Default::default());
    let volume = device.volume.as_ref().map(|volume| format!("{volume} (volume)"));
    let name = device.composition.as_ref().map(ToString::to_string).or(volume);
    maybe(tenant.map(|tenant| format!("{tenant}/"))) + &maybe(name)
}

pub(crate) async fn devices(cx: &Context, filter: DeviceFilter) -> Result<()> {
    let request =
        cx.client.get(&["devices"]).query("kind", filter.kind).query("state", filter.state);
    let request = request
        .query("model", filter.model)
        .query("host", filter.host)
        .query("fabric", filter.fabric)
        .query("search", filter.search);
    cx.out.list(request.all().await?, "No devices.", DEVICE_COLUMNS, device_row)
}

/// Shows the device that a request answers with.
pub(crate) async fn device(cx: &Context, request: Request<'_>) -> Result<()> {
    cx.out.show(&request.send().await?.json, |it: Device| {
        let unsaid = |why: &Option<String>| maybe(why.as_ref().filter(|_| *why != it.reason));
        let (quarantine, maintenance) = (unsaid(&it.quarantine), unsaid(&it.maintenance));
        let [link, errors, firmware, power, heat] = telemetry::cells(it.telemetry.as_ref());
        let facts = details([
            ("Id", it.id.to_string()),
            ("State", it.state.to_string()),
            ("Composition", owner(&it)),
            ("Reason", maybe(it.reason)),
            ("Quarantine", quarantine),
            ("Maintenance", maintenance),
            ("Set aside for", maybe(it.reserved_for.as_ref())),
            ("Host", list(it.hosts)),
            ("Model", it.model),
            ("Vendor", maybe(it.vendor)),
            ("PCI id", it.pci_id.to_string()),
            ("Serial", maybe(it.serial)),
            ("UUID", maybe(it.uuid)),
            ("Size", maybe(it.size_bytes)),
            ("Free", maybe(it.free_bytes)),
            ("BARs", list(it.bars_bytes)),
            ("Rated power", maybe(it.power_watts.map(|watts| format!("{watts} W")))),
            ("Place", format!("slot {} of {}, on fabric {}", it.slot, it.chassis, it.fabric)),
            ("Port", it.port.to_string()),
            ("Shares it with", list(it.shares_port_with)),
            ("Link", link),
            ("Link errors", errors),
            ("Firmware", firmware),
            ("Power", power),
            ("Temperature", heat),
        ]);
        sections([facts, maybe(it.memory.as_ref().map(memory::of_device)), findings(&it.findings)])
    })
}

pub(crate) async fn views(cx: &Context, id: &str) -> Result<()> {
    cx.out.show(&cx.client.get(&["devices", id, "views"]).send().await?.json, |it: DeviceViews| {
        let of = |span: Option<Span>| maybe(span.map(|span| format!(" ({span})")));
        let bindings = it.switch.bindings.iter().map(|it| {
            let host = it.host.as_ref().map(|host| format!(", which is {host}"));
            ("Switch", format!("bound to port {}{}{}", it.upstream, maybe(host), of(it.span)))
        });
        let why = maybe(it.switch.reason.as_ref().map(|why| format!(": {why}")));
        let unbound = it.switch.bindings.is_empty().then(|| format!("{}{why}", it.switch.state));
        let hosts = it.hosts.iter().map(|it| {
            let place = list(it.address.iter().chain(&it.device_path));
            let place = maybe(Some(place).filter(|it| !it.is_empty()).map(|it| format!(" ({it})")));
            ("Host", format!("{}{} says {}{place}", it.host, of(it.span), it.says))
        });
        let claims = it.claims.iter().map(|OwnedClaim { composition, claim, .. }| {
            let owner = composition.as_ref().map_or("cleaning", |name| name.as_str());
            let what = claim.waiting_for.as_ref().map(|what| format!(", waiting for {what}"));
            ("Claim", format!("{} on {}, for {owner}{}", claim.phase, claim.host, maybe(what)))
        });
        details(bindings.chain([("Switch", maybe(unbound))]).chain(hosts).chain(claims))
    })
}

fn agent(status: &AgentStatus) -> String {
    status.state.to_string() + &maybe(status.problem.as_ref().map(|why| format!(": {why}")))
}

fn host_agent(host: &Host) -> String {
    if host.agentless { "none".to_owned() } else { agent(&host.agent) }
}

fn notes(host: &Host) -> String {
    let roles = [
        (host.cleaning, "cleaning host"),
        (host.keep_off, "keep off"),
        (host.restarting, "restarting"),
    ];
    let roles = roles.into_iter().filter(|(is_so, _)| *is_so).map(|(_, role)| role.to_owned());
    let found = host
        .findings
        .iter()
        .filter(|it| !it.code.is(FindingCode::AgentAway) && !it.code.is(FindingCode::NoAgent));
    let mut notes: Vec<_> =
        roles.chain(found.map(|it| it.code.to_string().replace('_', " "))).collect();
    notes.dedup();
    list(notes)
}

fn port_table(ports: Vec<HotplugPort>) -> String {
    // A fabric's ports are mostly alike, so a run of them is one row.
    let room = |it: &HotplugPort| {
        (it.bus_numbers, it.window_bytes, it.prefetchable_window_bytes, it.gated)
    };
    let runs = ports.chunk_by(|a, b| room(a) == room(b) && a.slot.checked_add(1) == Some(b.slot));
    let rows = runs.map(|run| {
        let (it, last) = (&run[0], run[run.len() - 1].slot);
        let (slots, address) = if run.len() == 1 {
            (it.slot.to_string(), it.address.clone())
        } else {
            (format!("{}-{last}", it.slot), String::new())
        };
        [
            slots,
            address,
            maybe(it.bus_numbers),
            maybe(it.window_bytes),
            maybe(it.prefetchable_window_bytes),
            yes_or_no(it.gated),
        ]
    });
    table(["SLOT", "ADDRESS", "BUSES", "WINDOW", "PREFETCHABLE", "GATED"], rows)
}

pub(crate) async fn check_host(cx: &Context, name: &HostName) -> Result<()> {
    let json = cx.client.get(&["hosts", name.as_str(), "check"]).send().await?.json;
    cx.out.show(&json, |it: HostCheck| {
        let fits = it.models.iter().map(|it| {
            let doubt = if it.bars_known { "" } else { " (BARs not yet known)" };
            [
                it.kind.to_string(),
                it.model.clone(),
                format!("{} of {}{doubt}", it.fits, it.in_reach),
            ]
        });
        let limits = it
            .models
            .iter()
            .filter(|it| it.fits > 0)
            .filter_map(|it| Some(format!("No more {}: {}.", it.model, it.limit.as_ref()?)));
        let verdict = match it.findings.len() {
            0 => format!("Nothing is wrong with {name}."),
            count => format!("{name} has {}.", count_of(count, "finding")),
        };
        let (fits, limits) =
            (table(["KIND", "MODEL", "FITS AT ONCE"], fits), limits.collect::<Vec<_>>().join("\n"));
        sections([port_table(it.ports), fits, limits, findings(&it.findings), verdict])
    })?;
    let is_usable =
        decode::<HostCheck>(&json)?.findings.iter().all(|it| !it.severity.is(Severity::Problem));
    ensure!(is_usable, "{name} has a problem that keeps work from being done");
    Ok(())
}

pub(crate) async fn hosts(cx: &Context, labels: &[String]) -> Result<()> {
    let hosts = cx.client.get(&["hosts"]).query("label", labels).all().await?;
    let header =
        ["NAME", "AGENT", "FABRICS", "DEVICES", "MEMORY", "COMPOSITIONS", "LABELS", "NOTES"];
    cx.out.list(
        hosts,
        "No host agent has connected yet. See `laneyard hosts enrol`.",
        header,
        |it: Host| {
            let fabrics = list(it.adapters.iter().map(|adapter| &adapter.fabric));
            let devices =
                tally(it.devices.iter().map(|id| id.kind).filter(|it| *it != Kind::Memory));
            let memory = maybe(Some(it.claimed_memory_bytes).filter(|size| size.0 > 0));
            [
                it.name.to_string(),
                host_agent(&it),
                fabrics,
                devices,
                memory,
                list(&it.compositions),
                it.labels.to_string(),
                notes(&it),
            ]
        },
    )
}

pub(crate) async fn host(cx: &Context, name: &HostName) -> Result<()> {
    cx.out.show(&cx.client.get(&["hosts", name.as_str()]).send().await?.json, |it: Host| {
        let memory = memory::of_host(&it);
        let facts = details([
            ("Name", it.name.to_string()),
            ("Agent", host_agent(&it)),
            ("Notes", notes(&it)),
            ("Version", maybe(it.agent.version)),
            ("Kernel", maybe(it.kernel)),
            ("Labels", it.labels.to_string()),
            ("Closed", maybe(it.closed.as_ref())),
            ("Hot-plug", maybe(it.hot_plug.map(yes_or_no))),
            ("Power", maybe(it.power)),
            ("Gated", maybe(it.gated.map(yes_or_no))),
            ("Device limit", maybe(it.max_devices)),
            ("Devices", list(it.devices)),
            ("Compositions", list(it.compositions)),
        ]);
        let adapters = it.adapters.into_iter().map(|it| {
            [
                it.fabric.to_string(),
                it.port.to_string(),
                maybe(it.hotplug_ports.filter(|count| *count > 0)),
            ]
        });
        sections([
            facts,
            memory,
            table(["FABRIC", "CABLED TO", "HOT-PLUG PORTS"], adapters),
            port_table(it.ports),
            findings(&it.findings),
        ])
    })
}

fn adoption(fabric: &Fabric) -> String {
    if fabric.frozen { "frozen".to_owned() } else { yes_or_no(fabric.adopted) }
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
            ("It can", maybe(it.capabilities.map(telemetry::abilities))),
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
        let chassis = it.chassis.iter().map(|it| {
            let budget = it.power_budget_watts.map(|watts| format!("{watts} W"));
            [
                it.name.to_string(),
                format!("{} W", it.power_lent_watts),
                maybe(budget),
                maybe(it.maintenance.as_ref()),
            ]
        });
        let chassis = table(["CHASSIS", "POWER LENT", "BUDGET", "MAINTENANCE"], chassis);
        sections([
            facts,
            cables,
            chassis,
            table(["CHASSIS", "SLOT", "PORT", "DEVICES"], slots),
            telemetry::of_fabric(&it.telemetry),
            findings(&it.findings),
        ])
    })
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
