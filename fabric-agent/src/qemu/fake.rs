//! A stand-in for one QEMU process, on a real socket, for tests that must stop it mid-command.
//! The `kernel` lab suite runs the same driver against QEMU itself.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use serde_json::{Value, json};

use crate::fake::Trick;

/// A point at which a test may hold the fake, by not returning from its hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    BeforeAdd,
    /// The device is in, but the reply has not been sent.
    AfterAdd,
    BeforeDelete,
    /// The request has been answered, but the guest has not given the device up.
    Unplugging,
}

#[derive(Default)]
pub struct State {
    /// The arguments of the `device_add` that filled each slot. Port `pN` has slot number N.
    pub slots: BTreeMap<u16, Value>,
    pub block_nodes: BTreeSet<String>,
    /// The arguments of each `object-add`, by id.
    pub objects: BTreeMap<String, Value>,
    /// How many more unplugs to refuse, as while the guest is powering the slot up.
    pub busy_for: usize,
    /// How many devices have ever been added.
    pub additions: usize,
    /// How many requests to add or delete one it has had.
    pub orders: usize,
    /// `Slow` is for the hook to play.
    pub trick: Option<Trick>,
    unplugging: BTreeSet<u16>,
    /// QEMU never lets go of an object that has backed CXL memory.
    spent: BTreeSet<String>,
}

#[derive(Clone)]
pub struct FakeQemu {
    state: Arc<Mutex<State>>,
    hook: Arc<dyn Fn(Moment, u16) + Send + Sync>,
}

fn slot_of(port: &str) -> Result<u16, String> {
    let number = port.rsplit('/').next().and_then(|port| port.strip_prefix('p')?.parse().ok());
    number.ok_or_else(|| format!("Device '{port}' not found"))
}

impl FakeQemu {
    /// Like QEMU, it serves one client at a time, and finishes a command whose client has died.
    pub fn start(
        socket: &Path,
        hook: impl Fn(Moment, u16) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (listener, fake) =
            (UnixListener::bind(socket)?, Self { state: Arc::default(), hook: Arc::new(hook) });
        let server = fake.clone();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| drop(server.serve(&client)))
        });
        Ok(fake)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, mut client: &UnixStream) -> io::Result<()> {
        writeln!(client, "{}", json!({"QMP": {"capabilities": []}}))?;
        for line in BufReader::new(client).lines() {
            let request: Value = serde_json::from_str(&line?)?;
            let command = request["execute"].as_str().unwrap_or_default();
            let is_order = ["device_add", "device_del"].contains(&command);
            self.state().orders += usize::from(is_order);
            let trick = self.state().trick;
            let result = match trick {
                Some(Trick::ChangeNothing) if is_order => Ok(json!({})),
                _ => self.execute(command, &request["arguments"]),
            };
            let mut reply = match result {
                Ok(_) if trick == Some(Trick::Garbage) => json!({"return": 7, "id": request["id"]}),
                Ok(value) => json!({"return": value, "id": request["id"]}),
                Err(why) => {
                    json!({"error": {"class": "GenericError", "desc": why}, "id": request["id"]})
                }
            }
            .to_string();
            match trick {
                Some(Trick::LoseReply) if is_order => continue,
                Some(Trick::Short) => reply.truncate(reply.floor_char_boundary(reply.len() / 2)),
                _ => {}
            }
            client
                .write_all(format!("{}\n{reply}\n", json!({"event": "RTC_CHANGE"})).as_bytes())?;
        }
        Ok(())
    }

    fn slot_with(&self, key: &str, value: &str) -> Option<u16> {
        self.state().slots.iter().find(|(_, device)| device[key] == value).map(|(slot, _)| *slot)
    }

    fn execute(&self, command: &str, arguments: &Value) -> Result<Value, String> {
        let text = |key: &str| arguments[key].as_str().unwrap_or_default();
        let device =
            |id: &str| self.slot_with("id", id).ok_or_else(|| format!("Device '{id}' not found"));
        match (command, text("path").strip_prefix("/machine/peripheral")) {
            ("qmp_capabilities", _) => {}
            ("qom-list", Some("")) => {
                return Ok(self
                    .state()
                    .slots
                    .values()
                    .map(|it| json!({"name": it["id"]}))
                    .collect());
            }
            ("qom-list", Some(bus)) => {
                let child =
                    self.state().slots.get(&slot_of(bus)?).map(|_| json!({"name": "child[0]"}));
                return Ok(child.into_iter().collect());
            }
            ("qom-get", Some(port)) if text("property") == "slot" => {
                return Ok(slot_of(port)?.into());
            }
            ("qom-get", Some(id)) => {
                return device(&id[1..])
                    .map(|slot| format!("/machine/peripheral/p{slot}/p{slot}").into());
            }
            ("query-named-block-nodes", _) => {
                return Ok(self
                    .state()
                    .block_nodes
                    .iter()
                    .map(|it| json!({"node-name": it}))
                    .collect());
            }
            ("blockdev-add", _) => {
                self.state().block_nodes.insert(text("node-name").to_owned());
            }
            ("blockdev-del", _) if self.slot_with("drive", text("node-name")).is_some() => {
                return Err("Node is in use".to_owned());
            }
            ("blockdev-del", _) => {
                self.state().block_nodes.remove(text("node-name"));
            }
            ("object-add", _) => {
                self.state().objects.insert(text("id").to_owned(), arguments.clone());
            }
            ("object-del", _) if self.state().spent.contains(text("id")) => {
                return Err("object is in use, can not be deleted".to_owned());
            }
            ("object-del", _) => drop(self.state().objects.remove(text("id"))),
            ("device_add", _) if device(text("id")).is_ok() => {
                return Err("Duplicate device ID".to_owned());
            }
            ("device_add", _) => self.add(slot_of(text("bus"))?, arguments)?,
            ("device_del", _) => self.delete(device(text("id"))?)?,
            _ => return Err(format!("The command {command} has not been found")),
        }
        Ok(json!({}))
    }

    fn add(&self, slot: u16, arguments: &Value) -> Result<(), String> {
        (self.hook)(Moment::BeforeAdd, slot);
        {
            let mut state = self.state();
            if state.slots.contains_key(&slot) {
                return Err("PCI: slot 0 function 0 already occupied".to_owned());
            }
            if let Some(object) = arguments["volatile-memdev"].as_str()
                && !(state.objects.contains_key(object) && state.spent.insert(object.to_owned()))
            {
                return Err(format!("memory backend {object} is missing, or has been used"));
            }
            state.slots.insert(slot, arguments.clone());
            state.additions += 1;
        }
        (self.hook)(Moment::AfterAdd, slot);
        Ok(())
    }

    fn delete(&self, slot: u16) -> Result<(), String> {
        let busy_for = self.state().busy_for;
        if let Some(left) = busy_for.checked_sub(1) {
            self.state().busy_for = left;
            return Err("Hot-unplug failed: guest is busy (power indicator blinking)".to_owned());
        }
        if !self.state().unplugging.insert(slot) {
            return Err("Device is already in the process of unplug".to_owned());
        }
        (self.hook)(Moment::BeforeDelete, slot);
        let guest = self.clone();
        thread::spawn(move || {
            (guest.hook)(Moment::Unplugging, slot);
            let mut state = guest.state();
            state.slots.remove(&slot);
            state.unplugging.remove(&slot);
        });
        Ok(())
    }
}
