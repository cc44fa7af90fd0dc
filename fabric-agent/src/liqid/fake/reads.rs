//! The fake Director's replies to readings, with the uneven hex, the ids in strings and the nulls
//! that a real one sends.

use serde_json::{Value, json};

use super::Answer;
use super::state::{Director, SECOND_PORTS, Target, Unit, next_id};
use crate::fake::HOSTS;

pub(super) const FABRIC: u64 = 7;
/// The drives from here on share one card, which is on this port.
const DRIVE_CARD: u8 = 6;

pub(super) fn coordinates() -> Value {
    json!({"rack": 0, "shelf": 0, "node": 3})
}

impl Unit {
    fn physical_port(&self) -> u8 {
        if self.path == "storage" { self.port.min(DRIVE_CARD) } else { self.port }
    }

    fn gid(&self) -> u32 {
        0xa000 + u32::from(self.port) * 0x100
    }

    fn ids(&self) -> [String; 2] {
        let id = self.card.as_ref().map(|it| [it.pci_id.vendor, it.pci_id.device]);
        id.unwrap_or([0x8086, 0]).map(|it| format!("{it:#06X}"))
    }

    pub(super) fn status(&self) -> Value {
        let [vid, did] = self.ids();
        let mut status = json!({
            "type": format!("{}DeviceStatus", self.status_type), "name": self.name,
            "flags": "0x0a04000520", "flags2": null, "device_type": self.device_type,
            "device_state": "active | online", "lanes": 0, "pod_id": -1, "fabr_id": FABRIC,
            "dev_id": format!("{:#x}", self.gid()), "fabr_gid": format!("{:#08x}", self.gid()),
            "swit_gid": "0x000000", "port_gid": format!("{:#x}", self.physical_port()),
            "vid": vid, "did": did, "location": coordinates(), "owner": coordinates(),
        });
        if self.path == "storage" {
            status["capacity(MB)"] = json!(1 << 20);
        }
        status
    }

    fn info(&self) -> Value {
        let (serial, firmware, udesc) = match &self.card {
            Some(card) => (card.serial.as_str(), "2.4.1", "n/a".to_owned()),
            None => ("n/a", "n/a", format!("server-{}", self.port)),
        };
        json!({
            "name": self.name, "dev_id": format!("{:#x}", self.gid()), "buswidth": "x0",
            "serial_num": serial, "fw_rev": firmware, "udesc": udesc, "model": null,
        })
    }

    fn endpoint(&self) -> Value {
        let [vendorid, deviceid] = self.ids();
        let gid = format!("{:#x}", self.gid());
        json!({"name": self.name, "gid": gid, "vendorid": vendorid, "deviceid": deviceid})
    }
}

fn port(number: u8, facing: &str, lanes: u8, cpu: Value, bridges: Vec<Value>) -> Value {
    json!({
        "type": facing, "index": format!("port-{number:02}"), "fabr_gid": format!("{number:#08x}"),
        "state": if lanes == 0 { "DISCONNECTED" } else { "GEN4" }, "lanes": lanes,
        "rcv_errs": 255, "bad_tlp": u8::from(number == 5), "bad_dllp": 2 * u8::from(number == 5),
        "errs": 0, "util": 0.0, "switches": bridges, "cpu": cpu, "device_state": "OK",
    })
}

impl Director {
    pub(super) fn read(&self, path: &str, query: &str) -> Answer {
        let asked =
            |key: &str| query.split('&').find_map(|it| it.strip_prefix(key)?.strip_prefix('='));
        let number = |key| asked(key)?.parse::<u64>().ok();
        let units = self.units();
        Answer::Data(match path.split('/').collect::<Vec<_>>()[..] {
            ["fabric", "id"] => vec![FABRIC.into()],
            ["coordinates"] => vec![coordinates()],
            ["version"] => vec![json!({"component": "director", "version": "3.4.0"})],
            ["fabric", "topology"] => vec![self.topology(&units)],
            ["status", kind] => (units.iter().filter(|it| it.path == kind))
                .filter(|it| {
                    asked("filter") != Some("true") || !self.members.contains_key(&it.port)
                })
                .map(Unit::status)
                .collect(),
            ["device", "info", kind] => {
                units.iter().filter(|it| it.info_path == kind).map(Unit::info).collect()
            }
            ["group"] => self.groups.keys().map(|id| self.group(*id)).collect(),
            ["group", "nextid"] => vec![next_id(&self.groups).into()],
            ["machine"] => (self.machines.keys().map(|id| self.machine(*id)))
                .filter(|it| number("mach_id").is_none_or(|id| it["mach_id"] == id))
                .collect(),
            ["machine", "nextid"] => vec![next_id(&self.machines).to_string().into()],
            ["predevice"] => match number("grp_id").filter(|id| self.groups.contains_key(id)) {
                Some(group) => self.holdings(&units, group, number("mach_id")),
                None => return Answer::Refusal("no such group"),
            },
            ["digest"] => self.keys.keys().map(|it| json!({"digest_label": it})).collect(),
            ["task", number] => {
                let state = match number.parse().ok().and_then(|at: usize| self.tasks.get(at)) {
                    Some(None) => "Pending",
                    Some(Some(true)) if !self.habits.forgets_tasks => "SUCCESS",
                    Some(Some(false)) if !self.habits.forgets_tasks => "FAILURE",
                    _ => return Answer::NotFound,
                };
                vec![json!({"command_execution_state": state})]
            }
            _ => return Answer::NotFound,
        })
    }

    pub(super) fn group(&self, id: u64) -> Value {
        json!({"grp_id": id, "group_name": self.groups[&id], "fabr_id": FABRIC, "pod_id": -1})
    }

    pub(super) fn machine(&self, id: u64) -> Value {
        let machine = &self.machines[&id];
        json!({
            "mach_id": id, "mach_name": machine.name, "grp_id": machine.group, "fabr_id": FABRIC,
            "p2p": if machine.has_p2p { "on" } else { "off" }, "fabr_gid": "n/a",
            "connection_history": [],
        })
    }

    fn listed_machine(&self, port: u8) -> Option<u64> {
        let edit = self.edit.as_ref().filter(|_| self.habits.lists_staged);
        let staged =
            edit.and_then(|it| Some((it.target, it.staged.iter().find(|it| it.0 == port)?)));
        match staged {
            Some((Target::Machine(id), (_, is_added))) => is_added.then_some(id),
            _ => self.machine_of(port),
        }
    }

    fn holdings(&self, units: &[Unit], group: u64, asked: Option<u64>) -> Vec<Value> {
        let mut rows = Vec::new();
        for unit in units.iter().filter(|it| self.members.get(&it.port) == Some(&group)) {
            let machine = self.listed_machine(unit.port);
            let is_listed = match self.habits.lists_whole_groups {
                true => asked.is_none() || machine.is_none(),
                false => machine == asked,
            };
            let row = |name: &str, port: u8| {
                json!({
                    "name": name, "dev_type": unit.dev_type, "grp_id": group, "index": "0",
                    "mach_id": machine.map_or("n/a".to_owned(), |id| id.to_string()),
                    "port_gid": format!("{port:#08x}"), "fabr_id": FABRIC,
                })
            };
            if is_listed {
                rows.push(row(&unit.name, unit.physical_port()));
                let second = SECOND_PORTS.get(usize::from(unit.port));
                rows.extend(second.map(|port| row(&format!("{}-2", unit.name), *port)));
            }
        }
        rows
    }

    fn topology(&self, units: &[Unit]) -> Value {
        let mut ports = Vec::new();
        for (host, second) in units.iter().zip(SECOND_PORTS) {
            ports.push(port(host.port, "HOST", 16, host.endpoint(), Vec::new()));
            let cpu = json!({"name": format!("{}-2", host.name)});
            ports.push(port(second, "HOST", 4, cpu, Vec::new()));
        }
        let cards = &units[HOSTS.len()..];
        for number in 4..=cards.iter().map(|it| it.port).fold(7, u8::max) {
            let here: Vec<_> = cards.iter().filter(|it| it.physical_port() == number).collect();
            let lanes = here.first().map_or(0, |it| if it.path == "storage" { 8 } else { 16 });
            let shown = here.iter().filter(|_| !self.habits.hides_devices_from_topology);
            let bridges = shown.map(|it| {
                json!({"gid": format!("{:#x}", 0x18 + it.port - number), "device": it.endpoint()})
            });
            ports.push(port(number, "DOWNSTREAM", lanes, Value::Null, bridges.collect()));
        }
        ports.push(port(96, "FABRIC", 0, Value::Null, Vec::new()));
        ports.push(port(117, "MGMT", 1, Value::Null, Vec::new()));

        let switch = json!({"name": "plx0", "swit_gid": "0x000000", "rev": "0xB0", "ports": ports});
        let root = [(-1, json!({"fabr_id": FABRIC})), (1, switch)];
        let nodes = (1..).zip(root.into_iter().chain(ports.into_iter().map(|port| (2, port))));
        let nodes = nodes.map(|(id, (parent, part))| {
            json!({"id": id, "parentId": parent, "deviceType": "plx", "hardwareComponent": part})
        });
        nodes.chain(cards.iter().map(|_| Value::Null)).collect()
    }
}
