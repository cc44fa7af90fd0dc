//! Memory that several hosts map at once.

use laneyard_api::Code;
use laneyard_api::agent::Sharing;
use laneyard_core::Action;
use laneyard_core::agent::host::Exposure;
use laneyard_simulator::Site;

use crate::racks::*;

fn state(site: &Site) -> String {
    site.region("kv").unwrap().state.to_string()
}

fn with_region(device: &str) -> Site {
    let mut site = memory_site("", device);
    site.put_region("kv", "size: 2GiB").unwrap();
    site
}

#[test]
fn one_host_leaves_while_the_others_go_on_and_only_deleting_clears_it() {
    let mut site = with_region("size: 8GiB");
    assert_eq!(
        (state(&site), site.standing("memory-1")),
        ("idle".into(), "reserved: it holds a region".into())
    );
    assert_eq!(
        site.compose("a", &memory("[h1, h2]", "region: kv")),
        "ready: memory-1@h1, memory-1@h2"
    );
    assert_eq!(
        site.compose("b", &memory("h3", "region: kv, read_only: true")),
        "ready: memory-1@h3"
    );
    let access: Vec<_> = site.hardware.cxl.loans().map(|loan| loan.access).collect();
    assert_eq!(access, [Sharing::ReadWrite, Sharing::ReadWrite, Sharing::ReadOnly]);
    assert_eq!((site.device("memory-1").hosts.len(), site.free()), (3, "6 GiB".into()));
    site.hold("memory-1", true);
    site.hold("memory-1", false);

    site.delete("a", Some("h1"));
    assert_eq!(site.outcome("a"), "ready: memory-1@h2");
    assert_eq!(
        ["h1", "h2", "h3"].map(|host| site.exposures(host)),
        [vec![], vec![Exposure::Dax], vec![Exposure::Dax]]
    );
    says(site.delete_region("kv").unwrap_err(), "is composed in a, b");
    site.force("a");
    site.put("b", "hosts: h3").unwrap();
    site.settle();
    assert!(state(&site) == "idle" && site.has_marks());

    site.delete_region("kv").unwrap();
    site.settle();
    assert!(site.free() == "8 GiB" && !site.has_marks());
}

#[test]
fn a_region_is_refused_where_it_cannot_be_had() {
    let mut site = with_region("size: 8GiB, partitioning: logical, max_sharers: 2");
    site.must(Action::PutTenant {
        settings: None,
        name: name("other"),
        only_if: Default::default(),
    });
    for (composition, spec, why) in [
        ("a", memory("h1", "region: kw"), "there is no region `kw`"),
        ("other/a", memory("h1", "region: kv"), "there is no region `kv`"),
        ("a", memory("h1", "region: kv, read_only: true"), "cannot enforce `read_only`"),
        ("a", memory("[h1, h2, h3]", "region: kv"), "at most 2 hosts at once"),
    ] {
        let refusal = site.refusal(composition, &spec);
        assert!(refusal.code.is(Code::Unsatisfiable), "{refusal}");
        says(refusal, why);
    }
    site.compose("a", &memory("[h1, h2]", "region: kv"));
    says(site.refusal("b", &memory("h1", "region: kv")), "h1 has region kv already, in a");
    assert!(site.refusal("b", &memory("h3", "region: kv")).code.is(Code::InsufficientCapacity));

    let mut site = memory_site("", "size: 8GiB, partitioning: logical");
    says(
        site.put_region("kv", "size: 1GiB").unwrap_err(),
        "no memory device within reach can be shared",
    );
}

#[test]
fn a_region_larger_than_a_device_is_striped_and_cannot_be_resized() {
    let mut site = memory_site("", "size: 8GiB, count: 3");
    site.put_region("kv", "size: 11GiB").unwrap();
    site.put_region("kv", "size: 11G").unwrap();
    site.compose("a", &memory("h1", "region: kv"));
    assert_eq!(site.chunks("a"), "memory-1 6 GiB at 0, memory-2 6 GiB at 0");
    assert_eq!(site.get("a").unwrap().memory[0].device_paths.len(), 1);
    says(site.put_region("kv", "size: 12GiB").unwrap_err(), "cannot be resized");
    says(
        site.put_region("more", "size: 9GiB").unwrap_err(),
        "needs 9 GiB in equal pieces on 1, 2, 4, 8 or 16 devices, but can have at most 8 GiB now",
    );
}

#[test]
fn a_power_cut_loses_a_region_for_good_but_other_memory_is_lent_again() {
    let mut site = with_region("size: 8GiB");
    site.put_region("idle", "size: 1GiB").unwrap();
    site.compose("a", &memory("[h1, h2]", "region: kv"));
    site.compose("b", &memory("h3", "size: 1GiB, mode: dax"));
    // Too short for the agent to have seen the power off.
    site.hardware.set_cxl_dark(true);
    site.hardware.set_cxl_dark(false);
    assert_eq!(site.outcome("a"), "degraded: memory-1@h1, memory-1@h2");
    says(site.waiting("a"), "it is lost: memory-1 lost its power");
    assert_eq!([state(&site), site.region("idle").unwrap().state.to_string()], ["lost"; 2]);
    assert_eq!(
        (site.outcome("b"), site.hardware.cxl.loans().count()),
        ("ready: memory-1@h3".into(), 1)
    );
    says(site.told("memory.lost").concat(), "on h3 has lost its contents");
    says(&site.get("b").unwrap().memory[0].findings[0].detail, "a power cut has emptied");
    assert_eq!(site.get("a").unwrap().memory[0].device_paths, [""; 0]);
    says(site.refusal("c", &memory("h3", "region: kv")), "Delete it, and create it again");

    site.delete("a", None);
    site.settle();
    site.delete_region("kv").unwrap();
    site.put_region("kv", "size: 2GiB").unwrap();
    assert_eq!(site.compose("a", &memory("h1", "region: kv")), "ready: memory-1@h1");
}
