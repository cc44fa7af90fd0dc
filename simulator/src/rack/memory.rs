//! A rack's CXL fabric: one switch, with every host above it and every memory device below.

use std::collections::BTreeMap;

use laneyard_api::{
    Adapter, ByteSize, Chassis, Endpoint, Fingerprint, HostMemory, Invalid, Inventory, Kind,
    LocalMemory, MemoryFacts, Number, Partitioning, PciId, Port, Slot, Switch, SwitchName,
};
use laneyard_topology::Product;

use super::{DeviceEntry, HostEntry, Rack};
use crate::hardware::Flaw;

pub(super) const FABRIC: &str = "cxl";
const SWITCH: &str = "cxl-switch";
const USUAL_PORTS: u32 = 32;
/// Past any PCIe port's.
const FIRST_SLOT: u16 = 1001;

impl HostEntry {
    pub(super) fn memory(&self) -> HostMemory {
        let local = |size_bytes| LocalMemory {
            address: "0000:0f:00.0".to_owned(),
            serial: None,
            size_bytes,
        };
        HostMemory {
            ordinary_bytes: self.ram.unwrap_or(ByteSize(1 << 40)),
            block_bytes: Some(self.block_size.unwrap_or(ByteSize(1 << 30))),
            window_bytes: self.cxl_window.unwrap_or(ByteSize(32 << 40)),
            max_ranges: self.decoders.map(Number::get),
            auto_online: Some(
                if self.auto_online == Some(true) { "online" } else { "offline" }.to_owned(),
            ),
            firmware_takes_memory: self.firmware_takes_memory == Some(true),
            takes_extents: self.extents != Some(false),
            local: Vec::from_iter(self.local_memory.map(local)),
        }
    }
}

impl DeviceEntry {
    pub(super) fn check_memory_keys(&self) -> Result<(), String> {
        let given = [
            ("size", self.size.is_some()),
            ("partitioning", self.partitioning.is_some()),
            ("chunk", self.chunk.is_some()),
            ("alignment", self.alignment.is_some()),
            ("max_pieces", self.max_pieces.is_some()),
            ("max_sharers", self.max_sharers.is_some()),
            ("sanitize", self.sanitize.is_some()),
            ("read_only", self.read_only.is_some()),
        ];
        match self.kind {
            Kind::Memory if self.per_port.is_some() || self.switch.is_some() => {
                Err("memory takes neither `per_port` nor `switch`".to_owned())
            }
            Kind::Memory => {
                let (size, facts) = self.memory();
                facts.check(size).map_err(|why| format!("a memory device {why}"))
            }
            _ if let Some((key, _)) = given.iter().find(|it| it.1) => {
                Err(format!("`{key}` is only for memory"))
            }
            _ => Ok(()),
        }
    }

    fn memory(&self) -> (ByteSize, MemoryFacts) {
        let size = self.size.unwrap_or(ByteSize(2 << 40));
        let partitioning = self.partitioning.unwrap_or(Partitioning::Dynamic);
        let (usual, is_dynamic) =
            (MemoryFacts::new(partitioning, size), partitioning == Partitioning::Dynamic);
        let chunk = if is_dynamic && size.0 >= 1 << 30 { ByteSize(1 << 30) } else { usual.chunk };
        let facts = MemoryFacts {
            chunk: self.chunk.unwrap_or(chunk),
            alignment: self.alignment.unwrap_or(usual.alignment),
            max_pieces: self.max_pieces.map_or(usual.max_pieces, Number::get),
            max_sharers: self.max_sharers.map_or(if is_dynamic { 16 } else { 1 }, Number::get),
            enforces_read_only: self.read_only.unwrap_or(is_dynamic),
            can_sanitize: self.sanitize != Some(false),
            power_epoch: Some(0),
            ..usual
        };
        (size, facts)
    }

    fn module(&self, port: &Port) -> Endpoint {
        let (size, facts) = self.memory();
        let serial = format!("0x5{}", &Fingerprint::of(port.to_string()).hex()[..15]);
        Endpoint {
            model: Some(
                self.model.as_ref().map_or("Simulated CXL memory".to_owned(), ToString::to_string),
            ),
            size_bytes: Some(size),
            is_blank: true,
            pci_id: PciId { vendor: 0xfff0, device: 1 },
            memory: Some(facts.into()),
            ..Product::unknown(Kind::Memory).endpoint(Some(serial), Vec::new())
        }
    }
}

impl Rack {
    /// Empty, for a rack without memory. Also gives the faults that its devices start with.
    pub(super) fn lay_out_memory(
        &self,
        prefix: &str,
    ) -> Result<(Inventory, BTreeMap<Port, Flaw>), Invalid> {
        let switch: SwitchName = format!("{prefix}{SWITCH}").parse()?;
        let mut ports = (1..).map(|number| Port { switch: switch.clone(), number });
        let mut inventory = Inventory { driver: "simulator".to_owned(), ..Inventory::default() };
        for (host, port) in self.hosts.iter().zip(&mut ports) {
            let count = host.cxl_ports.map_or(USUAL_PORTS, Number::get) as usize;
            inventory.adapters.push(Adapter {
                has_bmc: false,
                hides_slots: false,
                host: format!("{prefix}{}", host.name).parse()?,
                port,
                hotplug_ports: Some(0),
                slots: Vec::new(),
                memory_slots: (FIRST_SLOT..).take(count).collect(),
            });
        }
        let mut flaws = BTreeMap::new();
        for chassis in &self.chassis {
            let memory = chassis.devices.iter().filter(|entry| entry.kind == Kind::Memory);
            let each = memory.flat_map(|entry| (0..entry.count()).map(move |_| entry));
            let slot = |((entry, port), number): ((&DeviceEntry, Port), _)| {
                flaws.extend(entry.fault.map(|fault| (port.clone(), fault)));
                Slot { number, endpoints: vec![entry.module(&port)], port }
            };
            let slots: Vec<_> = each.zip(&mut ports).zip(1..).map(slot).collect();
            let name = format!("{prefix}{}", chassis.name).parse()?;
            inventory.chassis.extend((!slots.is_empty()).then_some(Chassis {
                name,
                slots,
                power_budget_watts: None,
            }));
        }
        inventory.switches.push(Switch { name: switch, chassis: None });
        inventory.validate()?;
        Ok((if inventory.chassis.is_empty() { Inventory::default() } else { inventory }, flaws))
    }
}
