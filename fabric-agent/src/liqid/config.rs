//! The `liqid` section of the configuration.

use std::time::Duration;

use laneyard_api::Period;
use laneyard_api::document::{checked, distinct, given};
use serde::{Deserialize, Deserializer};

use crate::http::{Origin, SecretSource};

const GROUP: &str = "laneyard";
const GROUPS: usize = 64;
const NAME_BYTES: usize = 64;
/// Older Directors are reported to crash under writes that come faster.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    url: Origin,
    certificate: Option<String>,
    #[serde(default)]
    allow_http: bool,
    user: Option<String>,
    password: Option<SecretSource>,
    key: Option<SecretSource>,
    #[serde(default, deserialize_with = "groups")]
    groups: Option<Vec<String>>,
    #[serde(default)]
    peer_to_peer: bool,
    #[serde(default, deserialize_with = "given")]
    serials: Option<bool>,
    #[serde(default, deserialize_with = "given")]
    pause: Option<Period>,
}

fn groups<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<String>>, D::Error> {
    distinct::<_, _, GROUPS>(input).map(Some)
}

#[derive(Clone, Debug)]
pub(super) enum Login {
    None,
    Basic(String, SecretSource),
    Key(SecretSource),
}

/// The groups that Laneyard may change. There is at least one.
#[derive(Debug)]
pub(super) struct Groups(Vec<String>);

impl Groups {
    /// The one that takes a host which is in none.
    pub(super) fn home(&self) -> &str {
        &self.0[0]
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|it| it == name)
    }
}

#[derive(Debug)]
pub(crate) struct Config {
    pub(super) url: Origin,
    pub(super) certificate: Option<String>,
    pub(super) allow_http: bool,
    pub(super) login: Login,
    pub(super) groups: Groups,
    pub(super) peer_to_peer: bool,
    pub(super) serials: bool,
    pub(super) pause: Duration,
}

impl Config {
    fn check(fields: Fields) -> Result<Self, String> {
        let Fields { url, certificate, allow_http, peer_to_peer, .. } = fields;
        let login = match (fields.user, fields.password, fields.key) {
            (None, None, None) => Login::None,
            (Some(user), Some(password), None) => Login::Basic(user, password),
            (None, None, Some(key)) => Login::Key(key),
            _ => return Err("give `user` with `password`, or `key`, or neither".to_owned()),
        };
        let groups = fields.groups.unwrap_or_else(|| vec![GROUP.to_owned()]);
        if groups.is_empty() || groups.iter().any(|it| it.is_empty() || it.len() > NAME_BYTES) {
            return Err(format!("`groups` takes names of 1 to {NAME_BYTES} bytes"));
        }
        let pause = fields.pause.map_or(PAUSE, |it| it.0);
        if pause > LONGEST_PAUSE {
            return Err(format!("`pause` may be {LONGEST_PAUSE:?} at most"));
        }
        let (groups, serials) = (Groups(groups), fields.serials.unwrap_or(true));
        Ok(Self { url, certificate, allow_http, login, groups, peer_to_peer, serials, pause })
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}
