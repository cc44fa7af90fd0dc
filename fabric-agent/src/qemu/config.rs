//! The `qemu` section of the configuration, and the fabric that it describes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use laneyard_api::document::{Located, at, checked, distinct, given};
use laneyard_api::limits::{DEVICES_PER_HOST, PIECES_PER_HOST, TEXT_BYTES, WATTS};
use laneyard_api::{
    Adapter, Bar, ByteSize, Capabilities, Chassis, Endpoint, HostName, Inventory, Kind, Link,
    Number, Partitioning, PciId, Port, Slot, Switch, SwitchName,
};
use serde::{Deserialize, Deserializer};

use super::bank::{Bank, BankFields};
use crate::name;

const POOL: &str = "qemu-pool";
const SLOTS: u32 = 9999;
const NVME: PciId = PciId { vendor: 0x1b36, device: 0x0010 };
const TEST_DEVICE: PciId = PciId { vendor: 0x1b36, device: 0x0005 };
/// The length of the field in NVMe's Identify Controller data.
const NVME_SERIAL_BYTES: usize = 20;

#[derive(Debug)]
pub struct Config {
    pub(super) guests: Vec<Guest>,
    pub(super) devices: Vec<Device>,
    power_budget: Option<u32>,
    /// Empty only if there is no memory device.
    memory_dir: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Guest {
    pub(super) host: HostName,
    /// A QMP socket that nothing else uses, since QEMU serves one client at a time.
    pub(super) qmp: PathBuf,
    /// The QEMU ids of the hot-plug ports that may be filled.
    #[serde(deserialize_with = "distinct::<_, _, { DEVICES_PER_HOST as usize }>")]
    pub(super) ports: Vec<String>,
    /// Those of its CXL root ports.
    #[serde(default, deserialize_with = "distinct::<_, _, PIECES_PER_HOST>")]
    pub(super) memory_ports: Vec<String>,
}

/// The slot numbers of a guest's ports, in their order. Empty where they are not known.
#[derive(Clone, Default)]
pub(super) struct Slots {
    pub(super) ports: Vec<u16>,
    pub(super) memory_ports: Vec<u16>,
}

#[derive(Debug)]
pub(super) struct Device {
    pub(super) slot: u32,
    model: Option<String>,
    watts: Option<u32>,
    pub(super) backing: Backing,
}

#[derive(Debug)]
pub(super) enum Backing {
    Drive {
        serial: String,
        image: PathBuf,
    },
    /// QEMU's test device, which has a BAR of any size and does nothing.
    StandIn {
        kind: Kind,
        bar: ByteSize,
        /// Keeps its size from the director, as a switch that cannot read BARs would.
        hides_bar: bool,
    },
    Memory(Bank),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeviceFields {
    slot: Number<1, SLOTS>,
    kind: Kind,
    model: Option<String>,
    serial: Option<String>,
    image: Option<PathBuf>,
    bar: Option<ByteSize>,
    hide_bar: Option<bool>,
    watts: Option<Number<0, WATTS>>,
    size: Option<ByteSize>,
    #[serde(default, deserialize_with = "given")]
    partitioning: Option<Partitioning>,
    #[serde(default, deserialize_with = "given")]
    chunk: Option<ByteSize>,
    #[serde(default, deserialize_with = "given")]
    sanitize: Option<bool>,
}

impl Device {
    fn check(fields: DeviceFields) -> Result<Self, String> {
        let DeviceFields { slot, kind, model, serial, image, bar, hide_bar, watts, .. } = fields;
        let DeviceFields { size, partitioning, chunk, sanitize, .. } = fields;
        if model.as_ref().is_some_and(|model| model.is_empty() || model.len() > TEXT_BYTES) {
            return Err(format!("`model` must be 1 to {TEXT_BYTES} bytes long"));
        }
        let backing = match (kind, serial, image, bar) {
            (Kind::Memory, serial, None, None) => Backing::Memory(Bank::check(BankFields {
                size,
                partitioning,
                chunk,
                sanitize,
                serial,
            })?),
            (Kind::Memory, ..) => return Err("memory takes no `image` or `bar`".into()),
            _ if size.or(chunk).is_some() || partitioning.is_some() || sanitize.is_some() => {
                return Err(
                    "only memory takes `size`, `partitioning`, `chunk` and `sanitize`".into()
                );
            }
            (Kind::Nvme, Some(serial), Some(image), None) => {
                let is_plain = serial.bytes().all(|byte| byte.is_ascii_graphic());
                if !is_plain || !(1..=NVME_SERIAL_BYTES).contains(&serial.len()) {
                    return Err(format!(
                        "`serial` must be 1 to {NVME_SERIAL_BYTES} ASCII characters, with no spaces"
                    ));
                }
                if !image.is_absolute() {
                    return Err("`image` must be an absolute path, because QEMU opens it".into());
                }
                Backing::Drive { serial, image }
            }
            (Kind::Nvme, ..) => {
                return Err("a drive needs `serial` and `image`, and takes no `bar`".into());
            }
            (kind, None, None, bar) => match bar.unwrap_or(ByteSize(1 << 20)) {
                bar if bar.0.is_power_of_two() && bar.0 >= 4096 => {
                    Backing::StandIn { kind, bar, hides_bar: hide_bar == Some(true) }
                }
                bar => {
                    return Err(format!("`bar` is {bar}, but must be a power of two from 4 KiB"));
                }
            },
            _ => {
                return Err(
                    "only a drive takes `image`, and only a drive or memory `serial`".into()
                );
            }
        };
        Ok(Self { slot: slot.get(), model, watts: watts.map(Number::get), backing })
    }

    pub(super) fn port(&self) -> Port {
        Port { switch: name(POOL), number: self.slot }
    }

    pub(super) fn bank(&self) -> Option<&Bank> {
        match &self.backing {
            Backing::Memory(bank) => Some(bank),
            _ => None,
        }
    }

    fn endpoint(&self, config: &Config) -> Endpoint {
        let (model, power_watts) = (self.model.clone(), self.watts);
        match &self.backing {
            Backing::Drive { serial, image } => Endpoint {
                pci_id: NVME,
                class: 0x01_08_02,
                serial: Some(serial.clone()),
                kind: None,
                model,
                size_bytes: image.metadata().ok().map(|file| ByteSize(file.len())),
                bars: Vec::new(),
                power_watts,
                is_blank: false,
                memory: None,
            },
            Backing::StandIn { kind, bar, hides_bar } => Endpoint {
                pci_id: TEST_DEVICE,
                class: 0x00_ff_00,
                serial: None,
                kind: Some(*kind),
                model: model.or_else(|| Some("QEMU stand-in".to_owned())),
                size_bytes: None,
                bars: [
                    Bar { size: ByteSize(4096), prefetchable: false },
                    Bar { size: *bar, prefetchable: true },
                ]
                .into_iter()
                .filter(|_| !hides_bar)
                .collect(),
                power_watts,
                is_blank: false,
                memory: None,
            },
            Backing::Memory(bank) => Endpoint {
                model: model.or_else(|| Some("QEMU CXL memory".to_owned())),
                power_watts,
                ..bank.endpoint(&config.file_of(self))
            },
        }
    }
}

impl<'de> Deserialize<'de> for Device {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    guests: Vec<Located<Guest>>,
    devices: Vec<Located<Device>>,
    #[serde(default, deserialize_with = "given")]
    power_budget: Option<Number<0, WATTS>>,
    memory_dir: Option<PathBuf>,
}

impl Guest {
    /// Each guest has a switch named after it, so that its port does not depend on the list's order.
    pub(super) fn upstream(&self) -> Port {
        Port { switch: name(self.host.as_str()), number: 0 }
    }
}

impl Config {
    fn check(Fields { guests, devices, power_budget, memory_dir }: Fields) -> Result<Self, String> {
        let mut seen = BTreeSet::from([format!("host {POOL}")]);
        let mut repeated = |things: Vec<String>| {
            let again = things.into_iter().find(|thing| !seen.insert(thing.clone()));
            again.map(|thing| format!("{thing} is used twice"))
        };
        for guest in &guests {
            let Guest { host, qmp, ports, memory_ports } = &guest.value;
            let mut things = vec![format!("host {host}"), format!("socket {}", qmp.display())];
            things
                .extend(ports.iter().chain(memory_ports).map(|it| format!("port {it} of {host}")));
            if let Some(why) = repeated(things) {
                return Err(at(guest, why).to_string());
            }
        }
        for device in &devices {
            let mut things = vec![format!("slot {}", device.value.slot)];
            if let Backing::Drive { serial, image } = &device.value.backing {
                things.extend([format!("serial {serial}"), format!("image {}", image.display())]);
            }
            if let Some(bank) = device.value.bank() {
                if !memory_dir.as_ref().is_some_and(|folder| folder.is_absolute()) {
                    let why = "memory needs `memory_dir`, beside `devices`: the absolute path of a \
                               folder for its contents";
                    return Err(at(device, why).to_string());
                }
                things.extend(bank.serial.map(|serial| format!("serial {serial:#x}")));
            }
            if let Some(why) = repeated(things) {
                return Err(at(device, why).to_string());
            }
        }
        Ok(Self {
            guests: guests.into_iter().map(|guest| guest.value).collect(),
            devices: devices.into_iter().map(|device| device.value).collect(),
            power_budget: power_budget.map(Number::get),
            memory_dir: memory_dir.unwrap_or_default(),
        })
    }

    /// Where a memory device keeps its contents.
    pub(super) fn file_of(&self, device: &Device) -> PathBuf {
        self.memory_dir.join(format!("memory-{}.img", device.slot))
    }

    pub(super) fn inventory(&self, slots_of_guests: Vec<Slots>) -> Inventory {
        let pool: SwitchName = name(POOL);
        let slots = self.devices.iter().map(|device| Slot {
            number: device.slot,
            port: device.port(),
            endpoints: vec![device.endpoint(self)],
        });
        let mut inventory = Inventory {
            driver: "qemu".to_owned(),
            capabilities: Capabilities { telemetry: false, ..Capabilities::default() },
            switches: vec![Switch { name: pool.clone(), chassis: Some(name(POOL)) }],
            chassis: vec![Chassis {
                name: name(POOL),
                slots: slots.collect(),
                power_budget_watts: self.power_budget,
            }],
            ..Inventory::default()
        };
        for ((guest, slots), number) in self.guests.iter().zip(slots_of_guests).zip(SLOTS + 1..) {
            let port = guest.upstream();
            inventory.switches.push(Switch { name: port.switch.clone(), chassis: None });
            let from = Port { number: 1, ..port.clone() };
            inventory.links.push(Link {
                generation: None,
                from,
                to: Port { switch: pool.clone(), number },
                lanes: None,
            });
            let hotplug_ports = u32::try_from(guest.ports.len()).ok();
            inventory.adapters.push(Adapter {
                host: guest.host.clone(),
                port,
                hotplug_ports,
                slots: slots.ports,
                memory_slots: slots.memory_ports,
                has_bmc: false,
                hides_slots: false,
            });
        }
        inventory
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}
