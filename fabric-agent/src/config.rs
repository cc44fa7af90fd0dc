//! The fabric agent's configuration file, and the driver that it chooses.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use laneyard_agent::{DirectorUrl, Error, Settings, default_state_dir};
use laneyard_api::agent::{AgentId, EnrolmentToken};
use laneyard_api::document::{Located, checked, given};
use laneyard_api::{FabricName, HostName, Period, Port, Power};
use serde::{Deserialize, Deserializer};

use crate::cabling::{self, Cabling};
use crate::managed::Managed;
use crate::protocol::Protocol;
use crate::{
    Command, CommandError, Context, Driver, MemoryCommand, Observation, PowerCall, Tape, cxl,
    liqid, qemu, redfish, switchtec,
};

const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    name: Option<FabricName>,
    director: Option<DirectorUrl>,
    token: Option<EnrolmentToken>,
    state_dir: Option<PathBuf>,
    qemu: Option<qemu::Config>,
    cxl: Option<cxl::Config>,
    switchtec: Option<switchtec::Config>,
    redfish: Option<redfish::Config>,
    liqid: Option<liqid::Config>,
    timeout: Option<Period>,
    #[serde(default, deserialize_with = "given")]
    hot_plug: Option<bool>,
    #[serde(default)]
    hosts: Vec<Located<cabling::Host>>,
    #[serde(default)]
    devices: Vec<Located<cabling::Device>>,
    #[serde(default)]
    chassis: Vec<Located<cabling::Chassis>>,
    #[serde(default)]
    links: Vec<Located<cabling::Cable>>,
}

#[derive(Debug)]
enum Section {
    Qemu(qemu::Config),
    Cxl(cxl::Config),
    Switchtec(switchtec::Config),
    Redfish(redfish::Config),
    Liqid(liqid::Config),
}

/// The part of a configuration that describes the fabric. It needs no director.
#[derive(Debug)]
pub struct Fabric {
    section: Section,
    cabling: Cabling,
    patience: Duration,
}

#[derive(Debug)]
pub struct Config {
    name: FabricName,
    director: DirectorUrl,
    token: Option<EnrolmentToken>,
    state_dir: Option<PathBuf>,
    fabric: Fabric,
}

impl Fabric {
    fn check(fields: Fields) -> Result<Self, String> {
        let Fields { hosts, devices, chassis, links, hot_plug, timeout, .. } = fields;
        let sections = [
            fields.qemu.map(Section::Qemu),
            fields.cxl.map(Section::Cxl),
            fields.switchtec.map(Section::Switchtec),
            fields.redfish.map(Section::Redfish),
            fields.liqid.map(Section::Liqid),
        ];
        let sections: Vec<_> = sections.into_iter().flatten().collect();
        let [section] = <[_; 1]>::try_from(sections).map_err(|_| {
            "give exactly one driver: `cxl`, `switchtec`, `redfish`, `liqid` or `qemu`".to_owned()
        })?;
        let is_cabled = hosts.len() + devices.len() + chassis.len() + links.len() > 0;
        if matches!(section, Section::Qemu(_)) && (is_cabled || hot_plug.is_some()) {
            return Err(
                "the `qemu` driver takes its guests and devices in its own section".to_owned()
            );
        }
        let patience = timeout.map_or(PATIENCE, |it| it.0);
        if patience.is_zero() || patience > LONGEST_PATIENCE {
            return Err("`timeout` must be more than nothing, and 10m at most".to_owned());
        }
        let cabling = Cabling::check(hosts, devices, chassis, links, hot_plug)?;
        Ok(Self { section, cabling, patience })
    }

    /// What its driver is given, unless a test wants otherwise.
    pub fn context(&self, tape: Arc<Tape>, state_dir: Option<PathBuf>) -> Context {
        Context { tape, state_dir, patience: self.patience }
    }

    /// Connects to nothing yet.
    pub fn driver(self, context: &Context) -> Result<AnyDriver, String> {
        let (name, protocol): (_, Box<dyn Protocol>) = match self.section {
            Section::Qemu(config) => {
                return Ok(AnyDriver::Qemu(qemu::Qemu::new(config, context.patience)));
            }
            Section::Cxl(config) => ("cxl", config.open(context)?),
            Section::Switchtec(config) => ("switchtec", config.open(context)?),
            Section::Redfish(config) => ("redfish", config.open(context)?),
            Section::Liqid(config) => ("liqid", config.open(context)?),
        };
        Managed::new(name, protocol, self.cabling, context).map(AnyDriver::Managed)
    }
}

impl Config {
    fn check(mut fields: Fields) -> Result<Self, String> {
        let missing = |key| format!("the key `{key}` is missing");
        Ok(Self {
            name: fields.name.take().ok_or_else(|| missing("name"))?,
            director: fields.director.take().ok_or_else(|| missing("director"))?,
            token: fields.token.take(),
            state_dir: fields.state_dir.take(),
            fabric: Fabric::check(fields)?,
        })
    }

    /// Any moment is safe to die at, but after `stop` it leaves no session or edit open behind it.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { name, director, token, state_dir, fabric } = self;
        let state_dir = state_dir.unwrap_or_else(|| default_state_dir(&format!("fabric-{name}")));
        let context = fabric.context(Arc::default(), Some(state_dir.clone()));
        let driver = Arc::new(fabric.driver(&context).map_err(Error::Driver)?);
        let settings = Settings { id: AgentId::Fabric(name), director, token, state_dir };
        let result = tokio::select! {
            Err(error) = crate::run(&settings, Arc::clone(&driver)) => Err(error),
            () = stop => Ok(()),
        };
        if let AnyDriver::Managed(driver) = &*driver {
            driver.close().await;
        }
        result
    }
}

impl<'de> Deserialize<'de> for Fabric {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}

/// The driver that a configuration has chosen.
pub enum AnyDriver {
    Qemu(qemu::Qemu),
    Managed(Managed),
}

macro_rules! either {
    ($any:expr, $driver:ident => $call:expr) => {
        match $any {
            AnyDriver::Qemu($driver) => $call.await,
            AnyDriver::Managed($driver) => $call.await,
        }
    };
}

impl Driver for AnyDriver {
    async fn observe(&self) -> Result<Observation, String> {
        either!(self, it => it.observe())
    }

    async fn issue(&self, port: &Port, command: &Command) -> Result<(), CommandError> {
        either!(self, it => it.issue(port, command))
    }

    async fn settle(&self, port: &Port, command: &Command) -> Result<(), CommandError> {
        either!(self, it => it.settle(port, command))
    }

    async fn issue_memory(&self, command: &MemoryCommand) -> Result<(), CommandError> {
        either!(self, it => it.issue_memory(command))
    }

    async fn settle_memory(&self, command: &MemoryCommand) -> Result<(), CommandError> {
        either!(self, it => it.settle_memory(command))
    }

    async fn power(&self, host: &HostName, call: PowerCall) -> Result<Power, String> {
        either!(self, it => it.power(host, call))
    }
}
