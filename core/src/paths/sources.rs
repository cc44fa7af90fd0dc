//! The path from a GPU to a source. It is judged as far as the NIC; the network is not seen.

use laneyard_api::agent::HostOutcome;
use laneyard_api::machine::{Member, MountFacts, Transport};
use laneyard_api::{
    Address, DeviceId, FindingCode, Judgement, Kind, MountPoint, Severity, SourceKind, SourceSpec,
    SourceTransport,
};
use laneyard_topology as topology;

use super::{Scene, fabric};
use crate::model::records::Mount;

/// What a host's mount table will show of it.
pub(super) fn planned(point: &str, kind: SourceKind, transport: SourceTransport) -> MountFacts {
    let file_system = match kind {
        SourceKind::Nvmeof => "xfs",
        SourceKind::Nfs => "nfs4",
        SourceKind::Lustre => "lustre",
        SourceKind::Weka => "wekafs",
        SourceKind::ThreeFs => "fuse.hf3fs",
        SourceKind::S3 => "s3",
    };
    let namespace = Member {
        name: "its namespace".to_owned(),
        transport: Some(if transport == SourceTransport::Rdma {
            Transport::Rdma
        } else {
            Transport::Tcp
        }),
        function: None,
        has_integrity: Some(false),
    };
    MountFacts {
        mount_point: point.to_owned(),
        file_system: file_system.to_owned(),
        options: vec![format!("proto={transport}")],
        members: Vec::from_iter((kind == SourceKind::Nvmeof).then_some(namespace)),
        ..MountFacts::default()
    }
}

impl Scene<'_> {
    fn nearest_nic(&self, gpu: DeviceId) -> Option<DeviceId> {
        let nics = self.addresses.keys().copied().filter(|id| id.kind == Kind::Nic);
        nics.min_by_key(|nic| fabric::class(self.model, gpu, *nic))
    }

    /// The NIC that the host says it uses, where it can tell.
    fn routed_nic(&self, mount: Option<&Mount>) -> Option<Address> {
        let HostOutcome::Mounted(found) = self.model.mount_answer(mount?)? else { return None };
        found.nic
    }

    /// The composition's NIC that a GPU reads a source through, unless that is one of the host's own.
    pub(crate) fn nic_for(&self, gpu: DeviceId, mount: Option<&Mount>) -> Option<DeviceId> {
        let Some(routed) = self.routed_nic(mount) else { return self.nearest_nic(gpu) };
        // Each port of a card is a function of its own.
        let is_it = |it: &Address| Address { function: routed.function, ..*it } == routed;
        self.addresses.iter().find(|(id, it)| id.kind == Kind::Nic && is_it(it)).map(|(id, _)| *id)
    }

    pub(crate) fn to_source(
        &self,
        gpu: DeviceId,
        point: &MountPoint,
        spec: &SourceSpec,
        mount: Option<&Mount>,
    ) -> Judgement {
        let (pooled, routed) = (self.nic_for(gpu, mount), self.routed_nic(mount));
        let mut judgement = self.judge(gpu, pooled.as_slice(), |machine, gpu, pooled| {
            let expected = planned(point.as_str(), spec.kind, spec.transport);
            let mut facts = mount.and_then(|it| self.facts_of(it)).unwrap_or(&expected).clone();
            // WEKA's mount table does not say which network it uses.
            facts
                .options
                .extend(expected.options.into_iter().filter(|_| spec.kind == SourceKind::Weka));
            let nic = routed.or(pooled.first().copied());
            if spec.kind != SourceKind::Nvmeof {
                facts.members = vec![Member::default()];
            }
            facts.members.iter_mut().for_each(|member| member.function = nic);
            topology::judge_mount(machine, gpu, &facts)
        });
        if let (None, Some(routed), Some(idle)) = (pooled, routed, self.nearest_nic(gpu)) {
            let detail = format!("{} reaches {point} through {routed}, and not {idle}", self.host);
            let fix = format!(
                "give {idle} an address on the storage network, as in the `after_attach` hook"
            );
            judgement.findings.push(FindingCode::UnusedNic.found(Severity::Warning, detail, fix));
        }
        judgement
    }
}
