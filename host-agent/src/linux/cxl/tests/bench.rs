//! A folder laid out as Linux lays out its `cxl` and `dax` buses. It notes what is written to it,
//! and the `kernel` lab suite shows what Linux makes of that.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use laneyard_api::agent::{EntryId, HostWant, MemoryItem, PieceItem, Sharing};
use laneyard_api::{ByteSize, MemoryMode, Uuid};
use laneyard_core::agent::host::{Mapping, MemoryStep};
use tempfile::TempDir;

use crate::linux::Linux;
use crate::linux::fake::{FakeKernel, write};
use crate::linux::tests::agent_on;

pub(super) const GIB: u64 = 1 << 30;
/// Where the window begins, and how long it is.
pub(super) const WINDOW: u64 = 4096 * GIB;
pub(super) const BLOCKS: &str = "sys/devices/system/memory";
const ROOT: &str = "sys/devices/platform/ACPI0017:00/root0";

/// Notes `env echo VALUE >FILE`, and refuses a file that `tools/refuse` names.
const ENV: &str = r#"#!/bin/sh
file=$(readlink /proc/$$/fd/1); case $file in */.laneyard/*) exit ;; esac
note="$2 > ${file#"${file%/*/*}"/}"; echo "$note" >>"${0%/*}/log"
if grep -sqxF "$note" "${0%/*}/refuse"; then echo "echo: write error: Device or resource busy" >&2; exit 1; fi
echo "$2""#;
/// Notes the first block that a child is given, and stops it at one that has a file `pinned`.
const TIMEOUT: &str = r#"#!/bin/sh
echo "offline from ${7##*/}" >>"${0%/*}/log"; shift 6
for block; do [ ! -e "$block/pinned" ] && echo offline >"$block/state" || exit; done"#;

pub(super) struct Bench {
    pub(super) kernel: FakeKernel,
    pub(super) linux: Linux,
    /// 1 GiB of RAM in slot 1, to begin with.
    pub(super) item: MemoryItem,
    _folder: TempDir,
}

pub(super) fn piece(slot: u16) -> PieceItem {
    PieceItem { slot: Some(slot), serial: Some(format!("{slot:#x}")) }
}

impl Bench {
    /// One host bridge, with two decoders, three empty slots and 8 GiB of RAM in blocks of 256 MiB.
    pub(super) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let kernel = FakeKernel::new(folder.path().canonicalize().unwrap(), &[1, 2, 3]).unwrap();
        for (name, script) in [("env", ENV), ("timeout", TIMEOUT)] {
            let tool = kernel.root.join("tools").join(name);
            write(tool.clone(), script).unwrap();
            fs::set_permissions(tool, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let item = MemoryItem {
            pieces: vec![piece(1)],
            each: ByteSize(GIB),
            tag: Uuid::of("tag"),
            mode: MemoryMode::Ram,
            access: Sharing::Private,
            owner: None,
        };
        let bench = Self { linux: agent_on(&kernel, ""), kernel, item, _folder: folder };
        bench.set(BLOCKS, "block_size_bytes=10000000 auto_online_blocks=offline");
        bench.put(
            "proc/iomem",
            "00000000-1ffffffff : System RAM\n  01000000-01ffffff : Kernel code",
        );
        bench.set("sys/bus/cxl/drivers", "cxl_region/bind= cxl_dax_region/uevent=");
        bench.set(
            "sys/bus/dax",
            "drivers_autoprobe=1 drivers/kmem/bind= drivers/device_dax/new_id=",
        );
        bench.set("sys/module", "dax_cxl/uevent= device_dax/uevent= kmem/uevent=");
        bench.add("cxl", ROOT, "uevent=");
        bench.link(&format!("{ROOT}/dport7"), "sys/devices/pci0000:00");
        let window =
            format!("start={WINDOW:#x} size={WINDOW:#x} target_list=7 create_ram_region=region9");
        bench.add("cxl", &format!("{ROOT}/decoder0.0"), &format!("{window} cap_ram=1 cap_type3=1"));
        // What the next region will be once it has been made.
        bench.set(&format!("{ROOT}/decoder0.0/region9"), "dax_region9/dax9.0/size=0");
        bench.add("cxl", &format!("{ROOT}/port1"), "uevent=");
        for decoder in ["decoder1.0", "decoder1.1"] {
            bench.add("cxl", &format!("{ROOT}/port1/{decoder}"), "region= size=0x0");
        }
        bench
    }

    pub(super) fn path(&self, path: &str) -> PathBuf {
        self.kernel.root.join(path)
    }

    pub(super) fn put(&self, path: &str, content: &str) {
        write(self.path(path), format!("{content}\n")).unwrap();
    }

    pub(super) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap().trim().to_owned()
    }

    /// `attributes` is `NAME=VALUE NAME=VALUE`.
    pub(super) fn set(&self, folder: &str, attributes: &str) {
        for (name, value) in attributes.split(' ').filter_map(|it| it.split_once('=')) {
            self.put(&format!("{folder}/{name}"), value);
        }
    }

    pub(super) fn change(&self, name: &str, attributes: &str) {
        self.set(&format!("sys/bus/cxl/devices/{name}"), attributes);
    }

    pub(super) fn link(&self, path: &str, target: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path);
        symlink(self.path(target), path).unwrap();
    }

    fn add(&self, bus: &str, folder: &str, attributes: &str) {
        self.set(folder, attributes);
        self.link(&format!("sys/bus/{bus}/devices/{}", folder.rsplit('/').next().unwrap()), folder);
    }

    /// `memN`, with 1 GiB and serial N, whose decoder is `decoder1N.0`. Past 3 it is in the host.
    pub(super) fn attach(&self, slot: u16) {
        let memdev = self.kernel.device(slot).join(format!("mem{slot}"));
        let (memdev, endpoint) =
            (memdev.to_str().unwrap(), format!("{ROOT}/port1/endpoint1{slot}"));
        self.add("cxl", memdev, &format!("serial={slot:#x} ram/size={GIB:#x} pmem/size=0x0"));
        self.add("cxl", &endpoint, "uevent=");
        self.link(&format!("{endpoint}/uport"), memdev);
        self.add("cxl", &format!("{endpoint}/decoder1{slot}.0"), "region= size=0x0 dpa_size=0x0");
    }

    /// `regionN`, on the bridge's decoder N, with `daxN.0` and no driver for that.
    pub(super) fn assemble(&self, number: u16, slots: &[u16], (start, size): (u64, u64)) {
        let (region, ways) = (format!("{ROOT}/decoder0.0/region{number}"), slots.len());
        let shape = format!("interleave_ways={ways} interleave_granularity=256 commit=1");
        self.add("cxl", &region, &format!("resource={start:#x} size={size:#x} {shape}"));
        if slots.is_empty() {
            return;
        }
        let decoding = format!("region=region{number} start={start:#x} size={size:#x}");
        self.change(&format!("decoder1.{number}"), &decoding);
        for (at, slot) in slots.iter().enumerate() {
            self.change(&format!("decoder1{slot}.0"), &format!("{decoding} dpa_size={GIB:#x}"));
            self.set(&region, &format!("target{at}=decoder1{slot}.0"));
        }
        let dax = format!("resource={start:#x} size={size} target_node=2 dev=252:{number}");
        self.add("dax", &format!("{region}/dax_region{number}/dax{number}.0"), &dax);
        self.put(&format!("dev/dax{number}.0"), "");
    }

    pub(super) fn bind(&self, driver: &str) {
        self.link("sys/bus/dax/devices/dax0.0/driver", &format!("sys/bus/dax/drivers/{driver}"));
    }

    /// Gives `dax0.0` to `kmem`, with so many blocks from the start of the window.
    pub(super) fn add_blocks(&self, count: u64, state: &str) -> Vec<String> {
        self.bind("kmem");
        let blocks = (0..count).map(|at| format!("{BLOCKS}/memory{}", WINDOW / (GIB / 4) + at));
        blocks.inspect(|it| self.set(it, &format!("state={state} valid_zones=Movable"))).collect()
    }

    pub(super) fn look(&self, want: HostWant) -> Mapping {
        self.linux.0.mapping(want, &self.item).unwrap()
    }

    /// What was written, or why it failed.
    pub(super) fn take(&self, step: MemoryStep) -> Result<Vec<String>, String> {
        fs::write(self.path("tools/log"), "").unwrap();
        let done =
            self.linux.0.work_on_memory(&EntryId::of_memory(self.item.tag), &self.item, step);
        done.map(|_| self.log()).map_err(|why| why.to_string())
    }

    pub(super) fn log(&self) -> Vec<String> {
        self.read("tools/log").lines().map(str::to_owned).collect()
    }
}
