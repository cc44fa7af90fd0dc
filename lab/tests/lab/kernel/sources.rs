//! NVMe over TCP and NFS, from the kernel's own target and server, over a guest's loopback.

use laneyard_lab::{Site, eventually};

use super::timed;
use laneyard_lab::guest::{Guest, HotPlug, Iommu, build_initramfs};

const NQN: &str = "nqn.2026-01.org.example:set";
/// The bytes 0 to 31, and their CRC.
const KEY: &str = "DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:";

/// Both hold `file`. The target lets in only a host with the key.
const SERVERS: &str = r#"set -e
mkdir -p /tmp/set /state/set /etc/nvme /var/lib/nfs/rpc_pipefs
head -c 2000000 /dev/urandom >/tmp/set/file; cp /tmp/set/file /state/set
mkfs.ext4 -q -b 4096 -d /tmp/set /tmp/set.img 16M
echo nqn.2026-01.org.example:h1 >/etc/nvme/hostnqn
echo 11111111-2222-3333-4444-555555555555 >/etc/nvme/hostid
modprobe -a nvmet-tcp nfsd
mount -t configfs none /sys/kernel/config; cd /sys/kernel/config/nvmet
host=hosts/$(cat /etc/nvme/hostnqn); space=subsystems/$1/namespaces/2
mkdir $host subsystems/$1 $space ports/1
echo $2 >$host/dhchap_key; ln -s $PWD/$host subsystems/$1/allowed_hosts/
echo /tmp/set.img >$space/device_path; echo 1 >$space/buffered_io; echo 1 >$space/enable
cd ports/1; echo tcp >addr_trtype; echo ipv4 >addr_adrfam; echo 127.0.0.1 >addr_traddr; echo 4420 >addr_trsvcid
ln -s /sys/kernel/config/nvmet/subsystems/$1 subsystems/
touch /var/lib/nfs/etab; mount -t nfsd nfsd /proc/fs/nfsd; mount -t rpc_pipefs none /var/lib/nfs/rpc_pipefs
exportfs -i -o rw,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:/state/set
rpc.mountd -N 3; nfsdcld; rpc.nfsd -N 3 -H 127.0.0.1 -p 2049 2"#;

#[track_caller]
fn await_waiting(site: &Site, mount: usize, expected: &str) {
    eventually(expected, || {
        let found = site.json("compositions show a")["mounts"][mount]["waiting_for"].to_string();
        found.contains(expected).then_some(())
    });
}

#[test]
#[ignore = "boots guests; run scripts/lab kernel"]
fn remote_storage_is_mounted_judged_watched_and_removed() {
    let site = Site::new(crate::binary());
    let _director = site.start_director();
    build_initramfs(&site);
    let mut guest = Guest::boot(&site, "h1", HotPlug::Acpi, Iommu::Absent);
    let qemu = "qemu: {guests: [{host: h1, qmp: h1.qmp, ports: [dp0]}], devices: [{slot: 1, kind: gpu, bar: 1GiB}]}";
    site.configure("fabric", "lab", qemu);
    let _fabric_agent = site.start_agent("fabric", "lab");
    guest.enrol(&site);
    guest.write("/tmp/servers", SERVERS);
    guest.sh(&format!("sh /tmp/servers {NQN} {KEY}"));
    guest.keep_agent_running();
    site.await_agent("fabric", "lab");
    site.await_agent("host", "h1");
    site.ok("fabrics adopt lab");

    site.ok("sources create fast nfs 127.0.0.1:/ --transport rdma");
    assert!(
        site.refused("compose a --host h1 --storage /nas,source=fast")
            .contains("lacks the kernel module rpcrdma")
    );
    site.ok("sources create nas nfs 127.0.0.1:/ --option vers=4.2");
    site.ok(&format!("sources create disk nvmeof 127.0.0.1/{NQN} --option namespace=2"));
    let refusal = site.refused("compose a --host h1 --storage /disk,source=disk");
    assert!(refusal.contains("its target cannot be connected"), "{refusal}");
    site.ok("decompose a");
    site.write("key", KEY);
    site.ok("sources rotate disk --secret-file key");

    let request = "compose a --host h1 --gpu 1 --storage /disk,source=disk,read_only --storage /nas,source=nas";
    let a = timed("compose two sources", || site.json(request));
    guest.sh("cmp /tmp/set/file /disk/file && cmp /tmp/set/file /nas/file && ! touch /disk/new");
    guest.sh("echo written >/nas/new && grep -q written /state/set/new");
    assert_eq!(
        guest.sh("grep -c -e ' /disk .*nosuid,nodev' -e ' /nas .*nosuid,nodev' /proc/mounts"),
        "2"
    );
    let paths = a["paths"].as_array().unwrap();
    assert_eq!(paths.len(), 2);
    for path in paths {
        assert!(
            path["verdict"] == "compat-only"
                && path["findings"].to_string().to_lowercase().contains("tcp"),
            "{path}"
        );
    }

    // While the server is away, the agent still does everything else, even after a restart.
    guest.sh("rpc.nfsd 0; killall -9 laneyard");
    await_waiting(&site, 1, "has not answered");
    site.ok("resize a --gpu 0 --no-wait");
    eventually("the GPU", || (site.json("devices show gpu-1")["state"] == "free").then_some(()));
    guest.sh("rpc.nfsd -N 3 -H 127.0.0.1 -p 2049 2");
    await_waiting(&site, 1, "null");

    guest.sh("cd /disk; sleep 1000 >/dev/null 2>&1 &");
    site.ok("decompose a --no-wait");
    await_waiting(&site, 0, "(sleep) has a file open");
    guest.sh("killall sleep");
    site.ok("wait a --timeout 2m");
    guest
        .sh("! ls -d /disk /nas 2>/dev/null | grep . && ! grep -h tcp /sys/class/nvme/*/transport");
    assert!(
        !site.read("h1.log").contains(KEY)
            && guest.sh("grep -rl DHHC /dev/.laneyard /state/agent; true").is_empty()
    );
}
