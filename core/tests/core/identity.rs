//! An id names one physical device.

use laneyard_core::Action;

use crate::hardware::{port, rack};
use crate::world::World;

fn set_serials(world: &mut World, serials: [Option<&str>; 3]) {
    let mut drive = rack(0, &["PM174X"]).chassis[0].slots[0].endpoints[0].clone();
    for (slot, serial) in world.hardware.inventory.chassis[0].slots.iter_mut().zip(serials) {
        drive.serial = serial.map(Into::into);
        slot.endpoints = serial.map(|_| drive.clone()).into_iter().collect();
    }
    world.settle();
}

fn facts(world: &World, id: &str) -> String {
    let device = world.device(id);
    format!("{} in {}: {}", device.id, device.slot, device.state)
}

#[test]
fn an_id_follows_its_serial_and_a_stranger_starts_quarantined() {
    let mut world = World::new(rack(1, &["PM174X PM174X PM174X"]));
    set_serials(&mut world, [Some("A"), Some("B"), Some("C")]);
    set_serials(&mut world, [Some("B"), Some("A"), Some("NEW")]);
    assert_eq!(facts(&world, "a"), "nvme-1 in 2: free");
    assert_eq!(facts(&world, "C"), "nvme-3 in 3: unreachable");
    assert_eq!(facts(&world, "NEW"), "nvme-4 in 3: quarantined");
    assert!(
        world
            .put("x", "hosts: h1, devices: [{kind: nvme, ids: NEW}]")
            .unwrap_err()
            .detail
            .contains("slot of nvme-3")
    );

    world.act(Action::Admit("NEW".parse().unwrap())).unwrap();
    assert_eq!(
        world.compose("x", "hosts: h1, devices: [{kind: nvme, ids: NEW}]"),
        "ready: nvme-4@h1"
    );
}

#[test]
fn a_drive_swapped_between_the_plan_and_the_bind_is_not_bound() {
    let mut world = World::new(rack(1, &["PM174X PM174X PM174X"]));
    set_serials(&mut world, [Some("A"), None, None]);
    world.put("x", "hosts: h1, devices: [{kind: nvme}]").unwrap();
    set_serials(&mut world, [Some("OTHER"), None, None]);
    assert_eq!((world.outcome("x").as_str(), world.hardware.commands), ("failed: ", 0));
}

#[test]
fn where_the_switch_reads_no_serials_hosts_teach_them() {
    let mut world = World::new(rack(1, &["H100"]));
    let spec = "hosts: h1, devices: [{kind: gpu}]";
    world.hardware.serials.insert(port("a/1"), "FIRST".into());
    world.compose("x", spec);
    world.delete("x", None);
    world.settle();
    assert_eq!(facts(&world, "FIRST"), "gpu-1 in 1: free");

    world.hardware.serials.insert(port("a/1"), "SECOND".into());
    assert_eq!(world.compose("x", spec), "failed: ");
    assert_eq!(facts(&world, "FIRST"), "gpu-1 in 1: unreachable");
    assert_eq!(facts(&world, "SECOND"), "gpu-2 in 1: quarantined");
}
