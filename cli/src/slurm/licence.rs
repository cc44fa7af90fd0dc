//! The licences by which Slurm counts the pool. A hook is told nothing else of what a job asked
//! for, so the name says it all: `fgpu.h100.pcie` is an H100 on the fabric `pcie`.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context as _, Result};
use laneyard_api::rest::Device;
use laneyard_api::{FabricName, Kind, ModelQuery};

/// Memory is counted in these.
pub(super) const GIB: u64 = 1 << 30;
/// What a job can ask for by model.
pub(super) const KINDS: [Kind; 3] = [Kind::Gpu, Kind::Nic, Kind::Fpga];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    /// The model is lower-case words, joined by underscores.
    Device(Kind, String),
    /// A drive under the job's scratch.
    Scratch,
    Memory,
    /// That part of a job's memory which is to be dax. It takes nothing more from the pool.
    Dax,
}

impl Resource {
    pub(super) fn gres(&self) -> String {
        match self {
            Self::Device(kind, _) => format!("f{kind}"),
            Self::Scratch => "fscratch".into(),
            Self::Memory => "fmem".into(),
            Self::Dax => "fdax".into(),
        }
    }

    pub(super) fn model(&self) -> Option<&str> {
        match self {
            Self::Device(_, model) => Some(model),
            _ => None,
        }
    }

    pub(super) fn is_memory(&self) -> bool {
        matches!(self, Self::Memory | Self::Dax)
    }

    pub(super) fn is_met_by(&self, kind: Kind, model: &str) -> bool {
        match self {
            Self::Device(wanted, words) => {
                let query = words.parse::<ModelQuery>();
                *wanted == kind && query.is_ok_and(|it| it.matches(None, model))
            }
            Self::Scratch => kind == Kind::Nvme,
            Self::Memory | Self::Dax => kind == Kind::Memory,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Licence {
    pub(super) resource: Resource,
    pub(super) fabric: FabricName,
}

impl Licence {
    /// `None` for any that is not ours.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (gres, rest) = name.split_once('.')?;
        let plain = [Resource::Scratch, Resource::Memory, Resource::Dax];
        let (resource, fabric) = match plain.into_iter().find(|it| it.gres() == gres) {
            Some(resource) => (resource, rest),
            None => {
                let kind = KINDS.into_iter().find(|kind| gres == format!("f{kind}"))?;
                let (model, fabric) = rest.split_once('.')?;
                (Resource::Device(kind, model.to_owned()), fabric)
            }
        };
        Some(Self { resource, fabric: fabric.parse().ok()? })
    }

    pub(super) fn covers(&self, device: &Device) -> bool {
        device.fabric == self.fabric && self.resource.is_met_by(device.kind, &device.model)
    }
}

impl fmt::Display for Licence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = self.resource.model().map(|model| format!(".{model}")).unwrap_or_default();
        write!(f, "{}{model}.{}", self.resource.gres(), self.fabric)
    }
}

pub(super) type Licences = BTreeMap<Licence, u64>;

/// Picks ours out of a list such as `matlab,fgpu.h100.pcie:4`.
pub(super) fn parse(list: &str) -> Result<Licences> {
    let mut found = Licences::new();
    for entry in list.split([',', ';']) {
        let (name, count) = entry.split_once([':', '=']).unwrap_or((entry, "1"));
        if let Some(licence) = Licence::named(name) {
            let count: u32 = count.parse().with_context(|| format!("cannot read `{entry}`"))?;
            *found.entry(licence).or_default() += u64::from(count);
        }
    }
    Ok(found)
}

pub(super) fn list(licences: &Licences) -> String {
    let entries = licences.iter().map(|(licence, count)| format!("{licence}:{count}"));
    entries.collect::<Vec<_>>().join(",")
}

#[test]
fn only_our_licences_are_read_from_a_list() {
    let all = "matlab:2,fgpu.a100_80gb.rack.1:4,fmem.cxl:512,fgpu:1,ansys@db:3,fscratch.pcie";
    assert_eq!(list(&parse(all).unwrap()), "fgpu.a100_80gb.rack.1:4,fscratch.pcie:1,fmem.cxl:512");
    assert!(parse("(null)").unwrap().is_empty());
    assert!(parse("fmem.cxl:lots").is_err());
}
