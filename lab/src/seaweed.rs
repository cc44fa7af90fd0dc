//! A SeaweedFS server of a test's own, on loopback, and rclone set up to use it.

use std::net::Ipv4Addr;

use crate::{Process, Site, eventually, own_address};

pub struct Seaweed {
    address: Ipv4Addr,
    /// The first of four. It names sockets in /tmp after its ports, whatever its address.
    port: u16,
    process: Option<Process>,
}

impl Seaweed {
    pub const ACCESS_KEY: &str = "lab";
    pub const SECRET: &str = "lab-hush";

    /// With a bucket `lake`, which lines of shell know as `s3:lake`. The key `reader` has the same
    /// secret, and cannot write.
    pub fn start(site: &mut Site) -> Self {
        let tools =
            std::env::var("LANEYARD_LAB").expect("run this through scripts/lab or scripts/bench");
        let mut server = Self {
            address: own_address(),
            port: 12_000 + 4 * fastrand::u16(..2000),
            process: None,
        };
        site.export("PATH", format!("{tools}/storage/bin:/usr/bin:/bin"));
        let identity = |key: &str, actions: &[&str]| serde_json::json!({"name": key, "credentials": [{"accessKey": key, "secretKey": Self::SECRET}], "actions": actions});
        let identities =
            [identity(Self::ACCESS_KEY, &["Admin"]), identity("reader", &["Read", "List"])];
        site.write("s3.json", serde_json::json!({"identities": identities}).to_string());
        let remote = format!(
            "[s3]\ntype = s3\nprovider = SeaweedFS\nendpoint = http://{}\naccess_key_id = {}\nsecret_access_key = {}\n",
            server.endpoint(),
            Self::ACCESS_KEY,
            Self::SECRET
        );
        site.write("rclone.conf", remote);
        site.export("RCLONE_CONFIG", site.path("rclone.conf"));
        site.sh("mkdir weed");
        server.resume(site);
        server
    }

    pub fn endpoint(&self) -> String {
        format!("{}:{}", self.address, self.port)
    }

    /// It goes as a service would, since it syncs nothing unless it is told to.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal("TERM");
            process.0.wait().unwrap();
        }
    }

    pub fn resume(&mut self, site: &Site) {
        let [s3, master, volume, filer] = [0, 1, 2, 3].map(|it| self.port + it);
        let line = format!(
            "weed server -dir=weed -ip={0} -ip.bind={0} -master.port={master} -volume.port={volume} \
             -filer.port={filer} -s3 -s3.port={s3} -s3.port.iceberg=0 -s3.config=s3.json \
             -filer.localSocket=filer.sock -s3.localSocket=s3.sock -master.telemetry=false \
             -master.volumeSizeLimitMB=1024 -volume.max=64 -volume.preStopSeconds=0",
            self.address
        );
        self.process = Some(site.spawn("weed", &line));
        let write = "echo up | rclone rcat --retries 1 --low-level-retries 1 s3:lake/up";
        eventually("SeaweedFS to start", || (site.try_sh(write).code == Some(0)).then_some(()));
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        self.process = None;
        for (part, port) in ["s3", "master", "volume", "filer"].iter().zip(self.port + 10_000..) {
            let _ = std::fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
        }
    }
}
