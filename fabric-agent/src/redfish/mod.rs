//! Fabrics behind a Redfish service: zones for devices, and chunks with connections for memory.

pub(crate) mod bmc;
mod connections;
mod device;
mod domains;
#[cfg(test)]
mod drivers;
pub mod fake;
mod lending;
mod pool;
mod reading;
mod seagate;
mod service;
mod telemetry;
#[cfg(test)]
mod tests;
mod topology;
mod walk;
mod writer;
mod zones;

use futures_util::future::BoxFuture;
use laneyard_api::Number;
use laneyard_api::document::given;
use serde::Deserialize;

use self::service::{Account, Auth, Service};
use self::topology::Topology;
use self::walk::Walk;
use crate::http::{Origin, SecretSource, Server};
use crate::protocol::{Change, Protocol, Reading};
use crate::{CommandError, CommandError::Refused, Context};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Profile {
    #[default]
    Standard,
    /// Its Composable Memory Appliance, which makes chunks out of resource blocks.
    Seagate,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    url: Origin,
    user: String,
    password: SecretSource,
    #[serde(default)]
    auth: Auth,
    #[serde(default, deserialize_with = "given")]
    certificate: Option<String>,
    #[serde(default)]
    allow_http: bool,
    /// The last part of the fabric's path, if the service has several.
    #[serde(default, deserialize_with = "given")]
    fabric: Option<String>,
    #[serde(default)]
    profile: Profile,
    /// How many hosts can have one chunk. Redfish has no property that says.
    #[serde(default, deserialize_with = "given")]
    max_sharers: Option<Number<1, 256>>,
    /// False where the service's serial numbers are not those that hosts read.
    #[serde(default, deserialize_with = "given")]
    serials: Option<bool>,
}

impl Config {
    pub(crate) fn open(self, context: &Context) -> Result<Box<dyn Protocol>, String> {
        let Self { url, user, password, auth, certificate, allow_http, fabric, profile, .. } = self;
        let max_sharers = self.max_sharers.map_or(1, Number::get);
        if profile == Profile::Seagate && max_sharers > 1 {
            return Err("the `seagate` profile cannot share memory; remove `max_sharers`".into());
        }
        let server = Server::new(&url, certificate.as_deref(), allow_http, context)?;
        Ok(Box::new(Redfish {
            service: Service::new(server, Account { user, password, auth }),
            fabric,
            profile,
            max_sharers,
            trusts_serials: self.serials != Some(false),
            metrics: telemetry::Metrics::default(),
            writer: writer::Writer::new(context.patience),
            book: seagate::Book::new(context.state_dir.as_deref()),
        }))
    }
}

struct Redfish {
    service: Service,
    fabric: Option<String>,
    profile: Profile,
    max_sharers: u32,
    trusts_serials: bool,
    metrics: telemetry::Metrics,
    writer: writer::Writer,
    book: seagate::Book,
}

impl Redfish {
    async fn topology(&self, walk: &Walk<'_>) -> Result<Topology, String> {
        let fabric = walk.choose("/Fabrics", "fabric", self.fabric.as_deref()).await?;
        Topology::read(walk, fabric, self.profile).await
    }

    async fn carry_out(&self, change: &Change) -> Result<(), CommandError> {
        self.writer.begin(change);
        let calls = match change {
            Change::Bind { port, upstream, .. } => {
                self.zoning().await.and_then(|it| it.bind(port, upstream)).map(|call| vec![call])
            }
            Change::Unbind { port, upstream, .. } => {
                self.zoning().await.and_then(|it| it.unbind(port, upstream))
            }
            Change::Lend(loan, _) => return self.lend(loan).await,
            Change::Withdraw(loan, _) => return self.withdraw(loan).await,
            Change::Sanitize(..) => Err("Redfish has no way to clear one chunk".to_owned()),
        };
        for call in calls.map_err(Refused)? {
            self.writer.send(&self.service, &call).await?;
        }
        Ok(())
    }

    async fn zoning(&self) -> Result<zones::Zoning, String> {
        let walk = Walk::begin(&self.service).await?.unexpanded();
        zones::Zoning::read(&walk, self.topology(&walk).await?, self.profile).await
    }

    async fn await_end(&self, change: &Change, has_landed: bool) -> Result<(), String> {
        self.writer.conclude(&self.service, change, has_landed).await?;
        match change {
            Change::Lend(loan, _) | Change::Withdraw(loan, _) => self.sweep(loan).await,
            _ => Ok(()),
        }
    }
}

/// Errors quote paths that the service chose, so all are scrubbed here.
impl Protocol for Redfish {
    fn read(&self) -> BoxFuture<'_, Result<Reading, String>> {
        Box::pin(async { self.reading().await.map_err(|why| self.service.scrub(&why)) })
    }

    fn apply<'a>(&'a self, change: &'a Change) -> BoxFuture<'a, Result<(), CommandError>> {
        Box::pin(async {
            self.carry_out(change).await.map_err(|error| match error {
                Refused(why) => Refused(self.service.scrub(&why)),
                CommandError::Unknown(why) => CommandError::Unknown(self.service.scrub(&why)),
            })
        })
    }

    fn conclude<'a>(
        &'a self,
        change: &'a Change,
        has_landed: bool,
    ) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            self.await_end(change, has_landed).await.map_err(|why| self.service.scrub(&why))
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.service.log_out())
    }
}
