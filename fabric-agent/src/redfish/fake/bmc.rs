//! A BMC with one system, which obeys at once.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::front::{Answer, Backend, Manners, Served};
use super::pages::{Pages, ROOT, link};
use crate::fake::Board;

const RESET: &str = "/Systems/1/Actions/ComputerSystem.Reset";

/// Its system is on at first.
pub struct FakeBmc(pub(in crate::redfish) Served<System>);

pub(in crate::redfish) struct System {
    is_on: bool,
    resets: Vec<String>,
}

impl FakeBmc {
    /// It keeps a password file in `folder`.
    pub fn start(folder: &Path) -> io::Result<Self> {
        let system = System { is_on: true, resets: Vec::new() };
        Served::start(system, Manners::default(), &Board::default(), folder).map(Self)
    }

    /// One line of YAML, to follow `bmc: `.
    pub fn config(&self) -> String {
        format!("{{{}}}", self.0.access)
    }

    pub fn set_power(&self, on: bool) {
        self.0.front().backend.is_on = on;
    }

    pub fn is_on(&self) -> bool {
        self.0.front().backend.is_on
    }

    /// The `ResetType` of each request so far.
    pub fn resets(&self) -> Vec<String> {
        self.0.front().backend.resets.clone()
    }
}

impl Backend for System {
    fn pages(&mut self) -> Arc<Pages> {
        let mut pages = Pages::default();
        pages.root(json!({"Systems": link("/Systems")}));
        pages.collection("/Systems", "ComputerSystem");
        let system = json!({
            "PowerState": if self.is_on { "On" } else { "Off" },
            "Actions": {"#ComputerSystem.Reset": {
                "target": format!("{ROOT}{RESET}"),
                "ResetType@Redfish.AllowableValues": ["On", "ForceOff", "GracefulShutdown"],
            }},
        });
        pages.add("/Systems/1", "ComputerSystem.v1_20_0", system);
        Arc::new(pages)
    }

    fn write(&mut self, method: &str, path: &str, body: &Value) -> Answer {
        if (method, path) != ("POST", RESET) {
            return Answer::error(405, "it cannot be changed");
        }
        let reset = body["ResetType"].as_str().unwrap_or_default();
        self.resets.push(reset.to_owned());
        self.is_on = match reset {
            "On" => true,
            "ForceOff" | "GracefulShutdown" => false,
            _ => return Answer::error(400, "no such reset"),
        };
        Answer::done()
    }
}
