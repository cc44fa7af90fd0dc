//! First contact with a fabric: one reading, what it shows, and a configuration to fill in. It can
//! be recorded, so that someone without the hardware can see what the driver made of it.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::sync::Arc;

use laneyard_api::{
    ByteSize, Capabilities, Endpoint, HostName, Port, Power, SwitchName, Telemetry, document, list,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::protocol::{Holder, PortReading, Reading, Role, UNIDENTIFIED};
use crate::{AnyDriver, Driver, Exchange, Fabric, PowerCall, Tape};

const FORMAT: u32 = 1;
/// Enough to show the form. Some switches claim dozens.
const DRAFTED_SLOTS: usize = 4;
/// The keys of a configuration that say how to reach the fabric. None holds a secret itself.
const DRIVER_KEYS: [&str; 5] = ["cxl", "switchtec", "redfish", "liqid", "timeout"];

/// What a fabric says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub capabilities: Capabilities,
    pub switches: BTreeMap<SwitchName, Telemetry>,
    pub ports: Vec<FoundPort>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundPort {
    pub port: Port,
    pub role: PortRole,
    /// What the fabric's own tools call it.
    pub label: Option<String>,
    /// A host's, under which devices can be put.
    pub virtual_ports: Vec<u16>,
    pub devices: Vec<Endpoint>,
    /// The switch that it leads to, or the hosts' ports that have its devices. Null if unknown.
    pub joined_to: Option<Vec<Port>>,
    pub telemetry: Telemetry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortRole {
    Host,
    Device,
    Fabric,
}

/// A probe's exchanges, with what was made of them then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recording {
    format: u32,
    version: String,
    driver: Map<String, Value>,
    pub found: Result<Found, String>,
    exchanges: Vec<Exchange>,
}

pub struct Probe {
    pub recording: Recording,
    /// What the recording has found, with the devices as the configuration names them.
    pub found: Result<Found, String>,
    /// The hosts that the configuration has.
    pub hosts: BTreeMap<Port, HostName>,
    /// What their BMCs say.
    pub power: BTreeMap<HostName, Power>,
    /// What would keep an agent with this configuration from its work.
    pub problems: Vec<String>,
}

fn found_port(port: Port, it: PortReading, reading: &Reading) -> FoundPort {
    let loans = reading.loans.iter().filter(|(loan, _)| loan.port == port);
    let (mut virtual_ports, mut devices) = Default::default();
    let (role, joined_to) = match it.role {
        Role::Host { places } => {
            virtual_ports = places;
            (PortRole::Host, Some(Vec::new()))
        }
        Role::Fabric { peer } => (PortRole::Fabric, peer.map(|peer| vec![peer])),
        Role::Device { endpoints, holder } => {
            devices = endpoints;
            let hosts = match holder {
                Holder::Nobody => Some(loans.map(|(loan, _)| loan.upstream.clone()).collect()),
                Holder::Host { upstream, .. } => Some(vec![upstream]),
                Holder::Unknown => None,
            };
            (PortRole::Device, hosts)
        }
    };
    FoundPort {
        port,
        role,
        label: it.label,
        virtual_ports,
        devices,
        joined_to,
        telemetry: it.telemetry,
    }
}

impl From<&Reading> for Found {
    fn from(reading: &Reading) -> Self {
        let ports = reading.ports.clone().into_iter();
        Self {
            capabilities: reading.capabilities,
            switches: reading.switches.clone(),
            ports: ports.map(|(port, it)| found_port(port, it, reading)).collect(),
        }
    }
}

impl Probe {
    /// Fails only if `config` is wrong. A fabric that cannot be read is worth recording too.
    pub async fn live(config: &[u8]) -> Result<Self, String> {
        Self::run(config, Tape::Recording(Default::default())).await
    }

    /// Reads the recording in place of the fabric, and connects to nothing.
    pub async fn replay(recording: &Recording) -> Result<Self, String> {
        if recording.format != FORMAT {
            return Err(format!("it is from version {}, and needs a later one", recording.version));
        }
        if let (Err(why), []) = (&recording.found, &recording.exchanges[..]) {
            return Err(format!("the probe failed before it had sent anything: {why}"));
        }
        let config = Value::Object(recording.driver.clone()).to_string();
        Self::run(config.as_bytes(), Tape::Replaying(recording.exchanges.clone().into())).await
    }

    async fn run(config: &[u8], tape: Tape) -> Result<Self, String> {
        let fabric: Fabric = document::read(config).map_err(|why| why.to_string())?;
        let mut section: Map<_, _> = document::read(config).map_err(|why| why.to_string())?;
        section.retain(|key, _| DRIVER_KEYS.contains(&key.as_str()));
        let context = fabric.context(Arc::new(tape), None);
        let AnyDriver::Managed(driver) = fabric.driver(&context)? else {
            return Err("the `qemu` driver has no switch to probe".to_owned());
        };
        let reading = driver.read().await;
        let exchanges = context.tape.exchanges();
        let (cabling, mut power) = (driver.cabling(), BTreeMap::new());
        let mut problems = Vec::from_iter(reading.clone().ok().and_then(|it| driver.mismatch(it)));
        for host in cabling.hosts.iter().filter(|it| it.bmc.is_some()).map(|it| &it.host) {
            match driver.power(host, PowerCall::Read).await {
                Ok(state) => drop(power.insert(host.clone(), state)),
                Err(why) => problems.push(format!("the BMC of {host} cannot be read: {why}")),
            }
        }
        driver.close().await;
        let recording = Recording {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            driver: section,
            found: reading.as_ref().map(Found::from).map_err(Clone::clone),
            exchanges,
        };
        let mut found = recording.found.clone();
        for FoundPort { port, devices, .. } in found.iter_mut().flat_map(|it| &mut it.ports) {
            devices.iter_mut().for_each(|it| *it = cabling.described(port, it.clone()));
        }
        let hosts = cabling.hosts.iter().map(|it| (it.port.clone(), it.host.clone())).collect();
        Ok(Self { recording, found, hosts, power, problems })
    }

    /// A configuration for the fabric. Each `<BLANK>` in it is refused until it has been filled in.
    pub fn draft(&self) -> Option<String> {
        let found = self.recording.found.as_ref().ok()?;
        let mut text =
            "# Add what `laneyard fabrics enrol NAME` prints, and fill in each <BLANK>.\n"
                .to_owned();
        for (key, value) in &self.recording.driver {
            let _ = writeln!(text, "{key}: {value}");
        }
        let with = |role| found.ports.iter().filter(move |it| it.role == role);
        let devices = || with(PortRole::Device).flat_map(|it| &it.devices);
        let has_memory = devices().any(|it| it.memory.is_some());
        text += "hosts:  # Leave out the ports that have no host, or whose host is not to be managed.\n";
        text.extend(with(PortRole::Host).map(|port| host_entry(port, has_memory)));

        let is_unread = |it: &&FoundPort| it.devices.iter().any(|it| it.pci_id == UNIDENTIFIED);
        let entries = with(PortRole::Device).filter(is_unread).map(|it| {
            let size =
                it.devices.first().and_then(|it| it.size_bytes).map(|it: ByteSize| it.to_string());
            let kind =
                if it.devices.iter().any(|it| it.memory.is_some()) { "memory" } else { "<KIND>" };
            let remark = remark([it.label.clone(), size]);
            format!("  - {{port: {}, pci_id: <VENDOR:DEVICE>, kind: {kind}}}{remark}\n", it.port)
        });
        let heading =
            "devices:  # The switch cannot read what these are; `lspci -nn` gives the id.\n";
        text += &headed(heading, entries.collect());

        let unjoined = with(PortRole::Fabric).filter(|it| it.joined_to.is_none());
        let entries = unjoined.map(|it| format!("#   - {{from: {}, to: <PORT>}}\n", it.port));
        let heading = "# The switches do not say where these lead. Name each cable once, for truer paths.\n# links:\n";
        Some(text + &headed(heading, entries.collect()))
    }
}

fn headed(heading: &str, entries: String) -> String {
    if entries.is_empty() { entries } else { format!("{heading}{entries}") }
}

/// A comment that stays on its line, whatever the switch has called things.
fn remark(parts: impl IntoIterator<Item = Option<String>>) -> String {
    headed("  # ", list(parts.into_iter().flatten()).replace(char::is_control, " "))
}

fn host_entry(found: &FoundPort, has_memory: bool) -> String {
    let FoundPort { port, label, virtual_ports, telemetry, .. } = found;
    let link = telemetry.lanes.map(|lanes| format!("up at x{lanes}"));
    let mut text = format!("  - host: <NAME>{}\n    port: {port}\n", remark([label.clone(), link]));
    // A virtual port takes a device or memory, not both.
    let (last, others) = virtual_ports.split_last().map_or((0, &[][..]), |(it, rest)| (*it, rest));
    let for_devices = if has_memory { others } else { virtual_ports };
    if !for_devices.is_empty() {
        let slots =
            list(for_devices.iter().take(DRAFTED_SLOTS).map(|place| format!("{place}: <SLOT>")));
        let _ = writeln!(
            text,
            "    # slots: {{{slots}}}  # and so on; `laneyard gate` lists the slots"
        );
    }
    if has_memory {
        let _ = writeln!(
            text,
            "    # memory_slots: {{{last}: <SLOT>}}  # without this, it takes no memory but extents"
        );
    }
    text + "    # bmc: {url: <URL>, user: <USER>, password: {file: <PATH>}}\n"
}
