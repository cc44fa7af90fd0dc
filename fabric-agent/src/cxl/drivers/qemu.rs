//! The driver against the mailboxes of a paused QEMU, which needs no guest.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command as Process};
use std::sync::Arc;
use std::time::{Duration, Instant};

use laneyard_api::agent::Binding;
use laneyard_api::{Span, document};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cxl::codec::Command as _;
use crate::cxl::codec::capacity::CapacityEvent;
use crate::cxl::codec::component::{ClearEvents, GetEvents, GetFirmware, Identify};
use crate::cxl::codec::memory::{GetCapacity, GetPoison, Sanitize};
use crate::cxl::codec::message::Target;
use crate::cxl::link::Link;
use crate::cxl::media::has_command;
use crate::cxl::transport::mailbox::Mailbox;
use crate::cxl::transport::qtest::Qtest;
use crate::{Command, CommandError, Context, Driver, Fabric, Tape};

const PATIENCE: Duration = Duration::from_secs(60);
const SWITCH_REGISTERS: u64 = 0xe000_0000;
const DEVICE_REGISTERS: u64 = 0xe010_0000;
const MACHINE: &str = "-M q35,cxl=on -accel tcg -S -nodefaults -display none -m 128M \
    -qtest unix:qtest,server=on,wait=off -qtest-log /dev/null -qmp unix:qmp,server=on,wait=off \
    -object memory-backend-ram,id=fixed,size=256M -object memory-backend-ram,id=pool,size=512M \
    -device pxb-cxl,bus_nr=12,bus=pcie.0,id=bridge \
    -device cxl-rp,port=0,bus=bridge,id=root,chassis=0,slot=0 \
    -device cxl-upstream,port=2,bus=root,id=up,addr=0.0,multifunction=on \
    -device cxl-switch-mailbox-cci,bus=root,addr=0.1,target=up \
    -device cxl-downstream,port=0,bus=up,id=full,chassis=0,slot=4 \
    -device cxl-downstream,port=1,bus=up,id=empty,chassis=0,slot=5 \
    -device cxl-type3,bus=full,volatile-memdev=fixed,volatile-dc-memdev=pool,num-dc-regions=2,\
    id=memory,sn=0x1234 -M cxl-fmw.0.targets.0=bridge,cxl-fmw.0.size=4G";

struct Qemu {
    process: Child,
    folder: TempDir,
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Qemu {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Process::new("qemu-system-x86_64");
        let process = command.args(MACHINE.split_whitespace()).current_dir(&folder).spawn();
        let mut qemu = Self { process: process.expect("this needs QEMU 10.0"), folder };
        // With no firmware running, the bridges' buses and windows and the BARs are ours to set.
        let writes = [
            (12_u32, 0, [(0x18, 0x0f_0d0c), (0x20, 0xe0f0_e000)]),
            (13, 0, [(0x18, 0x0f_0e0d), (0x20, 0xe0f0_e010)]),
            (14, 0, [(0x18, 0x0f_0f0e), (0x20, 0xe010_e010)]),
            (13, 1, [(0x10, SWITCH_REGISTERS), (0x14, 0)]),
            (15, 0, [(0x18, DEVICE_REGISTERS), (0x1c, 0)]),
        ];
        let mut qtest = qemu.connect("qtest");
        for (bus, function, registers) in writes {
            for (register, value) in registers.iter().chain(&[(4, 6)]) {
                let address = 1 << 31 | bus << 16 | function << 8 | register;
                assert_eq!(say(&mut qtest, &format!("outl 0xcf8 {address:#x}")), "OK\n");
                assert_eq!(say(&mut qtest, &format!("outl 0xcfc {value:#x}")), "OK\n");
            }
        }
        qemu
    }

    fn socket(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn connect(&mut self, name: &str) -> BufReader<UnixStream> {
        let began = Instant::now();
        loop {
            if let Ok(stream) = UnixStream::connect(self.socket(name)) {
                stream.set_read_timeout(Some(PATIENCE)).unwrap();
                return BufReader::new(stream);
            }
            assert_eq!(self.process.try_wait().unwrap(), None, "this needs QEMU 10.0");
            assert!(began.elapsed() < PATIENCE, "QEMU has not opened its {name} socket");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn order(&mut self, command: &str, mut arguments: Value) {
        let mut qmp = self.connect("qmp");
        qmp.read_line(&mut String::new()).unwrap();
        arguments["path"] = "/machine/peripheral/memory".into();
        let order = json!({"execute": command, "arguments": arguments});
        for request in [json!({"execute": "qmp_capabilities"}), order] {
            assert_eq!(say(&mut qmp, &request.to_string()).trim(), r#"{"return": {}}"#);
        }
    }

    fn link(&self, address: u64) -> Link {
        let mailbox = Mailbox(Qtest { socket: self.socket("qtest"), address });
        Link::new(Box::new(mailbox), &context(Arc::default()))
    }
}

fn say(stream: &mut BufReader<UnixStream>, line: &str) -> String {
    stream.get_mut().write_all(format!("{line}\n").as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_line(&mut reply).unwrap();
    reply
}

fn context(tape: Arc<Tape>) -> Context {
    Context { tape, state_dir: None, patience: PATIENCE }
}

#[tokio::test]
#[ignore = "run by scripts/lab drivers"]
async fn the_driver_reads_qemus_switch() {
    let qemu = Qemu::start();
    let config = format!(
        "cxl: {{qtest: {{socket: {:?}, address: {SWITCH_REGISTERS}}}}}\n\
         hosts: [{{host: h1, port: cxl/2}}]",
        qemu.socket("qtest")
    );
    let start = |tape| {
        let fabric: Fabric = document::read(config.as_bytes()).unwrap();
        fabric.driver(&context(tape)).unwrap()
    };
    let tape = Arc::new(Tape::Recording(Default::default()));
    let driver = start(Arc::clone(&tape));
    let seen = driver.observe().await.unwrap();

    assert_eq!(seen.inventory.adapters[0].port.number, 2);
    let slots: Vec<_> = seen.inventory.slots().map(|(_, slot)| slot).collect();
    let ([full, empty], host) = (slots.try_into().unwrap(), "cxl/2".parse().unwrap());
    assert_eq!(empty.endpoints, []);
    assert_eq!(full.endpoints[0].pci_id.to_string(), "8086:0d93");
    assert_eq!(full.endpoints[0].serial.as_deref(), Some("0x1234"));
    assert_eq!(seen.telemetry["cxl/0"].max_lanes, Some(16));
    // It describes no virtual switch, so nobody can say who has what.
    assert_eq!(seen.bindings.values().collect::<Vec<_>>(), [&Binding::Unknown; 2]);
    assert!(!seen.inventory.capabilities.memory);
    let result = driver.issue(&full.port, &Command::Bind { upstream: host, slot: None }).await;
    assert!(matches!(result, Err(CommandError::Refused(_))), "{result:?}");

    let ld = Target::Logical { port: 0, ld: 0 };
    assert_eq!(qemu.link(SWITCH_REGISTERS).ask(ld, &Identify).await.unwrap().serial, 0x1234);

    drop(qemu);
    let replay = start(Arc::new(Tape::Replaying(tape.exchanges().into())));
    assert_eq!(replay.observe().await, Ok(seen));
}

/// QEMU takes these only on the device's own mailbox, and not through the switch.
#[tokio::test]
#[ignore = "run by scripts/lab drivers"]
async fn the_codec_talks_to_qemus_memory_device() {
    let mut qemu = Qemu::start();
    let (link, itself) = (qemu.link(DEVICE_REGISTERS), Target::Switch);
    assert_eq!(link.ask(itself, &GetCapacity).await, Ok(256 << 20));
    assert!(link.ask(itself, &GetFirmware).await.unwrap().unwrap().starts_with("BWFW VERSION"));
    assert_eq!(has_command(&link, itself, Sanitize::OPCODE).await, Ok(true));
    assert_eq!(has_command(&link, itself, 0x5201).await, Ok(false));

    qemu.order("cxl-inject-poison", json!({"start": 0x4000, "length": 192}));
    let poison = link.ask(itself, &GetPoison(Span::between(0, 256 << 20))).await.unwrap();
    assert_eq!(poison.spans, [Span { offset: 0x4000, size: 192 }]);

    let offer = json!({"host-id": 0, "region": 1, "selection-policy": "prescriptive",
        "extents": [{"offset": 0, "len": 128 << 20}]});
    qemu.order("cxl-add-dynamic-capacity", offer);
    let log = CapacityEvent::LOG;
    let events = link.ask(itself, &GetEvents { log }).await.unwrap();
    let event = events.records[0].capacity.as_ref().unwrap();
    assert!(event.is_question());
    assert_eq!(event.extent.span, Span { offset: 512 << 20, size: 128 << 20 });
    assert_eq!(link.ask(itself, &GetEvents { log }).await.as_ref(), Ok(&events), "reading clears");
    link.ask(itself, &ClearEvents { log, handles: vec![events.records[0].handle] }).await.unwrap();
    assert_eq!(link.ask(itself, &GetEvents { log }).await.unwrap().records, []);

    assert_eq!(link.start(itself, &Sanitize).await, Ok(true));
}
