//! The clock and the queue, which are the same for every side, and what is counted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::Serialize;

use super::trace::Job;

/// How many equal periods the trace is cut into, for a plot.
const PERIODS: u64 = 120;

/// Some GPUs, and a way to choose among them.
pub(super) trait Side {
    /// Returns whether the job is split, or nothing if it does not fit now.
    fn start(&mut self, number: usize, job: &Job, now: u64) -> Option<bool>;

    fn end(&mut self, number: usize);
}

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub started: usize,
    /// Where jobs may wait, these could never fit.
    pub refused: usize,
    /// How many found no room at first.
    pub queued: usize,
    /// Of those that started, from submission to running. That includes composing.
    pub mean_wait_seconds: f64,
    pub p95_wait_seconds: u64,
    /// The share of all the GPUs' time in which jobs ran on them.
    pub usage: f64,
    /// Those that started with two or more GPUs.
    pub multi_gpu: usize,
    /// Those among them with one host's GPUs under several switches, or on more servers than they
    /// need.
    pub split: usize,
    /// By the most GPUs that such a job has, in powers of two.
    pub by_size: BTreeMap<u32, BySize>,
    /// The mean number of GPUs in use, in each of 120 equal periods.
    pub gpus_in_use: Vec<f64>,
}

#[derive(Debug, Default, Serialize)]
pub struct BySize {
    pub jobs: usize,
    pub refused: usize,
    pub mean_wait_seconds: f64,
}

#[derive(Clone, Copy)]
struct Start {
    at: u64,
    is_split: bool,
}

struct Queue<'a> {
    jobs: &'a [Job],
    side: &'a mut dyn Side,
    overhead: u64,
    starts: Vec<Option<Start>>,
    ends: BTreeSet<(u64, usize)>,
    /// By size, each the oldest first. If one does not fit, the others of its size do not.
    waiting: BTreeMap<u32, VecDeque<usize>>,
}

impl Queue<'_> {
    fn try_start(&mut self, number: usize, now: u64) -> bool {
        let job = &self.jobs[number];
        let Some(is_split) = self.side.start(number, job, now) else { return false };
        self.starts[number] = Some(Start { at: now, is_split });
        self.ends.insert((now + self.overhead + job.seconds, number))
    }

    /// Ends jobs in order. At each end the oldest waiting job that fits starts, until none does.
    fn run_until(&mut self, time: u64) {
        while let Some(&(now, _)) = self.ends.first().filter(|(end, _)| *end <= time) {
            for (_, number) in self.ends.extract_if(..=(now, usize::MAX), |_| true) {
                self.side.end(number);
            }
            let mut heads: BTreeSet<_> =
                self.waiting.values().filter_map(|it| it.front().copied()).collect();
            while let Some(number) = heads.pop_first() {
                if self.try_start(number, now) {
                    let line = self.waiting.entry(self.jobs[number].gpus).or_default();
                    line.pop_front();
                    heads.extend(line.front());
                }
            }
        }
    }
}

/// `overhead` is how long each job holds its GPUs without running.
pub(super) fn run(
    jobs: &[Job],
    side: &mut dyn Side,
    extent: (u32, u64),
    may_wait: bool,
    overhead: u64,
) -> Outcome {
    let (starts, ends, waiting) = (vec![None; jobs.len()], BTreeSet::new(), BTreeMap::new());
    let mut queue = Queue { jobs, side, overhead, starts, ends, waiting };
    for (number, job) in jobs.iter().enumerate() {
        queue.run_until(job.submitted);
        let is_first = queue.waiting.get(&job.gpus).is_none_or(VecDeque::is_empty);
        if !(is_first && queue.try_start(number, job.submitted)) && may_wait {
            queue.waiting.entry(job.gpus).or_default().push_back(number);
        }
    }
    queue.run_until(u64::MAX);
    count(jobs, &queue.starts, extent, overhead)
}

fn count(
    jobs: &[Job],
    starts: &[Option<Start>],
    (gpus, seconds): (u32, u64),
    overhead: u64,
) -> Outcome {
    let (mut outcome, mut waits) = (Outcome::default(), Vec::new());
    let period = seconds as f64 / PERIODS as f64;
    outcome.gpus_in_use = (0..PERIODS).map(|_| 0.0).collect();
    for (job, start) in jobs.iter().zip(starts) {
        let size = outcome.by_size.entry(job.gpus.next_power_of_two()).or_default();
        size.jobs += 1;
        let Some(Start { at, is_split }) = *start else {
            size.refused += 1;
            continue;
        };
        let (begin, wait) = (at + overhead, at + overhead - job.submitted);
        size.mean_wait_seconds +=
            (wait as f64 - size.mean_wait_seconds) / (size.jobs - size.refused) as f64;
        waits.push(wait);
        outcome.queued += usize::from(at > job.submitted);
        outcome.multi_gpu += usize::from(job.gpus > 1);
        outcome.split += usize::from(is_split);
        for (mean, number) in outcome.gpus_in_use.iter_mut().zip(0..) {
            let from = (f64::from(number) * period).max(begin as f64);
            let to = (f64::from(number + 1) * period).min((begin + job.seconds) as f64);
            *mean += f64::from(job.gpus) * (to - from).max(0.0) / period;
        }
    }
    waits.sort_unstable();
    Outcome {
        started: waits.len(),
        refused: jobs.len() - waits.len(),
        mean_wait_seconds: waits.iter().fold(0.0, |sum, it| sum + *it as f64)
            / waits.len().max(1) as f64,
        p95_wait_seconds: waits.get(waits.len() * 95 / 100).copied().unwrap_or(0),
        usage: outcome.gpus_in_use.iter().sum::<f64>() / PERIODS as f64 / f64::from(gpus),
        ..outcome
    }
}
