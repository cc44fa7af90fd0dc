//! An id names one physical device.

use laneyard_core::Action;
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;

use crate::racks::*;

fn set_serials(site: &mut Site, serials: [Option<&str>; 3]) {
    for (at, serial) in ["a/1", "a/2", "a/3"].into_iter().zip(serials) {
        site.flaw(at, Flaw::Pull, serial.is_none());
        let unit = &mut site.hardware.card(&port(at)).units[0];
        (unit.serial, unit.endpoint.serial) =
            (serial.unwrap_or_default().into(), serial.map(Into::into));
    }
    site.settle();
}

fn place(site: &Site, id: &str) -> String {
    let device = site.device(id);
    format!("{} in {}: {}", device.id, device.slot, device.state)
}

#[test]
fn an_id_follows_its_serial_and_a_stranger_starts_quarantined() {
    let mut site = Site::new(rack(1, &["PM174X PM174X PM174X"]));
    set_serials(&mut site, [Some("A"), Some("B"), Some("C")]);
    set_serials(&mut site, [Some("B"), Some("A"), Some("NEW")]);
    assert_eq!(place(&site, "a"), "nvme-1 in 2: free");
    assert_eq!(place(&site, "C"), "nvme-3 in 3: unreachable");
    assert_eq!(place(&site, "NEW"), "nvme-4 in 3: quarantined");
    assert!(
        site.put("x", "hosts: h1, devices: [{kind: nvme, ids: NEW}]")
            .unwrap_err()
            .detail
            .contains("slot of nvme-3")
    );

    site.act(Action::Admit { device: name("NEW"), as_is: false }).unwrap();
    assert_eq!(
        site.compose("x", "hosts: h1, devices: [{kind: nvme, ids: NEW}]"),
        "ready: nvme-4@h1"
    );
}

#[test]
fn a_drive_swapped_between_the_plan_and_the_bind_is_not_bound() {
    let mut site = Site::new(rack(1, &["PM174X PM174X PM174X"]));
    set_serials(&mut site, [Some("A"), None, None]);
    site.put("x", "hosts: h1, devices: [{kind: nvme}]").unwrap();
    set_serials(&mut site, [Some("OTHER"), None, None]);
    assert_eq!((site.outcome("x").as_str(), site.hardware.commands), ("failed: ", 0));
}

#[test]
fn where_the_switch_reads_no_serials_hosts_teach_them() {
    let mut site = Site::new(rack(1, &["H100"]));
    let spec = "hosts: h1, devices: [{kind: gpu}]";
    site.hardware.card(&port("a/1")).units[0].serial = "FIRST".into();
    site.compose("x", spec);
    site.delete("x", None);
    site.settle();
    assert_eq!(place(&site, "FIRST"), "gpu-1 in 1: free");

    site.hardware.card(&port("a/1")).units[0].serial = "SECOND".into();
    assert_eq!(site.compose("x", spec), "failed: ");
    assert_eq!(place(&site, "FIRST"), "gpu-1 in 1: unreachable");
    assert_eq!(place(&site, "SECOND"), "gpu-2 in 1: quarantined");
}
