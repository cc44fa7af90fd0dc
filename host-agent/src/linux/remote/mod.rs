//! Sources: mounting them with their own clients, and learning how they are reached.
//!
//! Nothing here touches a path on a source, since that may hang for as long as its server is away.
//! Only [`Watches`] does, in a child.

mod clients;
mod nvmeof;
#[cfg(test)]
mod tests;
mod watch;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use laneyard_api::agent::{MountItem, SourceItem};
use laneyard_api::{
    Address, Fingerprint, MountPoint, Secret, SourceKind, SourceSpec, SourceTransport,
};
use laneyard_core::agent::host::Setback;

pub(super) use self::nvmeof::Namespace;
pub(super) use self::watch::{Health, Watches};
use super::child::{DEADLINE, Runner, UNSTOPPABLE, unable};
use super::processes::unescape;
use super::sysfs::text;
use super::{Host, lock, network};

/// IANA's port for NFS over RDMA.
const NFS_RDMA_PORT: u16 = 20049;
const FUSE_WITHIN: Duration = Duration::from_secs(30);
const FUSE_POLL: Duration = Duration::from_millis(100);

/// The source of a mount that is a network file system, and not a disk.
pub(super) fn network_source(item: &MountItem) -> Option<&SourceItem> {
    item.source.as_ref().filter(|it| it.spec.kind != SourceKind::Nvmeof)
}

/// Whether the mount table would call this kind of source so.
pub(super) fn is_type_of(kind: SourceKind, file_system: &str) -> bool {
    matches!(
        (kind, file_system),
        (SourceKind::Nfs, "nfs" | "nfs4")
            | (SourceKind::Lustre, "lustre")
            | (SourceKind::Weka, "wekafs")
            | (SourceKind::ThreeFs, "fuse.hf3fs")
    )
}

fn nfs_options(spec: &SourceSpec) -> Vec<String> {
    let family = if spec.server().0.contains(':') { "6" } else { "" };
    // mount.nfs would retry for minutes by itself. With a shared cache, two mounts of one export
    // could not be told apart, and the second would get the first's options.
    let mut options =
        vec![format!("proto={}{family}", spec.transport), "hard,retry=0,nosharecache".into()];
    let needs_port = spec.transport == SourceTransport::Rdma && spec.option("port").is_none();
    options.extend(needs_port.then(|| format!("port={NFS_RDMA_PORT}")));
    options
}

fn name_for(point: &MountPoint) -> String {
    Fingerprint::of(point.as_str()).hex()[..16].to_owned()
}

fn unit(point: &MountPoint) -> String {
    format!("laneyard-3fs-{}", name_for(point))
}

impl Host {
    pub(super) fn secret(&self, source: &SourceItem) -> Option<Secret> {
        lock(&self.secrets).get(&source.id).cloned()
    }

    /// In memory, for root alone, and removed with the mount.
    pub(super) fn private_folder(&self, point: &MountPoint) -> PathBuf {
        self.tools.scratch.join("sources").join(name_for(point))
    }

    fn write_private(
        &self,
        point: &MountPoint,
        name: &str,
        content: &str,
    ) -> Result<PathBuf, Setback> {
        let (folder, mut options) = (self.private_folder(point), File::options());
        let mut write = |path: PathBuf| {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            options
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&path)?
                .write_all(content.as_bytes())?;
            io::Result::Ok(path)
        };
        write(folder.join(name)).map_err(unable)
    }

    pub(super) fn mount_source(
        &self,
        runner: &Runner,
        item: &MountItem,
        source: &SourceItem,
    ) -> Result<(), Setback> {
        let (spec, path) = (&source.spec, self.on_host(item.point.as_str()));
        let token =
            self.secret(source).map(|it| self.write_private(&item.point, "token", it.expose()));
        let token = token.transpose()?;
        let (kind, own, deadline) = match spec.kind {
            SourceKind::Nfs => ("nfs", nfs_options(spec), DEADLINE),
            SourceKind::Lustre => ("lustre", Vec::new(), DEADLINE),
            // Its first mount fetches and starts the client, which takes minutes.
            SourceKind::Weka => {
                let token = token.map(|file| format!("auth_token_path={}", file.display()));
                ("wekafs", Vec::from_iter(token), UNSTOPPABLE)
            }
            SourceKind::ThreeFs => return self.start_3fs(runner, item, spec, token.as_deref()),
            SourceKind::Nvmeof | SourceKind::S3 => {
                return Err(unable("it is no network file system"));
            }
        };
        let first = format!("nosuid,nodev,{}", if item.read_only { "ro" } else { "rw" });
        let options = Vec::from_iter([first].into_iter().chain(own).chain(spec.client_options()));
        let mut mount = runner.command("mount");
        mount.args(["-t", kind, "-o", &options.join(","), &spec.address]).arg(path);
        runner.run(&mut mount, deadline).map(drop)
    }

    /// Its client is a daemon, which gets a unit of its own so that it outlives the agent.
    fn start_3fs(
        &self,
        runner: &Runner,
        item: &MountItem,
        spec: &SourceSpec,
        token: Option<&Path>,
    ) -> Result<(), Setback> {
        let ((servers, cluster), unit) = (spec.parts(), unit(&item.point));
        let servers = Vec::from_iter(servers.split(',').map(|it| format!("RDMA://{it}")));
        // JSON's strings and lists are TOML's too.
        let settings = format!(
            "allow_other = true\ncluster_id = {}\nmountpoint = {}\ntoken_file = {}\n\n\
             [mgmtd_client]\nmgmtd_server_addresses = {}\n",
            serde_json::json!(cluster),
            serde_json::json!(self.on_host(item.point.as_str())),
            serde_json::json!(token.ok_or_else(|| unable("it has no token"))?),
            serde_json::json!(servers),
        );
        let settings = self.write_private(&item.point, "launcher.toml", &settings)?;
        self.stop_3fs(runner, &item.point);
        let mut start = runner.command("systemd-run");
        start.args(["--collect", "--unit", &unit, "--property", "LimitMEMLOCK=infinity"]);
        runner.run(start.args(["hf3fs_fuse_main", "--launcher_cfg"]).arg(settings), DEADLINE)?;
        let began = Instant::now();
        while self.mounted_at(&item.point).map_err(unable)?.is_none() {
            if began.elapsed() > FUSE_WITHIN {
                self.stop_3fs(runner, &item.point);
                return Err(Setback::Failed(format!(
                    "3FS has not mounted it; `journalctl -u {unit}` says why"
                )));
            }
            std::thread::sleep(FUSE_POLL);
        }
        Ok(())
    }

    /// It fails if there is no such unit, which is as good.
    fn stop_3fs(&self, runner: &Runner, point: &MountPoint) {
        let _ = runner.run(runner.command("systemctl").args(["stop", &unit(point)]), DEADLINE);
    }

    /// 3FS's client takes no mount options.
    pub(super) fn restrict_source(
        &self,
        runner: &Runner,
        item: &MountItem,
        spec: &SourceSpec,
    ) -> Result<(), Setback> {
        if spec.kind != SourceKind::ThreeFs || !item.read_only {
            return Ok(());
        }
        let mut mount = runner.command("mount");
        mount
            .args(["-c", "-i", "-o", "remount,bind,nosuid,nodev,ro"])
            .arg(self.on_host(item.point.as_str()));
        runner.run(&mut mount, DEADLINE).map(drop)
    }

    pub(super) fn unmount_source(
        &self,
        runner: &Runner,
        item: &MountItem,
        spec: &SourceSpec,
    ) -> Result<(), Setback> {
        // Without -c, umount would first ask the server about the path.
        let mut umount = runner.command("umount");
        umount.arg("-c").args(item.is_forced.then_some(["-f", "-l"]).into_iter().flatten());
        runner.run(umount.arg(self.on_host(item.point.as_str())), DEADLINE)?;
        if spec.kind == SourceKind::ThreeFs {
            self.stop_3fs(runner, &item.point);
        }
        Ok(())
    }

    /// The other kinds have several servers, and choose their own NICs.
    pub(super) fn routed_nic(&self, spec: &SourceSpec) -> Option<Address> {
        let has_one_server = matches!(spec.kind, SourceKind::Nfs | SourceKind::Nvmeof);
        let chosen = spec.option("host_iface").map(str::to_owned);
        let interface =
            chosen.or_else(|| network::way_to(has_one_server.then(|| spec.server().0)?, 1))?;
        network::function_of(&self.root, &interface)
    }

    pub(super) fn lacks_pnfs(&self, point: &MountPoint, spec: &SourceSpec) -> bool {
        let ours = format!(" mounted on {} with fstype ", self.on_host(point.as_str()).display());
        let has_layout = || {
            let all = text(self.root.join("proc/self/mountstats"))?;
            let mut parts = all.rsplit("\ndevice ");
            let part = parts
                .find(|it| it.lines().next().is_some_and(|it| unescape(it).contains(&ours)))?;
            Some(part.contains("pnfs=LAYOUT_"))
        };
        spec.option("pnfs").is_some() && has_layout() != Some(true)
    }

    pub(super) fn tidy_source(&self, point: &MountPoint) {
        let _ = fs::remove_dir_all(self.private_folder(point));
    }
}
