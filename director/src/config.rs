//! The director's configuration file. Every key may be left out.

use std::net::SocketAddr;
use std::path::PathBuf;

use laneyard_api::document::distinct;
use serde::Deserialize;

const NAMES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Option<SocketAddr>,
    pub data_dir: Option<PathBuf>,
    /// Host names and addresses for the director's own certificate, beside this machine's.
    #[serde(deserialize_with = "distinct::<_, _, NAMES>")]
    pub names: Vec<String>,
    pub tls: Option<SiteCertificate>,
}

/// A certificate that the site's browsers already trust. Agents never see it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SiteCertificate {
    pub certificate: PathBuf,
    pub key: PathBuf,
}
