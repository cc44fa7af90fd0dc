//! The rules about a GPU and its driver.

use laneyard_api::machine::{Fact, Function, Machine, NvidiaDriver};
use laneyard_api::{Address, ByteSize, FindingCode as Code};

use super::data::{CONSUMER_WORDS, ERAS, Era, GEFORCE, PROFESSIONAL, PROFESSIONAL_WORDS};
use super::note::Note;
use crate::system::software::NVIDIA_VERSION;
use crate::tree::{AMD, NVIDIA, is_gpu, vendor};

/// What a GPU has without resizable BARs.
const SMALL_BAR: ByteSize = ByteSize(256 << 20);
pub(super) const ENLARGE_BAR: &str = "turn on Resizable BAR and Above 4G Decoding in the firmware; \
    a workstation card may also need its display mode turned off";

/// Whether the `nvidia` module, and those that depend on it, have a GPU to load for.
pub(super) fn can_load_nvidia(machine: &Machine) -> bool {
    machine.functions.values().any(|function| {
        let is_held =
            function.driver.present().is_some_and(|it| it == "pci-stub" || it == "vfio-pci");
        is_gpu(function) && vendor(function) == Some(NVIDIA) && !function.is_planned && !is_held
    })
}

/// A module that is missing blocks a route only where it could have loaded.
pub(super) fn not_loaded(machine: &Machine, code: Code, module: &str, fix: &str) -> Note {
    if machine.nvidia.present().is_some() || can_load_nvidia(machine) {
        return Note::problem(code, format!("the {module} module is not loaded")).fix(fix);
    }
    Note::unknown(code, format!("the {module} module cannot load until there is an NVIDIA GPU"))
        .fix("have it installed, so that it loads when one arrives")
}

pub(super) fn nvidia_driver<'a>(
    machine: &'a Machine,
    notes: &mut Vec<Note>,
) -> Option<&'a NvidiaDriver> {
    let note = match &machine.nvidia {
        Fact::Present(driver) => return Some(driver),
        Fact::Absent => not_loaded(
            machine,
            Code::GpuDriver,
            "nvidia",
            "install and load NVIDIA's open kernel driver",
        ),
        Fact::Unknown => Note::unread(Code::GpuDriver, "the NVIDIA driver's version"),
    };
    notes.push(note.read_from(NVIDIA_VERSION));
    None
}

/// Rule G2.
pub(super) fn check_open(driver: &NvidiaDriver) -> Option<Note> {
    let note = match driver.is_open {
        Some(true) => return None,
        Some(false) => Note::problem(Code::GpuDriver, "the NVIDIA driver is the proprietary one")
            .fix_and_reboot("install NVIDIA's open kernel driver"),
        None => Note::unread(Code::GpuDriver, "whether the NVIDIA driver is the open one"),
    };
    Some(note.read_from(NVIDIA_VERSION))
}

/// What people call a function, if anything.
pub(crate) fn model(function: &Function) -> Option<&str> {
    let listed = function.id.and_then(|id| {
        let professional = PROFESSIONAL.iter().find(|it| id.vendor == NVIDIA && it.0 == id.device);
        professional.map(|it| it.1).or_else(|| crate::catalogue::model_name(id))
    });
    listed.or(function.name.as_deref().map(crate::read::names::without_vendor))
}

/// The BAR through which peers reach a GPU's memory. NVIDIA calls it BAR1, whatever its number.
pub(crate) fn window(gpu: &Function) -> Option<ByteSize> {
    gpu.bars.as_ref()?.iter().filter(|bar| bar.prefetchable).map(|bar| bar.size).max()
}

pub(super) struct Gpu<'a> {
    pub(super) address: Address,
    pub(super) function: &'a Function,
}

impl Gpu<'_> {
    pub(super) fn is_amd(&self) -> bool {
        vendor(self.function) == Some(AMD)
    }

    pub(super) fn is_nvidia(&self) -> bool {
        vendor(self.function) == Some(NVIDIA)
    }

    fn device_id(&self) -> Option<u16> {
        self.function.id.filter(|_| self.is_nvidia()).map(|id| id.device)
    }

    pub(super) fn era(&self) -> Option<Era> {
        let id = self.device_id()?;
        ERAS.iter().find(|(ids, _)| ids.contains(&id)).map(|(_, era)| *era)
    }

    pub(super) fn memory(&self) -> Option<ByteSize> {
        let id = self.device_id()?;
        PROFESSIONAL.iter().find(|it| it.0 == id).map(|it| ByteSize(it.2 << 30))
    }

    pub(super) fn window(&self) -> Option<ByteSize> {
        window(self.function)
    }

    pub(super) fn has_small_window(&self) -> bool {
        self.window().is_some_and(|window| window <= SMALL_BAR)
    }

    fn is_professional(&self) -> Option<bool> {
        let listed =
            self.function.id.and_then(|id| pci_ids::Device::from_vid_pid(id.vendor, id.device));
        let names = [listed.map(|device| device.name()), self.function.name.as_deref()];
        let says = |words: &[&str]| {
            names.iter().flatten().any(|name| words.iter().any(|it| name.contains(it)))
        };
        if self.memory().is_some() {
            return Some(true);
        }
        if self.device_id().is_some_and(|id| GEFORCE.contains(&id)) || says(&CONSUMER_WORDS) {
            return Some(false);
        }
        (self.is_nvidia() && says(&PROFESSIONAL_WORDS)).then_some(true)
    }

    /// Rule G1.
    fn check_model(&self) -> Option<Note> {
        let id = self.function.id.map_or_else(|| "no id".to_owned(), |id| id.to_string());
        let fix = "use a data-centre or professional GPU, Pascal or newer";
        let note = match (self.is_professional(), self.era()) {
            _ if self.is_amd() => return None,
            (Some(false), _) => Note::problem(
                Code::GpuModel,
                format!("NVIDIA does not enable GPUDirect on the consumer card ({id}) at {{at}}"),
            )
            .fix(fix),
            (_, Some(Era::BeforePascal)) => Note::problem(
                Code::GpuModel,
                format!("the GPU ({id}) at {{at}} is older than Pascal"),
            )
            .fix(fix),
            (Some(true), Some(_)) => return None,
            _ => Note::unknown(
                Code::GpuModel,
                format!("the rules do not know the model ({id}) at {{at}}"),
            )
            .fix("measure it with `laneyard doctor --verify DIR`"),
        };
        Some(note.at(self.address, "device"))
    }

    /// Rule G3.
    fn check_bars(&self) -> Option<Note> {
        let function = self.function;
        let has_no_window = is_gpu(function) && function.bars.is_some() && self.window().is_none();
        let note =
            if function.has_unplaced_bar == Some(true) || has_no_window && !function.is_planned {
                Note::problem(Code::UnplacedBar, "a BAR of the GPU at {at} was given no address")
                    .fix_and_reboot(
                        "turn on Above 4G Decoding in the firmware, or boot with pci=realloc",
                    )
            } else if function.bars.is_none() && !function.is_planned {
                Note::unread(Code::UnplacedBar, "the GPU's BARs")
            } else {
                return None;
            };
        Some(note.at(self.address, "resource"))
    }

    fn check_binding(&self, machine: &Machine) -> Option<Note> {
        let wanted = if self.is_amd() { "amdgpu" } else { self.is_nvidia().then_some("nvidia")? };
        let detail = match &self.function.driver {
            Fact::Present(driver) if driver == wanted => return None,
            Fact::Present(driver) => {
                format!("the GPU at {{at}} is bound to {driver}, not {wanted}")
            }
            _ if self.function.is_planned => return None,
            // That the module is missing, or unread, has been said.
            _ if self.is_nvidia() && machine.nvidia.present().is_none() => return None,
            Fact::Absent => "no driver is bound to the GPU at {at}".to_owned(),
            Fact::Unknown => {
                return Some(
                    Note::unread(Code::GpuDriver, "the GPU's driver").at(self.address, "driver"),
                );
            }
        };
        let fix = format!("bind it to {wanted}; if that fails, the kernel's log says why");
        Some(Note::problem(Code::GpuDriver, detail).fix(fix).at(self.address, "driver"))
    }

    /// What every direct transfer needs of it.
    pub(super) fn check(&self, machine: &Machine, notes: &mut Vec<Note>) {
        notes.extend(
            [self.check_model(), self.check_bars(), self.check_binding(machine)]
                .into_iter()
                .flatten(),
        );
        if !self.is_amd() {
            nvidia_driver(machine, notes);
        }
    }

    /// Rule G4.
    pub(super) fn check_room_for_buffers(&self) -> Option<Note> {
        let window = self.window().filter(|_| self.has_small_window() && is_gpu(self.function))?;
        let detail = format!(
            "BAR1 of the GPU at {{at}} is {window}, so less than that can be registered at once"
        );
        Some(
            Note::warning(Code::SmallBar, detail)
                .fix_and_reboot(ENLARGE_BAR)
                .at(self.address, "resource"),
        )
    }
}
