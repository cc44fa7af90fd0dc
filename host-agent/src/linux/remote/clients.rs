//! Which clients for remote storage the host has. They need not be loaded.

use laneyard_api::SourceClient;

use crate::linux::Host;
use crate::linux::sysfs::text;

/// The programs that each needs, and the kernel modules of which it needs one.
const NEEDS: [(SourceClient, &[&str], &[&str]); 9] = [
    (SourceClient::NvmeTcp, &[], &["nvme_tcp"]),
    (SourceClient::NvmeRdma, &[], &["nvme_rdma"]),
    (SourceClient::Nfs, &["mount.nfs"], &["nfs"]),
    (SourceClient::NfsRdma, &[], &["rpcrdma"]),
    (SourceClient::Pnfs, &[], &["nfs_layout_flexfiles", "nfs_layout_nfsv41_files"]),
    (SourceClient::Lustre, &["mount.lustre"], &["lustre"]),
    // It builds its own modules as it first mounts.
    (SourceClient::Weka, &["mount.wekafs"], &[]),
    (SourceClient::ThreeFs, &["hf3fs_fuse_main", "systemd-run"], &[]),
    (SourceClient::S3, &[], &[]),
];

impl Host {
    pub(in crate::linux) fn clients(&self) -> Vec<SourceClient> {
        let folder =
            self.root.join("lib/modules").join(self.facts.kernel.as_deref().unwrap_or_default());
        let lists =
            ["modules.dep", "modules.builtin"].map(|it| text(folder.join(it)).unwrap_or_default());
        let files =
            lists.iter().flat_map(|list| list.lines()).filter_map(|line| line.split(".ko").next());
        let known = Vec::from_iter(files.filter_map(|file| file.rsplit('/').next()));
        let has_module = |name: &&str| {
            self.root.join("sys/module").join(name).exists()
                || known.contains(name)
                || known.contains(&name.replace('_', "-").as_str())
        };
        let has_all = |(_, programs, modules): &(_, &[&str], &[&str])| {
            programs.iter().all(|it| self.tools.has(it))
                && (modules.is_empty() || modules.iter().any(has_module))
        };
        NEEDS.into_iter().filter(has_all).map(|(client, ..)| client).collect()
    }
}
