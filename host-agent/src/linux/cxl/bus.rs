//! Reading the `cxl` and `dax` buses. Nothing here writes.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use laneyard_api::Span;

use crate::linux::sysfs::{link_name, names, text};

/// A device on one of those buses, by its real folder, which lies inside its parent's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Object(pub(super) PathBuf);

impl Object {
    pub(super) fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(super) fn file(&self, attribute: &str) -> PathBuf {
        self.0.join(attribute)
    }

    pub(super) fn parent(&self) -> Self {
        Self(self.0.parent().unwrap_or(&self.0).to_owned())
    }

    /// None if it is empty.
    pub(super) fn text(&self, attribute: &str) -> Result<Option<String>, String> {
        let file = self.file(attribute);
        let text = fs::read_to_string(&file)
            .map_err(|error| format!("{} cannot be read: {error}", file.display()))?;
        Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    pub(super) fn number(&self, attribute: &str) -> Result<u64, String> {
        let text = self.text(attribute)?.unwrap_or_default();
        let number =
            text.strip_prefix("0x").map_or_else(|| text.parse(), |it| u64::from_str_radix(it, 16));
        number.map_err(|_| format!("{} is not a number", self.file(attribute).display()))
    }

    /// The host's addresses that it covers. Decoders call their first `start`, the rest `resource`.
    pub(super) fn addresses(&self, first: &str) -> Result<Span, String> {
        Ok(match self.number("size")? {
            0 => Span { offset: 0, size: 0 },
            size => Span { offset: self.number(first)?, size },
        })
    }

    pub(super) fn driver(&self) -> Option<String> {
        link_name(self.file("driver"))
    }

    /// Names are used again, but sysfs gives each new device a new inode.
    pub(super) fn arrival(&self) -> u64 {
        self.0.metadata().map_or(0, |found| found.ino())
    }

    /// Whether the device that a link of this one leads to is `other`, or has it somewhere below.
    pub(super) fn leads_to(&self, link: &str, other: &Path) -> bool {
        fs::canonicalize(self.file(link)).is_ok_and(|target| other.starts_with(target))
    }
}

/// What a bus listed at one moment.
pub(super) struct Bus(Vec<Object>);

impl Bus {
    /// A kernel without the bus has nothing on it. Any other failure would pass for that.
    pub(super) fn read(root: &Path, name: &str) -> Result<Self, String> {
        let folder = root.join("sys/bus").join(name).join("devices");
        let links = match fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            links => links.map_err(|why| format!("{} cannot be read: {why}", folder.display()))?,
        };
        let found = links.iter().filter_map(|link| fs::canonicalize(link.path()).ok());
        let mut found: Vec<_> = found.map(Object).collect();
        // So that `decoder1.10` comes after `decoder1.9`.
        found.sort_by_cached_key(|it| (it.name().len(), it.name()));
        Ok(Self(found))
    }

    /// Those named `kind` and a number.
    pub(super) fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Object> {
        self.0.iter().filter(move |it| {
            it.name().strip_prefix(kind).is_some_and(|it| it.starts_with(char::is_numeric))
        })
    }

    pub(super) fn children(&self, parent: &Object, kind: &str) -> Vec<Object> {
        self.all(kind).filter(|it| it.parent() == *parent).cloned().collect()
    }

    pub(super) fn named(&self, name: &str) -> Result<Object, String> {
        let found = self.0.iter().find(|it| it.name() == name);
        found.cloned().ok_or_else(|| format!("{name} has gone"))
    }

    /// The ports that stand for host bridges.
    pub(super) fn bridges(&self) -> impl Iterator<Item = Object> {
        self.all("root").flat_map(|root| self.children(root, "port"))
    }

    /// The port that holds a memory device's decoders.
    pub(super) fn endpoint_of(&self, memdev: &Object) -> Option<&Object> {
        self.all("endpoint").find(|it| it.leads_to("uport", &memdev.0))
    }

    /// The addresses that firmware has set aside for volatile memory, the lowest first.
    pub(super) fn windows(&self) -> Result<Vec<Window>, String> {
        let mut windows = Vec::new();
        for decoder in self.all("root").flat_map(|root| self.children(root, "decoder")) {
            if decoder.number("cap_ram")? == 1 && decoder.number("cap_type3")? == 1 {
                let targets = decoder.text("target_list")?.unwrap_or_default();
                let bridge = |id| fs::canonicalize(decoder.parent().file(&format!("dport{id}")));
                if let Ok(bridges) = targets.split(',').map(bridge).collect() {
                    windows.push(Window {
                        addresses: decoder.addresses("start")?,
                        bridges,
                        decoder,
                    });
                }
            }
        }
        windows.sort_by_key(|window| window.addresses);
        Ok(windows)
    }
}

pub(super) struct Window {
    pub(super) decoder: Object,
    pub(super) addresses: Span,
    /// The folders of the host bridges that it is striped over, in order.
    pub(super) bridges: Vec<PathBuf>,
}

impl Window {
    pub(super) fn overlaps(&self, stretches: &[Span]) -> bool {
        stretches.iter().any(|it| it.overlaps(self.addresses))
    }
}

/// The names of a region's endpoint decoders, in the order of its stripes and without the gaps.
pub(super) fn targets(region: &Object) -> Result<Vec<String>, String> {
    let target = |at| region.text(&format!("target{at}")).transpose();
    (0..region.number("interleave_ways")?).filter_map(target).collect()
}

/// The RAM that firmware gave the kernel. What a driver has added since has a longer name.
pub(super) fn firmware_ram(root: &Path) -> Vec<Span> {
    let table = text(root.join("proc/iomem")).unwrap_or_default();
    let range = |line: &str| {
        let (first, last) = line.trim().strip_suffix(" : System RAM")?.split_once('-')?;
        let [first, last] = [first, last].map(|it| u64::from_str_radix(it, 16).ok());
        // Anyone but root reads zeros.
        Some(Span::between(first?, last.filter(|it| *it > 0)?.saturating_add(1)))
    };
    table.lines().filter_map(range).collect()
}

pub(super) fn has_driver(root: &Path, bus: &str, driver: &str) -> bool {
    names(root.join("sys/bus").join(bus).join("drivers")).iter().any(|it| it == driver)
}
