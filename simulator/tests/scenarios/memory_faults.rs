//! Memory through crashes, force, poison and restores. Its next user never reads its last one's.

use laneyard_api::Span;
use laneyard_api::agent::{Loan, Sharing};
use laneyard_api::rest::HostSettings;
use laneyard_core::Action;
use laneyard_core::agent::fabric::MemoryCommand;
use laneyard_simulator::Site;
use laneyard_simulator::hardware::{Cxl, Flaw};
use laneyard_simulator::site::{CXL, Pending};

use crate::racks::*;

const ALL: &str = "size: 8GiB";

fn is_sanitize(pending: &Pending) -> bool {
    matches!(pending, Pending::MemoryCommand(MemoryCommand::Sanitize(..)))
}

fn admit(as_is: bool) -> Action {
    Action::Admit { device: name("memory-1"), as_is }
}

#[test]
fn whoever_restarts_at_whatever_point_of_a_release_it_ends_clean() {
    for device in [ALL, "size: 8GiB, partitioning: logical, sanitize: false"] {
        let restarts: [fn(&mut Site); 4] = [
            Site::restart_director,
            |site| site.restart_agent(CXL),
            |site| site.restart_agent(0),
            |site| site.reboot_without_ledger(0),
        ];
        for restart in restarts {
            for events in 0.. {
                let mut site = memory_site("", device);
                site.compose("a", &memory("h1", ALL));
                site.delete("a", None);
                let mut done = 0;
                while done < events && !site.queue.is_empty() {
                    let next = site.queue.remove(0);
                    site.happen(next);
                    done += 1;
                }
                restart(&mut site);
                assert_eq!((site.outcome("a"), site.free()), ("gone".into(), "8 GiB".into()));
                assert!(!site.has_marks());
                if done < events {
                    assert!(events > 20, "a release takes more than {events} events");
                    break;
                }
            }
        }
    }
}

#[test]
fn a_sanitize_whose_result_is_unknown_is_done_again() {
    let mut site = memory_site("", ALL);
    site.compose("a", &memory("h1", ALL));
    site.delete("a", None);
    site.run_except(is_sanitize);
    assert!(site.time_out_memory());
    // It ends without having cleared anything, and the agent is not told.
    site.queue.retain(|it| !is_sanitize(it));
    site.unfinished.clear();
    assert_eq!(site.outcome("a"), "gone");
    assert!(!site.has_marks());
}

#[test]
fn a_silent_host_keeps_its_memory_until_it_is_forced_and_then_it_is_sanitized() {
    let mut site = memory_site("", ALL);
    site.compose("a", &memory("h1", ALL));
    site.cut(0);
    assert_eq!(site.outcome("a"), "degraded: memory-1@h1");
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "decomposing: memory-1@h1");
    site.force("a");
    assert_eq!(site.outcome("a"), "gone");
    assert!(!site.has_marks());
}

#[test]
fn where_a_device_cannot_sanitize_the_departing_host_writes_zeros() {
    let mut site = memory_site("", "size: 8GiB, sanitize: false");
    site.compose("a", &memory("h1", ALL));
    site.delete("a", None);
    assert_eq!((site.outcome("a"), site.free()), ("gone".into(), "8 GiB".into()));
    says(site.told("device.cleaned")[0], "on h1 has been cleaned: zeros written");
    assert_eq!(site.hardware.commands, 2);
}

#[test]
fn after_force_only_a_host_without_other_tenants_zeroes_it_in_parts_that_fit() {
    let mut site = memory_site("cxl_window: 3GiB", "size: 8GiB, sanitize: false");
    site.must(Action::PutTenant {
        settings: None,
        name: name("other"),
        only_if: Default::default(),
    });
    site.compose("other/x", "hosts: [h1, h3]");
    site.compose("a", &memory("h2", ALL));
    site.set_power(1, false);
    site.must(Action::Reclaim(name("h2")));
    assert_eq!((site.outcome("a"), site.free()), ("gone".into(), "0 B".into()));
    says(site.standing("memory-1"), "h1 serves a tenant whose data this is not");

    site.delete("other/x", Some("h1"));
    site.settle();
    assert_eq!((site.free(), site.told("device.cleaned").len()), ("8 GiB".into(), 3));
    assert!(!site.has_marks());
}

#[test]
fn a_cleaning_host_does_the_zeroing_where_the_site_names_one() {
    let mut site = memory_site("", "size: 8GiB, sanitize: false");
    let settings = HostSettings { cleaning: Some(true), agentless: None };
    site.must(Action::ConfigureHost { host: name("h3"), settings });
    site.compose("a", &memory("h1", ALL));
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "gone");
    says(site.told("device.cleaned").concat(), "on h3 has been cleaned");
}

#[test]
fn memory_that_will_not_clear_is_quarantined_until_it_does() {
    for device in [ALL, "size: 8GiB, sanitize: false"] {
        let mut site = memory_site("", device);
        let port = site.device("memory-1").port;
        site.compose("a", &memory("h1", "size: 1GiB"));
        site.set_flaw(&port, Flaw::Wipe, true);
        site.delete("a", None);
        assert_eq!((site.outcome("a"), site.free()), ("gone".into(), "0 B".into()));
        says(site.standing("memory-1"), "quarantined");

        site.set_flaw(&port, Flaw::Wipe, false);
        site.must(admit(true));
        site.settle();
        assert_eq!(site.standing("memory-1"), "free");
        assert!(!site.has_marks(), "even as it is, memory is never lent uncleaned");
    }
}

#[test]
fn a_new_device_is_cleared_once_it_is_adopted_except_for_what_someone_else_has_lent() {
    let mut hardware = memory_rack("", "{kind: memory, size: 8GiB}");
    let mut layout = hardware.cxl.layout.clone();
    layout.chassis[0].slots[0].endpoints[0].is_blank = false;
    let (port, upstream) =
        (layout.chassis[0].slots[0].port.clone(), layout.adapters[1].port.clone());
    hardware.cxl = Cxl::new(layout);
    let span = Span { offset: 2 * GIB, size: GIB };
    let loan = Loan { port, span, upstream, slot: None, tag: None, access: Sharing::Private };
    let mut site = Site::unadopted(hardware);
    assert!(site.lend_behind_our_back(loan.clone()));
    site.settle();
    assert_eq!(site.hardware.commands, 0);

    site.must(Action::AdoptFabric { name: name("cxl"), erase_drives: false });
    site.settle();
    assert_eq!(site.standing("memory-1"), "foreign: someone else has lent its 1 GiB at 2 GiB");
    says(site.refusal("a", &memory("h1", ALL)), "only 7 GiB is free (1 GiB foreign)");
    site.hardware.withdraw(&loan);
    site.settle();
    assert_eq!(
        site.told("device.cleaned").last(),
        Some(&"memory-1 has sanitized its 1 GiB at 2 GiB")
    );
    assert_eq!(site.free(), "8 GiB");
}

#[test]
fn a_loan_that_is_reported_before_its_device_still_makes_its_chunks_dirty() {
    let mut site = memory_site("", ALL);
    let port = site.device("memory-1").port;
    site.hardware.set_flaw(&port, Flaw::Pull, true);
    site.settle();
    let (span, upstream) =
        (Span { offset: 2 * GIB, size: GIB }, site.hardware.cxl.layout.adapters[1].port.clone());
    let loan = Loan {
        port: port.clone(),
        span,
        upstream,
        slot: None,
        tag: None,
        access: Sharing::Private,
    };
    assert!(site.lend_behind_our_back(loan.clone()));
    site.settle();
    site.hardware.set_flaw(&port, Flaw::Pull, false);
    site.settle();
    says(site.refusal("a", &memory("h1", ALL)), "only 7 GiB is free (1 GiB foreign)");
    site.hardware.withdraw(&loan);
    site.settle();
    assert_eq!(site.told("device.cleaned"), ["memory-1 has sanitized its 1 GiB at 2 GiB"]);
}

#[test]
fn poison_takes_its_chunk_out_of_the_pool_and_names_who_has_it() {
    let mut site = memory_site("", ALL);
    let port = site.device("memory-1").port;
    site.compose("a", &memory("h1", "size: 4GiB"));
    site.compose("b", &memory("h2", "size: 1GiB"));
    site.hardware.cxl.module(&port).poisoned =
        [GIB + 64, 7 * GIB].map(|offset| Span { offset, size: 64 }).into();
    assert_eq!(
        [site.outcome("a"), site.outcome("b")],
        ["degraded: memory-1@h1", "ready: memory-1@h2"]
    );
    assert_eq!(
        site.told("memory.poisoned"),
        [
            "memory-1 has poison, so its 1 GiB at 1 GiB is out of the pool; this affects default/a on h1",
            "memory-1 has poison, so its 1 GiB at 7 GiB is out of the pool; this affects nobody"
        ]
    );
    says(site.waiting("a"), "memory-1 has poison in its 1 GiB at 1 GiB");

    // A sanitize may take it off the device's list, which does not mend it.
    site.delete("a", None);
    site.hardware.cxl.module(&port).poisoned.remove(0);
    site.settle();
    site.compose("c", &memory("h3", "size: 5GiB"));
    assert_eq!(
        site.chunks("c"),
        "memory-1 1 GiB at 0, memory-1 2 GiB at 2 GiB, memory-1 2 GiB at 5 GiB"
    );
    site.must(admit(false));
    assert_eq!(site.free(), "1 GiB");
}

#[test]
fn a_device_whose_media_fail_lends_no_more() {
    let mut site = memory_site("", "size: 8GiB, count: 2");
    site.compose("a", &memory("h1", "size: 1GiB"));
    site.set_flaw(&site.device("memory-1").port, Flaw::Broken, true);
    assert_eq!((site.outcome("a"), site.free()), ("degraded: memory-1@h1".into(), "8 GiB".into()));
    says(site.told("memory.failed")[0], "this affects default/a on h1");
    says(site.act(admit(false)).unwrap_err(), "still reports a fault");
    site.must(Action::Erase(name("memory-1")));
    assert_eq!(site.compose("b", &memory("h2", "size: 1GiB")), "ready: memory-2@h2");
}

#[test]
fn memory_comes_back_after_a_reboot() {
    let mut site = memory_site("", ALL);
    site.compose("a", "hosts: h1, memory: [{size: 2GiB}, {size: 1GiB, mode: dax}]");
    let before = site.exposures("h1").len();
    site.reboot_without_ledger(0);
    assert_eq!(site.exposures("h1"), []);
    assert_eq!(site.outcome("a"), "ready: memory-1@h1, memory-1@h1");
    assert_eq!((site.exposures("h1").len(), site.hardware.commands), (before, 2));
}

#[test]
fn after_a_restore_chunks_that_no_host_is_known_to_have_wait_for_an_administrator() {
    let mut site = memory_site("", ALL);
    site.compose("kept", &memory("h1", "size: 1GiB"));
    site.compose("gone", &memory("h2", "size: 1GiB"));
    site.put_region("idle", "size: 1GiB").unwrap();
    let backup = site.back_up();
    site.delete("gone", None);
    site.settle();
    site.compose("later", &memory("h3", "size: 2GiB"));
    site.restore(backup);
    site.settle();
    let commands = site.hardware.commands;
    for name in site.fabrics() {
        site.must(Action::AdoptFabric { name, erase_drives: false });
    }
    assert_eq!([site.outcome("kept"), site.outcome("gone")], ["ready: memory-1@h1", "degraded: "]);
    assert_eq!((site.hardware.commands, site.free()), (commands, "0 B".into()));
    says(site.refusal("b", &memory("h2", "region: idle")), "the database was restored");
    says(
        site.act(admit(false)).unwrap_err(),
        "the chunks of region idle may have gone to someone else",
    );

    site.must(Action::Erase(name("memory-1")));
    site.settle();
    assert_eq!(site.region("idle").unwrap().state.to_string(), "lost");
    assert_eq!((site.hardware.cxl.loans().count(), site.free()), (2, "4 GiB".into()));
    assert_eq!(site.compose("gone", &memory("h2", "size: 1GiB")), "ready: memory-1@h2");
}
