//! A disk that really fills: a small tmpfs, in the director's own mount namespace.

use laneyard_lab::eventually;

use crate::rig::Rig;

#[test]
#[ignore = "scripts/lab disk runs it"]
fn a_full_disk_refuses_changes_serves_reads_and_recovers_by_itself() {
    let site = crate::site();
    drop(site.start_director());
    let line = site.director_line("small", &site.login("url").replace("https://", ""));
    site.write(
        "start",
        format!(
            "mkdir small && mount -t tmpfs -o size=16m none small && cp -a director/. small && \
             exec {} {line}",
            env!("CARGO_BIN_EXE_laneyard")
        ),
    );
    let mut director = site.spawn("director", "unshare --map-root-user --mount sh start");
    eventually("the director", || (site.run("tenants").code == Some(0)).then_some(()));
    let rig = Rig::under(site);
    let site = &rig.site;
    site.ok("compose before --host h1 --gpu 1");
    rig.hosts.set_job(4, true);

    let filler = format!("/proc/{}/cwd/small/filler", director.0.id());
    assert!(std::fs::write(&filler, vec![0; 32 << 20]).is_err());
    // Its log has room left in it for a while.
    let mut acknowledged = vec!["default".to_owned()];
    let refusal = eventually("a refusal", || {
        let name = format!("t{:05}", acknowledged.len());
        let ran = site.run(&format!("tenants create {name}"));
        acknowledged.extend((ran.code == Some(0)).then_some(name));
        (ran.code != Some(0)).then_some(ran.stderr)
    });
    assert!(refusal.contains("disk is full"), "{refusal}");
    assert!(site.refused("compose during --host h2 --gpu 1").contains("disk is full"));
    assert_eq!(site.listed("compositions", "name"), ["before"]);
    assert!(site.ok("history --composition before").contains("is ready"));
    assert!(site.ok("status").contains("disk is full"));
    site.ok("backup saved.db");

    std::fs::remove_file(filler).unwrap();
    eventually("a change", || (site.run("tenants create default").code == Some(0)).then_some(()));
    rig.await_agents();
    site.ok("compose after --host h2 --gpu 1");
    assert_eq!(site.listed("tenants", "name"), acknowledged);
    assert_eq!((rig.grants(), rig.hosts.harm()), (vec![(4, 0), (5, 1)], vec![]));
    assert_eq!(director.0.try_wait().unwrap(), None);
    site.ok("check");
}
