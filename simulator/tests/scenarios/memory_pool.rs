//! Properties of the allocator, over the whole path from a request to the fake devices.

use std::collections::BTreeMap;

use laneyard_api::Code;
use laneyard_simulator::{Rack, Site};

use crate::racks::*;

const CHANGES: usize = 1000;

/// Judged by what the devices have lent, not by the director's records.
fn assert_apart(site: &Site) {
    for (port, module) in &site.hardware.cxl.modules {
        let mut spans: Vec<_> = module.loans.iter().map(|loan| loan.span).collect();
        spans.sort();
        assert!(spans.windows(2).all(|pair| pair[0].end() <= pair[1].offset), "{port}: {spans:?}");
    }
}

/// Returns how many grows, shrinks and releases there were.
fn churn(seed: u64, devices: &str, is_exact: bool) -> [usize; 3] {
    let (mut rng, mut site) = (fastrand::Rng::with_seed(seed), Site::new(memory_rack("", devices)));
    let (whole, mut sizes, mut counts) = (site.free(), BTreeMap::new(), [0; 3]);
    let all: u64 = site.devices().iter().filter_map(|it| Some(it.free_bytes?.0 / GIB)).sum();
    while counts.iter().sum::<usize>() < CHANGES {
        let number = rng.usize(..6);
        let (name, old) = (format!("c{number}"), sizes.get(&number).copied().unwrap_or(0));
        let size = if rng.u8(..5) == 0 { 0 } else { rng.u64(1..all / 3) };
        let keys =
            ["", ", mode: dax", ", interleave: 2"][if is_exact { number % 2 } else { number % 3 }];
        let spec = memory(&format!("h{}", number / 2 + 1), &format!("size: {size}GiB{keys}"));
        let free = all - sizes.values().sum::<u64>();
        if size == 0 {
            site.delete(&name, None);
        } else if let Err(refusal) = site.put_allowing(&name, &spec, true) {
            assert!(size > old && refusal.code.is(Code::InsufficientCapacity), "{refusal}");
            assert!(!is_exact || size - old > free, "nothing is lost to fragmentation: {refusal}");
            continue;
        }
        site.run_except(|_| false);
        assert_apart(&site);
        sizes.insert(number, size);
        match site.get(&name) {
            Some(it) => {
                let has = it.memory[0].size_bytes.0;
                assert!(it.state.to_string() == "ready" && has >= size * GIB, "{it:?}");
                assert!(!is_exact || has == size * GIB);
            }
            None => assert_eq!(size, 0),
        }
        counts[usize::from(size < old) + usize::from(size == 0 && old > 0)] +=
            usize::from(size != old);
    }
    sizes.keys().for_each(|number| site.delete(&format!("c{number}"), None));
    site.settle();
    assert_eq!((site.free(), site.hardware.cxl.loans().count()), (whole, 0));
    assert!(
        site.devices().iter().all(|it| it.memory.as_ref().is_none_or(|it| it.pieces.is_empty()))
    );
    assert!(!site.has_marks());
    counts
}

#[test]
fn a_thousand_changes_to_dynamic_capacity_never_overlap_and_lose_nothing() {
    let counts = churn(1, "{kind: memory, size: 64GiB, count: 3}", true);
    assert!(counts.iter().all(|count| *count > 100), "{counts:?}");
}

#[test]
fn nor_do_a_thousand_to_logical_devices() {
    let counts = churn(
        2,
        "{kind: memory, size: 64GiB, count: 3, partitioning: logical, max_pieces: 6}",
        false,
    );
    assert!(counts.iter().all(|count| *count > 100), "{counts:?}");
}

#[test]
fn nor_do_a_thousand_to_all_three_sorts_together() {
    let devices = "{kind: memory, size: 32GiB, count: 2, chunk: 2GiB, alignment: 4GiB},
                   {kind: memory, size: 32GiB, count: 2, partitioning: logical},
                   {kind: memory, size: 8GiB, count: 2, partitioning: whole}";
    let counts = churn(3, devices, false);
    assert!(counts.iter().all(|count| *count > 100), "{counts:?}");
}

#[test]
fn a_whole_device_costs_as_many_rows_as_one_chunk() {
    let cost = |size| {
        let mut site = Site::new(Rack::default().build().unwrap());
        let before = (site.rows_written, site.history.len(), site.model.records().count());
        assert_eq!(site.compose("a", &memory("node-1", size)), "ready: memory-1@node-1");
        let after = (site.rows_written, site.history.len(), site.model.records().count());
        (after.0 - before.0, after.1 - before.1, after.2 - before.2)
    };
    let one_chunk = cost("size: 1GiB");
    assert_eq!(cost("size: 2TiB"), one_chunk);
    assert_eq!(one_chunk.2, 3, "a composition, a bank and a piece");
}
