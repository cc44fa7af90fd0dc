//! What the scheduler has chosen for one claim, and the composition that stands for it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::resource::v1::{DeviceRequestAllocationResult, ResourceClaim};
use laneyard_api::rest::Composition;
use laneyard_api::{CompositionName, DeviceId, Fingerprint, HostName};
use serde_json::{Value, json};

use crate::DRIVER;

pub(crate) const CLUSTER_LABEL: &str = "kubernetes/cluster";
const NAMESPACE_LABEL: &str = "kubernetes/namespace";
const CLAIM_LABEL: &str = "kubernetes/claim";

pub(crate) struct Order<'a> {
    pub(crate) claim: &'a ResourceClaim,
    /// A claim that is allocated again gets another, so no run inherits from the one before.
    pub(crate) name: CompositionName,
    pub(crate) node: &'a str,
    pub(crate) picks: Vec<(DeviceId, &'a DeviceRequestAllocationResult)>,
}

impl<'a> Order<'a> {
    /// `None` unless it has been allocated devices of ours.
    pub(crate) fn of(claim: &'a ResourceClaim) -> Option<Self> {
        let allocation = claim.status.as_ref()?.allocation.as_ref()?;
        let results = allocation.devices.as_ref()?.results.as_ref()?.iter();
        let ours = results.filter(|it| it.driver == DRIVER);
        let picks: Vec<_> = ours.filter_map(|it| Some((it.device.parse().ok()?, it))).collect();
        let term = allocation.node_selector.as_ref()?.node_selector_terms.first()?;
        let field = term.match_fields.as_ref()?.iter().find(|it| it.key == "metadata.name")?;
        let node = field.values.as_ref()?.first().filter(|_| !picks.is_empty())?;

        // A running pod's composition is found by this name, so how it is made must never change.
        let time = allocation.allocation_timestamp.as_ref().map_or(0, |it| it.0.as_second());
        let devices = Vec::from_iter(picks.iter().map(|(_, it)| it.device.as_str())).join(",");
        let about = &claim.metadata;
        let hash = Fingerprint::of(format!("{} {time} {node} {devices}", about.uid.as_ref()?));
        let (namespace, own) = (about.namespace.as_ref()?, about.name.as_ref()?);
        let name = format!("k8s.{namespace:.40}.{own:.60}.{:.12}", hash.hex()).parse().ok()?;
        Some(Self { claim, name, node, picks })
    }

    pub(crate) fn spec(&self, host: &HostName, cluster: &str) -> Value {
        let mut kinds = BTreeMap::<_, BTreeSet<_>>::new();
        for (id, _) in &self.picks {
            kinds.entry(id.kind).or_default().insert(id);
        }
        let devices = kinds.iter().map(|(kind, ids)| json!({"kind": kind, "ids": ids}));
        json!({
            "hosts": [host],
            "devices": Vec::from_iter(devices),
            "labels": {
                CLUSTER_LABEL: cluster,
                NAMESPACE_LABEL: self.claim.metadata.namespace,
                CLAIM_LABEL: self.claim.metadata.name,
            },
        })
    }
}

/// The namespace and name of the claim that a composition was made for, if the driver made it.
pub(crate) fn claim_of(composition: &Composition) -> Option<(&str, &str)> {
    let label = |key| composition.spec["labels"][key].as_str();
    let is_named_so = composition.name.as_str().starts_with("k8s.");
    label(NAMESPACE_LABEL).zip(label(CLAIM_LABEL)).filter(|_| is_named_so)
}

#[test]
fn each_allocation_has_a_name_of_its_own_that_stays() {
    let name = |time: &str, driver: &str| {
        let pick = json!({"driver": driver, "pool": "p", "device": "gpu-1", "request": "r"});
        let field = json!({"key": "metadata.name", "operator": "In", "values": ["node-1"]});
        let claim = serde_json::from_value(json!({
            "metadata": {"namespace": "ml", "name": "c".repeat(253), "uid": "u"},
            "spec": {},
            "status": {"allocation": {
                "allocationTimestamp": time,
                "devices": {"results": [pick]},
                "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [field]}]},
            }},
        }));
        Order::of(&claim.unwrap()).map(|it| it.name.to_string())
    };
    let first = name("2026-01-01T00:00:00Z", DRIVER);
    assert_eq!(first, Some(format!("k8s.ml.{}.4cb4a544e5ed", "c".repeat(60))));
    assert_ne!(first, name("2026-01-01T00:00:01Z", DRIVER));
    assert_eq!(None, name("2026-01-01T00:00:00Z", "gpu.nvidia.com"));
}
