//! CXL memory on real kernels. What a guest writes is also looked for in its device's file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use laneyard_lab::{Process, Site, column, eventually};
use serde_json::Value;

use super::{await_agents, await_free, await_obstacle, timed};
use laneyard_lab::guest::{Guest, build_initramfs};

const MIB: u64 = 1 << 20;
const AUTO_ONLINE: &str = "/sys/devices/system/memory/auto_online_blocks";
const DEVICES: &str = "{slot: 1, kind: memory, size: 1GiB, serial: 0x1001},
                       {slot: 2, kind: memory, size: 1GiB, serial: 0x1002}";

struct Lab {
    site: Site,
    first: Guest,
    /// It starts out putting new memory online by itself.
    second: Guest,
    fabric_agent: Option<Process>,
    _director: Process,
}

fn start() -> Lab {
    let site = Site::new(crate::binary());
    let director = site.start_director();
    build_initramfs(&site);
    let [mut first, mut second] = ["h1", "h2"].map(|name| Guest::boot_with_cxl(&site, name));
    let qemu = format!(
        "qemu:
          memory_dir: {:?}
          guests:
            - {{host: h1, qmp: h1.qmp, ports: [rp0], memory_ports: [cxl0, cxl1, cxl2]}}
            - {{host: h2, qmp: h2.qmp, ports: [rp0], memory_ports: [cxl0, cxl1, cxl2]}}
          devices: [{DEVICES}]",
        site.path("")
    );
    site.configure("fabric", "lab", &qemu);
    let fabric_agent = Some(site.start_agent("fabric", "lab"));
    for (guest, policy) in [(&mut first, "offline"), (&mut second, "online")] {
        guest.enrol(&site);
        guest.sh(&format!(
            "echo {policy} >{AUTO_ONLINE}; echo 'offline_within: 3s' >>/state/agent.yaml"
        ));
        guest.keep_agent_running();
    }
    await_agents(&site);
    site.ok("fabrics adopt lab");
    await_free(&site);
    Lab { site, first, second, fabric_agent, _director: director }
}

fn ram(guest: &mut Guest) -> u64 {
    guest.sh("awk '/MemTotal/ { print $2 }' /proc/meminfo").parse::<u64>().unwrap() << 10
}

fn dax_path(composition: &Value) -> String {
    composition["memory"][0]["device_paths"][0].as_str().unwrap().to_owned()
}

fn put(guest: &mut Guest, file: &str, offset: u64, text: &str) {
    guest.sh(&format!("poke put {file} {offset} {text}"));
}

/// A zero is shown as a dot.
fn get(guest: &mut Guest, file: &str, offset: u64, length: usize) -> String {
    guest.sh(&format!("poke get {file} {offset} {length} | tr '\\0' ."))
}

/// A claim's bytes, from its device's file. Here a device's number is its slot's.
fn contents(site: &Site, claim: &Value) -> Vec<u8> {
    let file = File::open(site.path(format!("{}.img", claim["device"].as_str().unwrap())));
    let [offset, size] = ["offset_bytes", "size_bytes"].map(|key| claim[key].as_u64().unwrap());
    let mut bytes = vec![0; size.try_into().unwrap()];
    file.unwrap().read_exact_at(&mut bytes, offset).unwrap();
    bytes
}

fn await_gone(site: &Site, name: &str) {
    eventually(&format!("{name} to go"), || {
        site.listed("compositions", "name").iter().all(|it| it != name).then_some(())
    });
}

#[test]
#[ignore = "boots guests; run scripts/lab kernel"]
fn memory_is_lent_shared_and_given_back_while_the_kernels_run() {
    let mut lab = start();
    let Lab { site, second, .. } = &mut lab;
    let host = site.json("hosts show h1");
    assert_eq!(host["ports"].as_array().unwrap().len(), 1, "CXL ports are not listed: {host}");
    assert!(site.refused("compose a --host h2 --memory 512MiB").contains("auto_online_blocks"));
    second.sh(&format!("echo offline >{AUTO_ONLINE}"));

    ram_comes_and_goes_and_its_next_user_reads_zeros(&mut lab);
    two_guests_share_a_region(&mut lab);
    stripes_reach_both_devices_and_outlast_a_reboot(&mut lab);
    ram_grows_and_shrinks(&mut lab);
    a_host_zeroes_what_its_device_cannot(&mut lab);
    lab.site.ok("check");
}

fn ram_comes_and_goes_and_its_next_user_reads_zeros(lab: &mut Lab) {
    let Lab { site, first, second, fabric_agent, .. } = lab;
    let own = ram(first);
    let a = timed("compose 512 MiB of RAM", || site.json("compose a --host h1 --memory 512MiB"));
    assert_eq!((ram(first), &a["memory"][0]["numa_nodes"][0]), (own + 512 * MIB, &1.into()));
    assert_eq!(
        first.sh("sort -u /sys/devices/system/node/node1/memory[0-9]*/valid_zones"),
        "Movable"
    );
    first.sh("mount -t tmpfs -o mpol=bind:1 far /mnt && echo secret >/mnt/file");
    let find = |text: &[u8]| {
        contents(site, &a["claims"][0]).chunks(4096).position(|it| it.starts_with(text))
    };
    assert!(find(b"secret").is_some(), "the file is in the lent memory");

    // A pinned page keeps all of it with its host, even if the agent dies as the kernel hangs.
    first.sh("poke pin 1");
    site.ok("decompose a --no-wait");
    first.sh("until grep -q going /sys/devices/system/node/node1/memory[0-9]*/state; do :; done");
    first.sh("killall -9 laneyard");
    await_obstacle(site, "a", "did not go offline within 3s");
    let claim = site.json("compositions show a")["claims"][0].take();
    let mut words = claim["waiting_for"].as_str().unwrap().split(' ');
    let block = words.find(|word| word.starts_with("memory")).expect("the block is named");
    first.sh(&format!("until grep -q going /sys/devices/system/memory/{block}/state; do :; done"));
    assert_eq!(ram(first), own + 512 * MIB);
    assert_eq!(first.sh("echo more >/mnt/other && cat /mnt/file /mnt/other"), "secret\nmore");
    assert!(find(b"more").is_some(), "it still takes new pages");
    assert_eq!(site.listed("devices", "state"), ["claimed", "free"]);

    // With the fabric agent away, it can be seen that the kernel leaves its data behind.
    drop(fabric_agent.take());
    first.sh("killall poke; while [ -e /sys/bus/cxl/devices/region0 ]; do sleep 0.1; done");
    let secret = find(b"secret").expect("only a sanitize removes it") as u64 * 4096;
    *fabric_agent = Some(site.start_agent("fabric", "lab"));
    await_gone(site, "a");
    assert_eq!((ram(first), first.sh("cat /mnt/file; umount /mnt")), (own, "secret".into()));
    assert_eq!(first.sh("ls /sys/bus/cxl/devices | grep -c -e ^mem -e ^region || true"), "0");

    await_free(site);
    let b = site.json("compose b --host h2 --memory 512MiB,mode=dax");
    for key in ["device", "offset_bytes", "size_bytes"] {
        assert_eq!(b["claims"][0][key], a["claims"][0][key]);
    }
    assert_eq!(get(second, &dax_path(&b), secret, 6), "......");
    assert!(contents(site, &b["claims"][0]).chunks(4096).all(|page| page == [0; 4096]));
    put(second, &dax_path(&b), secret, "theirs");
    assert_eq!(find(b"theirs"), Some((secret / 4096).try_into().unwrap()), "the very same bytes");
    timed("decompose dax", || site.ok("decompose b"));
}

fn two_guests_share_a_region(Lab { site, first, second, .. }: &mut Lab) {
    site.ok("regions create kv --size 256MiB");
    let [one, two] = [("a", "h1"), ("b", "h2")].map(|(name, host)| {
        dax_path(&site.json(&format!("compose {name} --host {host} --region kv")))
    });
    put(first, &one, 0, "ping");
    put(second, &two, 200 * MIB, "pong");
    assert_eq!([get(second, &two, 0, 4), get(first, &one, 200 * MIB, 4)], ["ping", "pong"]);

    // A program that has closed the file, but still maps it, holds up its own host alone.
    second.sh(&format!("poke hold {two}"));
    site.ok("decompose b --no-wait");
    await_obstacle(site, "b", &format!("(poke) has {two} mapped"));
    assert_eq!(get(second, &two, 0, 4), "ping");
    second.sh("killall poke");
    await_gone(site, "b");
    assert_eq!(second.sh("ls /dev | grep -c dax || true"), "0");
    put(first, &one, 4, "-alone");

    // Root may write to a file of any mode, so here it is the device that refuses.
    let two = dax_path(&site.json("compose b --host h2 --region kv,read_only"));
    assert_eq!(second.sh(&format!("stat -c %a {two}")), "400");
    put(second, &two, 0, "vandalised");
    assert_eq!([get(first, &one, 0, 10), get(second, &two, 0, 10)], ["ping-alone"; 2]);
    site.ok("decompose a --no-wait");
    site.ok("decompose b");
    await_gone(site, "a");
    site.ok("regions delete kv --yes");
    await_free(site);
}

fn stripes_reach_both_devices_and_outlast_a_reboot(Lab { site, first, .. }: &mut Lab) {
    // A gate over these ports must not keep memory from its driver.
    first.sh("laneyard gate install --slot 20,21,22");
    first.sh("cp -a --parents /usr/lib/laneyard /etc/laneyard /etc/udev /state/root");
    let a = site.json("compose a --host h1 --memory 512MiB,mode=dax,interleave=2");
    let text = ["a", "b", "c", "d"].map(|letter| letter.repeat(256));
    put(first, &dax_path(&a), 0, &text.concat());
    for (at, claim) in a["claims"].as_array().unwrap().iter().enumerate() {
        let expected = format!("{}{}\0", text[at], text[at + 2]);
        assert_eq!(&contents(site, claim)[..513], expected.as_bytes());
    }
    assert_eq!(column(&a["claims"], "device"), ["memory-1", "memory-2"]);

    timed("reboot, and map it again", || {
        first.reboot();
        first.await_boot();
        first.keep_agent_running();
        first.sh("until [ -e /sys/bus/dax/drivers/device_dax/dax0.0 ]; do sleep 0.1; done");
    });
    let a = eventually("it to be ready", || {
        Some(site.json("compositions show a")).filter(|it| it["state"] == "ready")
    });
    assert_eq!(get(first, &dax_path(&a), 0, 1024), text.concat());
    assert_eq!(site.json("hosts show h1")["gated"], true);
    site.ok("decompose a --no-wait");
}

fn ram_grows_and_shrinks(Lab { site, second, .. }: &mut Lab) {
    let own = ram(second);
    site.ok("compose b --host h2 --memory 256MiB");
    second.sh("mount -t tmpfs -o mpol=bind:1 far /mnt && echo kept >/mnt/file");
    timed("grow", || site.ok("resize b --memory 768MiB"));
    assert_eq!(ram(second), own + 768 * MIB);
    timed("shrink", || site.ok("resize b --memory 512MiB"));
    assert_eq!((ram(second), second.sh("cat /mnt/file")), (own + 512 * MIB, "kept".into()));

    // The newest range was the one to shrink, so the host bridge can take another.
    site.ok("compose c --host h2 --memory 256MiB");
    assert_eq!(ram(second), own + 768 * MIB);
    assert_eq!(site.json("hosts show h2")["memory"]["max_ranges"], 4);

    // Once older ones have gone from under it, it cannot, which is known beforehand.
    site.ok("decompose b");
    let refusal = site.refused("resize c --memory 512MiB --dry-run");
    assert!(refusal.contains("has given up older memory"), "{refusal}");
    assert_eq!((ram(second), second.sh("cat /mnt/file")), (own + 256 * MIB, "kept".into()));
    site.ok("decompose c");
    assert_eq!(ram(second), own);
    await_free(site);
}

/// The new device comes with someone's data at each end. The guests are made to show larger blocks,
/// to which their windows are not aligned.
fn a_host_zeroes_what_its_device_cannot(Lab { site, first, second, fabric_agent, .. }: &mut Lab) {
    for guest in [&mut *first, &mut *second] {
        guest.sh("echo 20000000 >/tmp/size");
        guest.sh("mount --bind /tmp/size /sys/devices/system/memory/block_size_bytes");
        assert_eq!(guest.sh("cat /sys/bus/cxl/devices/decoder0.0/start"), "0x110000000");
    }
    let file = File::create(site.path("memory-3.img")).unwrap();
    [0, 256 * MIB - 3].into_iter().for_each(|at| file.write_all_at(b"old", at).unwrap());
    let third = "{slot: 3, kind: memory, size: 256MiB, partitioning: whole, sanitize: false}";
    site.write("lab.yaml", site.read("lab.yaml").replace(DEVICES, &format!("{DEVICES}, {third}")));
    drop(fabric_agent.take());
    *fabric_agent = Some(site.start_agent("fabric", "lab"));
    timed("zero 256 MiB from a guest", || {
        let regions = "! pidof exe >/dev/null || cat /sys/bus/cxl/devices/region*/resource";
        let start = eventually("a guest to begin", || {
            Some(first.sh(regions) + &second.sh(regions)).filter(|it| !it.is_empty())
        });
        assert_eq!(start, "0x120000000");
        eventually("it to be free", || {
            (site.listed("devices", "state") == ["free"; 3]).then_some(())
        });
    });
    assert!(site.ok("history --device memory-3").contains("all read back"));
    assert!(
        std::fs::read(site.path("memory-3.img")).unwrap().chunks(4096).all(|it| it == [0; 4096])
    );
}
