//! Looks and steps over a fake sysfs, for what the lab's kernel cannot be brought to show.

mod bench;

use std::fs;
use std::os::unix::fs::MetadataExt;

use laneyard_api::agent::HostWant::{Release, Use};
use laneyard_api::agent::{Mapped, Sharing};
use laneyard_api::{ByteSize, FileOwner, HostMemory, LocalMemory, MemoryMode};
use laneyard_core::agent::host::{Exposure, MemoryStep, Range};

use self::bench::{BLOCKS, Bench, GIB, WINDOW, piece};
use crate::Backend;
use crate::linux::tests::agent_on;

#[track_caller]
fn assert_says(said: impl std::fmt::Debug, expected: &str) {
    let said = format!("{said:?}");
    assert!(said.contains(expected), "`{said}` does not say `{expected}`");
}

fn mapped() -> Bench {
    let bench = Bench::new();
    bench.attach(1);
    bench.assemble(0, &[1], (WINDOW, GIB));
    bench
}

fn exposure(bench: &Bench) -> Exposure {
    match bench.look(Use).range {
        Range::Whole { exposure, .. } => exposure,
        other => panic!("it is not whole: {other:?}"),
    }
}

#[test]
fn the_hosts_own_memory_is_set_apart_and_lent_memory_changes_no_fact() {
    let bench = Bench::new();
    let surveyed = || {
        bench.linux.0.survey(&[], &[]);
        bench.linux.facts().memory
    };
    bench.attach(4);
    bench.assemble(1, &[4], (WINDOW + GIB, GIB));
    let (address, serial) = ("0000:04:00.0".to_owned(), Some("0x4".to_owned()));
    let expected = HostMemory {
        ordinary_bytes: ByteSize(8 * GIB),
        block_bytes: Some(ByteSize(GIB / 4)),
        window_bytes: ByteSize(WINDOW - GIB),
        max_ranges: Some(1),
        auto_online: Some("offline".to_owned()),
        firmware_takes_memory: false,
        takes_extents: false,
        local: vec![LocalMemory { address, serial, size_bytes: ByteSize(GIB) }],
    };
    assert_eq!(surveyed(), expected);

    bench.attach(1);
    bench.assemble(0, &[1], (WINDOW, GIB));
    let own = bench.read("proc/iomem");
    bench.put("proc/iomem", &format!("{own}\n      40000000000-4003fffffff : System RAM (kmem)"));
    assert_eq!(surveyed(), expected);

    // The same addresses, had firmware not marked them as special-purpose.
    bench.put("proc/iomem", &format!("{own}\n  40000000000-4003fffffff : System RAM"));
    assert!(surveyed().firmware_takes_memory);
    assert_eq!(bench.look(Release).range, Range::Fixed);
    assert_says(bench.take(MemoryStep::Unmap), "firmware has made RAM of it");

    // Without its decoders to say where it is, it passes for unmapped only if no RAM could be its.
    fs::remove_file(bench.path("sys/bus/cxl/devices/endpoint11")).unwrap();
    assert_says(bench.linux.0.mapping(Release, &bench.item), "firmware may have made RAM of it");
    bench.put("proc/iomem", &own);
    assert_eq!(bench.look(Release).range, Range::None);
}

#[test]
fn a_port_whose_link_carries_memory_is_not_offered_for_other_devices() {
    let bench = Bench::new();
    for (slot, status) in [(1, 0x26), (2, 0x22)] {
        let file = bench.kernel.device(slot).with_file_name("config");
        let mut config = fs::read(&file).unwrap();
        config.extend([0x01, 0, 0x02, 0x11].into_iter().chain([0; 12]));
        config.extend([0x23, 0, 0x01, 0, 0x98, 0x1e, 0, 0, 7, 0, 0, 0, 0, 0, status, 0]);
        fs::write(file, config).unwrap();
    }
    let ports = agent_on(&bench.kernel, "").facts().ports;
    assert_eq!(ports.iter().map(|port| port.slot).collect::<Vec<_>>(), [2, 3]);
}

#[test]
fn only_the_piece_that_is_meant_is_mapped_or_taken_for_the_entrys() {
    let mut bench = Bench::new();
    assert_says(bench.look(Use).missing, "the kernel to find a device in slot 1");
    bench.attach(1);
    assert_eq!(bench.look(Use), Default::default());
    bench.set(BLOCKS, "auto_online_blocks=online_movable");
    assert_says(bench.look(Use).obstacle, "`auto_online_blocks` is `online_movable`");
    assert_says(bench.take(MemoryStep::Map), "would put it online by itself");

    bench.assemble(0, &[1], (WINDOW, GIB));
    bench.item.each = ByteSize(2 * GIB);
    assert_says(bench.look(Use).obstacle, "slot 1 holds 1 GiB of memory, not 2 GiB");
    bench.item.each = ByteSize(GIB);
    bench.change("mem1", "serial=0xbad");
    assert_says(bench.look(Use).obstacle, "slot 1 holds serial 0xbad, not 0x1");
    assert_eq!(
        (bench.look(Release).range, bench.take(MemoryStep::Unmap)),
        (Range::None, Ok(vec![]))
    );

    bench.change("mem1", "serial=0x1");
    fs::remove_file(bench.path("sys/bus/cxl/devices/decoder11.0/region")).unwrap();
    assert_says(bench.linux.0.mapping(Release, &bench.item), "region cannot be read");
}

#[test]
fn a_region_that_the_kernel_assembled_is_kept_only_if_it_is_what_was_asked_for() {
    let mut bench = Bench::new();
    [1, 2].into_iter().for_each(|slot| bench.attach(slot));
    bench.item.pieces = vec![piece(1), piece(2)];
    bench.change("decoder12.0", "dpa_size=0x40000000");
    let broken = Range::Broken(Exposure::Hidden);
    assert_eq!(bench.look(Use).range, broken);
    bench.assemble(0, &[2, 1], (WINDOW, 2 * GIB));
    assert_eq!(bench.look(Use).range, broken);

    bench.assemble(0, &[1, 2], (WINDOW, 2 * GIB));
    bench.change("region0", "interleave_granularity=4096");
    assert_eq!(exposure(&bench), Exposure::Hidden);
    bench.item.access = Sharing::ReadWrite;
    assert_eq!(bench.look(Use).range, broken, "other hosts would stripe it otherwise");
    assert_eq!(
        bench.take(MemoryStep::Unmap).unwrap(),
        [
            "0 > region0/commit",
            "region0 > decoder0.0/delete_region",
            "0 > decoder11.0/dpa_size",
            "0 > decoder12.0/dpa_size"
        ]
    );

    bench.attach(4);
    bench.assemble(0, &[1, 4], (WINDOW, 2 * GIB));
    assert_says(bench.take(MemoryStep::Unmap), "stripes it with the host's own memory");
}

#[test]
fn a_region_is_aligned_to_a_block_and_a_failed_one_is_taken_back() {
    let bench = Bench::new();
    bench.attach(1);
    bench.set(BLOCKS, "block_size_bytes=40000000");
    bench.change("decoder0.0", &format!("start={:#x}", WINDOW + GIB / 4));
    let written = bench.take(MemoryStep::Map).unwrap();
    let sizes: Vec<_> =
        written.iter().filter_map(|it| it.strip_suffix(" > region9/size")).collect();
    assert_eq!(sizes, [3 * GIB / 4, GIB].map(|size| size.to_string()));
    assert_eq!(written.last().unwrap(), "region9 > cxl_region/bind");
    assert_eq!(bench.read("sys/bus/dax/drivers_autoprobe"), "1");

    bench.change("decoder11.0", "dpa_size=0x0");
    // It also clears away what a vanished piece has left.
    bench.assemble(5, &[], (WINDOW + 8 * GIB, GIB));
    bench.put("tools/refuse", "1 > region9/commit");
    let why = "writing 1 to region9/commit failed: Device or resource busy";
    assert_eq!(bench.take(MemoryStep::Map).unwrap_err(), why);
    assert_eq!(bench.log()[0], "region5 > decoder0.0/delete_region");
    assert!(bench.log().contains(&"0 > decoder11.0/dpa_size".to_owned()));
}

#[test]
fn what_keeps_a_region_from_its_place_is_named() {
    let bench = Bench::new();
    [1, 2, 3].into_iter().for_each(|slot| bench.attach(slot));
    bench.assemble(1, &[3], (WINDOW + GIB, GIB));
    assert_says(bench.take(MemoryStep::Map), "has given up older memory while keeping region1");
    bench.assemble(0, &[2], (WINDOW, GIB));
    assert_says(bench.take(MemoryStep::Map), "port1 above slot 1 has no decoder left of its 2");
    bench.change("decoder1.1", "region=");
    bench.change("decoder0.0", &format!("size={:#x}", 2 * GIB + GIB / 2));
    assert_says(
        bench.take(MemoryStep::Map),
        "1 GiB of addresses in one stretch, and the host's CXL windows have 512 MiB",
    );
    bench.change("decoder0.0", "target_list=7,7 interleave_granularity=256");
    assert_says(bench.take(MemoryStep::Map), "no CXL window that leads to slot 1");
}

#[test]
fn a_block_that_refuses_is_named_and_tried_first_and_the_others_are_put_back() {
    let mut bench = Bench::new();
    bench.attach(1);
    bench.item.each = ByteSize(512 * GIB);
    bench.change("mem1", &format!("ram/size={:#x}", 512 * GIB));
    bench.assemble(0, &[1], (WINDOW, 512 * GIB));
    let blocks = bench.add_blocks(2048, "offline");
    bench.take(MemoryStep::Online).unwrap();
    assert_eq!(bench.read(&format!("{}/state", blocks[2047])), "online_movable");
    assert_says(bench.take(MemoryStep::Unmap), "block memory16384 is online");

    bench.set(&blocks[6], "pinned=");
    for tries in [&["18431", "17407", "16390"][..], &["16390"]] {
        assert_says(bench.take(MemoryStep::Offline), "block memory16390 refuses to go offline");
        assert_eq!(
            bench.log(),
            Vec::from_iter(tries.iter().map(|it| format!("offline from memory{it}")))
        );
        assert_eq!(exposure(&bench), Exposure::Ram { online: 2048, offline: 0 });
    }
    fs::remove_file(bench.path(&format!("{}/pinned", blocks[6]))).unwrap();
    assert_eq!(bench.take(MemoryStep::Offline).unwrap().len(), 2, "a child takes many blocks");
    assert_eq!(exposure(&bench), Exposure::Ram { online: 0, offline: 2048 });
}

#[test]
fn ram_that_is_not_movable_or_has_lost_its_driver_does_not_pass() {
    let bench = mapped();
    let blocks = bench.add_blocks(4, "online");
    let Range::Whole { place, .. } = bench.look(Use).range else { panic!() };
    assert_eq!(
        (place, bench.look(Use).unmovable),
        (Mapped { numa_node: Some(2), device_path: None, position: Some(0) }, None)
    );
    bench.set(&blocks[1], "valid_zones=Normal");
    assert_says(bench.look(Use).unmovable, "block memory16385 is online in zone Normal");

    fs::remove_file(bench.path("sys/bus/dax/devices/dax0.0/driver")).unwrap();
    bench.set(&blocks[2], "state=going-offline");
    assert_eq!(bench.look(Release).range, Range::Broken(Exposure::Ram { online: 4, offline: 0 }));
}

#[test]
fn a_dax_file_is_taken_from_kmem_given_to_its_owner_and_hidden_from_new_users() {
    let mut bench = mapped();
    let file = bench.path("dev/dax0.0");
    let (user, group) = file.metadata().map(|it| (it.uid(), Some(it.gid()))).unwrap();
    (bench.item.mode, bench.item.owner) = (MemoryMode::Dax, Some(FileOwner { user, group }));
    let blocks = bench.add_blocks(1, "online");
    assert_says(bench.take(MemoryStep::Open), "block memory16384 is online");
    fs::remove_dir_all(bench.path(&blocks[0])).unwrap();
    assert_eq!(
        bench.take(MemoryStep::Open).unwrap(),
        ["dax0.0 > kmem/unbind", "dax0.0 > device_dax/new_id", "dax0.0 > device_dax/remove_id"]
    );
    bench.bind("device_dax");
    assert_eq!((exposure(&bench), file.metadata().unwrap().mode() & 0o777), (Exposure::Dax, 0o660));

    // Each has it under a name of its own, as in a container.
    fs::hard_link(&file, bench.path("alias")).unwrap();
    bench.take(MemoryStep::Block).unwrap();
    assert_eq!((exposure(&bench), file.exists()), (Exposure::Blocked, false));
    bench.put("proc/1/mountinfo", "30 1 0:50 / /kv rw - famfs /dev/dax0.0 rw");
    bench.link("proc/4194305/fd/3", "alias");
    bench.put("proc/4194305/comm", "reader");
    bench.put("proc/4194306/maps", "00200000-00400000 rw-s 00000000 00:06 77 /dev/kv");
    bench.link("proc/4194306/map_files/200000-400000", "alias");
    bench.put("proc/4194306/comm", "writer");
    assert_eq!(
        bench.look(Release).users,
        [
            "/dev/dax0.0 is mounted at /kv",
            "process 4194305 (reader) has /dev/dax0.0 open",
            "process 4194306 (writer) has /dev/dax0.0 mapped"
        ]
    );
    for step in [MemoryStep::Zero, MemoryStep::Unmap, MemoryStep::Online] {
        assert_says(bench.take(step), "is mounted at /kv");
    }

    bench.item.access = Sharing::ReadOnly;
    assert_eq!(bench.take(MemoryStep::Open), Ok(vec![]));
    assert_eq!((exposure(&bench), file.metadata().unwrap().mode() & 0o777), (Exposure::Dax, 0o440));
}
