//! The probe's own process. It reports before each step, so that a hang or a crash has a name.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use laneyard_api::{Address, Proof, Verification};
use laneyard_cufile::{DirectFile, Error, GpuBuffer};
use nix::fcntl::OFlag;

use super::{MIB, Progress, SCRATCH_PREFIX};

const SECTOR: usize = 4096;
/// A round is read by several threads at once, timed, and then compared off the clock. It is small
/// enough to be registered in a BAR1 of 256 MiB.
const ROUND: usize = 128 << 20;
const THREADS: usize = 8;

/// Why it stopped, and what that proves.
struct Stop(Proof, String);

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(why) => Self(Proof::Unverified, format!("GDS is unverified: {why}")),
            Error::Refused(why) => Self(Proof::Failed, why),
        }
    }
}

fn unable(what: &str) -> impl Fn(io::Error) -> Stop {
    move |error| Stop(Proof::Unverified, format!("{what}: {error}"))
}

/// The body of `laneyard probe`, which only [`super::verify`] runs.
pub fn probe(scratch: &Path, bytes: u64, gpu: Option<Address>) -> io::Result<()> {
    // The file will be removed, so it must not be someone's own.
    let name = scratch.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    if !name.starts_with(SCRATCH_PREFIX) || bytes == 0 || !bytes.is_multiple_of(MIB) {
        return Err(io::Error::other("this command is internal; use `laneyard doctor --verify`"));
    }
    // Standard input closes when the parent dies, and with it the deadline.
    let orphaned = scratch.to_owned();
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = fs::remove_file(orphaned);
        nix::sys::signal::raise(nix::sys::signal::SIGKILL)
    });
    let mut probe = Probe(Verification {
        proof: Proof::Unverified.into(),
        detail: String::new(),
        bytes,
        direct_bytes_per_second: None,
        plain_bytes_per_second: None,
    });
    let direct = "with the fallback forbidden, the GPU received the bytes that were written";
    let Stop(proof, detail) =
        probe.run(scratch, gpu).err().unwrap_or(Stop(Proof::Direct, direct.to_owned()));
    probe.say(proof, &detail, true);
    Ok(())
}

struct Probe(Verification);

impl Probe {
    fn say(&self, proof: Proof, detail: &str, is_done: bool) {
        let outcome =
            Verification { proof: proof.into(), detail: detail.to_owned(), ..self.0.clone() };
        let line = serde_json::json!(Progress { outcome, is_done });
        let _ = writeln!(io::stdout(), "\n{line}");
    }

    fn run(&mut self, scratch: &Path, gpu: Option<Address>) -> Result<(), Stop> {
        let mut pattern = Pattern::new(self.0.bytes);
        self.say(Proof::Unverified, "making the scratch file", false);
        let file = (File::options().read(true).write(true).create_new(true).mode(0o600))
            .custom_flags(OFlag::O_DIRECT.bits())
            .open(scratch)
            .map_err(unable("no scratch file could be made for O_DIRECT"))?;

        self.say(Proof::Unverified, "starting CUDA", false);
        let buffer = GpuBuffer::new(gpu.map(|it| it.to_string()).as_deref(), pattern.round_bytes());
        let direct = buffer.as_ref().ok().map(|buffer| {
            self.say(Proof::Failed, "opening the file with cuFile", false);
            DirectFile::new(&file, buffer)
        });
        // cuFile may look the file up by name. From here on it has none, and goes with the process.
        fs::remove_file(scratch).map_err(unable("the scratch file could not be unlinked"))?;

        self.say(Proof::Unverified, "writing the scratch file", false);
        pattern.write(&file).map_err(unable("the scratch file could not be written"))?;
        self.say(Proof::Unverified, "reading with O_DIRECT", false);
        let plain = pattern.time("O_DIRECT", |start, round| {
            in_parallel(round, |at, part| {
                file.read_exact_at(part, start + at as u64)
                    .map_err(unable("O_DIRECT could not read"))
            })
        })?;
        self.0.plain_bytes_per_second = Some(plain);

        let (Some(direct), Ok(buffer)) = (direct, &buffer) else { return Ok(buffer.map(drop)?) };
        let direct = direct?;
        self.say(Proof::Failed, "reading into the GPU", false);
        let rate = pattern.time("cuFile", |start, round| {
            let took = in_parallel(round, |at, part| {
                Ok(direct.read(start + at as u64, at, part.len())?)
            })?;
            buffer.copy_to(round).map_err(|error| Stop(Proof::Failed, error.to_string()))?;
            Ok(took)
        })?;
        self.0.direct_bytes_per_second = Some(rate);
        Ok(())
    }
}

/// Gives each thread a part of the round, with its offset. Returns how long they took.
fn in_parallel(
    round: &mut [u8],
    read: impl Fn(usize, &mut [u8]) -> Result<(), Stop> + Sync,
) -> Result<Duration, Stop> {
    let (size, read, started) = (round.len() / THREADS, &read, Instant::now());
    std::thread::scope(|scope| {
        let parts = round.chunks_mut(size).enumerate();
        let threads: Vec<_> =
            parts.map(|(n, part)| scope.spawn(move || read(n * size, part))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a read does not panic"))
    })?;
    Ok(started.elapsed())
}

/// Random bytes, with each sector stamped with its offset so that none can pass for another.
struct Pattern {
    bytes: u64,
    noise: Vec<u8>,
    /// Room for a round that starts on a sector boundary, as `O_DIRECT` needs.
    memory: Vec<u8>,
}

impl Pattern {
    fn new(bytes: u64) -> Self {
        let mut noise = vec![0; 64 * SECTOR];
        fastrand::fill(&mut noise);
        let round = usize::try_from(bytes).map_or(ROUND, |bytes| bytes.min(ROUND));
        Self { bytes, noise, memory: vec![0; round + SECTOR] }
    }

    fn round_bytes(&self) -> usize {
        self.memory.len() - SECTOR
    }

    /// Calls `step` with each round's offset and memory, and a way to make any sector of the file.
    fn rounds<E>(
        &mut self,
        mut step: impl FnMut(u64, &mut [u8], &dyn Fn(u64, &mut [u8])) -> Result<(), E>,
    ) -> Result<(), E> {
        let (sectors, _) = self.noise.as_chunks::<SECTOR>();
        let make = |offset: u64, sector: &mut [u8]| {
            let number = usize::try_from(offset / SECTOR as u64).unwrap_or(0);
            sector.copy_from_slice(&sectors[number % sectors.len()]);
            sector[..8].copy_from_slice(&offset.to_le_bytes());
        };
        let (skip, most) = (self.memory.as_ptr().align_offset(SECTOR), self.round_bytes());
        (0..self.bytes).step_by(most).try_for_each(|start| {
            let size = usize::try_from(self.bytes - start).map_or(most, |left| left.min(most));
            step(start, &mut self.memory[skip..skip + size], &make)
        })
    }

    fn write(&mut self, file: &File) -> io::Result<()> {
        self.rounds(|start, round, make| {
            (start..)
                .step_by(SECTOR)
                .zip(round.chunks_mut(SECTOR))
                .for_each(|(at, it)| make(at, it));
            file.write_all_at(round, start)
        })?;
        file.sync_all()
    }

    /// Bytes a second, if `read` brought back what was written.
    fn time(
        &mut self,
        reader: &str,
        read: impl Fn(u64, &mut [u8]) -> Result<Duration, Stop>,
    ) -> Result<u64, Stop> {
        let (mut took, mut expected) = (Duration::ZERO, [0; SECTOR]);
        self.rounds(|start, round, make| {
            // Or what the last pass left there would hide a read that did nothing.
            round.fill(0);
            took += read(start, round)?;
            for (at, sector) in (start..).step_by(SECTOR).zip(round.chunks(SECTOR)) {
                make(at, &mut expected);
                if *sector != expected {
                    let why = format!(
                        "{reader} reported success, but brought other bytes at offset {at}"
                    );
                    return Err(Stop(Proof::Failed, why));
                }
            }
            Ok(())
        })?;
        let rate = u128::from(self.bytes) * 1_000_000_000 / took.as_nanos().max(1);
        Ok(rate.try_into().unwrap_or(u64::MAX))
    }
}
