//! A host's power, through its BMC.

use laneyard_api::Power;
use laneyard_api::document::given;
use serde::Deserialize;
use serde_json::json;

use super::service::{Account, Auth, Call, Service};
use super::walk::{Resource, Walk};
use crate::http::{Origin, SecretSource, Server};
use crate::{CommandError, Context};

#[derive(Clone, Debug, Deserialize)]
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
    /// The last part of the system's path, if the BMC has several.
    #[serde(default, deserialize_with = "given")]
    system: Option<String>,
}

pub(crate) struct Bmc {
    service: Service,
    system: Option<String>,
}

impl Bmc {
    /// Connects to nothing yet.
    pub(crate) fn open(config: &Config, context: &Context) -> Result<Self, String> {
        let Config { url, user, password, auth, certificate, allow_http, system } = config.clone();
        let server = Server::new(&url, certificate.as_deref(), allow_http, context)?;
        Ok(Self { service: Service::new(server, Account { user, password, auth }), system })
    }

    /// It is looked up each time, since the only system may have been joined by another.
    async fn system(&self) -> Result<Resource, String> {
        let found = async {
            let walk = Walk::begin(&self.service).await?;
            walk.choose("/Systems", "system", self.system.as_deref()).await
        };
        found.await.map_err(|why| self.service.scrub(&why))
    }

    /// `Off` only on the BMC's plain word that the system is off.
    pub(crate) async fn read(&self) -> Result<Power, String> {
        Ok(match self.system().await?.text("/PowerState") {
            Some("On") => Power::On,
            Some("Off") => Power::Off,
            _ => Power::Unknown,
        })
    }

    /// Asks the system to start, or to shut down in good order. It never cuts the power, and does
    /// not wait for the system to get there.
    pub(crate) async fn switch(&self, on: bool) -> Result<(), CommandError> {
        let system = self.system().await.map_err(CommandError::Refused)?;
        // Some BMCs carry out either request by pressing the power button, which toggles.
        let reset = match (on, system.text("/PowerState")) {
            (true, Some("On" | "PoweringOn")) | (false, Some("Off" | "PoweringOff")) => {
                return Ok(());
            }
            (true, _) => "On",
            (false, _) => "GracefulShutdown",
        };
        let action = system.value("/Actions/#ComputerSystem.Reset");
        let allowed = action["ResetType@Redfish.AllowableValues"].as_array();
        let is_allowed = allowed.is_none_or(|all| all.iter().any(|it| it == reset));
        let Some(target) = action["target"].as_str().filter(|_| is_allowed) else {
            return Err(CommandError::Refused(format!("the BMC does not offer the reset {reset}")));
        };
        let call = Call::post(target, json!({"ResetType": reset}));
        match self.service.send(&call).await? {
            reply if (200..300).contains(&reply.status) => Ok(()),
            reply => Err(self.service.failure(&call, &reply)),
        }
    }

    pub(crate) async fn close(&self) {
        self.service.log_out().await;
    }
}
