use std::fs;

use laneyard_api::agent::DeviceItem;
use laneyard_api::{ByteSize, Kind, document};
use tempfile::TempDir;

use super::fake::{FakeKernel, write};
use super::*;

const GPU: (u16, u16) = (0x10de, 0x2331);
const DRIVE: (u16, u16) = (0x144d, 0xa826);

fn host() -> (TempDir, FakeKernel, Linux) {
    let folder = tempfile::tempdir().unwrap();
    let kernel = FakeKernel::new(folder.path().to_owned(), &[1, 2]).unwrap();
    let linux = agent_on(&kernel);
    (folder, kernel, linux)
}

fn agent_on(kernel: &FakeKernel) -> Linux {
    let config = format!("{{name: h, director: 'https://d', root: {:?}}}", kernel.root);
    Linux {
        grace: Duration::ZERO,
        ..Linux::new(&document::read(config.as_bytes()).unwrap()).unwrap()
    }
}

fn entry(want: HostWant, (vendor, device): (u16, u16), serial: Option<&str>) -> HostEntry {
    let kind = if serial.is_some() { Kind::Nvme } else { Kind::Gpu };
    let (pci_id, serial, bars) =
        (PciId { vendor, device }, serial.map(Into::into), vec![ByteSize(1 << 30)]);
    HostEntry {
        id: laneyard_api::DeviceId { kind, number: 1 }.into(),
        generation: Generation(want as u64),
        want,
        needs: Vec::new(),
        item: HostItem::Device(DeviceItem { kind, pci_id, serial, slot: Some(2), index: 0, bars }),
    }
}

async fn said(linux: &Linux, entry: &HostEntry) -> String {
    format!("{:?}", linux.converge(entry).await)
}

#[tokio::test]
async fn a_gpu_is_ready_only_with_its_bars_and_driver_and_never_mistaken_for_the_hosts_own() {
    let (_folder, kernel, linux) = host();
    let wanted = entry(HostWant::Use, GPU, None);
    kernel.enumerate(1, GPU, &[1 << 30]).unwrap();
    kernel.bind_driver(1, "nvidia").unwrap();
    assert_eq!(said(&linux, &wanted).await, r#"Waiting("the kernel to find it")"#);

    kernel.enumerate(2, GPU, &[1 << 24]).unwrap();
    assert!(said(&linux, &wanted).await.contains("no room at 0000:02:00.0 for its 1 GiB BAR"));
    assert_eq!(fs::read(kernel.rescan_file(2)).unwrap(), b"1\n");
    assert_eq!(fs::read(kernel.rescan_file(1)).unwrap(), b"");

    kernel.remove(2).unwrap();
    kernel.enumerate(2, GPU, &[1 << 24, 2 << 30]).unwrap();
    assert!(said(&linux, &wanted).await.starts_with(r#"Waiting("a driver"#));

    kernel.bind_driver(2, "nvidia").unwrap();
    let information = kernel.root.join("proc/driver/nvidia/gpus/0000:02:00.0/information");
    write(information, "Model: \t\t NVIDIA H100\nGPU UUID: \t GPU-1234\nDevice Minor: \t 3\n")
        .unwrap();
    let HostOutcome::Ready(found) = linux.converge(&wanted).await else { panic!("not ready") };
    assert_eq!(
        (found.uuid.as_deref(), found.device_path.as_deref()),
        (Some("GPU-1234"), Some("/dev/nvidia3"))
    );
}

#[tokio::test]
async fn a_drive_is_known_by_its_serial_and_named_by_its_multipath_disk() {
    let (_folder, kernel, linux) = host();
    kernel.enumerate(2, DRIVE, &[1 << 30]).unwrap();
    kernel.start_drive(2, "S1").unwrap();
    assert!(said(&linux, &entry(HostWant::Use, DRIVE, Some("S1"))).await.contains("/dev/nvme2n1"));
    let other = linux.converge(&entry(HostWant::Use, DRIVE, Some("S2"))).await;
    assert_eq!(other, HostOutcome::Stranger { serial: "S1".into() });
}

#[tokio::test]
async fn a_drive_is_removed_only_once_nothing_uses_it() {
    let (_folder, kernel, linux) = host();
    let release = entry(HostWant::Release, DRIVE, Some("S1"));
    kernel.enumerate(2, DRIVE, &[1 << 30]).unwrap();
    kernel.start_drive(2, "S1").unwrap();

    kernel.mount(&[2]).unwrap();
    assert_eq!(said(&linux, &release).await, r#"Busy("/dev/nvme2n1 is mounted at /data")"#);
    kernel.mount(&[]).unwrap();

    let block = kernel.root.join("sys/class/block");
    write(block.join("nvme2n1/nvme2n1p1/partition"), "1").unwrap();
    write(block.join("nvme2n1p1/holders/md0"), "").unwrap();
    assert_eq!(said(&linux, &release).await, r#"Busy("/dev/nvme2n1p1 is part of md0")"#);
    fs::remove_dir_all(block.join("nvme2n1p1")).unwrap();

    let process = kernel.root.join("proc/4194305");
    write(process.join("comm"), "fio\n").unwrap();
    fs::create_dir(process.join("fd")).unwrap();
    std::os::unix::fs::symlink("/dev/ng2n1", process.join("fd/3")).unwrap();
    assert_eq!(
        said(&linux, &release).await,
        r#"Busy("process 4194305 (fio) has /dev/ng2n1 open")"#
    );
    assert!(!kernel.is_asked_to_remove(2));
    fs::remove_dir_all(process).unwrap();

    // The second call waits for the first one's write, and finds the drive still there.
    for _ in 0..2 {
        assert_eq!(said(&linux, &release).await, r#"Waiting("the kernel to remove it")"#);
    }
    linux
        .work
        .lock()
        .await
        .first_entry()
        .unwrap()
        .get_mut()
        .write
        .take()
        .unwrap()
        .1
        .await
        .unwrap()
        .unwrap();
    assert!(kernel.is_asked_to_remove(2));
    kernel.remove(2).unwrap();
    assert_eq!(linux.converge(&release).await, HostOutcome::Released);
}

#[tokio::test]
async fn what_cannot_be_told_is_never_taken_for_released() {
    let (_folder, kernel, linux) = host();
    let release = entry(HostWant::Release, GPU, None);
    kernel.enumerate(1, GPU, &[1 << 30]).unwrap();
    assert_eq!(linux.converge(&release).await, HostOutcome::Released);

    kernel.set_slot_number(1, 2).unwrap();
    assert!(said(&linux, &release).await.contains("slot number 2, but 2 hot-plug ports"));
    assert!(!kernel.is_asked_to_remove(1));
    assert!(linux.facts.hot_plug && !agent_on(&kernel).facts.hot_plug);

    fs::remove_dir_all(kernel.root.join("sys/bus")).unwrap();
    assert!(said(&linux, &release).await.contains("cannot be read"));
}
