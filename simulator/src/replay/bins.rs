//! GPUs in groups, servers or switches, and simple rules for filling those. None of this is the
//! planner's code, since it is what the planner is compared with.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::run::Side;
use super::trace::Job;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    /// As few groups as the job's size allows, the last by best fit, or nothing.
    Whole,
    /// The first free GPUs.
    FirstFit,
    /// The fullest group that holds the job, or else the emptiest groups first.
    BestFit,
    /// The same, but a used group before an empty one, and then the one whose last end moves least.
    KnownEnds,
}

struct Bin {
    free: u32,
    /// Each job's GPUs here, and its end.
    jobs: BTreeMap<usize, (u32, u64)>,
}

pub(super) struct Bins {
    bins: Vec<Bin>,
    largest: u32,
    rule: Rule,
}

impl Bins {
    pub(super) fn new(sizes: &[u32], rule: Rule) -> Self {
        let bins = sizes.iter().map(|size| Bin { free: *size, jobs: BTreeMap::new() }).collect();
        Self { bins, largest: sizes.iter().copied().max().unwrap_or(1), rule }
    }
}

impl Side for Bins {
    fn start(&mut self, number: usize, job: &Job, now: u64) -> Option<bool> {
        let (end, hosts) = (now + job.seconds, job.gpus.div_ceil(self.largest) as usize);
        let mut wanted = job.gpus;
        let mut open: Vec<_> = self.bins.iter_mut().filter(|bin| bin.free > 0).collect();
        if open.iter().map(|bin| bin.free).sum::<u32>() < wanted {
            return None;
        }
        match self.rule {
            Rule::FirstFit => {}
            Rule::Whole => {
                open.sort_by_key(|bin| Reverse(bin.free));
                let (emptiest, others) = open.split_at_mut_checked(hosts - 1)?;
                let rest = wanted - emptiest.iter().map(|bin| bin.free).sum::<u32>();
                others.sort_by_key(|bin| (bin.free < rest, bin.free));
                others.first().filter(|bin| bin.free >= rest)?;
            }
            _ if open.iter().all(|bin| bin.free < wanted) => {
                open.sort_by_key(|bin| Reverse(bin.free))
            }
            Rule::BestFit => open.sort_by_key(|bin| (bin.free < wanted, bin.free)),
            Rule::KnownEnds => open.sort_by_key(|bin| {
                let last = bin.jobs.values().map(|(_, end)| *end).max();
                (bin.free < wanted, last.is_none(), last.map(|it| end.saturating_sub(it)), bin.free)
            }),
        }
        let mut used = 0;
        for bin in open {
            let taken = bin.free.min(wanted);
            if taken > 0 {
                bin.jobs.insert(number, (taken, end));
                (bin.free, wanted, used) = (bin.free - taken, wanted - taken, used + 1);
            }
        }
        Some(used > hosts)
    }

    fn end(&mut self, number: usize) {
        for bin in &mut self.bins {
            bin.free += bin.jobs.remove(&number).map_or(0, |(gpus, _)| gpus);
        }
    }
}
