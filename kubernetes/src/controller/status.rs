//! The conditions on a claim's devices, which the scheduler waits for before it binds the pod.

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::resource::v1::{AllocatedDeviceStatus, ResourceClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Resource, ResourceExt};
use laneyard_api::rest::{Composition, CompositionState};
use serde_json::json;

use crate::DRIVER;
use crate::order::Order;

pub(super) const READY: &str = "FabricDeviceReady";
pub(super) const FAILED: &str = "FabricDeviceFailed";
/// The most that an event can say.
const MESSAGE_BYTES: usize = 1024;

pub(super) enum Standing {
    Composing(String),
    Ready(String),
    /// It has been ready, so a pod may be running on it.
    Degraded(String),
    /// The scheduler is to choose again.
    Failed(String),
}

impl Standing {
    pub(super) fn of(it: &Composition) -> Self {
        let mut waits = it.claims.iter().filter_map(|claim| {
            Some(format!("{} waits for {}", claim.device, claim.waiting_for.as_ref()?))
        });
        let detail = waits.next().unwrap_or_else(|| format!("{} is {}", it.name, it.state));
        match (&it.last_error, it.ready_revision) {
            _ if it.state.is(CompositionState::Ready) => Self::Ready(detail),
            (_, Some(_)) => Self::Degraded(detail),
            (Some(problem), None) => Self::Failed(problem.to_string()),
            (None, None) => Self::Composing(detail),
        }
    }

    fn condition(&self) -> Condition {
        let (kind, status, reason, message) = match self {
            Self::Composing(it) => (READY, "False", "Composing", it),
            Self::Ready(it) => (READY, "True", "Composed", it),
            Self::Degraded(it) => (READY, "False", "Degraded", it),
            Self::Failed(it) => (FAILED, "True", "ComposeFailed", it),
        };
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message[..message.floor_char_boundary(MESSAGE_BYTES)].into(),
            last_transition_time: Time(Timestamp::now()),
            observed_generation: None,
        }
    }
}

/// All of a claim's devices are composed together, and so have the same.
fn shown<'a>(order: &Order<'a>) -> Option<&'a Condition> {
    let devices = order.claim.status.as_ref()?.devices.as_ref()?;
    devices.iter().find(|it| it.driver == DRIVER)?.conditions.as_ref()?.first()
}

/// That is final, until the scheduler has taken the allocation back.
pub(super) fn has_failed(order: &Order) -> bool {
    shown(order).is_some_and(|it| it.type_ == FAILED)
}

pub(super) async fn report(cluster: &kube::Client, order: &Order<'_>, now: Standing) -> Result<()> {
    let (claim, mut condition) = (order.claim, now.condition());
    let same =
        shown(order).filter(|it| (&it.type_, &it.status) == (&condition.type_, &condition.status));
    if let Some(old) = same {
        condition.last_transition_time = old.last_transition_time.clone();
        if *old == condition {
            return Ok(());
        }
    }
    let devices = order.picks.iter().map(|(_, pick)| AllocatedDeviceStatus {
        driver: DRIVER.into(),
        pool: pick.pool.clone(),
        device: pick.device.clone(),
        conditions: Some(vec![condition.clone()]),
        ..Default::default()
    });
    // Applying keeps other drivers' entries. The version keeps ours off a later allocation.
    let patch = Patch::Apply(json!({
        "apiVersion": ResourceClaim::api_version(&()),
        "kind": ResourceClaim::kind(&()),
        "metadata": {"resourceVersion": claim.resource_version()},
        "status": {"devices": Vec::from_iter(devices)},
    }));
    let (namespace, name) = (claim.namespace().unwrap_or_default(), claim.name_any());
    let claims = Api::<ResourceClaim>::namespaced(cluster.clone(), &namespace);
    match claims.patch_status(&name, &PatchParams::apply(DRIVER).force(), &patch).await {
        // The watch is about to bring the change.
        Err(kube::Error::Api(it)) if it.is_conflict() || it.is_not_found() => return Ok(()),
        patched => patched.with_context(|| format!("cannot update {namespace}/{name}"))?,
    };
    if same.is_none() {
        tracing::info!("{namespace}/{name}: {}: {}", condition.reason, condition.message);
    }
    if matches!(now, Standing::Failed(_) | Standing::Degraded(_)) && same.is_none() {
        warn_pods(cluster, claim, condition).await.context("cannot record an event")?;
    }
    Ok(())
}

/// A failure is cleared from the claim within seconds, so it is told where users look.
async fn warn_pods(
    cluster: &kube::Client,
    claim: &ResourceClaim,
    it: Condition,
) -> kube::Result<()> {
    let recorder = Recorder::new(cluster.clone(), DRIVER.into());
    let (reason, note, action) = (it.reason, Some(it.message), "Compose".into());
    let event = Event { type_: EventType::Warning, reason, note, action, secondary: None };
    let users = claim.status.iter().flat_map(|it| &it.reserved_for).flatten();
    for pod in users.filter(|it| it.resource == "pods") {
        let pod = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: claim.namespace(),
            name: Some(pod.name.clone()),
            uid: Some(pod.uid.clone()),
            ..Default::default()
        };
        recorder.publish(&event, &pod).await?;
    }
    Ok(())
}
