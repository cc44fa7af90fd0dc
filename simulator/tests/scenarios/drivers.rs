//! Fabrics whose drivers can do less: they hide where devices land, or declare fewer abilities.

use std::time::Duration;

use laneyard_api::agent::HostWant;
use laneyard_api::{Gate, Inventory};
use laneyard_core::agent::host::Action::Do;
use laneyard_core::agent::host::Step;
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Hardware;
use laneyard_simulator::site::{FABRIC, Pending};

use crate::racks::*;

fn hiding_slots(first: &str) -> Hardware {
    let rack = format!(
        "{{hosts: [{{name: h1, hides_slots: true, {first}}}],
          chassis: [{{name: a, devices: [{{kind: gpu, count: 3}}]}}]}}"
    );
    laneyard_api::document::read::<laneyard_simulator::Rack>(rack.as_bytes())
        .unwrap()
        .build()
        .unwrap()
}

#[test]
fn a_host_tells_alike_devices_apart_by_taking_them_one_at_a_time() {
    let mut site = Site::new(hiding_slots(""));
    assert_eq!(site.compose("a", &gpus("h1", 3)), "ready: gpu-1@h1, gpu-2@h1, gpu-3@h1");
    let ports = site.hardware.bound_ports();
    for (device, port) in site.devices().into_iter().zip(&ports) {
        assert_eq!(device.serial.as_ref(), Some(&site.hardware.cards[port].units[0].serial));
    }

    // The judge would see a busy one go.
    [0, 2].into_iter().for_each(|at| assert!(site.set_job(&ports[at], 0, true)));
    site.remove("a", "gpu-2", false).unwrap();
    assert_eq!(site.outcome("a"), "ready: gpu-1@h1, gpu-3@h1");

    // They come back in other slots.
    site.hardware.set_dark(true);
    site.settle();
    site.hardware.set_dark(false);
    assert_eq!(site.outcome("a"), "ready: gpu-1@h1, gpu-3@h1");
}

#[test]
fn a_twin_that_lands_in_a_lost_bindings_slot_is_not_cleaned_in_its_stead() {
    let mut site = Site::new(hiding_slots(""));
    site.compose("a", ONE_GPU);
    let first = site.device("gpu-1").port;
    assert!(site.set_job(&first, 0, true) && site.set_job(&first, 0, false));
    site.put("b", ONE_GPU).unwrap();
    site.delete("a", None);
    let is_reset = |it: &Pending| matches!(it, Pending::Work { action: Do(entry, _), .. } if entry.want == HostWant::Clean);
    site.run_except(|it| is_reset(it) || matches!(it, Pending::Command(_)));

    site.hardware.unbind(&first);
    site.run_except(|it| is_reset(it) || matches!(it, Pending::Fabric(_)));
    site.run_except(|it| matches!(it, Pending::Fabric(_)));
    site.settle();
    assert_eq!(site.standing("gpu-1"), "free");
    assert_eq!(site.hardware.cards[&first].units[0].data, None);
}

#[test]
fn a_twin_that_is_opened_in_a_lost_bindings_slot_stays_while_it_is_in_use() {
    let mut site = Site::new(hiding_slots(""));
    site.compose("a", ONE_GPU);
    let [first, twin] = ["gpu-1", "gpu-2"].map(|id| site.device(id).port);
    site.put("b", ONE_GPU).unwrap();
    site.run_except(|it| matches!(it, Pending::Command(_)));
    site.cut(FABRIC);
    ["a", "b"].into_iter().for_each(|name| site.delete(name, None));

    // The host still has its orders for the first, and a job is quick.
    site.hardware.unbind(&first);
    let is_closing = |it: &Pending| matches!(it, Pending::Work { action: Do(_, Step::Block), .. });
    site.run_except(is_closing);
    site.pass_time(Duration::from_secs(3));
    site.run_except(is_closing);
    assert!(site.set_job(&twin, 0, true));

    site.connect(FABRIC);
    site.settle();
    assert_eq!(site.hardware.bound_ports(), std::slice::from_ref(&twin));
    site.set_job(&twin, 0, false);
    site.settle();
    assert!(site.get("a").is_none() && site.get("b").is_none());
}

#[test]
fn a_foreign_twin_is_waited_for_and_two_cannot_be_adopted() {
    let mut site = Site::new(hiding_slots(""));
    let ports: Vec<_> = site.hardware.cards.keys().cloned().collect();
    assert!(
        site.bind_behind_our_back(&ports[0], 0, 1) && site.bind_behind_our_back(&ports[1], 0, 2)
    );
    site.settle();
    says(site.adopt("b", "gpu-1 gpu-2").unwrap_err(), "h1 could not tell gpu-1 from gpu-2");
    assert_eq!(site.compose("a", ONE_GPU), "composing: gpu-3@h1");
    says(site.waiting("a"), "the foreign gpu-1 to leave h1");

    site.hardware.unbind(&ports[0]);
    site.settle();
    site.adopt("b", "gpu-2").unwrap();
    assert_eq!([site.outcome("b"), site.outcome("a")], ["ready: gpu-2@h1", "ready: gpu-3@h1"]);
}

#[test]
fn without_the_gate_a_host_cannot_find_what_lands_unannounced() {
    let mut hardware = hiding_slots("");
    facts(&mut hardware, "h1").gate = Gate::Missing;
    says(Site::new(hardware).put("a", ONE_GPU).unwrap_err(), "h1 needs the gate");
}

#[test]
fn a_host_that_cannot_hot_plug_restarts_for_each_of_them() {
    let mut site = Site::new(hiding_slots("hot_plug: false, bmc: true"));
    site.put("a", &gpus("h1", 2)).unwrap();
    site.allow_restart("a");
    assert_eq!((site.outcome("a").as_str(), site.presses.len()), ("ready: gpu-1@h1, gpu-2@h1", 4));
}

fn memory_declared(device: &str, declare: fn(&mut Inventory)) -> Site {
    let mut hardware = memory_rack("", &format!("{{kind: memory, size: 4GiB, {device}}}"));
    declare(&mut hardware.cxl.layout);
    Site::new(hardware)
}

#[test]
fn the_planner_asks_no_more_of_a_driver_than_it_declares() {
    let mut site = memory_declared("", |it| it.capabilities.memory = false);
    says(site.standing("memory-1"), "its fabric's driver cannot lend memory");
    assert!(site.put("a", &memory("h1", "size: 1GiB")).is_err());

    let mut site = memory_declared("", |it| it.capabilities.sharing = false);
    assert!(site.put_region("r", "size: 1GiB").is_err());
    assert_eq!(site.compose("a", &memory("h1", "size: 1GiB")), "ready: memory-1@h1");
}

#[test]
fn logical_devices_of_a_fixed_size_are_lent_and_cleared_one_by_one() {
    let mut site = memory_declared("partitioning: logical, chunk: 1GiB", |it| {
        let endpoint = &mut it.chassis[0].slots[0].endpoints[0];
        (endpoint.is_blank, endpoint.memory.as_mut().unwrap().has_fixed_pieces) = (false, true);
    });
    site.must(laneyard_core::Action::Erase(name("memory-1")));
    site.settle();
    assert_eq!((site.free().as_str(), site.hardware.commands), ("4 GiB", 4));
    site.compose("a", &memory("h1", "size: 2GiB"));
    assert_eq!(site.chunks("a"), "memory-1 1 GiB at 0, memory-1 1 GiB at 1 GiB");
}
