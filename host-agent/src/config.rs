//! The host agent's configuration file.

use std::path::PathBuf;

use laneyard_agent::DirectorUrl;
use laneyard_api::agent::EnrolmentToken;
use laneyard_api::document::{checked, distinct};
use laneyard_api::limits::{DEVICES_PER_HOST, NAME_BYTES};
use laneyard_api::{HostName, Labels, Number, PciId, Period};
use serde::{Deserialize, Deserializer};

const SERVICES: usize = 64;
/// The kernel cuts a command's name to this many bytes.
const COMMAND_BYTES: usize = 15;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub(crate) name: HostName,
    pub(crate) director: DirectorUrl,
    pub(crate) token: Option<EnrolmentToken>,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) labels: Option<Labels>,
    #[serde(default, deserialize_with = "laneyard_api::document::given")]
    pub(crate) max_devices: Option<Number<0, DEVICES_PER_HOST>>,
    pub(crate) hot_plug: Option<bool>,
    /// False for a kernel that enlarges its ports' windows as devices arrive.
    pub(crate) check_windows: Option<bool>,
    pub(crate) ready_within: Option<Period>,
    /// How long one block of RAM may take to go offline.
    pub(crate) offline_within: Option<Period>,
    /// Devices that are ready without a driver.
    #[serde(default, deserialize_with = "distinct::<_, _, 256>")]
    pub(crate) driverless: Vec<PciId>,
    pub(crate) hooks: Option<Hooks>,
    #[serde(default, deserialize_with = "distinct::<_, _, SERVICES>")]
    pub(crate) services: Vec<Service>,
    /// Where the host's `sys`, `proc`, `dev` and `run` are, for an agent in a container.
    pub(crate) root: Option<PathBuf>,
    /// A folder to look in first for `nvme`, `nvidia-smi` and the like.
    pub(crate) tools: Option<PathBuf>,
}

/// Shell commands.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Hooks {
    pub(crate) after_attach: Option<String>,
    pub(crate) after_release: Option<String>,
}

/// Something that keeps devices open without using them, and may be stopped while one leaves.
#[derive(Clone, Debug)]
pub(crate) struct Service {
    pub(crate) name: String,
    process: String,
    pub(crate) stop: String,
    pub(crate) start: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServiceFields {
    name: String,
    process: Option<String>,
    stop: Option<String>,
    start: Option<String>,
}

impl Service {
    fn check(ServiceFields { name, process, stop, start }: ServiceFields) -> Result<Self, String> {
        if name.trim().is_empty() || name.len() > NAME_BYTES {
            return Err(format!("a service's `name` must be 1 to {NAME_BYTES} bytes long"));
        }
        let systemctl = |verb| format!("systemctl {verb} -- \"$LANEYARD_SERVICE\"");
        let (stop, start) = match (stop, start) {
            (Some(stop), Some(start)) => (stop, start),
            (None, None) => (systemctl("stop"), systemctl("start")),
            _ => return Err("give both `stop` and `start`, or neither to use systemctl".into()),
        };
        Ok(Self { process: process.unwrap_or_else(|| name.clone()), name, stop, start })
    }

    pub(crate) fn runs(&self, command: &str) -> bool {
        self.process.bytes().take(COMMAND_BYTES).eq(command.bytes())
    }
}

impl PartialEq for Service {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Display for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl<'de> Deserialize<'de> for Service {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}
