//! `laneyard fabric-agent probe`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};
use laneyard_agent::write_private;
use laneyard_api::limits::{DOCUMENT_BYTES, RECORDING_BYTES};
use laneyard_api::{ByteSize, Endpoint, HostName, Port, list};
use laneyard_fabric_agent::probe::{Found, FoundPort, PortRole, Probe, Recording};
use laneyard_topology::identify;
use serde_json::json;

use crate::output::{Output, clean, details, maybe, note, print, sections, table};
use crate::{args, telemetry};

fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let most = ByteSize(limit as u64);
    ensure!(bytes.len() <= limit, "{} is larger than the limit of {most}", path.display());
    Ok(bytes)
}

/// Never over another file, which could be a configuration that has been filled in.
fn save(path: &Path, text: &str) -> Result<()> {
    ensure!(!path.exists(), "{} exists already; remove it, or give another name", path.display());
    write_private(path, text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) async fn probe(config: &Path, flags: args::Probe, out: Output) -> Result<()> {
    let (source, probe) = match &flags.replay {
        Some(path) => {
            let recording: Recording =
                laneyard_api::document::read_json(&read(path, RECORDING_BYTES)?)
                    .with_context(|| format!("{} is not a probe's recording", path.display()))?;
            (path.as_path(), Probe::replay(&recording).await)
        }
        None => (config, Probe::live(&read(config, DOCUMENT_BYTES)?).await),
    };
    let probe = probe.map_err(|why| anyhow!("{}: {why}", source.display()))?;
    if let Some(path) = &flags.record {
        save(path, &format!("{:#}\n", json!(probe.recording)))?;
        note(format!(
            "Recorded in {}. It holds addresses and serial numbers, but no password or key.",
            path.display()
        ));
    }
    let found = probe.found.as_ref();
    let found = found.map_err(|why| anyhow!("the fabric cannot be read: {}", clean(why)))?;
    let (draft, Probe { hosts, power, problems, .. }) = (probe.draft().unwrap_or_default(), &probe);
    if out.is_json {
        let all = json!({"found": found, "power": power, "problems": problems, "draft": draft});
        print(format!("{all:#}"));
    } else {
        let power = power.iter().map(|(host, state)| [host.to_string(), state.to_string()]);
        let ending = match () {
            () if !hosts.is_empty() && problems.is_empty() => {
                "The configuration agrees with the switch. Only a host can show that a cable is right."
            }
            () if hosts.is_empty() && flags.draft.is_none() => draft.trim_end(),
            () => "",
        };
        let power = table(["HOST", "ITS BMC SAYS"], power);
        print(clean(sections([describe(found, hosts), power, ending.to_owned()])));
    }
    if let Some(path) = &flags.draft {
        save(path, &draft)?;
        note(format!("Drafted {}.", path.display()));
    }
    ensure!(problems.is_empty(), "{}: {}", source.display(), clean(problems.join("; ")));
    Ok(())
}

fn describe(found: &Found, hosts: &BTreeMap<Port, HostName>) -> String {
    let switches = found.switches.iter().map(|(name, it)| (name.to_string(), it.clone()));
    let header = ["PORT", "LEADS TO", "CALLED", "HOLDS", "JOINED TO", "LINK", "ERRORS"];
    sections([
        details([("It can", telemetry::abilities(found.capabilities))]),
        telemetry::of_fabric(&switches.collect()),
        table(header, found.ports.iter().map(|it| row(it, hosts))),
    ])
}

fn row(it: &FoundPort, hosts: &BTreeMap<Port, HostName>) -> [String; 7] {
    let [link, errors, ..] = telemetry::cells(Some(&it.telemetry));
    let role = match it.role {
        PortRole::Host => hosts.get(&it.port).map_or("a host", HostName::as_str),
        PortRole::Device if it.devices.is_empty() => "an empty slot",
        PortRole::Device => "a device",
        PortRole::Fabric if it.joined_to.is_some() => "a switch",
        PortRole::Fabric => "something else",
    };
    let named = |port| hosts.get(port).map_or_else(|| port.to_string(), HostName::to_string);
    let joined =
        it.joined_to.as_ref().map_or("unknown".to_owned(), |it| list(it.iter().map(named)));
    let (label, holds) = (maybe(it.label.as_ref()), list(it.devices.iter().map(device)));
    [it.port.to_string(), role.to_owned(), label, holds, joined, link, errors]
}

fn device(it: &Endpoint) -> String {
    let identity = identify(it);
    let model = match identity.model {
        _ if it.pci_id.vendor == u16::MAX && it.model.is_none() => "(unidentified)".to_owned(),
        model => model,
    };
    let sort = it.memory.as_ref().map(|facts| facts.partitioning.to_string());
    let size = it.size_bytes.map(|size| size.to_string());
    let parts = [Some(identity.kind.to_string()), Some(model), size, sort, it.serial.clone()];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
