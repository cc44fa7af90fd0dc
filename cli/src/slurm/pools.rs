//! What there is for Slurm to count: worked out from the inventory, with no I/O.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::rest::{Device, Host};
use laneyard_api::{FabricName, Gds, HostCheck, HostName, Kind, ModelQuery};

use super::licence::{GIB, KINDS, Licence, Licences, Resource};

/// The hosts that take their devices from one fabric, and so can share licences.
#[derive(Default)]
pub(super) struct Pool {
    /// Which fabric each resource comes from.
    pub(super) sources: BTreeMap<Resource, FabricName>,
    /// The most that each host can take.
    pub(super) hosts: BTreeMap<HostName, BTreeMap<Resource, u64>>,
    /// The GiB to a multiple of which memory is rounded up.
    pub(super) grain: u64,
}

pub(super) struct Pools {
    pub(super) totals: Licences,
    pub(super) by_fabric: BTreeMap<FabricName, Pool>,
}

/// The first words of each model that tell it from the others, up to its number at least.
fn short_names(models: &BTreeSet<&str>) -> BTreeSet<String> {
    let finds = |name: &str, model: &str| {
        name.parse::<ModelQuery>().is_ok_and(|query| query.matches(None, model))
    };
    let shortest = |model: &&str| {
        let words = model.split(|c: char| !c.is_alphanumeric());
        let words: Vec<_> = words.filter(|it| !it.is_empty() && it.is_ascii()).collect();
        let least = words.iter().position(|it| it.contains(char::is_numeric)).unwrap_or(0) + 1;
        let mut names = (least..=words.len()).map(|count| words[..count].join("_").to_lowercase());
        let is_clear = |name: &String| models.iter().all(|it| it == model || !finds(name, it));
        names.clone().find(is_clear).or(names.next_back())
    };
    let names: BTreeSet<_> = models.iter().filter_map(shortest).collect();
    // A request for `h100` can be given an H100 NVL, so that must not be counted again by itself.
    let is_within = |name: &String, other: &String| {
        other != name && finds(other, name) && (!finds(name, other) || other < name)
    };
    names.iter().filter(|name| !names.iter().any(|it| is_within(name, it))).cloned().collect()
}

fn totals(devices: &[Device]) -> Licences {
    let mut resources = vec![Resource::Scratch, Resource::Memory, Resource::Dax];
    for kind in KINDS {
        let models = devices.iter().filter(|it| it.kind == kind).map(|it| it.model.as_str());
        let names = short_names(&models.collect());
        resources.extend(names.into_iter().map(|name| Resource::Device(kind, name)));
    }
    let mut totals = Licences::new();
    for device in devices {
        for resource in resources.iter().filter(|it| it.is_met_by(device.kind, &device.model)) {
            let size = device.size_bytes.unwrap_or_default().0 / GIB;
            let licence = Licence { resource: resource.clone(), fabric: device.fabric.clone() };
            *totals.entry(licence).or_default() += if resource.is_memory() { size } else { 1 };
        }
    }
    totals
}

fn room(host: &Host, check: &HostCheck, resource: &Resource, gds: Gds) -> u64 {
    match resource {
        Resource::Memory | Resource::Dax => {
            let memory = host.memory.as_ref();
            let usable = memory.filter(|it| *resource == Resource::Dax || it.block_bytes.is_some());
            usable.map_or(0, |it| it.window_bytes.0 / GIB)
        }
        Resource::Scratch if gds == Gds::Require && check.gds_blocked => 0,
        _ => {
            let models = check.models.iter().filter(|it| resource.is_met_by(it.kind, &it.model));
            models.map(|it| it.fits as u64).sum()
        }
    }
}

pub(super) fn divide(devices: &[Device], hosts: &[(Host, HostCheck)], gds: Gds) -> Pools {
    let (mut totals, mut by_fabric) = (totals(devices), BTreeMap::<_, Pool>::new());
    for (host, check) in hosts {
        let is_cabled = |it: &Licence| host.adapters.iter().any(|own| own.fabric == it.fabric);
        let in_reach = totals.iter().filter(|(licence, _)| is_cabled(licence));
        // Licences sort with GPUs first and memory last, as racks are thought of.
        let Some((first, _)) = in_reach.clone().next() else { continue };
        let pool = by_fabric.entry(first.fabric.clone()).or_default();
        for (Licence { resource, fabric }, total) in in_reach {
            let most = room(host, check, resource, gds).min(*total);
            if most > 0 && pool.sources.entry(resource.clone()).or_insert(fabric.clone()) == fabric
            {
                pool.hosts.entry(host.name.clone()).or_default().insert(resource.clone(), most);
            }
        }
        let block = host.memory.as_ref().and_then(|it| it.block_bytes).unwrap_or_default();
        pool.grain = pool.grain.max(block.0.div_ceil(GIB)).max(1);
    }
    by_fabric.retain(|_, pool| !pool.hosts.is_empty());
    for pool in by_fabric.values_mut() {
        let is_its = |it: &&Device| {
            it.kind == Kind::Memory && pool.sources.get(&Resource::Memory) == Some(&it.fabric)
        };
        let memory = devices.iter().filter(is_its).filter_map(|it| it.memory.as_ref());
        let units = memory.map(|it| it.chunk_bytes.max(it.alignment_bytes).0.div_ceil(GIB));
        pool.grain = units.fold(pool.grain, u64::max);
    }
    totals.retain(|it, _| {
        by_fabric.values().any(|p| p.sources.get(&it.resource) == Some(&it.fabric))
    });
    Pools { totals, by_fabric }
}

#[test]
fn a_model_gets_the_shortest_name_that_counts_no_device_twice() {
    let names = |models: &[&str]| Vec::from_iter(short_names(&models.iter().copied().collect()));
    assert_eq!(
        names(&["H100 PCIe", "L40S", "RTX PRO 6000 Max-Q"]),
        ["h100", "l40s", "rtx_pro_6000"]
    );
    assert_eq!(names(&["A10", "A100 40GB", "A100 80GB PCIe"]), ["a10", "a100_40gb", "a100_80gb"]);
    assert_eq!(names(&["H100", "H100 NVL"]), ["h100"]);
    assert_eq!(names(&["\"];os.exit()--", "???"]), ["os"]);
}
