//! Backups, and what else keeps a site's identity: its agents' certificates.

use laneyard_lab::{column, eventually};
use laneyard_simulator::hardware::Deed;

use crate::rig::Rig;

#[test]
fn an_old_backup_under_live_agents_changes_nothing_and_adoption_recovers_the_rest() {
    let site = crate::site();
    let director = site.start_director();
    let rig = Rig::under(site);
    let site = &rig.site;
    site.ok("compose ended --host h1 --gpu 1");
    site.ok("backup old.db");

    site.ok("decompose ended");
    site.ok("volumes create late");
    let made = site.json("compose filler --host h1 --storage /v,volume=late,gds=off");
    rig.hosts.write_to(6);
    site.ok("decompose filler");
    site.ok("compose newer --host h2 --gpu 2");
    rig.hosts.set_job(4, true);
    let deeds = rig.hosts.deeds().len();
    let orders = rig.board.state().done.len();

    let restore = "director --data-dir director restore old.db --yes";
    assert!(site.refused(restore).contains("another director"));
    drop(director);
    // The whole folder is lost, so the authority that the agents trust must come from the backup.
    std::fs::remove_dir_all(site.path("director")).unwrap();
    site.ok(restore);
    let _director = site.start_director();
    rig.await_agents();
    assert_eq!(site.listed("compositions", "name"), ["ended"]);
    assert!(site.refused("compose early --host h1 --nvme 1").contains("frozen"));

    site.ok("fabrics adopt f --yes");
    site.ok("tenants create other");
    assert!(site.refused("compose intruder --tenant other --host h2").contains("another tenant's"));
    let recovered = site.json("devices adopt gpu-1 gpu-2 --to newer");
    assert_eq!(recovered["state"], "ready");
    assert_eq!(column(&recovered["claims"], "device"), ["gpu-1", "gpu-2"]);
    assert_eq!(rig.board.state().done.len(), orders, "a binding was changed");

    site.ok("volumes import late nvme-1");
    let again = site.json("compose reader --host h2 --storage /v,volume=late,gds=off");
    assert!(made["mounts"][0]["uuid"].is_string());
    assert_eq!(again["mounts"][0]["uuid"], made["mounts"][0]["uuid"]);
    assert!(rig.hosts.has_data(6));
    let is_harm = |it: &&Deed| matches!(it, Deed::Hurt(..) | Deed::Erased { .. });
    assert_eq!(rig.hosts.deeds()[deeds..].iter().find(is_harm), None);
    site.ok("check");
}

#[test]
fn what_is_not_a_whole_backup_is_refused_and_the_database_is_kept() {
    let site = crate::site();
    let director = site.start_director();
    site.ok("backup whole.db");
    site.ok("tenants create later");
    drop(director);
    let whole = std::fs::read(site.path("whole.db")).unwrap();
    for content in [&whole[..whole.len() / 2], b"", b"not a database at all"] {
        site.write("bad.db", content);
        let complaint = site.refused("director --data-dir director restore bad.db --yes");
        assert!(complaint.contains("is damaged, or is not a backup"), "{complaint}");
    }
    let _director = site.start_director();
    assert_eq!(site.listed("tenants", "name"), ["default", "later"]);
}

#[test]
fn a_restore_is_undone_by_restoring_what_it_set_aside() {
    let site = crate::site();
    let director = site.start_director();
    site.ok("backup old.db");
    site.ok("tenants create later");
    drop(director);
    let said = site.run("director --data-dir director restore old.db --yes").stderr;
    let kept = said.split(' ').find(|it| it.contains("before-restore")).unwrap();
    site.ok(&format!(
        "director --data-dir director restore {} --yes",
        kept.trim_end_matches(['.', '\n'])
    ));
    let _director = site.start_director();
    assert_eq!(site.listed("tenants", "name"), ["default", "later"]);
}

#[test]
fn a_certificate_outlasts_its_life_by_renewal_and_ends_when_it_is_revoked() {
    let site = crate::site();
    site.write("director.yaml", "certificate_life: 10s");
    let _director = site.start_director();
    std::fs::create_dir(site.path("kernel")).unwrap();
    let rig = laneyard_host_agent::fake::FakeKernel::new(site.path("kernel"), &[1]);
    let _kernel = rig.unwrap();
    site.configure("host", "h", "root: kernel");
    let agent = site.start_agent("host", "h");
    site.await_agent("host", "h");
    let first = site.read("h-state/identity.json");
    eventually("a renewal", || (site.read("h-state/identity.json") != first).then_some(()));

    drop(agent);
    let state = || site.json("hosts show h")["agent"]["state"].take();
    eventually("the agent to be missed", || (state() != "online").then_some(()));
    let _agent = site.start_agent("host", "h");
    site.await_agent("host", "h");

    site.ok("hosts revoke h");
    eventually("the agent to be turned away", || {
        site.read("h.log").contains("enrol the agent again").then_some(())
    });
    assert!(site.ok("status").contains("has been revoked"));
}
