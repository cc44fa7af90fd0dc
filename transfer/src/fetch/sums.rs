//! Summing many ranges of files together.
//!
//! One MD5 runs at a fraction of a drive's speed, and cannot be split. But a processor runs up to
//! sixteen in the lanes of its vectors in about the same time.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use md5_many::{Md5Many, Md5State};
use tokio::sync::oneshot;

use crate::checksum::{Sum, length};

/// What each lane reads at a time. Together they stay in the processor's cache.
const STEP_BYTES: u64 = 64 << 10;
const MOST_THREADS: usize = 4;

struct Job {
    file: Arc<File>,
    rest: Range<u64>,
    state: Md5State,
    reply: oneshot::Sender<io::Result<Sum>>,
}

/// Its threads end once it is dropped.
pub(super) struct Sums(mpsc::Sender<Job>);

impl Sums {
    pub(super) fn new() -> Self {
        let (jobs, queue) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        // The other processors are for receiving.
        let threads = thread::available_parallelism().map_or(1, |it| it.get().div_ceil(4));
        for _ in 0..threads.min(MOST_THREADS) {
            let queue = Arc::clone(&queue);
            thread::spawn(move || work(&queue));
        }
        Self(jobs)
    }

    pub(super) async fn of(&self, file: &Arc<File>, range: Range<u64>) -> io::Result<Sum> {
        let (reply, sum) = oneshot::channel();
        let job = Job { file: Arc::clone(file), rest: range, state: Md5State::new(), reply };
        // If it cannot be sent, its reply is dropped with it.
        let _ = self.0.send(job);
        sum.await.map_err(io::Error::other)?
    }
}

fn work(queue: &Mutex<mpsc::Receiver<Job>>) {
    let (engine, mut jobs) = (Md5Many::new(), Vec::new());
    let mut buffers = vec![Vec::new(); engine.lanes()];
    loop {
        if jobs.is_empty() {
            let Some(job) = queue.lock().ok().and_then(|it| it.recv().ok()) else { return };
            jobs.push(job);
        }
        // If it is locked, an idle thread is waiting for the next.
        if let Ok(queue) = queue.try_lock() {
            jobs.extend(queue.try_iter().take(engine.lanes() - jobs.len()));
        }
        jobs = step(engine, jobs, &mut buffers);
    }
}

/// Returns those that are not done.
fn step(engine: Md5Many, jobs: Vec<Job>, buffers: &mut [Vec<u8>]) -> Vec<Job> {
    let (mut going, mut inputs) = (Vec::new(), Vec::<&[u8]>::new());
    for (mut job, buffer) in jobs.into_iter().zip(buffers) {
        let next = job.rest.start..job.rest.end.min(job.rest.start + STEP_BYTES);
        buffer.resize(length(&next), 0);
        match job.file.read_exact_at(buffer, next.start) {
            Err(error) => drop(job.reply.send(Err(error))),
            Ok(()) if next.is_empty() => drop(job.reply.send(Ok(job.state.finalize()))),
            Ok(()) => {
                job.rest.start = next.end;
                going.push(job);
                inputs.push(buffer);
            }
        }
    }
    let mut states = Vec::from_iter(going.iter().map(|job| job.state));
    // The engine uses its vectors only when they are well filled, though they are quicker even for two.
    if let [first, _, ..] = inputs[..] {
        inputs.resize(engine.lanes(), first);
        states.resize(engine.lanes(), Md5State::new());
    }
    engine.update_many(&mut states, &inputs);
    going.iter_mut().zip(states).for_each(|(job, state)| job.state = state);
    going
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use futures_util::future::join_all;

    use super::*;
    use crate::checksum;

    #[tokio::test]
    async fn any_number_of_ranges_get_the_sums_that_each_would_alone() {
        let bytes = Vec::from_iter((0..20_000).flat_map(|it: u32| checksum::of(it.to_le_bytes())));
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        let (file, sums) = (Arc::new(file), Sums::new());
        for count in [1, 2, 3, 8, 17, 70] {
            let ranges = Vec::from_iter((0..count).map(|it| {
                let start = it * 37;
                start..start + [300_001, 65_536, 0, 55, 56, 64, 131_073, 199_999][it % 8]
            }));
            let asked = ranges.iter().map(|it| sums.of(&file, it.start as u64..it.end as u64));
            for (sum, range) in join_all(asked).await.into_iter().zip(&ranges) {
                assert_eq!(sum.unwrap(), checksum::of(&bytes[range.clone()]), "{range:?}");
            }
        }
        let past_the_end = sums.of(&file, 1..bytes.len() as u64 + 1).await;
        assert_eq!(past_the_end.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
