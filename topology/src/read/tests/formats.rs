//! What each format gives, and what it must leave unknown.

use laneyard_api::PathClass::{Node, Phb, Pix, Pxb, Sys, Unknown};
use laneyard_api::machine::{Acs, Fact, Iommu, LinkState, PortRole, Upstream};
use laneyard_api::{Bar, ByteSize};

use super::*;
use crate::{Format, Unreadable, gpus, nics, nvme_controllers, read_captures};

#[test]
fn a_verbose_listing_gives_the_tree_and_the_registers() {
    let machine = machine(LISTING);
    assert_eq!(classes(&machine, [DRIVE, NIC, FAR_GPU, "00:1f.0"]), [Pix, Pix, Sys, Node]);
    let bar = |size| Bar { size: ByteSize(size), prefetchable: true };
    let expected = Function {
        upstream: Upstream::Bridge(address("17:01.0")),
        id: "10de:2331".parse().ok(),
        class: Some(0x03_02_00),
        name: Some("NVIDIA Corporation Device 2331".into()),
        numa_node: Some(0),
        role: Some(PortRole::Endpoint),
        link: LinkState { generation: Some(1), lanes: Some(16) },
        link_limit: LinkState { generation: Some(5), lanes: Some(16) },
        max_payload_bytes: Some(256),
        acs: Some(Acs::Absent),
        bars: Some(vec![bar(16 << 20), bar(128 << 30)]),
        has_unplaced_bar: Some(false),
        driver: Fact::Present("nvidia".into()),
        ..Function::default()
    };
    assert_eq!(function(&machine, GPU), &expected);
    assert_eq!(function(&machine, REDIRECTING_PORT).acs, Some(Acs::Control(0x1d)));
    assert_eq!(function(&machine, "16:00.0").acs, Some(Acs::Absent));
    assert_eq!(function(&machine, DRIVE).class, Some(0x01_08_02));
}

#[test]
fn a_bar_without_room_shows_in_old_and_new_versions() {
    let old = LISTING.replace("Memory at 210000000000", "Memory at <unassigned>");
    let new = lines_where(LISTING, |line| !line.contains("210000000000"));
    for machine in [old, new].map(machine) {
        assert_eq!(function(&machine, GPU).has_unplaced_bar, Some(true));
        assert_eq!(function(&machine, FAR_GPU).has_unplaced_bar, Some(false));
    }
}

#[test]
fn without_root_the_tree_is_known_and_acs_is_not() {
    let text = lines_where(LISTING, |line| !line.starts_with("\t\t") && !line.contains(" v"))
        .lines()
        .map(|line| if line.contains("[40]") { "\tCapabilities: <access denied>" } else { line })
        .fold(String::new(), |text, line| text + line + "\n");
    let Reading { machine, warnings, .. } = read(text);
    assert!(warnings[0].contains("without root"), "{warnings:?}");
    assert_eq!(classes(&machine, [DRIVE, FAR_GPU]), [Pix, Sys]);
    assert_eq!(function(&machine, "97:01.0").upstream, Upstream::HostBridge);
    assert_eq!(function(&machine, REDIRECTING_PORT).acs, None);
    assert_eq!(function(&machine, GPU).bars.as_ref().map(Vec::len), Some(2));
}

#[test]
fn acs_is_unknown_wherever_it_could_have_been_left_out() {
    let filters: [fn(&str) -> bool; 4] = [
        |line| !line.starts_with("\t\t"),
        |line| !line.starts_with('\t'),
        |line| !line.contains(" v") && !line.contains("ACS"),
        |line| !line.contains("Capabilities") && !line.starts_with("\t\t"),
    ];
    for (number, filter) in filters.into_iter().enumerate() {
        let machine = read(lines_where(LISTING, filter)).machine;
        assert_eq!(function(&machine, REDIRECTING_PORT).acs, None, "filter {number}");
    }
    let grep = read(lines_where(LISTING, |it| it.contains("PCI bridge") || it.contains("ACSCtl")));
    assert_eq!(function(&grep.machine, REDIRECTING_PORT).acs, Some(Acs::Control(0x1d)));
    assert_eq!(function(&grep.machine, "16:00.0").acs, None);
}

#[test]
fn a_selection_has_no_place_until_a_tree_is_added() {
    let chosen = selection(&["00:00.0", "15:01.0", DRIVE, GPU, FAR_GPU]);
    let Reading { machine: alone, warnings, .. } = read(&chosen);
    assert!(warnings[0].contains("above 3 functions are not shown"), "{warnings:?}");
    assert_eq!(classes(&alone, [DRIVE, FAR_GPU]), [Unknown, Sys]);

    let both = read_captures(&[("a", chosen.as_bytes()), ("b", TREE.as_bytes())]).unwrap();
    assert_eq!(both.formats, [Format::LspciText, Format::LspciTree]);
    assert_eq!(both.warnings, [""; 0]);
    assert_eq!(classes(&both.machine, [DRIVE, NIC, FAR_GPU]), [Pix, Pix, Sys]);
    assert_eq!(function(&both.machine, NIC).numa_node, Some(0));
}

#[test]
fn a_tree_gives_places_and_evident_kinds() {
    let (tree, listing) = (machine(TREE), machine(LISTING));
    let places = |it: &Machine| it.functions.values().map(|it| it.upstream).collect::<Vec<_>>();
    assert_eq!(places(&tree), places(&listing));
    for kind in [gpus, nvme_controllers, nics] {
        assert_eq!(kind(&tree), kind(&listing));
    }
    assert_eq!(classes(&tree, [DRIVE, FAR_GPU]), [Pix, Unknown]);
}

#[test]
fn a_tree_may_have_empty_buses_virtual_functions_and_several_domains() {
    let machine = machine(
        "-[0000:00]-+-01.0-[01-02]--+-[0000:01]---00.0  Device [8086:1572]\n\
         \x20          |               \\-[0000:02]-+-02.0  Device [8086:154c]\n\
         \x20          |                           \\-02.1  Device [8086:154c]\n\
         \x20          +-02.0--\n\
         \x20          \\-03.0-[03]--\n\
         -[10000:e0]---06.0-[e1]----00.0  144d:a80a\n",
    );
    assert_eq!(machine.functions.len(), 8);
    assert_eq!(function(&machine, "02:02.1").upstream, Upstream::Bridge(address("00:01.0")));
    assert_eq!(nvme_controllers(&machine), ["10000:e1:00.0".parse().unwrap()]);
}

#[test]
fn a_tree_with_lines_missing_misplaces_nothing() {
    let whole = machine(TREE);
    let lines: Vec<_> = TREE.split_inclusive('\n').collect();
    for kept in 0..1 << lines.len() {
        let chosen = lines.iter().enumerate().filter(|(number, _)| kept >> number & 1 == 1);
        let text: String = chosen.map(|(_, line)| *line).collect();
        for (address, found) in read_capture(text.as_bytes()).unwrap_or_default().machine.functions
        {
            assert_eq!(found.upstream, whole.functions[&address].upstream, "{text}");
        }
    }
}

#[test]
fn a_dump_gives_as_much_as_it_has_bytes_for() {
    for (length, acs) in [(64, None), (256, None), (4096, Some(Acs::Control(0x1d)))] {
        let machine = read(dump(length)).machine;
        assert_eq!(function(&machine, "15:01.0").acs, acs);
        assert_eq!(function(&machine, GPU).upstream, Upstream::Bridge(address("15:01.0")));
        assert_eq!(function(&machine, GPU).link.lanes, (length > 64).then_some(16));
    }
}

#[test]
fn hwloc_gives_places_and_nodes() {
    for text in [HWLOC, &HWLOC.replace("\"2.0\"", "\"3.0\"")] {
        let machine = machine(text);
        assert_eq!(classes(&machine, [DRIVE, NIC, FAR_GPU]), [Pix, Pix, Sys]);
        assert_eq!(function(&machine, GPU).name.as_deref(), Some("GH100 [H100 PCIe]"));
        assert_eq!(function(&machine, FAR_GPU).numa_node, Some(1));
        assert_eq!(function(&machine, REDIRECTING_PORT).acs, None);
    }
}

#[test]
fn nccl_gives_classes_as_nccl_names_them() {
    let machine = machine(NCCL);
    assert_eq!(classes(&machine, [NIC, "1d:00.0", "3b:00.0", FAR_GPU]), [Pix, Pxb, Phb, Sys]);
    assert_eq!(gpus(&machine), [GPU, FAR_GPU].map(address));
    assert_eq!(nics(&machine).len(), 3);

    let both = read(format!("{NCCL}{LISTING}"));
    assert_eq!(both.machine.functions, read(LISTING).machine.functions);
    assert!(both.warnings[0].contains("NCCL file is left out"));
}

#[test]
fn switches_that_hold_each_other_give_no_class() {
    let nested = |addresses: [&str; 3]| {
        let opened = addresses.map(|address| format!("<pci busid='0000:{address}'>")).concat();
        format!("<system>{opened}</pci></pci></pci></system>")
    };
    let text = nested(["01:00.0", "02:00.0", GPU]) + &nested(["02:00.0", "01:00.0", NIC]);
    assert_eq!(classes(&read(text).machine, [NIC]), [Unknown]);
}

#[test]
fn other_tools_add_what_they_show_and_no_more() {
    let with = |more: &str| machine(format!("{TREE}{more}"));
    let host = with(GDSCHECK);
    assert_eq!((host.iommu, host.kernel.as_deref()), (Some(Iommu::Off), Some("6.8.0-51-generic")));
    assert_eq!(host.nvidia_fs.present().unwrap().modules, Some(["nvme".to_owned()].into()));
    assert_eq!(host.nvidia.present().unwrap().is_open, Some(true));
    assert_eq!(host.cufile, Fact::Unknown, "its deny list is not shown");
    assert_eq!(with(&GDSCHECK.replace("disabled", "Pass-through or enabled")).iommu, None);

    let cut = read(format!("{TREE}{}", &GDSCHECK[..GDSCHECK.find(" NVMeOF").unwrap()]));
    assert_eq!((&cut.machine.nvidia_fs.present().unwrap().modules, cut.warnings.len()), (&None, 1));

    let host = with(&GDSCHECK.replace(": Supported\n", ": compat\n"));
    assert_eq!(host.nvidia_fs.present().unwrap().modules, Some([].into()));
    assert_eq!(host.cufile.present().map(|it| it.use_p2pdma), Some(false));

    let matrix = "\tGPU0\tGPU1\tCPU Affinity\tNUMA Affinity\n\
                  GPU0\t X \tNV4\t0-31\t0\nGPU1\tNV4\t X \t32-63\t1\n";
    assert_eq!(classes(&with(matrix), [FAR_GPU]), [Sys]);
    assert_eq!(classes(&with("Architecture: x86_64\nNUMA node(s): 1\n"), [FAR_GPU]), [Node]);
}

#[test]
fn what_is_contradicted_becomes_unknown() {
    let cleared = LISTING.replace(
        "ReqRedir+ CmpltRedir+ UpstreamFwd+ EgressCtrl- DirectTrans-",
        "ReqRedir- CmpltRedir- UpstreamFwd+ EgressCtrl- DirectTrans-",
    );
    let moved = TREE.replace("01.0-[98]", "03.0-[98]");
    let captures = [LISTING, &cleared, LISTING, &moved, "hello"].map(|it| ("f", it.as_bytes()));
    let Reading { machine, warnings, .. } = read_captures(&captures).unwrap();
    assert_eq!(function(&machine, REDIRECTING_PORT).acs, None);
    assert_eq!(function(&machine, FAR_GPU).upstream, Upstream::Unknown);
    assert!(warnings[0].contains("the ACS setting of 0000:17:02.0"), "{warnings:?}");
    assert!(warnings.contains(&"f: nothing in it is of use here".to_owned()), "{warnings:?}");

    let busy = LISTING.replace("2.5GT/s (downgraded)", "32GT/s");
    assert_eq!(super::machine(format!("{LISTING}{busy}")), super::machine(busy));
}

#[test]
fn what_is_of_no_use_is_refused_with_what_to_capture() {
    let part_of_a_tree = lines_where(TREE, |line| line.contains("Mellanox"));
    for (text, cause) in [
        (GDSCHECK, "output of gdscheck -p"),
        ("\t\tACSCtl:\tSrcValid- TransBlk-\n", "which ports"),
        ("<topology version=\"2.0\"><object type=\"Machine\"/></topology>", "--whole-io"),
        (&part_of_a_tree, "only part of"),
        ("0000:21:00.0 mlx5_0 (MT4129) port 1: up\n", "not the output of lspci"),
    ] {
        let error = read_capture(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("sudo lspci"), "{error}");
    }
    assert_eq!(read_capture(b" \r\n"), Err(Unreadable::Empty));
    let many = "00:00.0 0600: 8086:09a2\n".repeat(40_000);
    assert_eq!(read_capture(many.as_bytes()), Err(Unreadable::TooManyFunctions));
}
