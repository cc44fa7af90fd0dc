//! The numbers behind the names that lspci prints.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use laneyard_api::PciId;
use pci_ids::{Classes, Vendor, Vendors};

use super::paste::{hex, label};
use crate::rules::data::PROFESSIONAL;
use crate::tree::NVIDIA;

/// Some companies hold several ids under one name.
static VENDORS: LazyLock<BTreeMap<&str, Vec<&Vendor>>> = LazyLock::new(|| {
    let mut vendors = BTreeMap::<_, Vec<_>>::new();
    for vendor in Vendors::iter() {
        vendors.entry(vendor.name()).or_default().push(vendor);
    }
    vendors
});

fn only<T>(mut found: impl Iterator<Item = T>) -> Option<T> {
    found.next().filter(|_| found.next().is_none())
}

/// Reads `10de:2330`.
pub(super) fn pci_id(text: &str) -> Option<PciId> {
    let (vendor, device) = text.split_once(':')?;
    Some(PciId { vendor: hex(vendor, 4)?, device: hex(device, 4)? })
}

/// Splits `NAME [NUMBER]`.
fn numbered(text: &str) -> Option<(&str, &str)> {
    text.strip_suffix(']')?.rsplit_once(" [")
}

/// Each way to read a description as a vendor's name and then a device's.
fn splits(text: &str) -> impl Iterator<Item = (&'static [&'static Vendor], &str)> {
    let spaces = text.match_indices(' ').map(|(at, _)| at);
    spaces.filter_map(|at| Some((VENDORS.get(&text[..at])?.as_slice(), &text[at + 1..])))
}

/// The part of a description that tells one of a vendor's products from another.
pub(crate) fn without_vendor(text: &str) -> &str {
    let name = splits(text).last().map(|(_, name)| name);
    name.filter(|name| !name.starts_with("Device ")).unwrap_or(text)
}

/// The id and the name in a device's description. A name gives an id only if it fits just one.
pub(super) fn device(text: &str) -> (Option<PciId>, Option<String>) {
    let text = label(text);
    if let Some(id) = pci_id(text.strip_prefix("Device ").unwrap_or(&text)) {
        return (Some(id), None);
    }
    if let Some((name, id)) = numbered(&text).and_then(|(name, id)| Some((name, pci_id(id)?))) {
        return (Some(id), (name != "Device").then(|| name.to_owned()));
    }
    let ids = splits(&text).flat_map(|(vendors, name)| {
        let unnamed = name.strip_prefix("Device ").and_then(|digits| hex(digits, 4));
        vendors.iter().flat_map(move |vendor| {
            let named = vendor.devices().filter(move |device| device.name() == name);
            (unnamed.into_iter().chain(named.map(|device| device.id())))
                .map(|device| PciId { vendor: vendor.id(), device })
        })
    });
    (only(ids).or_else(|| recent_gpu(&text)), Some(text).filter(|text| !text.is_empty()))
}

/// One that is newer than our copy of the database, by its trade name.
fn recent_gpu(text: &str) -> Option<PciId> {
    let (_, name) = numbered(text.strip_prefix("NVIDIA Corporation ")?)?;
    let name = name.trim_end_matches(" Generation");
    let (device, ..) = *only(PROFESSIONAL.iter().filter(|(_, model, _)| *model == name))?;
    let is_recent =
        pci_ids::Device::from_vid_pid(NVIDIA, device).is_none_or(|it| !text.ends_with(it.name()));
    is_recent.then_some(PciId { vendor: NVIDIA, device })
}

/// The class and subclass in `3D controller`, `3D controller [0302]`, `Class 0302` or `0302`.
pub(super) fn class(text: &str) -> Option<u16> {
    let digits = numbered(text).map(|(_, digits)| digits).or(text.strip_prefix("Class "));
    hex(digits.unwrap_or(text), 4).or_else(|| {
        only(Classes::iter().flat_map(|class| {
            let named = class.subclasses().filter(|subclass| subclass.name() == text);
            named.map(|subclass| u16::from_be_bytes([class.id(), subclass.id()]))
        }))
    })
}

/// The class of a GPU, drive or NIC whose name leaves no doubt, since `lspci -t` prints none.
pub(super) fn evident_class(id: Option<PciId>, name: Option<&str>) -> Option<u32> {
    const SOMETHING_ELSE: [&str; 10] =
        ["audio", "usb", "raid", "sata", "ahci", "bridge", "switch", "management", "nforce", "dma"];
    const NVME: [&str; 4] = ["nvme", "nvm express", "pcie ssd", "pcie data center ssd"];
    const GPU: [&str; 6] = ["geforce", "quadro", "tesla", "rtx", "radeon", "instinct"];
    const NIC: [&str; 6] =
        ["ethernet", "connectx", "infiniband", "network connection", "network adapter", "(efa)"];

    let listed = id.and_then(|id| pci_ids::Device::from_vid_pid(id.vendor, id.device));
    if let Some(product) = crate::products().iter().find(|product| Some(product.pci_id) == id) {
        return Some(product.endpoint(None, Vec::new()).class);
    }
    if id.is_some_and(|id| id.vendor == NVIDIA && PROFESSIONAL.iter().any(|it| it.0 == id.device)) {
        return Some(0x03_02_00);
    }
    let name = listed.map(|device| device.name()).or(name)?.to_ascii_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| name.contains(word));
    // NVIDIA's GPUs are listed by their chip, such as GA100 or AD102GL, and then their trade name.
    let chip = (name.strip_prefix("nvidia corporation "))
        .or(id.is_some_and(|id| id.vendor == NVIDIA).then_some(&name));
    let is_nvidia_gpu = chip.is_some_and(|chip| {
        matches!(chip.as_bytes(), [b'g' | b't' | b'a', b'a'..=b'z', b'1' | b'2', b'0'..=b'9', ..])
    });
    if says(&SOMETHING_ELSE) {
        None
    } else if says(&NVME) {
        Some(0x01_08_02)
    } else if is_nvidia_gpu || says(&GPU) {
        Some(0x03_02_00)
    } else {
        says(&NIC).then_some(0x02_00_00)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_gives_an_id_only_where_it_fits_one() {
        for (text, id) in [
            ("10de:2330", Some("10de:2330")),
            ("Device 10de:2330", Some("10de:2330")),
            ("NVIDIA Corporation GH100 [H100 SXM5 80GB] [10de:2330]", Some("10de:2330")),
            ("NVIDIA Corporation Device 2330", Some("10de:2330")),
            ("NVIDIA Corporation GA102GL [A40]", Some("10de:2235")),
            ("Advanced Micro Devices, Inc. [AMD] Device 14a4", Some("1022:14a4")),
            ("NVIDIA Corporation AD102GL [RTX 6000 Ada Generation]", Some("10de:26b1")),
            ("NVIDIA Corporation Device 23", None),
            ("NVIDIA Corporation ZZ900 [Not Yet Made]", None),
            ("Red Hat, Inc. Device 1234", None),
            ("Intel Corporation 82599ES 10-Gigabit SFI/SFP+ Network Connection", Some("8086:10fb")),
            ("Intel Corporation Sky Lake-E CHA Registers", None),
        ] {
            assert_eq!(device(text).0.map(|id| id.to_string()).as_deref(), id, "{text}");
        }
    }

    #[test]
    fn a_vendor_is_dropped_unless_it_is_all_that_is_known() {
        assert_eq!(without_vendor("Samsung Electronics Co Ltd NVMe SSD X"), "NVMe SSD X");
        assert_eq!(
            without_vendor("Intel Corporation Device 0b23"),
            "Intel Corporation Device 0b23"
        );
    }

    #[test]
    fn a_class_is_taken_from_a_name_only_where_it_is_evident() {
        for (text, class) in [
            ("NVIDIA Corporation AD102GL [RTX 6000 Ada Generation]", Some(0x03_02_00)),
            ("NVIDIA Corporation GH100 [H800]", Some(0x03_02_00)),
            ("10de:20b0", Some(0x03_02_00)),
            ("Samsung Electronics Co Ltd NVMe SSD Controller S4LV008[Pascal]", Some(0x01_08_02)),
            ("Mellanox Technologies MT2892 Family [ConnectX-6 Dx]", Some(0x02_00_00)),
            ("NVIDIA Corporation AD102 High Definition Audio Controller", None),
            ("NVIDIA Corporation GH100 [H100 NVSwitch]", None),
            ("HighPoint Technologies, Inc. SSD7540 M.2 NVMe RAID Controller", None),
            ("Intel Corporation Volume Management Device NVMe RAID Controller", None),
        ] {
            let (id, name) = device(text);
            assert_eq!(evident_class(id, name.as_deref()), class, "{text}");
        }
    }
}
