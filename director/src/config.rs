//! The director's configuration file. Every key may be left out.

use std::net::SocketAddr;
use std::path::PathBuf;

use laneyard_api::Invalid;
use laneyard_api::document::{distinct, parsed};
use serde::{Deserialize, Deserializer};

const NAMES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
    pub data_dir: Option<PathBuf>,
    /// Host names and addresses for the director's own certificate, beside this machine's.
    #[serde(deserialize_with = "distinct::<_, _, NAMES>")]
    pub names: Vec<String>,
    pub tls: Option<SiteCertificate>,
}

fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SocketAddr>, D::Error> {
    struct Address(SocketAddr);

    impl std::str::FromStr for Address {
        type Err = Invalid;

        fn from_str(text: &str) -> Result<Self, Invalid> {
            let invalid =
                |_| Invalid(format!("`{text:.60}` is not an address, such as 0.0.0.0:7443"));
            text.trim().parse().map(Self).map_err(invalid)
        }
    }

    parsed(input).map(|Address(address)| Some(address))
}

/// A certificate that the site's browsers already trust. Agents never see it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SiteCertificate {
    pub certificate: PathBuf,
    pub key: PathBuf,
}
