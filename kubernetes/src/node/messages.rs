//! The messages of the kubelet's `pluginregistration` and `dra.v1` protocols.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Message)]
pub(super) struct PluginInfo {
    #[prost(string, tag = "1")]
    pub(super) kind: String,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(string, tag = "3")]
    pub(super) endpoint: String,
    #[prost(string, repeated, tag = "4")]
    pub(super) supported_versions: Vec<String>,
}

#[derive(Message)]
pub(super) struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    pub(super) is_registered: bool,
    #[prost(string, tag = "2")]
    pub(super) error: String,
}

/// What both preparing and unpreparing are asked for.
#[derive(Message)]
pub(super) struct Claims {
    #[prost(message, repeated, tag = "1")]
    pub(super) claims: Vec<Claim>,
}

#[derive(Message)]
pub(super) struct Claim {
    #[prost(string, tag = "1")]
    pub(super) namespace: String,
    #[prost(string, tag = "2")]
    pub(super) uid: String,
    #[prost(string, tag = "3")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct AllPrepared {
    #[prost(btree_map = "string, message", tag = "1")]
    pub(super) by_uid: BTreeMap<String, Prepared>,
}

#[derive(PartialEq, Message)]
pub(super) struct Prepared {
    #[prost(message, repeated, tag = "1")]
    pub(super) devices: Vec<Device>,
    #[prost(string, tag = "2")]
    pub(super) error: String,
}

#[derive(PartialEq, Message)]
pub(super) struct Device {
    #[prost(string, repeated, tag = "1")]
    pub(super) requests: Vec<String>,
    #[prost(string, tag = "2")]
    pub(super) pool: String,
    #[prost(string, tag = "3")]
    pub(super) name: String,
    #[prost(string, repeated, tag = "4")]
    pub(super) cdi_ids: Vec<String>,
}

#[derive(Message)]
pub(super) struct AllUnprepared {
    #[prost(btree_map = "string, message", tag = "1")]
    pub(super) by_uid: BTreeMap<String, Unprepared>,
}

#[derive(PartialEq, Message)]
pub(super) struct Unprepared {
    #[prost(string, tag = "1")]
    pub(super) error: String,
}
