//! The `switchtec` section of the configuration.

use std::path::PathBuf;

use laneyard_api::Number;
use laneyard_api::document::{checked, given};
use serde::{Deserialize, Deserializer};
use url::Url;

use super::Switchtec;
use super::codec::PORTS;
use super::device::DeviceFile;
use super::ethernet::{self, Ethernet};
use super::session::Backend;
use crate::Context;
use crate::protocol::Protocol;

#[derive(Debug)]
pub(crate) struct Config {
    route: Route,
    empty_ports: Vec<u8>,
}

#[derive(Debug)]
enum Route {
    Device(PathBuf),
    Ethernet { address: String, instance: u8 },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    device: Option<PathBuf>,
    address: Option<String>,
    #[serde(default, deserialize_with = "given")]
    instance: Option<Number<0, 1>>,
    #[serde(default)]
    empty_ports: Vec<Number<0, { PORTS as u32 - 1 }>>,
}

impl Config {
    fn check(Fields { device, address, instance, empty_ports }: Fields) -> Result<Self, String> {
        let route = match (device, address, instance) {
            (Some(path), None, None) if path.is_absolute() => Route::Device(path),
            (Some(_), None, None) => {
                return Err("`device` must be a whole path, such as /dev/switchtec0".to_owned());
            }
            (Some(_), None, Some(_)) => return Err("`instance` goes with `address`".to_owned()),
            (None, Some(address), _) => Route::Ethernet {
                address: with_port(&address).ok_or("`address` must be HOST or HOST:PORT")?,
                instance: instance.is_some_and(|it| it.get() == 1).into(),
            },
            _ => return Err("give either `device` or `address`".to_owned()),
        };
        if empty_ports.len() > PORTS.into() {
            return Err(format!("`empty_ports` is over the limit of {PORTS}"));
        }
        let empty_ports = empty_ports.iter().filter_map(|it| it.get().try_into().ok()).collect();
        Ok(Self { route, empty_ports })
    }

    pub(crate) fn open(self, context: &Context) -> Result<Box<dyn Protocol>, String> {
        let backend: Box<dyn Backend> = match self.route {
            Route::Device(path) => Box::new(DeviceFile::at(path)),
            Route::Ethernet { address, instance } => Box::new(Ethernet::new(address, instance)),
        };
        Ok(Box::new(Switchtec::new(backend, self.empty_ports, context)))
    }
}

fn with_port(address: &str) -> Option<String> {
    let url = Url::parse(&format!("tcp://{address}")).ok()?;
    let host = url.host_str().filter(|_| !address.contains(['/', '@', '?', '#']))?;
    Some(format!("{host}:{}", url.port().unwrap_or(ethernet::PORT)))
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}
