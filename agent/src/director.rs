//! Where an agent finds its director, or whichever of several is leading.

use std::fmt;
use std::str::FromStr;

use laneyard_api::document::{distinct, parsed};
use laneyard_api::{Invalid, list};
use serde::{Deserialize, Deserializer, de};

const DIRECTORS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// `https://HOST:PORT`, or several in a list or with commas between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirectorUrl(Vec<Endpoint>);

impl DirectorUrl {
    fn of(all: Vec<Endpoint>) -> Result<Self, Invalid> {
        match all.len() {
            0 => Err(Invalid("the director's URL must be like https://director:7443".into())),
            1..=DIRECTORS => Ok(Self(all)),
            _ => Err(Invalid(format!("the directors are over the limit of {DIRECTORS}"))),
        }
    }

    pub fn endpoints(&self) -> &[Endpoint] {
        &self.0
    }
}

impl FromStr for DirectorUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let endpoint = |url: url::Url| {
            let host = url.host_str()?.trim_matches(['[', ']']).to_owned();
            Some(Endpoint { host, port: url.port_or_known_default()? })
                .filter(|_| url.scheme() == "https")
        };
        let urls = laneyard_client::parse_urls(text).ok();
        Self::of(urls.and_then(|all| all.into_iter().map(endpoint).collect()).unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for DirectorUrl {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(PartialEq, Deserialize)]
        #[serde(transparent)]
        struct Item(#[serde(deserialize_with = "parsed")] DirectorUrl);

        impl fmt::Display for Item {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&list(&self.0.0))
            }
        }

        let items = distinct::<_, Item, DIRECTORS>(input)?;
        Self::of(items.into_iter().flat_map(|Item(it)| it.0).collect()).map_err(de::Error::custom)
    }
}
