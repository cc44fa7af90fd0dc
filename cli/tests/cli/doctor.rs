//! `laneyard doctor`, on a made-up server and with stand-ins for NVIDIA's libraries.

#[path = "../../../topology/tests/rules/sysfs.rs"]
mod sysfs;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use laneyard_lab::{Process, Site, column, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::sysfs::{DRIVE, Entry, FAR_GPU, GPU, GPU_PORT, NEAR_GPU, NIC, SECOND_DRIVE, Server};

/// A site with the server's files under `host`.
fn site_with(server: &Server) -> Site {
    let site = super::site();
    for (path, entry) in &server.entries {
        let path = site.path(format!("host{path}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match entry {
            Entry::File(bytes) => fs::write(path, bytes).unwrap(),
            Entry::Link(target) => std::os::unix::fs::symlink(target, path).unwrap(),
        }
    }
    site
}

fn json_of(command: &mut Command) -> Value {
    let output = command.args(["--output", "json"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn it_draws_the_tree_and_the_matrix_and_says_what_to_fix() {
    let site = site_with(Server::healthy().acs(GPU_PORT, 0x1d).bar(FAR_GPU, 0));
    assert_eq!(site.ok("doctor --root host"), include_str!("doctor.txt"));
}

#[test]
fn json_lists_the_devices_and_a_path_from_each_gpu_to_each() {
    let site = site_with(Server::healthy().iommu("DMA"));
    let report = site.json("doctor --root host");
    assert_eq!(column(&report["gpus"], "address"), [GPU, NEAR_GPU, FAR_GPU]);
    assert_eq!(column(&report["nvme"], "address"), [DRIVE, SECOND_DRIVE]);
    assert_eq!(column(&report["nics"], "address"), [NIC]);
    let paths = report["paths"].as_array().unwrap();
    let path = paths.iter().find(|it| it["from"] == FAR_GPU && it["to"] == DRIVE).unwrap();
    assert_eq!(
        (paths.len(), &path["class"], &path["verdict"]),
        (15, &json!("SYS"), &json!("compat-only"))
    );
    assert_eq!(
        (&path["findings"][0]["code"], &path["findings"][0]["needs_reboot"]),
        (&json!("iommu"), &json!(true))
    );
    assert_eq!(
        column(&site.json(&format!("doctor --root host --gpu {GPU}"))["paths"], "to"),
        [DRIVE, SECOND_DRIVE, NIC]
    );
}

#[test]
fn a_capture_gives_the_same_report_from_a_file_or_from_standard_input() {
    let site = site_with(Server::healthy().acs(GPU_PORT, 0x1d));
    let mut live = site.json("doctor --root host --capture saved.tar.gz");
    assert!(site.refused("doctor --root host --capture saved.tar.gz").contains("exists"));
    live["formats"] = json!(["sysfs archive"]);
    assert_eq!(site.json("doctor saved.tar.gz"), live);
    assert_eq!(
        json_of(site.command("doctor -").stdin(File::open(site.path("saved.tar.gz")).unwrap())),
        live
    );
}

#[test]
fn the_environment_counts_as_it_would_for_a_program() {
    let site = site_with(&Server::healthy());
    site.write("mine.json", r#"{"denylist": {"mounts": ["/data"]}}"#);
    for (name, value) in
        [("CUFILE_ENV_PATH_JSON", "mine.json"), ("CUFILE_FORCE_COMPAT_MODE", "true")]
    {
        let report = json_of(site.command("doctor --root host").env(name, value));
        assert_eq!(column(&report["findings"], "code"), ["cufile_settings"], "{name}");
    }
}

#[test]
fn input_that_cannot_be_read_is_refused_by_name() {
    let site = site_with(&Server::healthy());
    site.write("notes.txt", "nothing about PCI\n");
    File::create(site.path("huge")).unwrap().set_len((64 << 20) + 1).unwrap();
    for (line, complaint) in [
        ("probe notes.txt 1048576", "this command is internal"),
        ("doctor nowhere.txt", "nowhere.txt cannot be read"),
        ("doctor notes.txt", "notes.txt cannot be read: it is not the output of lspci"),
        ("doctor huge", "past the limit of 64 MiB"),
        ("doctor --root nowhere", "nowhere/sys is not there"),
        ("doctor --root host --gpu 0000:99:00.0", "no PCI function at 0000:99:00.0"),
        ("doctor --root host --verify nowhere", "nowhere cannot be used"),
        ("doctor --root host --verify . --size 1TiB", "past the limit of 64 GiB"),
    ] {
        let said = site.refused(line);
        assert!(said.contains(complaint), "`{line}`: {said}");
    }
    assert_eq!(site.run("doctor notes.txt --verify .").code, Some(2));
}

#[test]
fn a_machines_text_can_neither_command_the_terminal_nor_forge_a_line() {
    let table = "1 1 259:0 / /a\x1b[2J\u{9b}2J\\012problem rw - ext4 /dev/nvme0n1 rw\n";
    let site = site_with(Server::healthy().file("/proc/self/mountinfo", table));
    for line in ["doctor --root host", "doctor --root host -o json"] {
        let printed = site.ok(line);
        assert!(printed.contains("/a\u{fffd}[2J\u{fffd}2J\u{fffd}problem"), "{printed}");
        assert!(!printed.contains(|c: char| c.is_control() && c != '\n'));
    }
}

/// A healthy server whose `/data` is a real folder, with the stand-in libraries.
struct Bench {
    site: Site,
    /// Beside the build, because `/tmp` may be a file system without `O_DIRECT`.
    data: TempDir,
}

impl Bench {
    fn new() -> Self {
        let data = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let table = "1 1 259:0 / / rw - xfs /dev/nvme0n1 rw\n";
        let site = site_with(Server::healthy().file("/proc/self/mountinfo", table));
        std::os::unix::fs::symlink(data.path(), site.path("data")).unwrap();
        site.write("nvidia.c", include_str!("nvidia.c"));
        site.write("cufile.json", r#"{"properties": {"allow_compat_mode": true}} // as shipped"#);
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o", "libcuda.so.1", "nvidia.c"]).current_dir(site.path(""));
        assert!(cc.status().unwrap().success());
        std::os::unix::fs::symlink("libcuda.so.1", site.path("libcufile.so.0")).unwrap();
        Self { site, data }
    }

    fn command(&self, fault: &str, flags: &str) -> Command {
        let mut command = self.site.command(&format!("doctor --root host --verify data {flags}"));
        command.env("LD_LIBRARY_PATH", self.site.path("")).env("STAND_IN", fault);
        command.env("CUFILE_ENV_PATH_JSON", "cufile.json");
        command
    }

    fn measure(&self, command: &mut Command) -> Value {
        let measured = json_of(command)["verification"]["measured"].take();
        assert!(self.is_clean(), "a scratch file was left");
        measured
    }

    fn is_clean(&self) -> bool {
        fs::read_dir(self.data.path()).unwrap().next().is_none()
    }

    fn has_hung_child_gone(&self) -> bool {
        let state =
            fs::read_to_string(Path::new("/proc").join(self.site.read("hung")).join("stat"));
        state.map_or(true, |state| state.contains(") Z "))
    }
}

#[test]
fn only_the_right_bytes_with_the_fallback_off_prove_a_direct_read() {
    let bench = Bench::new();
    let mut command = bench.command("none", "--size 129MiB");
    let measured = bench.measure(command.env("CUFILE_FORCE_COMPAT_MODE", "true"));
    assert_eq!(
        (&measured["proof"], &measured["bytes"]),
        (&json!("direct"), &json!(129 << 20)),
        "{measured}"
    );
    assert!(measured["direct_bytes_per_second"].as_u64() > Some(0));

    for (fault, proof, detail) in [
        ("one-bit", "failed", "brought other bytes at offset 4096"),
        ("misplaced", "failed", "brought other bytes at offset 262144"),
        ("nothing", "failed", "brought other bytes at offset 0"),
        ("short", "failed", "cuFileRead brought 258048 of 262144 bytes"),
        ("refuse", "failed", "drive is not supported; cufile.log says: cufio-fs:199 NVMe Driver"),
        ("needs-p2pdma", "failed", "error 5001"),
        ("crash", "failed", "it ended (exit status: 9) while reading into the GPU"),
        ("deaf", "unverified", "libcufile kept its fallback on"),
        ("no-gpu", "unverified", "GDS is unverified: cuInit gave CUDA_ERROR_NO_DEVICE"),
    ] {
        let measured = bench.measure(&mut bench.command(fault, "--size 2MiB"));
        assert!(
            measured["proof"] == proof && measured["detail"].as_str().unwrap().contains(detail),
            "{fault}: {measured}"
        );
        assert!(
            measured["direct_bytes_per_second"].is_null()
                && measured["plain_bytes_per_second"].is_u64()
        );
    }

    bench.site.write("cufile.json", r#"{"properties": {"use_pci_p2pdma": true}}"#);
    let printed =
        String::from_utf8(bench.command("needs-p2pdma", "--size 1M").output().unwrap().stdout)
            .unwrap();
    let measured = printed.split_once("Measured in").unwrap().1;
    for words in
        ["direct", "Into the GPU:", "Plain O_DIRECT read:", "14.4 GB/s (0000:14:00.0, Gen5 x4)"]
    {
        assert!(measured.contains(words), "{measured}");
    }
}

#[test]
fn a_probe_that_hangs_is_killed_at_its_deadline() {
    let bench = Bench::new();
    // Longer each time, in case this machine is too busy for it to get as far as the hang.
    for (fault, step) in
        [("hang-in-open", "opening the file with cuFile"), ("hang-in-read", "reading into the GPU")]
    {
        let mut seconds = 1..;
        let measured = eventually("the probe to hang", || {
            let flags = format!("--size 1MiB --timeout {}s", seconds.next()?);
            let measured = bench.measure(&mut bench.command(fault, &flags));
            bench.site.path("hung").exists().then_some(measured)
        });
        assert_eq!(measured["proof"], "failed");
        assert!(
            measured["detail"].as_str().unwrap().starts_with(&format!("it was still {step} after"))
        );
        assert!(bench.has_hung_child_gone());
        fs::remove_file(bench.site.path("hung")).unwrap();
    }
}

#[test]
fn a_probe_does_not_outlive_its_parent() {
    let bench = Bench::new();
    let parent = Process(bench.command("hang-in-open", "").stderr(Stdio::null()).spawn().unwrap());
    eventually("the probe to hang", || bench.site.path("hung").exists().then_some(()));
    assert!(!bench.is_clean() && !bench.has_hung_child_gone());
    drop(parent);
    eventually("the probe to go", || {
        (bench.has_hung_child_gone() && bench.is_clean()).then_some(())
    });
}
