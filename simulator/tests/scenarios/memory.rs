//! Memory that one host has: composing, resizing and giving it back, and the public reports.

use laneyard_api::rest::Phase;
use laneyard_api::{Code, FindingCode, ObstacleKind};
use laneyard_core::agent::host::Exposure;
use laneyard_core::{Action, view};
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;

use crate::racks::*;

const fn online(blocks: u32) -> Exposure {
    Exposure::Ram { online: blocks, offline: 0 }
}

#[test]
fn memory_is_ready_once_it_is_online_and_free_once_it_is_sanitized() {
    let mut site = memory_site("", "size: 64GiB");
    assert_eq!(site.compose("a", &memory("h1", "size: 16GiB")), "ready: memory-1@h1");
    assert_eq!(site.get("a").unwrap().memory[0].numa_nodes, [2]);
    assert_eq!((site.exposures("h1"), site.free()), (vec![online(16)], "48 GiB".into()));
    assert!(site.has_marks());

    site.delete("a", None);
    let is_sanitize = |it: &_| format!("{it:?}").starts_with("MemoryCommand(Sanitize");
    site.run_except(is_sanitize);
    assert_eq!(site.waiting("a"), "memory-1 to sanitize it");
    says(site.refusal("b", &memory("h2", "size: 64GiB")), "only 48 GiB is free (16 GiB dirty)");
    assert_eq!(site.outcome("a"), "gone");
    assert_eq!((site.exposures("h1"), site.free()), (vec![], "64 GiB".into()));
    assert!(!site.has_marks());
}

#[test]
fn gpus_and_memory_come_together_or_not_at_all() {
    let mut site = memory_site("", "size: 64GiB");
    let both = |gpus, size| {
        format!("hosts: h1, devices: [{{kind: gpu, count: {gpus}}}], memory: [{{size: {size}}}]")
    };
    says(
        site.refusal("a", &both(2, "65GiB")),
        "The nearest request that fits now is 2 GPUs, 64 GiB of memory on h1",
    );
    says(site.refusal("a", &both(3, "1GiB")), "needs 3 GPUs");
    assert_eq!(site.hardware.commands, 0);

    for port in ["gpu-2", "memory-1"].map(|id| site.device(id).port) {
        site.set_flaw(&port, Flaw::Bind, true);
        assert_eq!(site.compose("a", &both(2, "8GiB")), "failed: ");
        assert_eq!((site.hardware.bound_ports().len(), site.hardware.cxl.loans().count()), (0, 0));
        site.set_flaw(&port, Flaw::Bind, false);
    }
    assert_eq!(site.compose("a", &both(2, "64GiB")), "ready: gpu-1@h1, gpu-2@h1, memory-1@h1");
}

#[test]
fn each_sort_of_device_rounds_in_its_own_way_and_says_so() {
    for (host, device, got, why) in [
        ("block_size: 128MiB", "size: 64GiB", "2 GiB", "memory-1 is lent in chunks of 1 GiB"),
        (
            "block_size: 128MiB",
            "size: 64GiB, partitioning: logical",
            "1.25 GiB",
            "chunks of 256 MiB",
        ),
        (
            "block_size: 4GiB",
            "size: 64GiB, partitioning: logical",
            "4 GiB",
            "h1 maps 4 GiB at a time",
        ),
        ("", "size: 64GiB, partitioning: whole", "64 GiB", "memory-1 is lent only whole"),
    ] {
        let mut site = memory_site(host, device);
        assert_eq!(site.compose("a", &memory("h1", "size: 1100MiB")), "ready: memory-1@h1");
        let shown = site.get("a").unwrap().memory.remove(0);
        assert_eq!(shown.size_bytes.to_string(), got);
        says(shown.rounding.unwrap(), why);
    }
}

#[test]
fn limits_on_pieces_ports_and_windows_are_named() {
    let mut site = memory_site(
        "cxl_ports: 1, cxl_window: 8GiB",
        "size: 64GiB, partitioning: logical, max_pieces: 2",
    );
    let window = site.refusal("a", &memory("h1", "size: 9GiB"));
    says(&window, "would need a CXL window of 9 GiB, but it has 8 GiB");
    assert!(
        window.code.is(Code::Unsatisfiable)
            && window.obstacle.unwrap().what.is(ObstacleKind::CxlWindow)
    );
    site.compose("a", &memory("h1", "size: 1GiB"));
    says(
        site.refusal("b", &memory("h1", "size: 1GiB")),
        "each piece takes one of the 1 CXL port of h1",
    );
    site.compose("b", &memory("h2", "size: 1GiB"));
    says(site.refusal("c", &memory("h3", "size: 1GiB")), "memory-1 is at its limit of 2 pieces");

    let mut site = memory_site("extents: false", "size: 64GiB");
    says(
        site.refusal("a", &memory("h1", "size: 1GiB")),
        "the kernel of h1 cannot take dynamic capacity",
    );
    assert_eq!(site.compose("a", &memory("{count: 1}", "size: 1GiB")), "ready: memory-1@h2");
}

#[test]
fn pieces_begin_where_their_device_aligns_them() {
    let mut site = memory_site("", "size: 16GiB, alignment: 4GiB");
    site.compose("a", &memory("[h1, h2]", "size: 1GiB"));
    assert_eq!(site.chunks("a"), "memory-1 1 GiB at 0, memory-1 1 GiB at 4 GiB");
}

#[test]
fn small_requests_fill_small_holes_and_whole_devices_are_the_last_resort() {
    let devices =
        "{kind: memory, size: 8GiB, partitioning: whole}, {kind: memory, size: 16GiB, count: 2}";
    let mut site = Site::new(memory_rack("", devices));
    for (name, size) in [("a", 2), ("b", 10), ("c", 16), ("d", 3), ("e", 4)] {
        site.compose(name, &memory("h1", &format!("size: {size}GiB")));
    }
    assert_eq!(
        ["a", "b", "c", "d", "e"].map(|name| site.chunks(name)),
        [
            "memory-2 2 GiB at 0",
            "memory-2 10 GiB at 2 GiB",
            "memory-3 16 GiB at 0",
            "memory-2 3 GiB at 12 GiB",
            "memory-1 8 GiB at 0"
        ]
    );
}

#[test]
fn interleaved_memory_is_equal_pieces_in_one_range() {
    let mut site = memory_site("", "size: 8GiB, count: 3");
    site.compose("a", &memory("h1", "size: 5GiB, interleave: 2"));
    assert_eq!(site.chunks("a"), "memory-1 3 GiB at 0, memory-2 3 GiB at 0");
    assert_eq!(site.exposures("h1"), [online(6)]);
    let refusal = site.refusal("b", &memory("h2", "size: 4GiB, interleave: 4"));
    assert!(refusal.code.is(Code::Unsatisfiable));
    says(refusal, "The nearest request that fits now is 4 GiB of memory on h2");
}

#[test]
fn growing_leaves_what_is_online_alone_and_shrinking_back_swaps_nothing() {
    let mut site = memory_site("", "size: 64GiB");
    site.compose("a", &memory("h1", "size: 4GiB"));
    site.hold("memory-1", true);
    site.compose("a", &memory("h1", "size: 20GiB"));
    assert_eq!(site.exposures("h1"), [online(4), online(16)]);
    assert_eq!(site.compose("a", &memory("h1", "size: 4GiB")), "ready: memory-1@h1");
    assert_eq!((site.chunks("a"), site.free()), ("memory-1 4 GiB at 0".into(), "60 GiB".into()));
}

#[test]
fn ram_shrinks_into_a_smaller_piece_or_is_cut_down_when_the_pool_is_full() {
    let mut site = memory_site("", "size: 16GiB");
    site.compose("a", &memory("h1", "size: 8GiB"));
    site.hold("memory-1", true);
    site.compose("a", &memory("h1", "size: 3GiB"));
    assert_eq!(site.exposures("h1"), [online(8), online(3)], "its pages have somewhere to go");
    site.hold("memory-1", false);
    site.settle();
    assert_eq!(site.chunks("a"), "memory-1 3 GiB at 8 GiB");

    site.compose("a", &memory("h1", "size: 16GiB"));
    assert_eq!(site.free(), "0 B");
    site.compose("a", &memory("h1", "size: 15GiB"));
    assert_eq!(site.free(), "1 GiB");
    assert_eq!(site.compose("b", &memory("h2", "size: 1GiB")), "ready: memory-1@h2");
}

#[test]
fn a_host_that_maps_in_order_shrinks_from_its_newest_so_that_it_can_grow_again() {
    let mut site = memory_site("decoders: 3", "size: 64GiB, partitioning: logical");
    for size in [4, 12, 14] {
        site.compose("a", &memory("h1", &format!("size: {size}GiB")));
    }
    says(site.refusal("a", &memory("h1", "size: 15GiB")), "h1 can map only 3 ranges at once");

    // The one in the middle stays online for as long as the newest cannot leave.
    site.hold("memory-1", true);
    site.compose("a", &memory("h1", "size: 6GiB"));
    assert_eq!(site.waiting("a"), "2 GiB of memory-1 to leave first");
    says(site.refusal("b", &memory("h1", "size: 1GiB")), "h1 must first finish resizing 8 GiB");
    site.hold("memory-1", false);
    site.settle();
    assert_eq!(site.exposures("h1"), [online(4), online(2)]);
    assert_eq!(site.compose("b", &memory("h1", "size: 2GiB, mode: dax")), "ready: memory-1@h1");
    assert_eq!(site.told("claim.fault"), [""; 0]);

    says(
        site.refusal("a", &memory("h1", "size: 5GiB")),
        "could not map it again under 2 GiB of memory-1",
    );
    site.delete("a", None);
    site.settle();
    says(site.refusal("c", &memory("h1", "size: 1GiB")), "h1 has given up older memory");
    assert!(site.host("h1").findings[0].code.is(FindingCode::DecoderOrder));
    site.set_power(0, true);
    site.settle();
    assert_eq!(site.compose("c", &memory("h1", "size: 1GiB")), "ready: memory-1@h1");
}

#[test]
fn ram_that_could_not_fit_elsewhere_is_replaced_even_at_the_price_of_a_gap() {
    let mut site = memory_site("decoders: 3, ram: 8GiB", "size: 64GiB, partitioning: logical");
    site.compose("a", &memory("h1", "size: 16GiB"));
    site.compose("a", &memory("h1", "size: 12GiB"));
    assert_eq!(site.chunks("a"), "memory-1 12 GiB at 16 GiB");
    assert!(site.host("h1").findings[0].code.is(FindingCode::DecoderOrder));
}

#[test]
fn a_failed_resize_leaves_the_memory_that_it_would_have_cut_down() {
    let mut site = memory_site("", "size: 8GiB");
    site.compose("a", &memory("h1", "size: 8GiB"));
    site.set_flaw(&site.device("gpu-1").port, Flaw::Bind, true);
    site.compose("a", "hosts: h1, devices: [{kind: gpu, count: 2}], memory: [{size: 2GiB}]");
    assert_eq!(
        (site.outcome("a"), site.exposures("h1")),
        ("ready: memory-1@h1".into(), vec![online(8)])
    );
    assert!(site.told("claim.draining").iter().all(|it| !it.contains("memory")));
}

#[test]
fn dax_memory_stays_while_it_is_mapped_and_shrinks_only_with_leave_to_erase() {
    let mut site = memory_site("", "size: 16GiB");
    let dax = |size| memory("h1", &format!("size: {size}GiB, mode: dax"));
    site.compose("a", &dax(8));
    assert_eq!(site.get("a").unwrap().memory[0].device_paths, ["/dev/dax0.0"]);
    let refusal = site.refusal("a", &dax(2));
    assert!(refusal.code.is(Code::WouldErase));
    says(refusal, "would erase /dev/dax0.0 on h1");
    assert!(site.refusal("a", &memory("h1", "size: 8GiB")).code.is(Code::WouldErase));

    site.hold("memory-1", true);
    site.put_allowing("a", &dax(2), true).unwrap();
    site.settle();
    says(site.waiting("a"), "process 4242 (python) has /dev/dax0.0 mapped");
    assert_eq!(site.exposures("h1"), [Exposure::Dax]);
    site.hold("memory-1", false);
    assert_eq!(
        (site.outcome("a"), site.chunks("a")),
        ("ready: memory-1@h1".into(), "memory-1 2 GiB at 0".into())
    );
}

#[test]
fn entries_keep_their_memory_when_others_are_added_dropped_or_moved() {
    let mut site = memory_site("", "size: 64GiB");
    let mut apply = |sizes: &[u8], allow_erase| {
        let entries = sizes.iter().map(|size| format!("{{size: {size}GiB, mode: dax}}"));
        let spec = format!("hosts: h1, memory: [{}]", laneyard_api::list(entries));
        site.put_allowing("a", &spec, allow_erase).unwrap();
        site.settle();
        site.chunks("a").replace("memory-1 ", "")
    };
    assert_eq!(apply(&[6, 7], false), "6 GiB at 0, 7 GiB at 6 GiB");
    assert_eq!(apply(&[1, 7, 6], false), "6 GiB at 0, 7 GiB at 6 GiB, 1 GiB at 13 GiB");
    assert_eq!(apply(&[7], true), "7 GiB at 6 GiB");
    assert_eq!(apply(&[9], false), "2 GiB at 0, 7 GiB at 6 GiB");
}

#[test]
fn one_device_can_be_given_back_and_the_spec_then_asks_for_the_rest() {
    let mut site = memory_site("", "size: 8GiB, count: 2");
    site.compose("a", "hosts: h1, memory: [{size: 2GiB}, {size: 11GiB}]");
    site.remove("a", "memory-1", false).unwrap();
    site.settle();
    let (spec, commands) = (site.get("a").unwrap().spec, site.hardware.commands);
    assert_eq!(spec["memory"], serde_json::json!([{"size": 8 * GIB, "mode": "ram"}]));
    site.compose("a", &format!("labels: {{a: b}}, {}", memory("h1", "size: 8GiB")));
    assert_eq!(
        (site.chunks("a"), site.hardware.commands),
        ("memory-2 8 GiB at 0".into(), commands)
    );
    site.compose("b", "hosts: h2");
    says(site.move_to("b", "memory-2").unwrap_err(), "lent by size");
}

#[test]
fn memory_inside_a_host_is_listed_but_not_lent() {
    let mut site = memory_site("local_memory: 256GiB", "size: 8GiB");
    assert_eq!(site.host("h1").memory.unwrap().local[0].size_bytes.to_string(), "256 GiB");
    says(site.refusal("a", &memory("h1", "size: 9GiB")), "only 8 GiB is within reach");
}

/// pmem/ndctl, issue 256.
#[test]
fn report_12_a_block_that_will_not_go_offline_is_named_and_the_rest_are_put_back() {
    let mut site = memory_site("block_size: 128MiB", "size: 64GiB");
    site.compose("a", &memory("h1", "size: 64GiB"));
    site.hold("memory-1", true);
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "decomposing: memory-1@h1");
    let claim = site.get("a").unwrap().claims.remove(0);
    assert!(claim.phase.is(Phase::Draining) && claim.code.unwrap().is(Code::DeviceBusy));
    says(claim.waiting_for.unwrap(), "memory block 4104 will not go offline");
    assert_eq!((site.exposures("h1"), site.hardware.cxl.loans().count()), (vec![online(512)], 1));

    site.hold("memory-1", false);
    assert_eq!(site.outcome("a"), "gone");
}

#[test]
fn a_release_that_is_held_up_can_be_called_off() {
    let mut site = memory_site("", "size: 8GiB");
    site.compose("a", &memory("h1", "size: 8GiB"));
    site.hold("memory-1", true);
    assert_eq!(site.compose("a", "hosts: h1"), "composing: memory-1@h1");
    assert_eq!(site.compose("a", &memory("h1", "size: 8GiB")), "ready: memory-1@h1");
    assert_eq!((site.exposures("h1"), site.hardware.commands), (vec![online(8)], 1));
}

/// pmem/ndctl, issue 246.
#[test]
fn report_13_a_kernel_that_puts_memory_online_by_itself_is_given_none() {
    let mut site = memory_site("auto_online: true", "size: 8GiB");
    says(site.refusal("a", &memory("h1", "size: 1GiB")), "memhp_default_state=offline");
    let check = view::host_check(&site.model, site.model.host(&name("h1")).unwrap());
    assert!(check.findings[0].code.is(FindingCode::AutoOnline));

    // The director's word on it may be old, so the host looks again.
    facts(&mut site.hardware, "h2").memory.auto_online = Some("online".into());
    assert_eq!(site.compose("a", &memory("h2", "size: 1GiB")), "failed: ");
    says(site.get("a").unwrap().last_error.unwrap(), "would put it online by itself");
}

/// pmem/ndctl, issue 279.
#[test]
fn report_14_memory_that_firmware_would_make_ordinary_is_not_offered_or_pulled() {
    let mut site = memory_site("firmware_takes_memory: true", "size: 8GiB");
    says(site.refusal("a", &memory("h1", "size: 1GiB")), "special-purpose");

    site.compose("a", &memory("h2", "size: 1GiB"));
    facts(&mut site.hardware, "h2").memory.firmware_takes_memory = true;
    site.set_power(1, true);
    assert_eq!(site.outcome("a"), "degraded: memory-1@h2");
    site.force("a");
    assert_eq!(site.outcome("a"), "decomposing: memory-1@h2");
    says(site.waiting("a"), "h2 to be switched off");
    site.set_power(1, false);
    site.must(Action::DeclareOff { host: name("h2"), is_off: true });
    assert_eq!((site.outcome("a"), site.free()), ("gone".into(), "8 GiB".into()));
    assert!(!site.host("h2").keep_off);
}

/// pmem/ndctl, issue 243.
#[test]
fn report_15_a_piece_is_never_smaller_than_a_block() {
    let mut site = memory_site("block_size: 2GiB", "size: 256MiB, partitioning: whole");
    says(
        site.refusal("a", &memory("h1", "size: 256MiB")),
        "memory-1 is smaller than the 2 GiB that h1 maps at a time",
    );

    let mut site = memory_site("block_size: 2GiB", "size: 16GiB, partitioning: logical");
    assert_eq!(site.compose("a", &memory("h1", "size: 256MiB")), "ready: memory-1@h1");
    assert_eq!(site.exposures("h1"), [online(1)]);
}

/// pmem/ndctl, issue 110.
#[test]
fn report_16_movable_memory_that_dwarfs_ordinary_ram_is_warned_of() {
    let mut site = memory_site("ram: 96GiB", "size: 2TiB");
    let warnings = |site: &Site, name| site.get(name).unwrap().memory.remove(0).findings;
    site.compose("a", &memory("h1", "size: 256GiB"));
    site.compose("b", &memory("h1", "size: 512GiB, mode: dax"));
    assert_eq!([warnings(&site, "a"), warnings(&site, "b"), site.host("h1").findings].concat(), []);
    site.put("a", &memory("h1", "size: 768GiB")).unwrap();
    says(
        &warnings(&site, "a")[0].detail,
        "768 GiB of movable memory beside 96 GiB of ordinary RAM",
    );
    assert!(site.host("h1").findings[0].code.is(FindingCode::MovableMemory));
}
