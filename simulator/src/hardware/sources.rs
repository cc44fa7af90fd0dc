//! A kernel's mounts of remote storage. There is no server, so every source exists and is empty.

use laneyard_api::agent::{Measured, MountItem, Mounted, SourceItem};
use laneyard_api::{HostName, SourceKind, Uuid};
use laneyard_core::agent::host::{
    Array, Content, MountStep, Point, Setback, Sight, Stack, StepResult, Work,
};
use serde::{Deserialize, Serialize};

use super::Hardware;
use super::storage::{FILE_USER, measure};

pub(super) const OUTAGE: &str = "its server does not answer (a simulated fault)";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    source: Uuid,
    is_connected: bool,
    /// While it is mounted.
    instance: Option<u64>,
    pub has_job: bool,
    measured: Option<Measured>,
}

impl Hardware {
    pub(super) fn look_at_source(
        &self,
        host: &HostName,
        item: &MountItem,
        source: &SourceItem,
    ) -> Sight {
        let condition = &self.servers[host].condition;
        let any = condition.remotes.get(&item.point);
        let ours = any.filter(|it| it.source == source.id);
        let is_connected = ours.is_some_and(|it| it.is_connected);
        let point = match ours.and_then(|it| Some((it, it.instance?))) {
            Some((remote, instance)) => Point::Mounted(Mounted {
                format: None,
                device_path: source.spec.address.clone(),
                instance,
                missing_drives: 0,
                measured: remote.measured.clone(),
                nic: None,
                lacks_pnfs: false,
            }),
            None if any != ours || condition.mounts.contains_key(&item.point) => {
                Point::Unusable(format!("something else is mounted at {}", item.point))
            }
            None => Point::Free,
        };
        let needs_connecting = source.spec.kind == SourceKind::Nvmeof && !is_connected;
        Sight::Stack(Box::new(Stack {
            array: Array::None,
            content: if needs_connecting { Content::Unconnected } else { Content::Remote },
            point,
            users: Vec::from_iter(ours.filter(|it| it.has_job).map(|_| FILE_USER.to_owned())),
            has_leftovers: false,
            is_connected,
            outage: condition.has_outage.then(|| OUTAGE.to_owned()),
            work: Work::default(),
        }))
    }

    pub(super) fn work_on_source(
        &mut self,
        host: &HostName,
        item: &MountItem,
        source: &SourceItem,
        step: MountStep,
    ) -> StepResult {
        self.counter += 1;
        let (instance, condition) = (self.counter, &mut self.server(host).condition);
        if condition.has_outage && matches!(step, MountStep::Connect | MountStep::Mount) {
            return Err(Setback::Failed(OUTAGE.to_owned()));
        }
        let new = Remote {
            source: source.id,
            is_connected: false,
            instance: None,
            has_job: false,
            measured: None,
        };
        let remote = condition.remotes.entry(item.point.clone()).or_insert(new);
        match step {
            MountStep::Connect | MountStep::Disconnect => {
                remote.is_connected = step == MountStep::Connect
            }
            MountStep::Mount => remote.instance = Some(instance),
            MountStep::Unmount if remote.has_job && !item.is_forced => {
                return Err(Setback::Failed("it is busy".to_owned()));
            }
            MountStep::Unmount => (remote.instance, remote.has_job) = (None, false),
            MountStep::Verify => remote.measured = measure(item),
            _ => {}
        }
        condition.remotes.retain(|_, it| it.is_connected || it.instance.is_some());
        Ok(None)
    }
}
