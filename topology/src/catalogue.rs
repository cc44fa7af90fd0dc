//! Names and kinds from PCI ids.

use laneyard_api::{Bar, Endpoint, Kind, PciId};
use pci_ids::FromId;

/// What a device is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub kind: Kind,
    pub vendor: Option<String>,
    pub model: String,
    pub power_watts: Option<u32>,
}

/// A product that is newer than the `pci-ids` database, or known there only by its chip.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub pci_id: PciId,
    pub kind: Kind,
    pub model: &'static str,
    /// The most that its usual board is rated for.
    power_watts: Option<u32>,
}

const fn product(vendor: u16, device: u16, kind: Kind, model: &'static str) -> Product {
    Product { pci_id: PciId { vendor, device }, kind, model, power_watts: None }
}

const fn nvidia(device: u16, model: &'static str, watts: u32) -> Product {
    Product { power_watts: Some(watts), ..product(0x10de, device, Kind::Gpu, model) }
}

const PRODUCTS: &[Product] = &[
    nvidia(0x2331, "H100 PCIe", 350),
    nvidia(0x2330, "H100 SXM5 80GB", 700),
    nvidia(0x2321, "H100 NVL", 400),
    nvidia(0x233b, "H200 NVL", 600),
    nvidia(0x2335, "H200 SXM 141GB", 700),
    nvidia(0x2901, "B200", 1000),
    nvidia(0x26b9, "L40S", 350),
    nvidia(0x20b5, "A100 PCIe 80GB", 300),
    nvidia(0x2236, "A10", 150),
    product(0x144d, 0xa826, Kind::Nvme, "PM174X"),
    product(0x1b36, 0x0010, Kind::Nvme, "QEMU NVMe"),
    product(0x15b3, 0x1021, Kind::Nic, "ConnectX-7"),
    product(0x10ee, 0x5004, Kind::Fpga, "Alveo U250"),
];

pub fn products() -> &'static [Product] {
    PRODUCTS
}

/// Names an endpoint. What its agent states outranks the catalogue, which outranks `pci-ids`.
pub fn identify(endpoint: &Endpoint) -> Identity {
    let id = endpoint.pci_id;
    let product = PRODUCTS.iter().find(|product| product.pci_id == id);
    let named = model_name(id);
    Identity {
        kind: (endpoint.kind.or(product.map(|product| product.kind)))
            .unwrap_or_else(|| kind_of_class(endpoint.class)),
        vendor: pci_ids::Vendor::from_id(id.vendor).map(|vendor| vendor.name().to_owned()),
        model: (endpoint.model.as_deref().or(named)).map_or_else(|| id.to_string(), str::to_owned),
        power_watts: endpoint.power_watts.or(product.and_then(|product| product.power_watts)),
    }
}

pub(crate) fn model_name(id: PciId) -> Option<&'static str> {
    let listed = || pci_ids::Device::from_vid_pid(id.vendor, id.device).map(|found| found.name());
    let product = PRODUCTS.iter().find(|product| product.pci_id == id);
    product.map(|product| product.model).or_else(|| listed().map(trade_name))
}

/// The database writes `GA102GL [A40]`: the chip, then the name that people use.
fn trade_name(listed: &str) -> &str {
    listed.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')).map_or(listed, |(_, name)| name)
}

fn kind_of_class(class: u32) -> Kind {
    match class.to_be_bytes() {
        [_, 0x03, ..] => Kind::Gpu,
        [_, 0x01, 0x08, _] => Kind::Nvme,
        [_, 0x02, ..] => Kind::Nic,
        [_, 0x05, 0x02, _] => Kind::Memory,
        _ => Kind::Other,
    }
}

impl Product {
    /// One that no catalogue lists.
    pub fn unknown(kind: Kind) -> Self {
        product(0xfffe, 0, kind, "")
    }

    /// One of these as a switch would see it.
    pub fn endpoint(&self, serial: Option<String>, bars: Vec<Bar>) -> Endpoint {
        let class = match self.kind {
            Kind::Gpu => 0x03_02_00,
            Kind::Nvme => 0x01_08_02,
            Kind::Nic => 0x02_00_00,
            Kind::Memory => 0x05_02_10,
            Kind::Fpga | Kind::Other => 0x12_00_00,
        };
        Endpoint {
            pci_id: self.pci_id,
            class,
            serial,
            kind: None,
            model: None,
            size_bytes: None,
            bars,
            power_watts: None,
            is_blank: false,
            memory: None,
        }
    }
}

/// Whether a NIC's maker gives its server adapters RDMA. Only its host can say that this one has it.
pub fn speaks_rdma(id: PciId) -> bool {
    const INTEL: u16 = 0x8086;
    // NVIDIA and Mellanox, Broadcom, Chelsio, Pensando, and Intel's E810.
    matches!(id.vendor, 0x15b3 | 0x14e4 | 0x1425 | 0x1dd8)
        || id.vendor == INTEL && (0x1591..=0x159b).contains(&id.device)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(pci_id: &str, class: u32) -> (Kind, String) {
        let pci_id = pci_id.parse().unwrap();
        let found = identify(&Endpoint { pci_id, class, ..PRODUCTS[0].endpoint(None, vec![]) });
        (found.kind, found.model)
    }

    #[test]
    fn devices_get_the_names_that_people_use() {
        assert_eq!(named("10de:26b9", 0x030200), (Kind::Gpu, "L40S".into()));
        assert_eq!(named("10de:2235", 0x030200), (Kind::Gpu, "A40".into()));
        assert_eq!(named("15b3:101b", 0x020700), (Kind::Nic, "ConnectX-6".into()));
        assert_eq!(named("fffe:0001", 0x010802), (Kind::Nvme, "fffe:0001".into()));
        assert_eq!(named("fffe:0001", 0x010601).0, Kind::Other);
    }
}
