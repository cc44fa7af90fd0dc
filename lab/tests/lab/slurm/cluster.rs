//! A real slurmctld and slurmds over the demo, set up as docs/slurm.md says. They run in a network
//! namespace of their own, so their ports clash with nothing.

use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use laneyard_lab::{Process, Ran, Site, eventually};
use nix::sched::{CloneFlags, unshare};
use serde_json::Value;
use tempfile::TempDir;

const RACK: &str = "
hosts: [{name: n1}, {name: n2}, {name: node-3, iommu: translating}]
chassis:
  - name: box
    devices:
      - {kind: gpu, model: H100, count: 4}
      - {kind: gpu, model: L40S, count: 2}
      - {kind: nvme, count: 4}
      - {kind: nic}
  - name: cxl-box
    devices: [{kind: memory, size: 512GiB, count: 2}]
";

/// What each task of a job runs. It claims its GPUs by name, which fails if another job has one,
/// and outlasts a cancellation. Once it is let go, it asks the director whether it still has all.
const TASK: &str = r#"#!/bin/sh
trap 'touch work/$SLURM_JOB_ID.signalled' TERM
run=work/$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}.$SLURMD_NODENAME
gpus=$(echo "$CUDA_VISIBLE_DEVICES" | tr , ' ')
for gpu in $gpus; do mkdir "work/$gpu" || exit; done
env >"$run.new" && mv "$run.new" "$run.env"
until [ -e work/go ] || [ -e "work/$SLURM_JOB_ID.go" ]; do sleep 0.1; done
now=$(bin/laneyard env "slurm.lab.$SLURM_JOB_ID" --host "$(echo "$SLURMD_NODENAME" | sed s/Odd/node-3/)" \
    --url http://127.0.0.1:7480 --token "$(cat watcher)") || exit
for gpu in $gpus; do echo "$now" | grep -q "$gpu" && rmdir "work/$gpu" || exit; done
touch "$run.intact"
"#;

pub(super) struct Cluster {
    pub(super) demo: Option<Process>,
    pub(super) slurmctld: Option<Process>,
    daemons: Vec<Process>,
    racks: u32,
    namespace: PathBuf,
    site: Site,
    _binary: TempDir,
}

impl Deref for Cluster {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Cluster {
    /// `settings` are added to slurm.yaml.
    pub(super) fn start(racks: u32, settings: &str) -> Self {
        let outside = fs::read_link("/proc/thread-self/ns/net").unwrap();
        // It holds for this thread, and for all that it starts.
        unshare(CloneFlags::CLONE_NEWNET).expect("the slurm suite needs root");
        let namespace = fs::read_link("/proc/thread-self/ns/net").unwrap();
        assert_ne!(namespace, outside);
        // Slurm's users must be able to run it, wherever the checkout is.
        let folder = tempfile::tempdir().unwrap();
        let binary = folder.path().join("laneyard");
        fs::hard_link(crate::binary(), &binary)
            .or_else(|_| fs::copy(crate::binary(), &binary).map(drop))
            .unwrap();
        let mut site = Site::new(&binary);
        for open in [folder.path(), &site.path("")] {
            fs::set_permissions(open, Permissions::from_mode(0o755)).unwrap();
        }
        site.write("rack.yaml", RACK);
        site.export("SLURM_CONF", site.path("slurm.conf"));
        let mut it = Self {
            demo: None,
            slurmctld: None,
            daemons: Vec::new(),
            racks,
            namespace,
            site,
            _binary: folder,
        };
        // With no second address, Slurm cannot look names up.
        it.sh("ip link set lo up; ip address add 127.0.0.2/8 dev lo");
        it.sh("mkdir bin state spool munge; mkdir -m 1777 work; chown slurm state");
        it.sh(&format!("ln -s {} bin/; install -m 666 /dev/null hooks.log", binary.display()));
        it.start_demo();
        it.configure(settings);
        it.start_daemons();
        it
    }

    fn configure(&self, more: &str) {
        let (site, here) = (&self.site, self.here());
        site.ok("tenants create hpc");
        let token = |name| site.json(&format!("tokens create {name} --tenant hpc"))["token"].take();
        site.write("watcher", token("watcher").as_str().unwrap());
        let usual = "director: http://127.0.0.1:7480\nnodes: {Odd: node-3}\nreconcile_every: 1s";
        site.write("slurm.yaml", format!("{usual}\ntoken: {}\n{more}", token("slurm")));
        site.write("task", TASK);
        // Slurm's own programs, behind scripts that let a test see and disturb the calls.
        for tool in ["squeue", "scontrol"] {
            let script = format!(
                "#!/bin/sh\nPATH=/usr/bin:/bin; cd {here}; echo \"$SLURM_SCRIPT_CONTEXT {tool}\" >>hooks.log\n\
                 {tool} \"$@\" && if [ -e after-{tool} ]; then . ./after-{tool}; fi\n"
            );
            site.write(&format!("bin/{tool}"), script);
        }
        self.sh("chmod 755 task bin/s*; chown root:slurm slurm.yaml; chmod 640 slurm.yaml");
        self.sh("touch slurm.conf");
        for part in ["gres.conf", "job_submit.lua", "slurm-hook"] {
            self.laneyard(&format!("slurm config {part} --run-dir run >{part}"));
        }
        site.write("hook", site.read("slurm-hook"));
        let logged = format!(
            "#!/bin/sh\necho \"$SLURM_SCRIPT_CONTEXT $SLURM_JOB_ID\" >>{here}/hooks.log\n\
             exec {here}/hook 2>>{here}/hooks.log\n"
        );
        site.write("slurm-hook", logged);
        self.sh("chmod 755 hook slurm-hook");

        let host = self.sh("hostname -s");
        let mut conf = format!(
            "ClusterName=lab\nSlurmctldHost={host}(127.0.0.1)\nSlurmUser=slurm\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nAuthInfo=socket={here}/munge/socket\n\
             StateSaveLocation={here}/state\nSlurmctldPidFile={here}/state/pid\n\
             SlurmdSpoolDir={here}/spool/%n\nSlurmdPidFile={here}/spool/%n.pid\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n\
             MailProg=/bin/true\nSelectType=select/cons_tres\nSelectTypeParameters=CR_Core\n\
             SlurmdParameters=config_overrides\nKillWait=150\nUnkillableStepTimeout=180\n"
        );
        let mut ports = 16821..;
        for line in self.laneyard("slurm config slurm.conf").lines() {
            if let Some((nodes, gres)) =
                line.strip_prefix("NodeName=").and_then(|it| it.split_once(' '))
            {
                for (node, port) in nodes.split(',').zip(&mut ports) {
                    let address = format!("NodeHostname={host} NodeAddr=127.0.0.1 Port={port}");
                    conf += &format!("NodeName={node} {address} CPUs=8 {gres}\n");
                }
            } else if line.starts_with("SchedulerParameters=") {
                conf += &format!("{line},sched_interval=1,bf_interval=1,batch_sched_delay=0\n");
            } else {
                conf += &format!("{}\n", line.replace("Licenses=", "Licenses=matlab:2,"));
            }
        }
        site.write("slurm.conf", conf + "PartitionName=all Nodes=ALL Default=YES MaxTime=60\n");
    }

    fn start_daemons(&mut self) {
        self.sh("mungekey --create --keyfile munge/key");
        let files = "--key-file=munge/key --pid-file=munge/pid --seed-file=munge/seed";
        let munged = format!("munged -F --force --socket=$PWD/munge/socket {files}");
        self.daemons.push(self.spawn("munged", &munged));
        eventually("munged", || self.path("munge/socket").exists().then_some(()));
        self.start_slurmctld();
        let conf = self.read("slurm.conf");
        let nodes = conf.lines().filter_map(|it| it.strip_prefix("NodeName=")?.split(' ').next());
        for node in nodes {
            self.daemons.push(self.spawn(node, &format!("slurmd -D -N {node}")));
        }
        self.until("sinfo -h -o %t | sort -u", "idle");
    }

    pub(super) fn start_demo(&mut self) {
        let flags = format!("--rack rack.yaml --racks {} --data-dir data", self.racks);
        let line = format!("demo --instant --listen 127.0.0.1:7480 {flags}");
        self.demo = Some(self.serve("demo", &line).0);
    }

    pub(super) fn start_slurmctld(&mut self) {
        self.slurmctld = Some(self.spawn("slurmctld", "slurmctld -D -i"));
        self.until("scontrol ping | grep -o UP", "UP");
    }

    fn here(&self) -> String {
        self.path("").display().to_string().trim_end_matches('/').to_owned()
    }

    /// A `laneyard slurm` command as a line of shell.
    pub(super) fn with_settings(line: &str) -> String {
        format!("env PATH=$PWD/bin:$PATH laneyard {line} --config slurm.yaml")
    }

    #[track_caller]
    pub(super) fn laneyard(&self, line: &str) -> String {
        self.sh(&Self::with_settings(line))
    }

    /// The user `nobody` runs a line of shell.
    pub(super) fn as_user(&self, line: &str) -> Ran {
        self.try_sh(&format!("setpriv --reuid=65534 --regid=65534 --clear-groups {line}"))
    }

    /// Submits a job that runs `task` on each of its nodes, and returns its id.
    #[track_caller]
    pub(super) fn submit(&self, flags: &str) -> String {
        let script = "trap : TERM; if [ $SLURM_NNODES = 1 ]; then ./task; else srun ./task; fi";
        let ran =
            self.as_user(&format!("sbatch --parsable -o work/%j.out {flags} --wrap '{script}'"));
        assert_eq!(ran.code, Some(0), "{flags}: {}", ran.stderr);
        ran.stdout.trim().to_owned()
    }

    /// The environment of a task, once it has started. `run` is `JOB.RESTARTS.NODE`.
    #[track_caller]
    pub(super) fn started(&self, run: &str) -> String {
        let file = format!("work/{run}.env");
        eventually(&file, || Some(self.read(&file)).filter(|it| !it.is_empty()))
    }

    pub(super) fn let_go(&self, job: &str) {
        self.write(&format!("work/{job}.go"), "");
    }

    #[track_caller]
    pub(super) fn await_state(&self, job: &str, state: &str) {
        self.until(&format!("squeue -h -t all -j {job} -o %T"), state);
    }

    #[track_caller]
    pub(super) fn assert_intact(&self, run: &str) {
        let output = self.read(&format!("work/{}.out", run.split('.').next().unwrap()));
        assert!(self.path(format!("work/{run}.intact")).exists(), "{run}: {output}");
    }

    /// Null if it has none.
    pub(super) fn composition(&self, job: &str) -> Value {
        let ran = self.run(&format!("compositions show slurm.lab.{job} --tenant hpc -o json"));
        let shown: Value = serde_json::from_str(&ran.stdout).unwrap();
        if shown["code"] == "not_found" { Value::Null } else { shown }
    }

    /// How often the hooks, and their calls to Slurm, have logged this line.
    pub(super) fn logged(&self, line: &str) -> usize {
        self.read("hooks.log").lines().filter(|it| *it == line).count()
    }

    /// Once Slurm has no job left, all must be back in the pool at once.
    #[track_caller]
    pub(super) fn assert_nothing_leaked(&self) {
        self.until("squeue -h; echo none", "none");
        assert_eq!(self.listed("compositions --tenant hpc", "name"), [""; 0]);
        assert!(self.listed("devices", "state").iter().all(|it| it == "free"));
        assert_eq!(self.sh("sinfo -h -R; ls run 2>/dev/null || true"), "");
    }
}

impl Drop for Cluster {
    /// Jobs and hooks outlive their daemons, so all that is in our own namespace is ended.
    fn drop(&mut self) {
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let pid = process.file_name().to_str().and_then(|it| it.parse::<u32>().ok());
            let is_ours =
                fs::read_link(process.path().join("ns/net")).is_ok_and(|it| it == self.namespace);
            if let Some(pid) = pid.filter(|pid| is_ours && *pid != std::process::id()) {
                let pid = nix::unistd::Pid::from_raw(pid.cast_signed());
                let _ = nix::sys::signal::kill(pid, nix::sys::signal::SIGKILL);
            }
        }
    }
}
