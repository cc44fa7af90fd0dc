//! A QEMU guest with a Debian kernel, PCIe or CXL ports, and the real binary in its initramfs.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::{Process, Site, eventually};

pub const STAND_IN: &str = "1B36:0005";
pub const DRIVE: &str = "1B36:0010";
/// The `uevent` files under the pooled ports.
const POOLED: &str = "$(find /sys/devices/pci0000:00/0000:00:0[23].0 -path '*.0/uevent')";
/// Where a guest finds the director. This address exists only inside QEMU.
const DIRECTOR: &str = "192.0.2.100:7443";

#[derive(Clone, Copy, PartialEq)]
pub enum HotPlug {
    Acpi,
    Native,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Iommu {
    Absent,
    Passthrough,
    Translating,
}

pub struct Guest {
    name: &'static str,
    shell: BufReader<UnixStream>,
    _qemu: Process,
}

fn files() -> PathBuf {
    let lab = std::env::var_os("LANEYARD_LAB")
        .expect("run this through scripts/lab, which fetches a kernel");
    PathBuf::from(lab).join("guest")
}

pub fn build_initramfs(site: &Site) {
    let script = r#"
        cp -r "$1/root" root && cp init.sh root/init && chmod +x root/init
        strip -o root/bin/laneyard "$2"
        cc -O -Wall -o root/bin/poke poke.c
        ldd "$2" | grep -o '/[^ ]*' | xargs cp -L --parents -t root
        cd root && find . | cpio --quiet -o -H newc > ../initrd"#;
    site.write("init.sh", include_str!("../guest/init.sh"));
    site.write("poke.c", include_str!("../guest/poke.c"));
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script, "sh"])
        .args([files(), site.binary.clone()])
        .current_dir(site.path(""));
    assert!(shell.status().unwrap().success(), "the initramfs could not be built");
}

/// Gives a guest's QEMU one command, behind Laneyard's back.
pub fn qmp(site: &Site, guest: &str, command: &str, arguments: &str) {
    let mut qmp = UnixStream::connect(site.path(format!("{guest}.own.qmp"))).unwrap();
    let command = format!(r#"{{"execute":"{command}","arguments":{arguments}}}"#);
    writeln!(qmp, r#"{{"execute":"qmp_capabilities"}}{command}"#).unwrap();
    let replies =
        BufReader::new(qmp).lines().map(Result::unwrap).filter(|it| !it.contains("event"));
    for reply in replies.skip(1).take(2) {
        assert!(reply.contains("return"), "{command}: {reply}");
    }
}

impl Guest {
    /// Ports `dp0` and `dp1` are below one switch and `dp2` below another, which shares its root
    /// port. `rp1` is a root port. It has a drive of its own, and a bay for another.
    pub fn boot(site: &Site, name: &'static str, hot_plug: HotPlug, iommu: Iommu) -> Self {
        let acpi = if hot_plug == HotPlug::Acpi { "on" } else { "off" };
        let remapper = if iommu == Iommu::Absent { "" } else { "-device intel-iommu,intremap=off" };
        let passthrough = if iommu == Iommu::Passthrough { "iommu=pt" } else { "" };
        // With this much memory and these address bits, the firmware gives each port 32 GiB.
        let machine = format!(
            "-machine q35 -cpu max,phys-bits=46 -m 4G
             -global ICH9-LPC.acpi-pci-hotplug-with-bridge-support={acpi} {remapper}
             -device pcie-root-port,id=rp0,bus=pcie.0,addr=2,chassis=1,slot=1
             -device x3130-upstream,id=up0,bus=rp0,addr=0.0,multifunction=on
             -device x3130-upstream,id=up1,bus=rp0,addr=0.1
             -device xio3130-downstream,id=dp2,bus=up1,addr=0,chassis=2,slot=12
             -device xio3130-downstream,id=dp0,bus=up0,addr=0,chassis=2,slot=10
             -device xio3130-downstream,id=dp1,bus=up0,addr=1,chassis=2,slot=11
             -device pcie-root-port,id=rp1,bus=pcie.0,addr=3,chassis=1,slot=2
             -blockdev null-co,node-name=own -device nvme,drive=own,serial=OWN1,bus=pcie.0,addr=11
             -blockdev null-co,node-name=spare -device pcie-root-port,id=bay,bus=pcie.0,addr=12,chassis=1,slot=9
             -qmp unix:{name}.own.qmp,server=on,wait=off"
        );
        Self::launch(site, name, &machine, passthrough)
    }

    /// CXL root ports `cxl0` to `cxl2` share one host bridge, and its window of 4 GiB.
    pub fn boot_with_cxl(site: &Site, name: &'static str) -> Self {
        // Linux commits no region under a hypervisor, and QEMU crashes without a NUMA node.
        // With fast strings, a copy would reach the device one byte at a time.
        let machine = "-machine q35,cxl=on -cpu max,-hypervisor,-erms,-fsrm,phys-bits=46 -m 1G
             -object memory-backend-ram,id=ram,size=1G -numa node,memdev=ram
             -device pxb-cxl,id=bridge,bus=pcie.0,bus_nr=64,addr=5
             -machine cxl-fmw.0.targets.0=bridge,cxl-fmw.0.size=4G
             -device cxl-rp,id=cxl0,bus=bridge,port=0,addr=0,chassis=3,slot=20
             -device cxl-rp,id=cxl1,bus=bridge,port=1,addr=1,chassis=3,slot=21
             -device cxl-rp,id=cxl2,bus=bridge,port=2,addr=2,chassis=3,slot=22
             -device pcie-root-port,id=rp0,bus=pcie.0,addr=2,chassis=1,slot=1";
        Self::launch(site, name, machine, "memhp_default_state=offline")
    }

    fn launch(site: &Site, name: &'static str, machine: &str, options: &str) -> Self {
        let (address, port) =
            site.login("url").trim_start_matches("https://").split_once(':').unwrap();
        let forward = format!("{} nc {address} {port}", files().join("root/bin/busybox").display());
        std::fs::File::create(site.path(format!("{name}-state.img")))
            .unwrap()
            .set_len(16 << 20)
            .unwrap();
        // On a busy machine an emulated timer is late, and the kernel would take it for broken.
        let options = format!("console=ttyS0 quiet panic=-1 no_timer_check {options}");
        let machine = format!(
            "{machine} -accel tcg -smp 1 -nodefaults -display none -initrd initrd
             -serial file:{name}.log -serial unix:{name}.shell,server=on -qmp unix:{name}.qmp,server=on,wait=off
             -device virtio-net-pci,netdev=n0,romfile=,bus=pcie.0,addr=9
             -drive if=none,id=state,file={name}-state.img,format=raw -device virtio-blk-pci,drive=state,bus=pcie.0,addr=10"
        );
        let network = format!(
            "user,id=n0,restrict=on,ipv6=off,net=192.0.2.0/24,guestfwd=tcp:{DIRECTOR}-cmd:{forward}"
        );
        let qemu = Command::new("qemu-system-x86_64")
            .args(machine.split_whitespace())
            .args(["-netdev", &network, "-append", &options, "-kernel"])
            .arg(files().join("vmlinuz"))
            .current_dir(site.path(""))
            .stdin(Stdio::null())
            .stderr(std::fs::File::create(site.path(format!("{name}-qemu.log"))).unwrap())
            .spawn();
        let qemu = Process(qemu.expect("this suite needs qemu-system-x86_64"));
        let shell = eventually("QEMU to start", || {
            UnixStream::connect(site.path(format!("{name}.shell"))).ok()
        });
        shell.set_read_timeout(Some(Duration::from_secs(180))).unwrap();
        Self { name, shell: BufReader::new(shell), _qemu: qemu }
    }

    /// Waits for the boot to end, then configures the host agent.
    pub fn enrol(&mut self, site: &Site) {
        self.await_boot();
        let config = site.ok(&format!("hosts enrol {}", self.name));
        let config = config.replace(site.login("url"), &format!("https://{DIRECTOR}"));
        self.write("/state/agent.yaml", &format!("{config}state_dir: /state/agent"));
    }

    /// `text` may have no single quotes.
    pub fn write(&mut self, file: &str, text: &str) {
        for line in text.lines() {
            self.sh(&format!("printf '%s\\n' '{line}' >>{file}"));
        }
    }

    /// The agent does not start by itself. Call `await_boot` next.
    pub fn reboot(&mut self) {
        writeln!(self.shell.get_mut(), "sync; reboot -f").unwrap();
    }

    pub fn await_boot(&mut self) {
        self.read_output("booting");
    }

    /// Puts a drive in its own bay, as a technician would.
    pub fn fill_own_bay(&self, site: &Site) {
        let drive = r#"{"driver":"nvme","bus":"bay","drive":"spare","serial":"OWN2"}"#;
        qmp(site, self.name, "device_add", drive);
    }

    /// The serials of the drives that have their driver.
    pub fn drives(&mut self) -> String {
        self.sh("echo $(cat /sys/class/nvme/*/serial 2>/dev/null | sort)")
    }

    /// Of each pooled device, by PCI id.
    pub fn drivers(&mut self) -> String {
        self.sh(&format!("for it in {POOLED}; do echo $(sed -n 's/^PCI_ID=//p' $it) $(sed -n 's/^DRIVER=//p' $it); done | grep -e {STAND_IN} -e {DRIVE} | sort"))
    }

    pub fn start_agent(&mut self) {
        self.sh("laneyard host-agent --config /state/agent.yaml >/dev/ttyS0 2>&1 &");
    }

    /// As systemd would.
    pub fn keep_agent_running(&mut self) {
        self.sh(
            "while :; do laneyard host-agent --config /state/agent.yaml; done >/dev/ttyS0 2>&1 &",
        );
    }

    #[track_caller]
    pub fn sh(&mut self, line: &str) -> String {
        writeln!(self.shell.get_mut(), "{line}").unwrap();
        self.read_output(line)
    }

    #[track_caller]
    fn read_output(&mut self, doing: &str) -> String {
        let mut output = String::new();
        loop {
            let read = self.shell.read_line(&mut output);
            assert!(
                matches!(read, Ok(1..)),
                "{} stopped answering at `{doing}`: {output}",
                self.name
            );
            if let Some((text, status)) = output.split_once("@@ ") {
                assert_eq!(status.trim(), "0", "`{doing}` failed on {}: {text}", self.name);
                return text.trim().to_owned();
            }
        }
    }

    /// The PCI device ids of the pooled devices that its kernel lists.
    pub fn pooled_devices(&mut self) -> Vec<String> {
        let listing = self.sh(&format!("sed -n 's/^PCI_ID=//p' {POOLED} | sort"));
        listing.lines().filter(|id| [STAND_IN, DRIVE].contains(id)).map(str::to_owned).collect()
    }
}
