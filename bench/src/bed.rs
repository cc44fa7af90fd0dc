//! A site to measure: the real director in a process of its own, and in this one the real agents,
//! on hardware that takes no time.

use std::path::PathBuf;

use anyhow::Result;
use laneyard_api::document;
use laneyard_client::Client;
use laneyard_client::tls::Trust;
use laneyard_lab::{Process, Site};
use laneyard_simulator::Fleet;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::line::Server;

pub(crate) const HOSTS_PER_RACK: usize = 4;

/// Each chassis has one switch, eight GPUs and two drives.
#[derive(Clone, Copy)]
pub(crate) struct Racks {
    pub(crate) count: usize,
    pub(crate) chassis: usize,
    /// Of each host.
    pub(crate) ports: usize,
}

/// 10,000 devices, and 1,000 agents.
pub(crate) const TEN_THOUSAND: Racks = Racks { count: 200, chassis: 5, ports: 16 };

#[derive(PartialEq)]
pub(crate) enum Ledgers {
    OnDisk,
    InMemory,
}

pub(crate) struct Bed {
    pub(crate) fleet: Fleet,
    pub(crate) director: Process,
    pub(crate) server: Server,
    pub(crate) site: Site,
    _ledgers: TempDir,
}

/// `hosts` and `devices` as in a spec.
pub(crate) fn spec(hosts: Value, devices: &[(&str, u32)]) -> String {
    let devices =
        Vec::from_iter(devices.iter().map(|(kind, count)| json!({"kind": kind, "count": count})));
    json!({"hosts": hosts, "devices": devices}).to_string()
}

impl Racks {
    /// Counting on visits every rack before it comes back to one.
    pub(crate) fn host(self, number: usize) -> Value {
        let (rack, host) = (number % self.count + 1, number / self.count % HOSTS_PER_RACK);
        json!([if rack == 1 { format!("node-{host}") } else { format!("r{rack}-node-{host}") }])
    }

    fn file(self) -> String {
        let host = |number| json!({"name": format!("node-{number}"), "ports": self.ports});
        let devices =
            json!([{"kind": "gpu", "model": "H100", "count": 8}, {"kind": "nvme", "count": 2}]);
        let chassis = |number| json!({"name": format!("chassis-{number}"), "devices": devices});
        let hosts = Vec::from_iter((0..HOSTS_PER_RACK).map(host));
        json!({"hosts": hosts, "chassis": Vec::from_iter((0..self.chassis).map(chassis))})
            .to_string()
    }
}

impl Bed {
    pub(crate) async fn start(racks: Racks, ledgers: Ledgers) -> Result<Self> {
        Self::start_in(crate::site()?, racks, ledgers).await
    }

    pub(crate) async fn start_in(site: Site, racks: Racks, ledgers: Ledgers) -> Result<Self> {
        let director = site.start_director();
        let place =
            if ledgers == Ledgers::OnDisk { site.path("") } else { PathBuf::from("/dev/shm") };
        let folder = tempfile::tempdir_in(place)?;
        let (url, trust) = (site.login("url"), Trust::from_setting(site.login("ca"))?);
        let client = Client::new(&[url.parse()?], site.login("token"), &trust)?;
        let mut fleet = Fleet::new(client, url.parse()?, folder.path().to_owned());
        fleet.install(&document::read(racks.file().as_bytes())?, racks.count.try_into()?).await?;
        Ok(Self { fleet, director, server: Server::director_of(&site)?, site, _ledgers: folder })
    }
}
