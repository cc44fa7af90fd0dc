//! A claim's file in the Container Device Interface, which tells the runtime what to put in a
//! container.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use laneyard_api::rest::Claim;
use laneyard_api::{DeviceId, Kind};
use serde_json::{Value, json};

use crate::DRIVER;

/// The oldest that lets a name start with a digit, as a UID may.
const VERSION: &str = "0.5.0";

pub(super) struct Spec {
    uid: String,
    path: PathBuf,
    devices: Vec<Value>,
}

impl Spec {
    pub(super) fn new(folder: &Path, uid: &str) -> Result<Self> {
        let is_plain = uid.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        ensure!(is_plain && !uid.is_empty(), "{uid:?} is not the UID of a claim");
        let path = folder.join(format!("{DRIVER}-{uid}.json"));
        Ok(Self { uid: uid.to_owned(), path, devices: Vec::new() })
    }

    /// Adds a device with those that share its port, and returns the ids to give the runtime.
    pub(super) fn add(&mut self, id: DeviceId, claims: &[&Claim], nvidia: bool) -> Vec<String> {
        let name = format!("{}-{id}", self.uid);
        let mut ids = vec![format!("{DRIVER}/device={name}")];
        let (mut env, mut nodes) = (Vec::new(), Vec::new());
        for Claim { device, kind, uuid, address, device_path, .. } in claims {
            // Each has a variable of its own, because the runtime does not merge values.
            let key = format!("LANEYARD_{device}").to_uppercase().replace('-', "_");
            let path = device_path.as_ref().filter(|_| *kind == Kind::Nvme);
            let value = uuid.as_ref().or(path).or(address.as_ref());
            env.push(format!("{key}={}", value.map_or("", String::as_str)));
            nodes.extend(device_path.iter().map(|path| json!({"path": path})));
            // NVIDIA's own file has the driver's libraries and control nodes.
            let own = uuid.as_ref().filter(|it| nvidia && it.starts_with("GPU-"));
            ids.extend(own.map(|uuid| format!("nvidia.com/gpu={uuid}")));
        }
        self.devices
            .push(json!({"name": name, "containerEdits": {"env": env, "deviceNodes": nodes}}));
        ids
    }

    /// The runtime watches the folder, so the file appears whole.
    pub(super) fn write(&self) -> Result<()> {
        let kind = format!("{DRIVER}/device");
        let spec = json!({"cdiVersion": VERSION, "kind": kind, "devices": self.devices});
        let write = || {
            let folder = self.path.parent().unwrap_or(&self.path);
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(file, "{spec:#}")?;
            file.persist(&self.path).map(drop).map_err(|it| it.error)
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub(super) fn remove(&self) -> Result<()> {
        match std::fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            done => done.with_context(|| format!("cannot remove {}", self.path.display())),
        }
    }
}
