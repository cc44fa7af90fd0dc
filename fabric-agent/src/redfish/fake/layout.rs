//! A fake fabric's resources.

use laneyard_api::Span;
use serde_json::{Value, json};

use super::Variant;
use super::pages::{Pages, ROOT, link};
use super::rack::{Connection, Rack};
use crate::fake::{CHUNK_BYTES, Card, HOSTS, MEMORY_BYTES};

pub(super) const FABRIC: &str = "/Fabrics/F";
pub(super) const BLOCKS: &str = "/CompositionService/ResourceBlocks";
const PORTS: &str = "/Fabrics/F/Switches/SW/Ports";
const BOX: &str = "/Chassis/Box";
/// A downstream port with nothing in it.
const EMPTY: u8 = 7;
const DISPLAY_CONTROLLERS: u32 = 0x03;

pub(super) fn endpoint(port: u8) -> String {
    format!("{FABRIC}/Endpoints/{port}")
}

fn device(port: u8) -> String {
    format!("{BOX}/PCIeDevices/{port}")
}

impl Rack {
    pub(super) fn draw(&self) -> Pages {
        let mut pages = Pages::default();
        let mut root = json!({"Fabrics": link("/Fabrics"), "Chassis": link("/Chassis")});
        if self.variant == Variant::Seagate {
            root["Systems"] = link("/Systems");
            root["CompositionService"] = link("/CompositionService");
        } else {
            root["Tasks"] = link("/TaskService");
        }
        if self.variant == Variant::Standard {
            root["ProtocolFeaturesSupported"] = json!({"ExpandQuery": {"NoLinks": true}});
        }
        pages.root(root);
        self.draw_frame(&mut pages);
        for host in HOSTS {
            self.draw_port(&mut pages, host, "UpstreamPort", true);
            let role = if self.variant == Variant::Seagate { "Target" } else { "Initiator" };
            let entity = json!({"EntityType": "RootComplex", "EntityRole": role});
            pages.add(&endpoint(host), "Endpoint.v1_8_2", json!({"ConnectedEntities": [entity]}));
        }
        for (port, card) in &self.hardware.cards {
            match self.variant {
                Variant::Seagate => self.draw_blocks(&mut pages, *port),
                _ => self.draw_card(&mut pages, *port, card),
            }
            if card.memory.is_some() {
                self.draw_domain(&mut pages, *port);
            }
        }
        if self.variant != Variant::Seagate && !self.hardware.cards.contains_key(&EMPTY) {
            self.draw_port(&mut pages, EMPTY, "DownstreamPort", false);
        }
        self.draw_zones(&mut pages);
        self.draw_connections(&mut pages);
        pages
    }

    fn draw_frame(&self, pages: &mut Pages) {
        pages.collection("/Fabrics", "Fabric");
        let mut fabric = json!({"FabricType": "CXL"});
        for (name, of) in [
            ("Switches", "Switch"),
            ("Endpoints", "Endpoint"),
            ("Zones", "Zone"),
            ("Connections", "Connection"),
        ] {
            pages.collection(&format!("{FABRIC}/{name}"), of);
            fabric[name] = link(format!("{FABRIC}/{name}"));
        }
        pages.add(FABRIC, "Fabric.v1_3_0", fabric);
        let path = format!("{FABRIC}/Switches/SW");
        let mut switch = json!({"FirmwareVersion": "4.2", "Ports": link(PORTS)});
        self.draw_sensors(pages, &path, &mut switch, (38.6, 51.0));
        pages.add(&path, "Switch.v1_9_0", switch);
        pages.collection(PORTS, "Port");

        pages.collection("/Chassis", "Chassis");
        let mut chassis = json!({"ChassisType": "Enclosure"});
        for (name, of) in
            [("PCIeDevices", "PCIeDevice"), ("MemoryDomains", "MemoryDomain"), ("Memory", "Memory")]
        {
            pages.collection(&format!("{BOX}/{name}"), of);
            chassis[name] = link(format!("{BOX}/{name}"));
        }
        pages.add(BOX, "Chassis.v1_25_0", chassis);
        if self.variant == Variant::Seagate {
            let domains = "/Systems/1/MemoryDomains";
            pages.collection("/Systems", "ComputerSystem");
            pages.add(
                "/Systems/1",
                "ComputerSystem.v1_20_0",
                json!({"MemoryDomains": link(domains)}),
            );
            pages.collection(domains, "MemoryDomain");
            let service = json!({"ResourceBlocks": link(BLOCKS)});
            pages.add("/CompositionService", "CompositionService.v1_2_0", service);
            pages.collection(BLOCKS, "ResourceBlock");
        }
    }

    fn draw_port(&self, pages: &mut Pages, number: u8, sort: &str, is_up: bool) {
        let path = format!("{PORTS}/P{number}");
        let mut port = json!({
            "PortId": number.to_string(),
            "PortType": sort,
            "LinkStatus": if is_up { "LinkUp" } else { "NoLink" },
            "Width": 16,
            "ActiveWidth": if is_up { 16 } else { 0 },
            "CurrentSpeedGbps": if is_up { 512 } else { 0 },

            "Links": {"AssociatedEndpoints": Vec::from_iter(is_up.then(|| link(endpoint(number))))},
        });
        if self.variant == Variant::Standard {
            let errors = json!({"PCIeErrors": {"CorrectableErrorCount": 0, "FatalErrorCount": 0}});
            pages.add(&format!("{path}/Metrics"), "PortMetrics.v1_5_0", errors);
            port["Metrics"] = link(format!("{path}/Metrics"));
        }
        pages.add(&path, "Port.v1_11_0", port);
    }

    /// A plain service gives only a GPU's ids, and links any other card's endpoint to its device.
    fn draw_card(&self, pages: &mut Pages, port: u8, card: &Card) {
        self.draw_port(pages, port, "DownstreamPort", true);
        let (device, is_plain) = (device(port), self.variant == Variant::Plain);
        let mut function = json!({
            "VendorId": format!("0x{:04X}", card.pci_id.vendor),
            "DeviceId": format!("0x{:04X}", card.pci_id.device),
            "ClassCode": format!("0x{:06X}", card.class),
        });
        let mut entity = json!({"EntityRole": "Target"});
        if is_plain && card.class >> 16 == DISPLAY_CONTROLLERS {
            let page = json!({"PciId": function, "ConnectedEntities": [entity]});
            return pages.add(&endpoint(port), "Endpoint.v1_8_2", page);
        }
        let functions = format!("{device}/PCIeFunctions");
        let mut page = json!({
            "SerialNumber": card.serial,
            "FirmwareVersion": "1.0",
            "PCIeFunctions": link(&functions),
        });
        self.draw_sensors(pages, &device, &mut page, (70.0, 40.0));
        pages.add(&device, "PCIeDevice.v1_13_0", page);
        pages.collection(&functions, "PCIeFunction");
        function["Links"]["PCIeDevice"] = link(&device);
        entity["EntityLink"] = link(if is_plain { device } else { format!("{functions}/0") });
        if card.memory.is_some() {
            let serial = u64::from_str_radix(card.serial.trim_start_matches("0x"), 16);
            let octets = serial.unwrap_or(0).to_be_bytes().map(|it| format!("{it:02X}")).join("-");
            let name =
                json!({"DurableNameFormat": "GCXLID", "DurableName": format!("{octets}:0000")});
            entity["Identifiers"] = json!([name]);
            function["Links"]["MemoryDomains"] = json!([link(self.domain(port))]);
        }
        pages.add(&format!("{functions}/0"), "PCIeFunction.v1_5_0", function);
        pages.add(&endpoint(port), "Endpoint.v1_8_2", json!({"ConnectedEntities": [entity]}));
    }

    fn draw_sensors(
        &self,
        pages: &mut Pages,
        path: &str,
        owner: &mut Value,
        (watts, celsius): (f64, f64),
    ) {
        if self.variant == Variant::Standard {
            let path = format!("{path}/EnvironmentMetrics");
            let page = json!({
                "PowerWatts": {"Reading": watts},
                "TemperatureCelsius": {"Reading": celsius},
            });
            pages.add(&path, "EnvironmentMetrics.v1_3_0", page);
            owner["EnvironmentMetrics"] = link(path);
        }
    }

    pub(super) fn domain(&self, card: u8) -> String {
        let owner = if self.variant == Variant::Seagate { "/Systems/1" } else { BOX };
        format!("{owner}/MemoryDomains/{card}")
    }

    pub(super) fn chunk(&self, id: u32) -> String {
        let card = self.chunks.get(&id).map_or(0, |it| it.card);
        format!("{}/MemoryChunks/{id}", self.domain(card))
    }

    fn draw_domain(&self, pages: &mut Pages, card: u8) {
        let chunks = format!("{}/MemoryChunks", self.domain(card));
        let domain = json!({
            "AllowsMemoryChunkCreation": true,
            "MemorySizeMiB": MEMORY_BYTES >> 20,
            "MinMemoryChunkSizeMiB": CHUNK_BYTES >> 20,
            "MemoryChunkIncrementMiB": CHUNK_BYTES >> 20,
            "MemoryChunks": link(&chunks),
        });
        pages.add(&self.domain(card), "MemoryDomain.v1_5_0", domain);
        pages.collection(&chunks, "MemoryChunks");
        for (id, chunk) in self.chunks.iter().filter(|(_, it)| it.card == card) {
            let mut page = json!({
                "MemoryChunkSizeMiB": chunk.span.size >> 20,
                "AddressRangeType": "Volatile",
            });
            if self.variant != Variant::Seagate {
                page["AddressRangeOffsetMiB"] = (chunk.span.offset >> 20).into();
                page["DisplayName"] = chunk.name.clone().into();
            }
            pages.add(&self.chunk(*id), "MemoryChunks.v1_6_0", page);
        }
    }

    fn draw_blocks(&self, pages: &mut Pages, card: u8) {
        for block in 0..MEMORY_BYTES / CHUNK_BYTES {
            let span = Span { offset: block * CHUNK_BYTES, size: CHUNK_BYTES };
            let is_used = self.chunks.values().any(|it| it.card == card && it.span.overlaps(span));
            let memory = format!("{BOX}/Memory/block{block}dimm0");
            pages.add(&memory, "Memory.v1_17_0", json!({"CapacityMiB": CHUNK_BYTES >> 20}));
            let page = json!({
                "ResourceBlockType": ["Memory"],
                "CompositionStatus": {
                    "CompositionState": if is_used { "Composed" } else { "Unused" },
                    "Reserved": false,
                },
                "Memory": [link(memory)],
            });
            pages.add(&format!("{BLOCKS}/{block}"), "ResourceBlock.v1_4_0", page);
        }
    }

    fn draw_zones(&self, pages: &mut Pages) {
        for (id, zone) in &self.zones {
            let path = format!("{FABRIC}/Zones/{id}");
            let cards =
                zone.cards.iter().filter(|it| self.hardware.binding(**it, zone.host).is_some());
            let endpoints: Vec<_> =
                [&zone.host].into_iter().chain(cards).map(|it| link(endpoint(*it))).collect();
            let mut page = json!({
                "Name": zone.name,
                "ZoneType": "ZoneOfEndpoints",
                "Links": {"Endpoints": endpoints},
            });
            if self.variant == Variant::Standard {
                for action in ["Zone.AddEndpoint", "Zone.RemoveEndpoint"] {
                    page["Actions"][format!("#{action}")] =
                        json!({"target": format!("{ROOT}{path}/Actions/{action}")});
                }
            }
            pages.add(&path, "Zone.v1_6_0", page);
        }
    }

    fn draw_connections(&self, pages: &mut Pages) {
        let granted =
            self.connections.iter().filter(|(_, it)| self.hardware.grants.contains(&it.grant));
        for (id, Connection { chunk, grant }) in granted {
            let (host, card) = (link(endpoint(grant.host)), link(endpoint(grant.card)));
            let page = json!({
                "ConnectionType": "Memory",
                "MemoryChunkInfo": [{
                    "MemoryChunk": link(self.chunk(*chunk)),
                    "AccessCapabilities": Self::rights(grant),
                }],
                "Links": match self.variant {
                    Variant::Seagate => json!({"TargetEndpoints": [host]}),
                    _ => json!({"InitiatorEndpoints": [host], "TargetEndpoints": [card]}),
                },
            });
            pages.add(&format!("{FABRIC}/Connections/{id}"), "Connection.v1_3_0", page);
        }
    }
}
