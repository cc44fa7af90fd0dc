//! Writing zeros to a dax device, which can only be mapped. Touching a failed page kills the
//! process, so the work is done by a child: this same program, run as `laneyard zero`.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::path::Path;

use laneyard_api::ByteSize;
use laneyard_core::agent::host::Setback;
use vm_memory::{FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

use super::look::Layers;
use crate::linux::Host;
use crate::linux::child::{Runner, UNSTOPPABLE, unable};

/// One processor cannot keep a link busy, and the host's own work needs the rest.
const THREADS: usize = 8;
const STEP_BYTES: usize = 64 << 10;
static ZEROS: [u8; STEP_BYTES] = [0; STEP_BYTES];

/// Writes zeros over the first `bytes` of a file. Only then does it read them all back, so that
/// they come from the memory rather than a cache.
pub fn zero(file: &Path, bytes: usize) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(file)?;
    let memory =
        MmapRegion::from_file(FileOffset::new(file, 0), bytes).map_err(io::Error::other)?;
    in_steps(&memory, |_, step| {
        step.copy_from(&ZEROS);
        Ok(())
    })?;
    read_back(&memory)
}

fn read_back(memory: &MmapRegion) -> io::Result<()> {
    in_steps(memory, |at, step| {
        let mut found = [0xff; STEP_BYTES];
        let length = step.copy_to(&mut found);
        let wrong = || io::Error::other(format!("what is at {at:#x} does not read back as zeros"));
        (found[..length] == ZEROS[..length]).then_some(()).ok_or_else(wrong)
    })
}

fn in_steps(
    memory: &MmapRegion,
    work: impl Fn(usize, VolatileSlice) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(THREADS);
    let (size, work) = (memory.size(), &work);
    let share = size.div_ceil(threads).next_multiple_of(STEP_BYTES);
    let work_from = |start: usize| {
        (start..size.min(start + share)).step_by(STEP_BYTES).try_for_each(|at| {
            work(at, memory.get_slice(at, STEP_BYTES.min(size - at)).map_err(io::Error::other)?)
        })
    };
    std::thread::scope(|scope| {
        let spawn =
            |start| std::thread::Builder::new().spawn_scoped(scope, move || work_from(start));
        let workers = (0..size).step_by(share).map(spawn).collect::<io::Result<Vec<_>>>()?;
        let failed = |_| Err(io::Error::other("a thread has failed"));
        workers.into_iter().try_for_each(|worker| worker.join().unwrap_or_else(failed))
    })
}

impl Host {
    pub(super) fn write_zeros(
        &self,
        runner: &Runner,
        layers: &Layers,
        bytes: ByteSize,
    ) -> Result<String, Setback> {
        layers.check_idle(self)?;
        let dax = match &layers.daxes[..] {
            [dax] if dax.number("size") == Ok(bytes.0) && self.is_hidden(dax) => dax,
            _ => return Err(unable("it is no longer one dax device that nobody else can open")),
        };
        // Not the path that it was run by, where an upgrade may have put another version.
        let mut command = runner.command("/proc/self/exe");
        command.arg("zero").arg(self.hidden_file(dax)).arg(bytes.0.to_string());
        runner.run(&mut command, UNSTOPPABLE)?;
        Ok(format!("{bytes} of zeros written by the host, and all read back"))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn exactly_what_is_asked_is_zeroed_and_one_byte_left_over_is_found() {
        let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), 5 * STEP_BYTES + 4096);
        fs::write(&file, vec![b'x'; bytes + 1]).unwrap();
        zero(file.path(), bytes).unwrap();
        assert_eq!(fs::read(&file).unwrap(), [vec![0; bytes], vec![b'x']].concat());

        let longer = MmapRegion::from_file(FileOffset::new(file.reopen().unwrap(), 0), bytes + 1);
        let complaint = read_back(&longer.unwrap()).unwrap_err().to_string();
        assert_eq!(complaint, "what is at 0x50000 does not read back as zeros");
    }
}
