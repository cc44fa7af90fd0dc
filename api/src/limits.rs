//! The limit on each input. `docs/reference.md` lists them for users.

use std::time::Duration;

/// A request body, or a composition, rack or configuration file.
pub const DOCUMENT_BYTES: usize = 1 << 20;
/// Lists and maps inside one another.
pub const DOCUMENT_DEPTH: usize = 16;
/// Values in a document, once its aliases are expanded.
pub const DOCUMENT_NODES: usize = 100_000;
/// One message between the director and an agent.
pub const AGENT_MESSAGE_BYTES: usize = 8 << 20;
/// A probe's recording.
pub const RECORDING_BYTES: usize = 64 << 20;

pub const NAME_BYTES: usize = 128;
/// A model, serial, UUID, reason or label value.
pub const TEXT_BYTES: usize = 256;
pub const LABELS: usize = 64;
pub const DEVICE_REQUESTS: usize = 64;
pub const STORAGE_REQUESTS: usize = 16;
pub const DRIVES_PER_MOUNT: u32 = 64;
pub const SOURCES_PER_TENANT: usize = 256;
/// A source's.
pub const ADDRESS_BYTES: usize = 1024;
pub const SECRET_BYTES: usize = 8192;
/// A folder in a bucket or a mount.
pub const PREFIX_BYTES: usize = 512;
pub const CHECKPOINTS_KEPT: u32 = 10_000;
/// The files and folders in one host's part of a checkpoint.
pub const CHECKPOINT_FILES: usize = 100_000;
/// How long a release may wait for checkpoints to be sent.
pub const SENDING_TIME: Duration = Duration::from_secs(30 * 24 * 3600);
pub const MEMORY_REQUESTS: usize = 16;
/// One entry, region or memory device.
pub const MEMORY_BYTES: u64 = 1 << 50;
/// The most devices that CXL can stripe over.
pub const INTERLEAVE: u32 = 16;
/// The ranges of chunks that one host has, in all its compositions.
pub const PIECES_PER_HOST: usize = 256;
/// The failed ranges that one memory device lists.
pub const POISONED_SPANS: usize = 4096;
/// How many a composition shows. All are judged.
pub const PATHS: usize = 4096;
pub const DEVICES_PER_HOST: u32 = 256;
pub const HOSTS_PER_COMPOSITION: u32 = 1024;
pub const DEVICES_PER_FABRIC: usize = 16_384;

/// A device's draw or a chassis's budget.
pub const WATTS: u32 = 1_000_000;

/// What one report on a machine judges: GPUs, and each of drives, NICs and mounts.
pub const REPORT_GPUS: usize = 64;
pub const REPORT_PEERS: usize = 256;
/// The scratch file of a measurement.
pub const PROBE_BYTES: u64 = 64 << 30;

pub const PAGE_ITEMS: u32 = 1000;
pub const WAIT: Duration = Duration::from_secs(3600);
pub const ENROLMENT_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
/// A browser's session.
pub const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
pub const SESSIONS_PER_TOKEN: usize = 32;
/// How many a summary lists. All are counted.
pub const CONCERNS: usize = 100;
/// How many events one request searches before it hands back a cursor.
pub const SEARCHED_EVENTS: usize = 50_000;

pub const QUOTA_ENTRIES: usize = 64;
/// Hosts, or reserved devices.
pub const OWNED_BY_TENANT: usize = 16_384;
/// A lease, a grace period or a token's life: five years.
pub const LEASE: Duration = Duration::from_secs(5 * 365 * 24 * 3600);
pub const QUEUED: usize = 1024;
pub const QUEUED_PER_TENANT: usize = 256;
/// How long a request may wait in the queue.
pub const QUEUE_TIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// How far back usage is kept.
pub const USAGE_DAYS: usize = 800;

/// A job trace, for a replay.
pub const TRACE_BYTES: usize = 256 << 20;
pub const TRACE_JOBS: usize = 2_000_000;
