//! Real Slurm composes from the simulated rack. Unless a test says so no reconciler runs, so the
//! hooks alone must give everything back.

mod cluster;
mod interruptions;
mod reconciler;

use std::collections::BTreeSet;

use laneyard_lab::column;

use self::cluster::Cluster;

fn variable<'a>(environment: &'a str, name: &str) -> &'a str {
    let value = environment.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("there is no {name} in {environment}"))
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn sixteen_jobs_take_turns_on_a_small_pool() {
    let cluster = Cluster::start(1, "");
    let shapes = [
        "-N1 --gres=fgpu:h100:2",
        "-N2 --gres=fgpu:h100:1,fscratch:1",
        "-N2 --gres=fgpu:h100:2,fmem:256G",
        "-N1 --gres=fgpu:l40s:2,fscratch:3,fmem:768G",
    ];
    let jobs: Vec<_> = shapes.iter().cycle().take(16).map(|it| cluster.submit(it)).collect();
    cluster.until("squeue -h -t pending -o %r | grep -m1 -x Licenses", "Licenses");
    cluster.write("work/go", "");
    cluster.assert_nothing_leaked();
    for job in &jobs {
        cluster.await_state(job, "COMPLETED");
        assert_eq!(cluster.logged(&format!("prolog_slurmctld {job}")), 1);
    }
    assert_eq!(cluster.sh("ls work/*.intact | wc -l"), "24");
    assert!(!cluster.read("hooks.log").contains("error"));
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn each_node_sees_its_own_gpus_memory_and_scratch() {
    let cluster = Cluster::start(1, "");
    let gres = "fgpu:H100:1,fgpu:l40s,fscratch:2,fmem:64G,fdax:32GiB";
    let job = cluster.submit(&format!("-N2 -L matlab --gres={gres}"));
    for node in ["n1", "n2"] {
        let (seen, it) = (cluster.started(&format!("{job}.0.{node}")), cluster.composition(&job));
        let claims = it["claims"].as_array().unwrap().iter();
        let gpus = claims.filter(|it| it["host"] == node && it["kind"] == "gpu").cloned().collect();
        assert_eq!(column(&gpus, "model"), ["H100 PCIe", "L40S"]);
        assert_eq!(variable(&seen, "CUDA_VISIBLE_DEVICES"), column(&gpus, "uuid").join(","));
        assert_eq!(variable(&seen, "LANEYARD_MOUNTS"), format!("/scratch/{job}"));
        assert!(variable(&seen, "CUFILE_ENV_PATH_JSON").ends_with(".json"));
        assert!(variable(&seen, "LANEYARD_DAX").starts_with("/dev/dax"));
        assert!(variable(&seen, "LANEYARD_NUMA_NODES").parse::<u32>().is_ok());
    }
    let spec = cluster.composition(&job)["spec"].take();
    assert_eq!([&spec["memory"][0]["size"], &spec["memory"][1]["size"]], [64_u64 << 30, 32 << 30]);
    assert_eq!([&spec["storage"][0]["owner"], &spec["memory"][1]["owner"]], ["65534:65534"; 2]);
    assert_eq!(spec["storage"][0]["gds"], "require");
    cluster.let_go(&job);

    let ran = cluster.as_user("srun -w Odd --gres=fgpu:h100:2,fnic printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(ran.stdout.matches("GPU-").count(), 2, "{ran:?}");
    let ran = cluster
        .as_user("srun -n2 --ntasks-per-node=1 --gres=fgpu:h100:1 printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(BTreeSet::from_iter(ran.stdout.lines()).len(), 2, "{ran:?}");
    cluster.assert_nothing_leaked();
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn a_job_inherits_no_device_from_the_one_that_submitted_it() {
    let cluster = Cluster::start(1, "");
    let parent =
        "env LANEYARD_COMPOSITION=slurm.lab.900 CUDA_VISIBLE_DEVICES=GPU-1 LANEYARD_GPUS=0";
    for (flags, expected) in [("", 0), ("--gres=fscratch:1", 1)] {
        let seen = cluster.as_user(&format!("{parent} srun -w n1 {flags} env")).stdout;
        assert!(
            seen.contains("SLURM_JOB_ID")
                && !seen.contains("GPU-1")
                && !seen.contains("LANEYARD_GPUS"),
            "{seen}"
        );
        assert_eq!(seen.matches("LANEYARD_COMPOSITION=").count(), expected);
    }
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn what_cannot_be_counted_is_refused_when_it_is_submitted() {
    let cluster = Cluster::start(1, "");
    for (flags, why) in [
        ("--gres=fgpu:a100:1", "MODEL is one of h100, l40s"),
        ("--gres=fgpu:2", "MODEL is one of h100, l40s"),
        ("--gres=fgpu:h100:1k", "must be a whole number"),
        ("--gres=fscratch:fast:1", "fscratch takes only an amount"),
        ("--gres=fmem:512", "such as fmem:512G"),
        ("--gres=fmem:1T,fdax:1G", "needs 1025G of fmem in all, but the pool has 1024G"),
        ("-N2 --gres=fgpu:h100:3", "needs 6 of fgpu:h100 in all, but the pool has 4"),
        ("-N1-2 --gres=fgpu:h100:1", "not a range"),
        ("-L fgpu.h100.pcie:1", "with --gres alone"),
        // Its IOMMU is in the way of GPUDirect Storage.
        ("-w Odd --gres=fscratch:1", "configuration is not available"),
    ] {
        let ran = cluster.as_user(&format!("sbatch {flags} --wrap true"));
        assert!(ran.code == Some(1) && ran.stderr.contains(why), "{flags}: {ran:?}");
    }
    assert!(
        cluster.as_user("srun --gres=fgpu:H100:1 true").stderr.contains("write it as fgpu:h100:1")
    );
    let (pooled, plain) = (cluster.submit("-H --gres=fgpu:h100:1"), cluster.submit("-H"));
    for change in [
        format!("{pooled} Licenses=matlab"),
        format!("{pooled} NumNodes=2"),
        format!("{pooled} Gres=fgpu:h100:4"),
        format!("{plain} Licenses=fgpu.h100.pcie:4"),
    ] {
        let ran = cluster.as_user(&format!("scontrol update JobId={change}"));
        assert_eq!(ran.code, Some(1), "{change}");
    }
    for change in [format!("{pooled} TimeLimit=5"), format!("{plain} NumNodes=2")] {
        assert_eq!(cluster.as_user(&format!("scontrol update JobId={change}")).code, Some(0));
    }
}

#[test]
#[ignore = "starts Slurm; run scripts/lab slurm"]
fn each_rack_is_counted_by_itself() {
    let cluster = Cluster::start(2, "");
    let ran = cluster.as_user("sbatch --gres=fgpu:h100:1 --wrap true");
    assert!(ran.stderr.contains("one of the partitions pcie, r2-pcie"), "{ran:?}");
    let jobs = [("pcie", "n1"), ("r2-pcie", "r2-n1")].map(|(partition, node)| {
        let job = cluster.submit(&format!("-p {partition} -w {node} --gres=fgpu:h100:4,fmem:1T"));
        cluster.started(&format!("{job}.0.{node}"));
        job
    });
    let third = cluster.submit("-p r2-pcie -w r2-n2 --gres=fgpu:h100:1");
    cluster.until(&format!("squeue -h -j {third} -o %r"), "Licenses");
    jobs.iter().chain([&third]).for_each(|job| cluster.let_go(job));
    cluster.assert_nothing_leaked();
    cluster.assert_intact(&format!("{third}.0.r2-n2"));
}
