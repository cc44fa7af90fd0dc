//! What is refused before anything is bound, and what is chosen so that it fits.

use laneyard_api::{Bar, ByteSize, Code, ObstacleKind};
use laneyard_core::view;
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Hardware;

use crate::racks::*;

/// An H100 needs 128 GiB and the rest 1 GiB. Only the last of h1's three ports has room for one.
fn one_large_port(slots: &str) -> Hardware {
    let mut layout = layout(1, &[slots]);
    for endpoint in layout.chassis[0].slots.iter_mut().map(|slot| &mut slot.endpoints[0]) {
        if endpoint.pci_id.device == 0x2331 {
            endpoint.bars = vec![Bar { size: ByteSize(128 * GIB), prefetchable: true }];
        }
    }
    layout.adapters[0].slots.truncate(3);
    let mut hardware = build(layout);
    facts(&mut hardware, "h1").ports[..2]
        .iter_mut()
        .for_each(|it| it.prefetchable_window_bytes = Some(ByteSize(GIB)));
    hardware
}

#[test]
fn small_devices_leave_the_large_port_free_and_it_is_not_promised_twice() {
    let mut site = Site::new(one_large_port("PM174X H100 H100"));
    site.compose("a", ONE_DRIVE);
    site.put("b", ONE_GPU).unwrap();
    let refusal = site.put("c", ONE_GPU).unwrap_err();
    assert!(refusal.code.is(Code::InsufficientCapacity));
    says(refusal, "the best free hot-plug port of h1, slot 2, has 1 GiB");
    assert_eq!(site.outcome("b"), "ready: gpu-1@h1");
}

#[test]
fn a_model_that_fits_is_chosen_over_a_closer_one_that_does_not() {
    let mut site = Site::new(one_large_port("H100 H100 H100 L40S L40S"));
    assert_eq!(site.compose("a", &gpus("h1", 3)), "ready: gpu-1@h1, gpu-4@h1, gpu-5@h1");
}

#[test]
fn a_chassis_lends_within_its_power_budget() {
    let mut layout = layout(2, &["H100 H100 H100", "H100 H100 H100"]);
    layout.chassis.iter_mut().for_each(|chassis| chassis.power_budget_watts = Some(700));
    let mut site = Site::new(build(layout));
    let refusal = site.put("a", &gpus("[h1, h2]", 3)).unwrap_err();
    says(&refusal, "would have to supply 1050 W but its budget is 700 W");
    says(&refusal, "fits now is 2 GPUs on each of h1, h2");
    assert!(
        refusal.code.is(Code::Unsatisfiable)
            && refusal.obstacle.unwrap().what.is(ObstacleKind::Power)
    );

    assert_eq!(site.compose("a", &gpus("h1", 3)), "ready: gpu-1@h1, gpu-2@h1, gpu-4@h1");
    assert!(site.put("b", &gpus("h2", 2)).unwrap_err().code.is(Code::InsufficientCapacity));
    assert_eq!(site.compose("b", &gpus("h2", 1)), "ready: gpu-5@h2");
}

#[test]
fn a_check_gives_what_the_planner_would_say() {
    let mut hardware = one_large_port("H100 H100 PM174X PM174X PM174X");
    facts(&mut hardware, "h1").max_devices = Some(2);
    let mut site = Site::new(hardware);
    let check = view::host_check(&site.model, site.model.host(&name("h1")).unwrap());
    assert_eq!(
        check.models.iter().map(|it| (it.fits, it.in_reach)).collect::<Vec<_>>(),
        [(1, 2), (2, 3)]
    );
    says(site.put("a", &gpus("h1", 2)).unwrap_err(), check.models[0].limit.as_ref().unwrap());
    says(check.models[1].limit.as_ref().unwrap(), "its limit is 2 (`max_devices`)");
    assert_eq!(check.findings, []);
}
