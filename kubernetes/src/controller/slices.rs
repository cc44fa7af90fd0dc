//! The ResourceSlices that show the scheduler what it may give out: a pool for each fabric.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use k8s_openapi::api::resource::v1::{
    Device, DeviceAttribute, ResourcePool, ResourceSlice, ResourceSliceSpec,
};
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams};
use kube::{Api, ResourceExt};
use laneyard_api::{FabricName, Fingerprint, rest};

use super::status::{FAILED, READY};
use crate::DRIVER;

/// Every node has it, so none needs labelling.
pub(super) const NODE_LABEL: &str = "kubernetes.io/hostname";
const DEVICES_PER_SLICE: usize = 128;
const TEXT_BYTES: usize = 63;

/// `shown` if it is `text` itself and short enough. Otherwise a hash keeps it apart from others.
fn fitted(text: &str, shown: &str) -> String {
    if shown == text && text.len() <= TEXT_BYTES {
        return text.to_owned();
    }
    let start = &shown[..shown.floor_char_boundary(TEXT_BYTES - 9)];
    format!("{start}-{:.8}", Fingerprint::of(text).hex())
}

/// Kubernetes allows fewer names than the director does.
fn pool_name(fabric: &FabricName) -> String {
    fitted(fabric.as_str(), fabric.as_str().replace(['.', '_'], "-").trim_end_matches('-'))
}

fn bound(name: String) -> Device {
    Device {
        name,
        binds_to_node: Some(true),
        binding_conditions: Some(vec![READY.into()]),
        binding_failure_conditions: Some(vec![FAILED.into()]),
        ..Device::default()
    }
}

fn describe(device: &rest::Device) -> Device {
    let rest::Device { fabric, chassis, switch, .. } = device;
    let text =
        |it: String| DeviceAttribute { string: Some(fitted(&it, &it)), ..Default::default() };
    let number = |it: u64| DeviceAttribute { int: it.try_into().ok(), ..Default::default() };
    let attributes = [
        ("kind", Some(text(device.kind.to_string()))),
        ("model", Some(text(device.model.clone()))),
        ("vendor", Some(text(device.vendor.clone().unwrap_or_default()))),
        ("fabric", Some(text(fabric.to_string()))),
        // These are unique only on their fabric, and a node may be on two.
        ("chassis", Some(text(format!("{fabric}/{chassis}")))),
        ("switch", Some(text(format!("{fabric}/{switch}")))),
        ("devices", Some(number(1 + device.shares_port_with.len() as u64))),
        (
            "sizeBytes",
            device.size_bytes.filter(|it| i64::try_from(it.0).is_ok()).map(|it| number(it.0)),
        ),
    ];
    let known = attributes.into_iter().filter_map(|(name, it)| Some((name.to_owned(), it?)));
    Device { attributes: Some(known.collect()), ..bound(device.id.to_string()) }
}

fn slices(pool: &ResourcePool, nodes: &[String], devices: &[Device]) -> Vec<ResourceSlice> {
    let (key, operator, values) = (NODE_LABEL.into(), "In".into(), Some(nodes.to_vec()));
    let match_expressions = Some(vec![NodeSelectorRequirement { key, operator, values }]);
    let term = NodeSelectorTerm { match_expressions, match_fields: None };
    let parts = devices.chunks(DEVICES_PER_SLICE);
    let resource_slice_count = parts.len().try_into().unwrap_or(i64::MAX);
    let slice = |(at, devices): (usize, &[Device])| ResourceSlice {
        metadata: ObjectMeta {
            name: Some(format!("{DRIVER}-{}-{at}", pool.name)),
            ..Default::default()
        },
        spec: ResourceSliceSpec {
            driver: DRIVER.into(),
            pool: ResourcePool { resource_slice_count, ..pool.clone() },
            node_selector: Some(NodeSelector { node_selector_terms: vec![term.clone()] }),
            devices: Some(devices.to_vec()),
            ..Default::default()
        },
    };
    parts.enumerate().map(slice).collect()
}

/// What one fabric offers, and to which nodes.
#[derive(Default)]
pub(super) struct Offer<'a> {
    pub(super) nodes: Vec<String>,
    pub(super) devices: Vec<&'a rest::Device>,
}

pub(super) struct Publisher {
    api: Api<ResourceSlice>,
    /// What the cluster has, by name. `None` when it must be read again.
    known: Option<BTreeMap<String, ResourceSliceSpec>>,
}

impl Publisher {
    /// With its gate off, the API server drops binding conditions without a word, and pods would
    /// start with nothing attached.
    pub(super) async fn open(cluster: kube::Client) -> Result<Self> {
        let publisher = Self { api: Api::all(cluster), known: None };
        let pool = ResourcePool { name: "gate.check".into(), ..Default::default() };
        for probe in slices(&pool, &["none".into()], &[bound("none".into())]) {
            publisher.write(&probe, PatchParams::apply(DRIVER).dry_run()).await?;
        }
        Ok(publisher)
    }

    async fn write(&self, slice: &ResourceSlice, how: PatchParams) -> Result<()> {
        let stored = self.api.patch(&slice.name_any(), &how.force(), &Patch::Apply(slice)).await;
        let stored = stored.context("cannot write a ResourceSlice of resource.k8s.io/v1")?;
        ensure!(
            stored.spec.devices.iter().flatten().all(|it| it.binding_conditions.is_some()),
            GateOff
        );
        Ok(())
    }

    /// Has the next round notice what others have changed or deleted.
    pub(super) fn forget(&mut self) {
        self.known = None;
    }

    pub(super) async fn publish(
        &mut self,
        offers: &BTreeMap<&FabricName, Offer<'_>>,
    ) -> Result<()> {
        let mut old = match self.known.take() {
            Some(known) => known,
            None => {
                let ours = ListParams::default().fields(&format!("spec.driver={DRIVER}"));
                let listed = self.api.list(&ours).await.context("cannot list ResourceSlices")?;
                listed.into_iter().map(|it| (it.name_any(), it.spec)).collect()
            }
        };
        let mut new = BTreeMap::new();
        for (fabric, offer) in offers.iter().filter(|(_, offer)| !offer.nodes.is_empty()) {
            let name = pool_name(fabric);
            let generations =
                old.values().filter(|it| it.pool.name == name).map(|it| it.pool.generation);
            let generation = generations.max().unwrap_or(0);
            let pool = ResourcePool { name, generation, resource_slice_count: 0 };
            let devices = Vec::from_iter(offer.devices.iter().copied().map(describe));
            let mut all = slices(&pool, &offer.nodes, &devices);
            // The scheduler uses a pool only when all its slices are of one generation.
            if all.iter().any(|it| old.get(&it.name_any()) != Some(&it.spec)) {
                for slice in &mut all {
                    slice.spec.pool.generation += 1;
                    self.write(slice, PatchParams::apply(DRIVER)).await?;
                }
            }
            new.extend(all.into_iter().map(|it| (it.name_any(), it.spec)));
        }
        old.retain(|name, _| !new.contains_key(name));
        for name in old.keys() {
            let deleted = self.api.delete(name, &Default::default()).await;
            deleted.with_context(|| format!("cannot delete the ResourceSlice {name}"))?;
        }
        self.known = Some(new);
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the API server drops binding conditions, so pods would start without their devices; turn on \
     the feature gate DRADeviceBindingConditions there and in the scheduler"
)]
pub(super) struct GateOff;

#[test]
fn names_that_kubernetes_would_refuse_stay_distinct() {
    let long = "a".repeat(100);
    let names = ["rack-1", "rack_1", "rack.1", "rack-1-", &long, &format!("{long}b")];
    let pools = names.map(|it| pool_name(&it.parse().unwrap()));
    assert_eq!(pools[0], "rack-1");
    assert_eq!(std::collections::BTreeSet::from_iter(&pools).len(), names.len());
    assert!(
        pools.iter().all(|it| it.len() <= 63 && !it.contains(['_', '.']) && !it.ends_with('-'))
    );
    assert!(fitted(&"é".repeat(40), &"é".repeat(40)).len() <= 63);
}
