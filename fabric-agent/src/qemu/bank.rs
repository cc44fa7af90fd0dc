//! A memory device, and the one sparse file that holds its contents.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

use laneyard_api::{ByteSize, Endpoint, Kind, MemoryFacts, Partitioning, PciId, Span};
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;

const TYPE_3: PciId = PciId { vendor: 0x8086, device: 0x0d93 };
/// As many as a CXL device can have logical devices, though QEMU sets no limit.
const SHARERS: u32 = 16;
const READ_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Bank {
    size: ByteSize,
    pub(super) serial: Option<u64>,
    facts: MemoryFacts,
}

pub(super) struct BankFields {
    pub(super) size: Option<ByteSize>,
    pub(super) partitioning: Option<Partitioning>,
    pub(super) chunk: Option<ByteSize>,
    pub(super) sanitize: Option<bool>,
    pub(super) serial: Option<String>,
}

impl Bank {
    pub(super) fn check(fields: BankFields) -> Result<Self, String> {
        let size = fields.size.ok_or("memory needs a `size`")?;
        let partitioning = fields.partitioning.unwrap_or(Partitioning::Logical);
        if partitioning == Partitioning::Dynamic {
            return Err("`partitioning` must be logical or whole; Linux takes no extents".into());
        }
        let usual = MemoryFacts::new(partitioning, size);
        let facts = MemoryFacts {
            chunk: fields.chunk.unwrap_or(usual.chunk),
            max_sharers: SHARERS,
            enforces_read_only: true,
            can_sanitize: fields.sanitize != Some(false),
            ..usual
        };
        facts.check(size).map_err(|why| format!("a memory device {why}"))?;
        let number = |text: String| {
            let text = text.trim().to_ascii_lowercase();
            let hex = text.strip_prefix("0x");
            let serial = hex.map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
            // QEMU takes all ones for no serial, and Linux shows none as 0.
            (serial.ok().filter(|serial| (1..u64::MAX).contains(serial)))
                .ok_or("memory's `serial` must be a 64-bit number from 1, such as 0x1a2b")
        };
        Ok(Self { size, serial: fields.serial.map(number).transpose()?, facts })
    }

    pub(super) fn endpoint(&self, file: &Path) -> Endpoint {
        let epoch = self.power_up(file);
        let (power_epoch, fault) = (epoch.clone().ok(), epoch.err());
        Endpoint {
            pci_id: TYPE_3,
            class: 0x05_02_10,
            serial: self.serial.map(|serial| format!("{serial:#x}")),
            kind: Some(Kind::Memory),
            model: None,
            size_bytes: Some(self.size),
            bars: Vec::new(),
            power_watts: None,
            is_blank: false,
            memory: Some(MemoryFacts { power_epoch, fault, ..self.facts.clone() }.into()),
        }
    }

    /// Makes the file if there is none, as a device comes back empty from a power cut. Returns a
    /// number that no other file in its place would have.
    pub(super) fn power_up(&self, file: &Path) -> Result<u64, String> {
        let found = match file.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => self.create(file),
            found => found,
        };
        let found =
            found.map_err(|why| format!("its file in `memory_dir` cannot be had: {why}"))?;
        if found.len() != self.size.0 {
            return Err(format!(
                "its file in `memory_dir` has {}, not {}; delete that to start afresh",
                ByteSize(found.len()),
                self.size
            ));
        }
        // File systems soon use an inode number again.
        let born = found.created().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        Ok(found.ino() ^ born.and_then(|it| it.as_micros().try_into().ok()).unwrap_or(0_u64))
    }

    fn create(&self, file: &Path) -> io::Result<fs::Metadata> {
        let draft = file.with_extension(format!("{:08x}", fastrand::u32(..)));
        let made = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        // QEMU may run as another user of the folder's group.
        let linked = (made.set_permissions(Permissions::from_mode(0o660)))
            .and_then(|()| made.set_len(self.size.0))
            .and_then(|()| fs::hard_link(&draft, file));
        fs::remove_file(draft)?;
        linked.and_then(|()| file.metadata())
    }

    pub(super) fn holds(&self, span: Span) -> bool {
        span.size > 0 && span.end() <= self.size.0
    }

    pub(super) fn can_sanitize(&self) -> bool {
        self.facts.can_sanitize
    }
}

/// Punches a hole, and checks that nothing but zeros is left there.
pub(super) fn clear(file: &Path, span: Span) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(file)?;
    fallocate(
        &file,
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
        span.offset,
        span.size,
    )?;
    file.sync_data()?;
    check_clear(&file, span)
}

/// Only what the file system still calls data is read, so terabytes take no time.
pub(super) fn check_clear(file: &File, span: Span) -> io::Result<()> {
    let (mut at, mut buffer) = (span.offset, vec![0; READ_BYTES]);
    loop {
        at = match seek(file, SeekFrom::Data(at)) {
            Ok(data) if data < span.end() => data,
            Ok(_) | Err(Errno::NXIO) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let length = usize::try_from(span.end() - at).map_or(READ_BYTES, |it| it.min(READ_BYTES));
        file.read_exact_at(&mut buffer[..length], at)?;
        if buffer[..length].iter().any(|byte| *byte != 0) {
            return Err(io::Error::other(format!("there is still data near {at:#x}")));
        }
        at += length as u64;
    }
}
