//! The whole fabric, put together as a [`Reading`].

use laneyard_api::agent::Loan;
use laneyard_api::{Capabilities, Endpoint, Port, Telemetry};

use super::device::{CXL_MEMORY, Device};
use super::pool::Pool;
use super::topology::{Jack, Side};
use super::walk::{Walk, all, leaf};
use super::zones::Zoning;
use super::{Profile, Redfish, domains, seagate};
use crate::protocol::{Holder, Place, PortReading, Reading, Role, UNIDENTIFIED, endpoint};

type Loans = Vec<(Loan, Option<Place>)>;

impl Redfish {
    pub(super) async fn reading(&self) -> Result<Reading, String> {
        let walk = Walk::begin(&self.service).await?;
        let zoning = Zoning::read(&walk, self.topology(&walk).await?, self.profile).await?;
        let topology = &zoning.topology;
        self.metrics.expire();

        let ports = topology.ports.iter().map(|(port, jack)| self.port(&walk, &zoning, port, jack));
        let mut found = all(ports.collect()).await?;
        if self.profile == Profile::Seagate {
            found.push(self.appliance(&walk, &zoning).await?);
        }
        let mut reading = Reading::default();
        for (port, found, loans) in found {
            reading.ports.insert(port, found);
            reading.loans.extend(loans);
        }
        for (name, switch) in &topology.switches {
            reading.switches.insert(name.clone(), self.metrics.of_part(&walk, switch).await);
        }
        reading.capabilities = self.capabilities(&reading);
        Ok(reading)
    }

    fn capabilities(&self, reading: &Reading) -> Capabilities {
        let has = |test: fn(&Endpoint) -> bool| {
            reading.ports.values().any(|it| match &it.role {
                Role::Device { endpoints, .. } => endpoints.iter().any(test),
                _ => false,
            })
        };
        let (serials, memory) = (has(|it| it.serial.is_some()), has(|it| it.memory.is_some()));
        let sharing = memory && self.max_sharers > 1;
        Capabilities { hot_plug: true, serials, memory, sharing, telemetry: true }
    }

    async fn port(
        &self,
        walk: &Walk<'_>,
        zoning: &Zoning,
        port: &Port,
        jack: &Jack,
    ) -> Result<(Port, PortReading, Loans), String> {
        let Device { mut endpoints, card, domains } = match jack.side {
            Side::Device => Device::read(walk, &jack.endpoints).await?,
            _ => Device::default(),
        };
        if !self.trusts_serials {
            endpoints.iter_mut().for_each(|it| it.serial = None);
        }
        let is_up = jack.resource.text("/LinkStatus") == Some("LinkUp");
        let (role, loans) = match jack.side {
            Side::Host => (Role::Host { places: Vec::new() }, Vec::new()),
            Side::Switch => (Role::Fabric { peer: zoning.topology.peer(jack) }, Vec::new()),
            // Something is there, and with no endpoint no zone can say who has it.
            Side::Device if is_up && jack.endpoints.is_empty() => {
                let endpoints = vec![endpoint(UNIDENTIFIED, 0)];
                (Role::Device { endpoints, holder: Holder::Unknown }, Vec::new())
            }
            Side::Device if domains.is_empty() => {
                (Role::Device { endpoints, holder: zoning.holder(port) }, Vec::new())
            }
            Side::Device => {
                self.memory(zoning, port, endpoints, &domains::read(walk, &domains).await?)
            }
        };
        let telemetry = self.metrics.of_port(walk, &jack.resource, card.as_ref()).await;
        let label = Some(self.service.scrub(leaf(&jack.resource.path)));
        Ok((port.clone(), PortReading { role, label, telemetry }, loans))
    }

    async fn appliance(
        &self,
        walk: &Walk<'_>,
        zoning: &Zoning,
    ) -> Result<(Port, PortReading, Loans), String> {
        let switch = zoning.topology.switches.keys().next().ok_or("it has no switch")?.clone();
        let port = Port { switch, number: seagate::POOL_PORT };
        let pool = seagate::read(walk, &self.book).await?;
        let (role, loans) =
            self.memory(zoning, &port, vec![endpoint(UNIDENTIFIED, CXL_MEMORY)], &pool);
        let label = Some("resource blocks".to_owned());
        Ok((port, PortReading { role, label, telemetry: Telemetry::default() }, loans))
    }

    fn memory(
        &self,
        zoning: &Zoning,
        port: &Port,
        mut endpoints: Vec<Endpoint>,
        pool: &Pool,
    ) -> (Role, Loans) {
        for endpoint in &mut endpoints {
            (endpoint.size_bytes, endpoint.memory) =
                pool.facts(self.max_sharers).map(|(size, it)| (size, it.into())).unzip();
        }
        let loans = pool.loans(port, &zoning.topology.paths_at(port), &zoning.connections);
        let holder = if loans.is_some() { Holder::Nobody } else { Holder::Unknown };
        (Role::Device { endpoints, holder }, loans.into_iter().flatten().collect())
    }
}
