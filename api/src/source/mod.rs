//! Remote storage as an administrator defines it. Reading one checks all that will reach a host's
//! command line, so nothing there needs quoting.

mod address;
mod options;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::Labels;
use crate::document::{checked, given};
use crate::limits::SECRET_BYTES;
use crate::text::Invalid;

keywords! {
    /// More may be added.
    SourceKind, "kind of source" {
        /// An NVMe over Fabrics namespace that holds XFS or ext4.
        Nvmeof = "nvmeof",
        Nfs = "nfs",
        /// Also EXAScaler.
        Lustre = "lustre",
        Weka = "weka",
        #[schema(rename = "3fs")]
        ThreeFs = "3fs",
        /// It is copied from and to, and never mounted.
        S3 = "s3",
    }
}

keywords! {
    /// More may be added.
    SourceTransport, "transport" {
        Rdma = "rdma",
        /// The kernel's network stack, which for WEKA carries UDP.
        Tcp = "tcp",
    }
}

keywords! {
    /// What a host must have to use a source. More may be added.
    SourceClient, "client" {
        NvmeTcp = "nvme_tcp",
        NvmeRdma = "nvme_rdma",
        Nfs = "nfs",
        NfsRdma = "nfs_rdma",
        Pnfs = "pnfs",
        Lustre = "lustre",
        Weka = "weka",
        #[schema(rename = "3fs")]
        ThreeFs = "3fs",
        S3 = "s3",
    }
}

impl SourceClient {
    /// Worded to follow "lacks".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::NvmeTcp => "the kernel module nvme-tcp",
            Self::NvmeRdma => "the kernel module nvme-rdma",
            Self::Nfs => "mount.nfs (from nfs-common or nfs-utils)",
            Self::NfsRdma => "the kernel module rpcrdma",
            Self::Pnfs => "the kernel's pNFS layout modules",
            Self::Lustre => "the Lustre client (mount.lustre and its kernel module)",
            Self::Weka => "the WEKA client (mount.wekafs)",
            Self::ThreeFs => "the 3FS client (hf3fs_fuse_main, and systemd-run to start it)",
            Self::S3 => "an agent that is new enough to copy from S3",
        }
    }
}

/// A key or token. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Eq, ToSchema)]
#[schema(value_type = String, format = Password)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl FromStr for Secret {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim() {
            text if (1..=SECRET_BYTES).contains(&text.len()) => Ok(Self(text.to_owned())),
            _ => Err(Invalid(format!("a secret must be 1 to {SECRET_BYTES} bytes long"))),
        }
    }
}

impl Serialize for Secret {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        crate::document::parsed(input)
    }
}

/// How to reach a source. It holds no secret, so it may be shown and logged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceSpec {
    pub kind: SourceKind,
    pub address: String,
    pub transport: SourceTransport,
    /// A flag that is set has the value `true`.
    pub options: BTreeMap<String, String>,
    pub read_only: bool,
}

impl SourceSpec {
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    /// The options that its client takes as they are, such as `nconnect=8` and `noac`.
    pub fn client_options(&self) -> impl Iterator<Item = String> {
        self.options.iter().filter_map(|(name, value)| options::for_client(self.kind, name, value))
    }

    /// Its servers, and what it is on them: an export, NQN, file system, cluster or bucket.
    pub fn parts(&self) -> (&str, &str) {
        address::split(self.kind, &self.address).unwrap_or_default()
    }

    /// The one server of an NFS or NVMe-oF source, and its port if the address gives one.
    pub fn server(&self) -> (&str, Option<u16>) {
        address::host_and_port(self.parts().0).unwrap_or_default()
    }

    /// Of an NVMe-oF subsystem.
    pub fn namespace(&self) -> i32 {
        self.option("namespace").and_then(|it| it.parse().ok()).unwrap_or(1)
    }

    pub fn clients(&self) -> Vec<SourceClient> {
        let is_rdma = self.transport == SourceTransport::Rdma;
        let all = match self.kind {
            SourceKind::Nvmeof if is_rdma => vec![SourceClient::NvmeRdma],
            SourceKind::Nvmeof => vec![SourceClient::NvmeTcp],
            SourceKind::Nfs if is_rdma => vec![SourceClient::Nfs, SourceClient::NfsRdma],
            SourceKind::Nfs => vec![SourceClient::Nfs],
            SourceKind::Lustre => vec![SourceClient::Lustre],
            SourceKind::Weka => vec![SourceClient::Weka],
            SourceKind::ThreeFs => vec![SourceClient::ThreeFs],
            SourceKind::S3 => vec![SourceClient::S3],
        };
        all.into_iter().chain(self.option("pnfs").map(|_| SourceClient::Pnfs)).collect()
    }

    /// Why its data reaches a GPU through host memory, however the host is set up.
    pub fn why_staged(&self) -> Option<&'static str> {
        match (self.kind, self.transport) {
            (SourceKind::S3, _) => Some("S3 is copied onto drives through host memory"),
            (SourceKind::ThreeFs, _) => Some("3FS uses RDMA, but only into host memory"),
            (SourceKind::Weka, SourceTransport::Tcp) => Some("WEKA's UDP mode is never direct"),
            (_, SourceTransport::Tcp) => Some("TCP is never direct"),
            (_, SourceTransport::Rdma) => None,
        }
    }

    /// Whether this is a secret that it can use. The complaint never repeats it.
    pub fn check_secret(&self, secret: Option<&Secret>) -> Result<(), String> {
        let is_chap = |key: &str| {
            key.starts_with("DHHC-1:")
                && key.chars().all(|c| c.is_ascii_alphanumeric() || "+/=:-".contains(c))
        };
        let why = match (self.kind, secret.map(Secret::expose)) {
            (SourceKind::Nfs | SourceKind::Lustre, Some(_)) => "this kind of source has no secret",
            (SourceKind::Nvmeof, Some(key)) if !is_chap(key) => {
                "the secret must be a DH-HMAC-CHAP key, as `nvme gen-dhchap-key` prints one"
            }
            (SourceKind::ThreeFs, None) => "3FS needs a user's token as its secret",
            (SourceKind::S3, _) if secret.is_some() != self.option("access_key").is_some() => {
                "give both the option `access_key` and a secret, or neither for a public bucket; a source that exists keeps its secret until it is deleted"
            }
            _ => return Ok(()),
        };
        Err(why.to_owned())
    }
}

/// A source as it is put.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceRequest {
    pub spec: SourceSpec,
    pub secret: Option<Secret>,
    pub labels: Labels,
}

/// Remote storage that hosts can mount or copy from.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = SourceRequest)]
pub struct SourceFields {
    kind: SourceKind,
    /// `nvmeof`: `IP[:PORT]/NQN`. `nfs`: `SERVER:/EXPORT`. `lustre`: `NID[:NID]:/NAME`. `weka`:
    /// `BACKEND[,BACKEND]/NAME`. `3fs`: `IP:PORT[,IP:PORT]/CLUSTER`. `s3`:
    /// `https://HOST/BUCKET[/PREFIX]`.
    #[schema(example = "nas.example.org:/corpus")]
    address: String,
    /// For `nvmeof` and `nfs`, where it is `tcp` by default. For the others it follows from the rest.
    #[serde(default, deserialize_with = "given")]
    transport: Option<SourceTransport>,
    /// Each kind has a list of those that it takes.
    options: Option<BTreeMap<String, String>>,
    /// No composition may write to it.
    #[serde(default, deserialize_with = "given")]
    read_only: Option<bool>,
    /// It is never shown again. Left out, a source that exists keeps the one that it has.
    #[serde(default, deserialize_with = "given")]
    #[schema(write_only)]
    secret: Option<Secret>,
    labels: Option<Labels>,
}

impl SourceRequest {
    fn check(fields: SourceFields) -> Result<Self, String> {
        let SourceFields { kind, secret, .. } = fields;
        let address = address::check(kind, &fields.address)?;
        let options = options::check(kind, fields.options.unwrap_or_default())?;
        let is_rdma = match kind {
            SourceKind::Nvmeof | SourceKind::Nfs => fields.transport == Some(SourceTransport::Rdma),
            SourceKind::Lustre => !address.contains("@tcp"),
            SourceKind::Weka => options.get("net").is_some_and(|net| net != "udp"),
            SourceKind::ThreeFs => true,
            SourceKind::S3 => false,
        };
        let transport = if is_rdma { SourceTransport::Rdma } else { SourceTransport::Tcp };
        if fields.transport.is_some_and(|given| given != transport) {
            return Err(format!(
                "by its kind, address and options this source uses {transport}; leave out `transport`"
            ));
        }
        let version = options.get("vers").map(String::as_str);
        if options.contains_key("pnfs") && matches!(version, Some("3" | "4.0")) {
            return Err("`pnfs` needs `vers` 4.1 or later".to_owned());
        }
        let read_only = fields.read_only == Some(true);
        let spec = SourceSpec { kind, address, transport, options, read_only };
        Ok(Self { spec, secret, labels: fields.labels.unwrap_or_default() })
    }
}

impl<'de> Deserialize<'de> for SourceRequest {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}
