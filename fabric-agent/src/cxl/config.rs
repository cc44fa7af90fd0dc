//! The `cxl` section of the configuration: one switch, and the way to reach it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use laneyard_api::document::{checked, given};
use laneyard_api::{ByteSize, MemoryFacts, Number, Partitioning, Period, SwitchName};
use serde::{Deserialize, Deserializer};

use super::Cxl;
use super::codec::switch::Removal;
use super::transport::Transport;
use super::transport::cse::Cse;
use super::transport::ioctl::Ioctl;
use super::transport::mailbox::{Bar, Mailbox};
use super::transport::mctp::Mctp;
use super::transport::opencis::Opencis;
use super::transport::qtest::Qtest;
use crate::Context;
use crate::protocol::Protocol;

const FORCE_AFTER: Duration = Duration::from_secs(60);
const LATEST_FORCE: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct Config {
    route: Route,
    settings: Settings,
}

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) switch: SwitchName,
    pub(super) removal: Removal,
    /// How long a host may leave unanswered an offer of an extent, or a request to release one.
    pub(super) force_after: Duration,
    /// By port, for single logical devices that the switch cannot ask.
    pub(super) memory_sizes: BTreeMap<u8, ByteSize>,
}

#[derive(Debug)]
enum Route {
    Mctp { network: u32, eid: u8 },
    Ioctl(PathBuf),
    Registers(BarFields),
    Qtest(QtestFields),
    Cse(SocketAddr),
    Opencis(SocketAddr),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    switch: Option<SwitchName>,
    mctp: Option<MctpFields>,
    ioctl: Option<PathBuf>,
    registers: Option<BarFields>,
    qtest: Option<QtestFields>,
    cse: Option<SocketAddr>,
    opencis: Option<SocketAddr>,
    #[serde(default)]
    removal: Removal,
    #[serde(default, deserialize_with = "given")]
    force_after: Option<Period>,
    #[serde(default)]
    memory_sizes: BTreeMap<u8, ByteSize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MctpFields {
    #[serde(default, deserialize_with = "given")]
    network: Option<Number<0, { u32::MAX }>>,
    /// Lower ids are reserved, and 255 is everyone.
    eid: Number<8, 254>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct BarFields {
    file: PathBuf,
    #[serde(default)]
    offset: u64,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct QtestFields {
    socket: PathBuf,
    address: u64,
}

impl Config {
    fn check(fields: Fields) -> Result<Self, String> {
        let Fields { switch, removal, force_after, memory_sizes, .. } = fields;
        let mctp = fields.mctp.map(|MctpFields { network, eid }| {
            let [eid, ..] = eid.get().to_le_bytes();
            Route::Mctp { network: network.map_or(0, Number::get), eid }
        });
        let routes = [
            mctp,
            fields.ioctl.map(Route::Ioctl),
            fields.registers.map(Route::Registers),
            fields.qtest.map(Route::Qtest),
            fields.cse.map(Route::Cse),
            fields.opencis.map(Route::Opencis),
        ];
        let routes: Vec<_> = routes.into_iter().flatten().collect();
        let [route] = <[_; 1]>::try_from(routes).map_err(
            |_| "give exactly one of `mctp`, `ioctl`, `registers`, `qtest`, `cse` and `opencis`",
        )?;
        if let Route::Registers(BarFields { offset: at, .. })
        | Route::Qtest(QtestFields { address: at, .. }) = route
            && !at.is_multiple_of(8)
        {
            return Err(format!("registers cannot begin at {at:#x}, which is no multiple of 8"));
        }
        let force_after = force_after.map_or(FORCE_AFTER, |it| it.0);
        if force_after > LATEST_FORCE {
            return Err("`force_after` must be 1h at most".to_owned());
        }
        for (port, size) in &memory_sizes {
            (MemoryFacts::new(Partitioning::Whole, *size).check(*size))
                .map_err(|why| format!("the memory device on port {port} {why}"))?;
        }
        let switch = switch.unwrap_or_else(|| crate::name("cxl"));
        Ok(Self { route, settings: Settings { switch, removal, force_after, memory_sizes } })
    }

    pub(crate) fn open(self, context: &Context) -> Result<Box<dyn Protocol>, String> {
        let transport: Box<dyn Transport> = match self.route {
            Route::Mctp { network, eid } => Box::new(Mctp::new(network, eid)),
            Route::Ioctl(path) => Box::new(Ioctl::new(path)),
            Route::Registers(BarFields { file, offset }) => Box::new(Mailbox(Bar { file, offset })),
            Route::Qtest(QtestFields { socket, address }) => {
                Box::new(Mailbox(Qtest { socket, address }))
            }
            Route::Cse(address) => Box::new(Cse::new(address)),
            Route::Opencis(address) => Box::new(Opencis::new(address)),
        };
        Ok(Box::new(Cxl::new(transport, self.settings, context)))
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}
