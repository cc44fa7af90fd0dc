//! Keeping Slurm's count true, and releasing what no job has.

use laneyard_lab::{column, eventually};

use super::cluster::Cluster;

const WITHHELD: &str = "scontrol -o show reservations | grep -o 'Licenses=[^ ]*'";

/// The command that makes a composition as a prolog would.
fn leftover(name: &str, cluster: &str, job: &str) -> String {
    let labels = format!("--label slurm/cluster={cluster} --label slurm/job={job}");
    format!("compose {name} --tenant hpc --host n1 --gpu 1 {labels}")
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn failed_and_lent_devices_are_withheld_from_slurm() {
    let cluster = Cluster::start(1, "");
    let _reconciler = cluster.spawn("reconciler", &Cluster::with_settings("slurm reconcile"));
    let running = cluster.submit("-w n1 --gres=fgpu:h100:2,fmem:100G");
    cluster.started(&format!("{running}.0.n1"));
    cluster.ok("compose theirs --host n2 --gpu 1:H100 --memory 128GiB");
    cluster.ok("devices quarantine gpu-4");
    cluster.until(WITHHELD, "Licenses=fgpu.h100.pcie:2,fmem.cxl:128");

    let waiting = cluster.submit("-w n2 --gres=fgpu:h100:1");
    cluster.until(&format!("squeue -h -j {waiting} -o %r"), "Licenses");
    assert_eq!(cluster.logged(&format!("prolog_slurmctld {waiting}")), 0);
    cluster.ok("decompose theirs");
    cluster.started(&format!("{waiting}.0.n2"));

    // One that fails under a job is withheld before the next job could be promised it.
    let failing = column(&cluster.composition(&running)["claims"], "device").remove(0);
    cluster.ok(&format!("devices quarantine {failing}"));
    cluster.until(WITHHELD, "Licenses=fgpu.h100.pcie:2");
    cluster.ok(&format!("devices admit {failing}"));
    cluster.ok("devices admit gpu-4");
    cluster.until(WITHHELD, "");
    cluster.write("work/go", "");
    cluster.assert_nothing_leaked();
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn only_its_own_leftovers_are_released_and_only_on_slurms_word() {
    let cluster = Cluster::start(1, "");
    let (site, once) = (&cluster, Cluster::with_settings("slurm reconcile --once"));
    let job = cluster.submit("-w n1 --gres=fgpu:h100:1");
    cluster.started(&format!("{job}.0.n1"));
    site.ok(&leftover("slurm.lab.900", "lab", "900"));
    site.ok(&leftover("slurm.other.900", "other", "900"));
    site.ok(&leftover("borrowed-labels", "lab", "901"));
    site.ok("compose slurm.lab.902 --tenant hpc --host n1 --gpu 1");
    let names = || site.listed("compositions --tenant hpc --state ready", "name");
    let before = names();

    for (fault, why) in [("exit 1", "squeue failed"), ("echo nonsense", "is not a job")] {
        site.write("after-squeue", fault);
        assert!(cluster.try_sh(&once).stderr.contains(why));
    }
    cluster.sh("rm after-squeue; chmod 644 slurm.yaml");
    assert!(cluster.as_user(&once).stderr.contains("may not be shown every job"));
    assert!(cluster.laneyard("slurm reconcile --dry-run").contains("slurm.lab.900"));
    assert_eq!(names(), before);

    // Once Slurm has answered, job 900 starts again and job 903 for the first time.
    let [again, new] = ["900", "903"].map(|id| leftover(&format!("slurm.lab.{id}"), "lab", id));
    let lines = ["decompose slurm.lab.900 --tenant hpc", &again, &new];
    site.write("after-squeue", lines.map(|it| format!("bin/laneyard {it} >&2\n")).concat());
    assert!(!cluster.sh(&once).contains("Released"));
    assert_eq!(names().len(), before.len() + 1);

    // A filter that an administrator has left set must not hide the job that is running.
    cluster.sh(&format!("rm after-squeue; SQUEUE_USERS=root {once}"));
    let kept = ["borrowed-labels", &format!("slurm.lab.{job}"), "slurm.lab.902", "slurm.other.900"];
    assert_eq!(names(), kept);
    eventually("the release", || cluster.composition("900").is_null().then_some(()));
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn what_is_beyond_the_tenants_quota_is_withheld_too() {
    let cluster = Cluster::start(1, "");
    cluster.ok("tenants set hpc --gpu 1:H100 --memory 256GiB");
    let job = cluster.submit("-w n1 --gres=fgpu:h100:1");
    cluster.started(&format!("{job}.0.n1"));
    assert_eq!(
        cluster.laneyard("slurm reconcile --once"),
        "Withheld from Slurm: fgpu.h100.pcie:3,fmem.cxl:768."
    );
    cluster.let_go(&job);
}
