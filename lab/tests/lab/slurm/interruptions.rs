//! Jobs, daemons and hardware that do not run their course.

use laneyard_lab::{column, eventually};
use nix::sys::signal::{SIGTERM, kill};
use nix::unistd::Pid;

use super::cluster::Cluster;

/// Submits a job whose composition cannot become ready until `resume`.
fn hold_composing(cluster: &Cluster) -> String {
    cluster.ok("demo fault wedge gpu-5");
    let job = cluster.submit("-w n1 --gres=fgpu:l40s:2,fscratch:1");
    eventually("a composition", || {
        (cluster.composition(&job)["state"] == "composing").then_some(())
    });
    job
}

fn resume(cluster: &Cluster) {
    cluster.ok("demo fault wedge gpu-5 --clear");
}

fn await_signal(cluster: &Cluster, job: &str) {
    eventually("the signal", || {
        cluster.path(format!("work/{job}.signalled")).exists().then_some(())
    });
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn a_job_cancelled_while_composing_leaves_nothing() {
    let cluster = Cluster::start(1, "");
    let job = hold_composing(&cluster);
    cluster.sh(&format!("scancel {job}"));
    eventually("the release", || (cluster.composition(&job)["state"] != "composing").then_some(()));
    resume(&cluster);
    cluster.assert_nothing_leaked();
    assert_eq!(cluster.logged(&format!("prolog_task {job}")), 0);
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn a_cancelled_job_keeps_its_devices_until_its_processes_end() {
    let cluster = Cluster::start(1, "");
    let _reconciler = cluster.spawn("reconciler", &Cluster::with_settings("slurm reconcile"));
    let job = cluster.submit("-w n1 --gres=fgpu:h100:4,fscratch:1");
    cluster.started(&format!("{job}.0.n1"));
    let next = cluster.submit("-w n2 --gres=fgpu:h100:4");
    cluster.sh(&format!("scancel {job}"));
    await_signal(&cluster, &job);
    // By its second question, the controller's epilog has acted on the answer to its first.
    eventually("the epilog", || (cluster.logged("epilog_slurmctld squeue") >= 2).then_some(()));
    assert_eq!(cluster.composition(&job)["state"], "ready");
    assert!(cluster.composition(&next).is_null());
    cluster.write("work/go", "");
    cluster.assert_nothing_leaked();
    cluster.assert_intact(&format!("{job}.0.n1"));
    cluster.assert_intact(&format!("{next}.0.n2"));
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn a_requeued_job_is_composed_afresh() {
    let cluster = Cluster::start(1, "");
    let job = cluster.submit("-w n1 --gres=fgpu:h100:2,fscratch:1");
    cluster.started(&format!("{job}.0.n1"));
    let first = cluster.composition(&job)["id"].take();
    cluster.sh(&format!("scontrol requeue {job}"));
    await_signal(&cluster, &job);
    cluster.let_go(&job);
    cluster.await_state(&job, "PENDING");
    cluster.assert_intact(&format!("{job}.0.n1"));
    assert!(cluster.composition(&job).is_null());

    cluster.sh(&format!("rm work/{job}.go; scontrol update JobId={job} StartTime=now"));
    cluster.started(&format!("{job}.1.n1"));
    assert_ne!(cluster.composition(&job)["id"], first);
    cluster.let_go(&job);
    cluster.assert_nothing_leaked();
    cluster.assert_intact(&format!("{job}.1.n1"));
}

/// One job runs and another is composing while `restart` happens. Neither may notice.
fn outlast(restart: impl FnOnce(&mut Cluster, &str)) {
    let mut cluster = Cluster::start(1, "");
    let running = cluster.submit("-w n1,n2 --gres=fgpu:h100:2,fmem:64G");
    ["n1", "n2"].iter().for_each(|node| drop(cluster.started(&format!("{running}.0.{node}"))));
    let composing = hold_composing(&cluster);
    let ids =
        |cluster: &Cluster| [&running, &composing].map(|it| cluster.composition(it)["id"].take());
    let before = ids(&cluster);
    restart(&mut cluster, &composing);
    resume(&cluster);
    cluster.started(&format!("{composing}.0.n1"));
    assert_eq!(ids(&cluster), before);
    cluster.write("work/go", "");
    cluster.assert_nothing_leaked();
    for run in [format!("{running}.0.n1"), format!("{running}.0.n2"), format!("{composing}.0.n1")] {
        cluster.assert_intact(&run);
    }
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn jobs_outlast_a_restart_of_slurmctld() {
    outlast(|cluster, composing| {
        let mut old = cluster.slurmctld.take().unwrap();
        kill(Pid::from_raw(old.0.id().cast_signed()), SIGTERM).unwrap();
        old.0.wait().unwrap();
        cluster.start_slurmctld();
        let again = || cluster.logged(&format!("prolog_slurmctld {composing}")) == 2;
        eventually("the prolog to run again", || again().then_some(()));
    });
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn jobs_outlast_a_killed_director_and_plain_ones_never_need_it() {
    outlast(|cluster, _| {
        cluster.demo = None;
        assert_eq!(cluster.as_user("srun -w n2 echo plain").stdout, "plain\n");
        cluster.start_demo();
    });
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn a_job_gets_another_device_for_one_that_fails_and_is_held_when_there_is_none() {
    let cluster = Cluster::start(1, "attempts: 2");
    cluster.ok("demo fault bar gpu-5");
    let lucky = cluster.submit("-w n1 --gres=fgpu:l40s:1");
    cluster.started(&format!("{lucky}.0.n1"));
    assert_eq!(column(&cluster.composition(&lucky)["claims"], "device"), ["gpu-6"]);
    cluster.let_go(&lucky);

    let job = cluster.submit("-w n1 --gres=fgpu:l40s:2");
    cluster.until(&format!("squeue -h -j {job} -o '%T %r'"), "PENDING BeginTime");
    assert!(cluster.sh(&format!("scontrol show job {job}")).contains("gpu-5 failed on n1"));
    cluster.sh(&format!("scontrol update JobId={job} StartTime=now"));
    cluster.until(&format!("squeue -h -j {job} -o '%T %r'"), "PENDING JobHeldUser");

    cluster.ok("demo fault bar gpu-5 --clear");
    assert_eq!(cluster.as_user(&format!("scontrol release {job}")).code, Some(0));
    cluster.sh(&format!("scontrol update JobId={job} StartTime=now"));
    cluster.let_go(&job);
    cluster.assert_nothing_leaked();
    cluster.assert_intact(&format!("{job}.2.n1"));
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn only_the_node_that_holds_on_to_a_device_is_drained() {
    let cluster = Cluster::start(1, "timeout: 10s");
    let job = cluster.submit("-w n1,n2 --gres=fgpu:l40s:1");
    cluster.started(&format!("{job}.0.n1"));
    let claims = cluster.composition(&job)["claims"].take();
    let busy = &column(&claims, "device")
        [column(&claims, "host").iter().position(|it| it == "n1").unwrap()];
    cluster.ok(&format!("demo fault job {busy}"));
    cluster.let_go(&job);
    cluster.await_state(&job, "COMPLETED");
    assert_eq!(cluster.sh("sinfo -h -R -o '%N %E'"), "n1 Epilog error");
    assert_eq!(
        cluster.laneyard("slurm reconcile --once"),
        "Withheld from Slurm: fgpu.l40s.pcie:1."
    );

    cluster.ok(&format!("demo fault job {busy} --clear"));
    eventually("the release", || cluster.composition(&job).is_null().then_some(()));
    cluster.sh("scontrol update NodeName=n1 State=resume");

    cluster.assert_nothing_leaked();
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn the_controller_releases_for_a_node_whose_epilog_does_not() {
    let cluster = Cluster::start(1, "");
    let job = cluster.submit("-w n1,n2 --gres=fgpu:h100:2");
    ["n1", "n2"].iter().for_each(|node| drop(cluster.started(&format!("{job}.0.{node}"))));
    cluster.sh(
        "sed -i '2i [ $SLURM_SCRIPT_CONTEXT.$SLURMD_NODENAME != epilog_slurmd.n2 ] || exit 0' hook",
    );
    cluster.let_go(&job);
    cluster.await_state(&job, "COMPLETED");
    cluster.sh("rm run/*.n2");
    cluster.assert_nothing_leaked();
}
