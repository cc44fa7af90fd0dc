//! Connections to NVMe over Fabrics subsystems.
//!
//! Mounts of one subsystem share its connection. Each leaves its name in the subsystem's folder,
//! and the last to go disconnects. A connection without such a folder is the site's own, and stays.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use laneyard_api::agent::SourceItem;
use laneyard_api::{Fingerprint, MountPoint, SourceSpec};
use laneyard_core::agent::host::Setback;

use super::name_for;
use crate::linux::Host;
use crate::linux::child::{DEADLINE, Runner, UNSTOPPABLE, unable};
use crate::linux::sysfs::{disk_of, names, text};

/// IANA's port for NVMe over Fabrics.
const PORT: u16 = 4420;

pub(in crate::linux) struct Namespace {
    pub(in crate::linux) disk: Option<String>,
    /// Why it cannot be read.
    pub(in crate::linux) outage: Option<String>,
    pub(in crate::linux) needs_connecting: bool,
    pub(in crate::linux) holds_connection: bool,
}

fn address(spec: &SourceSpec) -> String {
    let (server, port) = spec.server();
    // The kernel shows an address as it was given.
    format!("traddr={server},trsvcid={}", port.unwrap_or(PORT))
}

impl Host {
    fn controllers(&self, spec: &SourceSpec) -> Vec<PathBuf> {
        let (class, address) = (self.root.join("sys/class/nvme"), format!("{},", address(spec)));
        let is_it = |folder: &PathBuf| {
            let says = |name| text(folder.join(name)).unwrap_or_default();
            says("subsysnqn") == spec.parts().1
                && says("transport") == spec.transport.as_str()
                && format!("{},", says("address")).starts_with(&address)
        };
        names(&class).iter().map(|name| class.join(name)).filter(is_it).collect()
    }

    fn sharers(&self, spec: &SourceSpec) -> PathBuf {
        let subsystem =
            Fingerprint::of(format!("{} {} {}", spec.transport, address(spec), spec.parts().1));
        self.tools.scratch.join("subsystems").join(subsystem.hex())
    }

    fn take_turn(&self, spec: &SourceSpec) -> io::Result<File> {
        fs::create_dir_all(self.tools.scratch.join("subsystems"))?;
        let file = File::create(self.sharers(spec).with_extension("lock"))?;
        file.lock().map(|()| file)
    }

    pub(in crate::linux) fn namespace(&self, point: &MountPoint, spec: &SourceSpec) -> Namespace {
        let (controllers, sharers) = (self.controllers(spec), self.sharers(spec));
        let disk_under = |folder: &PathBuf| {
            let is_it = |name: &String| {
                text(folder.join(name).join("nsid")) == Some(spec.namespace().to_string())
            };
            names(folder).into_iter().filter(is_it).find_map(|name| disk_of(&name))
        };
        let states = Vec::from_iter(controllers.iter().filter_map(|it| text(it.join("state"))));
        let holds_connection = sharers.join(name_for(point)).exists();
        Namespace {
            disk: controllers.iter().find_map(disk_under),
            outage: (states.first().filter(|_| states.iter().all(|it| it != "live")))
                .map(|state| format!("its target does not answer (the controller is {state})")),
            needs_connecting: controllers.is_empty() || sharers.exists() && !holds_connection,
            holds_connection,
        }
    }

    /// It writes what `nvme connect` would, which takes a key only on its command line.
    pub(in crate::linux) fn connect(
        &self,
        runner: &Runner,
        point: &MountPoint,
        source: &SourceItem,
    ) -> Result<(), Setback> {
        let (spec, sharers) = (&source.spec, self.sharers(&source.spec));
        let (_turn, is_there) =
            (self.take_turn(spec).map_err(unable)?, !self.controllers(spec).is_empty());
        if sharers.exists() || !is_there {
            fs::create_dir_all(&sharers)
                .and_then(|()| fs::write(sharers.join(name_for(point)), ""))
                .map_err(unable)?;
        }
        if is_there {
            return Ok(());
        }
        // One that is built in has nothing to load, and one that is missing fails below.
        let _ = runner
            .run(runner.command("modprobe").arg(format!("nvme-{}", spec.transport)), DEADLINE);
        let identity =
            |name| Some(format!("{name}={}", text(self.root.join("etc/nvme").join(name))?));
        let words = [format!("nqn={},transport={}", spec.parts().1, spec.transport), address(spec)]
            .into_iter();
        let words = (words.chain(["hostnqn", "hostid"].into_iter().filter_map(identity)))
            .chain(spec.client_options())
            .chain(self.secret(source).map(|key| format!("dhchap_secret={}", key.expose())));
        let request = self.write_private(point, "connect", &Vec::from_iter(words).join(","))?;
        let script = r#"why=$(dd if="$1" of="$2" bs=16k conv=notrunc status=none 2>&1) ||
            { echo "its target cannot be connected: ${why##*: }" >&2; exit 1; }"#;
        let result = runner
            .run(&mut runner.shell(script, [&request, &self.node("nvme-fabrics")]), UNSTOPPABLE);
        self.tidy_source(point);
        result.map(drop)
    }

    pub(in crate::linux) fn disconnect(
        &self,
        runner: &Runner,
        point: &MountPoint,
        spec: &SourceSpec,
    ) -> Result<(), Setback> {
        let (_turn, sharers, own) =
            (self.take_turn(spec).map_err(unable)?, self.sharers(spec), name_for(point));
        if names(&sharers) != [own.as_str()] {
            return fs::remove_file(sharers.join(own)).map_err(unable);
        }
        runner.write_one(self.controllers(spec).iter().map(|it| it.join("delete_controller")))?;
        fs::remove_dir_all(sharers).map_err(unable)
    }
}
