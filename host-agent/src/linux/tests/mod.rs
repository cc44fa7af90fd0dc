//! The Linux back end under the real state machine, over a fake sysfs and fake tools.

mod bench;
mod mounts;

use std::fs;
use std::os::unix::fs::symlink;

use laneyard_api::agent::{Cleaning, HostOutcome, HostWant};

pub(super) use self::bench::agent_on;
use self::bench::{Bench, DRIVE, GIB, GPU, NIC};
use super::fake::write;
use super::*;

#[tokio::test]
async fn a_gpu_is_ready_only_with_its_bars_and_driver_and_never_mistaken_for_the_hosts_own() {
    let mut bench = Bench::empty(GPU, "");
    let kernel = bench.kernel.clone();
    kernel.enumerate(1, GPU, &[GIB]).unwrap();
    kernel.start_gpu(1).unwrap();
    bench.says(HostWant::Use, "waited 60 s for the kernel to find it").await;
    assert_eq!([2, 1].map(|slot| fs::read(kernel.rescan_file(slot)).unwrap()), [&b"1\n"[..], b""]);

    kernel.enumerate(2, GPU, &[1 << 24]).unwrap();
    bench
        .says(HostWant::Use, "no room at 0000:02:00.0 for its 1 GiB BAR, and shrank it to 16 MiB")
        .await;
    kernel.remove(2).unwrap();
    kernel.enumerate(2, GPU, &[1 << 24, 2 * GIB]).unwrap();
    bench.says(HostWant::Use, "waited 60 s for a driver").await;

    kernel.start_gpu(2).unwrap();
    bench.put("tools/refusal", "=uuid\nNo devices were found");
    bench.says(HostWant::Use, "No devices were found").await;
    bench.take_away("tools/refusal");
    let HostOutcome::Ready(found) = bench.order(HostWant::Use).await else { panic!("not ready") };
    assert_eq!(
        (found.uuid.as_deref(), found.device_path.as_deref()),
        (Some("GPU-2"), Some("/dev/nvidia2"))
    );

    write(kernel.device(2).join("config"), [0xff; 64]).unwrap();
    bench.says(HostWant::Use, "Broken(\"it has fallen off the bus").await;
}

#[tokio::test]
async fn nvidia_fs_is_loaded_once_a_gpu_works_if_it_is_installed() {
    let mut bench = Bench::with(GPU, "");
    bench.says(HostWant::Use, "Ready").await;
    assert_eq!(bench.log(), [""; 0]);
    bench.put("lib/modules/modules.dep", "updates/dkms/nvidia-fs.ko.zst:");
    bench.says(HostWant::Use, "Ready").await;
    assert_eq!(bench.log(), ["modprobe -b nvidia_fs"]);
}

#[tokio::test]
async fn a_drive_is_known_by_its_serial_and_another_in_its_place_is_closed_and_not_erased() {
    let mut bench = Bench::with(DRIVE, "");
    bench.says(HostWant::Use, "/dev/nvme2n1").await;
    bench.item.serial = Some("S2".into());
    bench.says(HostWant::Use, "Stranger { serial: Some(\"S1\")").await;
    assert!(!bench.kernel.device(2).join("driver").exists());

    let mut bench = Bench::with(DRIVE, "");
    bench.item.serial = Some("S2".into());
    bench.says(HostWant::Clean, "Released(Some(Stranger").await;
    assert_eq!(bench.log(), [""; 0]);
}

#[tokio::test]
async fn a_drive_that_the_kernel_has_yet_to_identify_is_waited_for_and_is_no_stranger() {
    let mut bench = Bench::with(DRIVE, "");
    let controller = bench.kernel.device(2).join("nvme/nvme92");
    write(controller.join("serial"), "(efault)\n").unwrap();
    write(controller.join("state"), "connecting\n").unwrap();
    bench.says(HostWant::Use, "s for its controller to start").await;
    write(controller.join("serial"), "S1\n").unwrap();
    write(controller.join("state"), "live\n").unwrap();
    bench.says(HostWant::Use, "Ready").await;
}

#[tokio::test]
async fn each_user_of_a_drive_is_named_and_nothing_is_touched_until_it_has_gone() {
    let mut bench = Bench::with(DRIVE, "");
    bench.put("sys/class/block/nvme2n1/nvme2n1p1/partition", "1");
    bench.put("sys/class/block/dm-0/dm/name", "vg-scratch");
    bench.put("proc/1/mountinfo", "");
    fs::create_dir_all(bench.kernel.root.join("proc/77/ns")).unwrap();
    symlink("mnt:[2]", bench.kernel.root.join("proc/77/ns/mnt")).unwrap();
    for (path, content, expected) in [
        (
            "proc/1/mountinfo",
            "30 1 259:2 / /my\\040data rw - xfs /dev/nvme2n1 rw",
            "/dev/nvme2n1 is mounted at /my data",
        ),
        (
            "proc/1/mountinfo",
            "30 1 0:41 / /pool rw - btrfs /dev/nvme2n1p1 rw",
            "/dev/nvme2n1p1 is mounted at /pool",
        ),
        (
            "proc/77/mountinfo",
            "30 1 259:2 / / rw - xfs /dev/x rw",
            "mounted at / in the namespace of process 77",
        ),
        ("proc/swaps", "Filename Type\n/dev/nvme2n1p1 partition", "/dev/nvme2n1p1 is swap"),
        ("sys/class/block/nvme2n1p1/holders/md0", "", "/dev/nvme2n1p1 is part of md0"),
        ("sys/class/block/nvme2n1/holders/dm-0", "", "is part of dm-0 (vg-scratch)"),
        ("sys/class/block/loop3/loop/backing_file", "/dev/nvme2n1", "backs /dev/loop3"),
        (
            "sys/kernel/config/nvmet/subsystems/nqn.x/namespaces/1/device_path",
            "/dev/nvme2n1",
            "is exported as nqn.x",
        ),
    ] {
        bench.put(path, content);
        bench.says(HostWant::Clean, expected).await;
        bench.take_away(path);
    }
    bench.open("fio", "ng2n1");
    bench.says(HostWant::Clean, "Busy(\"process 4194305 (fio) has /dev/ng2n1 open").await;
    assert!(bench.log().is_empty() && bench.kernel.root.join("dev/nvme2n1").exists());
    bench.take_away("proc/4194305");
    assert_eq!(bench.order(HostWant::Release).await, HostOutcome::Released(None));
}

#[tokio::test]
async fn a_drained_drive_has_no_nodes_and_a_new_run_of_the_agent_gives_them_back() {
    let mut bench = Bench::with(DRIVE, "");
    let nodes = |bench: &Bench| {
        ["nvme2n1", "ng2n1", "nvme92"].map(|it| bench.kernel.root.join("dev").join(it).exists())
    };
    assert_eq!(
        (bench.order(HostWant::Drain).await, nodes(&bench)),
        (HostOutcome::Drained, [false; 3])
    );
    bench.linux = Arc::new(agent_on(&bench.kernel, ""));
    bench.says(HostWant::Use, "Ready").await;
    assert_eq!(nodes(&bench), [true; 3]);
}

#[tokio::test]
async fn the_boot_drive_and_the_agents_own_nic_are_vital() {
    let mut bench = Bench::with(DRIVE, "");
    bench.put("sys/class/block/nvme2n1/holders/md0", "");
    bench.put("sys/class/block/md0/dev", "9:0");
    bench.put("proc/1/mountinfo", "30 1 9:0 / / rw - ext4 /dev/root rw");
    assert_eq!(
        bench.order(HostWant::Clean).await,
        HostOutcome::Vital("it holds the host's /".into())
    );

    // The director is on loopback, so `lo` stands for a bond over this NIC.
    let mut bench = Bench::with(NIC, "");
    write(bench.kernel.device(2).join("net/ens2/flags"), "0x1003").unwrap();
    bench.says(HostWant::Release, "Busy(\"interface ens2 is up").await;
    bench.put("sys/class/net/ens2/upper_lo", "");
    bench.says(HostWant::Release, "Vital(\"the agent reaches the director through ens2").await;
    fs::remove_dir_all(bench.kernel.device(2).join("net/ens2")).unwrap();
    bench.says(HostWant::Release, "another network namespace").await;
}

#[tokio::test]
async fn vfio_and_amd_users_are_named() {
    let mut bench = Bench::empty(GPU, "");
    bench.kernel.enumerate(2, GPU, &[GIB]).unwrap();
    bench.kernel.bind_driver(2, "vfio-pci").unwrap();
    symlink("../iommu_groups/14", bench.kernel.device(2).join("iommu_group")).unwrap();
    bench.put("dev/vfio/14", "");
    bench.open("qemu", "vfio/14");
    bench.says(HostWant::Clean, "(qemu) has /dev/vfio/14 open").await;

    let mut bench = Bench::empty(GPU, "");
    bench.kernel.enumerate(2, GPU, &[GIB]).unwrap();
    bench.kernel.bind_driver(2, "amdgpu").unwrap();
    write(bench.kernel.device(2).join("drm/renderD129/dev"), "226:129").unwrap();
    bench.put(
        "sys/class/kfd/kfd/topology/nodes/3/properties",
        "simd_count 1216\ndrm_render_minor 129",
    );
    bench.put("sys/class/kfd/kfd/topology/nodes/3/gpu_id", "555");
    bench.put("sys/class/kfd/kfd/proc/88/vram_555", "4096");
    bench.put("proc/88/comm", "train");
    bench.says(HostWant::Clean, "process 88 (train) has memory on 0000:02:00.0").await;
    bench.put("sys/class/kfd/kfd/proc/88/vram_555", "0");
    bench.says(HostWant::Clean, "reset by the kernel").await;
}

#[tokio::test]
async fn report_03_where_nvidias_tool_cannot_remove_sysfs_does_but_not_where_it_refuses() {
    let mut bench = Bench::with(GPU, "");
    bench.open("python", "nvidia2");
    bench.says(HostWant::Release, "(python) has /dev/nvidia2 open").await;
    assert_eq!(bench.log(), [""; 0]);
    bench.take_away("proc/4194305");

    bench.put("tools/refusal", " -r\nFailed to remove the GPU: In use by another client");
    bench.says(HostWant::Release, "In use by another client").await;
    assert_eq!(
        bench.log(),
        ["-m 1", "-r", "-m 0"].map(|it| format!("nvidia-smi drain -p GPU {it}"))
    );
    assert!(bench.kernel.has(2) && bench.kernel.root.join("dev/nvidia2").exists());

    bench.put("tools/refusal", " -r\nFailed to remove the GPU: Not Supported");
    assert_eq!(bench.order(HostWant::Release).await, HostOutcome::Released(None));
    assert!(!bench.kernel.has(2));
}

#[tokio::test]
async fn report_15_persistence_is_turned_off_and_put_back_on_failure_and_unknown_is_busy() {
    let mut bench = Bench::with(GPU, "");
    bench.put("tools/persistence", "[N/A]");
    bench.says(HostWant::Clean, "Busy(\"its persistence mode is `[N/A]`").await;
    assert_eq!(bench.log(), [""; 0]);

    // This daemon does not let go when it is told to.
    bench.put("tools/persistence", "Enabled");
    bench.open("nvidia-persiste", "nvidia2");
    bench.says(HostWant::Clean, "Busy(\"process 4194305 (nvidia-persiste)").await;
    assert_eq!(
        bench.log(),
        ["-i GPU -pm 0", "drain -p GPU -m 1", "drain -p GPU -m 0", "-i GPU -pm 1"]
            .map(|it| format!("nvidia-smi {it}"))
    );

    bench.take_away("proc/4194305");
    bench.says(HostWant::Clean, "Done { method: \"reset by the kernel").await;
}

#[tokio::test]
async fn hooks_get_the_device_and_a_listed_service_is_stopped_and_started() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log").display().to_string();
    let mut bench = Bench::with(GPU, "");
    let process = bench.kernel.root.join("proc/4194305").display().to_string();
    let config = format!(
        "hooks: {{after_attach: 'echo up $LANEYARD_DEVICE $LANEYARD_UUID >>{log}', after_release: 'echo down >>{log}'}},
         services: [{{name: metrics, process: a-long-exporter-name, stop: 'rm -r {process}; echo stop >>{log}',
                     start: 'echo start $LANEYARD_SERVICE >>{log}'}}]"
    );
    bench.linux = Arc::new(agent_on(&bench.kernel, &config));
    bench.open("a-long-exporter", "nvidia2");
    bench.says(HostWant::Use, "in_use: false").await;
    bench.says(HostWant::Release, "Released").await;
    assert_eq!(fs::read_to_string(log).unwrap(), "up gpu-1 GPU-2\nstop\ndown\nstart metrics\n");
}

#[tokio::test]
async fn users_are_looked_for_unless_the_device_is_only_now_coming_up() {
    let mut bench = Bench::with(DRIVE, "");
    bench.open("fio", "nvme2n1");
    bench.says(HostWant::Use, "in_use: false").await;
    bench.says(HostWant::Use, "in_use: true").await;
    bench.linux = Arc::new(agent_on(&bench.kernel, ""));
    bench.says(HostWant::Use, "in_use: true").await;

    // A stranger is taken from its driver, so its user counts from the first look.
    let mut bench = Bench::with(DRIVE, "");
    bench.item.serial = Some("another".into());
    bench.open("fio", "nvme2n1");
    let sight = format!("{:?}", bench.linux.look(&bench.entry(HostWant::Use)).await);
    assert!(sight.contains("(fio) has /dev/nvme2n1 open"), "{sight}");
}

async fn cleaning(moods: &[(&str, &str)]) -> (Cleaning, Vec<String>) {
    let mut bench = Bench::with(DRIVE, "");
    moods.iter().for_each(|(name, content)| bench.put(&format!("tools/{name}"), content));
    let HostOutcome::Released(Some(result)) = bench.order(HostWant::Clean).await else {
        panic!("not released")
    };
    (result, bench.log())
}

#[tokio::test]
async fn a_drive_is_sanitized_if_it_can_be_and_else_formatted_as_it_was_laid_out() {
    let done = |method: &str| Cleaning::Done {
        method: format!("{method}, checked by reading back 16 places"),
        serial: Some("S1".into()),
    };
    assert_eq!(
        cleaning(&[("sanitizes", "")]).await,
        (done("sanitize (block erase)"), vec!["nvme sanitize --sanact=2".into()])
    );
    let format = "nvme format --namespace-id=1 --ses=1 --force --timeout=3600000 --lbaf=2 --ms=0 --pi=1 --pil=1";
    assert_eq!(cleaning(&[]).await, (done("format with user data erase"), vec![format.into()]));
}

#[tokio::test]
async fn report_20_an_erase_that_did_nothing_or_could_not_reach_everything_fails() {
    for (moods, expected) in [
        (&[("lies", "")][..], "16 of 16 marks written before it can still be read"),
        (&[("lies", ""), ("sanitizes", "")], "after sanitize (block erase), 16 of 16"),
        (&[("namespaces", "[   0]:0x1\n[   1]:0x2\n")], "namespace 2 is detached"),
    ] {
        let (result, _) = cleaning(moods).await;
        assert!(matches!(&result, Cleaning::Failed(why) if why.contains(expected)), "{result:?}");
    }
}

#[tokio::test]
async fn a_child_that_outlives_its_agent_keeps_the_entry_from_being_judged() {
    let bench = Bench::with(GPU, "");
    let entry = bench.entry(HostWant::Release);
    let runner = bench.linux.0.tools.runner(Some(&entry.id)).unwrap();
    assert_eq!(agent_on(&bench.kernel, "").look(&entry).await, Sight::Working);
    let holder = runner.run(&mut runner.shell("readlink /proc/self/fd/0", [""; 0]), None).unwrap();
    assert!(holder.ends_with(b"gpu-1.lock\n"), "the child has the lock too");

    let killed = runner.run(&mut runner.shell("tail -f /dev/null", [""; 0]), Some(Duration::ZERO));
    assert_eq!(killed, Err(Setback::Failed("it was killed after 0 s".into())));
    drop(runner);
    assert!(matches!(bench.linux.look(&entry).await, Sight::Present(_)));
}

#[tokio::test]
async fn what_cannot_be_told_is_never_taken_for_released() {
    let mut bench = Bench::empty(GPU, "");
    bench.kernel.enumerate(1, GPU, &[GIB]).unwrap();
    assert_eq!(bench.order(HostWant::Release).await, HostOutcome::Released(None));

    bench.kernel.set_slot_number(1, 2).unwrap();
    bench.says(HostWant::Release, "slot number 2, but 2 hot-plug ports").await;
    assert!(!bench.kernel.is_asked_to_remove(1));
    assert!(bench.linux.facts().hot_plug && !agent_on(&bench.kernel, "").facts().hot_plug);
    bench.take_away("sys/bus");
    bench.says(HostWant::Release, "cannot be read").await;

    let mut bench = Bench::with(GPU, "");
    bench.take_away("proc/1");
    bench.says(HostWant::Release, "users cannot be looked for").await;
}

#[tokio::test]
async fn a_narrow_link_and_its_errors_are_read_from_both_ends() {
    let mut bench = Bench::with(GPU, "");
    let device = bench.kernel.device(2);
    for (file, content) in [
        ("current_link_width", "4"),
        ("max_link_width", "16"),
        ("../max_link_width", "8"),
        ("aer_dev_correctable", "RxErr 2\nTOTAL_ERR_COR 2"),
        ("../aer_dev_nonfatal", "DLP 1\nTOTAL_ERR_NONFATAL 1"),
    ] {
        write(device.join(file), content).unwrap();
    }
    let HostOutcome::Ready(found) = bench.order(HostWant::Use).await else { panic!("not ready") };
    assert_eq!(
        (found.hops.len(), found.hops[0].shortfall(), found.hops[0].errors),
        (1, Some((4, 8)), Some(3))
    );
}

#[test]
fn the_gate_is_installed_only_over_empty_ports_and_says_when_it_leaks() {
    let bench = Bench::with(DRIVE, "");
    let root = &bench.kernel.root;
    assert!(
        gate::install(root, &[1, 2])
            .unwrap_err()
            .contains("slot 2 holds 0000:02:00.0, which may be the host's own")
    );
    assert!(gate::install(root, &[9]).unwrap_err().contains("the slots are 1, 2"));
    assert!(!root.join("etc").exists());

    bench.put("etc/initramfs-tools/modules", "");
    assert_eq!(gate::install(root, &[1]).unwrap().len(), 5);
    assert!(
        fs::read_to_string(root.join("etc/laneyard/gate.ports"))
            .unwrap()
            .ends_with("\n0000:00:01.0 1\n")
    );
    assert_eq!(agent_on(&bench.kernel, "").facts().gate, Gate::Missing);

    for (file, content) in [("armed", ""), ("ports", "0000:00:01.0"), ("ahead", "pcieport\nnvme")] {
        bench.put(&format!("run/laneyard-gate/{file}"), content);
    }
    bench.put("sys/bus/pci/drivers/pci-stub/new_id", "");
    let facts = agent_on(&bench.kernel, "").facts();
    assert_eq!(facts.gate, Gate::Leaky("nvme was loaded before its gate".into()));
    assert_eq!(facts.ports.iter().map(|it| it.gated).collect::<Vec<_>>(), [true, false]);
    assert_eq!(gate::uninstall(root).unwrap().len(), 3);
    assert!(
        root.join("usr/lib/laneyard/gate").exists(),
        "the host's own devices need it until the restart"
    );
}

#[tokio::test]
async fn a_device_without_a_slot_is_the_only_one_unaccounted_for_under_the_gate() {
    let mut bench = Bench::with(GPU, "");
    bench.kernel.enumerate(1, GPU, &[GIB]).unwrap();
    (bench.item.slot, bench.item.besides) = (None, Some(Vec::new()));
    let slot = |bench: &Bench| {
        let (port, _) = look::locate(&bench.kernel.root, &bench.item)?;
        Ok::<_, String>(port.and_then(|it| it.hotplug_port()).map(|it| it.slot))
    };
    assert!(slot(&bench).unwrap_err().contains("it needs the gate"));

    bench.put("run/laneyard-gate/armed", "");
    bench.put("run/laneyard-gate/ports", "0000:00:02.0");
    assert_eq!(slot(&bench), Ok(Some(2)), "the other is the host's own");
    bench.put("run/laneyard-gate/ports", "0000:00:01.0\n0000:00:02.0");
    assert!(slot(&bench).unwrap_err().contains("slots 1, 2 each have"));
    bench.item.besides = Some(vec![1, 2]);
    assert_eq!(slot(&bench), Ok(None));
    bench.item.besides = Some(vec![1]);
    bench.says(HostWant::Use, "slot: Some(2)").await;
}
