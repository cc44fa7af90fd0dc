//! A QEMU guest with a Debian kernel, a PCIe switch, and the real binary in its initramfs.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use laneyard_lab::{Process, Site, eventually};

pub(crate) const STAND_IN: &str = "1B36:0005";
pub(crate) const DRIVE: &str = "1B36:0010";
/// Where a guest finds the director. This address exists only inside QEMU.
const DIRECTOR: &str = "192.0.2.100:7443";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HotPlug {
    Acpi,
    Native,
}

pub(crate) struct Guest {
    name: &'static str,
    shell: BufReader<UnixStream>,
    _qemu: Process,
}

fn files() -> PathBuf {
    let lab = std::env::var_os("LANEYARD_LAB")
        .expect("run this through scripts/lab, which fetches a kernel");
    PathBuf::from(lab).join("guest")
}

pub(crate) fn build_initramfs(site: &Site) {
    let script = r#"
        cp -r "$1/root" root && cp init.sh root/init && chmod +x root/init
        strip -o root/bin/laneyard "$2"
        ldd "$2" | grep -o '/[^ ]*' | xargs cp -L --parents -t root
        cd root && find . | cpio --quiet -o -H newc > ../initrd"#;
    site.write("init.sh", include_str!("init.sh"));
    let mut shell = Command::new("sh");
    shell.args(["-ec", script, "sh"]).args([files(), crate::binary()]).current_dir(site.path(""));
    assert!(shell.status().unwrap().success(), "the initramfs could not be built");
}

impl Guest {
    /// Ports `dp0` and `dp1` are below a switch, and `rp1` is a root port.
    pub(crate) fn boot(site: &Site, name: &'static str, hot_plug: HotPlug) -> Self {
        let (address, port) =
            site.login("url").trim_start_matches("https://").split_once(':').unwrap();
        let forward = format!("{} nc {address} {port}", files().join("root/bin/busybox").display());
        let acpi = if hot_plug == HotPlug::Acpi { "on" } else { "off" };
        // With this much memory and these address bits, the firmware gives each port 32 GiB.
        let machine = format!(
            "-accel tcg -machine q35 -cpu max,phys-bits=46 -smp 1 -m 4G -nodefaults -display none -no-reboot
             -global ICH9-LPC.acpi-pci-hotplug-with-bridge-support={acpi}
             -serial file:{name}.log -serial unix:{name}.shell,server=on -qmp unix:{name}.qmp,server=on,wait=off
             -device pcie-root-port,id=rp0,bus=pcie.0,addr=2,chassis=1,slot=1 -device x3130-upstream,id=up0,bus=rp0
             -device xio3130-downstream,id=dp0,bus=up0,addr=0,chassis=2,slot=10
             -device xio3130-downstream,id=dp1,bus=up0,addr=1,chassis=2,slot=11
             -device pcie-root-port,id=rp1,bus=pcie.0,addr=3,chassis=1,slot=2
             -device virtio-net-pci,netdev=n0,romfile=,bus=pcie.0,addr=9 -initrd initrd"
        );
        let network = format!(
            "user,id=n0,restrict=on,ipv6=off,net=192.0.2.0/24,guestfwd=tcp:{DIRECTOR}-cmd:{forward}"
        );
        let qemu = Command::new("qemu-system-x86_64")
            .args(machine.split_whitespace())
            .args(["-netdev", &network, "-append", "console=ttyS0 quiet panic=-1", "-kernel"])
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

    /// Waits for the boot to end, then enrols and starts the host agent.
    pub(crate) fn join(&mut self, site: &Site) {
        self.read_output("booting");
        self.sh("mkdir -p /etc/laneyard");
        let config = site.ok(&format!("hosts enrol {}", self.name));
        let config = config.replace(site.login("url"), &format!("https://{DIRECTOR}"));
        for line in config.lines() {
            self.sh(&format!("echo '{line}' >>/etc/laneyard/host-agent.yaml"));
        }
        self.start_agent();
    }

    pub(crate) fn start_agent(&mut self) {
        self.sh("laneyard host-agent >/dev/ttyS0 2>&1 &");
    }

    #[track_caller]
    pub(crate) fn sh(&mut self, line: &str) -> String {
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
    pub(crate) fn pooled_devices(&mut self) -> Vec<String> {
        let listing = self.sh("sed -n 's/^PCI_ID=//p' /sys/bus/pci/devices/*/uevent | sort");
        listing.lines().filter(|id| [STAND_IN, DRIVE].contains(id)).map(str::to_owned).collect()
    }
}
