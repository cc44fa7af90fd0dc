//! The director's configuration file. Every key may be left out.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use laneyard_api::document::{distinct, given};
use laneyard_api::rest::{Right, Role};
use laneyard_api::{Number, Period, TenantName, TokenName};
use serde::{Deserialize, Deserializer, de};
use url::Url;

const NAMES: usize = 64;
const WEBHOOKS: usize = 16;
const DAY: u64 = 24 * 3600;
/// The least that Standard Webhooks allows.
const SECRET_BYTES: usize = 24;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
    pub data_dir: Option<PathBuf>,
    /// Host names and addresses for the director's own certificate, beside this machine's.
    #[serde(deserialize_with = "distinct::<_, _, NAMES>")]
    pub names: Vec<String>,
    pub tls: Option<SiteCertificate>,
    #[serde(deserialize_with = "postgres")]
    pub(crate) database: Option<Url>,
    #[serde(deserialize_with = "period::<_, 1, 3600>")]
    failover_after: Option<Duration>,
    #[serde(deserialize_with = "period::<_, 10, { 36_500 * DAY }>")]
    certificate_life: Option<Duration>,
    #[serde(deserialize_with = "period::<_, 1, { 36_500 * DAY }>")]
    keep_history: Option<Duration>,
    #[serde(deserialize_with = "given")]
    max_events: Option<Number<1000, { u32::MAX }>>,
    #[serde(deserialize_with = "distinct::<_, _, WEBHOOKS>")]
    pub(crate) webhooks: Vec<Webhook>,
    pub(crate) oidc: Option<Oidc>,
}

impl Config {
    /// For the demo, whose folder may be left alone for years.
    pub fn lasting() -> Self {
        Self { certificate_life: Some(Duration::from_secs(36_500 * DAY)), ..Self::default() }
    }

    pub(crate) fn failover_after(&self) -> Duration {
        self.failover_after.unwrap_or(Duration::from_secs(3))
    }

    pub(crate) fn certificate_life(&self) -> Duration {
        self.certificate_life.unwrap_or(Duration::from_secs(365 * DAY))
    }

    pub(crate) fn keep_history(&self) -> Duration {
        self.keep_history.unwrap_or(Duration::from_secs(400 * DAY))
    }

    pub(crate) fn max_events(&self) -> u64 {
        self.max_events.map_or(5_000_000, Number::get).into()
    }
}

/// Converts a value while the reader is still on it, so that a complaint has its line.
fn text<'de, D: Deserializer<'de>, T>(
    input: D,
    convert: fn(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct Visitor<T>(fn(&str) -> Result<T, String>);

    impl<T> de::Visitor<'_> for Visitor<T> {
        type Value = T;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("text")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            self.0(text.trim()).map_err(E::custom)
        }
    }

    input.deserialize_str(Visitor(convert))
}

fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SocketAddr>, D::Error> {
    text(input, |text| {
        let invalid = |_| format!("`{text:.60}` is not an address, such as 0.0.0.0:7443");
        text.parse().map(Some).map_err(invalid)
    })
}

fn period<'de, D: Deserializer<'de>, const LEAST: u64, const MOST: u64>(
    input: D,
) -> Result<Option<Duration>, D::Error> {
    text(input, |text| {
        let [least, most] = [LEAST, MOST].map(|it| Period(Duration::from_secs(it)));
        match text.parse::<Period>().map_err(|why| why.to_string())? {
            it if (least..=most).contains(&it) => Ok(Some(it.0)),
            it => Err(format!("{it} is not from {least} to {most}")),
        }
    })
}

/// The complaint leaves out the text, which may have a password in it.
fn postgres<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Url>, D::Error> {
    text(input, |text| match Url::parse(text) {
        Ok(url) if ["postgres", "postgresql"].contains(&url.scheme()) => Ok(Some(url)),
        _ => {
            Err("`database` must be like postgres://USER:PASSWORD@HOST/NAME, with any of #/?@ in \
 the password written as %23 and so on"
                .to_owned())
        }
    })
}

fn guarded_url<'de, D: Deserializer<'de>>(input: D) -> Result<Url, D::Error> {
    text(input, |text| {
        let url = Url::parse(text).ok().filter(laneyard_client::is_guarded);
        url.ok_or_else(|| {
            "this URL must start with https://, or with http:// on loopback".to_owned()
        })
    })
}

/// A certificate that the site's browsers already trust. Agents never see it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SiteCertificate {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Webhook {
    pub(crate) name: TokenName,
    #[serde(deserialize_with = "guarded_url")]
    pub(crate) url: Url,
    #[serde(deserialize_with = "webhook_secret")]
    pub(crate) secret: Vec<u8>,
    pub(crate) ca: Option<String>,
    /// Whole types, or their first words. Without any, all are sent.
    #[serde(default, deserialize_with = "distinct::<_, _, NAMES>")]
    pub(crate) types: Vec<String>,
    #[serde(default, deserialize_with = "given")]
    pub(crate) tenant: Option<TenantName>,
}

fn webhook_secret<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    text(input, |text| {
        let bytes = base64::prelude::BASE64_STANDARD.decode(text.trim_start_matches("whsec_"));
        bytes.ok().filter(|it| it.len() >= SECRET_BYTES).ok_or_else(|| {
            format!("`secret` must be {SECRET_BYTES} bytes or more in base64, as from `openssl rand -base64 32`")
        })
    })
}

impl PartialEq for Webhook {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Display for Webhook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Oidc {
    #[serde(deserialize_with = "guarded_url")]
    pub(crate) issuer: Url,
    pub(crate) client_id: String,
    pub(crate) client_secret: String,
    pub(crate) ca: Option<String>,
    pub(crate) scope: Option<String>,
    pub(crate) groups_claim: Option<String>,
    /// The first that a person is in decides.
    pub(crate) groups: Vec<Group>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Group {
    pub(crate) name: String,
    #[serde(default, deserialize_with = "given")]
    pub(crate) tenant: Option<TenantName>,
    pub(crate) role: Role,
    #[serde(default, deserialize_with = "rights")]
    pub(crate) rights: Option<Vec<Right>>,
}

fn rights<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<Right>>, D::Error> {
    distinct::<_, _, NAMES>(input).map(Some)
}
